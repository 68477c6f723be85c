"""Decomposable scores: the score of a graph is a sum over its families."""
