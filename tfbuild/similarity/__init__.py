"""Finding near-duplicates: a signature for each image, and a search among signatures. Nothing here does I/O."""

SIZE = 45  # of a signature. Indexes hold signatures, so one that is made in another way needs another size
NO_PICTURE = b"\0"  # the signature of what is blank, tiny or no image
LONG_CHAIN = 24  # a group of more images than this is taken for a run of frames
