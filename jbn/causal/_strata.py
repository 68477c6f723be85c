"""From counts `[stratum, treatment, outcome]` to an effect, and how much of that the data supports."""

import math

import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace
from jbn._errors import FitWarning, IdentificationError, warn
from jbn._model.variables import Domain
from jbn.causal._logistic import separates_treatments

MAX_PRIOR_SHARE = 0.2
"""An estimate that takes more than this from its prior gets a warning."""
MAX_PRIOR_SHIFT = 0.1
"""So does a probability that the prior moves by more than this share of it, and by more than its standard error."""


def by_strata(method: str, counts: AnyArray, prior: AnyArray, known: Domain) -> tuple[AnyArray, AnyArray]:
    """Return P(outcome | do(treatment)), and for each treatment the share of it that comes from the prior."""
    amounts = counts + prior
    if is_traced(amounts):
        return adjusted_mean(method, amounts, given_the_rest(amounts)), _prior_share(method, counts, prior)
    if method != "no directed path" and (gaps := _gaps(amounts)).any():
        raise _no_overlap(method, counts, gaps, known)
    share = _prior_share(method, counts, prior)
    if influence := _prior_influence(method, counts, prior, share, known):
        needless = method == "no directed path" or not _gaps(counts).any()
        remedies = "Leave out the prior, since no stratum that has rows lacks a treatment."
        warn(f"{influence} {_emptiness(counts)}{remedies if needless else _remedies(counts, known)}", FitWarning)
    return adjusted_mean(method, amounts, given_the_rest(amounts)), share


def adjusted_mean(method: str, counts: AnyArray, responses: AnyArray) -> AnyArray:
    """Average `responses[stratum, treatment, ...]` by the formula of the method, with weights from the counts."""
    xp, cells = namespace(counts, responses), counts.sum(-1)
    if method == "no directed path":
        weights = cells[..., None] / cells.sum()
        return xp.broadcast_to((weights * xp.where(weights == 0, 0, responses)).sum((0, 1)), responses.shape[1:])
    responses = xp.where(cells.sum(1)[:, None, None] == 0, 0, responses)
    if method == "back door":
        return (given_the_rest(cells.sum(1))[:, None, None] * responses).sum(0)
    by_stratum = (given_the_rest(cells.sum(0))[:, None] * responses).sum(1)
    return (given_the_rest(cells.T)[..., None] * by_stratum).sum(1)


def given_the_rest(table: AnyArray) -> AnyArray:
    """Normalise the last axis. A row of zeros gives NaN, but not in a gradient."""
    xp, totals = namespace(table), table.sum(-1, keepdims=True)
    return xp.where(totals == 0, np.nan, table / xp.where(totals == 0, 1, totals))


def _prior_share(method: str, counts: AnyArray, prior: AnyArray) -> AnyArray:
    """Each cell's response is a mixture of its rows and its prior. Their shares are averaged as the responses are."""
    xp = namespace(counts, prior)
    parts = xp.stack([prior.sum(-1), counts.sum(-1)], -1)
    share = adjusted_mean(method, parts, given_the_rest(parts))[:, 0]
    # The front door also needs the distribution of the mediators under each treatment.
    return xp.maximum(share, given_the_rest(parts.sum(0))[:, 0]) if method == "front door" else share


def _prior_influence(method: str, counts: Host, prior: Host, share: Host, known: Domain) -> str:
    """Say how the prior decides the estimate, or nothing if it does not.

    A small share is not enough: a prior mean of one half, with a share of 0.1, doubles a risk of 0.05.
    """
    if not prior.any():
        return ""

    def label(axis: int, code: int) -> str:
        return f"{known.variables[axis]}={known.states[axis][code]}"

    if share.max() > MAX_PRIOR_SHARE:
        treatment = label(-2, int(share.argmax()))
        return f"{share.max():.0%} of the estimate for {treatment} comes from the prior, and not from the data."
    estimate = adjusted_mean(method, counts + prior, given_the_rest(counts + prior))
    # Without the prior, the cells that have rows stand for those that have none.
    plain = given_the_rest(adjusted_mean(method, counts, np.nan_to_num(given_the_rest(counts))))
    rows = counts.sum() if method == "no directed path" else counts.sum((0, 2))[:, None]
    shift, larger = abs(estimate - plain), np.maximum(estimate, plain)
    moved = (shift > MAX_PRIOR_SHIFT * larger) & (rows * shift**2 > larger * (1 - larger))
    if not moved.any():
        return ""
    t, y = divmod(int(np.where(moved, shift, 0).argmax()), moved.shape[1])
    return (
        f"The prior moves P({label(-1, y)} | do({label(-2, t)})) to {estimate[t, y]:.3g}, "
        f"from {plain[t, y]:.3g} in the data alone."
    )


def _gaps(counts: Host) -> Host:
    """`[stratum, treatment]`: the treatments that a stratum lacks, although it has rows."""
    cells = counts.sum(-1)
    gaps: Host = cells.any(1, keepdims=True) & (cells == 0)
    return gaps


def _emptiness(counts: Host) -> str:
    cells = counts.sum(-1)
    empty, partial = (~cells.any(1)).sum(), (cells.any(1) & ~cells.all(1)).sum()
    if len(cells) == 1:
        return ""
    return f"Of the {len(cells):,} strata, {empty:,} are empty, and {partial:,} more lack some treatment. "


def _remedies(counts: Host, known: Domain) -> str:
    if len(counts) == 1 or not counts.sum((0, 2)).all():
        return "Only more rows with that treatment can show its effect."
    fewer = "Merge states of the adjusted variables, as with fewer bins"
    if not separates_treatments(counts, known.sizes[:-2]):
        return f"The adjusted variables determine the treatment. {fewer}, if that still blocks the confounding."
    return f"{fewer}, or pass outcome_model='logistic' and no prior, which pools the strata."


def _no_overlap(method: str, counts: Host, gaps: Host, known: Domain) -> IdentificationError:
    codes = np.unravel_index(gaps.argmax(), known.sizes[:-1])
    cell = ", ".join(f"{known.variables[v]}={known.states[v][code]}" for v, code in enumerate(codes))
    # One row's worth in all: a count in every cell would add strata that the data does not have.
    weak = np.full(counts.shape, 1 / math.prod(counts.shape))
    share = _prior_share(method, counts, weak)
    fill = f" Or fill the gaps with prior=jbn.BDeu(1.0), which would make up {share.max():.0%} of the estimate."
    decides = _prior_influence(method, counts, weak, share, known)
    return IdentificationError(
        f"No row has {cell}, so the data does not show what that treatment does there. "
        f"{_emptiness(counts)}{_remedies(counts, known)}{'' if decides else fill}"
    )
