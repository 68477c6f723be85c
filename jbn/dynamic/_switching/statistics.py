"""The E step of Monte Carlo EM: the smoother draws discrete paths, and given each the expectations are exact."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._cpd import Kind
from jbn._learning.em import GroupMoments
from jbn._learning.statistics import Choices, Statistics
from jbn._model import NetworkParts
from jbn._model.data import Cases
from jbn._model.layout import Regression
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._passes import total
from jbn.dynamic._sequences import SequenceBatch
from jbn.dynamic._slices import Request
from jbn.dynamic._switching.backward import weighted_paths
from jbn.dynamic._switching.filtering import run_filter
from jbn.dynamic._switching.resampling import normalized
from jbn.dynamic._switching.states import smoothed
from jbn.dynamic._switching.system import Codes, System, invalid_steps, stages_of


def expectations(
    request: Request,
    keys: jax.Array,
    dbn: DynamicNetwork,
    nets: list[NetworkParts],
    batch: SequenceBatch,
    entries: jax.Array,
) -> tuple[jax.Array, list[Statistics], jax.Array, jax.Array]:
    """The store's expected counts, each time slice's statistics, an estimate of each sequence's log-probability, and
    the reciprocal of the fewest effective particles.
    """

    def systems_at(entries: jax.Array) -> list[System]:
        pairs = zip(nets, dbn._views, strict=True)
        return [System(dbn, net, net.expanded(entries[view.entries]), request) for net, view in pairs]

    def paths_of(key: jax.Array, sequence: SequenceBatch) -> Any:
        over_time, ending = jax.random.split(key)
        stages = stages_of(over_time, dbn, systems, sequence)
        filtered = run_filter(stages, request.particles)
        codes, weights, variances = weighted_paths(ending, stages, filtered)
        log_prob = total(jnp.where(invalid_steps(stages), np.nan, filtered.increments))
        worst = jnp.where(sequence._active & (log_prob != -np.inf), variances, 0).max()
        moments = smoothed(stages, codes, lambda *step: step[-2:])
        counted = [weights * (stage.active[:, None] & (log_prob != -np.inf)) for stage in stages]
        return [*zip((stage.rows for stage in stages), codes, counted, moments, strict=True)], log_prob, worst

    systems = systems_at(entries)
    by_stage, log_probs, worst = jax.vmap(paths_of)(keys, batch)
    by_stage = jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), by_stage)

    def expected_log_prob(entries: jax.Array) -> jax.Array:
        """The count of an entry theta is theta times the derivative of this."""
        pairs = zip(systems_at(entries), by_stage, strict=False)
        return sum((_of_tables(system, *stage[:3]) for system, stage in pairs), jnp.zeros(()))

    statistics = [_of_regressions(system, *stage) for system, stage in zip(systems, by_stage, strict=False)]
    return entries * jax.grad(expected_log_prob)(entries), statistics, log_probs, worst.max()


def _of_tables(system: System, rows: Cases, codes: Codes, weights: jax.Array) -> jax.Array:
    def of_step(row: Cases, codes: Codes, weights: jax.Array) -> jax.Array:
        logs = system.log_weight((*system.regimes, *system.leaves), codes, row)
        return (weights * jnp.where(weights > 0, logs, 0)).sum()

    return jax.vmap(of_step)(rows, codes, weights).sum()


def _of_regressions(
    system: System, rows: Cases, codes: Codes, weights: jax.Array, moments: tuple[jax.Array, jax.Array]
) -> Statistics:
    """`weights` and the codes are `[steps, paths]`. Each of those is a component of one mixture."""
    graph, size = system.net.regressions, weights.size
    means, covariances = (
        jnp.broadcast_to(x, (*weights.shape, *x.shape[2:])).reshape(size, 1, *x.shape[2:]) for x in moments
    )
    group, statistics = GroupMoments(system.columns, weights.reshape(size, 1), means, covariances), Statistics()
    for one in system.own:
        assert one.kind is Kind.GAUSSIAN
        configurations = jnp.broadcast_to(system.configurations(one, codes), weights.shape).ravel()
        statistics[one.child] = group.scatter(one, graph.column(one), configurations, rows.values)
    return statistics | {v: _choices(system, graph.of[v], rows, codes, weights) for v in graph.logistic_cpds}


def _choices(system: System, one: Regression, rows: Cases, codes: Codes, weights: jax.Array) -> Choices:
    states, configurations = system.net.domain.sizes[one.child], math.prod(one.shape)

    def of_step(row: Cases, codes: Codes, weights: jax.Array) -> jax.Array:
        if one.child in system.leaves:
            shares = normalized(system.log_probs(one.child, codes, row))
        else:
            shares = codes[one.child][:, None] == np.arange(states)
        cells = jnp.broadcast_to(system.configurations(one, codes), weights.shape)
        return jax.ops.segment_sum(weights[:, None] * shares, cells, configurations).ravel()

    shares = jax.vmap(of_step)(rows, codes, weights)
    steps, cells = jnp.indices(shares.shape).reshape(2, -1)
    return Choices(system.inputs(one, rows.values)[steps], cells, shares.ravel())
