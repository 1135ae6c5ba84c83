"""Label files: those that `[labels]` names, and those that a build writes."""
