"""The continuous variables of a question, split into groups that are independent given the discrete ones.

Given its discrete parents a group is one normal distribution, so it has a component for each of their configurations.
A variable that every case observes ends a group: to its children it is a known input.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._budget import bytes_text
from jbn._cpd import AnyKind, Kind, strides_of
from jbn._engine.plan import Scope
from jbn._errors import IntractableError, listing
from jbn._model.layout import Regression, Regressions
from jbn._runtime import cached

_BYTES_PER_ENTRY = 64
_BEYOND_ANY_MACHINE = 2**40


class Selection(NamedTuple):
    """The variables that take part, as positions. Those that are always observed split the groups."""

    relevant: frozenset[int]
    always_observed: frozenset[int]
    joined: Scope = ()
    """Continuous variables that must share a group, since their joint is wanted."""


class Group(NamedTuple):
    members: Scope
    """Positions, with parents first."""
    scope: Scope
    components: int


@cached
def groups_of(regressions: Regressions, selection: Selection) -> list[Group]:
    from networkx.utils import UnionFind

    num_discrete = len(regressions.domain.variables)
    members = [v for v in regressions.order if v >= num_discrete and v in selection.relevant]
    linked = UnionFind(members)
    linked.union(*selection.joined)
    for v in members:
        linked.union(v, *{num_discrete + p for p in _normal_inputs(regressions.of[v])} - selection.always_observed)
    by_root = defaultdict(list)
    for v in members:
        by_root[linked[v]].append(v)
    scopes = [tuple(sorted({u for v in group for u in regressions.of[v].given})) for group in by_root.values()]
    sizes = regressions.domain.sizes
    return [
        Group(tuple(group), scope, math.prod(sizes[u] for u in scope))
        for group, scope in zip(by_root.values(), scopes, strict=True)
    ]


def _normal_inputs(one: Regression) -> tuple[int, ...]:
    """Any other kind is exact only where its numeric parents are observed, so it needs no group with them."""
    return one.inputs if one.kind is Kind.GAUSSIAN else ()


def peak_bytes(groups: list[Group]) -> int:
    return sum(_BYTES_PER_ENTRY * group.components * len(group.members) ** 2 for group in groups)


def check_size(regressions: Regressions, groups: list[Group], needed: float, budget: int) -> None:
    if needed > budget:
        worst, names = max(groups, key=lambda group: peak_bytes([group])), regressions.domain.by_position
        raise IntractableError(
            f"An exact answer needs about {bytes_text(needed)}, and the budget is {bytes_text(budget)}. The "
            f"continuous {listing([names[v] for v in worst.members], 4)} form one group with {len(worst.scope)} "
            f"discrete parents, and so a mixture of 2^{math.log2(worst.components):.3g} normals."
            + (" If the machine has the memory, raise memory_budget." if needed < _BEYOND_ANY_MACHINE else "")
        )


class Member(NamedTuple):
    """A member that is not normal, at the same place in each group of a block."""

    place: int
    kind: AnyKind
    rows_at: Host
    """`[groups, components, width]`, or `[width]` for a formula or a custom CPD, whose block has one group."""
    states: Host
    """`[discrete parents, groups, components]`, for those two."""
    given: Scope
    """Those parents."""
    inputs: Host
    """`[groups, inputs]`: the columns of its numeric parents."""
    configurations: Host
    """`[groups, components]`: that of its discrete parents."""


class Block(NamedTuple):
    """Groups of one shape, stacked. The arrays ending in `_at` are places among the coefficients, or -1 for a zero.

    All indices are 32-bit. JAX remembers how it converted a cached array, which for 64 bits depends on x64.
    """

    scopes: list[Scope]
    """Each group's. Equal ones are neighbours."""
    columns: Host
    """`[groups, n]`."""
    others: list[Member]
    bias_at: Host
    """`[groups, components, n]`. The scale follows the bias. The `others` have -1."""
    inner_at: Host
    """`[groups, components, child, parent]`."""
    inputs: Host
    """`[groups, inputs]`: the columns of the parents that are observed in every case."""
    outer_at: Host
    """`[groups, components, inputs, n]`."""


@cached
def blocks_of(regressions: Regressions, selection: Selection, budget: int) -> list[Block]:
    groups, by_shape = groups_of(regressions, selection), defaultdict(list)
    check_size(regressions, groups, peak_bytes(groups), budget)
    for group in sorted(groups, key=lambda group: group.scope):
        by_shape[tuple(_likeness(regressions.of[v]) for v in group.members), group.components].append(group)
    return [_block(regressions, alike, selection.always_observed) for alike in by_shape.values()]


def _likeness(one: Regression) -> object:
    """What the members at one place in a block have in common."""
    if one.kind is Kind.GAUSSIAN:
        return None
    return (one.kind, len(one.inputs)) if one.kind.traits.is_linear else one.child


def _block(regressions: Regressions, groups: list[Group], always_observed: frozenset[int]) -> Block:
    num_discrete, sizes = len(regressions.domain.variables), regressions.domain.sizes
    outside = [
        sorted({p for v in g.members for p in _normal_inputs(regressions.of[v]) if num_discrete + p in always_observed})
        for g in groups
    ]
    count, components, n, width = len(groups), groups[0].components, len(groups[0].members), max(map(len, outside))
    bias_at, inputs = np.full((count, components, n), -1, np.int32), np.zeros((count, width), np.int32)
    configurations = np.zeros((n, count, components), np.int32)
    inner_at, outer_at = (np.full((count, components, rows, n), -1, np.int32) for rows in (n, width))
    for g, (group, known) in enumerate(zip(groups, outside, strict=True)):
        inputs[g, : len(known)] = known
        steps = dict(zip(group.scope, strides_of([sizes[u] for u in group.scope]), strict=True))
        places = {v - num_discrete: i for i, v in enumerate(group.members)}
        for i, one in enumerate(map(regressions.of.__getitem__, group.members)):
            pairs = zip(one.given, strides_of(one.shape), strict=True)
            configurations[i, g] = sum(np.arange(components) // steps[u] % sizes[u] * k for u, k in pairs)
            if one.kind is not Kind.GAUSSIAN:
                continue
            starts = one.start + one.width * configurations[i, g]
            bias_at[g, :, i] = starts + len(one.inputs)
            for k, parent in enumerate(one.inputs):
                if num_discrete + parent in always_observed:
                    outer_at[g, :, known.index(parent), i] = starts + k
                else:
                    inner_at[g, :, i, places[parent]] = starts + k
    by_place = [[regressions.of[v] for v in alike] for alike in zip(*(g.members for g in groups), strict=True)]
    others = [_member(i, x, configurations[i]) for i, x in enumerate(by_place) if x[0].kind is not Kind.GAUSSIAN]
    columns = np.array([group.members for group in groups], np.int32) - num_discrete
    return Block([group.scope for group in groups], columns, others, bias_at, inner_at, inputs, outer_at)


def _member(place: int, alike: list[Regression], configurations: Host) -> Member:
    first, inputs = alike[0], np.array([one.inputs for one in alike], np.int32)
    if first.kind.traits.is_linear:
        starts, states = np.array([[one.start] for one in alike]) + first.width * configurations, []
    else:
        starts, states = np.array(first.start), first.states_in(configurations)
    rows_at = (starts[..., None] + np.arange(first.width)).astype(np.int32)
    return Member(
        place, first.kind, rows_at, np.array(states, np.int32), first.given[: len(states)], inputs, configurations
    )
