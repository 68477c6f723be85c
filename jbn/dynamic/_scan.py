"""Forward and backward passes over time, as scans over the contraction tree of one time slice.

A time slice sits between two messages, both logarithms: the forward one over `before`, the previous step's carried
variables, and the backward one over `after`, its own. The derivative of its total in either message is the
other message, one step further on.

The tables and logs must be float64. A process that does not mix adds up the rounding errors of all its steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jbn._arrays import log_of
from jbn._engine.plan import ContractionPlan, Program, Scope, maximizing_steps, plan_contraction
from jbn._runtime import varying_with
from jbn.dynamic._log_space import arranged, largest, log_sum, peak_of, run_program

_BEFORE, _AFTER, _FIRST_FACTOR = 1, 2, 3

Codes: TypeAlias = Sequence[jax.Array]
"""For each look-up, the code that each case has in one step."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class TimeSlice:
    sizes: tuple[int, ...]
    before: Scope
    after: Scope
    factors: tuple[Scope, ...]
    """The tables, the look-ups and the logs."""
    wanted: tuple[Scope, ...] = ()
    """The scopes whose posteriors the passes return."""
    maximized: Scope = ()
    """If any, they include `before` and `after`."""

    @cached_property
    def probes(self) -> list[Scope]:
        """The wanted scopes that need a leaf of ones, whose derivative is their posterior."""
        return [scope for scope in self.wanted if not set(scope) <= set(self.after)]

    @cached_property
    def leaves(self) -> list[Scope]:
        return [(), self.before, self.after, *self.factors, *self.probes]

    @cached_property
    def contraction(self) -> ContractionPlan:
        wanted = range(1, _FIRST_FACTOR if self.maximized else len(self.leaves))
        return plan_contraction(self.leaves, self.sizes, wanted, maximized=self.maximized)

    @property
    def program(self) -> Program:
        return self.contraction.program


class Stage(NamedTuple):
    """Steps that share a time slice: the first step, or a run of later ones."""

    slice: TimeSlice
    tables: list[jax.Array]
    lookups: list[jax.Array]
    """`[*scope, symbols]`, of which each step and case takes the one that `codes` names."""
    logs: Any
    """Arrays `[steps, *scope, cases]`."""
    codes: list[jax.Array]
    active: jax.Array
    """`[steps, cases]`. A case's messages pass unchanged through the steps after its end."""
    make_logs: jax.tree_util.Partial | None = None
    """If given, it makes a step's logs from that step's part of `logs`, along with a constant to add to the total.

    Logs for all steps at once would take longer to store than to compute twice.
    """


class Contraction:
    """One step's tensors."""

    def __init__(self, stage: Stage, logs: Any, codes: Codes, before: jax.Array, after: jax.Array | None) -> None:
        plan = self.plan = stage.slice
        self.cases = before.shape[-1]
        self.constant: Any
        logs, self.constant = stage.make_logs(logs) if stage.make_logs else (logs, 0)

        def ones(scope: Scope) -> jax.Array:
            return jnp.zeros((*(plan.sizes[v] for v in scope), 1), before.dtype)

        chosen = [table.at[..., code].get(mode="clip") for table, code in zip(stage.lookups, codes, strict=True)]
        factors = *(table[..., None] for table in stage.tables), *chosen, *logs, *map(ones, plan.probes)
        leaves = [ones(()), before, ones(plan.after) if after is None else after, *factors]
        self.tensors = run_program(plan.program, plan.sizes, leaves, plan.maximized)

    def adjoint(self, leaf: int) -> jax.Array:
        program, tensor = self.plan.program, self.plan.program.adjoints[leaf - 1]
        logs = arranged(self.tensors[tensor], program.scopes[tensor], program.scopes[leaf], self.plan.sizes)
        return jnp.broadcast_to(logs, (*logs.shape[:-1], self.cases))

    def posteriors(self, after: jax.Array, dtype: DTypeLike) -> list[jax.Array]:
        """`[cases, entries]` for each wanted scope, given the log posterior of `after`, up to a constant."""
        plan, posteriors = self.plan, []
        for scope in plan.wanted:
            logs, over = after, plan.after
            if scope in plan.probes:
                logs, over = self.adjoint(_FIRST_FACTOR + len(plan.factors) + plan.probes.index(scope)), scope
            rest = tuple(v for v in over if v not in scope)
            weights = jnp.exp((logs - peak_of(logs, _states(logs))).astype(dtype))
            weights = arranged(weights, over, (*rest, *scope), plan.sizes).sum(range(len(rest))).reshape(-1, self.cases)
            totals = weights.sum(0)
            posteriors.append((weights * (1 / jnp.where(totals == 0, 1, totals))).T)
        return posteriors


