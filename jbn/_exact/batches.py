"""Batches, and anything traced: pose the question as a problem for the compiled engine.

Evidence enters as indicators, so which cells are observed is data, and changing it compiles nothing. A plan that
is specialised to the observed columns is used where it saves more time than compiling it takes.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._engine import casewise
from jbn._engine.kernel import Inputs, Task
from jbn._engine.ordering import Scope, search_order
from jbn._engine.planning import MANY_RUNS, Cost, contraction_tree, cost_of
from jbn._engine.primitive import evaluate
from jbn._engine.problem import Leaf, Problem, Source
from jbn._engine.program import Program, build_program
from jbn._engine.tree import Tree, size_of
from jbn._errors import IntractableError
from jbn._exact.question import Need, OverBudget, Question, bytes_text, check_cost, check_order, slices_that_fit
from jbn._graph.relevance import ancestral_set, requisite
from jbn._model.data import Data
from jbn._model.expansion import Expansion
from jbn._model.structure import Structure
from jbn._runtime.caches import cached
from jbn._runtime.mesh import mesh_for

_OPERATIONS_PER_COMPILATION = 3 * 10**9
_OPERATIONS_PER_CASE_ALONE = 10**6
"""About what the engine does in the time that it takes to plan one case by itself."""


class Cases(NamedTuple):
    """A flat batch: `codes` is `[cases, variables]`, and each of `weights` and `logs` is `[cases, entries]`."""

    codes: AnyArray
    weights: dict[int, AnyArray]
    coded: Scope
    certain: Scope
    logs: dict[Scope, AnyArray]

    @property
    def is_traced(self) -> bool:
        return is_traced(self.codes, *self.weights.values(), *self.logs.values())


def flatten(data: Data) -> Cases:
    flat = data._flat()
    weights, logs = dict(flat._weights), dict(flat._logs)
    for v in data._logged:
        logs[v,] = logs.get((v,), 0) + weights.pop(v)
    return Cases(flat.codes, weights, data._coded, data._certain, logs)


class Pattern(NamedTuple):
    """What a plan assumes of the evidence."""

    coded: Scope
    """The variables that may have a code."""
    weighted: Scope
    certain: Scope
    """The variables that have a code in every case."""
    pinned: Scope
    logged: tuple[Scope, ...]
    """The scopes of the log-likelihoods."""


def answer_batch(
    model: Expansion, cases: Cases, question: Question, *, may_split: bool = False
) -> tuple[AnyArray, AnyArray]:
    """Return each case's log-probability of the evidence, and its posteriors end to end or else its best states.

    `may_split` says that on `OverBudget` the caller will take the cases one by one, which can be better than slicing.
    """
    if question.need is Need.POSSIBILITY:
        observed = [*cases.coded, *cases.weights, *itertools.chain(*cases.logs), *model.pinned]
        behind_evidence = ancestral_set(model.structure.families, observed)
        if is_traced(model.entries) or model.with_zeros & behind_evidence:
            question = question._replace(need=Need.PROBABILITY)
    problem = _problem(model.structure, question, choose_pattern(model, cases, question, may_split), model.support)
    task = Task(problem, (), Source.INDICATORS if question.targets else None, model.dtype)
    inputs = _inputs(problem, model.entries, cases, np.ones(len(cases.codes), model.dtype))
    if not (is_traced(model.entries) or cases.is_traced or mesh_for(cases.codes)):
        on_host = jax.tree.map(np.asarray, inputs)
        if casewise.pays(task, on_host):
            return casewise.run(task, on_host)
    return evaluate(task, inputs)


def table_gradient(
    model: Expansion, entries: AnyArray, cases: Cases, scale: AnyArray, budget: int
) -> tuple[AnyArray, AnyArray]:
    """Return each case's log-probability under `entries`, and the gradient of their sum, each times `scale`.

    `entries` must be zero wherever `model` is. Then one plan and one compiled function serve all steps of a fit.
    """
    question = Question((), (), Need.EVERY_TABLE, None, budget)
    try:
        problem = _problem(model.structure, question, choose_pattern(model, cases, question), model.support)
    except OverBudget as error:
        raise IntractableError(
            f"Summing out the unobserved cells needs {error}, and the budget is {bytes_text(budget)}. "
            f"Fit a sparser graph{', or raise memory_budget' if error.addressable else ''}."
        ) from None
    traced = is_traced(entries, scale) or cases.is_traced
    task = Task(problem, (), Source.TABLES, model.dtype if traced else np.dtype(np.float64))
    log_probs, gradient = evaluate(task, _inputs(problem, entries, cases, scale))
    return log_probs, gradient


def _inputs(problem: Problem, entries: AnyArray, cases: Cases, scale: AnyArray) -> Inputs:
    kept = {leaf.scope for leaf in problem.leaves[Source.WEIGHTS]}
    pieces = [x for scope, x in (*(((v,), w) for v, w in cases.weights.items()), *cases.logs.items()) if scope in kept]
    weights = namespace(*pieces).concatenate([np.empty((len(cases.codes), 0), np.float32), *pieces], axis=1)
    return Inputs(entries, weights, cases.codes, scale)


def choose_pattern(model: Expansion, cases: Cases, question: Question, may_split: bool = False) -> Pattern:
    """Take the most general pattern that fits the budget, unless a narrower one pays for its compilation.

    If none fits, the narrowest is sliced.
    """
    traced = is_traced(model.entries) or cases.is_traced
    best: tuple[int, Pattern] | None = None
    failure, last = None, None
    for pattern in _patterns(model, cases, question, traced):
        try:
            cost, last = _planned(model.structure, question, pattern).cost, pattern
            check_cost(cost, question.budget)
        except OverBudget as error:
            failure = error
            continue
        if best is None or 2 * cost.operations < best[0]:
            best = cost.operations, pattern
        # A caller's jit compiles anyway, and how often it will run is unknown.
        runs = MANY_RUNS if traced else len(cases.codes)
        if best[0] * runs < _OPERATIONS_PER_COMPILATION:
            break
    if best is not None:
        return best[1]
    if last is None or (may_split and _cheaper_alone(model, last, cost)):
        assert failure is not None
        raise failure
    _sliced(model.structure, question, last)
    return last


def _cheaper_alone(model: Expansion, pattern: Pattern, cost: Cost) -> bool:
    """Whether a case's own plan can beat the slices of this one: by its own observed cells, or absorbed findings."""
    return bool(model.chains) or (pattern.coded != pattern.certain and cost.operations > _OPERATIONS_PER_CASE_ALONE)


