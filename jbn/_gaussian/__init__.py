"""Conditional Gaussian inference: what is left of continuous variables once the discrete ones are given."""
