"""The continuous part of a question: which groups take part, and what they leave for the discrete engine."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jbn._arrays import AnyArray, filled, is_traced, namespace
from jbn._engine.plan import Scope, size_of
from jbn._exact.answers import answer, precise_unless_traced
from jbn._exact.dispatch import Method
from jbn._exact.pruning import prune
from jbn._exact.question import Need, Question
from jbn._gaussian import (
    Block,
    Group,
    GroupPosteriors,
    Selection,
    Spread,
    blocks_of,
    centered_logs,
    groups_of,
    peak_bytes,
)
from jbn._model import NetworkParts
from jbn._model.data import Cases
from jbn._model.layout import Expansion, Regression, Regressions

_CHUNK_ENTRIES = 2**19
_WORK_PER_COMPILATION = 10**6


class ContinuousQuestion(NamedTuple):
    """The regressions that are left after pruning."""

    regressions: Regressions
    selection: Selection
    logistic_cpds: list[Regression]
    budget: int

    @property
    def groups(self) -> list[Group]:
        return groups_of(self.regressions, self.selection)

    @property
    def blocks(self) -> list[Block]:
        """Raises `IntractableError` if the groups are over budget."""
        return blocks_of(self.regressions, self.selection, self.budget)

    def scopes_of(self, columns: Scope) -> list[Scope]:
        """The discrete parents of each group that holds one of these continuous variables, if it has any."""
        positions = {len(self.regressions.domain.variables) + column for column in columns}
        return [group.scope for group in self.groups if group.scope and not positions.isdisjoint(group.members)]


def prune_continuous(
    net: NetworkParts, cases: Cases, targets: Sequence[int], budget: int, joined: Scope = (), *, narrowest: bool = False
) -> ContinuousQuestion:
    """Prune the regressions. The variables of `joined` are put in one group.

    A column that every case observes splits groups, and an empty one can be pruned, but each such pattern has a plan
    of its own to compile. So a small batch ignores its pattern, unless the `narrowest` plan is asked for.
    """
    regressions, num_discrete = net.regressions, len(net.domain.variables)

    def assuming(evidence: set[int], always_observed: Sequence[int]) -> ContinuousQuestion:
        relevant = frozenset(prune(regressions, Need.PROBABILITY, targets, evidence))
        selection = Selection(relevant, frozenset(v for v in always_observed if v >= num_discrete), joined)
        logistic_cpds = [regressions.of[v] for v in regressions.logistic_cpds if v in relevant]
        return ContinuousQuestion(regressions, selection, logistic_cpds, budget)

    if is_traced(cases.values):
        return assuming(cases.with_evidence, cases.always_observed)
    if num_discrete and not (narrowest or net.is_traced or cases.is_traced) and len(cases) > 1:
        general = assuming(cases.with_evidence, ())
        entries = sum(group.components * len(group.members) ** 2 for group in general.groups)
        if peak_bytes(general.groups) <= budget and len(cases) * entries < _WORK_PER_COMPILATION:
            return general
    missing = np.isnan(np.asarray(cases.values))
    empty, complete = ((num_discrete + np.flatnonzero(marks.all(0))).tolist() for marks in (missing, ~missing))
    if narrowest:
        empty += set(np.flatnonzero((cases.codes < 0).all(0)).tolist()).difference(cases.likelihoods)
    return assuming(cases.with_evidence.difference(empty), complete)


def discrete_question(cases: Cases, continuous: ContinuousQuestion, question: Question) -> tuple[Cases, Question]:
    """What `infer_discrete` will ask, for planning only: the log-likelihoods have scopes and no numbers."""
    families = [(*cpd.given, cpd.child) for cpd in continuous.logistic_cpds]
    logs = dict.fromkeys([*continuous.scopes_of(cases.maybe_measured), *families], filled((cases.size, 1), 0, float))
    return cases.discrete(logs), _with_targets(question, continuous.scopes_of(question.continuous_targets))


def _with_targets(question: Question, scopes: Sequence[Scope]) -> Question:
    more = dict.fromkeys(scope for scope in scopes if scope and scope not in question.targets)
    return Question((*question.targets, *more), question.maximized, Need.PROBABILITY, question.order, question.budget)


def infer_discrete(
    tables: Expansion,
    cases: Cases,
    groups: GroupPosteriors,
    question: Question,
    scopes: Sequence[Scope],
    method: Method,
) -> tuple[AnyArray, AnyArray, dict[Scope, AnyArray]]:
    """Run the discrete engine, with the likelihoods of the continuous evidence as further factors.

    Returns log p(all the evidence), the question's result, and the posterior `[cases, entries]` of each of `scopes`.
    A case with no answer has posteriors of zero, so that no NaN reaches a gradient.
    """
    logs, log_scale = centered_logs(groups.logs)
    sizes, posteriors = cases.domain.sizes, {Scope(): filled((cases.size, 1), 1, tables.dtype)}
    if not sizes:
        return log_scale + filled((cases.size,), 0, tables.dtype), filled((cases.size, 0), 0, float), posteriors
    discrete, wider = cases.discrete({scope: x.T for scope, x in logs.items()}), _with_targets(question, scopes)
    log_evidence, result = answer(precise_unless_traced(tables, discrete), discrete, wider, method)
    if wider.targets:
        xp, ends = namespace(result), [0, *itertools.accumulate(size_of(scope, sizes) for scope in wider.targets)]
        result = xp.where(xp.isfinite(log_evidence)[:, None], result, 0)
        posteriors |= {scope: result[:, ends[i] : ends[i + 1]] for i, scope in enumerate(wider.targets)}
        result = result[:, : ends[len(question.targets)]]
    impossible = (log_evidence == -np.inf) | (log_scale == -np.inf)
    return namespace(log_evidence, log_scale).where(impossible, -np.inf, log_evidence + log_scale), result, posteriors


def case_chunks(blocks: Sequence[Block], cases: int, spread: Spread) -> Iterator[slice]:
    """Consecutive rows, few enough that conditioning them takes little memory."""
    entries = sum((block.inner_at if spread == "covariances" else block.bias_at).size for block in blocks)
    widest = max((block.columns.shape[1] for block in blocks), default=1)
    size = max(1, _CHUNK_ENTRIES * max(1, widest // 32) // max(entries, 8))
    return (slice(start, start + size) for start in range(0, max(cases, 1), size))
