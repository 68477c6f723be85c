"""A CPD with its names and labels: as text, and as a data frame."""
