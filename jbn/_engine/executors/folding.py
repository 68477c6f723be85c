"""Summing out the variables of one case that have tiny factors, each by a single einsum.

Writing such a step into a program takes longer than running it, and most steps of a local query are such.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from jbn._arrays import Host
from jbn._engine.executors.arithmetic import SMALLEST
from jbn._engine.plan.ordering import Scope

Term: TypeAlias = tuple[Scope, Host, float]
"""A scope, probabilities over it, and a lower bound on those that are not zero, which is 0 if none is known."""

_MAX_ENTRIES = 1_000
_MAX_OPERANDS = 16


def fold(factors: Iterable[Term], order: Sequence[int], kept: Iterable[int], sizes: Sequence[int]) -> list[Term]:
    """Return factors with the same sum, in which the cheap variables of `order` are gone.

    Every variable is in `order` or in `kept`, and has at least two states. A step is left undone unless the floors
    show that it cannot underflow.
    """
    places = dict.fromkeys(kept, len(order))
    places.update(zip(order, range(len(order)), strict=True))
    place, size = places.__getitem__, sizes.__getitem__
    buckets: list[list[Term]] = [[] for _ in range(len(order) + 1)]
    for factor in factors:
        buckets[min(map(place, factor[0]))].append(factor)
    stuck: set[int] = set()
    for v, bucket in zip(order, buckets, strict=False):
        operands, axes, floor = _operands(bucket, {v: 0})
        if v in stuck or floor < SMALLEST or math.prod(map(size, axes)) > _MAX_ENTRIES:
            stuck.update(axes)  # their buckets lack these factors
            buckets[-1] += bucket
        else:
            scope = tuple(axes[1:])
            message = np.einsum(*operands, range(1, len(axes)))
            buckets[min(map(place, scope)) if scope else -1].append((scope, message, floor))
    return buckets[-1]


def product(factors: Sequence[Term], scope: Scope) -> Host | None:
    """Multiply factors that cover `scope`. Return None if they have other variables too, or might underflow."""
    operands, axes, floor = _operands(factors, {v: i for i, v in enumerate(scope)})
    if floor < SMALLEST or len(axes) > len(scope):
        return None
    result: Host = np.einsum(*operands, range(len(axes)))
    return result


def _operands(factors: Sequence[Term], labels: dict[int, int]) -> tuple[list[Any], list[int], float]:
    """Einsum's arguments for a product, the variables that its labels stand for, and the product's floor.

    `labels` holds the first ones. The floor is 0 for a number of factors that einsum cannot take.
    """
    operands: list[Any] = []
    floor = 1.0 if 0 < len(factors) <= _MAX_OPERANDS else 0.0
    for scope, table, own in factors:
        operands += table, [labels.setdefault(v, len(labels)) for v in scope]
        floor *= own
    return operands, [*labels], floor
