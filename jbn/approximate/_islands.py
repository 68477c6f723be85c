"""Independent runs of a sampler. Their spread gives standard errors and a lower bound on the total."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from jbn._arrays import Host
from jbn._engine.plan import Scope
from jbn.approximate._steps import Population

NUM_ISLANDS = 32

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

    @staticmethod
    def of(summaries: Iterable[tuple[float, Host, int]]) -> "Islands":
        log_totals, frequencies, counts = map(np.array, zip(*summaries, strict=True))
        return Islands(log_totals, frequencies, int(counts.sum()))

    @property
    def is_empty(self) -> bool:
        return bool(self.log_totals.max() == -np.inf)

    @property
    def _are_resolved(self) -> bool:
        return bool(abs(self.log_totals.max()) < _MAX_LOG)

    @property
    def log_total(self) -> float:
        return float(logsumexp(self.log_totals) - math.log(NUM_ISLANDS))

    @property
    def log_total_error(self) -> float:
        return float(softmax(self.log_totals).std(ddof=1) * math.sqrt(NUM_ISLANDS))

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

    def lower_bound(self, failure_probability: float) -> float:
        """A bound that fails with `failure_probability` at most, however the estimates are distributed.

        Stake a share of one's wealth on each estimate in turn, at odds that are fair if the total is m. If the total
        is m or less, Markov's inequality limits the chance of getting rich. The bound is the largest m that this
        rules out.
        """

        def surplus(log_m: float) -> float:
            with np.errstate(divide="ignore"):
                gains = np.logaddexp(np.log1p(-_STAKES), np.log(_STAKES) + self.log_totals[:, None] - log_m)
            return float(logsumexp(gains.sum(0)) + math.log(failure_probability / len(_STAKES)))

        if not self._are_resolved:
            return -math.inf
        peak = float(self.log_totals.max())
        return peak + float(brentq(lambda gap: surplus(peak + gap), -40, 0))


def summary(population: Population, targets: Scope, sizes: Sequence[int]) -> tuple[float, Host, int]:
    """What is kept of one island: its estimate, its frequencies and its number of particles."""
    states, log_weights = population
    is_empty = log_weights.max() == -np.inf
    weights = np.zeros(len(log_weights)) if is_empty else softmax(log_weights)
    frequencies = np.concatenate([np.zeros(0), *(np.bincount(states[v], weights, sizes[v]) for v in targets)])
    return -math.inf if is_empty else float(logsumexp(log_weights)), frequencies, len(weights)
