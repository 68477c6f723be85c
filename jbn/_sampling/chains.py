"""The driver of Gibbs sampling. It runs the chains in short segments, and keeps their sums and, if asked, their draws.

The diagnostics count visits to cells: the states of the discrete variables, and for each continuous variable the four
intervals between the quartiles that it has over the chains at the end of the warm-up. The chains may leave those
behind after a short warm-up, so R-hat is also taken of the values themselves.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arguments import whole_number
from jbn._arrays import AnyArray, has_tracers, is_traced, namespace, nan_if
from jbn._model.variables import Domain
from jbn._progress import progress as show_progress
from jbn._runtime import bucket, cached_jit
from jbn._sampling.diagnostics import MAX_R_HAT, MIN_EVEN_ESS, Diagnostics, chain_diagnostics, split_r_hat
from jbn._sampling.grid import pilot_of, place_grid
from jbn._sampling.independent import blanked, spoiled
from jbn._sampling.kernel import Carry, Case, Draws, Kernel, Tree
from jbn._sampling.parallel import (
    LONGEST_WORK,
    WIDE_WORK,
    Job,
    over_cases,
    over_tiles,
    repeat,
    side_by_side,
    varying,
    while_loop,
    workers_for,
)
from jbn._sampling.platforms import with_suited_kernel
from jbn._sampling.sums import Averages, Powers, Targets, chain_averages
from jbn._sampling.tally import MOST_GROUPS, Tally

NUM_CHAINS = 64
MIN_LENGTH = 4
"""Split R-hat needs two draws in each half of a chain."""
_START_DRAWS = 2**13
"""About how many weighted draws the starts of a case are chosen from."""


class Settings(NamedTuple):
    num_chains: int
    length: int
    """The most draws that each chain makes."""
    warmup: int
    thin: int

    @staticmethod
    def checked(count: int, num_chains: int, warmup: int | None, thin: int) -> "Settings":
        chains, thin = whole_number("num_chains", num_chains, 2, 2**16), whole_number("thin", thin)
        length = max(-(-count // chains), MIN_LENGTH)
        warmup = max(200, length * thin // 2) if warmup is None else whole_number("warmup", warmup, 0)
        return Settings(chains, length, warmup, thin)

    def wide_segment(self, variables: int) -> int:
        """The sweeps that an accelerator makes in every segment, whether all are needed or not.

        Only the warm-up and each half of a chain end with a partial segment, so a sixteenth of the run wastes little.
        """
        sweeps = min(max((self.warmup + self.length * self.thin) // 16, 16), 256)
        return 1 << (max(min(sweeps, WIDE_WORK // (4 * variables * self.num_chains)), 1).bit_length() - 1)

    def cases_at_once(self, kernel: Kernel, variables: int) -> int:
        if not kernel.is_wide:
            return 1
        recorded = 4 * variables * self.num_chains * self.wide_segment(variables)
        return side_by_side(max(recorded, kernel.work("importance_sampling", _START_DRAWS)))


class _Progress(NamedTuple):
    count: AnyArray
    exhausted: AnyArray
    state: AnyArray
    """`[rows, chains]`."""
    phase: AnyArray
    """The sweeps since the last draw. In the warm-up it is negative."""
    segments: AnyArray
    lengths: AnyArray
    """`[2]`: the draws in each half of a chain."""
    visits: AnyArray
    """`[2, chains, cells]`."""
    quartiles: AnyArray
    """`[3, continuous variables]`."""
    powers: AnyArray
    """`[2, chains, 3, continuous variables]`: the sums of `Powers`, with the median as the origin."""
    kept: Draws | None
    """`[chains, slots, variables]`."""
    non_finite: AnyArray
    """For each continuous variable, whether it was NaN or infinite when any first was. None without such variables."""
    grid: AnyArray = None
    """That of the continuous targets. The first draws after the warm-up place it."""
    tally: Tally | None = None


class _Segment(NamedTuple):
    """Run `sweeps` sweeps, the first of which has the index `first`."""

    key: jax.Array
    kernel: Kernel
    case: Case
    state: AnyArray
    quartiles: AnyArray
    first: AnyArray
    sweeps: AnyArray
    phase: AnyArray
    thin: AnyArray


class ChainStream:
    """Chains that can always be made longer. With `slots`, each keeps up to so many draws."""

    def __init__(
        self,
        key: jax.Array,
        kernel: Kernel,
        case: Case,
        targets: Targets | None,
        domain: Domain,
        settings: Settings,
        *,
        slots: int = 0,
    ) -> None:
        self._kernel, self._targets, self._domain = kernel, targets, domain
        self._settings, self._slots, (starting, self._key) = settings, slots, jax.random.split(key)
        start = kernel.start(starting, case, settings.num_chains)
        self.start, self._case = _on_host(start._replace(case=None)), start.case or case
        self.is_traced = has_tracers(starting, start, settings)
        if kernel.is_wide:
            self._most_sweeps = self._capacity = settings.wide_segment(len(domain.names))
        else:
            # A sweep of a few chains takes nearly as long as one of many.
            self._most_sweeps = max(LONGEST_WORK // kernel.work("gibbs", max(settings.num_chains, NUM_CHAINS)), 1)
            half = -(-(slots or settings.length) // 2)
            self._capacity = min(self._most_sweeps, bucket(half, slack=self._most_sweeps, least=64))
        self._sizes = np.array([*domain.sizes, *[4] * len(domain.continuous)])

    def begin(self) -> _Progress:
        (state, possible, *_), (chains, _, warmup, _) = self.start, self._settings
        dtype = self._case.log_likelihoods.dtype
        shape, kept, xp = (chains, self._slots + self._capacity), None, jnp if self.is_traced else np
        if self._slots:
            kept = jax.tree.map(lambda x: xp.zeros((*shape, len(x)), x.dtype), self._kernel.split(state))
        visits = xp.zeros((2, chains, self._sizes.sum()), int)
        powers = np.zeros((2, chains, 3, len(self._domain.continuous)), dtype if self.is_traced else float)
        zero, lengths, phase = xp.zeros((), int), xp.zeros(2, int), -xp.asarray(warmup, int)
        non_finite = ~xp.isfinite(self._kernel.split(state).values).all(1) if self._domain.continuous else None
        progress = _Progress(
            zero, ~possible, state, phase, zero, lengths, visits, self._quartiles(state), powers, kept, non_finite
        )
        if self._targets is None or not self._targets.bins:
            return progress
        tally = Tally.none(len(self._targets.columns), self._targets.bins, powers.dtype, min(chains, MOST_GROUPS))
        return progress._replace(grid=xp.zeros(tally.least.shape, dtype), tally=tally)

    def new_round(self, progress: _Progress) -> _Progress:
        """Make the draws so far the first half of each chain."""
        halves = progress.lengths, progress.visits, progress.powers
        lengths, visits, powers = (namespace(x).stack([x[0] + x[1], 0 * x[1]]) for x in halves)
        return progress._replace(lengths=lengths, visits=visits, powers=powers)

    def steps_towards(self, count: int, goal: int) -> tuple[int, int] | None:
        """How many steps take `count` to `goal`, and the count after them, if that is known in advance."""
        if not self._kernel.is_wide:
            return None
        chains, _, warmup, thin = self._settings
        draws = -((count - goal) // chains)
        return sum(-(-n // self._most_sweeps) for n in (0 if count else warmup, draws * thin)), count + draws * chains

    def step(self, progress: _Progress, goal: AnyArray, half: AnyArray = 1) -> _Progress:
        """Run one segment, towards `goal` draws of all chains together, and count its draws in this half."""
        (chains, _, warmup, thin), phase, xp = self._settings, progress.phase, jnp if self.is_traced else np
        done, most = progress.lengths.sum(), self._most_sweeps
        # A wide segment has room for a draw from each sweep, and is cut short only by the goal.
        room = most // thin + 2 if self._kernel.is_wide else xp.minimum(self._capacity, most // thin + 1)
        wanted = xp.minimum(-((progress.count - goal) // chains), room)
        sweeps = xp.minimum(xp.where(phase < 0, -phase, wanted * thin - phase), most)
        # A stream may make more sweeps than an index can count, so each of its segments has a key.
        key = self._key if self._slots else jax.random.fold_in(self._key, progress.segments)
        first = warmup + done * thin + phase if self._slots else 0
        numbers = (xp.asarray(x, np.int32) for x in (first, sweeps, phase, thin))
        segment = _Segment(key, self._kernel, self._case, progress.state, progress.quartiles, *numbers)
        work = self._kernel.work("gibbs", self._capacity)
        groups = min(workers_for(segment, chains * work).number, chains // self._kernel.smallest_group)
        size = -(-chains // max(groups, 1))
        job = Job(_run_group, self._domain, self._capacity, size, bool(self._slots or self._domain.continuous))
        state, visits, powers, new = _on_host(over_tiles(job, segment, chains, size, work))
        draws, chosen = xp.maximum(phase + sweeps, 0) // thin, xp.arange(2) == half
        if progress.non_finite is not None:
            progress = progress._replace(non_finite=_earliest(progress.non_finite, ~xp.isfinite(new.values).all(0)))
        if progress.tally is not None and (self.is_traced or draws):
            grid, tally = _on_host(_tallied(self._targets, progress.grid, done == 0, new.values, draws))
            progress = progress._replace(grid=grid, tally=progress.tally.plus(tally))
        return progress._replace(
            count=progress.count + draws * chains,
            state=state.T,
            phase=phase + sweeps - draws * thin,
            segments=progress.segments + 1,
            lengths=progress.lengths + chosen * draws,
            visits=progress.visits + chosen[:, None, None] * visits,
            quartiles=xp.where(phase < 0, self._quartiles(state.T), progress.quartiles),
            powers=progress.powers + chosen[:, None, None, None] * powers,
            kept=progress.kept and jax.tree.map(partial(_stored, done), progress.kept, new),
        )

    def diagnostics(self, progress: _Progress, share: AnyArray = 1) -> Diagnostics:
        """If only a `share` of the draws is used, the effective sample size is as much smaller."""
        (_, possible, lower_bounds, scarce, _), domain, sizes = self.start, self._domain, self._sizes
        xp, real, states = jnp if self.is_traced else np, progress.powers.dtype, domain.offsets[-1]
        lengths = progress.lengths.astype(real)
        by_cell, ess = chain_diagnostics(progress.visits.astype(real), lengths, lower_bounds)
        if domain.continuous:
            means, squares = (progress.powers[:, :, k] / lengths[:, None, None] for k in (1, 2))
            of_values = split_r_hat(means, xp.maximum(squares - means**2, 0), lengths)
            by_cell = xp.maximum(by_cell, xp.concatenate([np.zeros(states, real), of_values.repeat(4)]))
        if self.is_traced:
            r_hat: AnyArray = jax.ops.segment_max(by_cell, np.repeat(np.arange(len(sizes)), sizes), len(sizes))
        else:
            r_hat = np.maximum.reduceat(by_cell, np.cumsum(sizes) - sizes)
        r_hat = xp.where(possible, r_hat[np.array(domain.positions(domain.names, continuous=True))], np.nan)
        ess, nan = xp.where(possible, ess * share, 0), xp.full((), np.nan, real)
        visited = progress.visits[..., :states].any((0, 1))
        values = self._kernel.split(progress.state).values
        return Diagnostics(
            ess=nan_if(self._case.invalid, ess),
            ok=(r_hat <= MAX_R_HAT).all() & (ess >= MIN_EVEN_ESS) & ~scarce,
            log_evidence=nan,
            log_evidence_error=nan,
            has_draws=possible,
            r_hat=r_hat,
            few_starts=scarce & possible,
            least_log_likelihood=xp.where(visited, self._case.log_likelihoods[:states], 0).min(initial=0),
            values=None if values is None else values.T,
        ).with_non_finite(None if progress.non_finite is None else progress.non_finite & possible)

    def summary(self, progress: _Progress) -> tuple[Averages, Diagnostics]:
        assert self._targets is not None
        (variables, columns), real = (self._targets.variables, self._targets.columns), progress.powers.dtype
        visits = progress.visits.sum(0)[:, self._domain.state_positions(variables)].astype(real)
        lengths = np.ones(len(visits), real) * progress.lengths.sum().astype(real)
        powers = Powers(*_unit(progress.quartiles[:, columns]), progress.powers.sum(0).transpose(1, 2, 0)[:, columns])
        averages, report = chain_averages(visits, lengths, powers if len(columns) else None), self.diagnostics(progress)
        return averages.with_histograms(progress.tally, of_chains=True).unless(report.non_finite), report

    def _quartiles(self, state: AnyArray) -> AnyArray:
        if (values := self._kernel.split(state).values) is None:
            return np.zeros((3, 0), self._case.log_likelihoods.dtype)
        return namespace(values).sort(values, 1).T[np.arange(1, 4) * values.shape[1] // 4]


def chain_samples(
    domain: Domain, count: int, settings: Settings, key: jax.Array, kernel: Kernel, cases: Case
) -> tuple[Draws, Diagnostics]:
    """`count` draws for each case: those of the chains, end to end."""
    driver = partial(_chain_samples, domain, count, settings)
    return with_suited_kernel(driver, settings.num_chains, key, kernel, cases)


def _chain_samples(
    domain: Domain, count: int, settings: Settings, key: jax.Array, kernel: Kernel, cases: Case
) -> tuple[Draws, Diagnostics]:
    (chains, length, warmup, thin), shape = settings, cases.invalid.shape
    slots = workers_for((key, kernel, cases)).padded(length)
    shared = kernel, np.array([length, warmup, thin]), count / (chains * length)
    work = kernel.work("gibbs", chains * (warmup + thin * length))
    fixed, together = settings if kernel.is_wide else None, settings.cases_at_once(kernel, len(domain.names))
    job = Job(_one_case, domain, chains, slots, fixed)
    kept, diagnostics = _on_host(over_cases(job, shared, cases, shape, work, key=key, together=together))

    def end_to_end(x: AnyArray) -> AnyArray:
        each = -(-count // chains)
        return x[..., :each, :].reshape(*shape, chains * each, x.shape[-1])[..., :count, :]

    xp = namespace(diagnostics.has_draws)
    log_weights = xp.where(diagnostics.has_draws[..., None], xp.zeros(count, cases.log_likelihoods.dtype), -np.inf)
    draws = blanked(~diagnostics.has_draws, jax.tree.map(end_to_end, kept))
    return spoiled(diagnostics, draws._replace(log_weights=log_weights)), diagnostics


def _one_case(
    domain: Domain,
    chains: int,
    slots: int,
    fixed: Settings | None,
    key: jax.Array,
    shared: tuple[Kernel, AnyArray, AnyArray],
    case: Case,
) -> tuple[Draws | None, Diagnostics]:
    """A wide kernel's settings are `fixed` in its program. A CPU takes them as data, so others compile nothing."""
    kernel, numbers, share = shared
    settings = fixed or Settings(chains, *numbers)
    length = settings.length
    stream = ChainStream(key, kernel, case, None, domain, settings, slots=slots)

    def step(progress: _Progress) -> _Progress:
        half = progress.lengths[0] >= length // 2
        return stream.step(progress, chains * (length // 2 + half * (length - length // 2)), half)

    def sweeps_after_warmup(progress: _Progress) -> int:
        return int(progress.lengths.sum()) * int(settings.thin) + int(progress.phase)

    if not stream.is_traced:
        progress = stream.begin()
        with show_progress("Sweeps", int(settings.warmup) + int(length) * int(settings.thin)) as advance:
            while progress.lengths.sum() < length:
                before, progress = sweeps_after_warmup(progress), step(progress)
                advance(sweeps_after_warmup(progress) - before)
    elif fixed:
        middle = chains * (length // 2)
        halves = stream.steps_towards(0, middle), stream.steps_towards(middle, chains * length)
        progress = repeat(sum(half[0] for half in halves if half), lambda _, progress: step(progress), stream.begin())
    else:
        # The condition ignores impossible cases, or under `vmap` every sweep would copy all the draws.
        progress = while_loop(lambda progress: progress.lengths.sum() < length, step, stream.begin(), traced=True)
    return progress.kept, stream.diagnostics(progress, share)


def _run_group(
    domain: Domain, capacity: int, size: int, keep: bool, segment: _Segment, group: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array, Draws | None]:
    """For each of `size` chains: its last state, its visits and powers, and if they are to be kept, its draws."""
    key, kernel, case, state, quartiles, first, sweeps, phase, thin = segment
    members = jnp.minimum(group * size + jnp.arange(size, dtype=np.int32), state.shape[1] - 1)
    sweep, start = kernel.sweeper(key, case, state, members)

    def state_of(carry: Carry) -> jax.Array:
        return carry[0][: len(state)].astype(state.dtype)

    def record(index: jax.Array, held: tuple[Carry, jax.Array]) -> tuple[Carry, jax.Array]:
        carry = sweep(first + index, held[0])
        slot = jnp.maximum(phase + index, 0) // thin  # the last sweep to write a slot is the one that stays
        return carry, lax.dynamic_update_index_in_dim(held[1], state_of(carry), slot, 0)

    def record_each(carry: Carry, index: jax.Array) -> tuple[Carry, jax.Array]:
        carry = sweep(first + index, carry)
        return carry, state_of(carry)

    def tally(draw: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The cells `[variables, chains]` that a state is in, and its powers."""
        codes, values, *_ = kernel.split(draw)
        cells = codes + np.array(domain.offsets[:-1], np.int32)[:, None]
        if values is None:
            return cells, none[1]
        intervals = (values > quartiles[..., None]).sum(0) + 4 * jnp.arange(len(values))[:, None]
        cells, (origin, scale) = jnp.concatenate([cells, domain.offsets[-1] + intervals]), _unit(quartiles)
        return cells, jnp.stack([((values.T - origin) / scale) ** k for k in range(3)], 1)

    def add(slot: jax.Array, sums: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        cells, powers = tally(kept[slot])
        return sums[0].at[jnp.arange(size), cells].add(1, mode="promise_in_bounds"), sums[1] + powers

    columns, filled = len(domain.continuous), jnp.maximum(phase + sweeps, 0) // thin
    none = jnp.zeros((size, domain.offsets[-1] + 4 * columns), np.int32), jnp.zeros((size, 3, columns), quartiles.dtype)
    if kernel.is_wide:  # the loops have fixed lengths, and the sweeps beyond those asked for are dropped
        slots = jnp.arange(capacity, dtype=np.int32)
        states = lax.scan(record_each, varying(start), slots)[1]
        last, kept = states[sweeps - 1], states.at[(slots + 1) * thin - phase - 1].get(mode="clip")
        (cells, terms), counted = jax.vmap(tally)(kept), (slots < filled)[:, None, None]
        visits = none[0].at[jnp.arange(size), cells].add(counted.astype(np.int32), mode="promise_in_bounds")
        powers = jnp.where(counted[..., None], terms, 0).sum(0)
    else:
        blank = jnp.zeros((capacity, len(state), size), state.dtype)
        carry, kept = lax.fori_loop(np.int32(0), sweeps, record, varying((start, blank)))
        last, (visits, powers) = state_of(carry), lax.fori_loop(np.int32(0), filled, add, varying(none))
    draws = jax.tree.map(lambda x: x.transpose(2, 0, 1), kernel.split(kept)) if keep else None
    return last.T, visits, powers, draws


@cached_jit
def _tallied(
    targets: Targets, grid: jax.Array, is_first: jax.Array, values: jax.Array, draws: jax.Array
) -> tuple[jax.Array, Tally]:
    """The grid, and the tally of each chain's first `draws` in `values[chains, capacity, variables]`."""
    chains, slots = jnp.indices(values.shape[:2], np.int32).reshape(2, -1)
    counted, flat = slots < draws, values.reshape(len(slots), -1).T[targets.columns]

    def placed() -> jax.Array:
        return place_grid(pilot_of(flat, jnp.log(counted.astype(flat.dtype)), targets.bins), targets.bins)

    grid = lax.cond(is_first, lambda: varying(placed()), lambda: varying(grid))
    return grid, Tally.of_chains(grid, flat, counted, chains, min(len(values), MOST_GROUPS))


def _earliest(before: AnyArray, flags: AnyArray) -> AnyArray:
    """The first row of `flags[sweeps, variables]` with any set, unless `before` has. Later, NaN spreads to parents."""
    return namespace(before, flags).where(before.any(), before, flags[flags.any(1).argmax()])


def _unit(quartiles: AnyArray) -> tuple[AnyArray, AnyArray]:
    """An origin and a positive scale for the powers of each continuous variable."""
    low, median, high = quartiles
    xp = namespace(quartiles)
    return median, xp.where(high > low, high - low, xp.where(median == 0, 1, abs(median)))


def _stored(slot: AnyArray, kept: AnyArray, new: AnyArray) -> AnyArray:
    if is_traced(kept):
        return lax.dynamic_update_slice_in_dim(kept, new, slot, 1)
    kept[:, slot : slot + new.shape[1]] = new
    return kept


def _on_host(tree: Tree) -> Tree:
    return tree if has_tracers(tree) else jax.tree.map(np.asarray, tree)
