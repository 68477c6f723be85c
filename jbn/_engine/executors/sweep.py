"""The JAX executor's pass over a batch, a tile at a time: loading leaves, running the machine, reading results."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, gather
from jbn._engine.executors import machine
from jbn._engine.executors.arithmetic import Jet, Number, Plain, Wide, at
from jbn._engine.executors.machine import store
from jbn._engine.lowering.backtracking import backtrack
from jbn._engine.lowering.lower import Lowered, Tables
from jbn._engine.lowering.terms import ONE_SLOT
from jbn._engine.problem import Source
from jbn._engine.task import Inputs, Task


class Outputs(NamedTuple):
    value: AnyArray
    gradient: AnyArray
    pending: AnyArray
    """The cases that have no trustworthy result yet."""


class TileResult(NamedTuple):
    """The results of a tile, whose case axis is last."""

    value: AnyArray
    gradient: AnyArray
    sound: AnyArray
    """Which cases stayed within the arithmetic's range."""


@dataclass(frozen=True)
class Sweep:
    """A task in one arithmetic, at one tile size. Its methods must be traced with x64 on."""

    task: Task
    lowered: Lowered
    wide: bool
    tile: int
    on_cpu: bool

    @property
    def jet(self) -> Jet:
        return Jet(Wide(jnp, bool(self.task.problem.num_logs)) if self.wide else Plain(jnp), len(self.task.along))

    def blank(self, inputs: Inputs, pending: AnyArray) -> Outputs:
        gradient = self.task.gradient_type(inputs)
        dtype = np.float64 if self.task.wrt is Source.TABLES else gradient.dtype
        return Outputs(jnp.zeros(len(pending), self.task.dtype), jnp.zeros(gradient.shape, dtype), pending)

    def workspace(self, tables: Tables, inputs: Inputs) -> Number:
        """Make a workspace that holds the constants and the tables. It serves any number of tiles."""
        problem, jet = self.task.compiled, self.jet
        workspace = jax.tree.map(
            lambda x: jnp.broadcast_to(x, (self.lowered.num_slots, self.tile)), jet.lift(jnp.zeros(()))
        )
        workspace = store(workspace, jet.lift(jnp.ones(self.tile)), ONE_SLOT)
        first = ONE_SLOT + 1 + problem.lengths(Source.INDICATORS).sum() + problem.lengths(Source.WEIGHTS).sum()
        held = gather(self._parameters(inputs), tables.parameters)
        return store(workspace, jax.tree.map(lambda x: jnp.repeat(x[:, None], self.tile, 1), held), first)

    def run(self, tables: Tables, inputs: Inputs, workspace: Number, outputs: Outputs) -> tuple[Number, Outputs]:
        """Compute every tile that has a pending case. There must be at least one tile's worth of cases."""
        cases, parameters = len(inputs.codes), self._parameters(inputs)
        busy = jnp.pad(outputs.pending, (0, -cases % self.tile)).reshape(-1, self.tile).any(1)
        starts = jnp.minimum(jnp.flatnonzero(busy, size=len(busy)) * self.tile, cases - self.tile)

        def one_tile(index: jax.Array, carry: tuple[Number, Outputs]) -> tuple[Number, Outputs]:
            workspace, outputs = carry

            def take(array: jax.Array, by_case: bool = True) -> jax.Array:
                return lax.dynamic_slice_in_dim(array, starts[index], self.tile).T if by_case else array

            def put(array: jax.Array, rows: jax.Array) -> jax.Array:
                return lax.dynamic_update_slice_in_dim(array, rows.T.astype(array.dtype), starts[index], 0)

            tile = jax.tree.map(take, inputs, self.task.by_case())
            solve = self._solve_in_slices if self.task.problem.sliced else self._solve
            workspace, (value, gradient, sound) = solve(tables, tile, parameters, workspace)
            pending = take(outputs.pending)
            if self.task.wrt is Source.TABLES:
                total = jnp.where(pending & sound, gradient, 0).sum(1)
                gradient = outputs.gradient.at[np.add(*self.task.problem.entries(Source.TABLES))].add(total)
            else:
                gradient = put(outputs.gradient, gradient)
            return workspace, Outputs(put(outputs.value, value), gradient, put(outputs.pending, pending & ~sound))

        done: tuple[Number, Outputs] = lax.fori_loop(0, busy.sum(), one_tile, (workspace, outputs))
        return done

    def _fill(self, tables: Tables, tile: Inputs, parameters: Number, workspace: Number) -> Number:
        return machine.run(self.lowered, tables, self.jet, self._load(tile, workspace), parameters, self.on_cpu)

    def _solve(self, tables: Tables, tile: Inputs, parameters: Number, workspace: Number) -> tuple[Number, TileResult]:
        workspace = self._fill(tables, tile, parameters, workspace)
        return workspace, self._read(tables, tile, workspace, self.jet, self._totals(tables, tile, workspace))

    def _solve_in_slices(
        self, tables: Tables, tile: Inputs, parameters: Number, workspace: Number
    ) -> tuple[Number, TileResult]:
        """Totals are added before they are divided, so a slice whose own total is zero still gives its derivatives."""
        problem, wide = self.task.problem, Wide(jnp, unbounded=True)
        shape, jet = np.array([problem.sizes[v] for v in problem.sliced]), Jet(wide, self.jet.order)
        places = [problem.maximized.index(v) for v in problem.sliced if problem.maximized]

        def one(number: Any, workspace: Number) -> tuple[Number, Any]:
            states = (number // (np.cumprod(shape) // shape) % shape).astype(np.int32)[:, None].repeat(self.tile, 1)
            part = tile._replace(codes=jnp.concatenate([states, tile.codes]))
            if problem.maximized:
                workspace, result = self._solve(tables, part, parameters, workspace)
                return workspace, result._replace(gradient=result.gradient.at[np.array(places)].set(states))
            workspace = self._fill(tables, part, parameters, workspace)
            *numbers, log_scale = self._totals(tables, part, workspace)
            widened = (x if self.wide else tuple(map(wide.lift, x)) for x in numbers)
            return workspace, [
                jet.renormalize(tuple(wide.multiply(p, wide.exp(log_scale)) for p in x)) for x in widened
            ]

        def add(number: Any, carry: tuple[Number, Any]) -> tuple[Number, Any]:
            workspace, new = one(number, carry[0])
            if not problem.maximized:
                return workspace, [jet.renormalize(jet.add(*pair)) for pair in zip(carry[1], new, strict=True)]
            best = jax.tree.map(partial(jnp.where, (new.value > carry[1].value) | jnp.isnan(new.value)), new, carry[1])
            return workspace, best._replace(sound=new.sound & carry[1].sound)

        zeros = jnp.zeros((len(problem.maximized) or len(tables.adjoints), self.tile))
        none = TileResult(jnp.full(self.tile, -jnp.inf), zeros.astype(np.int32), jnp.ones(self.tile, bool))
        start = none if problem.maximized else [jet.lift(jnp.zeros(self.tile)), jet.lift(zeros)]
        workspace, sums = lax.fori_loop(0, shape.prod(), add, (workspace, start))
        return workspace, sums if problem.maximized else self._read(tables, tile, workspace, jet, (*sums, 0))

    def _tangents(self, inputs: Inputs, source: Source) -> dict[int, jax.Array]:
        pairs = enumerate(zip(self.task.along, inputs.directions, strict=True))
        return {i: direction.astype(np.float64) for i, (along, direction) in pairs if along is source}

    def _parameters(self, inputs: Inputs) -> Number:
        return self.jet.lift(inputs.tables.astype(np.float64), self._tangents(inputs, Source.TABLES))

    def _load(self, tile: Inputs, workspace: Number) -> Number:
        """Write the indicators and weights of a tile, whose case axis is last."""
        problem = self.task.compiled
        columns, states = problem.entries(Source.INDICATORS)
        codes = gather(tile.codes, np.maximum(columns, 0))
        allowed = ((columns < 0)[:, None] | (codes < 0) | (codes == states[:, None])).astype(np.float64)
        padding = ((0, len(columns) - problem.num_target_entries), (0, 0))
        tangents = {i: allowed * jnp.pad(x, padding) for i, x in self._tangents(tile, Source.INDICATORS).items()}
        workspace = store(workspace, self.jet.lift(allowed, tangents), ONE_SLOT + 1)
        weights = tile.weights.astype(np.float64), self._tangents(tile, Source.WEIGHTS)
        first, linear = ONE_SLOT + 1 + len(columns), len(tile.weights) - problem.num_logs
        workspace = store(workspace, self.jet.lift(*at(weights, np.s_[:linear])), first)
        if problem.num_logs:
            workspace = store(workspace, self.jet.exp(*at(weights, np.s_[linear:])), first + linear)
        return workspace

    def _totals(self, tables: Tables, tile: Inputs, workspace: Number) -> tuple[Number, Number, AnyArray]:
        """The total and its derivatives, and the log of what both are to be multiplied by."""
        problem, jet = self.task.compiled, self.jet
        adjoints = gather(workspace, tables.adjoints)
        if self.task.wrt is Source.WEIGHTS and problem.num_logs:
            places = np.arange(len(tile.weights))
            slots = ONE_SLOT + 1 + problem.lengths(Source.INDICATORS).sum() + places
            factors = gather(workspace, np.where(places < len(places) - problem.num_logs, ONE_SLOT, slots))
            adjoints = jet.renormalize(jet.multiply(adjoints, factors))
        return gather(workspace, tables.root), adjoints, -jet.base.log(gather(workspace[0], tables.rescalers)).sum(0)

    def _read(self, tables: Tables, tile: Inputs, workspace: Number, jet: Jet, totals: tuple[Any, ...]) -> TileResult:
        """`jet` is the arithmetic of `totals`."""
        task, base, (root, adjoints, log_scale) = self.task, jet.base, totals
        log_root = base.log(root[0])
        possible = log_root != -jnp.inf
        if task.along:
            value = jnp.where(possible, jet.log(root), 0)
        else:
            value = jnp.where(possible, log_root + log_scale, -jnp.inf)
        sound = ~possible | (jnp.isfinite(log_root) & jnp.isfinite(value))

        if tables.choices is not None:

            def score(slots: jax.Array) -> jax.Array:
                a, b = (gather(workspace[0], (side, jnp.arange(self.tile))) for side in slots)
                return jnp.asarray(base.log(base.multiply(a, b)))

            gradient = backtrack(tables.choices, task.compiled, score, self.tile)
        else:
            gradient = jet.ratio(adjoints, root)
            if task.wrt is Source.INDICATORS:
                indicators = jax.tree.leaves(workspace)[0][ONE_SLOT + 1 : ONE_SLOT + 1 + len(gradient)]
                gradient = jnp.where(indicators == 0, 0, gradient)
            gradient = jnp.where(possible, gradient, 0)
            sound &= jnp.isfinite(gradient).all(0)
            gradient = jnp.where(possible, gradient * tile.scale, 0)
        return TileResult(value, gradient, sound | self.wide)
