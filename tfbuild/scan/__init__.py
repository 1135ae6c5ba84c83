"""Step 1 of a build: finds what changed in the sources, and hashes and checks it."""
