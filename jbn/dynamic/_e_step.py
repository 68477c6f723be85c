"""The E step of a dynamic network: exact, or for a switching linear system by Monte Carlo."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arguments import whole_number
from jbn._arrays import AnyArray, has_tracers
from jbn._errors import AccuracyWarning, ArgumentError, IntractableError, warn
from jbn._learning.data import pooled_maximum
from jbn._learning.em import Expectation, GroupMoments, Point, expected_statistics
from jbn._learning.statistics import Statistics, added
from jbn._model import Network, NetworkParts, parts_of
from jbn._model.layout import Expansion
from jbn._runtime import in_float64, map_chunks
from jbn.dynamic import _kalman
from jbn.dynamic._discrete import prepare
from jbn.dynamic._each_sequence import check_memory, without_derivative
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._passes import discrete_log_probs, total
from jbn.dynamic._sequences import SequenceBatch
from jbn.dynamic._slices import Request, Steps, invalid_input, is_linear_gaussian, split_steps
from jbn.dynamic._switching import (
    bytes_per_particle,
    complete_variables,
    expectations,
    is_switching,
    particles_needed,
    require_switching,
    too_few,
)
from jbn.dynamic._tiling import Group, Tiles, compiled, grouped

_PARTICLES = 200


class SequenceEStep:
    """What `run_em` calls. Every Monte Carlo step has the same key, so a fit can be resumed or traced."""

    def __init__(
        self,
        dbn: DynamicNetwork,
        batch: SequenceBatch,
        request: Request,
        key: jax.Array | None,
        num_particles: int | None,
    ) -> None:
        self._dbn, self._batch = dbn, batch
        self.particles, groups = _method(dbn, batch, request, key, num_particles)
        self._key = key if self.particles else None
        self._groups = [_particle_group(dbn, batch, request, self.particles)] if self.particles else groups
        every = [] if batch._is_traced else map(Tiles, self._groups)
        self._tiles = [(tiles, tiles.at(span), np.int32(span.start)) for tiles in every for span in tiles.spans]

    def __call__(self, _support: object, point: Point, _is_last: bool) -> Iterator[Expectation]:
        if not has_tracers(point, self._batch):
            for counts, statistics, log_probs, _ in self._in_tiles(point.entries, point.coefficients):
                yield Expectation.of(counts, statistics, log_probs, np.ones(len(log_probs)))
            return
        for group in self._groups:
            arguments = self._dbn, group.batch, point.entries, point.coefficients, self._key, np.int32(0)
            arguments = without_derivative(self._dbn, arguments) if self.particles else arguments
            run = partial(compiled, _e_step, group.request)
            counts, statistics, log_probs, _ = in_float64(run, arguments, self._dbn._dtype)
            log_probs = jnp.where(group.invalid.any(1), np.nan, log_probs)
            yield Expectation.of(counts, statistics, log_probs, np.ones(len(group.batch)))

    def _in_tiles(self, entries: AnyArray, coefficients: AnyArray) -> Iterable[Any]:
        def of_tile(item: tuple[Tiles, SequenceBatch, np.int32]) -> Any:
            tiles, tile, start = item
            *sums, log_probs, variances = tiles.run(_e_step, self._dbn, tile, entries, coefficients, self._key, start)
            return *sums, log_probs[tile.lengths > 0], variances

        return map_chunks(of_tile, self._tiles, min(tiles.threads for tiles, *_ in self._tiles))

    def check_particles(self, fitted: Network) -> None:
        """Warn if they are too few for the fitted parameters."""
        if not self.particles or has_tracers(fitted, self._batch):
            return
        store = parts_of(fitted)
        worst = max(variances.max() for *_, variances in self._in_tiles(store.entries, store.checked_coefficients))
        if too_few(worst, self.particles):
            warn(
                f"At some step only {1 / worst:.3g} of {self.particles:,} particles are effective, so the fit may be "
                "biased. Raise num_particles.",
                AccuracyWarning,
            )


def _method(
    dbn: DynamicNetwork, batch: SequenceBatch, request: Request, key: jax.Array | None, num_particles: int | None
) -> tuple[int, list[Group]]:
    """The number of particles, or 0 and the groups of an exact E step. All processes choose alike."""
    if num_particles is not None:
        if key is None:
            raise ArgumentError("Monte Carlo EM, which `num_particles` asks for, needs a `key`.")
        require_switching(dbn, batch, "With num_particles, fit_em", advice="Without it, the E step is exact.")
        return whole_number("num_particles", num_particles), []
    try:
        groups = grouped(dbn, batch, request)
    except IntractableError:
        if key is None or not is_switching(dbn, batch):
            raise
        groups = []
    return _PARTICLES * (key is not None and pooled_maximum("the method of the E step", int(not groups))), groups


def _particle_group(dbn: DynamicNetwork, batch: SequenceBatch, request: Request, count: int) -> Group:
    slots, size = particles_needed(dbn, batch._steps, count), bytes_per_particle(dbn)
    working, each_step = slots * size.working, slots * (size.filtered + 3 * size.smoothed)
    check_memory(f"{count:,} particles", working, each_step, 0, batch, request)
    request = request._replace(particles=slots, complete=complete_variables(dbn, batch))
    return Group(batch, request, working + each_step * batch._steps, invalid_input(dbn, batch))


def _e_step(
    request: Request,
    dbn: DynamicNetwork,
    batch: SequenceBatch,
    entries: jax.Array,
    coefficients: jax.Array,
    key: jax.Array | None,
    start: jax.Array,
) -> tuple[jax.Array, Statistics, jax.Array, jax.Array]:
    """The store's expected counts and statistics, each sequence's log-probability, and the reciprocal of the fewest
    effective particles, which is 0 if the step is exact. `start` is the number of the first sequence.
    """
    batch = jax.tree.map(lambda x: x.astype(coefficients.dtype) if x.dtype.kind == "f" else x, batch)
    nets, variance = [view.of(entries, coefficients) for view in dbn._views], jnp.zeros(())
    if key is None:
        of_stages = _kalman_e_step if is_linear_gaussian(dbn) else _discrete_e_step
        counts, by_stage, log_probs = of_stages(request, dbn, nets, split_steps(dbn, batch), entries)
    else:
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, start + np.arange(len(batch), dtype=np.int32))
        counts, by_stage, log_probs, variance = expectations(request, keys, dbn, nets, batch, entries)
    statistics = Statistics()
    for view, more in zip(dbn._views, by_stage, strict=False):
        statistics = added(statistics, {view.stored[v]: x for v, x in more.items()})
    return counts, statistics, log_probs, variance


def _weights(steps: Steps, log_probs: jax.Array) -> jax.Array:
    """1 for each case that is a step of a possible sequence, and 0 for the others."""
    return jnp.ravel(steps.active & (log_probs != -np.inf)).astype(log_probs.dtype)


def _kalman_e_step(
    request: Request, dbn: DynamicNetwork, nets: list[NetworkParts], stages: list[Steps], entries: jax.Array
) -> tuple[jax.Array, list[Statistics], jax.Array]:
    passes, statistics = _kalman.run(dbn._template, nets, stages, request, None)[1], list[Statistics]()
    log_probs = total(jnp.concatenate([estimates.increments for _, estimates in passes]).T)
    for steps, (columns, estimates) in zip(stages, passes, strict=True):
        moments = (x.reshape(1, len(steps.cases), *x.shape[2:]) for x in estimates[1:])
        group, values = GroupMoments(columns, _weights(steps, log_probs)[None], *moments), steps.cases.values
        own = [one for one in nets[steps.which].regressions if one.child < len(dbn.variables)]
        statistics.append({one.child: group.scatter(one, one.child, np.zeros(1, np.int32), values) for one in own})
    return entries, statistics, log_probs


def _discrete_e_step(
    request: Request, dbn: DynamicNetwork, nets: list[NetworkParts], stages: list[Steps], entries: jax.Array
) -> tuple[jax.Array, list[Statistics], jax.Array]:
    """The count of an entry theta is theta * d log P / d theta. The derivative in a log-likelihood is a posterior."""

    def tables(steps: Steps, entries: jax.Array) -> Expansion:
        return nets[steps.which].expanded(entries[dbn._views[steps.which].entries])

    def objective(entries: jax.Array, logs: list[list[jax.Array]]) -> tuple[jax.Array, jax.Array]:
        moved = [x._replace(tables=tables(x.steps, entries), logs=own) for x, own in zip(prepared, logs, strict=True)]
        log_probs = discrete_log_probs(moved)
        return jnp.where(log_probs == -np.inf, 0, log_probs).sum(), log_probs

    prepared = [prepare(dbn, nets[x.which], tables(x, entries), x, request, lazy=False) for x in stages]
    (gradient, posteriors), log_probs = jax.grad(objective, (0, 1), has_aux=True)(entries, [x.logs for x in prepared])
    statistics = []
    for (plan, steps, *_, groups), own in zip(prepared, posteriors, strict=True):
        count, regressions, weights = len(steps.cases), nets[steps.which].regressions, _weights(steps, log_probs)
        by_scope = {scope: jnp.moveaxis(x, -1, 1).reshape(count, -1) for scope, x in zip(plan.logs, own, strict=True)}
        by_scope[()] = jnp.ones((count, 1), entries.dtype)
        statistics.append(
            expected_statistics(regressions, groups.parts, plan.logistic_cpds, by_scope, steps.cases.values, weights)
        )
    return entries * gradient, statistics, log_probs
