"""Where an iterative fit starts."""

from collections.abc import Iterator

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, namespace, safe_log
from jbn._cpd import CustomKind, Kind, Parametric
from jbn._learning.priors import ColumnSizes, dirichlet
from jbn._learning.statistics import is_fitted
from jbn._model import NetworkParts
from jbn._model.layout import Regressions
from jbn._runtime import cached_jit

_JITTER = 0.5
"""The standard deviation by which a restart moves the free parameters of a custom CPD."""

_normal = cached_jit(jax.random.normal, static_argnums=1)


def starting_coefficients(
    regressions: Regressions, sizes: ColumnSizes, noise: AnyArray, given: AnyArray = None
) -> AnyArray:
    """Each variable gets the mean and the standard deviation of its column, and weights of 0.

    `noise`, which has a number for each coefficient, then moves the weights and the biases, in standardised units.
    What a column does not tell, such as a shape or the parameters of a custom CPD, comes from the `given` coefficients.
    """
    xp, (means, spreads), pieces = namespace(noise, given, *sizes), sizes, [noise[:0]]
    for one in regressions:
        if isinstance(kind := one.kind, CustomKind):
            free = kind.unconstrain(given[one.span])
            pieces.append(kind.constrain(given[one.span], free + _JITTER * xp.resize(noise[one.span], len(free))))
        elif not is_fitted(one):
            pieces.append(given[one.span])
        else:
            inputs, rows = np.array(one.inputs, int), noise[one.span].reshape(one.num_rows * one.predictors, -1)
            mean, spread = (0, 1) if kind.has_discrete_child else (x[regressions.column(one)] for x in sizes)
            extras = 0 * rows[:, len(inputs) + 1 :] + spread
            if isinstance(kind, Kind) and kind.traits.distribution and kind not in (Kind.GAUSSIAN, Kind.UNIFORM):
                old = given[one.span].reshape(rows.shape)
                mean, spread = _on_link(kind.distribution(old, (), [*means[inputs]]), mean, spread)
                mean = mean - safe_log(abs(means[inputs[0]])) if kind.traits.has_exposure else mean
                extras = old[:, len(inputs) + 1 :]
            weights = rows[:, : len(inputs)] * spread / spreads[inputs] / (1 + len(inputs))
            weights = weights * (np.arange(len(inputs)) >= kind.traits.has_counting_parent)
            bias = mean + spread * rows[:, len(inputs), None] - (weights * means[inputs]).sum(1, keepdims=True)
            pieces.append(xp.concatenate([weights, bias, extras], 1).ravel())
    return xp.concatenate(pieces)


@np.errstate(all="ignore")
def _on_link(distribution: Parametric, mean: AnyArray, spread: AnyArray) -> tuple[AnyArray, AnyArray]:
    """A column's mean and standard deviation on the scale of the linear predictor, as columns."""
    center, above = (distribution.link(x).reshape(-1, 1) for x in (mean, mean + spread))
    xp = namespace(center, above)
    return xp.nan_to_num(center, neginf=0, posinf=0), xp.where(xp.isfinite(above - center), abs(above - center), 1)


def starts(
    key: jax.Array | None, restarts: int, net: NetworkParts, free: Host, fixed: Host, sizes: ColumnSizes
) -> Iterator[tuple[AnyArray, AnyArray]]:
    """The network's own table entries and coefficients, and then random ones with the same zeros.

    `free` marks the entries that may change, and `fixed` the coefficients that may not.
    """
    rows, given, regressions, coefficients = net.structure.rows, net.entries, net.regressions, net.checked_coefficients
    yield given, coefficients
    # A row of a normal that has a scale of 0 stays as it is.
    is_point = regressions.is_scale & (coefficients == 0)
    degenerate = [one.rows(is_point).any(-1).ravel().repeat(one.width) for one in regressions]
    kept = fixed | regressions.is_held | namespace(coefficients).concatenate([np.zeros(0, bool), *degenerate])
    for number in range(restarts):
        assert key is not None
        subkey = jax.random.fold_in(key, number)
        drawn = dirichlet.draw(subkey, rows, np.ones(len(free)), net.dtype)
        xp = namespace(drawn, given, coefficients, *sizes)
        entries = xp.where(free, dirichlet.shares(rows, xp.asarray(drawn) * (given > 0), given), given)
        if regressions.of:
            noise = xp.asarray(_normal(jax.random.fold_in(subkey, restarts), (regressions.length,)))
            moved = starting_coefficients(regressions, sizes, noise, net.checked_coefficients)
            coefficients = xp.where(kept, coefficients, moved)
        yield entries, coefficients
