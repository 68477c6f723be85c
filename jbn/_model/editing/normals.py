"""Linear Gaussian variables as linear functions of independent noises, and their regressions on each other.

The loadings on the noises are a square root of the covariance. Working with them keeps twice the digits, and lets a
scale be 0.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jbn._arrays import AnyArray, matmul, namespace
from jbn._cpd import MAX_TABLE, Kind
from jbn._errors import IntractableError, listing
from jbn._model.parts import NetworkParts

_ROUNDING = 64
"""A residual of fewer epsilons than this, beside the whole, is 0."""


class Normal(NamedTuple):
    """Each array has a row for each configuration of some discrete variables."""

    mean: AnyArray
    """`[configurations, inputs + 1]`: the weights of the inputs, and then the bias."""
    loadings: AnyArray
    """`[configurations, noises]`."""


def check_size(parts: NetworkParts, members: Sequence[str], inputs: Sequence[str], discrete: Sequence[str]) -> None:
    count = math.prod(len(parts.domain.states_of(name)) for name in discrete)
    if (size := count * len(members) * (len(members) + len(inputs) + 1)) > MAX_TABLE:
        raise IntractableError(
            f"The joint normal of {listing(members[::-1], 4)}, for each configuration of {len(discrete)} discrete "
            f"variables, has 2^{math.log2(size):.4g} coefficients. The limit is {MAX_TABLE:,}."
        )


def normals(
    parts: NetworkParts, members: Sequence[str], inputs: Sequence[str], discrete: Sequence[str]
) -> dict[str, Normal]:
    """Each member, given parents first, in terms of the inputs and of one noise for each member.

    A member that is also an input is an input to its children. A probit stands for the normal that it thresholds, and a
    log-normal for its logarithm.
    """
    domain, flat = parts.domain, parts.checked_coefficients
    sizes = [len(domain.states_of(name)) for name in discrete]
    count, first, xp = math.prod(sizes), len(inputs) + 1, namespace(flat)
    codes = {v: np.arange(count) // math.prod(sizes[i + 1 :]) % sizes[i] for i, v in enumerate(discrete)}
    columns = np.arange(first + len(members))
    terms, results = {name: columns == i for i, name in enumerate(inputs)}, {}
    for noise, name in enumerate(members, first):
        cpd = parts.regressions.of[domain.position(name, continuous=True)]
        rows = xp.broadcast_to(cpd.rows(flat)[tuple(codes[domain.variables[v]] for v in cpd.given)], (count, cpd.width))
        scale = 1 if cpd.kind is Kind.PROBIT else rows[:, -1:]
        form = rows[:, len(cpd.inputs), None] * (columns == first - 1) + scale * (columns == noise).astype(flat.dtype)
        form = sum((rows[:, i, None] * terms[domain.continuous[column]] for i, column in enumerate(cpd.inputs)), form)
        terms.setdefault(name, form)
        results[name] = Normal(form[:, :first], form[:, first:])
    return results


def regressions_in_turn(variables: Mapping[str, Normal], inputs: Sequence[str]) -> Iterator[tuple[AnyArray, AnyArray]]:
    """The mean and the scale of each variable given those before it, which must be inputs. It is Gram-Schmidt."""
    xp = namespace(*(x.loadings for x in variables.values()))
    # The standardised residuals so far: in terms of the inputs, and of the noises.
    residuals, directions = (x[:, None][:, :0] for x in next(iter(variables.values())))
    for name, (mean, whole) in variables.items():
        rest = whole
        for _ in range(2):  # once leaves too much if the variable is nearly a function of the others
            shares = matmul(rest[:, None], directions.swapaxes(1, 2))
            mean, rest = mean + matmul(shares, residuals)[:, 0], rest - matmul(shares, directions)[:, 0]
        variance, least = (rest**2).sum(1), (_ROUNDING * xp.finfo(rest.dtype).eps) ** 2 * (whole**2).sum(1)
        scale = square_root(xp.where(variance <= least, 0, variance))
        yield mean, scale
        inverse = xp.where(scale == 0, 0, 1 / xp.where(scale == 0, 1, scale))[:, None]
        itself = np.array([*(other == name for other in inputs), False])
        residuals = xp.concatenate([residuals, ((itself - mean) * inverse)[:, None]], 1)
        directions = xp.concatenate([directions, (rest * inverse)[:, None]], 1)


def mixed_normal(normal: Normal, weights: AnyArray) -> Normal:
    """The normal with the moments of a mixture. `weights` is `[configurations that remain, those that are mixed]`."""
    means, loadings = (x.reshape(*weights.shape, -1) for x in normal)
    mean = (weights[..., None] * means).sum(1)
    spread = namespace(means, weights).concatenate([loadings, (means - mean[:, None])[..., -1:]], -1)
    return Normal(mean, (square_root(weights)[..., None] * spread).reshape(len(weights), -1))


def square_root(x: AnyArray) -> AnyArray:
    """Its derivative at 0 is 0."""
    xp = namespace(x)
    return xp.where(x == 0, 0, xp.sqrt(xp.where(x == 0, 1, x)))
