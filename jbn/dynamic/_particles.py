"""Drawing sequences, and the particle filter."""

import operator
from collections.abc import Callable, Iterable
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
from jbn._model.data import Data, as_data, encode, register_cases
from jbn._model.results import Marginals, Moments
from jbn._model.variables import Domain
from jbn._runtime import cached_jit
from jbn._sampling import (
    STEP_WORK,
    Case,
    Draws,
    Job,
    Sums,
    Targets,
    WeightedStates,
    awaited,
    blanked,
    centred,
    complete_cases,
    count_that_fits,
    hybrid_case,
    hybrid_layout,
    over_cases,
    placed,
    varying,
    weighted_draws,
    with_most_masses,
    workers_for,
)
from jbn.dynamic._network import DynamicNetwork, require_dynamic
from jbn.dynamic._panel import Keys
from jbn.dynamic._panel_results import PanelRows
from jbn.dynamic._passes import total
from jbn.dynamic._sequences import SequenceBatch, encode_sequences, labelled, padded
from jbn.dynamic._slices import lagged, slice_cases, spans_of

_FEW_PARTICLES = 10


class _TimeSlice:
    """One of a network's time slices. What particles carry between them is `[window, particles]`."""

    def __init__(self, dbn: DynamicNetwork, which: int) -> None:
        self.net, template = dbn._parts_of(dbn._views[which]), dbn._template
        self.layout = hybrid_layout(self.net, lagged(template, self.net.regressions))
        self._inputs = self.rows(template.incoming if which or template.lags else ())
        self._outputs = self.rows(template.outgoing)

    def nothing_carried(self, count: int) -> jax.Array:
        return jnp.zeros((len(self._inputs), count), self.net.dtype)

    def rows(self, names: Iterable[str]) -> Any:
        """Where some variables lie in a state."""
        positions = np.array(self.net.domain.positions(names, continuous=True), int)
        visible = self.layout.num_visible
        return np.where(positions < visible, positions, positions - visible + self.layout.first_value)

    def draw(self, key: jax.Array, case: Case, carried: jax.Array) -> tuple[WeightedStates, jax.Array]:
        noise = self.layout.noise(key, carried.shape[1])
        drawn = weighted_draws(self.layout, case, noise, jnp.zeros_like(noise).at[self._inputs].set(carried))
        return drawn, drawn.state[self._outputs]


def _over_time(first: Any, later: Iterable[tuple[Callable[[Any, Any], Any], Any, jax.Array]]) -> Any:
    """Go on from the `first` carry and results, and stack all results. A step that is not active takes no time.

    `later` has, for each later time slice, its step function, its inputs, and which of its steps are active.
    """
    carry, results = varying(first)
    blank, pieces = jax.tree.map(jnp.zeros_like, results), [jax.tree.map(lambda x: x[None], results)]

    def if_active(step: Callable[[Any, Any], Any], carry: Any, given: tuple[Any, jax.Array]) -> Any:
        return lax.cond(given[1], lambda: varying(step(carry, given[0])), lambda: varying((carry, blank)))

    for step, inputs, active in later:
        carry, results = lax.scan(partial(if_active, step), carry, (inputs, active))
        pieces.append(results)
    return jax.tree.map(lambda *x: jnp.concatenate(x), *pieces)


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
    domain, workers = require_dynamic(dbn), workers_for((key, dbn))
    count = 1 if num_sequences is None else whole_number("num_sequences", num_sequences)
    steps = whole_number("num_steps", num_steps)
    count_that_fits(dbn.initial, (steps,), count, memory_budget)
    draws = awaited(_sequences(key, dbn, np.arange(workers.padded(steps)) < steps, workers.padded(count)))
    wanted = operator.itemgetter(np.s_[0 if num_sequences is None else slice(count), :steps])
    draws = jax.tree.map(lambda x: wanted(np.asarray(x) if workers.are_threads else x), draws)
    return as_data(complete_cases(domain, draws))


@partial(cached_jit, static_argnums=3)
def _sequences(key: jax.Array, dbn: DynamicNetwork, active: jax.Array, count: int) -> Draws:
    def step(now: _TimeSlice, carried: jax.Array, key: jax.Array) -> tuple[jax.Array, Draws]:
        no_evidence = jax.tree.map(jnp.asarray, hybrid_case(now.net, encode(now.net.domain, None)))
        drawn, carried = now.draw(key, no_evidence, carried)
        codes, values = (drawn.state[now.rows(names)].T for names in (dbn._domain.variables, dbn._domain.continuous))
        return carried, Draws(codes.astype(dbn._domain.code_dtype), values if dbn._domain.continuous else None)

    keys = jax.random.split(key, len(active))
    initial, spans = _TimeSlice(dbn, 0), enumerate(spans_of(dbn, len(active)))
    first = step(initial, initial.nothing_carried(count), keys[0])
    by_step = _over_time(first, [(partial(step, _TimeSlice(dbn, i)), keys[x], active[x]) for i, x in spans if i])
    return blanked(dbn._is_invalid, jax.tree.map(lambda x: x.swapaxes(0, 1), by_step), code=-2, value=np.inf)


