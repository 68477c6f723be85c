"""The options of a fit that are for Markov networks: its objective, and a penalty."""

import math
import numbers
from typing import Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host, namespace
from jbn._errors import ArgumentError, wrong_kind
from jbn._learning.undirected.conditionals import neighbourhoods
from jbn._model import MarkovNetwork, domain_of, potentials_of

Criterion: TypeAlias = Literal["likelihood", "pseudo-likelihood"]


def check_objective(model: object, objective: Criterion, l2: float) -> None:
    if not isinstance(objective, str) or objective not in ("likelihood", "pseudo-likelihood"):
        raise ArgumentError(f"objective must be 'likelihood' or 'pseudo-likelihood', not {objective!r}.")
    if not (isinstance(l2, numbers.Real) and 0 <= float(l2) < math.inf):
        raise ArgumentError(f"l2 must be a finite number that is not negative, and is not traced, not {l2!r}.")
    if not isinstance(model, MarkovNetwork) and (l2 or objective != "likelihood"):
        raise wrong_kind("Pseudo-likelihood and l2 are for a MarkovNetwork", model)


class Ridge(NamedTuple):
    """l2 / 2 times the sum of squares of the log-potentials about the mean of their factor. Zeros take no part."""

    l2: float
    is_free: AnyArray
    factor_of_entry: Host
    free_entries: AnyArray
    """Their number in each factor, or 1 if there is none."""

    def at(self, logs: jax.Array) -> jax.Array:
        sums = jax.ops.segment_sum(logs * self.is_free, self.factor_of_entry, len(self.free_entries))
        return self.l2 / 2 * jnp.sum(self.is_free * (logs - (sums / self.free_entries)[self.factor_of_entry]) ** 2)


def ridge_of(net: MarkovNetwork, l2: float) -> Ridge | None:
    if not l2:
        return None
    scopes, potentials = potentials_of(net)
    offsets, xp = neighbourhoods(domain_of(net), scopes).offsets, namespace(potentials)
    counts = xp.diff(xp.append(0, xp.cumsum(potentials > 0))[offsets])
    return Ridge(float(l2), potentials > 0, np.arange(len(scopes)).repeat(np.diff(offsets)), xp.maximum(counts, 1))
