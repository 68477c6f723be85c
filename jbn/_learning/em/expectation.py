"""The E step: the expected sufficient statistics of a batch, at some parameters."""

import math
import operator
from collections.abc import Container, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, broadcast_to, has_tracers, is_traced, may_be_set, namespace
from jbn._cpd import CPD, Kind
from jbn._engine.plan import Scope
from jbn._exact import Need, Question, case_chunks, infer_discrete, prune_continuous, table_gradient
from jbn._gaussian import BlockPosterior, StandIn, centered_logs, condition_groups, inexact_cases, observe_formulas
from jbn._learning.data import Batch
from jbn._learning.statistics import Choices, Outcomes, Scatter, Statistics, added, is_fitted, summarize, sums_by
from jbn._model import NetworkParts
from jbn._model.data import Cases, invalid_cases
from jbn._model.layout import Expansion, Regression, Regressions, pull_back
from jbn._runtime import bucket, eager_jit, follows_device, is_on_accelerator
from jbn._sampling import family_beliefs


class Point(NamedTuple):
    """The parameters at one step."""

    entries: AnyArray
    custom_cpds: dict[int, CPD]
    """Those that are fitted. `entries` holds their tables."""
    coefficients: AnyArray


class Expectation(NamedTuple):
    """The result of an E step on some rows."""

    counts: AnyArray
    statistics: Statistics
    objective: AnyArray
    """The log-likelihood of the possible rows."""
    impossible_rows: AnyArray
    rows: int

    @staticmethod
    def of(counts: AnyArray, statistics: Statistics, log_probs: AnyArray, weights: AnyArray) -> "Expectation":
        """Under a trace, a log-probability of NaN marks a row that would be refused, and spoils the counts."""
        objective, left_out = _objective(log_probs, weights)
        if is_on_accelerator(left_out):
            count = int(_count(left_out))
            rows = np.asarray(_places(left_out, bucket(count, least=2**10)))[:count] if count else np.zeros(0, int)
            return Expectation(counts, statistics, np.float64(objective), rows, len(weights))
        if not is_traced(log_probs, weights):
            return Expectation(counts, statistics, objective, np.flatnonzero(left_out), len(weights))
        valid = ~jnp.isnan(log_probs).any() & (weights >= 0).all()
        counts, objective = (jnp.where(valid, x, jnp.nan) for x in (counts, objective))
        impossible = jnp.flatnonzero(left_out, size=weights.size, fill_value=-1)
        return Expectation(counts, statistics, objective, impossible, weights.size)

    def plus(self, later: "Expectation") -> "Expectation":
        """The rows of `later` are numbered after these. Padding stays -1."""
        impossible = self.impossible_rows, later.impossible_rows + self.rows * (later.impossible_rows >= 0)
        return Expectation(
            counts=self.counts + later.counts,
            statistics=added(self.statistics, later.statistics),
            objective=self.objective + later.objective,
            impossible_rows=namespace(*impossible).concatenate(impossible),
            rows=self.rows + later.rows,
        )

    def without(self, fixed: Container[int]) -> "Expectation":
        return self._replace(statistics={v: x for v, x in self.statistics.items() if v not in fixed})


