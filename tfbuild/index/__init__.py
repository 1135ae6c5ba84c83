"""The index: its files and their format, and its versions in git."""
