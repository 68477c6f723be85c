"""Adding up what several processes have each computed from their own rows. One process keeps what it has."""

from functools import reduce
from typing import Any

import numpy as np

from jbn._arrays import AnyArray
from jbn._learning.expectation import Expectation
from jbn._learning.statistics import Scatter, added
from jbn._runtime import processes


def pooled_expectation(mine: Expectation) -> Expectation:
    if not processes.are_several():
        return mine
    counts, statistics, objectives, impossible, possible, rows = zip(
        *processes.gathered("an E step", mine), strict=True
    )
    left_out = processes.numbered([*zip(impossible, rows, strict=True)])
    return Expectation(sum(counts), reduce(added, statistics), sum(objectives), left_out, any(possible), int(sum(rows)))


def pooled_survey(total: AnyArray, rows: int, scatter: Any, *sets: set[int]) -> tuple[Any, ...]:
    """Add up the weight, the rows and the columns' scatter, and unite some sets of positions."""
    if not processes.are_several():
        return total, rows, scatter, *sets
    parts = processes.gathered("the survey", (total, rows, scatter, *(np.array([*x], int) for x in sets)))
    totals, counts, scatters, *marks = zip(*parts, strict=True)
    united = (set(np.concatenate(x).tolist()) for x in marks)
    return float(sum(totals)), int(sum(counts)), reduce(Scatter.plus, scatters), *united
