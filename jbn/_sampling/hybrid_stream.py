"""Likelihood weighting on a hybrid network that keeps sums and no draws."""

import math
import operator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._errors import ArgumentError
from jbn._model import NetworkParts, target_positions
from jbn._model.data import Cases, check_range
from jbn._model.results import Moments
from jbn._progress import progress_bar
from jbn._runtime import to_device
from jbn._sampling import tally
from jbn._sampling.ancestral import tile_size
from jbn._sampling.estimates import Estimate
from jbn._sampling.hybrid import STEP_DRAWS, check_resolution, require_draws
from jbn._sampling.moments import centred
from jbn._sampling.reliability import weights_suffice
from jbn._sampling.request import case_keys, for_each_case
from jbn._sampling.spreading import CHUNK_DRAWS, Job, spread, workers_for
from jbn._sampling.walk import Walk, walk_of
from jbn._sampling.weighting import Seen, ranked, run, seen_of

_POWERS = 5
"""The error of a variance takes the powers of a deviation up to the fourth."""


class _Sums(NamedTuple):
    """The fields may start with batch axes."""

    states: tally.Weights
    powers: tally.Weights
    """Its cells are, for each power and within that each continuous variable, that power of the deviation."""
    origin: AnyArray
    """What the deviations are from. It stays near the mean, so that their powers do not cancel."""
    scale: AnyArray
    """Their unit, which keeps a fourth power within the range of a float."""
    masses: AnyArray
    """How many observed values lie on point masses. Only the draws with the most count."""
    largest: AnyArray
    """The largest absolute value that each continuous variable has had, whether it is a target or not."""

    def plus(self, other: "_Sums") -> "_Sums":
        xp = namespace(self.origin, other.origin)
        most = xp.maximum(self.masses, other.masses)
        units = [xp.where(part.masses < most, -np.inf, part.states.log_unit) for part in (self, other)]
        origin = xp.where((units[0] >= units[1])[..., None], self.origin, other.origin)
        a, b = (
            part._replace(states=part.states._replace(log_unit=unit), powers=part.powers._replace(log_unit=unit))
            for part, unit in zip((self, other), units, strict=True)
        )
        scale = xp.maximum(*(xp.maximum(part.scale, abs(part.shift(origin))) for part in (a, b)))
        powers = a.about(origin, scale).plus(b.about(origin, scale))
        return _Sums(a.states.plus(b.states), powers, origin, scale, most, xp.maximum(a.largest, b.largest))

    def shift(self, origin: AnyArray) -> AnyArray:
        return namespace(self.origin).where(self.powers.log_unit[..., None] == -np.inf, 0, self.origin - origin)

    def about(self, origin: AnyArray, scale: AnyArray) -> tally.Weights:
        """The sums of the powers for another origin and unit, by the binomial theorem."""
        xp = namespace(self.origin, origin)
        shift, ratio = (
            x[..., None] / xp.where(scale > 0, scale, 1)[..., None] for x in (self.shift(origin), self.scale)
        )
        old = [x * ratio**k for k, x in enumerate(xp.split(self.powers.by_cell, _POWERS, -2))]
        new = [sum(math.comb(n, k) * old[k] * shift ** (n - k) for k in range(n + 1)) for n in range(_POWERS)]
        return self.powers._replace(by_cell=xp.concatenate(new, -2))

    def moments(self) -> tuple[Moments, Moments]:
        """The moments, and their standard errors by the delta method. It needs NumPy."""
        total = self.powers.totals[..., :1]
        mean = self.origin + self.scale * np.split(self.powers.by_cell, _POWERS, -2)[1][..., 0] / total
        sums = np.split(self.about(mean, np.ones_like(mean)).by_cell, _POWERS, -2)
        variance, squared = np.maximum(sums[2][..., 0] / total, 0), [x[..., 1] for x in sums]
        spreads = squared[2], squared[4] - 2 * variance * squared[2] + variance**2 * squared[0]
        return Moments(mean, variance), Moments(*(np.sqrt(np.maximum(x, 0)) / total for x in spreads))


