"""What the formats of labelling tools share: shapes, and how they become boxes, masks and classes."""
