"""The source format for images with a text file of captions beside each."""
