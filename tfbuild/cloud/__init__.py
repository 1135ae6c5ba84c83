"""The clients of S3 and Google Cloud Storage, which sources and remotes share. They are slow to import."""
