"""The result of loopy propagation."""

from dataclasses import dataclass

import jax

from jbn._model.data import register_cases
from jbn._model.results import Marginals


@register_cases
@dataclass(frozen=True, eq=False, repr=False)
class Beliefs(Marginals):
    """`Marginals` from loopy propagation. `log_evidence` is the Bethe approximation."""

    converged: jax.Array
    """Whether the messages settled within `tol`, and could hold the range of the log-weights."""
    num_steps: jax.Array
    """How many steps were taken."""
    change: jax.Array
    """The most by which the last step would have moved a message, without damping, or did move a belief."""
    log_partition: jax.Array
    """The Bethe approximation of `jbn.log_partition`. A Markov network has only this, and no `log_evidence`."""
