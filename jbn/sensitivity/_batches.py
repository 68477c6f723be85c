"""Running a compiled function on a concrete batch of any shape, with few compilations."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from jbn._errors import IntractableError
from jbn._model.data import Cases
from jbn._runtime import bucket

Batch = TypeVar("Batch")
Result = TypeVar("Result")


def call_padded(function: Callable[[Batch], Result], batch: Batch, shape: tuple[int, ...]) -> Result:
    """Flatten the leading axes `shape` of a pytree and pad them to a bucket. The results are NumPy's, and unpadded."""
    count = math.prod(shape)
    rows = np.resize(np.arange(count), bucket(count, least=0))
    with jax.core.eval_context():
        padded = function(jax.tree.map(lambda x: np.asarray(x).reshape(count, *x.shape[len(shape) :])[rows], batch))
    result: Result = jax.tree.map(lambda x: np.asarray(x)[:count].reshape(shape + x.shape[1:]), padded)
    return result


def map_cases(of_batch: Callable[[Cases], Result], of_case: Callable[[Cases], Result], data: Cases) -> Result:
    """Call `of_batch` through `call_padded`. If that is intractable, call `of_case` on each batch of one."""
    try:
        return call_padded(of_batch, data.without_index(), data.shape)
    except IntractableError:
        if 0 in data.shape:
            raise
    # No one plan fits all the cases, but each may fit once its own evidence has pruned the graph.
    cases = data.flat()
    results = [of_case(cases.rows(np.s_[row : row + 1])) for row in range(len(cases))]
    stacked: Result = jax.tree.map(lambda *x: np.reshape(x, data.shape + x[0].shape), *results)
    return stacked