@follows_device
def _objective(log_probs: AnyArray, weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The log-likelihood of the possible rows, and a mask of the others that have some weight."""
    possible = log_probs != -np.inf
    return (namespace(log_probs, weights).where(possible, log_probs, 0) * weights).sum(), ~possible & (weights > 0)


_count = eager_jit(jnp.count_nonzero)
_places = eager_jit(lambda mask, size: jnp.flatnonzero(mask, size=size), static_argnums=1)


def expectation(
    net: NetworkParts, support: Expansion, budget: int, point: Point, batch: Batch, is_last: bool
) -> Expectation:
    """`net` gives the structure, and `support` the zeros that every step has. The last step needs no counts."""
    batch = batch.on_host() if is_traced(point.entries) else batch
    data, weights, tables = batch.data, batch.weights_or_ones(), net.expanded(point.entries)

    def counted(cases: Cases, weights: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The expected count of an entry theta is theta * d log P(case) / d theta."""
        log_probs, gradient = table_gradient(support, tables.entries, cases, weights, budget, optional=is_last)
        return log_probs, point.entries * pull_back(net.structure, gradient)

    statistics, invalid = Statistics(), invalid_cases(data)
    if not net.regressions.of:
        log_probs, counts = counted(data, weights)
        if isinstance(log_probs, np.ndarray):  # as from the rows' own plans, even if the cases are on an accelerator
            weights = np.asarray(weights)
    else:
        data = observe_formulas(net.regressions, data)
        pruned, question = prune_continuous(net, data, (), budget), Question((), (), Need.PROBABILITY, None, budget)
        invalid = invalid | inexact_cases(net.regressions, pruned.selection.relevant, data, (), True)[0]
        blocks, logistic_cpds, counts, pieces = pruned.blocks, pruned.logistic_cpds, 0 * point.entries, []
        scopes = [*(scope for block in blocks for scope in block.scopes), *((*x.given, x.child) for x in logistic_cpds)]
        for rows in [slice(None)] if has_tracers(point, batch) else case_chunks(blocks, len(data), "covariances"):
            cases = data.rows(rows)
            groups = condition_groups(
                tables, blocks, logistic_cpds, point.coefficients, cases, "covariances", net.dtype
            )
            logs, _, posteriors = infer_discrete(
                tables, cases, groups, question, [*dict.fromkeys(scopes)], "elimination"
            )
            amounts = namespace(logs, weights).where(logs == -np.inf, 0, weights[rows])
            if len(point.entries):
                discrete = cases.discrete({scope: x.T for scope, x in centered_logs(groups.logs)[0].items()})
                counts = counts + counted(discrete, amounts)[1]
            more = expected_statistics(net.regressions, groups.parts, logistic_cpds, posteriors, cases.values, amounts)
            statistics = added(statistics, more)
            pieces.append(logs)
        log_probs = namespace(*pieces).concatenate(pieces)
    if may_be_set(invalid):
        log_probs = namespace(log_probs, invalid).where(invalid, np.nan, log_probs)
    return Expectation.of(counts, statistics, log_probs, weights)


def loopy_expectation(net: NetworkParts, point: Point, batch: Batch) -> Expectation:
    """The E step with the family beliefs of loopy propagation for posteriors, and its Bethe log-likelihood."""
    batch, tables = batch.on_host(), net.expanded(point.entries)
    log_probs, counts, _ = family_beliefs(tables, batch.data, weights := batch.weights_or_ones())
    gradient = counts / namespace(tables.entries).where(tables.entries > 0, tables.entries, 1)
    return Expectation.of(point.entries * pull_back(net.structure, gradient), Statistics(), log_probs, weights)


def expected_statistics(
    regressions: Regressions,
    blocks: Sequence[BlockPosterior],
    logistic_cpds: Sequence[Regression],
    posteriors: Mapping[Scope, AnyArray],
    values: AnyArray,
    weights: AnyArray,
) -> Statistics:
    """From the blocks' means and covariances, and the posteriors `[cases, entries]` of their discrete parents."""
    first, statistics = len(regressions.domain.variables), Statistics()
    for part in blocks:
        others = {other.member.place: other for other in part.others}
        for g, (scope, columns) in enumerate(zip(part.block.scopes, part.block.columns.tolist(), strict=True)):
            shares, barren = (posteriors[scope] * weights[:, None]).T, dict[int, AnyArray]()
            for i, one in enumerate(regressions.of[first + column] for column in columns):
                if other := others.get(i):
                    barren[columns[i]] = other.is_unknown[g]
                    if is_fitted(one) and one.kind is not Kind.UNIFORM:
                        statistics[one.child] = _summary(one, other, g, shares)
                    continue
                own = shares
                # Below a stand-in that says nothing, a variable is barren, and would only slow EM down.
                if above := [barren[column] for column in one.inputs if column in barren]:
                    barren[columns[i]] = reduce(operator.or_, above)
                    own = shares * ~barren[columns[i]]
                configurations = (part.block.bias_at[g, :, i] - one.start) // one.width
                group = GroupMoments(columns, own, part.means[g], part.spread[g])
                statistics[one.child] = group.scatter(one, columns[i], configurations, values)
    for one in logistic_cpds:
        inputs, shares = values[:, np.array(one.inputs)], posteriors[*one.given, one.child] * weights[:, None]
        xp = namespace(inputs, shares)
        # A row that misses a continuous parent is accepted only if this CPD is barren in it, so it adds nothing.
        shares, inputs = xp.where(xp.isnan(inputs).any(1, keepdims=True), 0, shares), xp.nan_to_num(inputs)
        rows, cells = jnp.indices(shares.shape).reshape(2, -1) if is_traced(shares) else np.nonzero(shares)
        statistics[one.child] = Choices(inputs[rows], cells, shares[rows, cells])
    return statistics


def _summary(one: Regression, other: StandIn, g: int, shares: AnyArray) -> AnyArray:
    """The statistics of a member of group `g` that is not normal. Each case is an outcome in each component."""
    xp, configurations = namespace(shares, other.x, other.rows), other.member.configurations[g]
    weights, rows = xp.where(other.weighed[g], shares, 0), other.rows[None]
    if len(configurations) > (count := math.prod(one.shape)):
        weights = sums_by(configurations, weights, count)
    elif count > 1:
        weights = weights[np.argsort(configurations)]
    if one.kind.traits.is_linear:
        rows = other.rows[g, np.unique(configurations, return_index=True)[1], 0]
    columns = np.arange(count, dtype=np.int32)[:, None], other.x[g], *(x[g] for x in other.inputs)
    cells, values, *inputs = (broadcast_to(x, weights.shape).ravel() for x in columns)
    parents = xp.stack(inputs, 1) if inputs else values[:, None][:, :0]
    return summarize(one, rows, Outcomes(parents, cells, values, weights.ravel()))


class GroupMoments(NamedTuple):
    """The posterior of a group of continuous variables: a mixture of Gaussians for each case."""

    columns: list[int]
    weights: AnyArray
    """`[components, cases]`, times the weight of the case."""
    means: AnyArray
    covariances: AnyArray
    """`[components, cases or 1, columns, columns]`."""

    def scatter(self, one: Regression, child: int, configurations: AnyArray, values: AnyArray) -> Scatter:
        """The expected scatter of a regression, given its child's column and each component's configuration.

        A parent outside the group is observed in `values`.
        """
        family, (columns, weights, means, covariances) = (*one.inputs, child), self
        xp, inside, count = namespace(weights, means, values), np.isin(family, columns), math.prod(one.shape)
        places = np.array([columns.index(column) if column in columns else 0 for column in family])
        points = (
            means[..., places] if inside.all() else xp.where(inside, means[..., places], values[:, np.array(family)])
        )
        between = Scatter.of(
            broadcast_to(configurations[:, None], weights.shape).ravel(),
            weights.ravel(),
            points.reshape(-1, len(family)),
            count,
        )
        within = covariances[..., places[:, None], places] * np.outer(inside, inside)
        weights = weights.sum(1, keepdims=True) if within.shape[1] == 1 else weights
        within = sums_by(configurations, (weights[..., None, None] * within).sum(1), count)
        return between._replace(squares=between.squares + within)
