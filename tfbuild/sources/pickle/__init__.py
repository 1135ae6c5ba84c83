"""The source format for pickled labels."""
