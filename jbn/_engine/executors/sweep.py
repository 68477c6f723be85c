"""The JAX executor's work on one tile of cases: loading leaves, running the machine, and reading results."""

import operator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, Host, gather, share_of
from jbn._engine.executors.arithmetic import Jet, Number, Scaled, Wide, at
from jbn._engine.executors.machine import Machine
from jbn._engine.lowering.backtracking import backtrack
from jbn._engine.lowering.operations import ONE
from jbn._engine.lowering.schedule import Indices, Schedule
from jbn._engine.problem import Problem, Source
from jbn._engine.task import Inputs, Task


class TileResult(NamedTuple):
    """The results of a tile, whose case axis is last. A gradient in the tables has only the `Indices.positions`."""

    value: AnyArray
    gradient: AnyArray
    sound: AnyArray
    """Which cases stayed within the arithmetic's range, and within the zeros that were assumed."""


@dataclass(frozen=True)
class Sweep:
    """A task in one arithmetic, at one tile size. Its methods must be traced with x64 on."""

    task: Task
    schedule: Schedule
    arithmetic: Scaled | Wide
    tile: Any
    is_guess: bool
    """Whether the schedule trusts the problem's likely zeros."""
    on_cpu: bool

    @property
    def jet(self) -> Jet:
        return Jet(self.arithmetic, len(self.task.along))

    @property
    def _machine(self) -> Machine:
        return Machine(self.jet, self.tile, self.on_cpu)

    def bytes_per_case(self, inputs: Inputs) -> int:
        base = self.arithmetic
        number = np.dtype(base.dtype).itemsize + (0 if isinstance(base, Scaled) else 8 if base.unbounded else 4)
        values = (
            self.schedule.num_slots + self.schedule.num_temporaries + inputs.is_grouped * 2 * inputs.tables.shape[-1]
        )
        return int(number * 2 ** len(self.task.along) * values)

    def with_tile(self, tile: Any) -> "Sweep":
        return replace(self, tile=tile)

    def workspace(self) -> Number:
        """A workspace, which serves any number of tiles. Only its slot of zero has to hold anything."""
        zero = self.jet.lift(jnp.zeros((), self.arithmetic.dtype))
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (self.schedule.num_slots * self.tile,)), zero)

    def solve(self, indices: Indices, tile: Inputs, workspace: Number) -> tuple[Number, TileResult]:
        """The case axis of the `tile` is last. Its tables have one too, if they vary."""
        tables = self._floats(tile.tables), self._tangents(tile, Source.TABLES)
        shared = self.jet.lift(*jax.tree.map(lambda x: jnp.pad(x, [(1, 0), (0, 0)][: x.ndim]), tables))
        solve = self._solve_in_slices if self.task.problem.sliced else self._solve
        weights, log_scale = _centered(self.task.problem, self._floats(tile.weights))
        workspace, result = solve(indices, tile._replace(weights=weights), shared, workspace)
        if not self.task.along:
            result = result._replace(value=result.value + log_scale)
        if self.is_guess:  # a direction that leaves the zeros needs the full program, as a table does
            is_used = reduce(operator.or_, (x.T != 0 for x in jax.tree.leaves(tables)))
            result = result._replace(sound=result.sound & (self.task.problem.likely_support | ~is_used).all(-1))
        return workspace, result

    def _fill(self, indices: Indices, tile: Inputs, shared: Number, workspace: Number) -> Number:
        workspace = self._machine.store(workspace, self._leaves(indices, tile, shared), ONE)
        return self._machine.run(indices.stages, workspace, shared)

    def _solve(self, indices: Indices, tile: Inputs, shared: Number, workspace: Number) -> tuple[Number, TileResult]:
        workspace = self._fill(indices, tile, shared, workspace)
        return workspace, self._read(indices, tile, workspace, self.jet, *self._totals(indices, tile, workspace))

    def _solve_in_slices(
        self, indices: Indices, tile: Inputs, shared: Number, workspace: Number
    ) -> tuple[Number, TileResult]:
        """Totals are added before they are divided, so a slice whose own total is zero still gives its derivatives."""
        problem, base = self.task.problem, self.arithmetic
        jet = Jet(Wide(jnp), self.jet.order) if isinstance(base, Scaled) else self.jet
        shape = np.array([problem.sizes[v] for v in problem.sliced])
        places = [problem.maximized.index(v) for v in problem.sliced if problem.maximized]

        def one(number: Any, workspace: Number) -> tuple[Number, Any]:
            states = (number // (np.cumprod(shape) // shape) % shape).astype(np.int32)
            states = jnp.broadcast_to(states[:, None], (len(shape), self.tile))
            part = tile._replace(codes=jnp.concatenate([states, tile.codes]))
            if problem.maximized:
                workspace, result = self._solve(indices, part, shared, workspace)
                return workspace, result._replace(gradient=result.gradient.at[np.array(places)].set(states))
            workspace = self._fill(indices, part, shared, workspace)
            totals = self._totals(indices, part, workspace)
            return workspace, jax.tree.map(base.widened, totals) if isinstance(base, Scaled) else totals

        def add(number: Any, carry: tuple[Number, Any]) -> tuple[Number, Any]:
            workspace, new = one(number, carry[0])
            if not problem.maximized:
                return workspace, [jet.renormalize(jet.add(*pair)) for pair in zip(carry[1], new, strict=True)]
            best = jax.tree.map(partial(jnp.where, (new.value > carry[1].value) | jnp.isnan(new.value)), new, carry[1])
            return workspace, best._replace(sound=new.sound & carry[1].sound)

        zeros = jnp.zeros((len(problem.maximized) or len(indices.adjoints), self.tile))
        none = TileResult(jnp.full(self.tile, -jnp.inf), zeros.astype(np.int32), jnp.ones(self.tile, bool))
        start = none if problem.maximized else [jet.lift(jnp.zeros(self.tile)), jet.lift(zeros)]
        workspace, sums = lax.fori_loop(0, int(shape.prod()), add, (workspace, start))
        return workspace, sums if problem.maximized else self._read(indices, tile, workspace, jet, *sums)

    def _floats(self, x: jax.Array) -> jax.Array:
        """In the arithmetic's type, or a wider one, whose range would be lost in a cast."""
        return x.astype(np.promote_types(x.dtype, self.arithmetic.dtype))

    def _tangents(self, inputs: Inputs, source: Source) -> dict[int, jax.Array]:
        pairs = enumerate(zip(self.task.along, inputs.directions, strict=True))
        return {i: self._floats(direction) for i, (along, direction) in pairs if along is source}

    def _leaves(self, indices: Indices, tile: Inputs, shared: Number) -> Number:
        """The constant 1, the indicators, the weights, and the tables that have slots."""
        problem, jet = self.task.compiled, self.jet
        allowed = _allowed(problem, tile.codes).astype(self.arithmetic.dtype)
        padding = ((0, len(allowed) - problem.num_target_entries), (0, 0))
        tangents = {i: allowed * jnp.pad(x, padding) for i, x in self._tangents(tile, Source.INDICATORS).items()}
        weights = tile.weights, self._tangents(tile, Source.WEIGHTS)
        linear = len(tile.weights) - problem.num_logs
        pieces = [
            jet.lift(jnp.ones((1, self.tile), allowed.dtype)),
            jet.lift(allowed, tangents),
            jet.lift(*at(weights, np.s_[:linear])),
            *([jet.exp(*at(weights, np.s_[linear:]))] if problem.num_logs else []),
            jax.tree.map(
                lambda x: jnp.broadcast_to(x if x.ndim == 2 else x[:, None], (len(x), self.tile)),
                gather(shared, indices.held),
            ),
        ]
        return jax.tree.map(lambda *x: jnp.concatenate(x), *pieces)

    def _totals(self, indices: Indices, tile: Inputs, workspace: Number) -> list[Number]:
        """The total and its derivatives."""
        problem, jet = self.task.compiled, self.jet
        workspace = self._machine.rows(workspace)
        adjoints = gather(workspace, indices.adjoints)
        if self.task.wrt is Source.WEIGHTS and problem.num_logs:
            places = np.arange(len(tile.weights))
            slots = ONE + 1 + problem.lengths(Source.INDICATORS).sum() + places
            factors = gather(workspace, np.where(places < len(places) - problem.num_logs, ONE, slots))
            adjoints = jet.renormalize(jet.multiply(adjoints, factors))
        return [gather(workspace, indices.root), adjoints]

    def _read(
        self, indices: Indices, tile: Inputs, workspace: Number, jet: Jet, root: Number, adjoints: Number
    ) -> TileResult:
        """`jet` is the arithmetic of the totals."""
        task, base, log_root = self.task, jet.base, jet.base.log(root[0])
        possible = log_root != -jnp.inf
        value = jnp.where(possible, jet.log(root), 0) if task.along else log_root
        sound = ~possible | (jnp.isfinite(log_root) & jnp.isfinite(value))

        if indices.choices is not None:

            def score(slots: jax.Array) -> jax.Array:
                a, b = (gather(self._machine.rows(workspace[0]), (side, jnp.arange(self.tile))) for side in slots)
                return jnp.asarray(base.log(base.multiply(a, b)))

            gradient = backtrack(indices.choices, task.compiled, score, self.tile)
        else:
            gradient, counts = jet.ratio(adjoints, at(root, None)), possible & (tile.scale != 0)
            if task.wrt is Source.INDICATORS:
                counts &= _allowed(task.problem, tile.codes)[: len(gradient)]
            gradient = jnp.where(counts, gradient, 0)
            sound &= jnp.isfinite(gradient).all(0)
            if task.wrt is Source.INDICATORS and not task.along:
                gradient = jnp.where(counts, _normalized(gradient, task.problem.target_lengths), 0)
            gradient = jnp.where(possible, gradient * tile.scale.astype(gradient.dtype), 0)
        return TileResult(value, gradient, sound | isinstance(self.arithmetic, Wide))


def _normalized(posteriors: jax.Array, lengths: Host) -> jax.Array:
    """Divide each target's posterior by its own sum, so that a certain state has exactly 1 and no state has more.

    Targets of one length are summed together. A sum by segments would differ from run to run on a GPU.
    """
    if not len(lengths):
        return posteriors
    starts = np.cumsum(lengths) - lengths
    sums = [gather(posteriors, starts[lengths == n, None] + np.arange(n)).sum(1) for n in np.unique(lengths)]
    places = lengths.argsort(kind="stable").argsort()
    shares: jax.Array = share_of(posteriors, gather(jnp.concatenate(sums), places.repeat(lengths)))
    return shares


def _centered(problem: Problem, weights: jax.Array) -> tuple[jax.Array, Any]:
    """Take the largest out of each leaf of logarithms, so that only differences need be in range. Add those up."""
    if not problem.num_logs:
        return weights, 0
    linear, lengths = len(weights) - problem.num_logs, problem.lengths(Source.WEIGHTS)
    leaves = np.unique(np.repeat(np.arange(len(lengths)), lengths)[linear:], return_inverse=True)[1]
    peaks = jax.ops.segment_max(weights[linear:], leaves, leaves[-1] + 1, indices_are_sorted=True)
    peaks = jnp.where(peaks == -np.inf, 0, peaks)
    return jnp.concatenate([weights[:linear], weights[linear:] - peaks[leaves]]), peaks.sum(0)


def _allowed(problem: Problem, codes: jax.Array) -> jax.Array:
    """For each entry of the indicators, whether each case's code allows it."""
    columns, states = problem.entries(Source.INDICATORS)
    own = gather(codes, np.maximum(columns, 0))
    allowed: jax.Array = (columns < 0)[:, None] | (own < 0) | (own == states[:, None])
    return allowed
