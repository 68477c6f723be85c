"""From weighted rows to the statistics of each regression."""

import math

import jax
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace, nan_if, widened
from jbn._cpd import CustomKind, Kind, Parametric, strides_of
from jbn._errors import EvidenceError
from jbn._gaussian import harmless
from jbn._learning.statistics.regressions import (
    Choices,
    Extent,
    Outcomes,
    Scatter,
    Statistics,
    Totals,
    scope_of,
    sums_by,
)
from jbn._model.data import Cases
from jbn._model.layout import Regression, Regressions


def is_fitted(one: Regression) -> bool:
    return one.width > 0 and one.kind.traits.has_density


def summarize(one: Regression, rows: AnyArray, outcomes: Outcomes) -> Scatter | Totals | Outcomes:
    """The statistics of a CPD that is neither normal nor uniform, whose coefficients are now `rows[rows, width]`.

    The outcomes that have weight must lie in its support.
    """
    (inputs, cells, values, weights), xp = outcomes, namespace(rows, *outcomes)
    inputs, values = (xp.asarray(x) if xp is not np else widened(x) for x in (inputs, values))
    if one.kind.traits.is_linear:
        inputs, values = xp.where(weights[:, None] == 0, 0, inputs), xp.where(weights == 0, 1, values)
    else:
        inputs, cells, values = (harmless(x.T, weights != 0).T for x in (inputs, cells, values))
    if one.kind is Kind.LOG_NORMAL:
        return Scatter.of(cells, weights, xp.concatenate([inputs, xp.log(values)[:, None]], 1), len(rows))
    statistics, places = None, cells * one.kind.traits.is_linear
    if isinstance(one.kind, Kind) and not one.inputs:
        statistics = one.kind.distribution(xp.asarray(rows)[cells], (), list(inputs.T)).statistics(values)
    elif isinstance(one.kind, CustomKind) and one.kind.has_statistics:
        statistics = one.kind.distribution(rows[0], one.states_in(cells), list(inputs.T)).statistics(values)
    if statistics is None:
        kept = Outcomes(inputs, cells, values, weights)
        return kept if xp is not np else Outcomes(*(x[weights != 0] for x in kept))
    sums = jax.tree.map(lambda x: sums_by(places, (x.T * weights).T, len(rows)), statistics)
    return Totals(sums_by(places, weights, len(rows)), sums)


def statistics_of(
    regressions: Regressions, coefficients: AnyArray, data: Cases, weights: AnyArray, first_row: int
) -> Statistics:
    """Of rows in which only a leaf may be missing. Only what a fit holds fixed is read of the `coefficients`."""
    xp, statistics = namespace(data.codes, data.values, weights), Statistics()
    for one in filter(is_fitted, regressions):
        scope = scope_of(one)
        codes, sizes = xp.asarray(data.codes)[:, np.array(scope, int)], [regressions.domain.sizes[v] for v in scope]
        columns = one.inputs if one.kind.has_discrete_child else (*one.inputs, regressions.column(one))
        points = xp.asarray(data.values)[:, np.array(columns)]
        cells = (xp.maximum(codes, 0) * np.array(strides_of(sizes), np.int32)).sum(1)
        amounts = xp.where(xp.isnan(points).any(1) | (codes < 0).any(1), 0, weights)
        if one.kind is Kind.GAUSSIAN:
            statistics[one.child] = Scatter.of(cells, amounts, points, math.prod(sizes))
        elif one.kind is Kind.UNIFORM:
            low, high = (xp.where(amounts == 0, far, points[:, 0] + 0 * amounts) for far in (np.inf, -np.inf))
            statistics[one.child] = Extent.of(cells, low, high, math.prod(sizes))
        elif one.kind.has_discrete_child:
            statistics[one.child] = Choices(xp.where(amounts[:, None] == 0, 0, points), cells, amounts)
        else:
            outcomes, rows = Outcomes(points[:, :-1], cells, points[:, -1], amounts), one.rows(coefficients)
            outside = _outside_support(regressions, one, coefficients, outcomes, first_row)
            outcomes = outcomes._replace(weights=nan_if(outside.any(), amounts))
            statistics[one.child] = summarize(one, rows.reshape(-1, one.width), outcomes)
    return statistics


def _outside_support(
    regressions: Regressions, one: Regression, flat: AnyArray, outcomes: Outcomes, first_row: int
) -> AnyArray:
    """Mark the outcomes that have weight and lie outside the support. Concrete ones are refused."""
    distribution = one.distribution(flat, one.states_in(outcomes.cells), list(outcomes.inputs.T))
    if isinstance(distribution, Parametric):
        inside, support = distribution.supports(outcomes.values), f"is for {distribution.support}"
        if one.kind.traits.has_exposure:
            exposure = outcomes.inputs[:, 0]
            inside = inside & ((exposure > 0) | ((exposure == 0) & (outcomes.values == 0)))
            support += ", at an exposure above 0"
    else:
        inside, support = distribution.log_density(outcomes.values) > -np.inf, "gives it no density, as it stands"
    outside = ~inside & (outcomes.weights > 0)
    if not is_traced(outside) and outside.any():
        row, others = int(outside.argmax()), f", and likewise {outside.sum() - 1:,} others" * int(outside.sum() > 1)
        raise EvidenceError(
            f"{regressions.name(one)!r} is {outcomes.values[row]:g} in row {first_row + row}{others}, but its CPD "
            f"{support}."
        )
    return outside
