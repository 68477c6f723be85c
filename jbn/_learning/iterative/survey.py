"""The first pass of an iterative fit over its data, which finds the states and the starting point."""

import operator
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace
from jbn._errors import ArgumentError
from jbn._gaussian import observed_cells
from jbn._graph import DAG
from jbn._learning.data import (
    Batch,
    Observations,
    Reading,
    States,
    StructureFinder,
    Weights,
    batches,
    empty_data,
    is_stream,
    pooled,
    require_same_structure,
    unobserved_columns,
    weight_totals,
)
from jbn._learning.estimation import network_of
from jbn._learning.iterative.starts import starting_coefficients
from jbn._learning.priors import ColumnSizes, column_sizes
from jbn._learning.statistics import Scatter
from jbn._learning.ties import NO_TIES, Groups, Ties
from jbn._model import MarkovNetwork, Network, domain_of, with_regressions
from jbn._model.data import Cases, extreme_codes


class DataSummary(NamedTuple):
    total_weight: AnyArray
    rows: int
    weighted_rows: AnyArray
    """The number of rows whose weight is not zero."""
    has_column: Host
    observed: Host
    """`bool[variables]`: whether some row says something about the variable."""
    scatter: Scatter
    """Of each continuous column alone."""

    @staticmethod
    def of(data: Cases, weights: AnyArray) -> "DataSummary":
        positions = np.arange(len(data.variables))
        has_column, soft = np.isin(positions, [*data.with_evidence]), np.isin(positions, [*data.likelihoods])
        if data.is_on_accelerator:
            observed = (extreme_codes(data.codes)[1] >= 0) | soft
        else:
            observed = has_column if data.is_traced else observed_cells(data).any(0) | soft
        total, weighted_rows = weight_totals(weights)
        return DataSummary(total, data.size, weighted_rows, has_column, observed, column_scatter(data, weights))

    def plus(self, other: "DataSummary") -> "DataSummary":
        """The sum of two boolean masks is their union."""
        return DataSummary._make([*map(operator.add, self[:-1], other[:-1]), self.scatter.plus(other.scatter)])

    @property
    def sizes(self) -> ColumnSizes:
        return column_sizes(self.scatter)


class Survey(NamedTuple):
    start: Any
    """The `Network` or `MarkovNetwork` from which the fit starts."""
    summary: DataSummary
    """Of the rows of all processes."""
    batches: Callable[[], Iterable[Batch]]
    """It starts a pass over this process's rows."""
    batch: Batch | None
    """Those rows, unless they are a stream."""
    ties: Ties = NO_TIES


def survey_data(
    model: DAG | Network,
    data: Observations,
    weights: Weights,
    states: States | None,
    *,
    progress: bool = False,
    discrete: Collection[str] = (),
    may_stay: bool = False,
    tied: Groups = (),
) -> Survey:
    """A DAG starts from uniform tables. `discrete` names the variables that the caller cannot take as continuous.

    With `may_stay`, batches on an accelerator are left there.
    """
    finder, reading = StructureFinder(model, states, tied), Reading(data, weights, progress, may_stay=may_stay)
    summary = None
    for table in reading:
        batch = finder.read(reading, table)
        more = DataSummary.of(batch.data, batch.weights_or_ones())
        summary = summary.plus(more) if summary else more
    if not summary or summary.rows == 0:
        raise empty_data(0)
    require_same_structure(finder, summary.rows)
    summary, structure, stream = pooled("the survey", summary), finder.structure, is_stream(data)
    if not is_traced(summary.total_weight) and not summary.total_weight:
        raise empty_data(summary.rows)
    if stateless := finder.stateless():
        absent = [name for name in stateless if not summary.has_column[structure.domain.position(name)]]
        raise unobserved_columns(absent, stateless, "For a hidden variable, list its states in `states`.")
    finder.check_tied_labels()
    discrete = set(discrete)
    if finder.ambiguous_columns():
        # A gap in a continuous parent of a discrete variable has no exact E step. A stream may have one anywhere.
        complete = [finder.domain.by_position[v] for v in (() if stream else complete_columns(batch.data))]
        discrete |= finder.parents_of_discrete().difference(complete)
    finder.warn_of_ambiguous_columns(discrete)
    if isinstance(model, DAG):
        tables = network_of(structure, structure.rows.normalize(np.ones(structure.offsets[-1])), finder.dtype)
        coefficients = starting_coefficients(finder.regressions, summary.sizes, np.zeros(finder.regressions.length))
        model = with_regressions(tables, coefficients.astype(finder.dtype), finder.regressions)
    if stream:
        return Survey(model, summary, partial(batches, finder.domain, data, weights, may_stay=may_stay), None)
    return Survey(model, summary, lambda: [batch], batch)


def survey_undirected(model: MarkovNetwork, data: Observations, weights: Weights, states: States | None) -> Survey:
    if states is not None:
        raise ArgumentError("A MarkovNetwork has its states. `states` is for a DAG.")
    states = dict(zip(model.variables, domain_of(model).states, strict=True))
    return survey_data(DAG(dict.fromkeys(states, ())), data, weights, states)._replace(start=model)


def complete_columns(data: Cases) -> tuple[int, ...]:
    """The positions of the variables that every case is known to observe."""
    return () if data.is_traced else tuple(np.flatnonzero(observed_cells(data).all(0)).tolist())


def column_scatter(data: Cases, weights: AnyArray) -> Scatter:
    """The weight, the mean and the sum of squared deviations of each continuous column, without its missing cells."""
    if data.values is None or data.size == 0:
        return Scatter.none(len(data.domain.continuous), 1)
    xp, count = namespace(data.values, weights), data.values.shape[1]
    amounts = xp.where(xp.isnan(data.values), 0, weights[:, None])
    totals, values = amounts.sum(0), xp.where(amounts > 0, data.values, 0)
    mean = (amounts * values).sum(0) / xp.where(totals > 0, totals, 1)
    # The mean of a constant column has a rounding error, which must not count as variance.
    constant = xp.where(amounts > 0, values, np.inf).min(0) == xp.where(amounts > 0, values, -np.inf).max(0)
    squares = xp.where(constant, 0, (amounts * (values - mean) ** 2).sum(0))
    return Scatter(totals, mean.reshape(count, 1), squares.reshape(count, 1, 1))
