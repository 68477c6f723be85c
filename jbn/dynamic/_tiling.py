"""Taking a batch of sequences through an exact pass: whole under a trace, and otherwise in tiles on all cores."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import jax
import numpy as np

from jbn._arrays import AnyArray, Host
from jbn._budget import Shortfall, bytes_text
from jbn._errors import IntractableError
from jbn._learning.data import fit_bucket
from jbn._model import parts_of
from jbn._runtime import (
    ONE_CORE,
    WIDE_VECTORS,
    aligned_zeros,
    backend_is_cpu,
    bucket,
    cached_jit,
    local_part,
    map_chunks,
    mesh_for,
    num_threads,
    over_rows,
    split_among,
    without_explicit_axes,
)
from jbn.dynamic import _discrete
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._passes import Passed, no_answer, with_equal_mixtures
from jbn.dynamic._sequences import SequenceBatch, padded
from jbn.dynamic._slices import History, Request, always_observed, is_linear_gaussian, split_steps, unanswered
from jbn.dynamic._switching import is_switching

Result = TypeVar("Result")

_TILE = {True: 128, False: 2**14}
"""The most sequences at once, by whether the backend is a CPU. The figure for accelerators is a guess."""

_BEYOND_ANY_MACHINE = 2**40
_ADVICE = {
    "filter": "jbn.dynamic.particle_filter gives an approximate answer, for a whole sequence. To forecast, give it "
    "rows that observe nothing. For the last step, jbn.approximate.marginals also gives one, on the network from "
    "jbn.dynamic.unroll.",
    "smooth": "jbn.dynamic.particle_filter estimates the filtered posteriors. For the smoothed ones of a short "
    "sequence, use jbn.approximate.marginals or jbn.likelihood_weighting on the network from jbn.dynamic.unroll.",
    "maximize": "If all variables are discrete, use jbn.approximate.most_probable on the network from "
    "jbn.dynamic.unroll. For others jbn has no approximate method.",
    "fit": "jbn has no approximate method for this fit.",
}
_JOINT_ADVICE = (
    "An exact joint also costs exponentially in the lags of its targets. Wherever smooth is exact, "
    "jbn.dynamic.sample_paths estimates any joint."
)
_SWITCHING_ADVICE = {
    "filter": "It is a switching linear system, so jbn.dynamic.particle_filter estimates the posteriors and the "
    "log-likelihood of a whole sequence. To forecast, give it rows that observe nothing.",
    "smooth": "It is a switching linear system, so jbn.dynamic.particle_smoother estimates the posteriors, and "
    "jbn.dynamic.sample_paths draws from them.",
    "maximize": "It is a switching linear system, so jbn.dynamic.sample_paths draws likely paths, and "
    "jbn.dynamic.particle_smoother estimates each step's posteriors.",
    "fit": "It is a switching linear system, so jbn.dynamic.fit_em fits it by Monte Carlo EM, if you pass a `key`.",
}

_STEPS_PER_THREAD = 2**14
"""A smaller batch, counting the steps of all its sequences, runs in one thread."""


def _call(function: Callable[..., Result], request: Request, *arguments: object) -> Result:
    return function(request, *arguments)


compiled = cached_jit(_call, static_argnums=(0, 1))
_compiled_for_one_core = cached_jit(_call, static_argnums=(0, 1), compiler_options=ONE_CORE | WIDE_VECTORS)


class Group(NamedTuple):
    """Sequences that share a plan."""

    batch: SequenceBatch
    request: Request
    bytes_each: int
    invalid: AnyArray
    """What `unanswered` marks."""

    @property
    def threads(self) -> int:
        """So many tiles fit the budget at once."""
        return num_threads(self.request.budget, self.bytes_each)

    @property
    def tile_size(self) -> int:
        return max(1, min(_TILE[backend_is_cpu()], self.request.budget // (max(self.threads, 2) * self.bytes_each)))


class Tiles:
    """A concrete group in tiles of one shape. Both its axes are buckets, so similar batches share compiled code."""

    def __init__(self, group: Group, least_steps: int = 1) -> None:
        count, steps, self._group = len(group.batch), group.batch._steps, group
        self._mesh = local_part(mesh_for()) if count > 1 else None
        self.threads, devices = (1, self._mesh.size) if self._mesh else (group.threads, 1)
        parts = max(-(-count // group.tile_size), devices, self.threads if count * steps > _STEPS_PER_THREAD else 1)
        rounded = partial(fit_bucket, rows=group.batch) if group.request.task == "fit" else bucket
        self._shape = devices * min(rounded(-(-count // parts)), group.tile_size), max(rounded(steps), least_steps)
        self.spans = [slice(start, min(start + self._shape[0], count)) for start in range(0, count, self._shape[0])]

    def at(self, span: slice) -> SequenceBatch:
        """The sequences that fill a tile have length 0."""
        data, lengths = self._group.batch.data.rows(span), self._group.batch.lengths[span]
        return SequenceBatch(padded(data, *self._shape), np.pad(lengths, (0, self._shape[0] - len(lengths))))

    def run(self, function: Callable[..., Result], dbn: DynamicNetwork, tile: SequenceBatch, *more: object) -> Result:
        """A function's results for one tile, in NumPy."""
        with jax.enable_x64(True):
            results = self.program(function, self._group.request, dbn, split_among(self._mesh, tile), *more)
        # Ctrl-C ends this wait, but not the one in a conversion to NumPy.
        return cast(Result, jax.tree.map(np.asarray, jax.block_until_ready(results)))

    @property
    def program(self) -> "cached_jit[Any]":
        return _compiled_for_one_core if backend_is_cpu() else compiled


