"""Learning a network's tables from data.

- `batches` cuts data into batches with weights, `states` finds the states of a bare graph in them, `layout` lays out
  its tables, and `counting` fills them.
- `dirichlet` is the arithmetic of conjugate rows. `priors` offers it on counts, `conjugate` on networks, and
  `comparison` on several candidates. `edge_priors` holds the beliefs about graphs.
- `em` and `gradient` iterate, and `iterative` is what they share. `objective` is what a gradient step descends,
  and `descent` its loop.
- `processes` pools what several processes find, `spreading` and `threads` share out a gradient step, and
  `checkpoints` saves a fit, which `fingerprints` tells from others.
"""
