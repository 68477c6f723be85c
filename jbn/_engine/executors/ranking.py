"""The k best assignments of one case, by backtracking through the messages of a single upward pass.

A message says exactly how good the best completion of a partial assignment is. So each of the k best assignments
starts with one of the k best partial ones, and a beam of that width loses none of them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._engine.executors.arithmetic import Arithmetic, Number, at
from jbn._engine.plan.program import Program, maximizing_steps


class Ranking(NamedTuple):
    """Distinct assignments of positive weight, best first."""

    log_weights: Host
    states: dict[int, Host]
    """For each maximised variable, its state in each assignment."""


def best_assignments(
    program: Program,
    sizes: Sequence[int],
    tensors: Sequence[Number],
    arithmetic: Arithmetic,
    log_best: float,
    count: int,
) -> Ranking:
    """At most `count` assignments, from the tensors of a program whose maximum is exp(`log_best`)."""
    steps = list(maximizing_steps(program))
    last_use = {v: i for i, (_, a, b) in enumerate(steps) for v in (*program.scopes[a], *program.scopes[b])}
    gaps, beam, trail = np.zeros(1), dict[int, Host](), []
    for i, (variable, *pair) in enumerate(steps):
        index = beam | {variable: np.arange(sizes[variable])}
        a, b = (at(tensors[t], tuple([index[v] for v in program.scopes[t]])) for t in pair)
        logs = arithmetic.log(arithmetic.multiply(a, b))
        scores = (gaps[:, None] + (logs - logs.max(-1, keepdims=True))).ravel()
        kept = np.argsort(-scores, kind="stable")[: min(count, np.count_nonzero(scores > -np.inf))]
        gaps, (rows, states) = scores[kept], np.divmod(kept.astype(np.min_scalar_type(len(scores))), sizes[variable])
        beam = {v: column[rows] for v, column in beam.items() if last_use[v] > i} | {variable: states[:, None]}
        trail.append((variable, rows, states))
    assignments, place = {}, np.arange(len(gaps))
    for variable, rows, states in reversed(trail):
        assignments[variable], place = states[place], rows[place]
    return Ranking(log_best + gaps, assignments)


def with_slice(so_far: Ranking | None, part: Ranking, fixed: Mapping[int, int], count: int) -> Ranking:
    """Merge in the ranking of one more slice, in which some variables are `fixed`."""
    states = part.states | {v: np.full(len(part.log_weights), state) for v, state in fixed.items()}
    if so_far is None:
        return Ranking(part.log_weights, states)
    logs = np.append(so_far.log_weights, part.log_weights)
    kept = np.argsort(-logs, kind="stable")[:count]
    return Ranking(logs[kept], {v: np.append(so_far.states[v], column)[kept] for v, column in states.items()})
