"""The data types that the steps of a build hand to each other."""
