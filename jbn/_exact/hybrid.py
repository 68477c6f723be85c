"""Exact inference in a conditional Gaussian network.

Each group of continuous variables is conditioned in each of its components. That leaves a likelihood over the group's
discrete parents, which goes to the one engine. Its posteriors are then the weights of the mixtures.
"""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace, nan_if
from jbn._engine.plan import Scope, size_of
from jbn._exact.answers import answer, impossible_evidence
from jbn._exact.dispatch import CaseByCase, Method, choose_route
from jbn._exact.factors import prune
from jbn._exact.question import Need, Question
from jbn._gaussian import (
    Block,
    Group,
    GroupPosteriors,
    Selection,
    Spread,
    blocks_of,
    centered_logs,
    check_output,
    check_size,
    condition_groups,
    groups_of,
    inexact_cases,
    joint_mixture_of,
    mixtures_of,
    observe_constants,
    observed_cells,
    output_limit,
    peak_bytes,
    scopes_of,
    with_equal_components,
)
from jbn._model import NetworkParts
from jbn._model.data import Cases, check_range, invalid_cases
from jbn._model.layout import Expansion, Regression, Regressions

_CHUNK_ENTRIES = 2**19
_WORK_PER_COMPILATION = 10**6


class Inferred(NamedTuple):
    log_evidence: AnyArray
    result: AnyArray
    continuous: Any = None
    """The `Mixtures` of the continuous targets, or their `JointMixture`."""


