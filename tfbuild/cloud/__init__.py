"""The client of S3 and Google Cloud Storage, which sources and remotes share. It is slow to import."""
