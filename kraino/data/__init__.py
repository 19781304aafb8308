"""A data set, and one reader per format."""
