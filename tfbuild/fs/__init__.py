"""The file system: reading sources, file stamps, locks, and every write to disk."""
