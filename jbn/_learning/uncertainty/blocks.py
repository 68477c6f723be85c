"""The blocks of the information matrix, and the free coordinates of each.

A network's parameters are one flat array here: the entries of its tables, and then the coefficients of its regressions.
The likelihood is a product over blocks, so parameters in different blocks are uncorrelated.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from jbn._arrays import Host
from jbn._cpd import Kind
from jbn._errors import ArgumentError, IntractableError, listing
from jbn._learning.priors import ColumnSizes
from jbn._learning.statistics import Scatter, is_fitted
from jbn._learning.ties import Ties
from jbn._model import NetworkParts
from jbn._model.layout import Regression

MAX_BLOCK = 2_000
"""The most free parameters that may depend on each other. Each costs a pass over the rows."""


class Coordinates(NamedTuple):
    """Directions in which a block's parameters can move, each with a parameter of its own."""

    places: Host
    """Of the block's parameters among all."""
    own: Host
    """The place of each direction's parameter in the block."""
    basis: sparse.csc_array
    """`[parameters, directions]`. The rest of a direction keeps a row's sum, or a regression's mean prediction."""
    units: Host
    """A change that matters: 1 for a probability, and for a coefficient one that follows the data's units."""
    is_probability: Host
    is_positive: Host
    """Probabilities, scales and shapes."""


class Line(NamedTuple):
    """One row of a regression."""

    one: Regression
    start: int
    is_free: Host
    sizes: ColumnSizes


class Block(NamedTuple):
    rows: list[Host]
    """For each row of a table, the places of its entries that are not zero."""
    lines: list[Line]

    @property
    def places(self) -> Host:
        return np.concatenate([*self.rows, *(line.start + np.arange(line.one.width) for line in self.lines)])

    def coordinates(self, point: Host) -> Coordinates:
        pieces, start = [], 0
        for row in self.rows:
            largest = int(point[row].argmax())
            pieces += [(start + i, start + largest, 1.0, 1.0, True, True) for i in range(len(row)) if i != largest]
            start += len(row)
        for line in self.lines:
            pieces += _directions(line, point[line.start : line.start + line.one.width], start)
            start += line.one.width
        own, other, amounts, units, is_probability, is_positive = map(np.array, zip(*pieces, strict=True))
        cells = np.append(own, other), np.tile(np.arange(len(own)), 2)
        basis = sparse.csc_array((np.append(np.ones(len(own)), -amounts), cells), (start, len(own)))
        return Coordinates(self.places, own, basis, units, is_probability, is_positive)


def _directions(line: Line, row: Host, start: int) -> Iterator[tuple[int, int, float, float, bool, bool]]:
    """A weight turns the line around its parent's mean, so that a parent far from 0 does not look like a constant."""
    (means, spreads), inputs, positive = line.sizes, len(line.one.inputs), line.one.kind.traits.positive
    scale = row[inputs + 1] if positive[:1] == ("scale",) else 1.0
    for k in np.flatnonzero(line.is_free).tolist():
        if k >= len(row) - len(positive):
            yield start + k, start + k, 0.0, row[k], False, True
        elif (j := k % (inputs + 1)) < inputs:
            yield start + k, start + k - j + inputs, means[j], scale / spreads[j], False, False
        else:
            yield start + k, start + k, 0.0, scale, False, False


def is_custom(net: NetworkParts, v: int) -> bool:
    one = net.regressions.of.get(v)
    return is_fitted(one) and not one.kind.traits.is_linear if one else v in net.custom_cpds


def has_parameters(net: NetworkParts, v: int) -> bool:
    """Whether a variable's CPD is built in, and has numbers that a fit estimates."""
    one = net.regressions.of.get(v)
    return not is_custom(net, v) and (is_fitted(one) if one else net.structure.shapes[v][0] > 0)


