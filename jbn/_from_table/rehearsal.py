"""Trying a classifier on some of its training rows with cells blanked, to see whether it misjudges gaps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from jbn._arrays import Host
from jbn._exact import marginals
from jbn._from_table.table import Table
from jbn._model import Node, network
from jbn._model.data import as_data

_BLANKED = 0.3
_ROWS, _WORK = 1_000, 2**21
"""With many continuous variables, whose cost is cubic, there are fewer rows."""
_FEWEST_ROWS = 100
_WEIGHT_OF_GAPS = 0.3
_SLACK = 0.05
"""In nats, and as a share of the entropy."""


class Trial(NamedTuple):
    loss: float
    """The log-loss on the rows as they are, plus a share of that on the blanked ones."""
    is_overconfident: bool
    """Whether the loss on the blanked rows is well above what the network itself expects."""


class Rehearsal:
    def __init__(self, table: Table, target: int) -> None:
        count = min(_ROWS, _WORK // max(len(table.domain.continuous), 1) ** 3)
        self.is_possible = min(count, len(table)) >= _FEWEST_ROWS
        rows = table.stratified_rows(target, max(count, 1))
        self._target, self._classes = table.domain.variables[target], table.codes[target][rows]
        self._whole = cases = table.cases.rows(rows).without((target,))
        rng = np.random.default_rng(0)  # any fixed pattern serves, if it is unrelated to the cells

        def blanked(cells: Host, gap: float) -> Host:
            return np.where(rng.random(cells.shape) < _BLANKED, gap, cells).astype(cells.dtype)

        values = None if cases.values is None else blanked(np.asarray(cases.values), np.nan)
        self._blank = replace(cases, codes=blanked(np.asarray(cases.codes), -1), values=values, always_observed=())

    def trial(self, nodes: list[Node]) -> Trial:
        net, truth = network(nodes), (np.arange(len(self._classes)), self._classes)
        whole, blank = (
            np.asarray(marginals(net, as_data(cases), targets=self._target)[self._target], np.float64)
            for cases in (self._whole, self._blank)
        )
        loss, blank_loss = (-np.log(x[truth].clip(1e-30)).mean() for x in (whole, blank))
        expected = entr(blank).sum(1).mean()
        return Trial(loss + _WEIGHT_OF_GAPS * blank_loss, blank_loss > expected + _SLACK * (1 + expected))
