"""The maximum of the pseudo-likelihood, by L-BFGS on the distinct configurations of each variable's neighbours."""

import itertools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jbn._arrays import Host, has_tracers
from jbn._budget import MEMORY_BUDGET, bytes_text
from jbn._errors import ArgumentError, FitWarning, ImpossibleEvidenceError, IntractableError, listing, warn
from jbn._learning.data import Batch, Observations, Weights, batches, empty_data, shared_progress
from jbn._learning.iterative import warn_of_impossible_rows
from jbn._learning.undirected.conditionals import Neighbourhoods, check_conditionals, neighbourhoods, require_labels
from jbn._model import MarkovNetwork, domain_of, dtype_of, from_tables, potentials_of
from jbn._runtime import processes

_MAX_STEPS = 10_000
_TOLERANCE, _LOOSE_TOLERANCE = 1e-8, 1e-5
"""For the largest derivative of the mean over the rows: where the search ends, and where it must have got to."""
_BYTES_PER_TERM = 24


class _Conditionals(NamedTuple):
    """A context is a variable with a configuration of its neighbours. It has a cell for each state."""

    potentials: Any
    """A sparse matrix, `[cells, potentials]`, of those that each cell is the product of."""
    counts: Host
    """The share of the rows' weight in each cell."""
    is_allowed: Host
    """Whether none of a cell's potentials is zero."""
    variables: Host
    """That of each context."""
    lengths: Host
    """The number of cells in each context."""

    def in_context(self, reduction: np.ufunc, values: Host) -> Host:
        """For each cell, the reduction of the values over its context."""
        return reduction.reduceat(values, np.cumsum(self.lengths) - self.lengths).repeat(self.lengths)

    def log_probs(self, log_potentials: Host) -> Host:
        scores = np.where(self.is_allowed, self.potentials @ log_potentials, -np.inf)
        scores -= self.in_context(np.maximum, scores)
        return np.asarray(scores - np.log(self.in_context(np.add, np.exp(scores))))

    def is_separated(self, log_potentials: Host) -> bool:
        """Whether the search has pushed an empty cell towards zero until the gain fell below its tolerance."""
        probs = np.exp(self.log_probs(log_potentials))
        is_tiny = (probs < 1e-5) & (probs * self.in_context(np.add, self.counts) < 10 * _TOLERANCE)
        return bool((is_tiny & self.is_allowed & (self.counts == 0)).any())


def fit_pseudo_likelihood(
    net: MarkovNetwork, data: Observations, weights: Weights, l2: float, progress: bool
) -> MarkovNetwork:
    """Of all the maxima, find the one whose log-potentials are smallest. Those have a mean of zero in each factor.

    That follows from starting at zero, since no step moves in a direction that leaves the objective as it is.
    """
    domain, (scopes, potentials) = domain_of(net), potentials_of(net)
    layout, sizes, batch = neighbourhoods(domain, scopes), np.array(domain.sizes), _whole_batch(net, data, weights)
    codes, amounts = np.asfortranarray(batch.data.codes), batch.weights_or_ones()
    if (potentials == 0).any():
        amounts = _without_impossible_rows(layout, codes, amounts, potentials == 0)
    check_conditionals(net, batch._replace(weights=amounts))
    conditionals = _conditionals(layout, sizes, codes, amounts / amounts.sum(), potentials == 0)
    logs = _maximize(conditionals, l2 / amounts.sum(), progress)
    _warn_of_forced_variables(domain.variables, conditionals)
    limit = -math.log(np.finfo(dtype_of(net)).tiny) / 2 - 1
    if (not l2 and conditionals.is_separated(logs)) or abs(logs).max() > limit:
        warn(
            "Some states never occur beside some states of their neighbours, so the pseudo-likelihood has no maximum, "
            "and the size of the extreme potentials means nothing. Regularise the fit, such as with l2=1.",
            FitWarning,
        )
    flat = np.where(potentials == 0, 0, np.exp(logs.clip(-limit, limit))).astype(dtype_of(net))
    spans = zip(scopes, itertools.pairwise(layout.offsets), strict=True)
    return from_tables(domain, scopes, [flat[a:b].reshape(sizes[list(scope)]) for scope, (a, b) in spans])


def _whole_batch(net: MarkovNetwork, data: Observations, weights: Weights) -> Batch:
    parts = list(batches(domain_of(net), data, weights))
    if has_tracers(net, parts) or processes.are_several():
        raise ArgumentError(
            "fit needs a concrete MarkovNetwork and concrete data, in one process. Otherwise use "
            "fit_gradient(..., objective='pseudo-likelihood')."
        )
    for part in parts:
        require_labels(part.data)
    amounts = np.concatenate([np.zeros(0), *(part.weights_or_ones() for part in parts)])
    if not amounts.any():
        raise empty_data(len(amounts))
    return Batch(replace(parts[0].data, codes=np.concatenate([part.data.codes for part in parts])), amounts, 0)


def _entries(layout: Neighbourhoods, factor: int, codes: Host) -> Host:
    """The potential of a factor that each row picks."""
    edges = slice(*np.searchsorted(layout.factor_of_edge, np.array([factor, factor + 1], np.int32)))
    return np.asarray(layout.offsets[factor] + codes[:, layout.variable_of_edge[edges]] @ layout.stride_of_edge[edges])


