"""Any network as arrays that one loop reads, so that it can be drawn from or weighed a variable at a time.

A state is `float[variables, ...]`: the discrete variables' codes, those of the auxiliary ones, and then the values.
"""

import graphlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, is_traced
from jbn._cpd import (
    AnyKind,
    Distribution,
    FunctionKind,
    Kind,
    PointMass,
    normal_log_density,
    rounding,
    state_log_probs,
    strides_of,
    uniform_log_density,
)
from jbn._model import NetworkParts
from jbn._model.layout import Regressions, Structure
from jbn._runtime import cached, to_device
from jbn._sampling.bits import random_bits, seed_of
from jbn._sampling.kernel import Case, Draws, Tree, without_derivative
from jbn._sampling.parallel import varying

TABLE = -1
_FIRST_OTHER = 64
"""The steps number the kinds in `HybridLayout.others` from here, past every `Kind`."""
_PADDED_EDGES = 8
"""An accelerator pads a loop over a variable's edges to the network's longest, if that is no longer than this."""

Read = Callable[[jax.Array], jax.Array]
"""From a variable to its row of a state."""


class Step(NamedTuple):
    """One variable. Its last four fields bound its discrete parents, continuous parents and children in `edges`."""

    kind: jax.Array
    size: jax.Array
    """The number of states, or 0."""
    start: jax.Array
    """Its first entry among the numbers."""
    first_state: jax.Array
    first_parent: jax.Array
    first_input: jax.Array
    first_child: jax.Array
    end: jax.Array


class EdgeCounts(NamedTuple):
    """The most edges of each kind that any variable has, or None for loops that read their lengths from the steps."""

    parents: int | None = None
    inputs: int | None = None
    children: int | None = None


