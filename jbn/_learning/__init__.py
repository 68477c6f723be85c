"""Learning a network's tables from data.

- `batches` cuts data into batches with weights, `states` finds the states of a bare graph in them, and `counting`
  counts them.
- `dirichlet` is the arithmetic of conjugate rows. `priors` offers it on counts, `conjugate` on networks, and
  `comparison` on several candidates.
- `em` and `gradient` iterate, and `iterative` is what they share.
"""
