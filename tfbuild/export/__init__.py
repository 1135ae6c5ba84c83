"""Writes a built dataset as loose files for other tools. `write.py` leads, and each format is a module."""
