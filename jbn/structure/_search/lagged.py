"""The search behind a dynamic network: in each row some variables are of earlier steps, and cells may be missing."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jbn._arrays import Host
from jbn._graph import DAG
from jbn._model.data import Cases
from jbn._progress import progress_bar
from jbn.structure._scores.available import ROWS_PER_PARENT
from jbn.structure._scores.counting import Counts
from jbn.structure._scores.discrete import DiscreteScores
from jbn.structure._scores.gaussian import GaussianScores
from jbn.structure._scores.search_problem import Score, SearchProblem, bits_of, members
from jbn.structure._search.hill_climbing import TABU, climb
from jbn.structure._search.orders import best_by_orders
from jbn.structure._table import CaseTable, Columns

_UNSUPPORTED = (
    "leads from a continuous variable to a discrete one, which dynamic.learn does not fit. Use jbn.discretize"
)
_TOLERATED_LOSS = 0.005
_SWEEPS = 12
_NEARLY_ALL = 0.95
"""If such a share of the rows is complete, the others are not worth a slower search."""


def lagged_search(
    data: Cases, earlier: Collection[str], score: Score | None, knowledge: Mapping[str, Any], progress: bool
) -> DAG:
    """Learn a graph in which the `earlier` variables are roots. `knowledge` is as for `knowledge_of`.

    With gaps, order search on a roughly completed table gives a first graph, since hill climbing alone stops at poor
    peaks. Hill climbing on the available cases goes on from there, so that no edge rests on the invented cells.
    """
    table = CaseTable(data, np.ones(len(data)), {})
    problem = _AvailableCases(table, earlier, score, knowledge)
    complete = table.rows_with(range(problem.size))
    has_gaps = complete.mean() < _NEARLY_ALL
    whole = _LaggedProblem(_completed(table) if has_gaps else table.rows(complete), earlier, score, knowledge)
    with progress_bar(progress, transient=True) as bar:
        task = bar.add_task("Moves", total=None)
        graph = best_by_orders(whole, lambda: bar.advance(task))
        if has_gaps:
            graph = climb(problem, graph, TABU, lambda: bar.advance(task))
    return problem.dag(graph)


def _completed(table: CaseTable) -> CaseTable:
    """Draw each gap by chained linear regressions on the other columns, in which a discrete one is its indicators."""
    rng, rows, blocks = np.random.default_rng(0), len(table.weights), []
    for column, size, known in zip(table.columns, table.sizes, table.observed, strict=True):
        cells = np.where(known, column, rng.choice(column[known], rows) if known.any() else 0)
        blocks.append(np.eye(size)[cells, 1:] if size else (cells[:, None] - cells.mean()) / (cells.std() or 1))
    values, ends = np.hstack(blocks), np.cumsum([block.shape[1] for block in blocks])
    spans = [slice(end - block.shape[1], end) for end, block in zip(ends, blocks, strict=True)]
    for _ in range(_SWEEPS):
        means = values.mean(0)
        covariance = (values - means).T @ (values - means) / rows
        ridge = (len(means) / rows) ** 2 / 10 * covariance.diagonal() + 1e-8
        precision = np.linalg.inv(covariance + np.diag(ridge))
        for span, size, known in zip(spans, table.sizes, table.observed, strict=True):
            gaps, variance = values[~known], np.linalg.inv(precision[span, span])
            expected = gaps[:, span] - (gaps - means) @ precision[:, span] @ variance
            if size:
                shares = np.column_stack([1 - expected.sum(1), expected]).clip(1e-3)
                values[~known, span] = np.eye(size)[(shares / rng.exponential(size=shares.shape)).argmax(1), 1:]
            else:
                values[~known, span] = expected + np.sqrt(variance) * rng.normal(size=expected.shape)
    filled = [
        (values[:, span] @ np.arange(1, size)).astype(np.int32) if size else values[:, span.start]
        for span, size in zip(spans, table.sizes, strict=True)
    ]
    return Columns(table.names, table.sizes, filled, table.weights)


class _LaggedProblem(SearchProblem):
    """The edge prior grows stricter with the p candidate parents, and in a table of few rows n.

    With BIC, an edge of one parameter costs max(log(n) / 2, log p) n / (n - 8). The maximum is as in the extended BIC
    of Chen and Chen (2008). The factor, at most 3, allows for the heavy tail of a likelihood ratio from few rows.

    Leaving out a Gaussian edge of gain g raises the forecast error by about (g - 1) / n. So with no `score`, and rows
    enough for a full autoregression, the cost is capped where that is half a percent. From 400 rows on, BIC's is less.
    """

    def __init__(
        self, table: CaseTable, earlier: Collection[str], score: Score | None, knowledge: Mapping[str, Any]
    ) -> None:
        rows, size = len(table.weights), len(table.names)
        cost = max(math.log(rows) / 2, math.log(size)) * rows / max(rows - ROWS_PER_PARENT, rows / 3)
        if score is None and not table.sizes.any() and rows >= ROWS_PER_PARENT * size:
            cost = min(cost, 1 + _TOLERATED_LOSS * rows)
        odds = math.sqrt(rows) * math.exp(-cost)
        backward = np.broadcast_to([name in earlier for name in table.names], (size, size))
        score, impossible = "bic" if score is None else score, {"leads to an earlier step": backward}
        impossible[_UNSUPPORTED] = table.measurement_to_label
        self._set_up(table, score, odds / (1 + odds), knowledge, impossible)
        self.roots = bits_of(np.flatnonzero(backward[0]))
        self.max_parents = min(self.max_parents, max(rows // ROWS_PER_PARENT, 1, self.required.sum(0).max()))


class _AvailableCases(_LaggedProblem):
    """The gain of a move is measured on the rows that observe the families which it changes, before and after.

    Scores on different rows cannot be compared, so a graph has no total.
    """

    def __init__(
        self, table: CaseTable, earlier: Collection[str], score: Score | None, knowledge: Mapping[str, Any]
    ) -> None:
        super().__init__(table, earlier, score, knowledge)
        self._gains: dict[tuple[int, int], Host] = {}
        self._reversals: dict[tuple[int, int, int, int], float] = {}

    def gains(self, child: int, parents: int) -> Host:
        if (child, parents) not in self._gains:
            listed, gains, free = [*members(parents)], np.full(self.size, -np.inf), self.allowed[:, child].copy()
            rows, free[listed] = self.table.rows_with([child, *listed]), False
            candidates = np.flatnonzero(free & (len(listed) < self.max_parents))
            for shared, places in self.table.by_observed_rows(rows, candidates):
                if shared.sum() >= ROWS_PER_PARENT * (len(listed) + 1):
                    gains[candidates[places]] = self._added(child, parents, candidates[places].tolist(), shared)
            for u in members(parents & ~self.required_parents[child]):
                is_supported = rows.sum() >= ROWS_PER_PARENT * len(listed)
                # An edge that too few rows could show is dropped: any positive gain does that.
                gains[u] = -self._added(child, parents ^ 1 << u, [u], rows)[0] if is_supported else 1
            self._gains[child, parents] = gains
        return self._gains[child, parents]

    def reversal_gains(self, graph: list[int], gains: Host, tails: Host, heads: Host) -> Host:
        result = super().reversal_gains(graph, gains, tails, heads)
        for i in np.flatnonzero(result > -np.inf):
            u, v = int(tails[i]), int(heads[i])
            if (key := (u, v, graph[u], graph[v])) not in self._reversals:
                rows, gain = self.table.rows_with([v, *members(graph[u] | graph[v])]), -np.inf
                if rows.sum() >= ROWS_PER_PARENT * (graph[u] | graph[v]).bit_count():
                    gain = self._added(u, graph[u], [v], rows)[0] - self._added(v, graph[v] ^ 1 << u, [u], rows)[0]
                self._reversals[key] = gain
            result[i] = self._reversals[key]
        return result

    def _added(self, child: int, parents: int, candidates: list[int], rows: Host) -> Host:
        """The gain from each candidate as one more parent, in these rows."""
        part = self.table.part([child, *members(parents), *candidates], rows)
        scores = (DiscreteScores if part.sizes[0] else GaussianScores)(part, Counts(part), self.criterion)
        old, new = range(1, parents.bit_count() + 1), np.arange(parents.bit_count() + 1, len(part.names))
        return np.asarray(scores.additions(0, old, new) - scores.family(0, old) + self.log_odds[candidates, child])
