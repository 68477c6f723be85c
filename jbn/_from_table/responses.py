"""The likelihood of a regression's target, given linear predictors `[rows, rank]` and its own `offsets`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.special import softmax

from jbn._arrays import Host


@dataclass(frozen=True, eq=False)
class Classes:
    """The log odds of the classes are `predictors @ contrasts + offsets`."""

    classes: Host
    contrasts: Host
    """`[rank, classes]`."""
    are_alike: bool
    """Whether all predictors play the same part, and so share their penalties."""

    @property
    def rank(self) -> int:
        return len(self.contrasts)

    @cached_property
    def counts(self) -> Host:
        """With half a row more, so that a class that no row has stays possible."""
        return np.bincount(self.classes, minlength=self.contrasts.shape[1]) + 0.5

    @cached_property
    def offset_errors(self) -> Host:
        return np.asarray(self.counts**-0.5)

    def first_offsets(self) -> Host:
        return np.log(self.counts)

    def loss(self, predictors: Host, offsets: Host) -> tuple[float, Host, Host]:
        """The negative log-likelihood, and its derivatives in the two arguments."""
        probabilities, rows = self._probabilities(predictors, offsets), np.arange(len(self.classes))
        loss = -np.log(probabilities[self.classes, rows] + 1e-300).sum()
        probabilities[self.classes, rows] -= 1
        # The offsets are held loosely to the log frequencies, where a class is absent or separated.
        shift = (offsets - self.first_offsets()) / 10
        return loss + shift @ shift / 2, (self.contrasts @ probabilities).T, probabilities.sum(1) + shift / 10

    def curvatures(self, predictors: Host, offsets: Host) -> Host:
        probabilities = self._probabilities(predictors, offsets)
        return np.asarray((self.contrasts**2 @ probabilities - (self.contrasts @ probabilities) ** 2).T.clip(0))

    def rescaled(self, predictors: Host, freedom: float) -> "Classes":
        return self

    def _probabilities(self, predictors: Host, offsets: Host) -> Host:
        return np.asarray(softmax(self.contrasts.T @ predictors.T + offsets[:, None], 0))


def classes_of(codes: Host, size: int, levels: Host | None) -> Classes:
    """Bins, which have `levels`, get one predictor that raises their mean and one that widens them."""
    if size == 2:
        return Classes(codes, np.array([[-0.5, 0.5]]), True)
    if levels is None:
        return Classes(codes, np.eye(size), True)
    shares = (np.bincount(codes, minlength=size) + 0.5) / (len(codes) + size / 2)
    ranks = shares.cumsum() - shares / 2
    shapes = np.array([np.ones(size), levels, ranks, ranks**2][:size]).T
    return Classes(codes, (np.linalg.qr(shapes * np.sqrt(shares)[:, None])[0].T / np.sqrt(shares))[1:], False)


@dataclass(frozen=True, eq=False)
class Numbers:
    """A standardised target that is normal around its one predictor."""

    values: Host
    variance: float = 0.5
    is_used: Host | bool = True
    """Whether each row counts."""

    rank, are_alike, offset_errors = 1, True, np.empty(0)

    def first_offsets(self) -> Host:
        return np.empty(0)

    def loss(self, predictors: Host, offsets: Host) -> tuple[float, Host, Host]:
        residuals = self._residuals(predictors)
        return float(residuals @ residuals) / self.variance / 2, residuals[:, None] / self.variance, offsets

    def curvatures(self, predictors: Host, offsets: Host) -> Host:
        return np.asarray(np.broadcast_to(self.is_used, len(predictors))[:, None] / self.variance)

    def rescaled(self, predictors: Host, freedom: float) -> "Numbers":
        rows, squares = np.broadcast_to(self.is_used, len(predictors)).sum(), (self._residuals(predictors) ** 2).sum()
        return replace(self, variance=max(squares / max(rows - freedom, 1), 1e-8))

    def _residuals(self, predictors: Host) -> Host:
        return np.asarray((predictors[:, 0] - self.values) * self.is_used)


Response: TypeAlias = Classes | Numbers
