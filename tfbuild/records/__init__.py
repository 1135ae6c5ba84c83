"""TFRecord framing, the Example proto, and the layouts of features."""
