"""The coefficients of a numeric CPD that is neither normal nor uniform."""

from functools import partial

import jax
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace, nan_if, safe_log
from jbn._cpd import CustomKind, Kind, flattened
from jbn._learning.estimation.lbfgs import fit_custom_density, padded, solved
from jbn._learning.estimation.newton import newton
from jbn._learning.priors import least_squares
from jbn._learning.statistics import Outcomes, Scatter, Totals
from jbn._model.layout import Regression

_NEWTON_STEPS = 200
_START_DF = 5
_COLLAPSED = 1e-12
"""A variance below this, relative to the mean's square, is that of a fit that is running off to a point mass."""
_NEGLIGIBLE_COUNT = 1e-4


def refitted(one: Regression, summary: AnyArray, old: AnyArray, max_steps: int) -> AnyArray:
    """Rows `[rows, width]` that are no worse than the `old` ones, which stay where there is no data."""
    kind, xp = one.kind, namespace(old, *jax.tree.leaves(summary))
    if isinstance(kind, CustomKind):
        if isinstance(summary, Outcomes):
            return fit_custom_density(one, old[0], summary, max_steps)[None]
        rows = solved(partial(_from_statistics, kind), old[0], summary.means(), is_closed=True)[None]
    elif isinstance(summary, Outcomes):
        return solved(partial(newton, kind), old, Outcomes(*padded(*summary)), min(max_steps, _NEWTON_STEPS))
    elif isinstance(summary, Scatter):
        line = least_squares(summary)
        rows = xp.where(
            line.singular[:, None], old, line.rows(line.residual / xp.where(summary.count, summary.count, 1))
        )
    else:
        assert isinstance(kind, Kind)
        rows = xp.stack(kind.distribution(old, (), ()).estimate(*summary.means()), 1)
    return nan_if(xp.isnan(summary.count)[:, None], xp.where(summary.count[:, None] == 0, old, rows))


def _from_statistics(kind: CustomKind, old: AnyArray, means: AnyArray) -> AnyArray:
    new = flattened(kind.cpd(old).from_statistics(jax.tree.map(lambda x: x[0], means)), old.dtype)
    if new.shape != old.shape:
        raise TypeError(f"{kind.name}.from_statistics must return a CPD whose leaves have the shapes of its own.")
    return new


def first_guess(one: Regression, summary: AnyArray, old: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Where a fit from complete rows starts, by least squares on the scale of the link, and which rows are singular."""
    kind, xp = one.kind, namespace(old, *jax.tree.leaves(summary))
    if isinstance(summary, Totals) or not isinstance(kind, Kind):
        return old, np.zeros(len(old), bool)
    if isinstance(summary, Scatter):
        return old, least_squares(summary).singular & (summary.count > 0)
    (inputs, cells, values, weights), skipped = summary, int(kind.traits.has_counting_parent)
    linked = kind.distribution(xp.asarray(old)[cells], (), list(inputs.T)).link(values)
    if kind.traits.has_exposure:
        linked, weights = linked - safe_log(inputs[:, 0]), weights * (inputs[:, 0] > 0)
    scatter = Scatter.of(cells, weights, xp.concatenate([inputs[:, skipped:], linked[:, None]], 1), len(old))
    line, seen = least_squares(scatter), scatter.count > 0
    rows = line.rows(line.residual / xp.where(seen, scatter.count, 1))
    spread = xp.where(rows[:, -1:] > 0, rows[:, -1:], 1)
    starts = {"scale": spread, "df": 0 * spread + _START_DF, "shape": spread**-2, "precision": 4 * spread**-2}
    extras = [old[:, -1:]] if kind.traits.has_trials else [starts[name] for name in kind.traits.positive]
    return xp.where(
        seen[:, None], xp.concatenate([old[:, :skipped], rows[:, :-1], *extras], 1), old
    ), line.singular & seen


def is_collapsed(one: Regression, summary: AnyArray, rows: AnyArray) -> AnyArray:
    """Mark the rows that have shrunk to a point mass, at which a density has no maximum."""
    xp, first_extra = namespace(rows), len(one.inputs) + 1
    if one.kind in (Kind.GAMMA, Kind.BETA):
        return rows[:, first_extra] > 1 / _COLLAPSED
    if one.kind is Kind.LOG_NORMAL:
        return rows[:, first_extra] == 0
    if one.kind is Kind.STUDENT_T:
        return rows[:, first_extra] < _COLLAPSED * xp.maximum(abs(rows[:, first_extra - 1]), _typical_size(summary))
    return np.zeros(len(rows), bool)


def is_separated(one: Regression, summary: AnyArray, rows: AnyArray) -> AnyArray:
    """Mark the fitted rows of a binomial whose likelihood has no maximum, since its parents separate the outcomes.

    The fit has then pushed some cases to certainty, and the others are too few to determine the coefficients.
    """
    is_binomial = one.kind in (Kind.BINOMIAL, Kind.BINOMIAL_OF_PARENT)
    if not is_binomial or not isinstance(summary, Outcomes) or is_traced(rows, *summary):
        return np.zeros(len(rows), bool)
    assert isinstance(one.kind, Kind)
    inputs, cells, values, weights = map(np.asarray, summary)
    odds, trials = one.kind.distribution(np.asarray(rows)[cells], (), list(inputs.T)).parameters[:2]
    is_certain = (values == np.where(odds > 0, trials, 0)) & (trials * np.exp(-abs(odds)) < _NEGLIGIBLE_COUNT)
    terms = np.column_stack([inputs[:, int(one.kind.traits.has_counting_parent) :], values])
    others = Scatter.of(cells, weights * ~is_certain, terms, len(rows))
    has_certain = np.bincount(cells, weights * trials * is_certain, len(rows)) > 0
    return has_certain & ((others.count == 0) | least_squares(others).singular)


def _typical_size(outcomes: Outcomes) -> AnyArray:
    """The geometric mean of the values that are not 0, which outliers hardly move."""
    xp, weights = namespace(*outcomes), outcomes.weights * (outcomes.values != 0)
    logs = xp.log(xp.where(weights > 0, abs(outcomes.values), 1))
    return xp.exp((weights * logs).sum() / xp.where(weights.any(), weights.sum(), 1))


def unseen_rows(summary: AnyArray, count: int) -> AnyArray:
    """The configurations that concrete data never shows."""
    if is_traced(*jax.tree.leaves(summary)):
        return np.zeros(count, bool)
    if isinstance(summary, Outcomes):
        return np.bincount(summary.cells % count, summary.weights, count) == 0
    return summary.count == 0
