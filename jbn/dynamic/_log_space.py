"""A program as plain JAX operations on logarithms, for the body of a loop over time.

A tensor has an axis for each variable of its scope and then one for the cases, of length 1 if they all share it.
"""

import math
from collections.abc import Collection, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import is_symbolic, log_of
from jbn._engine.plan import Op, Program, Scope, matrix_axes, size_of

_FEW_TERMS = 2**11


def largest(logs: jax.Array, axis: int | tuple[int, ...]) -> jax.Array:
    """The maximum, as a constant. It may pass over a NaN, which lets a CPU vectorise it."""
    axes = axis if isinstance(axis, tuple) else (axis,)
    peak: jax.Array = lax.reduce(lax.stop_gradient(logs), -np.inf, lambda a, b: lax.select(a > b, a, b), axes)
    return peak


def peak_of(logs: jax.Array, axis: int | tuple[int, ...]) -> jax.Array:
    """The maximum, made safe to subtract."""
    peak = jnp.expand_dims(largest(logs, axis), axis)
    return jnp.where(peak == -jnp.inf, 0, peak)


def log_sum(logs: jax.Array, axis: int | tuple[int, ...]) -> jax.Array:
    peak = peak_of(logs, axis)
    scaled: jax.Array = log_of(jnp.exp(logs - peak).sum(axis))
    return scaled + peak.squeeze(axis)


@jax.custom_jvp
def _positive_log(x: jax.Array) -> jax.Array:
    """The logarithm of finite, normal float64 numbers. XLA's own is not vectorised on a CPU, and takes most of a step.

    With x = 2^e m, and m between sqrt(1/2) and sqrt(2), log x = e log 2 + 2 artanh((m - 1) / (m + 1)).
    """
    bits = lax.bitcast_convert_type(x, np.int64)
    exponent = (bits - np.sqrt(0.5).view(np.int64)) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), np.float64)
    ratio, series = (mantissa - 1) / (mantissa + 1), jnp.zeros_like(x)
    for power in range(19, 0, -2):
        series = series * ratio**2 + 2 / power
    logs: jax.Array = exponent.astype(np.float64) * np.log(2) + ratio * series
    return logs


_positive_log.defjvps(lambda tangent, _, x: tangent / x)


def arranged(tensor: jax.Array, scope: Scope, wanted: Scope, sizes: Sequence[int]) -> jax.Array:
    """A tensor over more variables, or in another order."""
    axes = [scope.index(v) for v in wanted if v in scope]
    shape = [sizes[v] if v in scope else 1 for v in wanted]
    moved = tensor.transpose(*axes, len(scope)).reshape(*shape, tensor.shape[-1])
    return jnp.broadcast_to(moved, (*(sizes[v] for v in wanted), tensor.shape[-1]))


def run_program(
    program: Program, sizes: Sequence[int], leaves: Sequence[jax.Array], maximized: Collection[int] = ()
) -> list[jax.Array]:
    """Every tensor. The compiler drops those that are not used."""
    tensors, scopes = list(leaves), program.scopes
    for op, a, b in program.steps:
        if op is Op.RESCALER:
            tensors.append(leaves[0])
            continue
        out = scopes[len(tensors)]
        stack, rows, inner, columns = matrix_axes(scopes[a], scopes[b], out)
        left, right = (
            arranged(tensors[t], scopes[t], (*stack, *own, *inner), sizes).reshape(
                size_of(stack, sizes), size_of(own, sizes), size_of(inner, sizes), -1
            )
            for t, own in ((a, rows), (b, columns))
        )
        result = _product(left, right, any(v in maximized for v in inner))
        made = (*stack, *rows, *columns)
        tensors.append(arranged(result.reshape(*(sizes[v] for v in made), -1), made, out, sizes))
    return tensors


def _size(tensor: jax.Array) -> int:
    """A symbolic number of cases is taken to be large."""
    *sizes, cases = tensor.shape
    return math.prod(sizes) * (_FEW_TERMS if is_symbolic(cases) else cases)


def _product(left: jax.Array, right: jax.Array, maximize: bool) -> jax.Array:
    """`[stack, rows, inner, cases]` and `[stack, columns, inner, cases]` give `[stack, rows, columns, cases]`."""
    terms = left[:, :, None] + right[:, None]
    if maximize or terms.shape[3] == 1:
        return terms.max(3)
    if _size(terms) <= max(_FEW_TERMS, 2 * (_size(left) + _size(right))):
        return log_sum(terms, 3)
    # A product of matrices is several times faster, and is right unless a sum is so small that terms were lost.
    peaks = peak_of(left, 2), peak_of(right, 2)
    a, b = jnp.exp(left - peaks[0]), jnp.exp(right - peaks[1])
    left_cases, right_cases = ("t" if x.shape[-1] != 1 else "" for x in (a, b))
    formula = f"sri{left_cases},sci{right_cases}->src{left_cases or right_cases}"
    sums = jnp.einsum(formula, *(x if x.shape[-1] != 1 else x[..., 0] for x in (a, b)), precision=lax.Precision.HIGHEST)
    sums, limits = sums.reshape(*terms.shape[:3], -1), np.finfo(sums.dtype)
    logs: jax.Array = lax.cond(
        (sums > terms.shape[3] * float(limits.tiny) / float(limits.eps)).all(),
        lambda: _positive_log(sums) + peaks[0] + peaks[1].swapaxes(1, 2),
        jax.checkpoint(lambda: log_sum(left[:, :, None] + right[:, None], 3)),
    )
    return logs
