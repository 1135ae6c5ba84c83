"""The source format for CVAT's XML for images."""
