"""Decides labels, splits, placement and staleness. Pure: the same index and findings give the same plan."""
