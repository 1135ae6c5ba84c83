"""Step 3 of a build: writes the stale shards into the staging folder."""