def over_edges(
    first: AnyArray,
    end: AnyArray,
    most: int | None,
    add: Callable[[jax.Array, Tree], Tree],
    start: Tree,
    **options: Any,
) -> Tree:
    """`lax.fori_loop`, with a length that XLA knows if the `most` steps that it can take are few."""

    def add_if_real(k: jax.Array, old: Tree) -> Tree:
        new: Tree = jax.tree.map(partial(jnp.where, first + k < end), add(first + k, old), old)
        return new

    if most is None or most > _PADDED_EDGES:
        return cast(Tree, lax.fori_loop(first, end, add, varying(start)))
    return cast(Tree, lax.fori_loop(0, most, add_if_real, varying(start), **options)) if most else varying(start)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class HybridLayout:
    steps: jax.Array
    edges: jax.Array
    """`[edges, 2]`. For each variable: its discrete parents with their strides, its continuous parents, and then itself
    and its children, each with the place of this variable among its continuous parents."""
    order: jax.Array
    numbers: jax.Array
    """The logs of the tables, and then the coefficients."""
    kinds: tuple[int, ...] = field(metadata={"static": True})
    """Those of the discrete variables."""
    max_states: int = field(metadata={"static": True})
    num_visible: int = field(metadata={"static": True})
    """How many discrete variables are not auxiliary."""
    first_value: int = field(metadata={"static": True})
    code_dtype: np.dtype[np.signedinteger] = field(metadata={"static": True})
    wide_tile: int = field(default=0, metadata={"static": True})
    """The size of a tile on an accelerator, which computes every branch so that the host need not wait. 0 on a CPU."""
    most_edges: EdgeCounts = field(default=EdgeCounts(), metadata={"static": True})
    others: tuple[AnyKind, ...] = field(default=(), metadata={"static": True})
    """The kinds of the numeric variables that are neither normal nor uniform. Each is compiled once."""

    def split(self, state: AnyArray) -> Draws:
        values = state[..., self.first_value :, :] if self.first_value < len(self.steps) else None
        return Draws(state[..., : self.num_visible, :].astype(self.code_dtype), values)

    def evidence(self, step: Step, case: Case) -> jax.Array:
        """The log-likelihoods of a discrete variable's states, `[max_states, 1]`."""
        logs = case.log_likelihoods.at[step.first_state + self.states(1)].get(mode="clip")
        return jnp.where(self.states(1) < step.size, logs, -jnp.inf)

    def step(self, v: jax.Array) -> Step:
        return Step(*self.steps[v])

    def at(self, places: jax.Array) -> jax.Array:
        return self.numbers.at[places].get(mode="clip", wrap_negative_indices=False)

    def by_type(self, step: Step, discrete: Callable[[], Tree], continuous: Callable[[], Tree]) -> Tree:
        if not self.kinds or self.first_value == len(self.steps):
            return discrete() if self.kinds else continuous()
        if self.wide_tile:
            return cast(Tree, jax.tree.map(partial(jnp.where, step.size > 0), discrete(), continuous()))
        return cast(Tree, lax.cond(step.size > 0, lambda: varying(discrete()), lambda: varying(continuous())))

    def row(self, step: Step, read: Read) -> jax.Array:
        """Where the numbers start that the discrete parents select."""

        def add(edge: jax.Array, row: jax.Array) -> jax.Array:
            return row + read(self.edges[edge, 0]).astype(np.int32) * self.edges[edge, 1]

        start = jnp.full(read(self.order[0]).shape, step.start)
        return over_edges(step.first_parent, step.first_input, self.most_edges.parents, add, start, unroll=True)

    def linear(self, step: Step, read: Read, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The predictors whose weights start at `rows`, and the sums of the sizes of their terms."""

        def add(k: jax.Array, sums: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            term = self.at(rows + k) * read(self.edges[step.first_input + k, 0])
            return sums[0] + term, sums[1] + abs(term)

        bias = self.at(rows + (count := step.first_child - step.first_input))
        return over_edges(0, count, self.most_edges.inputs, add, (bias, abs(bias)), unroll=True)

    def log_probs(self, step: Step, read: Read) -> jax.Array:
        """A discrete variable's, `[max_states, ...]`."""
        row = self.row(step, read)
        states = self.states(row.ndim)

        def of_kind(kind: int) -> jax.Array:
            if kind == TABLE:
                return self.at(row + states)
            if kind == Kind.SOFTMAX:
                predictors = self.linear(step, read, row + states * (step.first_child - step.first_input + 1))[0]
                return jax.nn.log_softmax(jnp.where(states < step.size, predictors, -jnp.inf), 0)
            both = state_log_probs(Kind(kind), self.linear(step, read, row[None])[0])
            return jnp.where(states == 0, both[0], both[1])

        if self.wide_tile:
            logs = jnp.select([step.kind == k for k in self.kinds], [of_kind(k) for k in self.kinds])
        else:
            logs = lax.switch((jnp.array(self.kinds) == step.kind).argmax(), [partial(of_kind, k) for k in self.kinds])
        return jnp.where(states < step.size, logs, -jnp.inf)

    def states(self, axes: int) -> jax.Array:
        return jnp.arange(self.max_states, dtype=np.int32).reshape(-1, *[1] * axes)

    def continuous(self, step: Step, read: Read) -> "Continuous":
        row = self.row(step, read)
        mean, terms = self.linear(step, read, row)
        scale = self.at(row + step.first_child - step.first_input + 1)
        own = Continuous(mean, scale, terms, step.kind == Kind.UNIFORM)

        def formula(kind: AnyKind, mass: Distribution) -> Continuous:
            assert isinstance(mass, PointMass)
            return own._replace(first=mass.value + 0 * row, second=jnp.zeros_like(scale), terms=mass.terms + 0 * row)

        return self._by_kind(step, read, lambda kind: kind.traits.is_formula, formula, lambda: own)

    def by_distribution(
        self, step: Step, read: Read, drawn: Callable[[AnyKind, Distribution], Tree], otherwise: Callable[[], Tree]
    ) -> Tree:
        """Choose by whether a numeric variable has a distribution of its own to draw from, or else is `Continuous`."""
        return self._by_kind(step, read, lambda kind: not kind.traits.is_formula, drawn, otherwise)

    def marks(self, test: Callable[[AnyKind], bool]) -> jax.Array:
        """`bool[variables, 1]`: those whose kind is among the `others`, and passes a test."""
        return jnp.isin(self.steps[:, :1], jnp.array([*self._numbered(test)], np.int32))

    def _numbered(self, test: Callable[[AnyKind], bool]) -> dict[int, AnyKind]:
        return {number: kind for number, kind in enumerate(self.others, _FIRST_OTHER) if test(kind)}

    def _by_kind(
        self,
        step: Step,
        read: Read,
        test: Callable[[AnyKind], bool],
        chosen: Callable[[AnyKind, Distribution], Tree],
        otherwise: Callable[[], Tree],
    ) -> Tree:
        def branch(kind: AnyKind | None) -> Tree:
            return varying(otherwise() if kind is None else chosen(kind, self._distribution(kind, step, read)))

        if not (kinds := self._numbered(test)):
            return otherwise()
        index = (jnp.array([TABLE, *kinds]) == step.kind).argmax()
        return cast(Tree, lax.switch(index, [partial(branch, kind) for kind in (None, *kinds.values())]))

    def _distribution(self, kind: AnyKind, step: Step, read: Read) -> Distribution:
        def parents(first: jax.Array, count: int) -> list[jax.Array]:
            return [read(self.edges[first + k, 0]) for k in range(count)]

        if isinstance(kind, FunctionKind):
            states = [x.astype(np.int32) for x in parents(step.first_parent, kind.is_numeric.count(False))]
            coefficients = self.at(step.start + np.arange(kind.width, dtype=np.int32))
            return kind.distribution(coefficients, states, parents(step.first_input, sum(kind.is_numeric)))
        row = self.row(step, read)
        extras = [self.at(row + step.first_child - step.first_input + 1 + k) for k in range(kind.traits.num_extras)]
        return kind.given(self.linear(step, read, row)[0], extras, *parents(step.first_input, 1))

    def density(self, v: jax.Array, read: Read) -> tuple[jax.Array, jax.Array]:
        """The log of a variable's own factor, and whether it is a point mass."""
        step, x = self.step(v), read(v)

        def discrete() -> tuple[jax.Array, jax.Array]:
            logs = jnp.where(self.states(x.ndim) == x, self.log_probs(step, read), 0).sum(0)
            return logs, jnp.zeros(x.shape, np.int32)

        def own(kind: AnyKind, distribution: Distribution) -> tuple[jax.Array, jax.Array]:
            return log_density(kind, distribution, x), jnp.zeros(x.shape, np.int32)

        numeric = partial(self.by_distribution, step, read, own, lambda: self.continuous(step, read).density(x))
        return self.by_type(step, discrete, numeric)

    def key_of(self, noise: jax.Array) -> jax.Array:
        """A key, from one variable's noise, for a distribution that needs more than one random number for each draw."""
        bits = (noise[np.array([0, -1])] * 2.0**31).astype(np.uint32)
        return cast(jax.Array, jax.random.wrap_key_data(bits, impl="threefry2x32"))

    def noise(self, key: jax.Array, size: int) -> jax.Array:
        """`[variables, size]`: standard normal for a Gaussian variable, and else uniform."""
        streams, spare = jnp.arange(len(self.steps))[:, None], 8 * (self.numbers.dtype == np.float32)
        bits = random_bits(seed_of(key), streams, jnp.arange(size)) >> spare
        uniform = (bits.astype(self.numbers.dtype) + 0.5) / 2.0 ** (31 - spare)
        return jnp.where(self.steps[:, :1] == Kind.GAUSSIAN, math.sqrt(2) * lax.erf_inv(2 * uniform - 1), uniform)


def log_density(kind: AnyKind, distribution: Distribution, x: jax.Array) -> jax.Array:
    """NaN for a kind that has none."""
    return jnp.asarray(distribution.log_density(x)) if kind.traits.has_density else jnp.full_like(x, np.nan)


class Continuous(NamedTuple):
    """A function of one random number, by its mean and scale, or its two ends. A formula has a scale of 0."""

    first: jax.Array
    second: jax.Array
    terms: jax.Array
    """The sum of the absolute terms of the mean, which bounds its rounding error."""
    is_uniform: jax.Array

    @property
    def width(self) -> jax.Array:
        return jnp.where(self.is_uniform, self.second - self.first, self.second)

    def density(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        degenerate, on_it = self.width == 0, abs(x - self.first) <= rounding(x.dtype) * (abs(x) + self.terms)
        normal = jnp.where(degenerate, jnp.where(on_it, 0, -jnp.inf), normal_log_density(x - self.first, self.second))
        logs = jnp.where(self.is_uniform, uniform_log_density(x, self.first, self.second), normal)
        return logs, degenerate.astype(np.int32)


def hybrid_layout(net: NetworkParts, given: tuple[int, ...] = ()) -> HybridLayout:
    """The `given` positions are left out of the order."""
    tables = net.expansion
    with np.errstate(divide="ignore"):
        logs = (jnp if is_traced(tables.entries) else np).log(tables.entries)
    spare = np.zeros(int(not len(logs) + net.regressions.length), logs.dtype)  # formulas alone have no number to read
    numbers = (jnp if net.is_traced else np).concatenate([logs, net.checked_coefficients, spare]).astype(net.dtype)
    numbers = without_derivative(numbers) if net.is_traced else to_device(numbers)
    return replace(_lay_out(tables.structure, net.regressions, given), numbers=numbers)


@cached
def _lay_out(tables: Structure, regressions: Regressions, given: tuple[int, ...]) -> HybridLayout:
    visible, first = len(regressions.domain.variables), len(tables.families)
    sizes = [*tables.domain.sizes, *[0] * len(regressions.domain.continuous)]
    kinds, starts = [TABLE] * len(sizes), [*tables.offsets[:-1], *[0] * len(regressions.domain.continuous)]
    edges = [
        list(zip(family[:-1], strides_of(shape), strict=False))
        for family, shape in zip(tables.families, tables.shapes, strict=True)
    ]
    edges += [[] for _ in regressions.domain.continuous]
    inputs: list[list[tuple[int, int]]] = [[] for _ in sizes]

    def row_of(position: int) -> int:
        return position if position < visible else position - visible + first

    others: dict[AnyKind, int] = {}
    for one in regressions:
        v, is_plain = row_of(one.child), one.kind.has_discrete_child or one.kind in (Kind.GAUSSIAN, Kind.UNIFORM)
        kinds[v] = cast(Kind, one.kind) if is_plain else others.setdefault(one.kind, _FIRST_OTHER + len(others))
        starts[v], width = tables.offsets[-1] + one.start, one.width * one.kind.traits.is_linear
        edges[v] = list(zip(one.given, strides_of((*one.shape, width)), strict=False))
        inputs[v] = [(first + column, k) for k, column in enumerate(one.inputs)]
    children = [[(v, 0)] for v in range(len(sizes))]
    for v in range(len(sizes)):
        for parent, k in edges[v] + inputs[v]:
            children[parent].append((v, k))
    steps, flat = [], list[tuple[int, int]]()
    for v, size in enumerate(sizes):
        ends = len(flat) + np.cumsum([0, len(edges[v]), len(inputs[v]), len(children[v])])
        steps.append((kinds[v], size, starts[v], tables.domain.offsets[min(v, first)], *ends))
        flat += edges[v] + inputs[v] + children[v]
    order = graphlib.TopologicalSorter({v: [p for p, _ in edges[v] + inputs[v]] for v in range(len(sizes))})
    skipped = set(map(row_of, given))
    visited = [v for v in order.static_order() if v not in skipped]
    a, b, c = (to_device(np.array(array, np.int32)) for array in (steps, flat, visited))
    return HybridLayout(
        steps=a,
        edges=b,
        order=c,
        numbers=c,  # a placeholder, since only the structure is cached
        kinds=tuple(sorted(set(map(int, kinds[:first])))),
        max_states=max(2, *sizes),
        num_visible=visible,
        first_value=first,
        code_dtype=regressions.domain.code_dtype,
        others=tuple(others),
    )