@register_cases
@dataclass(frozen=True, eq=False, repr=False)
class ParticleEstimate(Marginals):
    """`Marginals` from a particle filter. `ess` is the effective number of particles at each step."""

    ess: jax.Array
    """`[..., steps]`."""


@register_cases
@dataclass(frozen=True, eq=False, repr=False)
class PanelEstimate(PanelRows, ParticleEstimate):
    pass


def particle_filter(
    key: jax.Array,
    dbn: DynamicNetwork,
    sequence: Any,
    num_particles: int,
    *,
    series: Keys = None,
    time: Keys = None,
    targets: str | Iterable[str] | None = None,
    memory_budget: float = MEMORY_BUDGET,
) -> ParticleEstimate:
    """Estimate what `filter` returns, for any network. To predict, add rows that observe nothing.

    Each step is likelihood weighting. The particles are resampled, systematically, when fewer than half are effective.

    >>> import jbn
    >>> belief = particle_filter(jax.random.key(0), jbn.examples.umbrella(), {"Umbrella": [1, 1]}, 100_000)
    >>> print(np.array(belief["Rain"][:, 1]).round(2))
    [0.82 0.88]
    """
    check_key(key)
    given = encode_sequences(domain := require_dynamic(dbn), sequence, series, time)
    count = count_that_fits(dbn.transition, (4,), whole_number("num_particles", num_particles), memory_budget)
    dbn._check_data(given.data)
    asked = domain.select(target_positions(domain, targets, continuous=True))
    flat, workers = given._flat(), workers_for((key, dbn, given))
    longer = SequenceBatch(padded(flat.data, workers.padded(flat._steps)), flat.lengths)
    job, work = Job(_filtered, asked, workers.padded(count)), STEP_WORK * len(domain.names) * count * flat._steps
    by_step = over_cases(job, (dbn, np.int32(count)), longer, flat.shape, work, key=key)
    increments, probabilities, moments, ess = jax.tree.map(
        lambda x: x[:, : flat._steps].reshape(given.data.shape + x.shape[2:]), by_step
    )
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
    results = probabilities, total(increments), ess, moments
    probabilities, log_evidence, ess, moments = placed(results, dbn._dtype)
    estimate = ParticleEstimate(probabilities, log_evidence, asked, given.data.frame_kind, ess, _continuous=moments)
    return labelled(given, estimate, kind=PanelEstimate)


@partial(cached_jit, static_argnums=(0, 1))
def _filtered(
    asked: Domain, slots: int, key: jax.Array, shared: tuple[DynamicNetwork, jax.Array], sequence: SequenceBatch
) -> Any:
    """For each step: log P(its evidence | the earlier evidence), the probabilities, the moments, and `ess`.

    The slots after the first `count` are padding, and have weight 0.
    """
    (dbn, count), targets = shared, Targets.of(asked, tuple(range(len(asked.variables))))
    even = jnp.where(jnp.arange(slots) < count, -jnp.log(count.astype(dbn._dtype)), -jnp.inf)

    def step(now: _TimeSlice, carry: tuple[jax.Array, jax.Array], inputs: tuple[jax.Array, Case]) -> Any:
        (carried, logs), (moving, resampling) = carry, jax.random.split(inputs[0])
        drawn, carried = now.draw(moving, inputs[1], carried)
        logs = with_most_masses(drawn.log_weights + logs, drawn.masses)[0]
        increment = jax.nn.logsumexp(logs)
        weights, means, deviations = centred(drawn.state[now.rows(asked.continuous)].T, logs)
        sums = Sums.of(Draws(drawn.state[now.rows(asked.variables)], log_weights=logs), targets)
        moments = Moments(means, (weights * deviations**2).sum(0)) if asked.continuous else None
        ends = jnp.cumsum(weights[:, 0])
        marks = (jnp.arange(slots) + jax.random.uniform(resampling, dtype=logs.dtype)) / count * ends[-1]
        chosen = jnp.minimum(jnp.searchsorted(ends, marks, "right"), (ends < ends[-1]).sum())
        resamples = (sums.ess > 0) & (sums.ess < count / 2)
        logs = jnp.where(resamples, even, logs - jnp.where(increment == -np.inf, 0, increment))
        results = increment, sums.averages().probabilities, moments, sums.ess
        return (jnp.where(resamples, carried[:, chosen], carried), logs), results

    keys, active, cases = jax.random.split(key, sequence._steps), sequence._active, slice_cases(dbn, sequence.data)
    initial, later = _TimeSlice(dbn, 0), []
    first = step(initial, (initial.nothing_carried(slots), even), (keys[0], hybrid_case(initial.net, cases[0].rows(0))))
    for which, span in enumerate(spans_of(dbn, sequence._steps)[1:], 1):
        now = _TimeSlice(dbn, which)
        later.append((partial(step, now), (keys[span], hybrid_case(now.net, cases[which])), active[span]))
    increments, *others = _over_time(first, later)
    others = jax.tree.map(lambda x: jnp.where(active, x.T, np.nan).T, others)
    return jax.tree.map(partial(nan_if, dbn._is_invalid), (increments, *others))
