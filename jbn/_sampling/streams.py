"""Samplers as streams: each step draws a bounded chunk, and keeps only its sums.

The sums of a concrete run are held on the host, in 64 bits. A traced run does the same steps inside its loops.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._sampling import tally
from jbn._sampling.ancestral import draw, tile_size
from jbn._sampling.chains import Chains, in_groups, visits_of
from jbn._sampling.gibbs_sampling import Run
from jbn._sampling.proposals import WEIGHTED, Case, Independent, Model, proposal_for
from jbn._sampling.rejection import Stretch, accept, sound, stretches
from jbn._sampling.reliability import MIN_EXACT_DRAWS, chains_suffice, weights_suffice
from jbn._sampling.schedule import Schedule
from jbn._sampling.spreading import CHUNK_DRAWS, Job, spread, varying
from jbn._sampling.starts import search_for_starts, start_chains

_GIBBS_UPDATES = 2**22
"""In a chunk, which then takes a fraction of a second."""


class Summary(NamedTuple):
    """What a stream has found. `probabilities` and `variances` are for the states of the targets."""

    probabilities: AnyArray
    variances: AnyArray
    ess: AnyArray
    ok: AnyArray
    log_evidence: AnyArray
    log_evidence_error: AnyArray
    acceptance_rate: AnyArray = None
    r_hat: AnyArray = None
    few_starts: AnyArray = None


class Progress(NamedTuple):
    """`count` samples have been counted in `chunks` chunks. What else is `held` is the stream's own affair."""

    count: AnyArray
    chunks: AnyArray
    exhausted: AnyArray
    held: Any


def _widen(tree: Any) -> Any:
    def widen(x: AnyArray) -> AnyArray:
        return x if is_traced(x) else np.asarray(x, np.float64 if x.dtype.kind == "f" else np.int64)

    return jax.tree.map(widen, tree)


@dataclass
class IndependentStream:
    key: jax.Array
    method: Independent
    model: Model
    case: Case
    targets: AnyArray
    """`[2, targets]`: each one's variable, and its first cell."""
    num_cells: int
    dtype: np.dtype[Any]
    max_proposals: int

    def begin(self) -> Progress:
        self._proposal = proposal_for(self.method, self.model, self.case)
        sums = tally.Weights.none(self.num_cells, self.model.entries.dtype)
        usable = (self._proposal.log_scale > -np.inf) & ~jnp.isnan(self.case.log_likelihoods).any()
        return Progress(0, 0, ~usable, (sums, 0))

    def new_round(self, progress: Progress) -> Progress:
        return progress

    def step(self, progress: Progress, goal: AnyArray) -> Progress:
        """Run a chunk on each worker, and add their sums in order, so that the number of workers changes nothing."""
        (sums, trials), xp = progress.held, namespace(progress.count, goal)
        rejects, wanted = self.method == "rejection_sampling", goal - progress.count
        allowed = self.max_proposals - trials if rejects else wanted
        ahead = stretches(self._proposal, progress.chunks, (progress.count + 1) / (trials + 1), wanted, allowed)
        shared, width = (self.key, self._proposal, self.targets), len(ahead.number)
        job = Job(_chunk, rejects, self.num_cells, self.dtype)
        new, counts, tried = _widen(spread(job, shared, ahead, CHUNK_DRAWS, (width,)))
        taken = (tried > 0) & (sound(counts, wanted) if rejects else True)
        new = new._replace(log_unit=xp.where(taken, new.log_unit, -np.inf))
        for i in range(width):
            sums = sums.plus(tally.Weights(*(x[i] for x in new)))
        count, chunks, trials = (
            old + (taken * x).sum() for old, x in ((progress.count, counts), (progress.chunks, 1), (trials, tried))
        )
        return Progress(count, chunks, trials >= self.max_proposals, (sums, trials))

    def summary(self, progress: Progress) -> Summary:
        sums, trials = progress.held
        log_scale, xp = _widen(self._proposal.log_scale), namespace(*sums)
        log_mean, error = sums.log_mean(xp.maximum(trials, 1))
        if self.method == "posterior_sampling":
            log_mean, error = xp.zeros_like(log_mean), xp.zeros_like(error)
        rate = xp.divide(progress.count, trials) if self.method == "rejection_sampling" else None
        p, variances = sums.estimate()
        if self.method in WEIGHTED:
            ok = weights_suffice(sums, trials, _widen(self._proposal.log_bound))
        else:
            ok = (sums.ess > 0) & (progress.count >= MIN_EXACT_DRAWS)
        return Summary(p, variances, sums.ess, ok, log_mean + log_scale, error, rate)


