"""Whether the draws can support their standard errors, which is what `ok` reports.

The limits come from the coverage of 95% intervals on the reference networks: see `benchmarks/coverage.py`.
"""

from typing import NamedTuple

import numpy as np

from jbn._arrays import AnyArray, namespace, nan_if
from jbn._sampling.sums import Sums

MAX_R_HAT = 1.1
"""Above this, chains count as disagreeing."""
MIN_EXACT_DRAWS = 10
"""The fewest independent draws from the posterior itself."""
MIN_STARTS = 8
"""With fewer independent starts, chains could agree only because they began together."""
MIN_EVEN_ESS = 50
"""The least effective sample size of Gibbs chains, and of draws whose weights are nearly even."""
MIN_ESS = 150
"""The least effective sample size of draws whose weights are not."""
MIN_VARIANCE_ESS = 10
"""The least effective sample size of the squared weights, from which the standard errors are estimated."""
MIN_UNBOUNDED_ESS = 2_000
"""The least effective sample size where the tables allow a weight that would outweigh the standard error."""

_CONSTANT = 0.999
"""Weights count as constant if their effective sample size is this share of their number."""
_UNSEEN_SHARE = 0.01
_EXPECTED_VISITS = 10


class Diagnostics(NamedTuple):
    """What a driver reports beside its draws or its estimates. A field with no description is that of `Samples`."""

    ess: AnyArray
    ok: AnyArray
    log_evidence: AnyArray
    log_evidence_error: AnyArray
    has_draws: AnyArray
    """Whether any draw has a positive weight."""
    acceptance_rate: AnyArray = None
    r_hat: AnyArray = None
    few_starts: AnyArray = None
    """Whether the chains started from too few states for R-hat to show a trap."""
    least_log_likelihood: AnyArray = None
    """The least of any state that a chain visited."""
    values: AnyArray = None
    """`[some draws, continuous variables]`, to check that the dtype resolves them."""
    non_finite: AnyArray = None
    """For each continuous variable, whether it is NaN or infinite in a draw that has weight."""

    def with_non_finite(self, non_finite: AnyArray) -> "Diagnostics":
        """Such a draw spoils its case."""
        if non_finite is None:
            return self
        is_lost = non_finite.any(-1)
        return self._replace(
            ess=nan_if(is_lost, self.ess),
            ok=self.ok & ~is_lost,
            log_evidence=nan_if(is_lost, self.log_evidence),
            log_evidence_error=nan_if(is_lost, self.log_evidence_error),
            r_hat=None if self.r_hat is None else nan_if(is_lost[..., None], self.r_hat),
            non_finite=non_finite,
        )


def weights_suffice(sums: Sums, count: AnyArray, log_bound: AnyArray = None) -> AnyArray:
    """Whether so many weighted draws support their standard errors. No weight can exceed `exp(log_bound)`.

    The errors know nothing of a rare cause of the evidence that has not been drawn. So more is asked where the tables
    allow a weight above the root of the sum of the squares, which bounds the error of the total. And weights that are
    all the same, whose error is zero, are not believed if the tables allow one that would move the estimate.
    """
    xp = namespace(*sums, count, log_bound)
    even = sums.variance_ess >= xp.maximum(count / 2, MIN_EVEN_ESS)
    enough = even | ((sums.ess >= MIN_ESS) & (sums.variance_ess >= MIN_VARIANCE_ESS))
    if log_bound is None:
        return enough
    log_excess = log_bound - sums.log_unit
    bounded = 2 * log_excess <= xp.log(sums.totals[..., 1])
    matters = log_excess > xp.log(xp.maximum(_UNSEEN_SHARE * count, 2))
    return enough & (bounded | (sums.ess >= MIN_UNBOUNDED_ESS)) & ~(matters & (sums.ess >= _CONSTANT * count))


def split_r_hat(means: AnyArray, variances: AnyArray, lengths: AnyArray) -> AnyArray:
    """From the moments `[2, chains, quantities]` of each half of each chain. It is 1 for a constant."""
    xp, between, within = namespace(means, lengths), means.var((0, 1), ddof=1), variances.mean((0, 1))
    return xp.where(between + within > 0, xp.sqrt((1 - 1 / lengths.mean()) * (1 + between / within)), 1)


def chain_diagnostics(halves: AnyArray, lengths: AnyArray, lower_bounds: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return each cell's split R-hat, and the smallest effective sample size of any cell.

    `halves` is `float[2, chains, cells]`, the visits of each half of each chain, and `lengths` is `float[2]`.
    A cell that no chain visits, although by the lower bound on its probability they should have, has an infinite
    R-hat: the chains are all trapped on the same side.
    """
    xp, chains = namespace(halves, lengths, lower_bounds), halves.shape[1]
    unvisited, misses = ~halves.any((0, 1)), lengths[:, None, None] - halves
    # A cell and its complement have the same diagnostics, and the rarer of them is the one that rounding spares.
    rarer = xp.where(halves.sum((0, 1)) < misses.sum((0, 1)), halves, misses)
    r_hat = split_r_hat(rarer / lengths[:, None, None], halves * misses / lengths[:, None, None] ** 2, lengths)
    by_chain, draws = rarer.sum(0) / lengths.sum(), chains * lengths.sum()
    p, variance = by_chain.mean(0), by_chain.var(0, ddof=1) / chains
    ess = xp.minimum(xp.where(p > 0, p * (1 - p) / variance, draws).min(), draws)
    r_hat = xp.where(unvisited & (lower_bounds * ess > _EXPECTED_VISITS), np.inf, r_hat)
    return r_hat, xp.where(xp.isinf(r_hat).any(), 0, ess)


def shortfall(ess: float, count: int) -> str:
    """Say why `weights_suffice` is false."""
    if ess >= max(_CONSTANT * count, MIN_EVEN_ESS):
        return "every draw has the same weight, although the tables allow a far larger one: a rare cause may be missing"
    if ess < MIN_ESS:
        return f"the effective sample size is only {np.floor(ess):,.0f} of {count:,}"
    return f"the weights have a heavy tail, for which an effective sample size of {ess:,.0f} is too small"
