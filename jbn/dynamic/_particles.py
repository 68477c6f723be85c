"""Drawing sequences, and the particle filter."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arguments import check_key, whole_number
from jbn._arrays import is_traced, nan_if
from jbn._budget import MEMORY_BUDGET
from jbn._errors import AccuracyWarning, SamplingError, warn
from jbn._model import target_positions
from jbn._model.data import Cases, Data, as_data, encode, register_cases
from jbn._model.results import Marginals, Moments
from jbn._model.variables import Domain
from jbn._runtime import cached_jit
from jbn._sampling import (
    Seen,
    Weighed,
    Weights,
    as_cases,
    case_keys,
    centred,
    count_that_fits,
    for_each_case,
    ranked,
    run,
    seen_of,
    walk_of,
)
from jbn.dynamic._network import DynamicNetwork, earlier, require_dynamic
from jbn.dynamic._passes import total
from jbn.dynamic._sequences import SequenceBatch, encode_sequences
from jbn.dynamic._slices import lagged, with_previous

_FEW_PARTICLES = 10


class _Mover:
    """Takes particles through the slices. What they carry is `[carried variables, particles]`."""

    def __init__(self, dbn: DynamicNetwork) -> None:
        self._template, self.nets = dbn._template, dbn._slices
        self.walks = [walk_of(net, lagged(dbn._template, net.regressions)) for net in self.nets]

    def rows(self, which: int, names: Iterable[str]) -> Any:
        known, walk = self.nets[which].domain, self.walks[which]
        spare = walk.first_value - len(known.variables)
        return np.array([v + spare * (v >= len(known.variables)) for v in known.positions(names, continuous=True)], int)

    def move(self, which: int, key: jax.Array, seen: Seen, carried: jax.Array) -> tuple[Weighed, jax.Array]:
        noise = self.walks[which].noise(key, carried.shape[1])
        state = jnp.zeros_like(noise)
        if which:
            state = state.at[self.rows(which, map(earlier, self._template.carried))].set(carried)
        found = run(self.walks[which], seen, noise, state)
        return found, found.state[self.rows(which, self._template.carried)]


def sample(
    key: jax.Array,
    dbn: DynamicNetwork,
    num_steps: int,
    num_sequences: int | None = None,
    *,
    memory_budget: float = MEMORY_BUDGET,
) -> Data:
    """Draw one complete sequence, `[num_steps]`, or several, `[num_sequences, num_steps]`.

    >>> import jbn
    >>> sample(jax.random.key(0), jbn.examples.umbrella(), 7, 100).codes.shape
    (100, 7, 2)
    """
    check_key(key)
    require_dynamic(dbn)
    count, steps = (
        1 if num_sequences is None else whole_number("num_sequences", num_sequences),
        whole_number("num_steps", num_steps),
    )
    count_that_fits(dbn.initial, (steps,), count, memory_budget)
    drawn: Cases = _sequences(key, dbn, steps, count)
    return as_data(drawn.rows(0) if num_sequences is None else drawn)


@partial(cached_jit, static_argnums=(2, 3))
def _sequences(key: jax.Array, dbn: DynamicNetwork, steps: int, count: int) -> Any:
    mover, known, invalid = _Mover(dbn), dbn._domain, dbn._is_invalid

    def step(which: int, carried: jax.Array, key: jax.Array) -> tuple[jax.Array, Cases]:
        net = mover.nets[which]
        (state, logs, _), carried = mover.move(which, key, seen_of(net, encode(net.domain, None)), carried)
        state = jnp.where(
            jnp.isnan(logs) | invalid,
            jnp.where(jnp.arange(len(state)) < mover.walks[which].first_value, -2, np.inf)[:, None],
            state,
        )
        return carried, as_cases(
            known,
            mover.walks[which],
            state[: mover.walks[which].first_value + len(known.continuous)].T.astype(logs.dtype),
        )

    keys = jax.random.split(key, steps)
    carried, first = step(0, jnp.zeros((0, count)), keys[0])
    later = lax.scan(partial(step, 1), carried, keys[1:])[1]
    return jax.tree.map(lambda x, y: jnp.concatenate([x[None], y]).swapaxes(0, 1), first, later)


@register_cases
@dataclass(frozen=True, eq=False, repr=False)
class ParticleEstimate(Marginals):
    """`Marginals` from a particle filter. `ess` is the effective number of particles at each step."""

    ess: jax.Array
    """`[..., steps]`."""


def particle_filter(
    key: jax.Array,
    dbn: DynamicNetwork,
    sequence: Any,
    num_particles: int,
    *,
    targets: str | Iterable[str] | None = None,
    memory_budget: float = MEMORY_BUDGET,
) -> ParticleEstimate:
    """Estimate what `filter` returns, for any network. To predict, add rows that observe nothing.

    Each step is likelihood weighting. The particles are resampled, systematically, when fewer than half are effective.

    >>> import jbn
    >>> found = particle_filter(jax.random.key(0), jbn.examples.umbrella(), {"Umbrella": [1, 1]}, 100_000)
    >>> print(np.array(found["Rain"][:, 1]).round(2))
    [0.82 0.88]
    """
    check_key(key)
    given = encode_sequences(known := require_dynamic(dbn), sequence)
    count = count_that_fits(dbn.transition, (4,), whole_number("num_particles", num_particles), memory_budget)
    dbn._check_data(given.data)
    asked = known.select(target_positions(known, targets, continuous=True))
    found = _filtered(key, dbn, given._flat(), asked, count)
    increments, probabilities, moments, ess = jax.tree.map(lambda x: x.reshape(given.shape + x.shape[1:]), found)
    if not is_traced(ess):
        if not given.shape and (lost := increments == -np.inf).any():
            raise SamplingError(
                f"No particle agrees with the evidence of step {lost.argmax()}. It may be impossible, or need more "
                "particles. An observed variable with a scale of 0 needs exact inference."
            )
        if (thin := ess < min(_FEW_PARTICLES, count / 100)).any():
            warn(
                f"Only {np.nanmin(ess):.3g} of {count:,} particles are effective at step {np.argwhere(thin)[0, -1]}, "
                "so do not trust the estimates from there on. Raise num_particles.",
                AccuracyWarning,
            )
    log_evidence = jnp.asarray(total(increments))
    return ParticleEstimate(probabilities, log_evidence, asked, given.data.frame_kind, ess, _continuous=moments)


@partial(cached_jit, static_argnums=(3, 4))
def _filtered(key: jax.Array, dbn: DynamicNetwork, batch: SequenceBatch, asked: Domain, count: int) -> Any:
    mover, starts = _Mover(dbn), np.array(asked.offsets[:-1], np.int32)[:, None]

    def step(which: int, carry: Any, inputs: Any) -> Any:
        (carried, logs), (key, seen, active) = carry, inputs
        moving, resampling = jax.random.split(key)
        drawn, carried = mover.move(which, moving, seen, carried)
        logs = ranked(drawn.log_weights + logs, drawn.masses)[0]
        increment = jax.nn.logsumexp(logs)
        weights, means, deviations = centred(drawn.state[mover.rows(which, asked.continuous)].T, logs)
        cells = drawn.state[mover.rows(which, asked.variables)].astype(np.int32) + starts
        shares = Weights.of(cells, logs, max(asked.offsets[-1], 1))
        ess = shares.ess
        moments = Moments(means, (weights * deviations**2).sum(0)) if asked.continuous else None
        results = jax.tree.map(
            lambda x: jnp.where(active, x, np.nan), (shares.estimate()[0][: asked.offsets[-1]], moments, ess)
        )
        ends = jnp.cumsum(weights[:, 0])
        marks = (jnp.arange(count) + jax.random.uniform(resampling, dtype=logs.dtype)) / count * ends[-1]
        chosen = jnp.minimum(jnp.searchsorted(ends, marks, "right"), (ends < ends[-1]).sum())
        thin = (ess > 0) & (ess < count / 2)
        logs = jnp.where(thin, -np.log(count).item(), logs - jnp.where(increment == -np.inf, 0, increment))
        return (jnp.where(thin, carried[:, chosen], carried), logs), (jnp.where(active, increment, 0), *results)

    def one_sequence(key: jax.Array, one: SequenceBatch) -> Any:
        keys, data, active = jax.random.split(key, one._steps), one.data, one._active
        start = jnp.zeros((0, count)), jnp.full(count, -np.log(count), dbn._dtype)
        carry, first = step(0, start, (keys[0], seen_of(mover.nets[0], data.rows(0)), active[0]))
        rest = with_previous(dbn._template, mover.nets[1].domain, data.rows(np.s_[1:]), data.rows(np.s_[:-1]))
        later = lax.scan(partial(step, 1), carry, (keys[1:], seen_of(mover.nets[1], rest), active[1:]))[1]
        return jax.tree.map(lambda x, y: jnp.concatenate([x[None], y]), first, later)

    found = for_each_case(one_sequence, batch.shape, case_keys(key, batch.shape), batch)
    return jax.tree.map(partial(nan_if, dbn._is_invalid), found)