def _chunk(rejects: bool, num_cells: int, dtype: Any, shared: Any, stretch: Stretch) -> Any:
    """The sums of a stretch, how many draws they count, and how many were proposed."""
    (key, proposal, targets), (_, wanted, allowed) = shared, stretch
    size, real = tile_size(len(proposal.layout.steps)), proposal.log_scale.dtype

    def add_tile(carry: tuple[tally.Weights, jax.Array, jax.Array]) -> Any:
        sums, count, tried = carry
        drawing, accepting = stretch.keys(key, proposal, tried)
        codes, log_weights = draw(drawing, proposal, size, dtype)
        if rejects:
            assert log_weights is not None
            counted, looked_at = accept(accepting, log_weights, wanted - count, allowed - tried)
        else:
            looked_at = jnp.minimum(allowed - tried, size)
            counted = jnp.arange(size) < looked_at
        log_weights = jnp.where(
            counted, jnp.zeros((), real) if rejects or log_weights is None else log_weights, -jnp.inf
        )
        new = tally.Weights.of(codes[targets[0]] + targets[1][:, None], log_weights, num_cells)
        return sums.plus(new), count + counted.sum(dtype=np.int32), tried + looked_at

    start = tally.Weights.none(num_cells, real), jnp.int32(0), jnp.int32(0)
    return lax.while_loop(lambda carry: (carry[1] < wanted) & (carry[2] < allowed), add_tile, varying(start))


@dataclass
class GibbsStream:
    """The draws of the latest round are the second half of each chain."""

    key: jax.Array
    schedule: Schedule
    model: Model
    case: Case
    states: AnyArray
    """The states of the targets, among those of all variables."""
    sizes: tuple[int, ...]
    dtype: np.dtype[Any]
    run: Run

    def begin(self) -> Progress:
        starting, self._running = jax.random.split(self.key)
        self._start = start_chains(starting, self.model, self.case, self.run.chains, self.dtype)
        if not is_traced(self._start.scarce) and self._start.scarce:
            self._start = search_for_starts(starting, self.schedule, self.model, self.case, self._start)
        halves = np.zeros((2, self.run.chains, sum(self.sizes)), np.int32)
        return Progress(0, 0, ~self._start.found, (self._start.codes, halves, np.zeros(2, np.int32), self.run.warmup))

    def new_round(self, progress: Progress) -> Progress:
        codes, halves, lengths, warmup = progress.held
        halves, lengths = (namespace(x).stack([x[0] + x[1], 0 * x[1]]) for x in (halves, lengths))
        return progress._replace(held=(codes, halves, lengths, warmup))

    def step(self, progress: Progress, goal: AnyArray) -> Progress:
        (codes, halves, lengths, warmup), xp = progress.held, namespace(progress.count, goal)
        capacity = max(_GIBBS_UPDATES // codes.size, 1)
        discarded = xp.minimum(warmup, capacity)
        draws = xp.where(warmup > 0, 0, xp.minimum(-((progress.count - goal) // self.run.chains), capacity))
        steps = xp.asarray(discarded, np.int32), np.int32(self.run.thin), xp.asarray(draws, np.int32)
        key = jax.random.fold_in(self._running, progress.chunks)
        chains = Chains(key, self.schedule, self.model, self.case, codes, steps)
        last, visits = in_groups(Job(_last_and_visits), chains, capacity)
        second = np.array([0, 1], np.int32)
        held = last.T, halves + second[:, None, None] * _widen(visits), lengths + second * draws, warmup - discarded
        return Progress(progress.count + draws * self.run.chains, progress.chunks + 1, progress.exhausted, held)

    def summary(self, progress: Progress) -> Summary:
        _, halves, lengths, _ = progress.held
        xp = namespace(halves)
        halves, lengths = (x.astype(self.model.entries.dtype if is_traced(x) else float) for x in (halves, lengths))
        by_state, ess = tally.chain_diagnostics(halves, lengths, _widen(self._start.least))
        p, variances = tally.chain_estimate(halves.sum(0)[:, self.states], xp.full(self.run.chains, lengths.sum()))
        r_hat = tally.largest_in_groups(by_state, self.sizes)
        variances = variances * tally.student_factor(self.run.chains) ** 2
        scarce, nan = xp.asarray(self._start.scarce & self._start.found), xp.full((), np.nan)
        ok = chains_suffice(r_hat, ess) & ~scarce
        return Summary(p, variances, xp.nan_to_num(ess), ok, nan, nan, None, r_hat, scarce)


def _last_and_visits(chains: Chains, kept: jax.Array) -> tuple[jax.Array, jax.Array]:
    draws = chains.steps[-1]
    return kept[jnp.maximum(draws - 1, 0)].T, visits_of(chains.model, kept, jnp.stack([0 * draws, draws]))
