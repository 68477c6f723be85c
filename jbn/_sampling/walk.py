"""Any network as arrays that one loop reads, so that it can be drawn from or weighed a variable at a time.

A state is `float[variables, ...]`: the discrete variables' codes, those of the auxiliary ones, and then the values.
"""

import graphlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import is_traced
from jbn._cpd import Kind, normal_log_density, rounding, state_log_probs, strides_of, uniform_log_density
from jbn._model import NetworkParts
from jbn._model.layout import Regressions, Structure
from jbn._runtime import cached, to_device
from jbn._sampling.bits import random_bits, seed_of
from jbn._sampling.proposals import without_derivative
from jbn._sampling.spreading import varying

TABLE = -1

Read = Callable[[jax.Array], jax.Array]
"""From a variable to its row of a state."""


class Step(NamedTuple):
    kind: Any
    size: Any
    """The number of states, or 0."""
    start: Any
    """Its first entry among the numbers."""
    first_state: Any
    first_link: Any
    first_input: Any
    first_child: Any
    end: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Walk:
    steps: jax.Array
    links: jax.Array
    """`[links, 2]`. For each variable: its discrete parents with their strides, its continuous parents, and then itself
    and its children, each with the place of this variable among its continuous parents."""
    order: jax.Array
    numbers: jax.Array
    """The logs of the tables, and then the coefficients."""
    kinds: tuple[int, ...] = field(metadata={"static": True})
    """Those of the discrete variables."""
    widest: int = field(metadata={"static": True})
    first_value: int = field(metadata={"static": True})

    def step(self, v: jax.Array) -> Step:
        return Step(*self.steps[v])

    def at(self, places: jax.Array) -> jax.Array:
        return self.numbers.at[places].get(mode="clip", wrap_negative_indices=False)

    def by_type(self, step: Step, discrete: Callable[[], Any], continuous: Callable[[], Any]) -> Any:
        if not self.kinds or self.first_value == len(self.steps):
            return discrete() if self.kinds else continuous()
        return lax.cond(step.size > 0, lambda: varying(discrete()), lambda: varying(continuous()))

    def row(self, step: Step, read: Read) -> jax.Array:
        def add(link: jax.Array, row: jax.Array) -> jax.Array:
            return row + read(self.links[link, 0]).astype(np.int32) * self.links[link, 1]

        row: jax.Array = lax.fori_loop(
            step.first_link, step.first_input, add, varying(jnp.full(read(self.order[0]).shape, step.start))
        )
        return row

    def linear(self, step: Step, read: Read, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The predictors whose weights start at `rows`, and the sums of the sizes of their terms."""

        def add(k: jax.Array, sums: Any) -> Any:
            term = self.at(rows + k) * read(self.links[step.first_input + k, 0])
            return sums[0] + term, sums[1] + abs(term)

        bias = self.at(rows + (count := step.first_child - step.first_input))
        sums: tuple[jax.Array, jax.Array] = lax.fori_loop(0, count, add, varying((bias, abs(bias))))
        return sums

    def log_probs(self, step: Step, read: Read) -> jax.Array:
        """A discrete variable's, `[widest, ...]`."""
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

        branch = (jnp.array(self.kinds) == step.kind).argmax()
        return jnp.where(states < step.size, lax.switch(branch, [partial(of_kind, k) for k in self.kinds]), -jnp.inf)

    def states(self, axes: int) -> jax.Array:
        return jnp.arange(self.widest, dtype=np.int32).reshape(-1, *[1] * axes)

    def shape(self, step: Step, read: Read) -> "Shape":
        row = self.row(step, read)
        mean, terms = self.linear(step, read, row)
        return Shape(mean, self.at(row + step.first_child - step.first_input + 1), terms, step.kind == Kind.UNIFORM)

    def density(self, v: jax.Array, read: Read) -> tuple[jax.Array, jax.Array]:
        """The log of a variable's own factor, and whether it is a point mass."""
        step, x = self.step(v), read(v)

        def discrete() -> Any:
            logs = jnp.where(self.states(x.ndim) == x, self.log_probs(step, read), 0).sum(0)
            return logs, jnp.zeros(x.shape, np.int32)

        found: tuple[jax.Array, jax.Array] = self.by_type(step, discrete, lambda: self.shape(step, read).density(x))
        return found

    def noise(self, key: jax.Array, size: int) -> jax.Array:
        """`[variables, size]`: standard normal for a Gaussian variable, and else uniform."""
        streams, spare = jnp.arange(len(self.steps))[:, None], 8 * (self.numbers.dtype == np.float32)
        bits = random_bits(seed_of(key), streams, jnp.arange(size)) >> spare
        uniform = (bits.astype(self.numbers.dtype) + 0.5) / 2.0 ** (31 - spare)
        return jnp.where(self.steps[:, :1] == Kind.GAUSSIAN, math.sqrt(2) * lax.erf_inv(2 * uniform - 1), uniform)


class Shape(NamedTuple):
    """A continuous variable's distribution: its mean and scale, or its two ends."""

    first: jax.Array
    second: jax.Array
    terms: jax.Array
    is_uniform: jax.Array

    @property
    def width(self) -> jax.Array:
        return jnp.where(self.is_uniform, self.second - self.first, self.second)

    def density(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        sharp, on_it = self.width == 0, abs(x - self.first) <= rounding(x.dtype) * (abs(x) + self.terms)
        normal = jnp.where(sharp, jnp.where(on_it, 0, -jnp.inf), normal_log_density(x - self.first, self.second))
        return jnp.where(self.is_uniform, uniform_log_density(x, self.first, self.second), normal), sharp.astype(
            np.int32
        )


def walk_of(net: NetworkParts, given: tuple[int, ...] = ()) -> Walk:
    """The `given` positions are left out of the order."""
    tables = net.expansion
    with np.errstate(divide="ignore"):
        logs = (jnp if is_traced(tables.entries) else np).log(tables.entries)
    numbers = (jnp if net.is_traced else np).concatenate([logs, net.checked_coefficients]).astype(net.dtype)
    numbers = without_derivative(numbers) if net.is_traced else to_device(numbers)
    return replace(_lay_out(tables.structure, net.regressions, given), numbers=numbers)


@cached
def _lay_out(tables: Structure, layout: Regressions, given: tuple[int, ...]) -> Walk:
    visible, first = len(layout.domain.variables), len(tables.families)
    sizes = [*tables.domain.sizes, *[0] * len(layout.domain.continuous)]
    kinds, starts = [TABLE] * len(sizes), [*tables.offsets[:-1], *[0] * len(layout.domain.continuous)]
    links = [
        list(zip(family[:-1], strides_of(shape), strict=False))
        for family, shape in zip(tables.families, tables.shapes, strict=True)
    ]
    links += [[] for _ in layout.domain.continuous]
    inputs: list[list[tuple[int, int]]] = [[] for _ in sizes]

    def row_of(position: int) -> int:
        return position if position < visible else position - visible + first

    for one in layout:
        v = row_of(one.child)
        kinds[v], starts[v] = one.kind, tables.offsets[-1] + one.start
        links[v] = list(zip(one.given, strides_of((*one.shape, one.width)), strict=False))
        inputs[v] = [(first + column, k) for k, column in enumerate(one.inputs)]
    children = [[(v, 0)] for v in range(len(sizes))]
    for v in range(len(sizes)):
        for parent, k in links[v] + inputs[v]:
            children[parent].append((v, k))
    steps, flat = [], list[tuple[int, int]]()
    for v, size in enumerate(sizes):
        ends = len(flat) + np.cumsum([0, len(links[v]), len(inputs[v]), len(children[v])])
        steps.append((kinds[v], size, starts[v], tables.domain.offsets[min(v, first)], *ends))
        flat += links[v] + inputs[v] + children[v]
    order = graphlib.TopologicalSorter({v: [p for p, _ in links[v] + inputs[v]] for v in range(len(sizes))})
    skipped = set(map(row_of, given))
    visited = [v for v in order.static_order() if v not in skipped]
    a, b, c = (to_device(np.array(array, np.int32)) for array in (steps, flat, visited))
    return Walk(a, b, c, c, tuple(sorted(set(map(int, kinds[:first])))), max(2, *sizes), first)
