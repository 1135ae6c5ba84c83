"""Step 4 of a build: moves the shards and the index into place, in one atomic step."""
