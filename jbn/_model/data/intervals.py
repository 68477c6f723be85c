"""Evidence that a number lies in an interval."""

from dataclasses import dataclass
from typing import Any

import jax

from jbn._errors import EvidenceError


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Between:
    """Evidence that `low` <= x <= `high`, for `approximate.marginals`. Either end may be infinite.

    The ends may be arrays over a batch, and a list or column may mix it with numbers and gaps. On a discrete variable
    whose states are numbers, or bins with those edges, it is the set of those states.

    >>> import math, jbn
    >>> net = jbn.network([jbn.Node("X", jbn.LinearGaussian([], 0, 1))])
    >>> posterior = jbn.approximate.marginals(jax.random.key(0), net, {"X": Between(2, math.inf)})
    >>> print(f"{posterior['X'].mean:.3f} {math.exp(posterior.log_evidence):.4f}")
    2.373 0.0228
    """

    low: Any
    high: Any

    @staticmethod
    def _refusal(variable: str) -> EvidenceError:
        return EvidenceError(
            f"The evidence on {variable!r} holds a Between, which only jbn.approximate.marginals takes."
        )
