"""What is kept on disk: the index, this machine's caches, label files, and the way to publish them."""
