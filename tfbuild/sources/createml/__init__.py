"""The source format for Create ML's JSON."""
