"""Finds the groups of identical and near-identical images in a built dataset, from its sources or its shards."""