def _without_impossible_rows(layout: Neighbourhoods, codes: Host, weights: Host, is_zero: Host) -> Host:
    """The weights, with zero for each row that has a term which meets a zero."""
    is_impossible, has_zero = np.zeros(len(codes), bool), np.logical_or.reduceat(is_zero, layout.offsets[:-1])
    known = np.maximum(codes, 0)
    for edges, members in zip(layout.edges, layout.members, strict=True):
        for factor in filter(has_zero.__getitem__, layout.factor_of_edge[edges]):
            is_impossible |= is_zero[_entries(layout, factor, known)] & (codes[:, members] >= 0).all(1)
    if not weights[~is_impossible].any():
        raise ImpossibleEvidenceError(
            "Every row has probability zero in this network. Zeros stay zero, so check its factors against the data."
        )
    warn_of_impossible_rows(np.flatnonzero(is_impossible & (weights > 0)))
    return np.where(is_impossible, 0, weights)


def _conditionals(layout: Neighbourhoods, sizes: Host, codes: Host, weights: Host, is_zero: Host) -> _Conditionals:
    from scipy.sparse import csr_array

    columns, widths, counts, variables, terms = [], [], [], [], 0
    for v, (edges, members) in enumerate(zip(layout.edges, layout.members, strict=True)):
        rows = np.flatnonzero((codes[:, members] >= 0).all(1) & (weights > 0) & (sizes[v] > 1))
        keys, bound = np.zeros(len(rows), np.int64), 1
        for u in members[members != v]:
            if bound > 2**31:
                keys, bound = np.unique(keys, return_inverse=True)[1], len(rows)
            keys, bound = keys * sizes[u] + codes[:, u][rows], bound * int(sizes[u])
        _, first, context = np.unique(keys, return_index=True, return_inverse=True)
        if (terms := terms + len(first) * int(sizes[v]) * len(edges)) * _BYTES_PER_TERM > MEMORY_BUDGET:
            raise IntractableError(
                f"The rows have so many distinct neighbourhoods that they take over {bytes_text(MEMORY_BUDGET)}. Use "
                "fit_gradient(..., objective='pseudo-likelihood') with a batch_size."
            )
        examples = np.zeros((len(first), len(sizes)), codes.dtype, order="F")
        examples[:, members], examples[:, v] = codes[rows[first, None], members], 0
        starts = np.array([_entries(layout, f, examples) for f in layout.factor_of_edge[edges]], np.int32)
        steps = np.outer(np.arange(sizes[v], dtype=np.int32), layout.stride_of_edge[edges])
        columns.append(starts.reshape(len(edges), len(first)).T[:, None] + steps)
        counts.append(np.bincount(context * sizes[v] + codes[:, v][rows], weights[rows], len(first) * sizes[v]))
        widths.append(np.full(len(counts[-1]), len(edges)))
        variables.append(np.full(len(first), v))
    ends = np.append(0, np.cumsum(np.concatenate(widths))).astype(np.int32)
    matrix = csr_array((np.ones(terms), np.concatenate(columns, None), ends), (len(ends) - 1, layout.offsets[-1]))
    owners = np.concatenate(variables)
    return _Conditionals(matrix, np.concatenate(counts), matrix @ is_zero == 0, owners, sizes[owners])


def _maximize(conditionals: _Conditionals, l2: float, progress: bool) -> Host:
    from scipy.optimize import minimize

    matrix, counts, is_allowed, *_ = conditionals
    totals = conditionals.in_context(np.add, counts)

    def loss(logs: Host) -> tuple[float, Host]:
        log_probs = conditionals.log_probs(logs)
        value = l2 / 2 * logs @ logs - counts @ np.where(is_allowed, log_probs, 0)
        return value, l2 * logs + matrix.T @ (totals * np.exp(log_probs) - counts)

    with shared_progress(progress) as bar:
        task = bar.add_task("Steps", total=None)
        options = {"gtol": _TOLERANCE, "ftol": 0, "maxiter": _MAX_STEPS, "maxfun": 2 * _MAX_STEPS, "maxcor": 20}
        start = np.zeros(matrix.shape[1])
        best = minimize(loss, start, jac=True, method="L-BFGS-B", options=options, callback=lambda _: bar.advance(task))
    if not abs(best.jac).max() <= _LOOSE_TOLERANCE:
        warn(f"The fit has not converged in {best.nit:,} steps. Regularise it, such as with l2=1.", FitWarning)
    return np.asarray(best.x)


def _warn_of_forced_variables(names: tuple[str, ...], conditionals: _Conditionals) -> None:
    """A variable that varies, but that its neighbours always determine, has terms that are 1 for any potentials."""
    variables, cells = conditionals.variables.repeat(conditionals.lengths), np.arange(len(conditionals.counts))
    states = cells - conditionals.in_context(np.minimum, cells)
    seen = np.unique(np.array([variables, states])[:, conditionals.counts > 0], axis=1)[0]
    has_choice = variables[conditionals.in_context(np.add, conditionals.is_allowed.astype(int)) > 1]
    if len(forced := np.setdiff1d(np.flatnonzero(np.bincount(seen) > 1), has_choice)):
        warn(
            f"In every row, the zeros let the neighbours determine {listing([names[v] for v in forced])}. So "
            "pseudo-likelihood cannot learn how likely their states are. jbn.fit_gradient with no objective can.",
            FitWarning,
        )
