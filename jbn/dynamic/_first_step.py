"""The CPDs of the first step that a few series cannot determine."""

import math
from collections.abc import Collection
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace
from jbn._cpd import Kind
from jbn._errors import EvidenceError, FitError, FitWarning, warn
from jbn._graph import DAG
from jbn._learning.data import pooled
from jbn._learning.estimation import estimated
from jbn._learning.priors import ColumnSizes, Prior, gaussian_priors, least_squares
from jbn._learning.statistics import Counter, Scatter, is_fitted
from jbn._model import Network, domain_of, network, parts_of, with_regressions
from jbn._model.data import Cases
from jbn._model.layout import Regression, intern_regressions
from jbn.dynamic._building import previous_root
from jbn.dynamic._counting import Counts, as_cases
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
    for one in filter(is_fitted, first.regressions):
        name, v = first.regressions.name(one), first.stored[one.child]
        if (stored := store.domain.by_position[v]) == name or stored in fixed or v in with_prior or not observed[v]:
            continue
        if batch._is_traced:
            too_few = len(batch) < one.num_parameters
        else:
            cases, active = batch.data.rows(np.s_[:, : starts[name]]).flat(), batch._active[:, : starts[name]]
            rows = pooled("the first steps", _first_rows(one, cases, active))
            # If no series observes it, only a child within the step says much about it.
            too_few = _is_undetermined(one, rows) or not (rows.seen or first.regressions.dag.children(name))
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


def with_marginals(
    dbn: DynamicNetwork, batch: SequenceBatch, names: Collection[str], sizes: ColumnSizes, fits_bounds: bool
) -> Network:
    """The store, in which each of these regressions is fitted to its variable over all steps, with weights of 0.

    A Gaussian's row of scale 0 stays as it is, and so does a uniform unless the fit is one that moves bounds.
    """
    net, first = parts_of(dbn._store), dbn._first_view
    flat = net.checked_coefficients
    xp = namespace(flat, *sizes)
    for one in first.regressions:
        stored = net.regressions.of[first.stored[one.child]]
        if (name := net.regressions.name(stored)) not in names or (one.kind is Kind.UNIFORM and not fits_bounds):
            continue
        old = flat[stored.span].reshape(-1, one.width)
        if one.kind is Kind.GAUSSIAN:
            moments = xp.stack([x[net.regressions.column(stored)] for x in sizes])
            new = xp.where(old[:, -1:] == 0, old, xp.concatenate([np.zeros(len(one.inputs)), moments]))
        elif (row := _marginal_row(dbn, batch, one, old)) is not None:
            new = np.broadcast_to(row, old.shape)
        else:
            warn(
                f"The series are too few to fit {name!r}, the CPD of the first step, and it cannot be fitted to all "
                "the steps instead, so it stays as given. Set it with `replace`, or fit more series.",
                FitWarning,
            )
            continue
        flat = xp.concatenate([flat[: stored.span.start], new.ravel(), flat[stored.span.stop :]])
    return with_regressions(dbn._store, flat.astype(net.dtype), net.regressions)


def _marginal_row(dbn: DynamicNetwork, batch: SequenceBatch, one: Regression, old: AnyArray) -> Host | None:
    """Coefficients for a regression of the first step that is not Gaussian, or None if there are none."""
    if not isinstance(one.kind, Kind) or batch._is_traced or is_traced(old):
        return None
    name, traits = dbn._first_view.regressions.name(one), one.kind.traits
    if traits.has_discrete_child:
        return _from_frequencies(one, batch.data.column(name), len(dbn.states(name)))
    if traits.has_trials and np.ptp(old[:, -1]):
        return None
    counting, count = int(traits.has_counting_parent), len(one.inputs)
    parents = [dbn._domain.continuous[i] for i in one.inputs[:counting]]
    try:
        row = _without_parents(dbn, batch, name, one.kind, parents, np.r_[old[0, :counting], old[0, count:]])
    except EvidenceError:
        later = dbn._views[-1].regressions.of.get(dbn._views[-1].regressions.domain.position(name, continuous=True))
        if later and later.kind is one.kind and not traits.has_trials:
            raise
        return None
    except FitError:
        return None
    if one.kind is Kind.UNIFORM:  # rounding must not leave a value outside
        return np.asarray(np.nextafter(row.astype(old.dtype), np.array([-np.inf, np.inf], old.dtype)))
    return np.insert(row, counting, np.zeros(count - counting))


def _without_parents(
    dbn: DynamicNetwork, batch: SequenceBatch, name: str, kind: Kind, parents: list[str], start: Host
) -> Host:
    """Fit a numeric variable over all steps. Its only parent, if any, is its number of trials or its exposure."""
    roots = network([previous_root(dbn, v, v) for v in (name, *parents)])
    domain, dag = domain_of(roots), DAG({name: parents} | dict.fromkeys(parents, ()))
    layout = intern_regressions(domain, dag, ((0, kind), *[(1, Kind.GAUSSIAN)] * len(parents)))
    given = np.r_[start, [0, 1] * len(parents)].astype(dbn._dtype)
    values = np.stack([batch.data.column(v) for v in domain.continuous], -1)
    if not (steps := np.argwhere(~np.isnan(values).any(-1))).size:
        raise FitError(f"No step observes {name!r} with its parents.")
    cases = as_cases(domain, dict(zip(domain.continuous, values[*steps.T].T, strict=True)), len(steps))
    with batch._naming_rows(lambda row: tuple(steps[row])):
        counter = Counter(with_regressions(roots, given, layout)).add(cases, None)
    return np.asarray(estimated(layout, {0: counter.statistics[0]}, {}, given))[: len(start)]


def _from_frequencies(one: Regression, codes: Host, size: int) -> Host:
    """For a discrete child. A state that is never seen counts as half a step, so that the biases are finite."""
    counts = np.maximum(
        pooled("the first steps", Counts(np.bincount(codes[codes >= 0], minlength=size), 0)).states, 0.5
    )
    row = np.zeros((one.predictors, len(one.inputs) + 1))
    if one.kind is Kind.PROBIT:
        row[:, -1] = NormalDist().inv_cdf(counts[1] / counts.sum())
    else:
        row[:, -1] = np.log(counts / counts[0])[-one.predictors :]
    return row.ravel()
