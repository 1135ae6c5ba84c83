"""A dataset's copy in a bucket, or in a folder elsewhere."""
