"""Conditioning a normal distribution in square-root form.

The variables are `mean + root @ noise`. Observing one projects its row of `root` out of the others, which is modified
Gram-Schmidt. No covariance is formed, so none can lose its rank to rounding, and a row may be zero.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, Host, is_symbolic, is_traced, matmul, namespace, stop_gradients
from jbn._runtime import cached_jit, map_chunks, num_threads, varying_with

Spread: TypeAlias = Literal["nothing", "variances", "covariances"]

_UNROLLED = 4
_TILE_ENTRIES, _ACCELERATOR_TILE_ENTRIES = 2**16, 2**26
_WORK_PER_COMPILATION = 10**8


class Swept(NamedTuple):
    root: AnyArray
    """A square root of the posterior covariance."""
    residuals: AnyArray
    """For a chosen variable, its innovation: the value less its mean given those before it. For any other variable,
    its prior mean less its posterior mean."""
    pivots: AnyArray
    """For each turn, a chosen variable's standard deviation given those before it, and otherwise 0."""
    gains: AnyArray
    """Column i is how far each variable moves for a unit of the residual of turn i."""


def sweep(
    root: AnyArray, chosen: AnyArray, floors: AnyArray, deviations: AnyArray, turns: Sequence[int] | None = None
) -> Swept:
    """Condition `root[..., n, m]` on each `chosen[..., n]` variable, given `deviations[..., n, k]` from the mean.

    A variable whose variance has fallen to its entry of `floors` is a function of those before it, and tells nothing.
    `turns` are the variables that may be chosen, in order, and by default all.
    """
    xp = namespace(root, chosen, floors, deviations)
    shape = xp.broadcast_shapes(root.shape[:-1], chosen.shape, deviations.shape[:-1])
    rows, order = np.arange(shape[-1])[:, None], np.array(range(shape[-1]) if turns is None else turns, np.int32)

    def observe(carry: Any, i: Any) -> Any:
        root, residuals = carry
        row, is_chosen = root[..., i, None, :], xp.asarray(chosen)[..., i, None, None]
        products = matmul(root, row.swapaxes(-1, -2))
        variance = products[..., i, None, :]
        live = is_chosen & ~(variance <= xp.asarray(floors)[..., i, None, None])
        gain = xp.where(live, products / xp.where(live, variance, 1), 0)
        root = xp.where((rows == i) & is_chosen, 0, root - gain * row)
        residuals = residuals - xp.where(rows == i, 0, gain) * residuals[..., i, None, :]
        return (root, residuals), (xp.where(live, xp.sqrt(xp.where(live, variance, 1)), 0)[..., 0, 0], gain[..., 0])

    carry = tuple(xp.broadcast_to(x, (*shape, x.shape[-1])).astype(root.dtype) for x in (root, deviations))
    if xp is jnp and not 0 < len(order) <= _UNROLLED:
        carry, (pivots, gains) = lax.scan(observe, varying_with(carry, (chosen, floors)), order)
    else:
        steps = []
        for i in order.tolist():
            carry, step = observe(carry, i)
            steps.append(step)
        pivots, gains = map(xp.stack, zip(*steps, strict=True))
    return Swept(carry[0], carry[1], xp.moveaxis(pivots, 0, -1), xp.moveaxis(gains, 0, -1))


def floors_of(root: AnyArray) -> AnyArray:
    """For each variable, the conditional variance below which it counts as 0, since rounding could have left it."""
    return stop_gradients((root**2).sum(-1)) * (64 * float(np.finfo(root.dtype).eps)) ** 2


def covariance_of(root: AnyArray) -> AnyArray:
    return matmul(root, root.swapaxes(-1, -2))


def spread_of(root: AnyArray, spread: Spread) -> AnyArray | None:
    if spread == "covariances":
        return covariance_of(root)
    return (root**2).sum(-1) if spread == "variances" else None


class Conditioned(NamedTuple):
    """`[groups, components, cases, n]`. An axis of cases may have length 1, where they are all alike."""

    residuals: AnyArray
    pivots: AnyArray
    spread: AnyArray | None


def condition(root: AnyArray, floors: AnyArray, seen: AnyArray, deviations: AnyArray, spread: Spread) -> Conditioned:
    """Sweep `root[groups, components, n, n]` for each case, given `seen[groups, cases or 1, n]`.

    `deviations` is `[groups, components, cases, n]`, and 0 where nothing is seen.
    """
    cases, arrays = deviations.shape[2], (root, floors, seen, deviations)
    if is_symbolic(cases) or cases <= 1:
        return _each(root, floors, seen, deviations, spread)
    if is_traced(seen):
        routes = partial(_alike, spread=spread, full=True), lambda *given: _in_tiles(*given, spread)
        conditioned: Conditioned = lax.cond((seen == seen[:, :1]).all(), *routes, *arrays)
        return conditioned
    if seen.shape[1] == 1:
        return _alike(*arrays, spread)
    return _in_tiles(*arrays, spread) if is_traced(root, deviations) else _on_host(*arrays, spread)


