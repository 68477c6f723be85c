"""Joining the predictions of several networks, and pairing them with the target's own column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jbn._arrays import Host
from jbn._errors import EvidenceError, FitWarning, ModelError, listing, warn
from jbn._model.variables import Matcher, as_number, mixed_domain, pooled_labels, spellings
from jbn._prediction.predicting import TargetPosterior, is_numeric
from jbn._prediction.reading import Reading, counted, read, warn_of_impossible
from jbn._prediction.scores import Outcomes
from jbn._prediction.tables import RawTable


def joined(parts: Sequence[TargetPosterior], order: Host, level: float) -> TargetPosterior:
    """One posterior from those of several networks, whose states may differ. A pool is shared among its labels."""
    is_alike = len({part.states for part in parts}) == 1
    if any(part.summary is not None for part in parts) and not is_alike:
        summary = np.concatenate([_summary(part, level) for part in parts])[order]
        return TargetPosterior((), np.empty((len(order), 0)), summary)
    if not is_alike and any(Matcher(part.states).bins for part in parts):
        raise ModelError(
            "The learner cut the target into different bins in different folds, so their probabilities cannot be "
            "compared. Cut it before the cross-validation, or leave it continuous."
        )
    labels = [[pooled_labels(state) or (state,) for state in part.states] for part in parts]
    longest = sorted(labels, key=lambda groups: -sum(map(len, groups)))
    classes = list(dict.fromkeys(label for groups in longest for group in groups for label in group))
    places, blocks = {label: place for place, label in enumerate(classes)}, []
    for part, groups in zip(parts, labels, strict=True):
        blocks.append(block := np.zeros((len(part.probabilities), len(classes))))
        for shares, group in zip(part.probabilities.T, groups, strict=True):
            block[:, [places[label] for label in group]] += shares[:, None] / len(group)
        block[part.impossible] = np.nan
    summaries = [part.summary for part in parts if part.summary is not None]
    whole = np.concatenate(summaries)[order] if summaries else None
    return TargetPosterior(tuple(classes), np.concatenate(blocks)[order], whole)


def _summary(part: TargetPosterior, level: float) -> Host:
    """A learner may take a target of few distinct numbers for labels in some folds, and for a measurement in others."""
    if part.summary is not None:
        return part.summary
    if np.isnan(values := np.array([*map(as_number, part.states)], np.float64)).any():
        raise ModelError(f"The target is numeric in some folds, but has the states {listing(part.states)} in another.")
    order = values.argsort()
    totals = part.probabilities[:, order].cumsum(1)
    ends = [values[order][(totals[:, :-1] < share).sum(1)] for share in ((1 - level) / 2, (1 + level) / 2)]
    return np.where(part.impossible[:, None], np.nan, np.stack([part.probabilities @ values, *ends], 1))


def against_column(
    table: RawTable, column: Any, target: object, posterior: TargetPosterior, *, is_held_out: bool = True
) -> tuple[Reading, TargetPosterior]:
    """Read the target's column alone.

    A label that no network has is a class of probability zero if the networks were learned from this very column.
    Otherwise it is more likely a misspelling, and its rows are not scored.
    """
    name = spellings(target)[0]
    alone = replace(table, headers=[name], columns=[column])
    reading = read(mixed_domain({name: posterior.states or None}), alone)
    if is_numeric(posterior, reading.columns[0]):
        return read(mixed_domain({name: None}), alone), posterior
    strange = reading.columns[0].cells(reading.unseen(0)) if is_held_out else []
    if (
        not (more := tuple(dict.fromkeys(spellings(cell)[0].strip() for cell in strange)))
        or Matcher(posterior.states).bins
    ):
        return reading, posterior
    zeros = np.where(posterior.impossible[:, None], np.nan, np.zeros(len(more)))
    wider = TargetPosterior(posterior.states + more, np.hstack([posterior.probabilities, zeros]), None)
    return read(mixed_domain({name: wider.states}), alone), wider


def scored_rows(reading: Reading, posterior: TargetPosterior, target: object) -> tuple[Host, Outcomes | None]:
    """Mark the rows that have a target and a prediction. A numeric target has no `Outcomes`."""
    if (unseen := reading.unseen(0)).any():
        warn(
            f"{target!r} cannot take {listing(reading.columns[0].cells(unseen), 5)}, so the scores leave out "
            f"{counted(int(unseen.sum()))}."
        )
    warn_of_impossible(np.flatnonzero(posterior.impossible), "There is no prediction there, and no score.")
    if not (is_scored := ~reading.unobserved(0) & ~posterior.impossible).any():
        raise EvidenceError(f"No row has both a value of {target!r} and a prediction, so there is nothing to score.")
    if is_numeric(posterior, reading.columns[0]):
        return is_scored, None
    codes = reading.cases.codes[is_scored, 0].astype(np.intp)
    return is_scored, Outcomes(str(target), posterior.states, codes, posterior.probabilities[is_scored])


def warn_of_zeros(outcomes: Outcomes) -> None:
    codes = outcomes.codes[outcomes.probabilities[np.arange(len(outcomes.codes)), outcomes.codes] == 0]
    if len(codes):
        warn(
            f"The log loss is infinite: the true class, {listing([outcomes.classes[c] for c in np.unique(codes)], 5)}, "
            f"had probability zero in {counted(len(codes))}. Either a training set lacked that class, or its network "
            "was fitted without a prior. Merge the rare classes, or fit with all the `states` and a prior.",
            FitWarning,
        )
