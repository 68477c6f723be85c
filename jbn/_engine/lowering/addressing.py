"""Where the entries of a dense tensor lie."""

from collections.abc import Sequence

import numpy as np

from jbn._arrays import Host
from jbn._engine.plan.ordering import Scope


def strides_of(scope: Scope, sizes: Sequence[int]) -> dict[int, int]:
    strides, stride = {}, 1
    for v in reversed(scope):
        strides[v], stride = stride, stride * sizes[v]
    return strides


def offsets_along(axes: Sequence[Sequence[int]], width: int) -> Host:
    """`[places, width]`. Each axis is a size, and then its strides in `width` tensors."""
    offsets = np.zeros((1, width), np.int32)
    for size, *strides in reversed(axes):
        steps = np.arange(size, dtype=np.int32)[:, None, None] * np.array(strides, np.int32)
        offsets = (steps + offsets).reshape(-1, width)
    return offsets


def offsets_of(shape: Sequence[int], strides: Sequence[int]) -> Host:
    """`offsets_along` for one tensor."""
    return offsets_along([*zip(shape, strides, strict=True)], 1)[:, 0]
