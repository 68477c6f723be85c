"""Decomposable scores of families."""
