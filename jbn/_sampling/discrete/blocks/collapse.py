"""Summing out as many variables as a budget allows, once for all chains and sweeps.

This is the upward pass of variable elimination, stopped short. The chains run on the variables that are left, the
core, whose factors have fewer zeros than the model's. Each bucket gives a table from which its variable is drawn.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._engine import Factor
from jbn._engine.plan import Scope, eliminate, moral_graph, size_of
from jbn._runtime import check_cancelled
from jbn._sampling.bits import RANGE
from jbn._sampling.discrete.posterior import affordable_order


class Collapsed(NamedTuple):
    clusters: list[Scope]
    """In the order of elimination. Each ends with its own variable."""
    thresholds: list[Host]
    """For each cluster, those of the posterior of its variable given the others."""
    core: list[Factor]
    """The logs of the factors that are left, each with a largest entry of 0."""
    is_possible: bool
    """False if some factor is zero everywhere."""


def collapse(log_factors: Sequence[Factor], sizes: Sequence[int], budget: int) -> Collapsed:
    """The clusters have at most `budget` entries in all."""
    clusters = _affordable_clusters([scope for scope, _ in log_factors], sizes, budget)
    rank = {cluster[-1]: i for i, cluster in enumerate(clusters)}
    buckets: list[list[Factor]] = [[] for _ in range(len(clusters) + 1)]
    thresholds, peaks = [], []

    def deliver(scope: Scope, logs: Host) -> None:
        peaks.append(logs.max())
        if scope:
            buckets[min(rank.get(v, len(clusters)) for v in scope)].append((scope, logs - finite(peaks[-1])))

    for factor in log_factors:
        deliver(*factor)
    for cluster, bucket in zip(clusters, buckets, strict=False):
        check_cancelled()
        # NumPy reduces the first axis far faster than a short last one.
        axes = (cluster[-1], *cluster[:-1])
        logs = np.zeros([sizes[v] for v in axes])
        while bucket:
            logs += aligned(*bucket.pop(), axes)
        logs -= finite(row_peaks := logs.max(0))
        weights = np.exp(logs, out=logs)
        with np.errstate(divide="ignore"):
            deliver(cluster[:-1], row_peaks + np.log(weights.sum(0)))
        thresholds.append(thresholds_along(weights))
    return Collapsed(clusters, thresholds, _merged(buckets[-1]), min(peaks, default=0) > -math.inf)


def thresholds_along(weights: Host) -> Host:
    """What `thresholds_of` gives, flat, for float64 weights `[states, *parents]` that need not be normalised.

    A zero adds nothing to the running sum, so it gets no random number.
    """
    total, before = sum(weights), np.zeros(weights.shape[1:])
    scale, thresholds = RANGE / np.where(total > 0, total, 1), np.empty((*before.shape, len(weights)), np.uint32)
    for state, own in enumerate(weights):
        thresholds[..., state] = np.rint(before * scale)
        before += own
    return thresholds.ravel()


def _affordable_clusters(scopes: Sequence[Scope], sizes: Sequence[int], budget: int) -> list[Scope]:
    """Follow an elimination order, and pass over each variable whose cluster is above the largest limit that fits."""
    order = affordable_order(scopes, sizes, budget)

    def within(limit: int) -> list[Scope] | None:
        graph, clusters, total = moral_graph(scopes), [], 0
        for v in order.variables:
            if len(graph[v]) < limit.bit_length() and (size := sizes[v] * size_of(graph[v], sizes)) <= limit:
                clusters.append((*sorted(eliminate(graph, v)), v))
                if (total := total + size) > budget:
                    return None
        return clusters

    if order.cost > budget:  # the last few variables would cost the most, and leave factors that are slow to read
        budget //= 4
    limit = budget
    while (clusters := within(limit)) is None:
        limit //= 2
    return clusters


def _merged(log_factors: Sequence[Factor]) -> list[Factor]:
    """Add each factor to one whose scope holds its own, so that a sweep reads fewer."""
    merged: list[Factor] = []
    holders: dict[int, list[Factor]] = {}
    for scope, logs in sorted(log_factors, key=lambda factor: -len(factor[0])):
        if wider := next((other for other in holders.get(scope[0], ()) if set(scope) <= set(other[0])), None):
            np.add(wider[1], aligned(scope, logs, wider[0]), out=wider[1])
        else:
            merged.append((scope, logs))
            for v in scope:
                holders.setdefault(v, []).append(merged[-1])
    return [(scope, logs - finite(logs.max())) for scope, logs in merged]


def aligned(scope: Scope, table: Host, axes: Scope) -> Host:
    """A view that broadcasts against a table over `axes`."""
    ordered = table.transpose([scope.index(v) for v in axes if v in scope])
    return ordered[tuple(slice(None) if v in scope else None for v in axes)]


def finite(peaks: Host) -> Host:
    return np.where(peaks == -np.inf, 0, peaks)
