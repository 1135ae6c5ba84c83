"""What the formats' detectors share. A detector is a function that takes a `FileTree` and returns a `Proposal`."""
