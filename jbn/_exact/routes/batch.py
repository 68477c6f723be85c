"""Batches, and anything traced: one plan for all the cases.

Evidence enters as indicators, so which cells are observed is data, and changing it needs no new plan. A plan that
is specialised to the observed columns is used where it saves more time than making it takes.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import jax
import numpy as np

from jbn._arrays import AnyArray, filled, is_traced, namespace, nan_if
from jbn._budget import Shortfall
from jbn._cpd import normalized_table
from jbn._engine import Inputs, Source, Task, evaluate, has_kernel, stays_on_host
from jbn._engine.plan import MANY_RUNS, Scope, cost_of
from jbn._exact.pruning import prune
from jbn._exact.question import Need, Question
from jbn._exact.routes.problems import (
    Pattern,
    Zeros,
    by_live_terms,
    fits_without_search,
    outline_of,
    planned,
    problem_of,
)
from jbn._exact.routes.route import Outline
from jbn._exact.routes.single_case import whole_order
from jbn._model.data import Cases, check_range, extreme_codes
from jbn._model.layout import Expansion

_OPERATIONS_PER_COMPILATION = 3 * 10**9
_OPERATIONS_PER_CASE_ALONE = 10**6
"""About what the engine does in the time that it takes to plan one case by itself."""

LARGE_NETWORK = 5_000
"""From this many variables, even a plan with no search takes a second."""

_HEAVY = 2**20
"""A plan with fewer entries always beats its cases one by one."""

# Rough nanoseconds on a CPU: for a case alone in NumPy, and in the kernel.
_PLAN_ALONE, _STEP_ALONE, _ENTRY_ALONE = 3_000_000, 20_000, 2
_ENTRY, _OPERATION = 0.6, 0.03
_LOWERING, _LOWERING_WITH_ZEROS = 30, 200

_MAX_TABLES_BY_CASE, _MAX_ENTRIES_BY_CASE = 16, 1024
"""`vmap` over cases alone copies such tables for each case."""


def flatten(data: Cases) -> Cases:
    """The cases along one axis, with the likelihoods that are in log space moved to `log_potentials`."""
    return logs_as_potentials(data.flat())


def logs_as_potentials(flat: Cases) -> Cases:
    likelihoods, logs = dict(flat.likelihoods), dict(flat.log_potentials)
    for v in flat.in_log_space:
        logs[v,] = logs.get((v,), 0) + likelihoods.pop(v)
    return replace(flat, likelihoods=likelihoods, log_potentials=logs, in_log_space=())


class Batch:
    """The route of cases that share one plan.

    It takes the most general pattern that fits the budget, unless a narrower one pays for its compilation. If none
    fits, the narrowest is sliced.
    """

    def __init__(self, model: Expansion, data: Cases, question: Question) -> None:
        cases = self._flatten(data)
        question = _with_need(model, cases, question)
        self._model, self._data, self._cases, self._question = model, data, cases, question
        self._pattern = _choose_pattern(model, cases, question)
        self._leaves, self._by_case, self.plan = planned(model.structure, question, self._pattern)

    def _flatten(self, data: Cases) -> Cases:
        return flatten(data)

    @property
    def shortfall(self) -> Shortfall | None:
        return self.plan.shortfall

    @property
    def is_better_case_by_case(self) -> bool:
        """For concrete cases: whether shrinking the plan by each one's own evidence would beat running it as it is."""
        if not self.plan.whole_shortfall:
            return self._is_too_heavy()
        if self.plan.order.shortfall or self._model.decompositions:
            return True
        has_gaps = self._pattern.maybe_observed != self._pattern.always_observed
        return (has_gaps and self.plan.whole_cost.operations > _OPERATIONS_PER_CASE_ALONE) or bool(self.shortfall)

    def _is_too_heavy(self) -> bool:
        plan, cases, cost = self.plan, self._cases, self.plan.whole_cost
        if cost.entries < _HEAVY or cases.log_potentials or cases.is_traced or not stays_on_host():
            return False
        # The share of the cases that observe a variable shrinks, on average, every tensor that has it.
        sizes, shares = np.array(plan.sizes, float), (cases.codes >= 0).mean(0)
        sizes[: len(shares)] -= (sizes[: len(shares)] - 1) * shares
        shrunk = cost_of(plan.program, sizes.tolist())
        overhead = _PLAN_ALONE + _STEP_ALONE * len(plan.program.steps)
        alone = overhead + _ENTRY_ALONE * shrunk.entries + _OPERATION * shrunk.operations
        lowering = _LOWERING if self._model.support is None else _LOWERING_WITH_ZEROS
        together = (lowering / len(cases) + _ENTRY) * cost.entries + _OPERATION * cost.operations
        return alone < together

    def outline(self) -> Outline:
        return outline_of(self._model, self.plan, self._pattern.always_observed)

    def run(self) -> tuple[AnyArray, AnyArray]:
        model, wrt = self._model, Source.INDICATORS if self._question.targets else None
        traced = is_traced(model.entries) or self._cases.is_traced
        check_range(self._data, model.dtype if traced else np.dtype(np.float64))
        task, ones = self.task(wrt, model.dtype), filled((self._cases.size,), 1, model.dtype)
        weights, marked = self._replaced_tables()
        if (given := model.unnormalized) and self._leaves[Source.TABLES]:
            inputs = self.inputs(given.kept if self._pattern.by_case else given.whole, ones, weights)
            log_evidence, result = evaluate(replace(task, rows=model.structure.rows), inputs)
            return marked(log_evidence), result
        log_evidence, result = evaluate(task, self.inputs(model.entries, ones, weights))
        return model.nan_if_invalid(marked(log_evidence)), result

    def _replaced_tables(self) -> tuple[list[jax.Array], Callable[[AnyArray], AnyArray]]:
        """Those that are weights, and a function that makes a result and its derivatives NaN if any is invalid."""
        given = self._model.unnormalized.replaced if self._model.unnormalized else {}
        tables = {v: normalized_table(given[v].astype(self._model.dtype)) for v in self._pattern.by_case}
        is_invalid = reduce(operator.or_, (fault for _, fault in tables.values()), False)
        weights = [nan_if(is_invalid, tables.pop(v)[0]).reshape(1, -1) for v in self._by_case]
        pruned = [0 * table.sum() for table, _ in tables.values()]
        return weights, lambda result: nan_if(is_invalid, sum(pruned, result))

    def task(self, wrt: Source | None, dtype: np.dtype[Any]) -> Task:
        model = self._model
        zeros = Zeros(model.support, model.likely_support, model.zeros_are_constant)
        problem = problem_of(model.structure, self._question, self._pattern, zeros)
        return Task(problem, (), wrt, dtype, is_undirected=model.log_scale is not None)

    def table_gradient(self, entries: AnyArray, scale: AnyArray, optional: bool) -> tuple[AnyArray, AnyArray]:
        traced = is_traced(entries, scale) or self._cases.is_traced
        dtype, inputs = self._model.dtype if traced else np.dtype(np.float64), self.inputs(entries, scale)
        if optional and not traced and stays_on_host() and has_kernel():
            return evaluate(self.task(None, dtype), inputs)[0], np.zeros(len(entries), dtype)
        return evaluate(self.task(Source.TABLES, dtype), inputs)

    def inputs(self, entries: AnyArray, scale: AnyArray, tables: Sequence[jax.Array] = ()) -> Inputs:
        return inputs_of(entries, self._weights(tables), self._cases.codes, scale)

    def _weights(self, tables: Sequence[jax.Array] = ()) -> list[AnyArray]:
        """`[cases, entries]` for each leaf of the weights."""
        cases, kept = self._cases, {leaf.scope for leaf in self._leaves[Source.WEIGHTS][len(tables) :]}
        given = (*(((v,), w) for v, w in cases.likelihoods.items()), *cases.log_potentials.items())
        return [*tables, *(x for scope, x in given if scope in kept)]


