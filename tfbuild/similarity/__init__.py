"""Finding near-duplicates: a signature for each image, and a search among signatures. Nothing here does I/O."""

VERSION = 1  # of signatures, for the keys of caches. It goes up whenever the same file would give other bytes
