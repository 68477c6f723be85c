"""Taking a batch of sequences through an exact pass: whole under a trace, and otherwise in tiles on all cores."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._budget import Shortfall, bytes_text
from jbn._errors import IntractableError
from jbn._model import parts_of
from jbn._runtime import (
    ONE_CORE,
    WIDE_VECTORS,
    aligned_zeros,
    as_written,
    backend_is_cpu,
    bucket,
    cached_jit,
    in_float64,
    local_part,
    map_chunks,
    mesh_for,
    num_threads,
    over_rows,
    split_among,
    without_explicit_axes,
)
from jbn.dynamic import _discrete
from jbn.dynamic._discrete import Request
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._passes import Passed, no_answer, padded_mixtures
from jbn.dynamic._sequences import SequenceBatch, padded
from jbn.dynamic._slices import is_linear_gaussian, split_steps, unanswered

_TILE = {True: 128, False: 2**14}
"""The most sequences at once, by whether the backend is a CPU. The figure for accelerators is a guess."""

_BEYOND_ANY_MACHINE = 2**40

Pass = Callable[[DynamicNetwork, SequenceBatch, Any, Request], Any]
"""One of `_passes`. Its third argument is what `unanswered` marks, or None."""


class Group(NamedTuple):
    """Sequences that share a plan."""

    batch: SequenceBatch
    request: Request
    tile_size: int
    threads: int
    """So many tiles fit the budget at once."""
    lost: Any


def run_exact(function: Pass, dbn: DynamicNetwork, batch: SequenceBatch, request: Request) -> Any:
    """Apply a pass to a flat batch."""
    dbn._check_data(batch.data)
    groups, dbn = grouped(dbn, batch, with_dtypes(request, dbn, batch)), dbn._tabulated()
    if not (dbn._is_traced or batch._is_traced):
        parts = [_in_tiles(function, dbn, group) for group in groups]
        return parts[0] if groups[0].batch is batch else _stacked(parts, batch._steps)
    [(_, request, _, _, lost)] = groups
    run = partial(_compiled, function, request)
    mesh = mesh_for(*jax.tree.leaves((dbn, batch)))
    if mesh is not None and len(batch) > 1:
        return over_rows(mesh, lambda rows, model, _: (run(model, *rows), ()), (batch, lost), dbn)[0]
    if mesh is not None and mesh.explicit_axes:  # one sequence, which vmap may have taken from a sharded batch
        return without_explicit_axes(run, (dbn, batch, lost))
    return run(dbn, batch, lost)


def with_dtypes(request: Request, dbn: DynamicNetwork, batch: SequenceBatch) -> Request:
    """Add what a pass cannot tell from its arguments, once those are traced and in float64."""
    dtypes = [dbn._dtype, *(x.dtype for x in jax.tree.leaves(batch.data.values))]
    store = parts_of(dbn._store)
    degenerate = dbn._is_traced or not store.checked_coefficients[store.regressions.is_scale].all()
    return request._replace(
        dtype=min(dtypes, key=lambda dtype: dtype.itemsize), degenerate=degenerate, result_dtype=dbn._dtype
    )


def grouped(dbn: DynamicNetwork, batch: SequenceBatch, request: Request) -> list[Group]:
    """The whole batch, or if it is concrete and no one plan fits it, each of its sequences alone."""
    try:
        return [as_group(dbn, batch, request)]
    except IntractableError:
        if dbn._is_traced or batch._is_traced or not len(batch):
            raise
    groups = []
    for row in range(len(batch)):
        try:
            groups.append(as_group(dbn, batch._alone(row), request))
        except IntractableError as error:
            if len(batch) > 1:
                error.add_note(f"This is in sequence {row} of the batch.")
            raise
    return groups


def as_group(dbn: DynamicNetwork, batch: SequenceBatch, request: Request, last: Any = None) -> Group:
    """Refuse a batch that is too large or has no exact answer. `last` is the step before, as for `split_steps`."""
    if request.maximize and not batch._is_traced:
        seen = (batch.data.codes >= 0)[batch._active].all(0)
        request = request._replace(complete=tuple(v for v in request.targets if seen[dbn._domain.position(v)]))
    try:
        size, lost = _bytes_per_sequence(dbn, batch, request), unanswered(dbn, batch, request.targets, last)
    except IntractableError as error:
        raise IntractableError(f"{str(error).rstrip()} {_approximation(request)}") from None
    threads = num_threads(request.budget, size)
    tile_size = max(1, min(_TILE[backend_is_cpu()], request.budget // (max(threads, 2) * size)))
    return Group(batch, request, tile_size, threads, lost)


def _bytes_per_sequence(dbn: DynamicNetwork, batch: SequenceBatch, request: Request) -> int:
    if is_linear_gaussian(dbn):
        size = 24 * batch._steps * (len(dbn.variables) + len(dbn._template.carried)) ** 2
        cost = "The cost is linear in the steps, and quadratic in the variables."
    else:
        like = jax.tree.map(lambda x: np.zeros((1, 2, x.shape[-1]), x.dtype), batch.data)
        stages = split_steps(dbn, SequenceBatch(like, np.array([2])))
        size = max(_discrete.bytes_per_sequence(_discrete.plan_of(dbn, *s[:2], request), batch._steps) for s in stages)
        cost = _discrete.COST
    if size > request.budget:
        needs = Shortfall(f"about {bytes_text(size)} for one sequence", more_memory_helps=size < _BEYOND_ANY_MACHINE)
        raise IntractableError(f"{needs.refusal(request.budget)} {cost}")
    return size


def _approximation(request: Request) -> str:
    if request.maximize or request.task == "fit":
        return f"jbn has no approximate method for {'the most probable path' if request.maximize else 'this fit'}."
    if request.task == "smooth":
        return (
            "jbn.dynamic.particle_filter estimates the filtered posteriors. For the smoothed ones of a short sequence, "
            "use jbn.likelihood_weighting on the network from jbn.dynamic.unroll."
        )
    return "jbn.dynamic.particle_filter gives an approximate answer, for a whole sequence."


def _widened(function: Pass, request: Request, dbn: DynamicNetwork, batch: SequenceBatch, lost: Any) -> Any:
    def run(dbn: DynamicNetwork, batch: SequenceBatch, lost: Any) -> Any:
        return function(as_written(dbn, request.result_dtype), batch, lost, request)

    return in_float64(run, (dbn, batch, lost), request.result_dtype)


_compiled = cached_jit(_widened, static_argnums=(0, 1))
_compiled_for_one_core = cached_jit(_widened, static_argnums=(0, 1), compiler_options=ONE_CORE | WIDE_VECTORS)


def _in_tiles(function: Pass, dbn: DynamicNetwork, group: Group) -> Passed:
    """Sizes are rounded up, so that similar batches share their compiled code."""
    batch, on_cpu = group.batch, backend_is_cpu()
    count, steps, cores = len(batch), batch._steps, group.threads
    size = min(bucket(-(-count // cores)) if count * steps > 2**14 else bucket(count), group.tile_size)
    if (mesh := local_part(mesh_for()) if count > 1 else None) is not None:
        size, cores = mesh.size * min(bucket(-(-count // mesh.size)), group.tile_size), 1
    compiled: Any = _compiled_for_one_core if on_cpu else _compiled
    results: Any = None

    def work(start: int) -> Any:
        rows = slice(start, start + size)
        lengths = batch.lengths[rows]
        tile = SequenceBatch(
            padded(batch.data.rows(rows), size, bucket(steps, least=16)),
            np.pad(lengths, (0, size - len(lengths)), "edge" if count else "empty"),
        )
        with jax.enable_x64(True):
            if results is None:
                return compiled.eval_shape(function, group.request, dbn, tile, None)
            passed = compiled(function, group.request, dbn, split_among(mesh, tile), None)
        for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(passed), strict=True):
            whole[rows] = np.asarray(part)[np.s_[: len(lengths), :steps][: part.ndim]]
        return None

    results = jax.tree.map(lambda x: aligned_zeros((count, steps, *x.shape[2:])[: x.ndim], x.dtype), work(0))
    map_chunks(work, range(0, count, size), cores)
    return Passed(*results)


def _stacked(parts: list[Passed], steps: int) -> Passed:
    """Join the results for single sequences of any lengths."""

    def lengthened(x: Any) -> Any:
        return x if x.ndim == 1 else np.pad(x, [(0, 0), (0, steps - x.shape[1]), (0, 0)], constant_values=no_answer(x))

    mixtures = padded_mixtures([part.continuous for part in parts])
    parts = [part._replace(continuous=one) for part, one in zip(parts, mixtures, strict=True)]
    stacked: Passed = jax.tree.map(lambda *x: np.concatenate([*map(lengthened, x)]), *parts)
    return stacked