def _patterns(model: Expansion, cases: Cases, question: Question, traced: bool) -> Iterator[Pattern]:
    """Yield the patterns that fit the cases, from the one that most other batches fit to the one that prunes most."""
    prune_fully = question.need is Need.NOTHING
    pattern = partial(Pattern, weighted=tuple(cases.weights), certain=(), pinned=model.pinned, logged=tuple(cases.logs))
    if not traced and not prune_fully:
        yield pattern(tuple(range(model.num_visible)))
    if is_traced(cases.codes) or (traced and not prune_fully):
        yield pattern(cases.coded)
    if is_traced(cases.codes) and cases.certain:
        yield pattern(cases.coded, certain=cases.certain)
    if not is_traced(cases.codes):
        seen = cases.codes >= 0
        some = seen.any(0)
        coded, certain = (tuple(np.flatnonzero(mask).tolist()) for mask in (some, some & seen.all(0)))
        if not prune_fully:
            yield pattern(coded)
        yield pattern(coded, certain=certain)


class _Planned(NamedTuple):
    sizes: list[int]
    leaves: dict[Source, list[Leaf]]
    tree: Tree
    program: Program
    cost: Cost


@cached
def _planned(structure: Structure, question: Question, pattern: Pattern) -> _Planned:
    sizes, leaves = _leaves(structure, question, pattern)
    scopes = [(), *(leaf.scope for source in Source for leaf in leaves[source])]
    copies = range(len(structure.families), len(sizes))
    order = search_order(
        scopes, sizes, first=[*copies, *(question.order or ())], last=question.maximized, runs=MANY_RUNS
    )
    check_order(order)
    tree = contraction_tree(scopes, sizes, order, runs=MANY_RUNS, keep_order=question.keeps_order)
    program = build_program(tree, sizes, range(1, 1 + len(question.targets)))
    return _Planned(sizes, leaves, tree, program, cost_of(program, sizes))


@cached
def _sliced(structure: Structure, question: Question, pattern: Pattern) -> Scope:
    planned = _planned(structure, question, pattern)
    return slices_that_fit(planned.program, planned.sizes, question, question.maximized, compiled=True)


def _leaves(structure: Structure, question: Question, pattern: Pattern) -> tuple[list[int], dict[Source, list[Leaf]]]:
    """The sizes of the engine's variables, and the factors that the question needs."""
    sizes, coded, certain = list(structure.domain.sizes), set(pattern.coded), set(pattern.certain)
    indicators = [Leaf(scope, scope[0] if len(scope) == 1 and scope[0] in coded else -1) for scope in question.targets]
    indicators += [Leaf((v,), v) for v in sorted(coded - {leaf.start for leaf in indicators})]
    scopes = [*((v,) for v in pattern.weighted), *pattern.logged]

    def copy(v: int) -> int:
        """A variable with a code in every case links nothing, so each child can have a private copy of it."""
        sizes.append(sizes[v])
        indicators.append(Leaf((len(sizes) - 1,), v))
        return len(sizes) - 1

    soft = list(itertools.chain(*scopes))
    relevant = ancestral_set(structure.families, [*question.variables, *coded, *soft, *pattern.pinned])
    if question.need is Need.EVERY_TABLE:
        relevant = set(range(len(structure.families)))
    elif question.need is not Need.PROBABILITY:
        # Possibility is only asked of evidence with positive tables behind it, so only weights can rule it out.
        seeds = [*question.variables, *(soft if question.need is Need.POSSIBILITY else ())]
        relevant = requisite(structure.families, structure.children, relevant, seeds, certain)
    tables = [
        Leaf((*(copy(p) if p in certain else p for p in structure.families[v][:-1]), v), structure.offsets[v])
        for v in sorted(relevant)
    ]
    kept = {v for leaf in tables for v in leaf.scope}
    indicators = [leaf for leaf in indicators if kept.issuperset(leaf.scope)]
    scopes = list(filter(kept.issuperset, scopes))
    starts = itertools.accumulate((size_of(scope, sizes) for scope in scopes), initial=0)
    return sizes, {Source.INDICATORS: indicators, Source.WEIGHTS: [*map(Leaf, scopes, starts)], Source.TABLES: tables}


@cached
def _problem(structure: Structure, question: Question, pattern: Pattern, support: bytes | None) -> Problem:
    sizes, leaves, tree, *_ = _planned(structure, question, pattern)
    nonzero = None if support is None else np.frombuffer(support, bool)
    kept = {leaf.scope for leaf in leaves[Source.WEIGHTS]}
    num_logs = sum(size_of(scope, sizes) for scope in kept.intersection(pattern.logged))
    asked, sliced = (len(question.targets), question.maximized), _sliced(structure, question, pattern)
    return Problem(sizes, leaves, tree, *asked, nonzero, question.budget, num_logs, sliced)
