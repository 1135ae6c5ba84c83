"""The data types that the stages of a build hand to each other."""
