"""Blocked Gibbs sampling: what is summed out, which variables are drawn together, and the sweep that draws them."""
