"""Independent runs of sequential Monte Carlo. Their spread gives standard errors and a lower bound on the total."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from jbn._arrays import Host
from jbn._engine.plan import Scope
from jbn._progress import progress
from jbn._runtime import map_chunks, num_threads
from jbn.approximate._particles import Descent

FAILURE_PROBABILITY = 1e-9

_NUM_ISLANDS = 32
_LEAST_PARTICLES, _MOST_PARTICLES = 2**9, 2**14
_MAX_WORK = 8 * 10**9
"""In the units of `Descent.work`. It is about 20 seconds of one core."""
_LEAST_AGREEING = 8
"""If the estimates of the total differ so much that fewer islands carry it, their spread says little."""
_MAX_LOG = 1e11
"""Log weights that are larger than this have too few digits left for the tables."""
_STAKES = np.array([1, 0.9, 0.6, 0.3, 0.1])


class Islands(NamedTuple):
    log_totals: Host
    """Each island's estimate, which is unbiased before the logarithm."""
    frequencies: Host
    """`[islands, states of the targets]`."""
    num_samples: int

    @property
    def is_empty(self) -> bool:
        return bool(self.log_totals.max() == -np.inf)

    @property
    def _are_resolved(self) -> bool:
        return bool(abs(self.log_totals.max()) < _MAX_LOG)

    @property
    def log_total(self) -> float:
        return float(logsumexp(self.log_totals) - math.log(_NUM_ISLANDS))

    @property
    def log_total_error(self) -> float:
        return float(softmax(self.log_totals).std(ddof=1) * math.sqrt(_NUM_ISLANDS))

    @property
    def agree(self) -> bool:
        return self._are_resolved and bool(np.square(softmax(self.log_totals)).sum() <= 1 / _LEAST_AGREEING)

    def posterior(self) -> tuple[Host, Host, float]:
        """The probabilities, their standard errors, and how many independent draws would give such errors."""
        shares = softmax(self.log_totals)
        mean = shares @ self.frequencies
        variance = np.square(shares) @ np.square(self.frequencies - mean) / max(1 - shares @ shares, 1e-12)
        count = (mean * (1 - mean)).sum() / variance.sum() if variance.sum() > 0 else math.inf
        ess = float(np.clip(count, 1, self.num_samples))
        # A state that was seldom or never drawn has more error than the islands show.
        return mean, np.minimum(np.sqrt(variance + ess**-2), 0.5), ess

    def lower_bound(self) -> float:
        """A bound that fails with `FAILURE_PROBABILITY` at most, however the estimates are distributed.

        Stake a share of one's wealth on each estimate in turn, at odds that are fair if the total is m. If the total
        is m or less, Markov's inequality limits the chance of getting rich. The bound is the largest m that this
        rules out.
        """

        def surplus(log_m: float) -> float:
            with np.errstate(divide="ignore"):
                gains = np.logaddexp(np.log1p(-_STAKES), np.log(_STAKES) + self.log_totals[:, None] - log_m)
            return float(logsumexp(gains.sum(0)) + math.log(FAILURE_PROBABILITY / len(_STAKES)))

        if not self._are_resolved:
            return -math.inf
        peak = float(self.log_totals.max())
        return peak + float(brentq(lambda gap: surplus(peak + gap), -40, 0))


def run_islands(descent: Descent, seed: list[int], budget: int, effort: float, targets: Scope = ()) -> Islands:
    """The islands have as many particles as two of them at a time have room for, up to a limit on their work."""
    sizes, fitting = descent.sizes, budget // (2 * descent.particle_bytes)
    most = effort * min(_MOST_PARTICLES, _MAX_WORK // (_NUM_ISLANDS * max(descent.work, 1)))
    count = int(max(min(fitting, most), _LEAST_PARTICLES))

    def island(generator: np.random.Generator) -> tuple[float, Host]:
        states, log_weights = descent.sample(generator, count)
        advance(1)
        if log_weights.max() == -np.inf:
            return -math.inf, np.zeros(sum(sizes[v] for v in targets))
        weights = softmax(log_weights)
        frequencies = [np.bincount(states[v], weights, sizes[v]) for v in targets]
        return float(logsumexp(log_weights)), np.concatenate([np.zeros(0), *frequencies])

    threads = num_threads(budget, count * descent.particle_bytes, compiled=False)
    with progress("Sampling", _NUM_ISLANDS) as advance:
        results = map_chunks(island, np.random.default_rng(seed).spawn(_NUM_ISLANDS), threads)
    log_totals, frequencies = map(np.array, zip(*results, strict=True))
    return Islands(log_totals, frequencies, count * _NUM_ISLANDS)
