"""The E step: expected counts and statistics of a batch, at some parameters."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._cpd import CPD, Kind
from jbn._engine.plan import Scope
from jbn._exact import Need, Question, case_chunks, infer_discrete, prune_continuous, table_gradient
from jbn._gaussian import BlockPosterior, centered_logs, condition_groups, inexact_cases
from jbn._learning.data.reading import Batch
from jbn._learning.statistics.regressions import Choices, Scatter, Statistics, added, sums_by
from jbn._model import NetworkParts
from jbn._model.data import Cases, invalid_cases
from jbn._model.layout import Expansion, Regression, Regressions, pull_back


class Point(NamedTuple):
    entries: AnyArray
    custom_cpds: dict[int, CPD]
    """Those that are fitted. `entries` holds their tables."""
    coefficients: AnyArray


class Expected(NamedTuple):
    counts: AnyArray
    statistics: Statistics
    log_probs: AnyArray
    """For each row. Under a trace, NaN for one that would be refused."""
    weights: AnyArray


class Expectation(NamedTuple):
    """The result of an E step: the sum of `Expected` over some batches."""

    counts: AnyArray
    statistics: Statistics
    objective: AnyArray
    """The log-likelihood of the possible rows."""
    impossible_rows: AnyArray
    possible: AnyArray
    """Whether any row is possible."""
    rows: int


def summed(batches: Iterable[Expected], fixed: Container[int]) -> Expectation:
    """Add up the batches, leaving out the regressions of the `fixed` variables."""
    counts: AnyArray = 0
    objective: AnyArray = 0.0
    statistics, impossible, rows, any_possible = Statistics(), list[AnyArray](), 0, False
    for more, of_regressions, log_probs, weights in batches:
        xp, possible = namespace(log_probs, weights), log_probs != -np.inf
        counts, objective = counts + more, objective + (xp.where(possible, log_probs, 0) * weights).sum()
        statistics = added(statistics, {v: x for v, x in of_regressions.items() if v not in fixed})
        any_possible |= (possible & (weights > 0)).any()
        if xp is jnp:
            impossible.append(jnp.flatnonzero(~possible & (weights > 0), size=len(weights), fill_value=-1))
            sound = ~jnp.isnan(log_probs).any() & (weights >= 0).all()
            counts, objective = (jnp.where(sound, x, jnp.nan) for x in (counts, objective))
        else:
            impossible.append(rows + np.flatnonzero(~possible & (weights > 0)))
        rows += len(weights)
    left_out = namespace(*impossible).concatenate(impossible) if impossible else np.zeros(0, int)
    return Expectation(counts, statistics, objective, left_out, any_possible, rows)


def expected(net: NetworkParts, widest: Expansion, budget: int, point: Point, batch: Batch) -> Expected:
    """`net` gives the structure, and `widest` the zeros that every step has."""
    data, weights, structure = batch.data, batch.weights_or_ones(), net.structure
    tables = net.expanded(point.entries)
    if not net.regressions.of:
        log_probs, slopes = table_gradient(widest, tables.entries, data, weights, budget)
        return Expected(point.entries * pull_back(structure, slopes), {}, _marked(log_probs, data), weights)
    posed = prune_continuous(net, data, (), budget)
    lost = inexact_cases(net.regressions, posed.selection.relevant, data, (), True)[0]
    scopes = [
        *(scope for block in posed.blocks for scope in block.scopes),
        *((*t.given, t.child) for t in posed.logistic_cpds),
    ]
    question, traced = (
        Question((), (), Need.PROBABILITY, None, budget),
        is_traced(*point[::2], weights) or data.is_traced,
    )
    counts, statistics, pieces = 0 * point.entries, Statistics(), []
    for rows in [slice(None)] if traced else case_chunks(posed.blocks, len(data), "covariances"):
        chunk = data.rows(rows)
        found = condition_groups(
            tables, posed.blocks, posed.logistic_cpds, point.coefficients, chunk, "covariances", net.dtype
        )
        log_probs, _, posteriors = infer_discrete(
            tables, chunk, found, question, list(dict.fromkeys(scopes)), "elimination"
        )
        amounts = namespace(log_probs, weights).where(log_probs == -np.inf, 0, weights[rows])
        if len(point.entries):
            cases = chunk.discrete({scope: x.T for scope, x in centered_logs(found.logs)[0].items()})
            counts = counts + point.entries * pull_back(
                structure, table_gradient(widest, tables.entries, cases, amounts, budget)[1]
            )
        more = expected_statistics(net.regressions, found.parts, posed.logistic_cpds, posteriors, chunk.values, amounts)
        statistics = added(statistics, more)
        pieces.append(log_probs)
    return Expected(counts, statistics, _marked(namespace(*pieces).concatenate(pieces), data, lost), weights)


def _marked(log_probs: AnyArray, data: Cases, lost: AnyArray = False) -> AnyArray:
    unsound = invalid_cases(data) | lost
    return namespace(log_probs, unsound).where(unsound, np.nan, log_probs)


def expected_statistics(
    layout: Regressions,
    parts: Sequence[BlockPosterior],
    logistic_cpds: Sequence[Regression],
    posteriors: Mapping[Scope, AnyArray],
    values: AnyArray,
    weights: AnyArray,
) -> Statistics:
    """From the parts with their covariances, and the posteriors `[cases, entries]` of their scopes."""
    first, found = len(layout.domain.variables), Statistics()
    for part in parts:
        for g, (scope, columns) in enumerate(zip(part.block.scopes, part.block.columns.tolist(), strict=True)):
            shares = (posteriors[scope] * weights[:, None]).T
            for i, one in enumerate(layout.of[first + column] for column in columns):
                if one.kind is Kind.GAUSSIAN:
                    cells = (part.block.bias_at[g, :, i] - one.start) // one.width
                    family = (*one.inputs, columns[i])
                    moments = part.means[g], part.spread[g]
                    found[one.child] = expected_scatter(one, family, columns, cells, shares, *moments, values)
    for one in logistic_cpds:
        inputs, shares = values[:, np.array(one.inputs)], posteriors[*one.given, one.child] * weights[:, None]
        xp = namespace(inputs, shares)
        # Where a parent is missing the threshold is irrelevant, so the row says nothing about it.
        shares, inputs = xp.where(xp.isnan(inputs).any(1, keepdims=True), 0, shares), xp.nan_to_num(inputs)
        rows, cells = np.indices(shares.shape).reshape(2, -1) if is_traced(shares) else np.nonzero(shares)
        found[one.child] = Choices(inputs[rows], cells, shares[rows, cells])
    return found


def expected_scatter(
    one: Regression,
    family: Scope,
    columns: list[int],
    cells: AnyArray,
    shares: AnyArray,
    means: AnyArray,
    covariances: AnyArray,
    values: AnyArray,
) -> Scatter:
    """A parent that is outside the group is observed. `shares` is `[components, cases]`."""
    xp, inside = namespace(shares, means, values), np.isin(family, columns)
    places = np.array([columns.index(column) if column in columns else 0 for column in family])
    points = means[..., places] if inside.all() else xp.where(inside, means[..., places], values[:, np.array(family)])
    found = Scatter.of(
        cells.repeat(shares.shape[1]), shares.ravel(), points.reshape(-1, len(family)), math.prod(one.shape)
    )
    block = covariances[..., places[:, None], places] * np.outer(inside, inside)
    by_case = shares.sum(1, keepdims=True) if block.shape[1] == 1 else shares
    return found._replace(
        squares=found.squares + sums_by(cells, (by_case[..., None, None] * block).sum(1), len(found.count))
    )
