"""Which cases are invalid: concrete ones are refused, and traced ones are marked."""

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host, as_array, filled, is_traced, namespace
from jbn._errors import AccuracyWarning, EvidenceError, warn
from jbn._model.data.numeric_cells import first_row
from jbn._model.variables.labels import MISSING
from jbn._runtime import eager_jit, follows_device, is_on_accelerator

if TYPE_CHECKING:
    from jbn._model.data.cases import Cases

_LOG_TOLERANCE = 1e-3
"""The largest rounding error of a difference of log-weights that passes without a warning."""

_NEGLIGIBLE = -100
"""A log-weight this far below the largest is not checked, since it may be a stand-in for -inf."""

_ROWS_ABREAST = 128
"""NumPy takes as long to start on a short row as to reduce several, so this many are taken as one."""


def check_range(data: "Cases", dtype: np.dtype[Any]) -> None:
    """Refuse concrete likelihoods and values that JAX, computing in `dtype`, would turn into zeros or infinities."""
    limits = np.finfo(dtype)
    if isinstance(data.values, np.ndarray) and (huge := abs(data.values) > limits.max).any():
        name = data.domain.continuous[huge.argmax() % huge.shape[-1]]
        raise EvidenceError(
            f"{name!r} is beyond the range of {limits.dtype}{first_row(huge.any(-1))}. Change its unit."
        )
    check_log_weights(data, dtype)
    for position, weights in data.likelihoods.items():
        if not is_traced(weights) and position not in data.in_log_space and _is_beyond(weights, dtype):
            raise EvidenceError(
                f"The likelihood of {data.domain.variables[position]!r} is beyond the range of {limits.dtype}. "
                "Pass its logarithms as log_weights."
            )


@partial(follows_device, static_argnums=1)
def _is_beyond(weights: AnyArray, dtype: np.dtype[Any]) -> AnyArray:
    limits, peaks = np.finfo(dtype), as_array(weights).astype(np.float64).max(-1)
    return ((peaks > limits.max) | ((peaks > 0) & (peaks < limits.tiny))).any()


def check_log_weights(data: "Cases", dtype: np.dtype[Any]) -> None:
    """Warn of concrete log-weights that lie so far from zero that `dtype` cannot hold their differences."""
    for position in data.in_log_space:
        if isinstance(logs := data.likelihoods[position], np.ndarray) and logs.dtype.itemsize > dtype.itemsize:
            with np.errstate(over="ignore", invalid="ignore"):
                exact, rounded = (x - x.max(-1, keepdims=True) for x in (logs, logs.astype(dtype)))
                coarse = (exact > _NEGLIGIBLE) & ~(abs(exact - rounded) <= _LOG_TOLERANCE)
            if coarse.any():
                warn(
                    f"The log_weights of {data.domain.variables[position]!r} are so large, beside their differences, "
                    f"that rounding to {dtype} changes the answers. Subtract each case's largest, which leaves the "
                    "posteriors as they are.",
                    AccuracyWarning,
                )


def valid_weights(weights: AnyArray, is_log: bool) -> AnyArray:
    return weights < np.inf if is_log else (weights >= 0) & (weights < np.inf)


def extreme_codes(codes: AnyArray) -> Host:
    """The least and the greatest concrete code of each variable, `[2, variables]`. With no cases, they are -1."""
    if codes.ndim > 1 and is_on_accelerator(codes) and codes.size:
        return np.asarray(_extremes(codes))
    codes, width = np.asarray(codes), codes.shape[-1]
    if not codes.size:
        return np.full((2, width), MISSING)
    codes = codes.reshape(-1, width)
    if codes.flags.c_contiguous and (count := len(codes) // _ROWS_ABREAST):
        abreast, rest = codes[: count * _ROWS_ABREAST].reshape(count, -1), codes[count * _ROWS_ABREAST :]
        codes = np.concatenate([abreast.min(0).reshape(-1, width), abreast.max(0).reshape(-1, width), rest])
    return np.array([codes.min(0), codes.max(0)])


@eager_jit
def _extremes(codes: jax.Array) -> jax.Array:
    rows = codes.reshape(-1, codes.shape[-1])
    return jnp.stack([rows.min(0), rows.max(0)])


def invalid_codes(data: "Cases") -> AnyArray:
    """Mark the codes that name no state, or that break the promise made by `observed`."""
    return _outside_limits(data, data.codes)


def _outside_limits(data: "Cases", codes: AnyArray) -> AnyArray:
    limits = np.zeros(len(data.domain.variables), np.int32)
    limits[list(data.maybe_observed)] = [data.domain.sizes[position] for position in data.maybe_observed]
    codes = namespace(codes).asarray(codes)
    too_large = codes >= limits.astype(np.min_scalar_type(-1 - int(limits.max(initial=0))))
    return too_large | (codes < MISSING) if codes.dtype.kind == "i" else too_large


def invalid_cases(data: "Cases") -> AnyArray:
    """Mark the cases whose traced codes or weights would be refused if they were concrete."""
    invalid = invalid_codes(data).any(-1) if is_traced(data.codes) else filled(data.shape, False, bool)
    for position, weights in data.likelihoods.items():
        if is_traced(weights):
            invalid = ~valid_weights(weights, position in data.in_log_space).all(-1) | invalid
    return _invalid_values(data).any(-1) | invalid if is_traced(data.values) else invalid


def _invalid_values(data: "Cases") -> AnyArray:
    xp, measured = namespace(data.values), np.isin(np.arange(len(data.domain.continuous)), data.maybe_measured)
    return xp.isinf(data.values) | ~(measured | xp.isnan(data.values))


def check_codes(data: "Cases") -> None:
    """Refuse concrete codes and values that are invalid. Traced ones give NaN results instead."""
    if data.values is not None and not is_traced(data.values) and (wrong := _invalid_values(data)).any():
        column = int(wrong.argmax() % wrong.shape[-1])
        must = "finite, or NaN" if column in data.maybe_measured else "NaN, since that variable is not among `observed`"
        raise EvidenceError(
            f"The value of {data.domain.continuous[column]!r}{first_row(wrong.any(-1))} must be {must}."
        )
    if is_traced(data.codes) or not _outside_limits(data, extreme_codes(data.codes)).any():
        return
    invalid = invalid_codes(data)
    position, where = int(invalid.argmax() % invalid.shape[-1]), first_row(invalid.any(-1))
    code = f"The code {np.asarray(data.codes).flat[invalid.argmax()]} for {data.domain.variables[position]!r}{where}"
    if position not in data.maybe_observed:
        raise EvidenceError(f"{code} must be -1, since that variable is not among `observed`.")
    raise EvidenceError(f"{code} is out of range: use 0 to {data.domain.sizes[position] - 1}, or -1.")