def streamed(key: jax.Array, net: NetworkParts, data: Cases, count: int, targets: Any, progress: bool) -> Estimate:
    """Each worker sums a chunk at a time, and the chunks are added in order, in float64."""
    if is_traced(key) or net.is_traced or data.is_traced:
        raise ArgumentError("estimate cannot be traced on a hybrid network. Use likelihood_weighting(...).marginals().")
    check_range(data, net.dtype)
    chosen = target_positions(net.domain, targets, continuous=True)
    (positions, columns), asked = net.domain.split(chosen), net.domain.select(chosen)
    with jax.core.eval_context(), np.errstate(all="ignore"), progress_bar(progress, transient=True) as bar:
        walk, seen, task = walk_of(net), seen_of(net, data), bar.add_task("Samples", total=count)
        size, draws = tile_size(len(walk.steps)), STEP_DRAWS * len(walk.steps) * max(math.prod(data.shape), 1)
        length = size * max(CHUNK_DRAWS // (draws * size), 1)
        rows = (np.array(x, np.int32) for x in (positions, asked.offsets[:-1], np.add(columns, walk.first_value)))
        job, shared, total = Job(_chunk, asked.offsets[-1]), (key, walk, seen, *rows), None
        width = min(workers_for(shared).number, -(-count // length))
        for done in range(0, count, width * length):
            starts = done + length * np.arange(width)
            pieces = (starts // length).astype(np.uint32), np.clip(count - starts, 0, length).astype(np.int32)
            found = jax.tree.map(partial(np.asarray, dtype=float), spread(job, shared, pieces, CHUNK_DRAWS, (width,)))
            for i in range(width):
                part = jax.tree.map(operator.itemgetter(i), found)
                total = part if total is None else total.plus(part)
            bar.update(task, completed=min(done + width * length, count))
        assert total is not None
        check_resolution(net, data, total.largest[..., None, :])
        ess, (p, variances) = np.nan_to_num(total.states.ess), total.states.estimate()
        require_draws("likelihood_weighting", data, ess)
        allowed = np.asarray(seen.log_likelihoods)[..., net.domain.state_positions(positions)] > -np.inf
        errors = tally.standard_errors(variances, ess[..., None], tally.uncertain_cells(allowed, asked.sizes))
        ok = np.asarray(weights_suffice(total.states, count))
        numbers = p, errors, ess, total.states.log_mean(count), total.moments() if columns else (None, None)
    p, errors, ess, (log_evidence, error), (moments, spreads) = jax.tree.map(
        lambda x: to_device(np.asarray(x, net.dtype)), numbers
    )
    diagnostics = error, ess, to_device(ok), np.full(data.shape, count), None, None, spreads
    return Estimate(p, log_evidence, asked, data.frame_kind, errors, *diagnostics, _continuous=moments)


def _chunk(num_cells: int, shared: Any, piece: tuple[jax.Array, jax.Array]) -> Any:
    (key, walk, cases, *rows), (index, count) = shared, piece
    size, shape = tile_size(len(walk.steps)), cases.values.shape[:-1]

    def one_case(key: jax.Array, seen: Seen) -> Any:
        tile = partial(_tile, num_cells, key, walk, seen, rows, count)
        none = jax.tree.map(jnp.zeros_like, jax.eval_shape(tile, 0))
        none = none._replace(states=tally.Weights.none(num_cells, none.origin.dtype))
        return lax.fori_loop(0, -(-count // size), lambda index, sums: sums.plus(tile(index)), none)

    return for_each_case(one_case, shape, case_keys(jax.random.fold_in(key, index), shape), cases)


def _tile(num_cells: int, key: jax.Array, walk: Walk, seen: Seen, rows: Any, count: jax.Array, index: Any) -> _Sums:
    (discrete, first_cells, continuous), size = rows, tile_size(len(walk.steps))
    state, logs, masses = run(walk, seen, walk.noise(jax.random.fold_in(key, index), size))
    logs, most = ranked(jnp.where(index * size + jnp.arange(size) < count, logs, -jnp.inf), masses)
    states = tally.Weights.of(state[discrete].astype(np.int32) + first_cells[:, None], logs, num_cells)
    _, origin, deviations = centred(state[continuous].T, logs)
    weights = jnp.exp(logs - states.log_unit)
    scale = abs(jnp.where(weights[:, None] > 0, deviations, 0)).max(0)
    deviations /= jnp.where(scale > 0, scale, 1)
    terms = jnp.concatenate([deviations.T**k for k in range(_POWERS)])[:, None] * jnp.stack([weights, weights**2])
    powers = states._replace(by_cell=jnp.where(weights > 0, terms, 0).sum(-1))
    largest = abs(state[walk.first_value :]).max(1)
    return _Sums(states, powers, jnp.where(states.log_unit == -jnp.inf, 0, origin), scale, most, largest)
