"""What the samplers share: checking arguments, evidence as one array, and batches of evidence."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._errors import ArgumentError, IntractableError, SamplingError, listing
from jbn._exact.question import budget_bytes, bytes_text
from jbn._model.data import Data, invalid_cases
from jbn._model.network import Network

MAX_COUNT = 2 * 10**9
"""Compiled loops count in 32 bits."""


def check_key(key: object) -> None:
    typed = isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not typed and getattr(key, "dtype", None) != np.uint32:
        raise ArgumentError(f"The first argument must be a key, such as jax.random.key(0), not a {type(key).__name__}.")
    if np.ndim(key) != (0 if typed else 1):  # type: ignore[arg-type]
        raise ArgumentError("The first argument must be one key. For several, map over them with jax.vmap.")


def whole_number(name: str, value: object, least: int = 1, most: int = MAX_COUNT) -> int:
    """Check a count. A whole float such as 1e6 is one."""
    if is_traced(value):
        raise ArgumentError(f"{name} must be static. Close over it, or name it in jax.jit's static_argnames.")
    number: Any = value.item() if isinstance(value, np.ndarray | jax.Array) and not value.ndim else value
    is_number = isinstance(number, numbers.Real) and not isinstance(number, bool)
    if not (is_number and number >= least and number % 1 == 0):
        raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if number > most:
        raise ArgumentError(f"{name} can be at most {most:,}, not {value!r}.")
    return int(number)


def count_that_fits(net: Network, shape: tuple[int, ...], num_samples: object, memory_budget: float) -> int:
    """Check `num_samples`, and that so many draws for each case can be held."""
    count, domain = whole_number("num_samples", num_samples, most=2**62), net._structure.domain
    # The draws exist twice while they are put in order.
    needed = 2 * count * math.prod(shape) * (len(domain.variables) * domain.code_dtype.itemsize + net._dtype.itemsize)
    if needed > budget_bytes(memory_budget) or count > MAX_COUNT:
        raise IntractableError(
            f"Keeping {count:,} samples needs about {bytes_text(needed)}, and the limits are "
            f"{bytes_text(budget_bytes(memory_budget))} (memory_budget) and {MAX_COUNT:,} samples. "
            "jbn.estimate gives marginals from any number of samples in constant memory."
        )
    return count


def log_likelihoods(net: Network, data: Data) -> AnyArray:
    """Evidence of every kind as `[..., states of all variables]`, so that no change of it compiles anything."""
    domain, xp = data._domain, namespace(data.codes, *data._weights.values())
    owners = np.repeat(np.arange(len(domain.sizes)), domain.sizes)
    codes = xp.asarray(data.codes)[..., owners]
    allowed = (codes < 0) | (codes == np.arange(len(owners)) - np.take(domain.offsets, owners))
    pieces: list[AnyArray] = []
    done = 0
    with np.errstate(divide="ignore"):
        for v, weights in sorted(data._weights.items()):
            pieces += np.zeros((*data.shape, domain.offsets[v] - done)), namespace(weights).log(weights)
            done = domain.offsets[v + 1]
    logs = xp.concatenate([*pieces, np.zeros((*data.shape, len(owners) - done))], axis=-1)
    return xp.where(invalid_cases(data)[..., None], np.nan, xp.where(allowed, logs, -np.inf)).astype(net._dtype)


def for_each_case(function: Callable[..., Any], shape: tuple[int, ...], *by_case: Any) -> Any:
    """Apply a function of one case along the batch axes, a case at a time, so that its workspace is not multiplied."""
    if not shape:
        return function(*by_case)
    flat = jax.tree.map(lambda x: x.reshape(math.prod(shape), *x.shape[len(shape) :]), by_case)
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), jax.lax.map(lambda case: function(*case), flat))


def case_keys(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jax.random.split(key, shape) if shape else key


def no_sample(method: str, data: Data) -> SamplingError:
    """The error for a sampler that found nothing."""
    better = {
        "rejection_sampling": "raise max_proposals, or use importance_sampling or posterior_sampling",
        "likelihood_weighting": "use importance_sampling or posterior_sampling",
    }.get(method, "use posterior_sampling, which is exact")
    return SamplingError(
        f"{method} found no sample that agrees with the evidence on {listing(data.observed)}. "
        f"Either it is impossible, which log_prob would show, or it is too unlikely for this method: {better}."
    )
