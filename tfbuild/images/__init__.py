"""Checking and converting images, and moving boxes along with them."""