def surely_fits(model: Expansion, data: Cases, question: Question) -> bool:
    """Whether a `Batch` would fit, as far as can be told quickly."""
    question = _with_need(model, cases := flatten(data), question)
    *_, narrowest = _patterns(model, cases, question, is_traced(model.entries) or cases.is_traced)
    return fits_without_search(model.structure, question, narrowest)


def _with_need(model: Expansion, cases: Cases, question: Question) -> Question:
    """Where zeros may rule the evidence out, only its probability shows whether they do."""
    if question.need is Need.POSSIBILITY:
        evidence = [*cases.with_evidence, *itertools.chain(*cases.log_potentials), *model.pinned]
        if is_traced(model.entries) or model.with_zeros & prune(model.structure, Need.PROBABILITY, (), evidence):
            return question._replace(need=Need.PROBABILITY)
    return question


def inputs_of(entries: AnyArray, weights: Sequence[AnyArray], codes: AnyArray, scale: AnyArray) -> Inputs:
    pieces = [filled((codes.shape[0], 0), 0, np.float32), *weights]
    return Inputs(entries, namespace(*pieces).concatenate(pieces, axis=1), codes, scale)


def _choose_pattern(model: Expansion, cases: Cases, question: Question) -> Pattern:
    traced = is_traced(model.entries) or cases.is_traced
    # A caller's jit compiles anyway, and how often it will run is unknown.
    runs = MANY_RUNS if traced else len(cases)
    best, narrowest, operations = None, None, math.inf
    is_large = len(model.structure.families) > LARGE_NETWORK and not (traced or model.decompositions)
    if is_large and question.order is None and whole_order(model.structure).is_hopeless:
        return [*_patterns(model, cases, question, traced)][-1]
    for pattern in _patterns(model, cases, question, traced):
        plan = planned(model.structure, question, pattern).plan
        if plan.order.cost > question.budget and not best:  # planning each of the others could take a second too
            *_, last = _patterns(model, cases, question, traced)
            if (other := planned(model.structure, question, last).plan).whole_shortfall:
                return pattern if other.order.shortfall and not plan.order.shortfall else last
        narrowest = narrowest if plan.order.shortfall else pattern
        if not plan.whole_shortfall and 2 * plan.whole_cost.operations < operations:
            best, operations = pattern, plan.whole_cost.operations
        if best and operations * runs < _OPERATIONS_PER_COMPILATION:
            break
    chosen = best or narrowest or pattern
    return chosen if traced or question.order is not None else by_live_terms(model, question, chosen, runs)


