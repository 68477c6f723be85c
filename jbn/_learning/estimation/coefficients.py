"""The coefficients of a hybrid network, estimated from sufficient statistics."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._cpd import Kind
from jbn._errors import FitError, FitWarning, warn
from jbn._learning.estimation.generalized import first_guess, is_collapsed, is_separated, refitted, unseen_rows
from jbn._learning.estimation.lbfgs import MAX_STEPS, fit_logistic
from jbn._learning.priors import Belief, NormalInverseGamma, least_squares
from jbn._learning.statistics import Scatter, Statistics
from jbn._model.layout import Regression, Regressions

Priors = Mapping[int, NormalInverseGamma]

_USE_A_PRIOR = "A prior, such as jbn.NormalInverseGamma(), settles it."
_SINGULAR = "is singular: it has too few rows, or its parents are constant or collinear in them."
_SEPARATED = (
    "is separated: its parents predict some rows with certainty, or it has no success or no failure. So its likelihood "
    "has no maximum, and the size of its coefficients means nothing. It needs rows in which the outcomes overlap."
)


def estimated(
    regressions: Regressions,
    statistics: Statistics,
    priors: Priors,
    given: AnyArray = None,
    smoothing: float | None = None,
) -> AnyArray:
    """From complete rows. `given` has the network's coefficients, for what a fit holds fixed or has no rows for.

    `smoothing` is a variance to add to each, which makes the warnings needless.
    """
    pieces, doubts = [np.zeros(0, np.float32)], list[str]()
    for one in regressions:
        summary = statistics.get(one.child)
        if summary is None:
            rows = given[one.span]
        elif one.kind.has_discrete_child:
            rows = fit_logistic(one, np.zeros((math.prod(one.shape), one.width)), summary, MAX_STEPS)
        elif one.kind is Kind.UNIFORM:
            ends, problem = namespace(*summary).stack(summary, 1), "is a Uniform, and needs two different values."
            rows = _checked(regressions, one, ends, ~(summary.low < summary.high), problem)
        elif one.kind is not Kind.GAUSSIAN:
            start, singular = first_guess(one, summary, given[one.span].reshape(-1, one.width))
            rows = _refitted(
                regressions, one, summary, _checked(regressions, one, start, singular, _SINGULAR), MAX_STEPS
            )
            if (unseen := unseen_rows(summary, len(rows))).any():
                context = regressions.context(one, unseen.argmax())
                warn(f"The data never shows {context}, which keeps the parameters that it had.", FitWarning)
            if (separated := is_separated(one, summary, rows)).any():
                warn(f"The regression of {regressions.context(one, separated.argmax())} {_SEPARATED}", FitWarning)
        elif one.child in priors:
            rows = _finite(regressions, one, Belief(priors[one.child], summary).scaled().mean())
        else:
            rows = _most_likely(regressions, one, summary, unconditional(summary), smoothing or 0)
            if not is_traced(rows) and (unseen := summary.count == 0).any():
                context = regressions.context(one, unseen.argmax())
                doubts.append(f"never shows {context}, which gets its overall mean and scale")
            elif not is_traced(rows) and (exact := rows[:, -1] == 0).any():
                doubts.append(f"fits {regressions.context(one, exact.argmax())} exactly, so its scale is 0")
        pieces.append(rows.ravel())
    if doubts and smoothing is None:
        others = f", and likewise {len(doubts) - 1:,} other variables" if len(doubts) > 1 else ""
        warn(f"The data {doubts[0]}{others}. {_USE_A_PRIOR}", FitWarning)
    return namespace(*pieces).concatenate(pieces)


def with_outer_bounds(regressions: Regressions, coefficients: AnyArray, dtype: np.dtype[Any]) -> AnyArray:
    """The ends of each uniform rounded outwards in `dtype`, so that its least and greatest rows stay possible."""
    if is_traced(coefficients) or not regressions.is_bound.any():
        return coefficients
    ends, outwards = coefficients[regressions.is_bound].reshape(-1, 2), np.array([-np.inf, np.inf], dtype)
    rounded, coefficients = ends.astype(dtype), coefficients.copy()
    is_inside = (rounded - ends) * np.sign(outwards) < 0
    coefficients[regressions.is_bound] = np.where(is_inside, np.nextafter(rounded, outwards), rounded).ravel()
    return coefficients


def warn_of_rounding(
    regressions: Regressions, statistics: Statistics, coefficients: AnyArray, dtype: np.dtype[Any]
) -> None:
    """Far from the origin, a narrow float cannot place a mean to within its scale."""
    if is_traced(coefficients):
        return
    for one in (one for one in regressions if one.kind in (Kind.GAUSSIAN, Kind.UNIFORM)):
        rows = np.asarray(coefficients[one.span]).reshape(-1, one.width)
        if one.kind is Kind.UNIFORM:
            sizes, scales = abs(rows).max(1), rows[:, 1] - rows[:, 0]
        else:
            parents = statistics[one.child].mean[:, :-1]
            sizes, scales = abs(rows[:, -2]) + abs(rows[:, :-2] * parents).sum(1), rows[:, -1]
        if (coarse := (np.finfo(dtype).eps * sizes > scales / 20) & (scales > 0)).any():
            warn(
                f"In {dtype}, the mean of {regressions.context(one, coarse.argmax())} is too coarse for its scale. "
                "Subtract an offset from it or its parents, or turn on JAX's x64 setting.",
                FitWarning,
            )
            return


def improved(
    regressions: Regressions, statistics: Statistics, priors: Priors, coefficients: AnyArray, max_steps: int
) -> AnyArray:
    """The M step. A regression with no statistics stays as it is, and so does a row of scale 0."""
    pieces = [coefficients[:0]]
    for one in regressions:
        rows = old = coefficients[one.span].reshape(one.num_rows, one.width)
        if one.child in statistics and one.kind.has_discrete_child:
            rows = fit_logistic(one, old, statistics[one.child], max_steps)
        elif one.child in statistics and one.kind is not Kind.GAUSSIAN:
            rows = _refitted(regressions, one, statistics[one.child], old, max_steps)
        elif one.child in statistics:
            summary, free = statistics[one.child], old[:, -1] != 0
            if one.child in priors:
                rows = _finite(regressions, one, Belief(priors[one.child], summary).step_from(old))
            else:
                rows = _most_likely(regressions, one, summary._replace(count=summary.count * free), old, 0)
            collapsed = f"has shrunk to a scale of 0, where the likelihood has no maximum. {_USE_A_PRIOR}"
            rows = _checked(regressions, one, rows, free & (rows[:, -1] == 0), collapsed)
            rows = namespace(rows, old).where(free[:, None], rows, old)
        pieces.append(rows.ravel())
    return namespace(*pieces).concatenate(pieces).astype(coefficients.dtype)


def _refitted(regressions: Regressions, one: Regression, summary: AnyArray, old: AnyArray, max_steps: int) -> AnyArray:
    rows = refitted(one, summary, old, max_steps)
    collapsed = "has shrunk to a single value, where the likelihood has no maximum. It needs rows that differ."
    rows = _checked(regressions, one, rows, is_collapsed(one, summary, rows), collapsed)
    return _checked(regressions, one, rows, ~namespace(rows).isfinite(rows).all(1), "has no finite estimate.")


def _checked(regressions: Regressions, one: Regression, rows: AnyArray, wrong: AnyArray, problem: str) -> AnyArray:
    if not is_traced(wrong) and wrong.any():
        raise FitError(f"The regression of {regressions.context(one, wrong.argmax())} {problem}")
    return namespace(rows, wrong).where(wrong[:, None], np.nan, rows)


def _most_likely(
    regressions: Regressions, one: Regression, summary: Scatter, unseen: AnyArray, smoothing: float
) -> AnyArray:
    line, seen, xp = least_squares(summary), summary.count != 0, namespace(*summary, unseen)
    rows = xp.where(seen[:, None], line.rows(line.residual / xp.where(seen, summary.count, 1)), unseen)
    if smoothing:
        rows[:, -1] = np.sqrt(rows[:, -1] ** 2 + smoothing)
    return _checked(regressions, one, rows, line.singular & seen, f"{_SINGULAR} {_USE_A_PRIOR}")


def unconditional(summary: Scatter) -> AnyArray:
    """The child's marginal mean and standard deviation, as one row of coefficients whose weights are 0."""
    (count, mean, squares), xp = summary.merged(), namespace(*summary)
    variance = squares[:, -1, -1:] / xp.where(count == 0, 1, count)
    return xp.concatenate([0 * mean[:, :-1], mean[:, -1:], xp.sqrt(variance)], 1)


def _finite(regressions: Regressions, one: Regression, rows: AnyArray) -> AnyArray:
    problem = "has no mean variance. Raise its prior's shape above 1."
    return _checked(regressions, one, rows, rows[:, -1] == np.inf, problem)
