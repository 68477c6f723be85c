"""The adjustment formulas on `counts[stratum, treatment, outcome]`, with checks of positivity and of the prior.

A stratum is a configuration of the adjusted variables.
"""

import math

import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace
from jbn._errors import FitWarning, IdentificationError, warn
from jbn._model.variables import Domain
from jbn.causal._logistic import identifies_treatments

MAX_PRIOR_SHARE = 0.2
"""A warning is given if the prior's weight in an estimate exceeds this."""
MAX_PRIOR_SHIFT = 0.1
"""It is also given if the prior shifts a probability by over this share of it, and by over its standard error."""


def by_strata(method: str, counts: AnyArray, prior: AnyArray, domain: Domain) -> tuple[AnyArray, AnyArray]:
    """Return P(outcome | do(treatment)), and the prior's weight in it for each treatment."""
    smoothed = counts + prior
    if is_traced(smoothed):
        return adjusted_mean(method, smoothed, normalized_rows(smoothed)), _prior_share(method, counts, prior)
    if method != "no directed path" and (gaps := _empty_cells(smoothed)).any():
        raise _positivity_error(method, counts, gaps, domain)
    share = _prior_share(method, counts, prior)
    if influence := _prior_influence(method, counts, prior, share, domain):
        needless = method == "no directed path" or not _empty_cells(counts).any()
        remedies = "Leave out the prior, since no stratum that has rows lacks a treatment."
        warn(f"{influence} {_describe_strata(counts)}{remedies if needless else _remedies(counts, domain)}", FitWarning)
    return adjusted_mean(method, smoothed, normalized_rows(smoothed)), share


def adjusted_mean(method: str, counts: AnyArray, responses: AnyArray) -> AnyArray:
    """Average `responses[z, t, ...]`, such as P(y | z, t), over the strata z. The weights come from the counts.

    - back door: sum_z P(z) responses[z, t]
    - front door: sum_z P(z | t) sum_t' P(t') responses[z, t']
    - no directed path: the overall mean, for every t
    """
    xp, cells = namespace(counts, responses), counts.sum(-1)
    if method == "no directed path":
        weights = cells[..., None] / cells.sum()
        return xp.broadcast_to((weights * xp.where(weights == 0, 0, responses)).sum((0, 1)), responses.shape[1:])
    responses = xp.where(cells.sum(1)[:, None, None] == 0, 0, responses)
    if method == "back door":
        return (normalized_rows(cells.sum(1))[:, None, None] * responses).sum(0)
    by_stratum = (normalized_rows(cells.sum(0))[:, None] * responses).sum(1)
    return (normalized_rows(cells.T)[..., None] * by_stratum).sum(1)


def normalized_rows(table: AnyArray) -> AnyArray:
    """Normalise the last axis. A row of zeros gives NaN, but does not make a gradient NaN."""
    xp, totals = namespace(table), table.sum(-1, keepdims=True)
    return xp.where(totals == 0, np.nan, table / xp.where(totals == 0, 1, totals))


def _prior_share(method: str, counts: AnyArray, prior: AnyArray) -> AnyArray:
    """For each treatment, the prior's weight alpha / (alpha + n) in each stratum, averaged over the strata."""
    xp = namespace(counts, prior)
    parts = xp.stack([prior.sum(-1), counts.sum(-1)], -1)
    share = adjusted_mean(method, parts, normalized_rows(parts))[:, 0]
    # The front door also needs the distribution of the mediators under each treatment.
    return xp.maximum(share, normalized_rows(parts.sum(0))[:, 0]) if method == "front door" else share


def _prior_influence(method: str, counts: Host, prior: Host, share: Host, domain: Domain) -> str:
    """Describe how the prior dominates the estimate, or return "" if it does not.

    A small weight does not rule that out: a prior mean of 0.5 with a weight of 0.1 doubles a risk of 0.05.
    """
    if not prior.any():
        return ""

    def label(axis: int, code: int) -> str:
        return f"{domain.variables[axis]}={domain.states[axis][code]}"

    if share.max() > MAX_PRIOR_SHARE:
        treatment = label(-2, int(share.argmax()))
        return f"{share.max():.0%} of the estimate for {treatment} comes from the prior, and not from the data."
    estimate = adjusted_mean(method, counts + prior, normalized_rows(counts + prior))
    # The estimate without the prior is renormalised over the cells that have rows.
    unsmoothed = normalized_rows(adjusted_mean(method, counts, np.nan_to_num(normalized_rows(counts))))
    rows = counts.sum() if method == "no directed path" else counts.sum((0, 2))[:, None]
    shift, larger = abs(estimate - unsmoothed), np.maximum(estimate, unsmoothed)
    moved = (shift > MAX_PRIOR_SHIFT * larger) & (rows * shift**2 > larger * (1 - larger))
    if not moved.any():
        return ""
    t, y = divmod(int(np.where(moved, shift, 0).argmax()), moved.shape[1])
    return (
        f"The prior moves P({label(-1, y)} | do({label(-2, t)})) to {estimate[t, y]:.3g}, "
        f"from {unsmoothed[t, y]:.3g} in the data alone."
    )


def _empty_cells(counts: Host) -> Host:
    """`[stratum, treatment]`: the violations of positivity, where a stratum has rows but none with that treatment."""
    cells = counts.sum(-1)
    gaps: Host = cells.any(1, keepdims=True) & (cells == 0)
    return gaps


def _describe_strata(counts: Host) -> str:
    cells = counts.sum(-1)
    empty, partial = (~cells.any(1)).sum(), (cells.any(1) & ~cells.all(1)).sum()
    if len(cells) == 1:
        return ""
    return f"Of the {len(cells):,} strata, {empty:,} are empty, and {partial:,} more lack some treatment. "


def _remedies(counts: Host, domain: Domain) -> str:
    if len(counts) == 1 or not counts.sum((0, 2)).all():
        return "Only more rows with that treatment can show its effect."
    fewer = "Merge states of the adjusted variables, as with fewer bins"
    if not identifies_treatments(counts, domain.sizes[:-2]):
        return f"The adjusted variables determine the treatment. {fewer}, if that still blocks the confounding."
    return f"{fewer}, or pass outcome_model='logistic' and no prior, which pools the strata."


def _positivity_error(method: str, counts: Host, gaps: Host, domain: Domain) -> IdentificationError:
    codes = np.unravel_index(gaps.argmax(), domain.sizes[:-1])
    cell = ", ".join(f"{domain.variables[v]}={domain.states[v][code]}" for v, code in enumerate(codes))
    # The advice is BDeu(1), since a whole count in every cell would give weight to strata that the data does not have.
    weak = np.full(counts.shape, 1 / math.prod(counts.shape))
    share = _prior_share(method, counts, weak)
    fill = f" Or fill the gaps with prior=jbn.BDeu(1.0), which would make up {share.max():.0%} of the estimate."
    influence = _prior_influence(method, counts, weak, share, domain)
    return IdentificationError(
        f"No row has {cell}, so the data does not show what that treatment does there. "
        f"{_describe_strata(counts)}{_remedies(counts, domain)}{'' if influence else fill}"
    )