def run_exact(function: Callable[..., Any], dbn: DynamicNetwork, batch: SequenceBatch, request: Request) -> Any:
    """Apply one of `_passes` to a flat batch."""
    dbn._check_data(batch.data)
    groups, dbn = grouped(dbn, batch, with_dtypes(request, dbn, batch)), dbn._tabulated()
    if not (dbn._is_traced or batch._is_traced):
        parts = [_in_tiles(function, dbn, group) for group in groups]
        return parts[0] if groups[0].batch is batch else _stacked(parts, batch._steps)
    run, invalid = partial(compiled, function, groups[0].request), groups[0].invalid
    mesh = mesh_for(*jax.tree.leaves((dbn, batch)))
    if mesh is not None and len(batch) > 1:
        return over_rows(mesh, lambda rows, model, _: (run(model, *rows), ()), (batch, invalid), dbn)[0]
    if mesh is not None and mesh.explicit_axes:  # one sequence, which vmap may have taken from a sharded batch
        return without_explicit_axes(run, (dbn, batch, invalid))
    return run(dbn, batch, invalid)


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

    def group_of(batch: SequenceBatch) -> Group:
        return as_group(dbn, batch, request._replace(known=request.known or always_observed(dbn, batch)))

    try:
        return [group_of(batch)]
    except IntractableError:
        if dbn._is_traced or batch._is_traced or not len(batch):
            raise
    groups = []
    for row in range(len(batch)):
        try:
            groups.append(group_of(batch._alone(row)))
        except IntractableError as error:
            if len(batch) > 1:
                which = f"the series {batch._panel.ids[row]!r}" if batch._panel else f"sequence {row} of the batch"
                error.add_note(f"This is in {which}.")
            raise
    return groups


def as_group(dbn: DynamicNetwork, batch: SequenceBatch, request: Request, last: History | None = None) -> Group:
    """Refuse a batch that is too large or has no exact answer. `last` is as for `split_steps`."""
    if request.task == "maximize" and not batch._is_traced:
        seen = (batch.data.codes >= 0)[batch._active].all(0)
        request = request._replace(complete=tuple(v for v in request.targets if seen[dbn._domain.position(v)]))
    try:
        size = _bytes_per_sequence(dbn, batch, request)
        return Group(batch, request, size, unanswered(dbn, batch, request.targets, last))
    except IntractableError as error:
        advice = _SWITCHING_ADVICE if is_switching(dbn, batch) else _ADVICE
        if request.joint and advice is _ADVICE:
            advice = {request.task: _JOINT_ADVICE}
        raise IntractableError(f"{str(error).rstrip()} {advice[request.task]}") from None


def _bytes_per_sequence(dbn: DynamicNetwork, batch: SequenceBatch, request: Request) -> int:
    """At the length that it is padded to, so that all the lengths of a bucket get one tile size."""
    lengths = batch._steps, bucket(batch._steps)
    if is_linear_gaussian(dbn):
        size, when_padded = (24 * n * (len(dbn.variables) + len(dbn._template.window)) ** 2 for n in lengths)
        cost = "The cost is linear in the steps, and quadratic in the variables."
    else:
        steps = min(dbn._template.max_lag, max(lengths)) + 1
        like = jax.tree.map(lambda x: np.zeros((1, steps, x.shape[-1]), x.dtype), batch.data)
        plans = [_discrete.plan_of(dbn, x, request) for x in split_steps(dbn, SequenceBatch(like, np.array([steps])))]
        size, when_padded = (max(_discrete.bytes_per_sequence(plan, n) for plan in plans) for n in lengths)
        cost = _discrete.COST
    if size > request.budget:
        needs = Shortfall(f"about {bytes_text(size)} for one sequence", more_memory_helps=size < _BEYOND_ANY_MACHINE)
        raise IntractableError(f"{needs.refusal(request.budget)} {cost}")
    return min(when_padded, request.budget)


def _in_tiles(function: Callable[..., Passed], dbn: DynamicNetwork, group: Group) -> Passed:
    tiles, count, steps = Tiles(group, least_steps=16), len(group.batch), group.batch._steps
    with jax.enable_x64(True):
        shapes = tiles.program.eval_shape(function, group.request, dbn, tiles.at(slice(0, 0)), None)
    results = jax.tree.map(lambda x: aligned_zeros((count, steps, *x.shape[2:])[: x.ndim], x.dtype), shapes)

    def work(span: slice) -> None:
        passed = tiles.run(function, dbn, tiles.at(span), None)
        for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(passed), strict=True):
            whole[span] = part[np.s_[: span.stop - span.start, :steps][: part.ndim]]

    map_chunks(work, tiles.spans, tiles.threads)
    return Passed(*results)


def _stacked(parts: list[Passed], steps: int) -> Passed:
    """Join the results for single sequences of any lengths."""

    def lengthened(x: Host) -> Host:
        return x if x.ndim == 1 else np.pad(x, [(0, 0), (0, steps - x.shape[1]), (0, 0)], constant_values=no_answer(x))

    stacked: Passed = jax.tree.map(lambda *x: np.concatenate([*map(lengthened, x)]), *with_equal_mixtures(parts))
    return stacked
