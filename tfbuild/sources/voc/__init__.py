"""The source format for Pascal VOC XML."""
