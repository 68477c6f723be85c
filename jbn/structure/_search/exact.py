"""The graph of the highest score, by dynamic programming over sets of variables (Silander and Myllymäki, 2006)."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Unpack

import numpy as np

from jbn._arrays import Host
from jbn._errors import IntractableError
from jbn._graph import DAG
from jbn._model.data import Evidence
from jbn._progress import progress_bar
from jbn.structure._knowledge import Options
from jbn.structure._scores.search_problem import GraphPrior, Problem, Score, bits_of, members

MAX_VARIABLES = 22
MAX_BATCHES = 2**18
"""For the scores that have to be found a child at a time."""


def exact_search(
    data: Evidence, *, score: Score = "bic", edge_prior: GraphPrior = None, **options: Unpack[Options]
) -> DAG:
    """Return a graph of the highest score, for up to 22 variables. The arguments are those of `hill_climb`.

    The time doubles with each variable. `max_parents` cuts it sharply.

    >>> rows = {"A": [0, 0, 1, 1] * 20, "B": [0, 1, 0, 1] * 20, "Odd": [0, 1, 1, 0] * 20}
    >>> exact_search(rows, tiers=[["A", "B"], "Odd"]).parents("Odd")
    ('A', 'B')
    """
    problem = Problem(data, score, edge_prior, options)
    if problem.size > MAX_VARIABLES:
        raise IntractableError(
            f"Exact search takes up to {MAX_VARIABLES} variables, not {problem.size}. Use order_search."
        )
    problem.start(None)
    with progress_bar(problem.progress, transient=True) as bar:
        task = bar.add_task("Families")
        best = [
            *map(_over_subsets, _scores(problem, lambda done, total: bar.update(task, completed=done, total=total)))
        ]
    sets = np.arange(2**problem.size)
    counts, totals, sinks = (
        np.bitwise_count(sets),
        np.append(0, np.full(len(sets) - 1, -np.inf)),
        np.zeros(len(sets), np.int8),
    )
    for size in range(1, problem.size + 1):
        layer = sets[counts == size]
        for v in range(problem.size):
            chosen = layer[layer >> v & 1 == 1]
            found = totals[chosen ^ 1 << v] + best[v][chosen ^ 1 << v]
            better = found > totals[chosen] + problem.slack / 4
            totals[chosen[better]], sinks[chosen[better]] = found[better], v
    parents, left = [0] * problem.size, len(sets) - 1
    while left:
        v = int(sinks[left])
        parents[v] = left = left ^ 1 << v
        for u in members(left):
            if best[v][parents[v] ^ 1 << u] >= best[v][parents[v]] - problem.slack / 4:
                parents[v] ^= 1 << u
    return problem.graph(parents)


def _over_subsets(scores: Host) -> Host:
    """For each set, the best score of any part of it."""
    for u in range(len(scores).bit_length() - 1):
        pairs = scores.reshape(-1, 2, 1 << u)
        np.maximum(pairs[:, 0], pairs[:, 1], out=pairs[:, 1])
    return scores


def _spread(terms: Host) -> Host:
    """For each set, the sum of its members' terms."""
    sums = np.zeros(1)
    for term in terms:
        sums = np.append(sums, sums + term)
    return sums


def _most_parents(problem: Problem, v: int) -> int:
    """A family whose penalty alone is worse than the score of the least family is never the best."""
    table, free = problem.table, problem.allowed[:, v] & ~problem.required[:, v]
    most, least = min(problem.max_parents, int(problem.allowed[:, v].sum())), [*members(problem.least[v])]
    if not table.sizes[v] or not (cost := problem.rule.cost(table.weights_for(v).sum())):
        return most
    ceiling = np.maximum(problem.log_odds[:, v], 0).sum() - problem.family(v, problem.least[v])
    penalties = (
        cost * (table.sizes[v] - 1) * np.prod(table.sizes[least] * 1.0) * np.cumprod(np.sort(table.sizes[free]) * 1.0)
    )
    return min(most, len(least) + int((penalties < ceiling).sum()))


def _scores(problem: Problem, report: Callable[[int, int], None]) -> Iterator[Host]:
    """For each variable, the score of each set of parents."""
    table, size = problem.table, problem.size
    limits, sets = [_most_parents(problem, v) for v in range(size)], np.arange(2**size)
    shared = not table.intervened and problem.rule.name != "k2"
    by_sets = _by_sets(problem, max(limits) + 1, report) if shared else None
    batches = [
        sum(math.comb(max(int(problem.allowed[:, v].sum()) - 1, 0), k) for k in range(limits[v])) for v in range(size)
    ]
    if by_sets is None and sum(batches) > MAX_BATCHES:
        raise IntractableError(
            f"Exact search would score {sum(batches):,} batches of families, and the limit for this score and data is "
            f"{MAX_BATCHES:,}. Lower max_parents, or use order_search."
        )
    for v in range(size):
        allowed, least = bits_of(np.flatnonzero(problem.allowed[:, v])), problem.least[v]
        if by_sets is None:
            report(sum(batches[:v]), sum(batches))
        scores = _by_child(problem, v, limits[v]) if by_sets is None else by_sets(v) + _spread(problem.log_odds[:, v])
        legal = (sets & ~allowed == 0) & (sets & least == least) & (np.bitwise_count(sets) <= limits[v])
        yield np.where(legal, scores, -np.inf)


def _by_child(problem: Problem, v: int, most: int) -> Host:
    scores, least = np.full(2**problem.size, -np.inf), problem.least[v]
    scores[least], free = problem.family(v, least), np.flatnonzero(problem.allowed[:, v] & ~problem.required[:, v])
    for count in range(most - least.bit_count()):
        for chosen in itertools.combinations(free[:-1], count):
            parents, later = least | bits_of(chosen), free[free > max(chosen, default=-1)]
            scores[parents | 1 << later] = problem.additions(v, parents)[later]
    return scores


def _by_sets(problem: Problem, most: int, report: Callable[[int, int], None]) -> Callable[[int], Host] | None:
    """Where a family's score is a difference between two sets' numbers, all the children share those."""
    table, size, sets = problem.table, problem.size, np.arange(2**problem.size)
    numbers, total = np.zeros(len(sets)), sum(math.comb(size, k) for k in range(most + 1))
    if table.sizes.all():
        for done, (bits, number) in enumerate(problem.discrete.of_sets(range(size), most)):
            numbers[bits] = number
            if not done % 1024:
                report(done, total)
        penalties = problem.rule.cost(table.weights.sum()) * np.exp(_spread(np.log(table.sizes)))
        return lambda v: numbers[sets | 1 << v] - numbers - penalties * (table.sizes[v] - 1)
    if table.sizes.any() or not problem.gaussian.has_full_rank():
        return None
    for chosen, volumes in problem.gaussian.of_sets(range(size), min(most, size)):
        numbers[chosen] = volumes

    def of_child(v: int) -> Host:
        scores, counts = np.zeros(len(sets)), np.bitwise_count(sets)
        for count in range(most):
            chosen = sets[counts == count]
            scores[chosen] = problem.gaussian.from_volumes(v, count, numbers[chosen | 1 << v], numbers[chosen])
        return scores

    return of_child
