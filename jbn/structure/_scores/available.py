"""Scores for a table with missing cells, from the available cases of each family.

The node-average likelihood (Balov, 2013) rescales a family's score on its m rows to all n. Two families then differ by
sampling noise of the order of sqrt(n), which swamps a penalty of the order of log(n) and adds false edges. So here only
differences on the same rows are rescaled:

    score(parents) = score(parents without u) + (n / m) (the gain from u, on the m rows that observe the whole family)

where u is the parent of the least gain. That depends on the family alone, and for complete rows it is the usual score.
A parent that adds nothing to the others is the weakest, so it lowers the score. The noise that remains
favours graphs that split a strong dependence over more edges, so each gain is shrunk by its standard error.
"""

from collections.abc import Callable, Sequence

import numpy as np

from jbn._arrays import Host
from jbn.structure._table import CaseTable

ROWS_PER_PARENT = 8
"""A family gets one parent for so many rows. With fewer, a search among many columns fits the noise exactly."""
STANDARD_ERRORS = 2
_MAX_CACHED_ENTRIES = 2**24


class AvailableCaseScores:
    """A family that no row observes has the score -inf."""

    def __init__(
        self,
        table: CaseTable,
        alone: Callable[[int], float],
        nested: Callable[[int, Sequence[int], Host], tuple[Host, Host]],
        tolerance: float,
        errors: float,
    ) -> None:
        """`alone` scores a variable with no parents on the rows that observe it. `nested` is as in `NestedScores`."""
        self._table, self._alone, self._nested, self._tolerance = table, alone, nested, tolerance
        self._errors, self._shares = errors, np.array([table.weights @ x for x in table.observed]) / table.weights.sum()
        self._roots: dict[int, float] = {}
        self._known: dict[tuple[int, tuple[int, ...]], Host] = {}

    def family(self, child: int, parents: Sequence[int]) -> float:
        if not (parents := tuple(sorted(parents))):
            if child not in self._roots:
                weights = self._table.weights_for(child)
                rows = weights @ self._table.observed[child]
                self._roots[child] = self._alone(child) * float(weights.sum() / rows) if rows else 0.0
            return self._roots[child]
        for u in parents:
            if (known := self._known.get((child, _without(parents, u)))) is not None and not np.isnan(known[0, u]):
                return float(known[0, u])
        return float(self._extended(child, parents[:-1], np.array(parents[-1:]))[0, 0])

    def additions(self, child: int, parents: Sequence[int], candidates: Host) -> Host:
        """The score with each candidate as one more parent, or -inf where the gaps leave too few rows to judge it."""
        scores, rows = self._extended(child, tuple(sorted(parents)), candidates)
        least = min(ROWS_PER_PARENT * (len(parents) + 1), self._table.weights_for(child).sum() / 2)
        return np.where(rows >= least, scores, -np.inf)

    def gains_of_parents(self, child: int, parents: Sequence[int]) -> Host:
        """The rescaled gain from each parent given the others, on the rows that observe the family, or 0 with none."""
        [rows], nested = self._nested(child, parents[:-1], np.array(parents[-1:]))
        scale = self._table.weights_for(child).sum() / rows if rows else 0
        return np.asarray((nested[-1, 0] - nested[:-1, 0]) * scale)

    def _extended(self, child: int, parents: tuple[int, ...], candidates: Host) -> Host:
        """`[2, candidates]`: the score with each candidate, and the weight of the rows that observe that family."""
        if (known := self._known.get((child, parents))) is None:
            if len(self._known) * len(self._table.names) > _MAX_CACHED_ENTRIES:
                self._known.clear()
            known = self._known[child, parents] = np.full((2, len(self._table.names)), np.nan)
        if len(new := candidates[np.isnan(known[0, candidates])]):
            known[:, new] = self._computed(child, parents, new)
        return known[:, candidates]

    def _computed(self, child: int, parents: tuple[int, ...], candidates: Host) -> Host:
        rows, nested = self._nested(child, parents, candidates)
        if not (total := self._table.weights_for(child).sum()):
            return np.zeros((2, len(candidates)))
        gains, scores = nested[-1] - nested[:-1], np.full(len(candidates), -np.inf)
        family = np.array([*(np.full(len(candidates), u) for u in parents), candidates])
        # Of parents whose gains are equal up to rounding, the first counts as the weakest.
        weakest = np.where(gains <= gains.min(0) + self._tolerance, family, len(self._table.names)).argmin(0)
        least_shares = self._shares[family].min(0, initial=self._shares[child])
        for i in np.unique(weakest[rows > 0]).tolist():
            chosen = (weakest == i) & (rows > 0)
            if i == len(parents):
                scores[chosen] = self.family(child, parents)
            else:
                scores[chosen] = self._extended(child, _without(parents, parents[i]), candidates[chosen])[0]
            scores[chosen] += self._rescaled(gains[i, chosen], total / rows[chosen], least_shares[chosen])
        return np.array([scores, rows])

    def _rescaled(self, gains: Host, scales: Host, least_shares: Host) -> Host:
        """Rescale gains to all the rows. A large one loses `errors` standard errors, and a small one stays positive.

        A log-likelihood ratio of g has a variance of about 2g. Only the rows that the family loses beyond those of its
        least observed column count towards the error, or a search would put proxies in that column's place.
        """
        gains, lost = gains * scales, scales * least_shares - 1
        margins = self._errors * np.sqrt(2 * np.maximum(gains, 0) * np.where(lost > 1e-9, lost, 0))
        return np.asarray(gains / (1 + margins / np.maximum(gains, 1e-300)))


def _without(parents: tuple[int, ...], u: int) -> tuple[int, ...]:
    return tuple(other for other in parents if other != u)
