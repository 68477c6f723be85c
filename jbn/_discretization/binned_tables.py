"""The tables of a network whose numeric variables are cut into the user's bins.

Each is the CPD, averaged over the parents' bins. Within its bin a parent lies as its prior does, independently of the
other parents. A child's far tail comes from the far end of a wide bin, so that is where the average needs most care.
Where samples show that the parents are not independent within their bins, they correct it.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from scipy.special import ndtr, ndtri

from jbn._arrays import Host
from jbn._cpd import Family, SumDistribution, SumKind, Table, state_log_probs
from jbn._discretization.adaptive import adaptive_marginals
from jbn._discretization.cells import tails
from jbn._discretization.conditionals import Unsuitable
from jbn._discretization.drawing import draws
from jbn._discretization.sums import TERMS, Sum
from jbn._discretization.tabulation import interval_masses
from jbn._graph import ancestral_set
from jbn._model import Network, NetworkParts, Node, parts_of
from jbn._model.data import Cases, encode
from jbn._model.layout import Regression

_BUDGET = 2**30
_FEW_ANCESTORS = 4
_LEAST_POINTS, _MOST_POINTS, _EVALUATIONS = 64, 2**14, 2**21
"""For each configuration of the parents' bins, and for a whole table."""
_DRAWS = 2**22
_CHUNK = 2**20
_SIGMAS = 6

_Prior = tuple[Host, Host]
"""Sorted values, and their weights."""


def binned_nodes(key: jax.Array, net: Network, samples: Host, in_bins: Cases) -> Iterator[Node]:
    """`samples` has a column for each numeric variable, and `in_bins` holds the same cases as the new states."""
    parts, binned = parts_of(net), in_bins.domain
    first, nodes = len(parts.domain.variables), parts.nodes()
    for node in nodes:
        if parts.domain.position(node.name, continuous=True) in parts.regressions.of:
            names = (*node.parents, node.name)
            Family(names, tuple(map(binned.states_of, names)), binned.code).check_table()
    priors = _priors(key, parts, samples)
    edges = [np.array(binned.matcher(binned.position(name)).bins.edges) for name in parts.domain.continuous]  # type: ignore[union-attr]
    for node in nodes:
        if not (one := parts.regressions.of.get(v := parts.domain.position(node.name, continuous=True))):
            yield node
            continue
        # A bin holds its lower edge, as that is rounded in the network's dtype. A CDF counts the upper one.
        own = None if v < first else _just_below(edges[v - first], parts.dtype)
        with np.errstate(all="ignore"):
            parents = [(priors[column], _just_below(edges[column], parts.dtype)) for column in one.inputs]
            table = _table(jax.random.fold_in(key, v), parts, one, parents, own, len(binned.states_of(node.name)))
        # Its axes are the discrete parents and then the continuous ones.
        axes = sorted(range(len(node.parents)), key=lambda i: not parts.domain.states_of(node.parents[i]))
        table = np.moveaxis(table, range(len(axes)), axes)
        if one.inputs and len(node.parents) > 1:
            table = _corrected(table, [np.asarray(in_bins.column(name)) for name in (*node.parents, node.name)])
        table = np.where(table < np.finfo(parts.dtype).tiny, 0, table).astype(parts.dtype)
        yield Node(node.name, Table(table), parents=node.parents, states=binned.states_of(node.name))


def _corrected(table: Host, codes: Sequence[Host]) -> Host:
    """A row that the samples contradict takes their frequencies, except in entries too small for them to show."""
    counts = np.bincount(np.ravel_multi_index(codes, table.shape), minlength=table.size).reshape(table.shape)
    expected = table * (totals := counts.sum(-1, keepdims=True))
    is_wrong = (abs(counts - expected) > _SIGMAS * np.sqrt(expected + 1)).any(-1, keepdims=True)
    is_replaced = is_wrong & (np.maximum(counts, expected) > _SIGMAS)
    # A state that no sample had stays possible.
    frequencies = np.maximum(counts, np.minimum(expected, 0.5)) / np.maximum(totals, 1)
    table = np.where(is_replaced, frequencies, table)
    return np.asarray(table / table.sum(-1, keepdims=True))


def _just_below(edges: Host, dtype: np.dtype[np.floating]) -> Host:
    with np.errstate(over="ignore", invalid="ignore"):
        lower = np.minimum(edges, np.where(np.isinf(rounded := edges.astype(dtype)), edges, rounded))
        return np.where(np.isinf(edges), edges, lower - 1e-13 * abs(lower) - 1e-300)


def _priors(key: jax.Array, parts: NetworkParts, samples: Host) -> dict[int, _Prior]:
    """That of each numeric parent, by column: from adaptive discretisation if it is affordable, or else the samples."""
    first, case = len(parts.domain.variables), encode(parts.domain, None)
    wanted = sorted({first + column for one in parts.regressions for column in one.inputs})
    priors: dict[int, _Prior] = {}

    def refine(targets: Sequence[int]) -> None:
        with contextlib.suppress(Unsuitable):
            if targets and (answer := adaptive_marginals(key, parts, case, {}, targets, _BUDGET)) and answer.ok:
                with np.errstate(all="ignore"):
                    for v in targets:
                        cells, masses, _ = answer.posteriors[v]
                        pieces = cells.pieces(64)
                        centers = (pieces.low + pieces.high) / 2
                        priors[v - first] = (
                            np.round(centers) if cells.is_whole else centers,
                            pieces.weights * masses[pieces.owners],
                        )

    refine(wanted)
    for v in wanted:
        if (
            v - first not in priors
            and sum(u >= first for u in ancestral_set(parts.regressions.families, [v])) <= _FEW_ANCESTORS
        ):
            refine([v])
    return {v - first: priors.get(v - first) or (np.sort(samples[:, v - first]), np.ones(len(samples))) for v in wanted}


