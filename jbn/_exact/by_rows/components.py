"""Cutting rows into the connected components of their unobserved variables. No parameter is involved."""

import graphlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._budget import Shortfall
from jbn._engine import strides_of
from jbn._engine.plan import Scope, size_of
from jbn._exact.by_rows.stacks import Contraction
from jbn._model.layout import Structure
from jbn._runtime import cached, on_clearing

_HEAVY = 2**22
"""A component that takes more operations is worth pruning."""
_MEMO_BYTES = 2**28


class Factors:
    """The tables of a structure, and then soft evidence over some scopes, which has other numbers in each row."""

    def __init__(self, structure: Structure, soft: tuple[Scope, ...], budget: int) -> None:
        self.structure, self.soft, self.budget = structure, soft, budget
        self.scopes, self.sizes = (*structure.families, *soft), structure.domain.sizes
        self.lengths = np.array([size_of(scope, self.sizes) for scope in self.scopes])
        self.strides = [strides_of(scope, self.sizes) for scope in self.scopes]
        edges = [(factor, *item) for factor, strides in enumerate(self.strides) for item in strides.items()]
        self.factor_of_edge, self.variable_of_edge, self.stride_of_edge = np.array(edges).T
        parents = {v: family[:-1] for v, family in enumerate(structure.families)}
        self.children_first = [*graphlib.TopologicalSorter(parents).static_order()][::-1]

    def first_entries(self, codes: Host) -> Host:
        """`[rows, factors]`: the entry of each factor that agrees with the row, with unobserved variables at state 0.

        Entries are numbered through the tables, and then through each piece of soft evidence as `[rows, entries]`.
        """
        from scipy.sparse import csr_array

        shape = len(self.sizes), len(self.scopes)
        strides = csr_array((self.stride_of_edge, (self.variable_of_edge, self.factor_of_edge)), shape)
        is_soft = np.arange(len(self.scopes)) >= len(self.sizes)
        extents = np.where(is_soft, len(codes), 1) * self.lengths
        starts = np.cumsum(extents) - extents + np.outer(np.arange(len(codes)), is_soft * self.lengths)
        return np.asarray(starts + np.maximum(codes, 0) @ strides)

    def without_barren(self, has_evidence: Host) -> Host:
        """`[rows, variables]`: those that have evidence, or a descendant with some."""
        relevant = has_evidence.T.copy()
        for v in self.children_first:
            relevant[list(self.scopes[v][:-1])] |= relevant[v]
        return relevant.T


factors_of = cached(Factors)


class RowPlan(NamedTuple):
    """The log of each entry `sources[i]` is added to the slot `slots[i]`.

    The first slots are one for each row, for its factors that are wholly observed. The stacks' factors follow.
    """

    sources: Host
    slots: Host
    stacks: list[tuple[Contraction, int]]
    """Each with its number of components."""
    rows: Host
    """The row of each of those components."""


class TooWide(NamedTuple):
    row: int
    shortfall: Shortfall


@cached
def plan_rows(factors: Factors, cells: bytes, flags: bytes, keeps_barren: bool) -> RowPlan | TooWide:
    """`cells` holds the codes, `int32[rows, variables]`, and `flags` which factors are evidence, `bool[rows, factors]`.

    A barren variable adds nothing to the likelihood. Even with `keeps_barren`, they are dropped if they are costly.
    """
    count = len(factors.sizes)
    codes = np.frombuffer(cells, np.int32).reshape(-1, count)
    kept = np.frombuffer(flags, bool).reshape(len(codes), -1).copy()
    for factor, scope in enumerate(factors.soft, count):
        kept[:, list(scope)] |= kept[:, factor, None]
    relevant = factors.without_barren(kept[:, :count])
    keeps_barren &= not relevant.all()
    kept[:, :count] = relevant | keeps_barren

    alike: defaultdict[Contraction, list[tuple[_Component, Host]]] = defaultdict(list)
    is_constant = kept.copy()
    for nodes, rows in _components(factors, (codes < 0), kept):
        component = _memo.get(_component, factors, nodes)
        plan = component.contraction.plan
        if keeps_barren and (plan.order.cost > _HEAVY or plan.whole_shortfall):
            return plan_rows(factors, cells, flags, False)
        if shortfall := plan.shortfall:
            return TooWide(int(rows[0]), shortfall)
        alike[component.contraction].append((component, rows))
        is_constant[rows[:, None], component.factors] = False

    first, start = factors.first_entries(codes), len(codes)
    sources, slots, owners = [first[is_constant]], [np.nonzero(is_constant)[0]], [np.zeros(0, int)]
    for component, rows in itertools.chain(*alike.values()):
        end = start + len(rows) * (width := component.contraction.width)
        sources.append(first[rows[:, None], component.factor_of_pair] + component.entry_of_pair)
        slots.append(np.arange(start, end, width)[:, None] + component.slot_of_pair)
        owners.append(rows)
        start = end
    stacks = [(contraction, sum(len(rows) for _, rows in members)) for contraction, members in alike.items()]
    flat = partial(np.concatenate, axis=None, dtype=np.int32)
    return RowPlan(flat(sources), flat(slots), stacks, np.concatenate(owners))


