"""The driver of the samplers whose draws are independent. It keeps the draws, or streams their sums.

Where the number of tiles is not known in advance, workers run ahead on stretches of them. A stretch that turns out to
hold the last sample is run again, to stop there. So the result is that of running the tiles in order.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, as_array, has_tracers, may_be_set, namespace, nan_if
from jbn._progress import progress as show_progress
from jbn._runtime import aligned_zeros, cached_jit
from jbn._sampling.bits import RANGE, random_bits, seed_of
from jbn._sampling.diagnostics import MIN_EXACT_DRAWS, Diagnostics, weights_suffice
from jbn._sampling.kernel import WEIGHTED, Case, Draws, Kernel, Proposal, Sampler, Tree
from jbn._sampling.parallel import (
    CHUNK_WORK,
    Job,
    Workers,
    over_cases,
    over_tiles,
    side_by_side,
    spread,
    varying,
    widened,
    workers_for,
)
from jbn._sampling.pilot import grid_for
from jbn._sampling.platforms import with_suited_kernel
from jbn._sampling.sums import Averages, Sums, Targets, faults_of, with_most_masses

_MAX_TILES = 256
"""In a stretch. Its counts are then exact in float32."""
_STRETCHES_AHEAD = 8
"""The most that a thread is given at once, or an accelerator by a Python loop."""


def expected_proposals(method: Sampler, count: int, max_proposals: int) -> int:
    """What an accelerator's tiles are sized for. Rejection sampling does not know its rate of acceptance in advance."""
    return min(max(32 * count, 2**15), max_proposals) if method == "rejection_sampling" else count


def keep_all(key: jax.Array, proposal: Proposal, count: int) -> Draws:
    size = min(proposal.tile_size, workers_for((key, proposal)).padded(count))
    draws: Draws = over_tiles(Job(_one_tile, size), (key, proposal), count, size, proposal.work)
    return draws


def independent_samples(
    method: Sampler, count: int, max_proposals: int, key: jax.Array, kernel: Kernel, cases: Case
) -> tuple[Draws, Diagnostics]:
    """`count` draws for each case, with their log weights."""
    driver = partial(_independent_samples, method, count, max_proposals)
    return with_suited_kernel(driver, expected_proposals(method, count, max_proposals), key, kernel, cases)


def _independent_samples(
    method: Sampler, count: int, max_proposals: int, key: jax.Array, kernel: Kernel, cases: Case
) -> tuple[Draws, Diagnostics]:
    shape, limits = cases.invalid.shape, (np.int32(count), np.int32(max_proposals))
    slots = workers_for((key, kernel, cases)).padded(count) if shape else count
    job, work = Job(_one_case, method, slots), kernel.work(method, slots)
    together = side_by_side(kernel.work(method, kernel.tile_size)) if kernel.is_wide else 1
    draws, *numbers = over_cases(job, (kernel, *limits), cases, shape, work, key=key, together=together)
    filled, trials, log_scale, log_bound = widened(numbers)
    if slots > count:
        draws = jax.tree.map(operator.itemgetter((slice(None),) * len(shape) + (slice(count),)), draws)
    xp, dtype, empty = namespace(log_scale, cases.invalid, *draws), cases.log_likelihoods.dtype, cases.invalid
    if method in WEIGHTED:
        log_weights, sums = (_weigh if isinstance(draws.log_weights, np.ndarray) else _weigh_compiled)(*draws[2:])
    else:
        if method == "posterior_sampling":
            empty = empty | ~xp.isfinite(log_scale)
            filled = xp.where(empty, 0, filled)
        log_weights = xp.where(xp.arange(count) < filled[..., None], np.zeros((), dtype), np.array(-np.inf, dtype))
        sums = Sums(xp.zeros_like(log_scale), xp.stack([filled] * 3, -1).astype(log_scale.dtype))
    if draws.values is not None:
        sums = sums._replace(faults=faults_of(as_array(draws.values).swapaxes(-1, -2), as_array(log_weights)))
    diagnostics = _diagnostics(method, widened(sums), filled, trials, log_scale, log_bound, cases.invalid)
    draws = spoiled(diagnostics, blanked(empty, draws)._replace(log_weights=log_weights))
    return draws, diagnostics._replace(ok=diagnostics.ok & (filled == count))