def _rule(dimensions: int, count: int) -> tuple[Host, Host]:
    """Normal scores `[dimensions, count]` with weights: a Hammersley-like set, widened so that it reaches the tails."""
    from scipy.stats import qmc

    if not dimensions:
        return np.zeros((0, count)), np.full(count, 1 / count)
    width = 1 + min(2 / dimensions, (math.log2(count) - 5) / 2 / dimensions)
    scores = width * ndtri(qmc.Sobol(dimensions, scramble=False).random(count).T + 0.5 / count)
    weights = np.exp(-(scores**2).sum(0) * (1 - width**-2) / 2)
    return scores, weights / weights.sum()


def _quantiles(prior: _Prior, cuts: Host, scores: Host) -> Host:
    """`[bins, scores]`: within each bin. One that the prior does not reach has its nearest possible value."""
    (values, weights), rows = prior, []
    values, weights = values[weights > 0], weights[weights > 0]
    is_whole, starts = (values == np.round(values)).all(), np.searchsorted(values, cuts, "right")
    for i, (start, stop) in enumerate(itertools.pairwise(starts)):
        if start == stop:
            low, high = cuts[i : i + 2]
            near = high if high < values[0] or low == -np.inf else low
            rows.append(np.full(len(scores), (np.floor(near) + (near == low)) if is_whole else near))
            continue
        below, above = tails(weights[start:stop] / weights[start:stop].sum())
        lower, upper = (
            np.searchsorted(below, ndtr(scores)) - 1,
            stop - start - np.searchsorted(above[::-1], ndtr(-scores)),
        )
        rows.append(values[start + np.clip(np.where(scores < 0, lower, upper), 0, stop - start - 1)])
    return np.stack(rows)


def _table(
    key: jax.Array,
    parts: NetworkParts,
    one: Regression,
    parents: Sequence[tuple[_Prior, Host]],
    cuts: Host | None,
    size: int,
) -> Host:
    """`[*discrete parents, *bins of the numeric parents, states]`."""
    shape, kind = (*one.shape, *(len(x) - 1 for _, x in parents)), one.kind
    rows = math.prod(shape)
    is_drawn = kind.term not in TERMS if isinstance(kind, SumKind) else not kind.traits.has_cdf
    if is_drawn:
        count = max(_DRAWS // rows, _LEAST_POINTS)
    else:
        count = min(max(_EVALUATIONS // (rows * size), _LEAST_POINTS), _MOST_POINTS) if parents else 1
    scores, weights = _rule(len(parents), count := 1 << count.bit_length() - 1)
    points = [_quantiles(prior, x, z) for (prior, x), z in zip(parents, scores, strict=True)]
    step = min(1 << max(_CHUNK // (rows * (1 if is_drawn else size)), 1).bit_length() - 1, count)
    table, positions = np.zeros((*shape, size)), [x[..., None] for x in np.indices(shape, sparse=True)]
    for start in range(0, count, step):
        some, states = slice(start, start + step), positions[: len(one.given)]
        inputs = [x[:, some][place[..., 0]] for x, place in zip(points, positions[len(one.given) :], strict=True)]
        if is_drawn:
            flat, stream = parts.checked_coefficients.astype(parts.dtype), start // step
            values = draws(one, flat, key, stream, (*shape, step), (states, inputs))
            table += _counted(values, weights[some], cuts)
        else:
            masses = _masses(parts.checked_coefficients, one, states, inputs, cuts)
            table += np.einsum("...ps,p", np.broadcast_to(np.nan_to_num(masses), (*shape, step, size)), weights[some])
    # A configuration in which the CPD is undefined, as the root of a negative difference is, cannot occur.
    totals = table.sum(-1, keepdims=True)
    return np.asarray(np.where(totals > 0, table / totals, 1 / size))


def _masses(flat: Host, one: Regression, states: Sequence[Host], inputs: Sequence[Host], cuts: Host | None) -> Host:
    """`[..., points, states]`."""
    states, inputs = ([x[..., None] for x in group] for group in (states, inputs))
    if cuts is None:
        rows = one.rows(flat)[tuple(x[..., 0] for x in states)]
        rows = rows.reshape(*rows.shape[:-1], one.predictors, -1)
        predictors = sum((rows[..., k] * x for k, x in enumerate(inputs)), rows[..., -1])
        logs: Host = np.asarray(state_log_probs(one.kind, np.moveaxis(predictors, -1, 0)))
        return np.moveaxis(np.exp(logs), 0, -1)
    distribution = one.distribution(flat, states, inputs)
    if isinstance(one.kind, SumKind) and isinstance(distribution, SumDistribution):
        distribution = Sum(one.kind.term, distribution)
    return interval_masses(distribution, cuts)


def _counted(values: Host, weights: Host, cuts: Host | None) -> Host:
    assert cuts is not None
    size, rows = len(cuts) - 1, np.arange(values[..., 0].size).reshape(*values.shape[:-1], 1)
    places = rows * size + np.searchsorted(cuts[1:-1], values)
    counts = np.bincount(places.ravel(), (weights * ~np.isnan(values)).ravel(), rows.size * size)
    return counts.reshape(*values.shape[:-1], size)
