"""Exact inference in a conditional Gaussian network.

Each group of continuous variables is conditioned in each of its components. That leaves a likelihood over the group's
discrete parents, which goes to the one engine. Its posteriors are then the weights of the mixtures.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, is_symbolic, namespace, nan_if
from jbn._exact.answers import impossible_evidence
from jbn._exact.continuous import ContinuousQuestion, case_chunks, discrete_question, infer_discrete, prune_continuous
from jbn._exact.dispatch import CaseByCase, Method, choose_route
from jbn._exact.pruning import prune
from jbn._exact.question import Need, Question
from jbn._gaussian import (
    Spread,
    check_output,
    check_size,
    condition_groups,
    inexact_cases,
    joint_mixture_of,
    mixtures_of,
    observe_determined,
    observed_cells,
    output_limit,
    peak_bytes,
    refuse_undefined,
    scopes_of,
    with_equal_components,
)
from jbn._model import NetworkParts
from jbn._model.data import Cases, check_range, invalid_cases
from jbn._model.results import JointMixture, Mixtures


class Inferred(NamedTuple):
    log_evidence: AnyArray
    result: AnyArray
    """The discrete posteriors end to end, or the MAP states."""
    continuous: Any = None
    """The `Mixtures` of the continuous targets, or their `JointMixture`."""


def infer_hybrid(net: NetworkParts, data: Cases, question: Question, method: Method) -> Inferred:
    num_discrete, cases = len(net.domain.variables), observe_determined(net, data.flat())
    targets = [v for v in question.variables if v < num_discrete]
    targets += [num_discrete + column for column in question.continuous_targets]
    relevant = prune(net.regressions, Need.PROBABILITY, targets, cases.with_evidence)
    need_evidence = bool(question.maximized) or not targets
    inexact = inexact_cases(net.regressions, relevant, cases, targets, need_evidence, joint=question.joint)
    traced, joined = net.is_traced or cases.is_traced, tuple(targets) if question.joint else ()
    net.check_resolution(data)
    if traced:
        check_range(data, net.dtype)

    def answer_rows(rows: slice | Host, continuous: ContinuousQuestion | None = None) -> Inferred:
        part = cases.rows(rows)
        continuous = continuous or prune_continuous(net, part, targets, question.budget, joined, narrowest=True)
        return _answer(net, part, continuous, question, method, [flags[rows] for flags in inexact])

    shared = prune_continuous(net, cases, targets, question.budget, joined, narrowest=not traced and len(cases) == 1)
    if traced or len(cases) < 2 or _fits(net, cases, shared, question, method):
        whole = answer_rows(slice(None), shared)
    else:  # each pattern of observed cells may still have a plan that fits
        patterns = np.unique(observed_cells(cases), axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(patterns, kind="stable")
        parts = [answer_rows(rows) for rows in np.split(order, np.cumsum(np.bincount(patterns))[:-1])]
        if question.continuous_targets:
            padded = with_equal_components([part.continuous for part in parts], question.budget)
            parts = [part._replace(continuous=mixtures) for part, mixtures in zip(parts, padded, strict=True)]
        whole = jax.tree.map(operator.itemgetter(np.argsort(order)), _concatenated(parts))
    if not traced and not data.shape and targets and whole.log_evidence[0] == -np.inf:
        raise impossible_evidence(data)
    if not traced and not data.shape and any(np.isnan(x).any() for x in jax.tree.leaves(whole)):
        flat = net.checked_coefficients
        for part in condition_groups(net.expansion, shared.blocks, (), flat, cases, "nothing", net.dtype).parts:
            refuse_undefined(net.regressions, part.block, part.others)
    with np.errstate(over="ignore"):
        whole = whole._replace(log_evidence=whole.log_evidence.astype(net.dtype))
    shaped: Inferred = jax.tree.map(lambda x: x.reshape(data.shape + x.shape[1:]), whole)
    return shaped


def _fits(net: NetworkParts, cases: Cases, continuous: ContinuousQuestion, question: Question, method: Method) -> bool:
    """Whether the groups, their mixtures and the discrete plan of a whole batch are within the budget."""
    needed, budget = _mixture_bytes(continuous, question), question.budget
    if max(needed, peak_bytes(continuous.groups)) > budget or needed * len(cases) > output_limit(budget):
        return False
    if not net.domain.variables:
        return True
    route = choose_route(net.expansion, *discrete_question(cases, continuous, question), method)
    return type(route) is not CaseByCase  # `FewCases` would fit


def _mixture_bytes(continuous: ContinuousQuestion, question: Question) -> int:
    """The size of one case's posterior mixtures. Single normals are not counted."""
    if not question.continuous_targets or not any(group.scope for group in continuous.groups):
        return 0
    targets = {len(continuous.regressions.domain.variables) + column for column in question.continuous_targets}
    power = 2 if question.joint else 1
    return 8 * sum(group.components * len(targets.intersection(group.members)) ** power for group in continuous.groups)


def _answer(
    net: NetworkParts,
    cases: Cases,
    continuous: ContinuousQuestion,
    question: Question,
    method: Method,
    inexact: Sequence[AnyArray],
) -> Inferred:
    """Answer cases that share one plan. `inexact` is what `inexact_cases` says of them."""
    columns, needed = question.continuous_targets, _mixture_bytes(continuous, question)
    check_size(net.regressions, continuous.groups, needed, question.budget)
    if not is_symbolic(cases.size):
        check_output(needed * cases.size, question.budget)
    spread: Spread = "nothing" if not columns else "covariances" if question.joint else "variances"
    tables, coefficients, blocks = net.expansion, net.checked_coefficients, continuous.blocks
    scopes = scopes_of(blocks, columns)

    def one_chunk(rows: slice) -> Inferred:
        chunk, (no_posterior, no_log_evidence) = cases.rows(rows), (flags[rows] for flags in inexact)
        groups = condition_groups(tables, blocks, continuous.logistic_cpds, coefficients, chunk, spread, net.dtype)
        log_evidence, result, posteriors = infer_discrete(tables, chunk, groups, question, scopes, method)
        xp = namespace(log_evidence, no_posterior, invalid := invalid_cases(chunk))
        log_evidence = nan_if(net.is_invalid, xp.where(no_posterior | invalid, np.nan, log_evidence))
        xp = namespace(log_evidence)
        answered = xp.isfinite(log_evidence)
        mixtures: JointMixture | Mixtures | None = None
        if question.joint:
            mixtures = joint_mixture_of(net, groups.parts, posteriors, columns)
        elif columns:
            mixtures = mixtures_of(groups.parts, posteriors, columns)

        @np.errstate(over="ignore")
        def marked(x: AnyArray) -> AnyArray:
            xp = namespace(x, answered)
            if x.dtype.kind == "i":
                return xp.where(answered[:, None], x, -1)
            return xp.where(answered.reshape(-1, *[1] * (x.ndim - 1)), x, np.nan).astype(net.dtype)

        log_evidence = xp.where(no_log_evidence & answered, np.nan, log_evidence)
        return Inferred(log_evidence, *jax.tree.map(marked, (result, mixtures)))

    chunks = [slice(None)] if net.is_traced or cases.is_traced else case_chunks(blocks, len(cases), spread)
    return _concatenated([one_chunk(rows) for rows in chunks])


def _concatenated(parts: Sequence[Inferred]) -> Inferred:
    whole: Inferred = parts[0] if len(parts) == 1 else jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
    return whole