def blanked(empty: AnyArray, draws: Draws, code: int = -1, value: float = np.nan) -> Draws:
    """Fill the codes and the values of the cases that are flagged as `empty`."""
    if not may_be_set(empty):
        return draws
    xp, empty = namespace(empty, *draws), empty[..., None, None]
    values = None if draws.values is None else xp.where(empty, value, draws.values)
    return draws._replace(codes=xp.where(empty, code, draws.codes), values=values)


def spoiled(report: Diagnostics, draws: Draws) -> Draws:
    """Give NaN weights, and so NaN estimates, to each case that has a value that is not finite."""
    if report.non_finite is None:
        return draws
    return draws._replace(log_weights=nan_if(report.non_finite.any(-1, keepdims=True), draws.log_weights))


class _Progress(NamedTuple):
    count: AnyArray
    exhausted: AnyArray
    stretches: AnyArray
    trials: AnyArray
    sums: Sums
    largest: AnyArray
    """The largest absolute value that each continuous variable, target or not, has had in a draw with weight."""


class IndependentStream:
    """Each step runs a stretch on each worker, and adds their sums in order. About `proposals` will be made."""

    def __init__(
        self,
        key: jax.Array,
        kernel: Kernel,
        case: Case,
        targets: Targets,
        method: Sampler,
        max_proposals: int,
        proposals: AnyArray,
    ) -> None:
        self._key, self._case, self._targets, self._max_proposals = key, case, targets, max_proposals
        self._method, self._proposal = method, kernel.proposal(method, case)
        self._log_scale, self._log_bound = widened((self._proposal.log_scale, self._proposal.log_bound))
        self._grid = grid_for(key, self._proposal, targets, proposals)

    def begin(self) -> _Progress:
        case, dtype = self._case, self._case.log_likelihoods.dtype
        largest = np.zeros(0 if case.values is None else len(case.values), dtype)
        sums = Sums.none(self._targets, dtype, len(largest))
        return _Progress(0, ~(self._log_scale > -np.inf) | case.invalid, 0, 0, sums, largest)

    def new_round(self, progress: _Progress) -> _Progress:
        return progress

    def steps_towards(self, count: int, goal: int) -> tuple[int, int] | None:
        """How many traced steps take `count` to `goal`, and the count after them, if that is known in advance."""
        if self._method == "rejection_sampling" or not self._proposal.is_wide:
            return None
        return -((count - goal) // (workers_for(self._proposal).number * _stretch_length(self._proposal))), goal

    def step(self, progress: _Progress, goal: AnyArray) -> _Progress:
        (count, _, done, trials, sums, largest), xp = progress, namespace(progress.count, goal)
        rejects, wanted = self._method == "rejection_sampling", goal - count
        allowed = self._max_proposals - trials if rejects else wanted
        ahead = _stretches(self._proposal, done, (count + 1) / (trials + 1), wanted, allowed)
        shared, width = (self._key, self._proposal, self._targets, self._grid), len(ahead.number)
        job = Job(_sum_stretch, rejects, len(largest))
        (new, peaks), counts, tried = widened(spread(job, shared, ahead, CHUNK_WORK, (width,)))
        taken = (tried > 0) & (_are_final(counts, wanted) if rejects else True)
        new = new._replace(log_unit=xp.where(taken, new.log_unit, -np.inf))
        for i in range(width):
            sums = sums.plus(jax.tree.map(operator.itemgetter(i), new))
        count, done, trials = (old + (taken * x).sum() for old, x in ((count, counts), (done, 1), (trials, tried)))
        return _Progress(count, trials >= self._max_proposals, done, trials, sums, xp.maximum(largest, peaks.max(0)))

    def summary(self, progress: _Progress) -> tuple[Averages, Diagnostics]:
        count, _, _, trials, sums, largest = progress
        report = _diagnostics(self._method, sums, count, trials, self._log_scale, self._log_bound, self._case.invalid)
        averages = sums.averages().with_histograms(sums.tally)
        return averages.unless(report.non_finite), report._replace(values=largest[None])


def _diagnostics(
    method: Sampler,
    sums: Sums,
    count: AnyArray,
    trials: AnyArray,
    log_scale: AnyArray,
    log_bound: AnyArray,
    invalid: AnyArray,
) -> Diagnostics:
    """For `count` draws out of `trials` proposals. P(evidence) is estimated by the mean weight of the proposals."""
    xp, ess = namespace(sums.totals, trials, log_scale), nan_if(invalid, sums.ess)
    if method == "posterior_sampling":
        log_evidence, error = log_scale, xp.zeros_like(log_scale)
    else:
        log_evidence = log_scale + sums.log_unit + xp.log(sums.totals[..., 0] / xp.maximum(trials, 1))
        error = xp.sqrt(xp.maximum(1 / ess - 1 / xp.maximum(trials, 1), 0))
    ok = weights_suffice(sums, trials, log_bound) if method in WEIGHTED else (ess > 0) & (count >= MIN_EXACT_DRAWS)
    rate = xp.divide(count, trials) if method == "rejection_sampling" else None
    return Diagnostics(ess, ok, log_evidence, error, has_draws=ess > 0, acceptance_rate=rate).with_non_finite(
        sums.non_finite
    )


def _one_case(
    method: Sampler, slots: int, key: jax.Array, shared: tuple[Kernel, AnyArray, AnyArray], case: Case
) -> tuple[Draws, AnyArray, AnyArray, AnyArray, AnyArray]:
    """The draws, how many slots they fill and how many proposals that took, and the proposal's scale and bound."""
    kernel, count, max_proposals = shared
    proposal = kernel.proposal(method, case)
    if method == "rejection_sampling":
        whole = _Stretch(np.uint32(0), count, max_proposals * ~case.invalid)
        return *_keep_accepted(key, proposal, slots, whole), proposal.log_scale, None
    return keep_all(key, proposal, slots), count, count, proposal.log_scale, proposal.log_bound


def _one_tile(size: int, shared: tuple[jax.Array, Proposal], index: jax.Array) -> Draws:
    key, proposal = shared
    return Draws(*jax.tree.map(jnp.transpose, proposal.draw(jax.random.fold_in(key, index), size)))


def _weigh(log_weights: AnyArray, masses: AnyArray) -> tuple[AnyArray, Sums]:
    log_weights = with_most_masses(log_weights, masses)[0]
    return log_weights, Sums.of_weights(log_weights)


_weigh_compiled = cached_jit(_weigh)


class _Stretch(NamedTuple):
    """Tiles from the start of stretch `number` on, until `wanted` samples are accepted or `allowed` are proposed."""

    number: AnyArray
    wanted: AnyArray
    allowed: AnyArray


def _stretch_length(proposal: Proposal) -> int:
    """How many proposals a stretch holds."""
    if proposal.is_wide:
        return proposal.tile_size
    return proposal.tile_size * min(max(CHUNK_WORK // (proposal.work * proposal.tile_size), 1), _MAX_TILES)


def _stretches(proposal: Proposal, done: AnyArray, rate: AnyArray, wanted: AnyArray, allowed: AnyArray) -> _Stretch:
    """The stretches to run at once after `done` others, each as if those before it accepted nothing.

    `rate` is the share of the proposals that can be expected to be accepted.
    """
    workers, length, xp = workers_for((proposal, wanted)), _stretch_length(proposal), namespace(done, wanted, allowed)
    count = workers.number
    if workers.are_threads:
        count = math.ceil(min(wanted / rate / length, allowed / length, _STRETCHES_AHEAD * count))
    elif proposal.is_wide and xp is np and min(wanted / rate, allowed) >= _STRETCHES_AHEAD * count * length:
        count *= _STRETCHES_AHEAD
    steps = np.arange(count)
    limits = xp.full(count, xp.minimum(wanted, length)), xp.clip(allowed - steps * length, 0, length)
    return _Stretch((done + steps).astype(np.uint32), *(x.astype(np.int32) for x in limits))


def _are_final(accepted: AnyArray, wanted: AnyArray) -> AnyArray:
    """Which stretches need no second run: the first, and those that end before the last wanted sample."""
    return (accepted.cumsum() < wanted) | (np.arange(len(accepted)) == 0)


def _run_stretch(
    key: jax.Array,
    proposal: Proposal,
    stretch: _Stretch,
    rejects: bool,
    add: Callable[[Tree, Draws, jax.Array, jax.Array], Tree],
    start: Tree,
    *,
    is_one_tile: bool = False,
) -> tuple[Tree, jax.Array, jax.Array]:
    """Fold `add(held, tile, which of its draws count, how many did before)`. Also count the draws and the proposals."""
    size = proposal.tile_size

    def add_tile(carry: tuple[Tree, jax.Array, jax.Array]) -> tuple[Tree, jax.Array, jax.Array]:
        held, count, tried = carry
        further, place = jnp.divmod(tried, _stretch_length(proposal))
        of_stretch = jax.random.fold_in(key, stretch.number + further.astype(np.uint32))
        drawing, accepting = jax.random.split(jax.random.fold_in(of_stretch, place))
        tile, places = proposal.draw(drawing, size), jnp.arange(size, dtype=np.int32)
        counted, looked_at = places < stretch.allowed - tried, jnp.minimum(stretch.allowed - tried, size)
        if rejects:
            limits = (jnp.exp(tile.log_weights) * float(RANGE)).astype(np.uint32)
            accepted = counted & (random_bits(seed_of(accepting), jnp.int32(0), places) < limits)
            if tile.values is not None:  # a draw whose NaN hides whether it agrees must be reported, not rejected
                accepted |= counted & jnp.isnan(tile.log_weights) & ~jnp.isfinite(tile.values).all(0)

            def cut() -> tuple[jax.Array, jax.Array]:
                needed = jnp.cumsum(accepted, dtype=np.int32) - accepted < stretch.wanted - count
                return varying((accepted & needed, (needed & counted).sum(dtype=np.int32)))

            if proposal.is_wide:  # a branch would make the host wait
                counted, looked_at = cut()
            else:
                is_last = accepted.sum() >= stretch.wanted - count
                counted, looked_at = lax.cond(is_last, cut, partial(varying, (accepted, looked_at)))
        return add(held, tile, counted, count), count + counted.sum(dtype=np.int32), tried + looked_at

    first = varying((start, jnp.int32(0), jnp.int32(0)))
    if is_one_tile:
        return add_tile(first)
    return lax.while_loop(lambda carry: (carry[1] < stretch.wanted) & (carry[2] < stretch.allowed), add_tile, first)


def _sum_stretch(
    rejects: bool, num_values: int, shared: tuple[jax.Array, Proposal, Targets, jax.Array | None], stretch: _Stretch
) -> tuple[tuple[Sums, jax.Array], jax.Array, jax.Array]:
    (key, proposal, targets, grid), dtype = shared, shared[1].log_scale.dtype

    def add(held: tuple[Sums, AnyArray], tile: Draws, counted: jax.Array, _: jax.Array) -> tuple[Sums, AnyArray]:
        log_weights = jnp.zeros((), dtype) if rejects or tile.log_weights is None else tile.log_weights
        tile = tile._replace(log_weights=jnp.where(counted, log_weights, -jnp.inf))
        sums = held[0].plus(Sums.of(tile, targets, grid, is_wide=proposal.is_wide))
        if not num_values:
            return sums, held[1]
        sizes = jnp.where((tile.log_weights > -jnp.inf) & jnp.isfinite(tile.values), abs(tile.values), 0)
        return sums, jnp.maximum(held[1], sizes.max(1))

    start = Sums.none(targets, dtype, num_values), jnp.zeros(num_values, dtype)
    return _run_stretch(key, proposal, stretch, rejects, add, start, is_one_tile=proposal.is_wide)


def _keep_accepted(key: jax.Array, proposal: Proposal, slots: int, whole: _Stretch) -> tuple[Draws, AnyArray, AnyArray]:
    """The first draws to be accepted, how many slots they fill, and how many proposals that took."""
    workers, shared, length = workers_for((key, proposal)), (key, proposal), _stretch_length(proposal)
    if workers == Workers() or has_tracers(shared, whole) or not whole.allowed:
        return _fill(slots, shared, whole)
    job, kept, filled, tried = Job(_fill, min(workers.padded(slots), length)), None, 0, 0
    with show_progress("Sampling", int(whole.wanted)) as advance:
        while (wanted := int(whole.wanted) - filled) and (allowed := int(whole.allowed) - tried):
            ahead = _stretches(proposal, tried // length, (filled + 1) / (tried + 1), wanted, allowed)
            new, counts, trials = jax.tree.map(np.asarray, spread(job, shared, ahead, CHUNK_WORK, ahead.wanted.shape))
            kept = kept or jax.tree.map(lambda x: aligned_zeros((slots, x.shape[-1]), x.dtype), new)
            for i in np.flatnonzero(_are_final(counts, wanted)):
                for array, part in zip(jax.tree.leaves(kept), jax.tree.leaves(new), strict=True):
                    array[filled : filled + counts[i]] = part[i, : counts[i]]
                filled, tried = filled + int(counts[i]), tried + int(trials[i])
                advance(int(counts[i]))
    assert kept is not None
    for array in jax.tree.leaves(kept):
        array[filled:] = _blank(array)
    return kept, np.int32(filled), np.int32(tried)


@partial(cached_jit, static_argnums=0)
def _fill(slots: int, shared: tuple[jax.Array, Proposal], stretch: _Stretch) -> tuple[Draws, jax.Array, jax.Array]:
    key, proposal = shared
    piece = 0 if proposal.is_wide else min(proposal.tile_size // 16, slots)

    def scatter(kept: Draws, tile: Draws, accepted: jax.Array, filled: jax.Array) -> Draws:
        places = jnp.where(accepted, filled + jnp.cumsum(accepted, dtype=np.int32) - 1, slots)
        return Draws(*jax.tree.map(lambda old, new: old.at[places].set(new.T, mode="drop"), kept, Draws(*tile[:2])))

    # Most proposals are usually rejected, so only the others are moved, a piece at a time.
    def add(kept: Draws, tile: Draws, accepted: jax.Array, filled: jax.Array) -> Draws:
        ranks = jnp.cumsum(accepted, dtype=np.int32)

        def add_piece(index: jax.Array, kept: Draws) -> Draws:
            chosen = jnp.searchsorted(ranks, index * piece + jnp.arange(piece, dtype=np.int32) + 1)
            rows = jax.tree.map(lambda x: x.at[:, chosen].get(mode="fill", fill_value=_blank(x)).T, Draws(*tile[:2]))
            store = partial(lax.dynamic_update_slice_in_dim, start_index=filled + index * piece, axis=0)
            return Draws(*jax.tree.map(store, kept, rows))

        return Draws(*lax.fori_loop(0, -(-ranks[-1] // piece), add_piece, kept))

    shapes = Draws(*jax.eval_shape(lambda: proposal.draw(key, 1))[:2])
    start = jax.tree.map(lambda x: jnp.full((slots + piece, x.shape[0]), _blank(x), x.dtype), shapes)
    kept, filled, tried = _run_stretch(key, proposal, stretch, True, scatter if proposal.is_wide else add, start)
    return jax.tree.map(lambda x: x[:slots], kept), filled, tried


def _blank(array: AnyArray) -> float:
    """The code or the value of a slot that is not filled."""
    return np.nan if array.dtype.kind == "f" else -1