def _states(message: jax.Array) -> tuple[int, ...]:
    return tuple(range(message.ndim - 1))


def scan_steps(step: Callable[[Any, Any], Any], carry: Any, inputs: Any, reverse: bool = False) -> Any:
    """Scan over time. A single step runs as a plain call, so its carry may change shape."""
    if len(jax.tree.leaves(inputs)[0]) > 1:
        return lax.scan(jax.checkpoint(step, prevent_cse=False), varying_with(carry, inputs), inputs, reverse=reverse)
    carry, outputs = step(carry, jax.tree.map(lambda x: x[0], inputs))
    return carry, jax.tree.map(lambda x: x[None], outputs)


def over_stage(step: Callable[..., Any], stage: Stage, carry: Any, *more: Any, reverse: bool = False) -> Any:
    """Scan a step, which gets the stage with logarithms in its tables."""
    logged = stage._replace(tables=[*map(log_of, stage.tables)], lookups=[*map(log_of, stage.lookups)])
    steps = stage.logs, stage.codes, stage.active, *more
    return scan_steps(lambda c, x: step(logged, c, *x), carry, steps, reverse)


def _kept(stage: Stage, active: jax.Array, new: jax.Array, old: jax.Array) -> jax.Array:
    return jnp.where(active, new, old) if stage.slice.before or not stage.slice.after else new


class Forward(NamedTuple):
    """Each has a first axis for the steps."""

    before: jax.Array
    increments: jax.Array
    """They sum to the log total. The first that is -inf is the step at which the evidence becomes impossible."""
    posteriors: list[jax.Array]


def forward(
    stages: Sequence[Stage], message: jax.Array | None = None, dtype: DTypeLike = np.float64
) -> tuple[jax.Array, list[Forward]]:
    """Return the last message too. `message` is `[*before, cases]`, or None at step 0. The posteriors have `dtype`."""

    def step(stage: Stage, before: jax.Array, logs: Any, codes: Codes, active: jax.Array) -> Any:
        contraction = Contraction(stage, logs, codes, before, None)
        joint = contraction.adjoint(_AFTER)
        peak = largest(joint, _states(joint))
        after = _kept(stage, active, joint - jnp.where(peak == -jnp.inf, 0, peak), before)
        increment = jnp.where(active, peak + contraction.constant, 0)
        return after, Forward(before, increment, contraction.posteriors(joint, dtype))

    message, passes = jnp.zeros(stages[0].active.shape[1], np.float64) if message is None else message, []
    for stage in stages:
        message, done = over_stage(step, stage, message)
        passes.append(done)
    if not stages[0].slice.maximized:
        rest = log_sum(message, _states(message))
        rest = jnp.where(jnp.isfinite(rest), rest, 0)
        message, passes[0] = message - rest, passes[0]._replace(increments=passes[0].increments.at[0].add(rest))
    return message, passes


def smooth(stages: Sequence[Stage], message: jax.Array | None, dtype: DTypeLike) -> tuple[jax.Array, list[Forward]]:
    """The same as the forward pass, with the posteriors given all the steps."""

    def step(stage: Stage, carry: Any, logs: Any, codes: Codes, active: jax.Array, before: jax.Array) -> Any:
        contraction = Contraction(stage, logs, codes, before, future := carry[0])
        earlier = _backward_message(stage, contraction, active, future)
        return (earlier, before), contraction.posteriors(future + carry[1], dtype)

    last, passes = forward(stages, message, dtype)
    carry = jnp.zeros_like(last), last
    for i in reversed(range(len(stages))):
        carry, posteriors = over_stage(step, stages[i], carry, passes[i].before, reverse=True)
        passes[i] = passes[i]._replace(posteriors=posteriors)
    return last, passes


