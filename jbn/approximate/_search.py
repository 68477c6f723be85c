"""The search for a good state of one concrete case, with a bound on the best."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._engine import LOG_ZERO, find_state
from jbn._engine.plan import Scope, moral_graph
from jbn._errors import IntractableError, SamplingError
from jbn._exact import Need, Question, answer_unnormalized
from jbn._model.data import Cases
from jbn._model.layout import Expansion
from jbn._progress import progress
from jbn.approximate._factors import Factors, factors_of
from jbn.approximate._particles import Descent
from jbn.approximate._partition import Bounds, bounds, rounding
from jbn.approximate._passes import tightened
from jbn.approximate._relaxation import relaxation

LEAST_BUDGET = 2**20
"""A state is scored with this much at least, so that a tiny budget leaves its own probability exact."""

_SIDE_BUDGET = 2**25
"""The most that goes to scoring one candidate, or to solving one neighbourhood."""
_CANDIDATES = 4
_FIRST_BLOCK, _MAX_ROUNDS, _PATIENCE, _MAX_TABLES_VISITED = 8, 200, 25, 300_000


class Found(NamedTuple):
    codes: Host
    """The evidence, with the states filled in."""
    weight: Bounds
    """Of those states, unnormalised."""
    upper: float
    """A bound on the log weight of the best."""


def search(model: Expansion, case: Cases, question: Question, generator: np.random.Generator) -> Found | None:
    """Beam search down a mini-bucket tree, and then exact steps in large neighbourhoods. None if there is no state."""
    factors = factors_of(model.precise, case, question.maximized, all_weighed=True)
    if np.isnan(factors.log_scale):
        return Found(np.asarray(case.codes), Bounds(np.nan, np.nan, np.nan, ok=False), np.nan)
    if factors.log_scale == -np.inf:
        return None
    free = factors.layout.free(question.maximized)
    relaxed = relaxation(factors.layout, question.budget, maximized=free)
    descent = Descent(factors, relaxed, tightened(relaxed, factors)[0])
    states, upper = descent.search(question.budget, _CANDIDATES, len(free))
    if upper < LOG_ZERO / 2:
        return None

    visible = [v for v in question.maximized if v < model.num_visible]
    side = Question((), (), Need.PROBABILITY, None, int(np.clip(question.budget, LEAST_BUDGET, _SIDE_BUDGET)), False)

    def scored(state: Host) -> tuple[Host, Bounds]:
        codes = np.array(case.codes)
        codes[visible] = [factors.original(v, state[v]) for v in visible]
        return codes, bounds(model.precise, _given(case, codes), side)

    is_summed = len(free) < len(relaxed.plan.messages)
    candidates = [*map(scored, states.T if is_summed else states.T[:1])]
    if not (candidates := [candidate for candidate in candidates if candidate[1].lower > -np.inf]):
        preferred = {v: states[v, 0] for v in free} if states.size else None
        state, is_impossible = find_state(factors.supports(), factors.layout.sizes, generator, preferred)
        if is_impossible:
            return None
        if state is None:
            raise SamplingError(
                "The search found no state of positive probability. There may be none. Raise memory_budget."
            )
        candidates = [scored(state)]
    codes, weight = max(candidates, key=lambda candidate: candidate[1].estimate)
    margin = rounding(upper, factors, np.dtype(np.float64))
    found = Found(codes, weight, upper + factors.log_scale + margin)
    if weight.lower == weight.upper and weight.lower < found.upper - 1e-6:
        found = _improved(model.precise, case, found, factors, factors.layout.free(tuple(visible)), side, generator)
    return found


def _given(case: Cases, codes: Host) -> Cases:
    return replace(case, codes=codes, maybe_observed=tuple(np.flatnonzero(codes >= 0).tolist()), always_observed=())


def _improved(
    model: Expansion,
    case: Cases,
    best: Found,
    factors: Factors,
    free: Scope,
    question: Question,
    generator: np.random.Generator,
) -> Found:
    """Free a connected block, and maximise over it exactly. Blocks grow for as long as their plans fit."""
    graph, size, failures = moral_graph(factors.layout.scopes), float(_FIRST_BLOCK), 0
    scale = 0 if model.log_scale is None else model.log_scale
    rounds = min(_MAX_ROUNDS, _MAX_TABLES_VISITED // len(factors.layout.scopes) + 1) if len(free) > 1 else 0
    with progress("Searching", rounds) as advance:
        for _ in range(rounds):
            block, codes = _block(graph, free, int(min(size, len(free) - 1)), generator), best.codes.copy()
            codes[block] = -1
            try:
                weight, states = answer_unnormalized(
                    model, _given(case, codes), question._replace(maximized=tuple(block)), "elimination"
                )
            except IntractableError:
                size, failures = max(len(block) / 2, 1), failures + 1
            else:
                codes[block], size, failures = states, max(size * 1.3, len(block) + 1), failures + 1
                if weight + scale > best.weight.lower + 1e-9:
                    best, failures = best._replace(codes=codes, weight=Bounds.exactly(weight + scale)), 0
            if failures >= _PATIENCE:
                break
            advance(1)
    return best


def _block(graph: dict[int, set[int]], free: Scope, size: int, generator: np.random.Generator) -> list[int]:
    """Some of the `free` variables, grown at random from one of them through the graph, and then from others."""
    seeds, frontier, seen, block = generator.permutation(free).tolist(), list[int](), set[int](), set[int]()
    eligible = set(free)
    while len(block) < size:
        v = frontier.pop(int(generator.random() * len(frontier))) if frontier else seeds.pop()
        if v not in seen:
            seen.add(v)
            block |= {v} & eligible
            frontier += sorted(graph[v] - seen)
    return sorted(block)
