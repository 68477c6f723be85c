"""Exact inference on networks."""