def _patterns(model: Expansion, cases: Cases, question: Question, traced: bool) -> Iterator[Pattern]:
    """Yield the patterns that fit the cases, from the one that most other batches fit to the one that prunes most."""

    def pattern(maybe_observed: Scope, always_observed: Scope = ()) -> Pattern:
        soft = (*cases.likelihoods,), (*cases.log_potentials,)
        return Pattern(maybe_observed, always_observed, *soft, model.pinned, _tables_by_case(model, cases))

    prune_fully = question.need is Need.NOTHING
    if not traced and not prune_fully:
        yield pattern(tuple(range(model.num_visible)))
    if is_traced(cases.codes) or (traced and not prune_fully):
        yield pattern(cases.maybe_observed)
    if is_traced(cases.codes) and cases.always_observed:
        yield pattern(cases.maybe_observed, cases.always_observed)
    if not is_traced(cases.codes):
        always, sometimes = (tuple(np.flatnonzero(codes >= 0).tolist()) for codes in extreme_codes(cases.codes))
        if not prune_fully:
            yield pattern(sometimes)
        yield pattern(sometimes, always)


def _tables_by_case(model: Expansion, cases: Cases) -> Scope:
    """The tables that were replaced for one traced case. Under `vmap`, the other tables then stay shared."""
    replaced = model.unnormalized.replaced if model.unnormalized and cases.size == 1 else {}
    is_few = len(replaced) <= _MAX_TABLES_BY_CASE and len(replaced) < len(model.structure.families)
    return tuple(replaced) if is_few and sum(x.size for x in replaced.values()) <= _MAX_ENTRIES_BY_CASE else ()
