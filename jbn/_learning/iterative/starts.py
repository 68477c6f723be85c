"""Where an iterative fit starts."""

import math
from collections.abc import Iterator

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, namespace
from jbn._learning.priors import ColumnSizes, dirichlet
from jbn._model import NetworkParts
from jbn._model.layout import Regressions
from jbn._runtime import cached_jit

_normal = cached_jit(jax.random.normal, static_argnums=1)


def starting_coefficients(regressions: Regressions, sizes: ColumnSizes, noise: AnyArray) -> AnyArray:
    """Each variable gets the mean and the standard deviation of its column, and weights of 0.

    `noise`, which has a number for each coefficient, then moves the weights and the biases, in standardised units.
    """
    xp, (means, spreads), pieces = namespace(noise, *sizes), sizes, [noise[:0]]
    for one in regressions:
        inputs, rows = np.array(one.inputs, int), noise[one.span].reshape(math.prod(one.shape) * one.predictors, -1)
        mean, spread = (0, 1) if one.kind.has_discrete_child else (x[regressions.column(one)] for x in sizes)
        weights = rows[:, : len(inputs)] * spread / spreads[inputs] / (1 + len(inputs))
        bias = mean + spread * rows[:, len(inputs), None] - (weights * means[inputs]).sum(1, keepdims=True)
        pieces.append(xp.concatenate([weights, bias, 0 * rows[:, len(inputs) + 1 :] + spread], 1).ravel())
    return xp.concatenate(pieces)


def starts(
    key: jax.Array | None, restarts: int, net: NetworkParts, free: Host, fixed: Host, sizes: ColumnSizes
) -> Iterator[tuple[AnyArray, AnyArray]]:
    """The network's own table entries and coefficients, and then random ones with the same zeros.

    `free` marks the entries that may change, and `fixed` the coefficients that may not.
    """
    rows, given, regressions, coefficients = net.structure.rows, net.entries, net.regressions, net.checked_coefficients
    yield given, coefficients
    degenerate = [(coefficients[one.span][one.width - 1 :: one.width] == 0).repeat(one.width) for one in regressions]
    degenerate = namespace(coefficients).concatenate([np.zeros(0, bool), *degenerate])
    kept = fixed | regressions.is_bound | (degenerate & ~regressions.entries_of(regressions.logistic_cpds))
    for number in range(restarts):
        assert key is not None
        subkey = jax.random.fold_in(key, number)
        drawn = dirichlet.draw(subkey, rows, np.ones(len(free)), net.dtype)
        xp = namespace(drawn, given, coefficients, *sizes)
        entries = xp.where(free, dirichlet.shares(rows, xp.asarray(drawn) * (given > 0), given), given)
        if regressions.of:
            noise = xp.asarray(_normal(jax.random.fold_in(subkey, restarts), (regressions.length,)))
            coefficients = xp.where(kept, coefficients, starting_coefficients(regressions, sizes, noise))
        yield entries, coefficients
