"""The derivatives of loopy propagation, by implicit differentiation of its fixed point m = F(m, parameters).

A logarithm has no derivative at zero, but the beliefs do. So each number here is held as a *coordinate*: its logarithm,
or if it is zero, the number itself. A product with one zero factor then moves with that factor, and a product with two
does not move. The first derivatives are thus right at zeros too, as those of the exact engine are.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, safe_log
from jbn._derivatives import with_derivative_of
from jbn._model.data import Cases
from jbn._sampling.kernel import Carry
from jbn._sampling.loopy.messages import LOWEST, Passes, segment_log_sums, segment_peaks
from jbn._sampling.parallel import varying

_SETTLED = 1e-3
"""The most by which the log of a settled message moves in a step, and the relative error of a usable derivative."""
_NEGLIGIBLE = -16
"""A message whose log is this low, and still moving, is on its way to zero."""
_LEAST_STEPS = 1_000
"""A derivative may have to travel further than the messages did, so it is allowed at least so many steps."""

_Results = tuple[jax.Array, jax.Array]
"""The beliefs, and the Bethe approximation of the log total."""
_Parameters = tuple[jax.Array, jax.Array | None]
"""The tables' entries, and the coordinates of the likelihoods unless those are constant."""


class FixedPoint(NamedTuple):
    """Where propagation has ended for one case. None of it has a derivative."""

    passes: Passes
    messages: jax.Array
    is_possible: jax.Array
    damping: jax.Array
    max_steps: jax.Array
    tolerance: jax.Array


def likelihoods_to_differentiate(data: Cases, logs: AnyArray) -> jax.Array:
    """The coordinates of the evidence, laid out as its `log_likelihoods` are."""
    coordinates, offsets = jnp.zeros(logs.shape, logs.dtype), data.domain.offsets
    for v, weights in data.likelihoods.items():
        if v in data.in_log_space:
            own = jnp.where(jnp.isfinite(weights), weights, 0)
        else:
            own = jnp.where(weights > 0, safe_log(jnp.where(weights > 0, weights, 1)), weights)
        codes = data.codes[..., v, None]
        allowed = (codes < 0) | (codes == np.arange(weights.shape[-1]))
        coordinates = coordinates.at[..., offsets[v] : offsets[v + 1]].set(
            jnp.where(allowed, own, 0).astype(logs.dtype)
        )
    return coordinates


@jax.custom_jvp
def with_derivatives(results: _Results, point: FixedPoint, entries: jax.Array, moving: jax.Array | None) -> _Results:
    """Return the results as they are. A case that has no answer has derivatives of zero."""
    return results


@with_derivatives.defjvp
def _differentiate(primals: Any, tangents: Any) -> tuple[_Results, _Results]:
    point, parameters, moved = primals[1], primals[2:], tangents[2:]
    # A case with no answer gets a stand-in, so that no NaN reaches a gradient which other cases share.
    logs, messages = (jnp.where(point.is_possible, x, 0) for x in (point.passes.log_likelihoods, point.messages))
    point = point._replace(passes=point.passes._replace(log_likelihoods=logs), messages=messages)

    def beliefs(*parameters: Any) -> jax.Array:
        return _Smooth.of(point, parameters).beliefs(_fixed_point(point, parameters))

    start = _normalized(point, point.messages)
    held = start._replace(x=with_derivative_of(lambda *both: _fixed_point(*both).x, start.x, point, parameters))

    def bethe(*moving: Any) -> jax.Array:
        """It is stationary in the messages, so only its second derivative needs theirs."""
        return _Smooth.of(point, moving).bethe(held, _Smooth.of(point, parameters).to_tables(held))

    changes = (jnp.where(point.is_possible, jax.jvp(f, parameters, moved)[1], 0) for f in (beliefs, bethe))
    return with_derivatives(*primals), (next(changes), next(changes))


class _Numbers(NamedTuple):
    x: jax.Array
    """The coordinates."""
    is_zero: jax.Array

    def at(self, places: jax.Array) -> "_Numbers":
        return _Numbers(self.x[places], self.is_zero[places])


