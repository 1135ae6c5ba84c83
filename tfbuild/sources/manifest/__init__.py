"""The source format for JSON manifests."""