def infer_hybrid(
    net: NetworkParts, data: Cases, question: Question, method: Method, columns: Scope, joint: bool
) -> Inferred:
    layout, first, cases = net.regressions, len(net.domain.variables), observe_constants(net, data.flat())
    targets = [*(v for v in question.variables if v < first), *(first + column for column in columns)]
    relevant = prune(layout, Need.PROBABILITY, targets, cases.with_evidence)
    lost, unweighed = inexact_cases(layout, relevant, cases, targets, bool(question.maximized) or not targets)
    traced, joined = net.is_traced or cases.is_traced, tuple(targets) if joint and columns else ()
    net.check_resolution(data)
    if traced:
        check_range(data, net.dtype)

    def with_one_plan(rows: Any, posed: ContinuousQuestion | None = None) -> Inferred:
        part = cases.rows(rows)
        posed = posed or prune_continuous(net, part, targets, question.budget, joined, narrowest=True)
        return _answer(net, part, posed, question, method, columns, joint, (lost[rows], unweighed[rows]))

    shared = prune_continuous(net, cases, targets, question.budget, joined, narrowest=len(cases) == 1 and not traced)
    if traced or len(cases) < 2 or _fits(net, cases, shared, question, method, columns, joint):
        whole = with_one_plan(slice(None), shared)
    else:
        # No one plan fits all the cases, but each pattern of observed cells may have one that does.
        patterns = np.unique(observed_cells(cases), axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(patterns, kind="stable")
        found = [with_one_plan(rows) for rows in np.split(order, np.cumsum(np.bincount(patterns))[:-1])]
        if columns:
            padded = with_equal_components([one.continuous for one in found], question.budget)
            found = [one._replace(continuous=mixtures) for one, mixtures in zip(found, padded, strict=True)]
        whole = jax.tree.map(operator.itemgetter(np.argsort(order)), _concatenated(found))
    if not traced and not data.shape and targets and whole.log_evidence[0] == -np.inf:
        raise impossible_evidence(data)
    with np.errstate(over="ignore"):
        whole = whole._replace(log_evidence=whole.log_evidence.astype(net.dtype))
    shaped: Inferred = jax.tree.map(lambda x: x.reshape(data.shape + x.shape[1:]), whole)
    return shaped


def _fits(
    net: NetworkParts,
    cases: Cases,
    posed: "ContinuousQuestion",
    question: Question,
    method: Method,
    columns: Scope,
    joint: bool,
) -> bool:
    """Whether the groups, their mixtures and the discrete plan of a whole batch are within the budget."""
    needed = _mixture_bytes(net, posed, columns, joint)
    if max(needed, peak_bytes(posed.groups)) > question.budget or needed * len(cases) > output_limit(question.budget):
        return False
    if not net.domain.variables:
        return True
    route = choose_route(net.expansion, *discrete_question(net, cases, posed, question, columns), method)
    return not isinstance(route, CaseByCase)


def _mixture_bytes(net: NetworkParts, posed: "ContinuousQuestion", columns: Scope, joint: bool) -> int:
    """For one case."""
    targets = {len(net.domain.variables) + column for column in columns}
    entries = sum(group.components * len(targets.intersection(group.members)) ** (1 + joint) for group in posed.groups)
    return 8 * entries * any(group.scope for group in posed.groups)


def discrete_question(
    net: NetworkParts, cases: Cases, posed: "ContinuousQuestion", question: Question, columns: Scope
) -> tuple[Cases, Question]:
    """What `infer_discrete` will ask, for planning only: the log-likelihoods have scopes and no numbers."""

    def scopes_holding(chosen: Scope) -> list[Scope]:
        positions = {len(net.domain.variables) + column for column in chosen}
        return [group.scope for group in posed.groups if group.scope and not positions.isdisjoint(group.members)]

    scopes = [*scopes_holding(cases.maybe_measured), *((*one.given, one.child) for one in posed.logistic_cpds)]
    targets = tuple(dict.fromkeys([*question.targets, *scopes_holding(columns)]))
    logs = dict.fromkeys(scopes, np.zeros((len(cases), 1)))
    return cases.discrete(logs), question._replace(targets=targets, need=Need.PROBABILITY)


def _answer(
    net: NetworkParts,
    cases: Cases,
    posed: "ContinuousQuestion",
    question: Question,
    method: Method,
    columns: Scope,
    joint: bool,
    inexact: tuple[AnyArray, AnyArray],
) -> Inferred:
    spread: Spread = "nothing" if not columns else "covariances" if joint else "variances"
    if columns:
        needed = _mixture_bytes(net, posed, columns, joint)
        check_size(net.regressions, posed.groups, needed, question.budget)
        check_output(needed * len(cases), question.budget)
    traced, tables, flat = net.is_traced or cases.is_traced, net.expansion, net.checked_coefficients
    scopes = scopes_of(posed.blocks, columns)

    def one_chunk(rows: slice) -> Inferred:
        chunk, lost, unweighed = cases.rows(rows), inexact[0][rows], inexact[1][rows]
        evaluated = condition_groups(tables, posed.blocks, posed.logistic_cpds, flat, chunk, spread, net.dtype)
        log_evidence, result, posteriors = infer_discrete(tables, chunk, evaluated, question, scopes, method)
        xp = namespace(log_evidence, lost, invalid := invalid_cases(chunk))
        log_evidence = nan_if(net.is_invalid, xp.where(lost | invalid, np.nan, log_evidence))
        xp = namespace(log_evidence)
        answered = xp.isfinite(log_evidence)
        continuous: Any = None
        if columns:
            continuous = (
                joint_mixture_of(net, evaluated.parts, posteriors, columns)
                if joint
                else mixtures_of(evaluated.parts, posteriors, columns)
            )

        def marked(x: AnyArray) -> AnyArray:
            xp = namespace(x, answered)
            if x.dtype.kind == "i":
                return xp.where(answered[:, None], x, -1)
            return xp.where(answered.reshape(-1, *[1] * (x.ndim - 1)), x, np.nan).astype(net.dtype)

        log_evidence = xp.where(unweighed & answered, np.nan, log_evidence)
        return Inferred(log_evidence, *jax.tree.map(marked, (result, continuous)))

    runs = [slice(None)] if traced else case_chunks(posed.blocks, len(cases), spread)
    return _concatenated([one_chunk(rows) for rows in runs])


def _concatenated(found: Sequence[Inferred]) -> Inferred:
    whole: Inferred = found[0] if len(found) == 1 else jax.tree.map(lambda *pieces: np.concatenate(pieces), *found)
    return whole


class ContinuousQuestion(NamedTuple):
    """The continuous part of a question, once it is pruned."""

    layout: Regressions
    selection: Selection
    logistic_cpds: list[Regression]
    budget: int

    @property
    def groups(self) -> list[Group]:
        return groups_of(self.layout, self.selection)

    @property
    def blocks(self) -> list[Block]:
        """Raises `IntractableError` if the groups are over budget."""
        return blocks_of(self.layout, self.selection, self.budget)


def prune_continuous(
    net: NetworkParts, cases: Cases, targets: Sequence[int], budget: int, joined: Scope = (), *, narrowest: bool = False
) -> ContinuousQuestion:
    """Prune, and form the groups.

    Unless the `narrowest` is asked for, a small batch gets the plan that fits any other, which spares it a compilation.
    """
    layout, first = net.regressions, len(net.domain.variables)

    def posed(observed: set[int], certain: Sequence[int]) -> ContinuousQuestion:
        relevant = frozenset(prune(layout, Need.PROBABILITY, targets, observed))
        selection = Selection(relevant, frozenset(v for v in certain if v >= first), joined)
        logistic_cpds = [layout.of[v] for v in layout.logistic_cpds if v in relevant]
        return ContinuousQuestion(layout, selection, logistic_cpds, budget)

    if is_traced(cases.values):
        return posed(cases.with_evidence, cases.always_observed)
    if first and len(cases) > 1 and not narrowest and not net.is_traced and not cases.is_traced:
        general = posed(cases.with_evidence, ())
        entries = sum(group.components * len(group.members) ** 2 for group in general.groups)
        if peak_bytes(general.groups) <= budget and len(cases) * entries < _WORK_PER_COMPILATION:
            return general
    missing = np.isnan(np.asarray(cases.values))
    empty, complete = ((first + np.flatnonzero(marks.all(0))).tolist() for marks in (missing, ~missing))
    if narrowest:
        empty += set(np.flatnonzero((cases.codes < 0).all(0)).tolist()).difference(cases.likelihoods)
    return posed(cases.with_evidence.difference(empty), complete)


def case_chunks(blocks: Sequence[Block], cases: int, spread: Spread) -> Iterator[slice]:
    """Runs of cases whose temporaries stay small."""
    entries = sum((block.inner_at if spread == "covariances" else block.bias_at).size for block in blocks)
    widest = max((block.columns.shape[1] for block in blocks), default=1)
    size = max(1, _CHUNK_ENTRIES * max(1, widest // 32) // max(entries, 8))
    return (slice(start, start + size) for start in range(0, max(cases, 1), size))


def infer_discrete(
    tables: Expansion,
    cases: Cases,
    evaluated: GroupPosteriors,
    question: Question,
    scopes: Sequence[Scope],
    method: Method,
) -> tuple[AnyArray, AnyArray, dict[Scope, AnyArray]]:
    """The log-probability of all the evidence, the question's result, and the posteriors of further scopes.

    A case with no answer has posteriors of zero, which spoil no gradient.
    """
    logs, log_evidence = centered_logs(evaluated.logs)
    sizes, more = cases.domain.sizes, [scope for scope in scopes if scope and scope not in question.targets]
    asked, posteriors = (*question.targets, *more), {Scope(): np.ones((len(cases), 1), tables.dtype)}
    if not sizes:
        return log_evidence + np.zeros(len(cases), tables.dtype), np.zeros((len(cases), 0)), posteriors
    discrete = cases.discrete({scope: x.T for scope, x in logs.items()})
    model = tables if is_traced(tables.entries) or discrete.is_traced else tables.precise
    found, result = answer(model, discrete, question._replace(targets=asked, need=Need.PROBABILITY), method)
    if asked:
        xp, ends = namespace(result), [0, *itertools.accumulate(size_of(scope, sizes) for scope in asked)]
        result = xp.where(xp.isfinite(found)[:, None], result, 0)
        posteriors |= {
            scope: result[:, slice(*span)] for scope, span in zip(asked, itertools.pairwise(ends), strict=True)
        }
        result = result[:, : ends[len(question.targets)]]
    xp = namespace(found, log_evidence)
    return xp.where((found == -np.inf) | (log_evidence == -np.inf), -np.inf, found + log_evidence), result, posteriors
