"""The beliefs of loopy propagation about whole families, summed over rows: approximate expected counts."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, has_tracers
from jbn._derivatives import refusing_derivative
from jbn._model.data import Cases
from jbn._model.layout import Expansion
from jbn._runtime import ONE_CORE, bucket, cached_jit, map_chunks, num_threads
from jbn._sampling.kernel import log_likelihoods
from jbn._sampling.loopy.messages import FactorGraph, Passes, factor_graph
from jbn._sampling.loopy.propagation import DAMPING, MAX_STEPS, TOLERANCE

_TILE, _PAIRS_PER_TILE = 32, 2**21
"""The rows that share each step, as the last axis of its arrays. A large network takes fewer."""
_NO_DERIVATIVE = "EM by loopy propagation has no derivative. Differentiate fit_gradient or gradient_step."


class FamilyBeliefs(NamedTuple):
    log_evidence: AnyArray
    """The Bethe approximation, for each row."""
    counts: AnyArray
    """For each entry of the tables, the sum of weight * belief over the possible rows."""
    is_unsettled: AnyArray
    """For each row, whether its messages were still moving at the last step."""


def family_beliefs(model: Expansion, data: Cases, weights: AnyArray) -> FamilyBeliefs:
    """Concrete rows are run in float64, so that a fit can tell small gains from rounding."""
    graph, count, (data, offset) = factor_graph(model.structure), data.size, data.centered()
    if not count:
        return FamilyBeliefs(np.zeros(0), np.zeros(len(model.entries)), np.zeros(0, bool))
    most = min(_TILE, max(1, _PAIRS_PER_TILE // len(graph.entry_of_pair)))
    size = min(most, bucket(-(-count // -(-count // most))))
    places = np.arange(-(-count // size) * size).reshape(-1, size)
    rows, is_real = np.minimum(places, count - 1), places < count
    if has_tracers(model.entries, data, weights):
        tiles = jnp.asarray(log_likelihoods(model, data))[rows], jnp.asarray(weights, model.dtype)[rows] * is_real
        results = _traced(graph, jnp.asarray(model.entries, model.dtype), *tiles)
    else:

        def one_tile(tile: int) -> FamilyBeliefs:
            logs, amounts = log_likelihoods(model.precise, data.rows(rows[tile])), weights[rows[tile]] * is_real[tile]
            with jax.enable_x64(True):
                results: FamilyBeliefs = jax.tree.map(np.asarray, _on_one_core(graph, model.entries, logs, amounts))
            return results

        results = map_chunks(one_tile, range(len(rows)), num_threads(), fold=_joined)
    log_evidence, counts, is_unsettled = results
    return FamilyBeliefs(log_evidence.ravel()[:count] + offset, counts, is_unsettled.ravel()[:count])


def _tile(graph: FactorGraph, entries: jax.Array, logs: jax.Array, weights: jax.Array) -> FamilyBeliefs:
    passes = Passes(graph, jnp.log(entries), logs.T)
    messages, _, change = passes.settle(DAMPING, MAX_STEPS, TOLERANCE)
    log_evidence, (products, totals) = passes.bethe(messages), passes.at_tables(passes.at_variables(messages)[1])
    beliefs = jnp.where(jnp.isfinite(log_evidence), jnp.exp(products - totals[graph.table_of_entry]), 0)
    return FamilyBeliefs(log_evidence, (beliefs * weights).sum(1), (change > TOLERANCE) & jnp.isfinite(log_evidence))


_on_one_core = cached_jit(_tile, compiler_options=ONE_CORE)


def _joined(tiles: Iterator[FamilyBeliefs]) -> FamilyBeliefs:
    counts, by_row = 0.0, []
    for tile in tiles:
        counts = counts + tile.counts
        by_row.append((tile.log_evidence, tile.is_unsettled))
    log_evidence, is_unsettled = map(np.concatenate, zip(*by_row, strict=True))
    return FamilyBeliefs(log_evidence, counts, is_unsettled)


def _traced(graph: FactorGraph, entries: jax.Array, logs: jax.Array, weights: jax.Array) -> FamilyBeliefs:
    def step(counts: jax.Array, tile: AnyArray) -> tuple[jax.Array, AnyArray]:
        beliefs = _tile(graph, entries, *tile)
        return counts + beliefs.counts, (beliefs.log_evidence, beliefs.is_unsettled)

    entries, logs = refusing_derivative(_NO_DERIVATIVE, (entries, logs))
    counts, (log_evidence, is_unsettled) = lax.scan(step, jnp.zeros_like(entries), (logs, weights))
    return FamilyBeliefs(log_evidence, counts, is_unsettled)
