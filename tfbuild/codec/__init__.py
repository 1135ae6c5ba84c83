"""Bytes: record framing, the Example proto, layouts, and images."""
