"""The source format for COCO's JSON."""
