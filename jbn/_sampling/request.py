"""What the samplers share: checking arguments, evidence as one array, and batches of evidence."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jbn._arguments import MAX_COUNT, whole_number
from jbn._arrays import AnyArray, namespace
from jbn._budget import MEMORY_BUDGET, budget_bytes, bytes_text
from jbn._errors import IntractableError
from jbn._model import Model, domain_of, dtype_of
from jbn._model.data import Cases, check_log_weights, invalid_cases
from jbn._model.layout import Expansion
from jbn._runtime import to_device


def count_that_fits(
    net: Model, shape: tuple[int, ...], num_samples: object, memory_budget: float, *, cases: int = 1
) -> int:
    """Check `num_samples`, and that so many draws can be held for each index of `shape`, in each of some cases.

    The budget is for one case. A batch may take the default budget too, so a small one does not limit its length.
    """
    count, domain = whole_number("num_samples", num_samples, most=2**62), domain_of(net)
    # The draws exist twice while they are put in order.
    row = len(domain.variables) * domain.code_dtype.itemsize + (1 + len(domain.continuous)) * dtype_of(net).itemsize
    needed, budget = 2 * count * math.prod(shape) * row, budget_bytes(memory_budget)
    if needed > budget or count > MAX_COUNT:
        raise IntractableError(
            f"Keeping {count:,} samples needs about {bytes_text(needed)}, and the limits are "
            f"{bytes_text(budget)} (memory_budget) and {MAX_COUNT:,} samples. "
            f"Draw fewer{', or raise memory_budget' * (count <= MAX_COUNT)}."
        )
    if needed * cases > (limit := max(budget, MEMORY_BUDGET)):
        raise IntractableError(
            f"Keeping {count:,} samples for each of {cases:,} cases needs about {bytes_text(needed * cases)}, and the "
            f"limit is {bytes_text(limit)}. Pass at most {limit // needed:,} cases at a time, or raise memory_budget."
        )
    return count


def log_likelihoods(model: Expansion, data: Cases) -> AnyArray:
    """Evidence of every kind as `[..., states of all variables]`, so that no change of it compiles anything."""
    domain, xp = data.domain, namespace(data.codes, *data.likelihoods.values())
    owners = np.repeat(np.arange(len(domain.sizes)), np.array(domain.sizes, int))
    codes = xp.asarray(data.codes)[..., owners]
    allowed = (codes < 0) | (codes == np.arange(len(owners)) - np.take(domain.offsets, owners))
    check_log_weights(data, model.dtype)
    pieces: list[AnyArray] = []
    done = 0
    with np.errstate(divide="ignore"):
        for v, weights in sorted(data.likelihoods.items()):
            own = weights if v in data.in_log_space else namespace(weights).log(weights)
            pieces += np.zeros((*data.shape, domain.offsets[v] - done)), own
            done = domain.offsets[v + 1]
    logs = xp.concatenate([*pieces, np.zeros((*data.shape, len(owners) - done))], axis=-1)
    auxiliary = np.zeros((*data.shape, model.structure.domain.offsets[-1] - len(owners)))
    logs = xp.concatenate([xp.where(allowed, logs, -np.inf), auxiliary], axis=-1)
    invalid = invalid_cases(data)
    return namespace(invalid, logs).where(invalid[..., None], np.nan, logs).astype(model.dtype)


def for_each_case(function: Callable[..., Any], shape: tuple[int, ...], *by_case: Any) -> Any:
    """Apply a function of one case along the batch axes, a case at a time, so that its workspace is not multiplied."""
    if not shape:
        return function(*by_case)
    flat = jax.tree.map(lambda x: x.reshape(math.prod(shape), *x.shape[len(shape) :]), by_case)
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), jax.lax.map(lambda case: function(*case), flat))


def case_keys(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jax.random.split(key, shape) if shape else key


def case_by_case(run: Callable[[jax.Array, Cases], Any], key: jax.Array, data: Cases) -> Any:
    """Call `run(key, data)`. If a concrete batch is too wide for that, call it for each case and join the results.

    A batch shares one plan, which can leave out only the variables that all of its cases observe.
    """
    try:
        return run(key, data)
    except IntractableError:
        if data.is_traced or math.prod(data.shape) < 2:
            raise
    flat = data.flat()
    # Each case stays a batch, so that an impossible one gets NaN.
    parts = [run(jax.random.fold_in(key, i), flat.rows(np.s_[i : i + 1])) for i in range(len(flat))]

    def join(*leaves: AnyArray) -> AnyArray:
        joined = namespace(*leaves).concatenate(leaves).reshape(data.shape + leaves[0].shape[1:])
        return joined if isinstance(leaves[0], np.ndarray) else to_device(joined)

    return jax.tree.map(join, *parts)
