"""The coefficients of a hybrid network that best explain some statistics."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._cpd import Kind
from jbn._errors import FitError, FitWarning, warn
from jbn._learning.estimation.lbfgs import MAX_STEPS, fit_threshold
from jbn._learning.priors import Belief, NormalInverseGamma, least_squares
from jbn._learning.statistics import Extent, Scatter, Statistics
from jbn._model.layout import Regression, Regressions

Priors = Mapping[int, NormalInverseGamma]

_USE_A_PRIOR = "A prior, such as jbn.NormalInverseGamma(), settles it."


def estimated(layout: Regressions, statistics: Statistics, priors: Priors, smoothing: float | None = None) -> AnyArray:
    """From complete rows. `smoothing` is a variance to add to each, which makes the warnings needless."""
    pieces, doubts = [np.zeros(0, np.float32)], list[str]()
    for one in layout:
        found = statistics[one.child]
        if one.kind.has_discrete_child:
            rows = fit_threshold(one, np.zeros((math.prod(one.shape), one.width)), found, MAX_STEPS)
        elif one.kind is Kind.UNIFORM:
            rows = _ends(layout, one, found)
        elif one.child in priors:
            rows = _finite(layout, one, Belief(priors[one.child], found).scaled().mean())
        else:
            rows = _most_likely(layout, one, found, unconditional(found), smoothing or 0)
            if not is_traced(rows) and (unseen := found.count == 0).any():
                doubts.append(
                    f"never shows {layout.context(one, unseen.argmax())}, which gets its overall mean and scale"
                )
            elif not is_traced(rows) and (exact := rows[:, -1] == 0).any():
                doubts.append(f"fits {layout.context(one, exact.argmax())} exactly, so its scale is 0")
        pieces.append(rows.ravel())
    if doubts and smoothing is None:
        others = f", and likewise {len(doubts) - 1:,} other variables" * (len(doubts) > 1)
        warn(f"The data {doubts[0]}{others}. {_USE_A_PRIOR}", FitWarning)
    return namespace(*pieces).concatenate(pieces)


def warn_of_rounding(layout: Regressions, statistics: Statistics, flat: AnyArray, dtype: np.dtype[Any]) -> None:
    """Far from the origin, a narrow float cannot place a mean to within its scale."""
    if is_traced(flat):
        return
    for one in (one for one in layout if not one.kind.has_discrete_child):
        rows = np.asarray(flat[one.span]).reshape(-1, one.width)
        if one.kind is Kind.UNIFORM:
            sizes, scales = abs(rows).max(1), rows[:, 1] - rows[:, 0]
        else:
            parents = statistics[one.child].mean[:, :-1]
            sizes, scales = abs(rows[:, -2]) + abs(rows[:, :-2] * parents).sum(1), rows[:, -1]
        if (coarse := (np.finfo(dtype).eps * sizes > scales / 20) & (scales > 0)).any():
            warn(
                f"In {dtype}, the mean of {layout.context(one, coarse.argmax())} is too coarse for its scale. "
                "Subtract an offset from it or its parents, or turn on JAX's x64 setting.",
                FitWarning,
            )
            return


def improved(layout: Regressions, statistics: Statistics, priors: Priors, flat: AnyArray, max_steps: int) -> AnyArray:
    """A step of EM. A regression with no statistics stays as it is, and so does a row of scale 0."""
    pieces = [flat[:0]]
    for one in layout:
        rows = old = flat[one.span].reshape(-1, one.width)
        if one.child in statistics and one.kind.has_discrete_child:
            rows = fit_threshold(one, old, statistics[one.child], max_steps)
        elif one.child in statistics:
            found, free = statistics[one.child], old[:, -1] != 0
            if one.child in priors:
                rows = _finite(layout, one, Belief(priors[one.child], found).step_from(old))
            else:
                rows = _most_likely(layout, one, found._replace(count=found.count * free), old, 0)
            collapsed = f"has shrunk to a scale of 0, where the likelihood has no maximum. {_USE_A_PRIOR}"
            rows = _checked(layout, one, rows, free & (rows[:, -1] == 0), collapsed)
            rows = namespace(rows, old).where(free[:, None], rows, old)
        pieces.append(rows.ravel())
    return namespace(*pieces).concatenate(pieces).astype(flat.dtype)


def _checked(layout: Regressions, one: Regression, rows: AnyArray, wrong: AnyArray, problem: str) -> AnyArray:
    if not is_traced(wrong) and wrong.any():
        raise FitError(f"The regression of {layout.context(one, wrong.argmax())} {problem}")
    return namespace(rows, wrong).where(wrong[:, None], np.nan, rows)


def _most_likely(layout: Regressions, one: Regression, found: Scatter, unseen: AnyArray, smoothing: float) -> AnyArray:
    line, seen, xp = least_squares(found), found.count != 0, namespace(*found, unseen)
    rows = xp.where(seen[:, None], line.rows(line.residual / xp.where(seen, found.count, 1)), unseen)
    if smoothing:
        rows[:, -1] = np.sqrt(rows[:, -1] ** 2 + smoothing)
    problem = f"is singular: it has too few rows, or its parents are constant or collinear in them. {_USE_A_PRIOR}"
    return _checked(layout, one, rows, line.singular & seen, problem)


def unconditional(found: Scatter) -> AnyArray:
    """One row, with no weights, for all the configurations together."""
    (count, mean, squares), xp = found.merged(), namespace(*found)
    variance = squares[:, -1, -1:] / xp.where(count == 0, 1, count)
    return xp.concatenate([0 * mean[:, :-1], mean[:, -1:], xp.sqrt(variance)], 1)


def _finite(layout: Regressions, one: Regression, rows: AnyArray) -> AnyArray:
    return _checked(layout, one, rows, rows[:, -1] == np.inf, "has no mean variance. Raise its prior's shape above 1.")


def _ends(layout: Regressions, one: Regression, found: Extent) -> AnyArray:
    rows = namespace(*found).stack(found, 1)
    return _checked(layout, one, rows, ~(found.low < found.high), "is a Uniform, and needs two different values.")
