"""Where an iterative fit starts."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, namespace
from jbn._learning.priors import dirichlet
from jbn._learning.priors.gaussian import standard_deviations
from jbn._learning.statistics.regressions import Scatter
from jbn._model import NetworkParts
from jbn._model.data import Cases
from jbn._model.layout import Regressions


def column_scatter(data: Cases, weights: AnyArray) -> Scatter:
    """A configuration for each continuous column."""
    if data.values is None or not len(data):
        return Scatter.none(len(data.domain.continuous), 1)
    xp, count = namespace(data.values, weights), data.values.shape[1]
    amounts = xp.where(xp.isnan(data.values), 0, weights[:, None])
    totals, values = amounts.sum(0), xp.where(amounts > 0, data.values, 0)
    mean = (amounts * values).sum(0) / xp.where(totals > 0, totals, 1)
    # The mean of a constant column is off by a rounding, which must not pass for a spread.
    constant = xp.where(amounts > 0, values, np.inf).min(0) == xp.where(amounts > 0, values, -np.inf).max(0)
    squares = xp.where(constant, 0, (amounts * (values - mean) ** 2).sum(0))
    return Scatter(totals, mean.reshape(count, 1), squares.reshape(count, 1, 1))


def column_sizes(scatter: Any) -> tuple[AnyArray, AnyArray]:
    xp = namespace(*scatter)
    variances = scatter.squares[:, 0, 0] / xp.where(scatter.count > 0, scatter.count, 1)
    return scatter.mean[:, 0], standard_deviations(scatter.mean[:, 0], variances)


def starting_coefficients(layout: Regressions, sizes: tuple[AnyArray, AnyArray], noise: AnyArray) -> AnyArray:
    """Each variable with the mean and spread of its column and no weights, and then moved by standard normal noise."""
    xp, (means, spreads), pieces = namespace(noise, *sizes), sizes, [noise[:0]]
    for one in layout:
        inputs, rows = np.array(one.inputs, int), noise[one.span].reshape(math.prod(one.shape) * one.predictors, -1)
        mean, spread = (
            (0, 1) if one.kind.has_discrete_child else (means[layout.column(one)], spreads[layout.column(one)])
        )
        weights = rows[:, : len(inputs)] * spread / spreads[inputs] / (1 + len(inputs))
        bias = mean + spread * rows[:, len(inputs), None] - (weights * means[inputs]).sum(1, keepdims=True)
        pieces.append(xp.concatenate([weights, bias, 0 * rows[:, len(inputs) + 1 :] + spread], 1).ravel())
    return xp.concatenate(pieces)


def starts(
    key: jax.Array | None, restarts: int, net: NetworkParts, free: Host, fixed: Host, sizes: tuple[AnyArray, AnyArray]
) -> Iterator[tuple[AnyArray, AnyArray]]:
    """The given entries and coefficients, and then random ones with the same zeros.

    `free` marks the entries that may change, and `fixed` the coefficients that may not.
    """
    rows, given, layout, flat = net.structure.rows, net.entries, net.regressions, net.checked_coefficients
    yield given, flat
    sharp = [(flat[one.span][one.width - 1 :: one.width] == 0).repeat(one.width) for one in layout]
    sharp = namespace(flat).concatenate([np.zeros(0, bool), *sharp])
    kept = fixed | layout.is_bound | (sharp & ~layout.entries_of(layout.logistic_cpds))
    for number in range(restarts):
        assert key is not None
        own = jax.random.fold_in(key, number)
        drawn = dirichlet.draw(own, rows, np.ones(len(free)), net.dtype)
        xp = namespace(drawn, given, flat, *sizes)
        entries = xp.where(free, dirichlet.shares(rows, xp.asarray(drawn) * (given > 0), given), given)
        if layout.of:
            noise = xp.asarray(jax.random.normal(jax.random.fold_in(own, restarts), (layout.length,)))
            flat = xp.where(kept, net.checked_coefficients, starting_coefficients(layout, sizes, noise))
        yield entries, flat
