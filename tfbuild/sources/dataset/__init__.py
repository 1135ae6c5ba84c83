"""The source format for other tfbuild datasets."""
