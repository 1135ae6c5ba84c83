"""The settings of a dataset, and where its files are."""
