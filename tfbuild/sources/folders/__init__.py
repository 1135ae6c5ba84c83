"""The source format for class folders, and the ImageNet tree."""
