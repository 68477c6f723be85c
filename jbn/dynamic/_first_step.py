"""The CPDs of the first step that a few series cannot determine."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from jbn._arrays import AnyArray, namespace
from jbn._cpd import Kind
from jbn._learning.data import pooled
from jbn._learning.priors import ColumnSizes, Prior, gaussian_priors, least_squares
from jbn._learning.statistics import Scatter
from jbn._model import Network, parts_of, with_regressions
from jbn._model.data import Cases
from jbn._model.layout import Regression
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._sequences import SequenceBatch


class _FirstRows(NamedTuple):
    """The steps in which a variable has its CPD of the first step."""

    series: int
    total: int
    seen: int
    """Those that observe it."""
    alone: Scatter
    family: Scatter
    """Of those that also observe its parents."""

    def plus(self, other: "_FirstRows") -> "_FirstRows":
        scatters = self.alone.plus(other.alone), self.family.plus(other.family)
        return _FirstRows(self.series + other.series, self.total + other.total, self.seen + other.seen, *scatters)


def undetermined(
    dbn: DynamicNetwork, batch: SequenceBatch, observed: AnyArray, prior: Prior | None, fixed: Collection[str]
) -> list[str]:
    """The names of the regressions of the first step with fewer series than parameters, or with no best fit.

    `observed` marks the store's variables that the data has. The rest, and those with a prior, are fitted as usual.
    """
    store, first, names = parts_of(dbn._store).regressions, dbn._first_view, []
    with_prior, starts = gaussian_priors(store, prior), dbn._starts
    for one in first.regressions:
        name, v = first.regressions.name(one), first.stored[one.child]
        if (stored := store.domain.by_position[v]) == name or stored in fixed or v in with_prior or not observed[v]:
            continue
        if batch._is_traced:
            too_few = len(batch) < one.num_parameters
        else:
            cases, active = batch.data.rows(np.s_[:, : starts[name]]).flat(), batch._active[:, : starts[name]]
            too_few = _is_undetermined(one, pooled("the first steps", _first_rows(one, cases, active)))
        if too_few:
            names.append(stored)
    return names


def _first_rows(one: Regression, cases: Cases, active: AnyArray) -> _FirstRows:
    name, codes = cases.domain.by_position[one.child], cases.codes[:, [*one.given]]
    series, active = len(active), active.ravel()
    child = np.asarray(cases.column(name), float)
    seen = active & (child >= 0 if cases.states(name) else ~np.isnan(child))
    points = np.column_stack([cases.values[:, [*one.inputs]], child])
    complete = seen & (codes >= 0).all(1) & ~np.isnan(points).any(1)
    cells = np.ravel_multi_index([0 * seen, *np.maximum(codes, 0).T], (1, *one.shape))
    alone = Scatter.of(0 * cells, seen * 1.0, child[:, None], 1)
    return _FirstRows(
        series, active.sum(), seen.sum(), alone, Scatter.of(cells, complete * 1.0, points, math.prod(one.shape))
    )


def _is_undetermined(one: Regression, rows: _FirstRows) -> bool:
    if rows.series < one.num_parameters:
        return True
    if rows.family.count.sum() == rows.total and one.kind is Kind.GAUSSIAN:
        line = least_squares(rows.family)
        return bool(((line.singular | (line.residual == 0)) & (rows.family.count > 0)).any())
    is_constant = rows.seen > 0 and not least_squares(rows.alone).residual.any()
    return bool(0 < rows.seen < one.num_parameters or is_constant)


def with_marginals(store: Network, names: Collection[str], sizes: ColumnSizes) -> Network:
    """Each Gaussian among these gets its column's mean and standard deviation. A row of scale 0 stays as it is."""
    net = parts_of(store)
    chosen = [one for one in net.regressions if one.kind is Kind.GAUSSIAN and net.regressions.name(one) in names]
    if not chosen:
        return store
    flat = net.checked_coefficients
    xp = namespace(flat, *sizes)
    for one in chosen:
        old = flat[one.span].reshape(-1, one.width)
        row = xp.concatenate([np.zeros(len(one.inputs)), xp.stack([x[net.regressions.column(one)] for x in sizes])])
        new = xp.where(old[:, -1:] == 0, old, row).ravel()
        flat = xp.concatenate([flat[: one.span.start], new, flat[one.span.stop :]])
    return with_regressions(store, flat.astype(net.dtype), net.regressions)
