"""The covariance of all the reported parameters, and what is to be said of each."""

import enum
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jbn._arrays import Host
from jbn._cpd import Kind
from jbn._learning.ties import Ties
from jbn._learning.uncertainty.information import Curvature
from jbn._model import NetworkParts

_LEAK = 1e-4
"""A parameter is not identified if more than this share of it lies along flat directions."""


class Note(enum.IntEnum):
    NONE = 0
    FIXED = 1
    REFERENCE = 2
    BOUNDARY = 3
    NOT_IDENTIFIED = 4


class Uncertainty(NamedTuple):
    """Arrays over the flat parameters."""

    estimates: Host
    errors: Host
    notes: Host
    distances: Host
    """From the maximum, in standard errors."""
    plus: sparse.csr_array
    minus: sparse.csr_array
    """The covariance is `plus @ plus.T - minus @ minus.T`, which keeps that of a long row of a table sparse."""


def span_of(net: NetworkParts, v: int) -> slice:
    """Where a variable's parameters lie among all."""
    if one := net.regressions.of.get(v):
        return slice(net.structure.offsets[-1] + one.span.start, net.structure.offsets[-1] + one.span.stop)
    return net.structure.span(v)


def marks_of(net: NetworkParts, variables: Collection[int]) -> Host:
    marks = np.zeros(net.structure.offsets[-1] + net.regressions.length, bool)
    for v in variables:
        marks[span_of(net, v)] = True
    return marks


def reporting(net: NetworkParts, ties: Ties) -> tuple[sparse.csr_array, Host]:
    """The linear map from the leaders' parameters to the reported ones, and which of those are a reference state's."""
    entries, size = net.structure.offsets[-1], len(marks_of(net, ()))
    places, sources, signs, first = np.arange(size), np.arange(size), np.ones(size), np.full(size, -1)
    if ties:
        sources, signs[entries:] = np.append(ties.entry_sources, entries + ties.coefficient_sources), ties.signs
    for one in (one for one in net.regressions if one.kind is Kind.SOFTMAX):
        span, shape = span_of(net, one.child), (-1, one.predictors, len(one.inputs) + 1)
        first[span].reshape(shape)[:] = places[span].reshape(shape)[:, :1]
    own = sparse.csr_array((signs, (places, sources)), (size, size))
    is_contrast = first >= 0
    base = sparse.csr_array((signs[is_contrast], (places[is_contrast], sources[first[is_contrast]])), (size, size))
    return own - base, first == places


def uncertainty_of(
    net: NetworkParts,
    ties: Ties,
    fixed: Collection[int],
    counted: Collection[int],
    counts: Host,
    maximum: Host,
    blocks: Sequence[Curvature],
) -> Uncertainty:
    """`counts` are those of the `counted` tables, with the prior's. The other parameters are in `blocks`."""
    point, (report, is_reference) = np.append(net.entries, net.checked_coefficients), reporting(net, ties)
    size, entries, row_of = len(point), np.flatnonzero(marks_of(net, counted)), net.structure.rows.row_of
    totals = net.structure.rows.sums(counts)[entries] if len(entries) else np.zeros(0)
    shares, divisors = point[entries], np.where(totals > 0, totals, 1)
    best = np.where(totals > 0, counts[entries] / divisors, shares)
    is_inside = (np.minimum(shares, best) > 0) & (np.maximum(shares, best) < 1)

    def spread(values: Host, columns: Host = entries) -> sparse.csr_array:
        return report @ sparse.csr_array((values, (entries, columns)), (size, size))

    def stacked(field: str) -> sparse.csr_array:
        if not blocks:
            return sparse.csr_array((size, 1))
        whole = sparse.block_diag([sparse.coo_array(getattr(x, field)) for x in blocks], "coo")
        rows = np.concatenate([x.places for x in blocks])[whole.row]
        return report @ sparse.csr_array((whole.data, (rows, whole.col)), (size, whole.shape[1] + 1))

    def norms(matrix: sparse.csr_array) -> Host:
        lengths: Host = np.sqrt(matrix.multiply(matrix).sum(1))
        return lengths

    root, free = stacked("root"), norms(stacked("free"))
    errors = norms(root) + norms(spread(np.sqrt(shares * (1 - shares) / divisors)))
    notes = np.where((free > 0) | (norms(spread(is_inside * 1.0)) > 0), Note.NONE, Note.BOUNDARY).astype(np.int8)
    notes[(norms(stacked("flat")) > _LEAK * free) | (norms(spread(1.0 * (is_inside & (totals == 0)))) > 0)] = (
        Note.NOT_IDENTIFIED
    )
    is_certain = net.structure.rows.lengths[row_of] == 1
    notes[np.append(is_certain, net.regressions.is_held & ~net.regressions.is_bound) | marks_of(net, fixed)] = (
        Note.FIXED
    )
    notes[is_reference] = Note.REFERENCE

    scores = np.zeros(size)
    variances = np.maximum(shares * (1 - shares), best * (1 - best)) / divisors
    scores[entries] = abs(shares - best) / np.sqrt(np.where(variances > 0, variances, 1))
    for block in blocks:
        scores[block.places] = np.inf if block.is_saddle else block.scores
    has_error = (notes == Note.NONE) & (errors > 0)
    distances = np.maximum(
        abs(report) @ scores, has_error * abs(report @ (maximum - point)) / np.where(has_error, errors, 1)
    )
    errors = np.select(
        [notes == Note.BOUNDARY, notes == Note.NOT_IDENTIFIED, notes == Note.NONE], [np.nan, np.inf, errors]
    )
    plus = sparse.hstack([root, spread(np.sqrt(shares / divisors))], "csr")
    return Uncertainty(
        report @ point, errors, notes, distances, plus, spread(shares / np.sqrt(divisors), row_of[entries])
    )