def _components(factors: Factors, unobserved: Host, kept: Host) -> Iterator[tuple[bytes, Host]]:
    """Each distinct component, with the rows that have it. Its nodes are variables, and then factors, as `int32`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, width = len(factors.sizes), len(factors.sizes) + len(factors.scopes)
    rows, edges = np.nonzero(unobserved[:, factors.variable_of_edge] & kept[:, factors.factor_of_edge])
    if not len(rows):
        return
    ends = rows * width + np.array([factors.variable_of_edge[edges], count + factors.factor_of_edge[edges]])
    nodes, places = np.unique(ends, return_inverse=True)
    graph = coo_array((np.ones(len(rows), bool), tuple(places.reshape(2, -1))), (len(nodes), len(nodes)))
    labels = connected_components(graph, directed=False)[1]
    rows, nodes = np.divmod(nodes[np.argsort(labels, kind="stable")], width)
    bounds, text = np.append(0, np.cumsum(np.bincount(labels))), nodes.astype(np.int32).tobytes()
    rows_of = defaultdict(list)
    for row, (a, b) in zip(rows[bounds[:-1]].tolist(), itertools.pairwise((4 * bounds).tolist()), strict=True):
        rows_of[text[a:b]].append(row)
    for key, listed in rows_of.items():
        yield key, np.array(listed)


class _Component(NamedTuple):
    """A pair is an entry of one of the contraction's factors, with an entry of a model's factor that goes into it."""

    contraction: Contraction
    factors: Host
    factor_of_pair: Host
    entry_of_pair: Host
    """Counted from the factor's first entry that agrees with the row."""
    slot_of_pair: Host

    @property
    def nbytes(self) -> int:
        return 2**10 + 3 * self.slot_of_pair.nbytes


def _component(factors: Factors, nodes: bytes) -> _Component:
    """Factors within the scope of another are merged into it. That leaves few distinct contractions."""
    listed, count = np.frombuffer(nodes, np.int32), len(factors.sizes)
    variables, members = listed[listed < count].tolist(), listed[listed >= count] - count
    local, sizes = {v: i for i, v in enumerate(variables)}, tuple([factors.sizes[v] for v in variables])
    scopes = {f: frozenset([local[v] for v in factors.scopes[f] if v in local]) for f in members.tolist()}
    merged, around = dict[frozenset[int], list[int]](), defaultdict[int, list[frozenset[int]]](list)
    for f in sorted(scopes, key=lambda f: -len(scopes[f])):
        home = next(filter(scopes[f].issubset, around[min(scopes[f])]), scopes[f])
        for v in () if home in merged else home:
            around[v].append(home)
        merged.setdefault(home, []).append(f)
    leaves = sorted((tuple(sorted(scope)), group) for scope, group in merged.items())
    pairs, start = [], 0
    for scope, group in leaves:
        states = np.indices([sizes[v] for v in scope]).reshape(len(scope), -1)
        block = np.empty((3, len(group), length := states.shape[1]), np.int32)
        block[0], block[2] = np.array(group)[:, None], np.arange(start, start + length)
        block[1] = np.array([[factors.strides[f].get(variables[v], 0) for v in scope] for f in group]) @ states
        pairs.append(block.reshape(3, -1))
        start += length
    contraction = _memo.get(Contraction, tuple([scope for scope, _ in leaves]), sizes, factors.budget)
    return _Component(contraction, members, *np.concatenate(pairs, 1))


class _Memo:
    """Components and contractions come by the thousand, more than `cached` keeps. When full, it starts anew."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._values, self._bytes = dict[Hashable, Any](), 0

    def get(self, make: Callable[..., Any], *arguments: Hashable) -> Any:
        if (value := self._values.get(key := (make, *arguments))) is None:
            value = make(*arguments)
            if self._bytes > _MEMO_BYTES:
                self.clear()
            self._values[key], self._bytes = value, self._bytes + value.nbytes
        return value


_memo = _Memo()
on_clearing(_memo.clear)