class _Products(NamedTuple):
    logs: jax.Array
    """Of the factors that are not zero."""
    zeros: jax.Array
    """How many are zero."""
    drift: jax.Array
    """The sum of those: 0, but with a derivative."""

    @staticmethod
    def of(numbers: _Numbers) -> "_Products":
        x, is_zero = numbers
        return _Products(jnp.where(is_zero, 0, x), is_zero.astype(np.int32), jnp.where(is_zero, x, 0))

    def times(self, factors: _Numbers, segments: jax.Array) -> tuple["_Products", "_Products"]:
        """These times each segment of the factors, and for each factor that product without it."""
        own = _Products.of(factors)
        whole = _Products(*(base.at[segments].add(x) for base, x in zip(self, own, strict=True)))
        return whole, _Products(*(total[segments] - x for total, x in zip(whole, own, strict=True)))

    def shares(self, groups: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
        """Each product over the sum of its group, and the log of those sums."""
        peaks = self._peaks(groups, count)
        values = self._over(peaks[groups])
        totals = jax.ops.segment_sum(values, groups, count)
        totals = jnp.where(totals > 0, totals, 1)
        return values / totals[groups], peaks + jnp.log(totals)

    def messages(self, slots: jax.Array, edge_of_slot: jax.Array, num_edges: int) -> _Numbers:
        """The sum of the products in each slot, normalised on each edge."""
        count, log_totals = len(edge_of_slot), self.shares(edge_of_slot[slots], num_edges)[1][edge_of_slot]
        is_zero = jax.ops.segment_min(self.zeros, slots, count) > 0
        units = jnp.where(is_zero, log_totals, self._peaks(slots, count))
        sums = jax.ops.segment_sum(self._over(units[slots]), slots, count)
        return _Numbers(jnp.where(is_zero, sums, jnp.log(jnp.where(is_zero, 1, sums)) + (units - log_totals)), is_zero)

    def _peaks(self, groups: jax.Array, count: int) -> jax.Array:
        return segment_peaks(jnp.where(self.zeros > 0, -jnp.inf, lax.stop_gradient(self.logs)), groups, count)

    def _over(self, log_units: jax.Array) -> jax.Array:
        # Only a zero can exceed its unit. The limit keeps its derivative from overflowing, and so 0 * inf from arising.
        gaps, limit = self.logs - log_units, np.log(np.finfo(self.logs.dtype).max) / 2
        return jnp.exp(jnp.minimum(gaps, limit)) * jnp.where(self.zeros == 1, self.drift, self.zeros == 0)


class _Smooth(NamedTuple):
    """`Passes` in coordinates."""

    point: FixedPoint
    tables: _Products
    likelihoods: _Products

    @staticmethod
    def of(point: FixedPoint, parameters: _Parameters) -> "_Smooth":
        (entries, moving), logs = parameters, point.passes.log_likelihoods
        tables = _Numbers(jnp.where(entries == 0, entries, safe_log(entries)), entries == 0)
        given = jnp.where(logs == -jnp.inf, 0, logs) if moving is None else jnp.where(point.is_possible, moving, 0)
        return _Smooth(point, _Products.of(tables), _Products.of(_Numbers(given, logs == -jnp.inf)))

    def updated(self, messages: _Numbers) -> _Numbers:
        graph = self.point.passes.graph
        terms = self._at_tables(self.to_tables(messages))[1]
        return terms.messages(graph.slot_of_pair, graph.edge_of_slot, len(graph.variable_of_edge))

    def beliefs(self, messages: _Numbers) -> jax.Array:
        return self._at_variables(messages)[0]

    def bethe(self, messages: _Numbers, to_tables: _Numbers) -> jax.Array:
        """The terms of the Bethe approximation that hold a parameter."""
        graph = self.point.passes.graph
        of_tables = self._at_tables(to_tables)[0].shares(graph.table_of_entry, len(graph.first_state_of_variable))[1]
        return of_tables.sum() + self._at_variables(messages)[1].sum()

    def _at_variables(self, messages: _Numbers) -> tuple[jax.Array, jax.Array]:
        graph = self.point.passes.graph
        products = self.likelihoods.times(messages, graph.state_of_slot)[0]
        return products.shares(graph.variable_of_state, len(graph.first_state_of_variable))

    def to_tables(self, messages: _Numbers) -> _Numbers:
        graph = self.point.passes.graph
        others = self.likelihoods.times(messages, graph.state_of_slot)[1]
        return others.messages(jnp.arange(len(messages.x)), graph.edge_of_slot, len(graph.variable_of_edge))

    def _at_tables(self, to_tables: _Numbers) -> tuple[_Products, _Products]:
        graph = self.point.passes.graph
        return self.tables.times(to_tables.at(graph.slot_of_pair), graph.entry_of_pair)


def _normalized(point: FixedPoint, messages: jax.Array) -> _Numbers:
    graph, is_zero = point.passes.graph, messages == -jnp.inf
    totals = segment_log_sums(messages, graph.edge_of_slot, len(graph.variable_of_edge))
    return _Numbers(jnp.where(is_zero, 0, messages - totals[graph.edge_of_slot]), is_zero)


def _fixed_point(point: FixedPoint, parameters: _Parameters) -> _Numbers:
    """The messages to the variables, as a function of the parameters."""
    messages, is_vanishing = _refined(point := lax.stop_gradient(point))
    start, smooth = _normalized(point, messages), _Smooth.of(point, parameters)

    def residual(x: jax.Array) -> jax.Array:
        return x - jnp.where(is_vanishing, start.x, smooth.updated(_Numbers(x, start.is_zero)).x)

    def solve(matrix: Callable[[jax.Array], jax.Array], target: jax.Array) -> jax.Array:
        iterate = partial(_richardson, point, start.is_zero)
        solution: jax.Array = lax.custom_linear_solve(matrix, target, iterate, iterate)
        return solution

    return _Numbers(lax.custom_root(residual, start.x, lambda _, x: x, solve), start.is_zero)


def _refined(point: FixedPoint) -> tuple[jax.Array, jax.Array]:
    """Go on until the logs of tiny messages settle too. Mark those that fall for ever, and so have no derivative."""

    def step(carry: Carry) -> Carry:
        old, _, count = carry
        new, damped = point.passes.updated(old, point.damping)
        is_moving = (abs(new - old) > _SETTLED * (1 - new / 100)) & (jnp.maximum(new, old) > LOWEST + 1)
        return damped, is_moving | ((new == -jnp.inf) & (old > new)), count + 1

    start: Carry = point.messages, jnp.full(point.messages.shape, point.is_possible), jnp.int32(0)
    messages, is_moving, _ = lax.while_loop(lambda c: c[1].any() & (c[2] < point.max_steps), step, varying(start))
    return messages, (messages > -jnp.inf) & (messages < jnp.where(is_moving, _NEGLIGIBLE, LOWEST + 1))


def _richardson(
    point: FixedPoint, is_zero: jax.Array, matrix: Callable[[jax.Array], jax.Array], target: jax.Array
) -> jax.Array:
    """Solve a linear system by damped steps, as the messages were found. It is NaN if the fixed point is unstable."""

    def step(carry: Carry) -> Carry:
        x, count, _ = carry
        change = target - matrix(x)
        x = (x + (1 - point.damping) * change).astype(x.dtype)
        # The two kinds of coordinate have different units, so each is compared with its own kind.
        sizes, changes = (jnp.where(jnp.stack([is_zero, ~is_zero]), abs(y), 0).max(1) for y in (x, change))
        return x, count + 1, (changes / jnp.where(sizes > 0, sizes, 1)).max()

    tolerance = jnp.maximum(point.tolerance, 16 * jnp.finfo(target.dtype).eps)
    error = jnp.where(point.is_possible, jnp.inf, 0).astype(target.dtype)
    start: Carry = jnp.zeros_like(target), jnp.int32(0), error
    steps = jnp.maximum(point.max_steps, _LEAST_STEPS)
    x, _, error = lax.while_loop(lambda c: (c[1] < steps) & (c[2] > tolerance), step, varying(start))
    return jnp.where(error <= jnp.maximum(tolerance, _SETTLED), x, jnp.nan)
