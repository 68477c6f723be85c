"""Scores of predictions against what was observed, with their standard errors."""

from typing import NamedTuple

import numpy as np

from jbn._arrays import Host


class Outcomes(NamedTuple):
    """The rows that can be scored, for a target that has labels."""

    target: str
    classes: tuple[str, ...]
    codes: Host
    """The class of each row."""
    probabilities: Host
    """`[rows, classes]`."""


class Score(NamedTuple):
    value: float
    influences: Host
    """To first order, the error of the value is the mean of these, which have a mean of zero."""

    @staticmethod
    def mean_of(terms: Host) -> "Score":
        with np.errstate(invalid="ignore"):
            return Score(float(terms.mean()), terms - terms.mean())

    @np.errstate(divide="ignore", invalid="ignore")
    def standard_error(self, groups: Host | None = None) -> float:
        """For independent rows. With `groups`, the cluster-robust error if that is larger."""
        sums = [self.influences] + ([] if groups is None else [np.bincount(groups, self.influences)[np.unique(groups)]])
        variances = [np.divide(len(x), len(x) - 1) * (x**2).sum() for x in sums]
        return float(np.sqrt(np.max(variances)) / len(self.influences))


def label_scores(outcomes: Outcomes) -> dict[str, Score]:
    """As scikit-learn defines them. The AUC of over two classes is the mean of each one's against the rest."""
    _, classes, codes, probabilities = outcomes
    is_class = codes[:, None] == np.arange(len(classes))
    with np.errstate(divide="ignore"):
        losses = -np.log(probabilities[is_class]) + 0.0
    squares = ((probabilities - is_class) ** 2).sum(1) / (2 if len(classes) == 2 else 1)
    areas = [area_under_curve(is_class[:, c], probabilities[:, c]) for c in contrasted_classes(outcomes)]
    values, influences = zip(*areas or [Score(np.nan, np.full(len(codes), np.nan))], strict=True)
    return {
        "log_loss": Score.mean_of(losses),
        "accuracy": Score.mean_of(1.0 * (probabilities.argmax(1) == codes)),
        "brier": Score.mean_of(squares),
        "auc": Score(float(np.mean(values)), np.mean(influences, 0)),
    }


def contrasted_classes(outcomes: Outcomes) -> list[int]:
    """Those that some rows have and others lack. Of two classes the first says nothing new."""
    present = np.unique(outcomes.codes).tolist()
    return [] if len(present) < 2 else [1] if len(outcomes.classes) == 2 else present


def area_under_curve(is_positive: Host, ranks: Host) -> Score:
    """P(a positive row outranks a negative one), with ties halved. The influences are DeLong's placement values."""

    def share_below(others: Host, own: Host) -> Host:
        others = np.sort(others)
        return np.asarray(sum(np.searchsorted(others, own, side) for side in ("left", "right")) / (2 * len(others)))

    positive, negative = ranks[is_positive], ranks[~is_positive]
    placements = np.empty(len(ranks))
    placements[is_positive], placements[~is_positive] = (
        share_below(negative, positive),
        1 - share_below(positive, negative),
    )
    area, share = placements[is_positive].mean(), is_positive.mean()
    return Score(float(area), (placements - area) / np.where(is_positive, share, 1 - share))


def numeric_scores(observed: Host, summary: Host) -> dict[str, Score]:
    """`summary` is `[rows, 3]`: the mean and the ends of the interval."""
    means, lower, upper = summary.T
    squares = Score.mean_of((means - observed) ** 2)
    root = squares.value**0.5
    # An end that is a point mass has been through float32, and must still cover its own value.
    slack = 2.0**-22 * abs(observed)
    return {
        "rmse": Score(root, squares.influences / (2 * root or 1)),
        "mae": Score.mean_of(abs(means - observed)),
        "coverage": Score.mean_of(1.0 * ((lower <= observed + slack) & (observed - slack <= upper))),
    }
