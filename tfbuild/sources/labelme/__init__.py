"""The source format for LabelMe's JSON."""
