"""What the input formats share."""