def split(
    net: NetworkParts, ties: Ties, fixed: Collection[int], complete: Collection[int], columns: Scatter, is_soft: bool
) -> tuple[list[int], list[Block]]:
    """The tables whose information is in their counts, and the blocks of the other CPDs. Followers are in neither."""
    families, names = net.regressions.families, net.domain.by_position
    leaves = _leaves(net, is_soft)
    links = [(v, u) for v, family in enumerate(families) for u in family if u not in complete and u not in leaves]
    has_gaps = set(ties.with_groups_of(v for v, _ in links))
    ends = np.array([*links, *ties.leaders.items()], int).reshape(-1, 2).T
    labels = connected_components(sparse.csr_array((np.ones(ends.shape[1]), ends), (len(names),) * 2), False)[1]
    estimated = [v for v in range(len(names)) if v not in fixed and v not in ties.leaders]
    if custom := [names[v] for v in estimated if is_custom(net, v) and v in has_gaps]:
        raise ArgumentError(
            f"The custom CPDs of {listing(custom)} have no standard errors, and missing cells make the other errors "
            "depend on them. To treat them as known, pass the fitted network, and name them in `fixed`."
        )
    counted, blocks, together = [], list[Block](), dict[int, list[int]]()
    for v in (v for v in estimated if has_parameters(net, v)):
        form = net.structure.forms.get(v)
        if v in has_gaps or (form and not form.countable):
            together.setdefault(labels[v], []).append(v)
        elif v in net.regressions.of:
            _check_size(net.regressions.of[v].num_parameters // net.regressions.of[v].num_rows, [names[v]])
            blocks += [Block([], [line]) for line in _lines(net, v, ties, columns)]
        else:
            counted.append(v)
    for members in together.values():
        _check_size(sum(_num_free(net, v) for v in members), [names[v] for v in members])
        rows = [row for v in members if v not in net.regressions.of for row in _rows(net, v)]
        lines = [line for v in members if v in net.regressions.of for line in _lines(net, v, ties, columns)]
        if rows or lines:
            blocks.append(Block(rows, lines))
    return counted, blocks


def _leaves(net: NetworkParts, is_soft: bool) -> set[int]:
    """Those whose own gaps only take terms out of the likelihood. Soft evidence and compact CPDs are not counted so."""
    childless = (v for v, children in enumerate(net.regressions.children) if not children)
    return {v for v in childless if v in net.regressions.of or not (is_soft or v in net.structure.forms)}


def _num_free(net: NetworkParts, v: int) -> int:
    if one := net.regressions.of.get(v):
        return one.num_parameters
    entries = net.entries[net.structure.span(v)]
    return int(np.count_nonzero(entries) - len(entries) // net.domain.sizes[v])


def _check_size(size: int, names: list[str]) -> None:
    if size > MAX_BLOCK:
        raise IntractableError(
            f"{size:,} free parameters depend on each other, in the CPDs of {listing(names, 4)}, and the limit for "
            f"standard errors is {MAX_BLOCK:,}. To treat some CPDs as known, pass the fitted network, and name them in "
            "`fixed`."
        )


def _rows(net: NetworkParts, v: int) -> list[Host]:
    structure = net.structure
    places = np.r_[structure.span(v)].reshape(-1, structure.shapes[v][-1])
    is_positive = net.entries[places] > 0
    varies = is_positive.sum(1) > 1
    return [row[marks] for row, marks in zip(places[varies], is_positive[varies], strict=True)]


def _lines(net: NetworkParts, v: int, ties: Ties, columns: Scatter) -> Iterator[Line]:
    one = net.regressions.of[v]
    rows, held = (x[one.span].reshape(-1, one.width) for x in (net.checked_coefficients, net.regressions.is_held))
    is_free, sizes = ~held, ties.pooled_sizes(net.regressions, v, columns)
    if one.kind is Kind.SOFTMAX:
        is_free[:, : len(one.inputs) + 1] = False
    if one.kind is Kind.GAUSSIAN:
        is_free[rows[:, -1] == 0] = False
    for row in np.flatnonzero(is_free.any(1)).tolist():
        yield Line(one, len(net.entries) + one.start + row * one.width, is_free[row], sizes)
