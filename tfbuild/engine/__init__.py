"""Scans, writes and verifies: where sources, plans and the store meet."""
