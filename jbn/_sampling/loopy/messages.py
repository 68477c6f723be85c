"""Loopy belief propagation on the factor graph, in log space, with all messages updated at once."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._model.layout import Structure
from jbn._runtime import cached, to_device
from jbn._sampling.kernel import Carry
from jbn._sampling.parallel import repeat, varying

LOWEST = -1_000.0
"""The floor of a log-message. A loop can square a message at every step, and only an impossible state may get zero."""
ENTRY_WORK = 200
"""About the work of a whole propagation, for each entry of the tables."""
PROPOSAL_STEPS = 100
"""The most steps that are spent on a proposal."""


class FactorGraph(NamedTuple):
    """An edge joins a table to a variable of its family, and has a slot for each of that variable's states."""

    entry_of_pair: jax.Array
    """A pair is an entry of a table with one of the slots that agree with it."""
    slot_of_pair: jax.Array
    state_of_slot: jax.Array
    edge_of_slot: jax.Array
    variable_of_edge: jax.Array
    variable_of_state: jax.Array
    table_of_entry: jax.Array
    own_slot_of_state: jax.Array
    """The state's slot on the edge to its variable's own table."""
    first_state_of_variable: jax.Array


@cached
def factor_graph(structure: Structure) -> FactorGraph:
    sizes, offsets = structure.domain.sizes, structure.domain.offsets
    entries, slots, states, own, first = [], [], [], [], 0
    for table, (family, shape) in enumerate(zip(structure.families, structure.shapes, strict=True)):
        places = np.arange(math.prod(shape), dtype=np.int32)
        for axis, v in enumerate(family):
            entries.append(structure.offsets[table] + places)
            slots.append(first + places // math.prod(shape[axis + 1 :]) % sizes[v])
            states.append(offsets[v] + np.arange(sizes[v]))
            first += sizes[v]
        own.append(np.arange(first - sizes[table], first))
    edges, variables = np.concatenate(structure.families), np.arange(len(sizes))
    arrays = (
        np.concatenate(entries),
        np.concatenate(slots),
        np.concatenate(states),
        np.repeat(np.arange(len(edges)), np.take(sizes, edges)),
        edges,
        np.repeat(variables, sizes),
        np.repeat(variables, np.diff(structure.offsets)),
        np.concatenate(own),
        np.array(offsets[:-1]),
    )
    return FactorGraph(*(to_device(array.astype(np.int32)) for array in arrays))


class Propagation(NamedTuple):
    log_beliefs: jax.Array
    """Normalised, if `log_evidence` is finite. It is -inf only at states that are truly impossible."""
    log_support: jax.Array
    """For each state, the likelihood of the evidence on and below its variable, up to a factor."""
    log_evidence: jax.Array
    """The Bethe approximation."""
    num_steps: jax.Array
    change: jax.Array


def propagate(
    graph: FactorGraph,
    entries: jax.Array,
    log_likelihoods: jax.Array,
    damping: float | jax.Array = 0.25,
    max_steps: int | jax.Array = PROPOSAL_STEPS,
    tolerance: float | jax.Array = 1e-3,
    *,
    fixed_steps: int | None = None,
) -> Propagation:
    """Pass messages until they change by less than `tolerance`, or else for `fixed_steps`.

    The defaults are good enough for a proposal.
    """
    passes = Passes(graph, jnp.log(entries), log_likelihoods)
    to_variables, count, change = passes.settle(damping, max_steps, tolerance, fixed_steps)
    log_beliefs, to_tables, _ = passes.at_variables(to_variables)
    return Propagation(log_beliefs, to_tables[graph.own_slot_of_state], passes.bethe(to_variables), count, change)


class Passes(NamedTuple):
    """The steps of propagation. For a tile of cases, the likelihoods and all results have a last axis for those."""

    graph: FactorGraph
    log_entries: jax.Array
    log_likelihoods: jax.Array

    def at_variables(self, to_variables: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The log-beliefs, the messages to the tables, and the log of each variable's total."""
        graph = self.graph
        products, to_tables = _products(to_variables, graph.state_of_slot, self.log_likelihoods)
        totals = segment_log_sums(products, graph.variable_of_state, len(graph.first_state_of_variable))
        return products - totals[graph.variable_of_state], self._scaled(to_tables), totals

    def at_tables(self, to_tables: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The log-beliefs of the tables' entries, not normalised, and the log of each table's total."""
        products = self._at_entries(to_tables)[0]
        return products, segment_log_sums(products, self.graph.table_of_entry, len(self.graph.first_state_of_variable))

    def updated(self, old: jax.Array, damping: float | jax.Array) -> tuple[jax.Array, jax.Array]:
        """The next messages to the variables, without damping and with it."""
        terms = self._at_entries(self.at_variables(old)[1])[1]
        new = self._scaled(segment_log_sums(terms, self.graph.slot_of_pair, len(old)))
        # Damping the logs keeps zeros exact, and lets a message reach a tiny value in a few steps.
        damped = jnp.where(new == -jnp.inf, new, damping * old + (1 - damping) * jnp.maximum(new, LOWEST))
        return new, damped.astype(old.dtype)

    def settle(
        self,
        damping: float | jax.Array,
        max_steps: int | jax.Array,
        tolerance: float | jax.Array,
        fixed_steps: int | None = None,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The messages to the variables, the number of steps, and the last change."""

        def step(carry: Carry) -> Carry:
            old, old_beliefs, count, _ = carry
            (new, damped), beliefs = self.updated(old, damping), jnp.exp(self.at_variables(old)[0])
            change = jnp.maximum(abs(jnp.exp(new) - jnp.exp(old)).max(0), abs(beliefs - old_beliefs).max(0))
            return damped, beliefs, count + 1, change

        tile, dtype = self.log_likelihoods.shape[1:], self.log_entries.dtype
        silent = jnp.zeros((len(self.graph.state_of_slot), *tile), dtype)
        start: Carry = silent, jnp.zeros_like(self.log_likelihoods), jnp.int32(0), jnp.full(tile, jnp.inf, dtype)
        if fixed_steps is None:
            end = lax.while_loop(lambda c: (c[2] < max_steps) & (c[3] > tolerance).any(), step, varying(start))
        else:
            end = repeat(fixed_steps, lambda _, carry: step(carry), start)
        return end[0], end[2], end[3]

    def bethe(self, to_variables: jax.Array) -> jax.Array:
        """The Bethe approximation of the log total."""
        _, to_tables, of_variables = self.at_variables(to_variables)
        of_tables, graph = self.at_tables(to_tables)[1], self.graph
        of_edges = segment_log_sums(to_variables + to_tables, graph.edge_of_slot, len(graph.variable_of_edge))
        impossible = jnp.isneginf(of_variables).any(0) | jnp.isneginf(of_tables).any(0)
        return jnp.where(impossible, -jnp.inf, of_tables.sum(0) + of_variables.sum(0) - of_edges.sum(0))

    def _at_entries(self, to_tables: jax.Array) -> tuple[jax.Array, jax.Array]:
        tile = to_tables.shape[1:]
        base = jnp.broadcast_to(self.log_entries.reshape(-1, *[1] * len(tile)), (len(self.log_entries), *tile))
        return _products(to_tables[self.graph.slot_of_pair], self.graph.entry_of_pair, base)

    def _scaled(self, messages: jax.Array) -> jax.Array:
        edges = self.graph.edge_of_slot
        return messages - segment_peaks(messages, edges, len(self.graph.variable_of_edge))[edges]


def segment_peaks(logs: jax.Array, segments: jax.Array, count: int) -> jax.Array:
    """The largest log in each segment, made safe to subtract: 0 where all are -inf."""
    peaks = jax.ops.segment_max(logs, segments, count)
    return jnp.where(peaks == -jnp.inf, 0, peaks)


def segment_log_sums(logs: jax.Array, segments: jax.Array, count: int) -> jax.Array:
    """The log of the sum of the exponentials in each segment."""
    peaks = segment_peaks(logs, segments, count)
    return peaks + jnp.log(jax.ops.segment_sum(jnp.exp(logs - peaks[segments]), segments, count))


def _products(logs: jax.Array, segments: jax.Array, base: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The product of each segment with its `base`, and for each member the product of the others.

    Zeros are counted apart, since they cannot be divided out.
    """
    zero, zero_base = logs == -jnp.inf, base == -jnp.inf
    finite = jnp.where(zero, 0, logs)
    totals = jnp.where(zero_base, 0, base).at[segments].add(finite)
    zeros = zero_base.astype(np.int32).at[segments].add(zero.astype(np.int32))
    others = jnp.where(zeros[segments] > zero, -jnp.inf, totals[segments] - finite)
    return jnp.where(zeros > 0, -jnp.inf, totals), others