def _each(root: AnyArray, floors: AnyArray, seen: AnyArray, deviations: AnyArray, spread: Spread) -> Conditioned:
    swept = sweep(root[:, :, None], seen[:, None], floors[:, :, None], deviations[..., None])
    return Conditioned(swept.residuals[..., 0], swept.pivots, spread_of(swept.root, spread))


def _alike(
    root: AnyArray, floors: AnyArray, seen: AnyArray, deviations: AnyArray, spread: Spread, full: bool = False
) -> Conditioned:
    """The residuals are linear in the deviations, so one sweep of the identity serves all cases."""
    swept = sweep(root, seen[:, :1], floors, np.eye(root.shape[-2], dtype=root.dtype))
    shared = jax.tree.map(lambda x: x[:, :, None], (swept.pivots, spread_of(swept.root, spread)))
    if full:
        shared = jax.tree.map(lambda x: jnp.repeat(x, seen.shape[1], 2), shared)
    return Conditioned(matmul(deviations, swept.residuals.swapaxes(-1, -2)), *shared)


@partial(cached_jit, static_argnums=4)
def _in_tiles(root: AnyArray, floors: AnyArray, seen: AnyArray, deviations: AnyArray, spread: Spread) -> Conditioned:
    """A tile stays in a CPU's cache, or fills an accelerator. Reverse mode keeps the sweep of only one."""
    cpu, default = (partial(_tiled, entries, spread) for entries in (_TILE_ENTRIES, _ACCELERATOR_TILE_ENTRIES))
    conditioned: Conditioned = lax.platform_dependent(root, floors, seen, deviations, cpu=cpu, default=default)
    return conditioned


def _tiled(
    entries: int, spread: Spread, root: AnyArray, floors: AnyArray, seen: AnyArray, deviations: AnyArray
) -> Conditioned:
    cases = seen.shape[1]
    tile = max(1, min(cases, entries // root.size))

    def cut(x: jax.Array) -> jax.Array:
        padded = jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, -cases % tile), (0, 0)])
        return jnp.moveaxis(padded.reshape(*x.shape[:-2], -1, tile, x.shape[-1]), -3, 0)

    def join(x: jax.Array) -> jax.Array:
        return jnp.moveaxis(x, 0, 2).reshape(*x.shape[1:3], -1, *x.shape[4:])[:, :, :cases]

    one = jax.checkpoint(lambda pair: _each(root, floors, pair[0], pair[1], spread))
    conditioned: Conditioned = jax.tree.map(join, lax.map(one, (cut(seen), cut(deviations))))
    return conditioned


def _on_host(root: Host, floors: Host, seen: Host, deviations: Host, spread: Spread) -> Conditioned:
    cases = seen.shape[1]
    bits = np.ascontiguousarray(np.packbits(seen.swapaxes(0, 1).reshape(cases, -1), 1))
    _, patterns, counts = np.unique(bits.view(f"V{bits.shape[1]}").ravel(), return_inverse=True, return_counts=True)
    work, size = root.size * root.shape[-1], max(1, 16 * _TILE_ENTRIES // root.size)
    route: Callable[..., Any]
    if len(counts) * (work + 30_000 * root.shape[-1]) < cases * work // 2:
        pieces, route = np.split(patterns.argsort(kind="stable"), counts.cumsum()[:-1]), _alike
    else:
        pieces = np.split(np.arange(cases), range(size, cases, size))
        route = _each if cases * work < _WORK_PER_COMPILATION else partial(_compiled, size)
    extra = {"nothing": None, "variances": (), "covariances": root.shape[-1:]}[spread]
    conditioned = Conditioned(
        *(None if tail is None else np.empty(deviations.shape + tail) for tail in ((), (), extra))
    )

    def fill(rows: Host) -> None:
        for whole, part in zip(
            conditioned, route(root, floors, seen[:, rows], deviations[:, :, rows], spread), strict=True
        ):
            if whole is not None:
                whole[:, :, rows] = part

    map_chunks(fill, pieces, num_threads(compiled=False))
    return conditioned


def _compiled(size: int, root: Host, floors: Host, seen: Host, deviations: Host, spread: Spread) -> Any:
    cases = seen.shape[1]
    padded = (np.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, size - cases), (0, 0)]) for x in (seen, deviations))
    with jax.enable_x64(True):
        return jax.tree.map(lambda x: np.asarray(x)[:, :, :cases], _in_tiles(root, floors, *padded, spread))