def _backward_message(stage: Stage, contraction: Contraction, active: jax.Array, future: jax.Array) -> jax.Array:
    logs = contraction.adjoint(_BEFORE)
    return _kept(stage, active, logs - peak_of(logs, _states(logs)), future)


@jax.custom_jvp
def log_totals(stages: list[Stage]) -> jax.Array:
    """The log of each case's sum over all paths. The backward pass gives its derivatives, even at zeros."""
    return sum((done.increments.sum(0) for done in forward(stages)[1]), jnp.array(0))


@log_totals.defjvp
def _derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    def step(stage: Stage, carry: Any, logs: Any, codes: Codes, active: jax.Array, before: jax.Array) -> Any:
        contraction, (future, sums) = Contraction(stage, logs, codes, before, carry[0]), carry
        root, count = contraction.tensors[stage.slice.program.root], len(sums) + len(codes)
        counted, ceiling = active & (root != -jnp.inf), 0.8 * np.log(np.finfo(root.dtype).max).item()
        adjoints = [contraction.adjoint(_FIRST_FACTOR + i) for i in range(len(stage.slice.factors))]
        adjoints[count:] = map(jnp.add, adjoints[count:], logs)
        derivatives = [
            jnp.exp(jnp.where(counted, jnp.minimum(x - jnp.where(counted, root, 0), ceiling), -jnp.inf))
            for x in adjoints
        ]
        earlier = _backward_message(stage, contraction, active, future)
        return (earlier, [*map(jnp.add, sums, derivatives)]), derivatives[len(sums) :]

    (stages,), (stage_tangents,) = primals, tangents
    last, passes = forward(stages)
    future, change = jnp.zeros_like(last), jnp.zeros(cases := last.shape[-1], last.dtype)
    for stage, tangent, done in reversed([*zip(stages, stage_tangents, passes, strict=True)]):
        sums = [jnp.zeros((*table.shape, cases), last.dtype) for table in stage.tables]
        (future, sums), by_step = over_stage(step, stage, (future, sums), done.before, reverse=True)
        pairs = zip(tangent.lookups, stage.codes, strict=True)
        chosen = [jnp.moveaxis(table.at[..., codes].get(mode="clip"), -2, 0) for table, codes in pairs]
        directions = *(table[..., None] for table in tangent.tables), *chosen, *tangent.logs
        for derivative, direction in zip((*sums, *by_step), directions, strict=True):
            change += (derivative * direction).reshape(-1, cases).sum(0)
    return sum((done.increments.sum(0) for done in passes), jnp.array(0)), change


def best_paths(stages: Sequence[Stage]) -> list[tuple[jax.Array, dict[int, jax.Array]]]:
    """For each stage, the increments of the best path's log-probability and each maximised variable's states."""

    def step(stage: Stage, future: jax.Array, logs: Any, codes: Codes, active: jax.Array, before: jax.Array) -> Any:
        plan, tensors = stage.slice, Contraction(stage, logs, codes, before, future).tensors
        chosen: dict[int, jax.Array] = {}

        def at(tensor: int, variable: int) -> jax.Array:
            states = {**chosen, variable: jnp.arange(plan.sizes[variable])[:, None]}
            cases = jnp.arange(tensors[tensor].shape[-1])
            return tensors[tensor][*(states[v] for v in plan.program.scopes[tensor]), cases]

        for variable, a, b in maximizing_steps(plan.program):
            scores = jnp.broadcast_to(at(a, variable) + at(b, variable), (plan.sizes[variable], active.shape[0]))
            chosen[variable] = scores.argmax(0)
        agrees = jnp.ones(before.shape, bool)
        for axis, v in enumerate(plan.before):
            agrees &= lax.broadcasted_iota(chosen[v].dtype, before.shape, axis) == chosen[v]
        return _kept(stage, active, jnp.where(agrees, 0, -jnp.inf).astype(before.dtype), future), chosen

    last, passes = forward(stages)
    future, paths = jnp.zeros_like(last), []
    for stage, done in reversed([*zip(stages, passes, strict=True)]):
        future, chosen = over_stage(step, stage, future, done.before, reverse=True)
        paths.append((done.increments, chosen))
    return paths[::-1]
