"""The source format for other programs' record files."""
