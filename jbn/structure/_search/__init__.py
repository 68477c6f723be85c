"""The algorithms that search for a graph."""
