"""Exact draws of paths, by forward filtering and backward sampling.

Going back in time, the variables that a step hands on are known. Its other discrete variables are drawn by retracing
the contraction of its time slice, whose tensors all paths share.
"""

from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._cpd import Kind
from jbn._engine.plan import Op, Program, Scope
from jbn._sampling import Draws, choose
from jbn.dynamic import _scan
from jbn.dynamic._barren import with_barren_draws
from jbn.dynamic._log_space import peak_of
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._passes import prepared_stages
from jbn.dynamic._sequences import SequenceBatch
from jbn.dynamic._slices import Request, is_linear_gaussian, slice_cases, split_steps
from jbn.dynamic._switching.passes import Estimated, answered
from jbn.dynamic._switching.resampling import located, normalized
from jbn.dynamic._switching.states import drawn_values
from jbn.dynamic._switching.system import Stage, joined, kept, stages_of, systems_of


def exact_paths(
    request: Request, count: int, key: jax.Array, dbn: DynamicNetwork, sequence: SequenceBatch
) -> Estimated:
    """The result is `[steps, paths, ...]`."""
    over_time, of_codes, of_values = jax.random.split(key, 3)
    stages = stages_of(over_time, dbn, systems_of(dbn, request), sequence)
    evidence = sequence.data.with_likelihoods_of(())
    if width := len(dbn._domain.continuous):  # the stages hold the values of formulas too
        evidence = replace(evidence, values=joined([stage.rows.values[:, :width] for stage in stages]))
    paths = jax.tree.map(lambda x: jnp.repeat(x[:, None], count, 1), evidence)
    if is_linear_gaussian(dbn):
        values, densities = drawn_values(of_values, stages, [{}] * len(stages), count)
        increments, paths = densities[:, 0], replace(paths, values=values)
    else:
        increments, codes = _drawn_codes(request, count, of_codes, dbn, sequence, stages)
        paths = replace(paths, codes=codes)
        if has_hidden_parents(dbn, request.complete):
            by_stage = [dict(enumerate(jnp.moveaxis(x.codes, -1, 0).astype(np.int32))) for x in slice_cases(dbn, paths)]
            paths = replace(paths, values=drawn_values(of_values, stages, by_stage, count)[0])
        paths = with_barren_draws(dbn, stages, paths)
    estimated = Estimated(increments, jnp.zeros_like(increments), Draws(paths.codes, paths.values))
    return answered(estimated, dbn, sequence, jnp.array(False))


def _drawn_codes(
    request: Request, count: int, key: jax.Array, dbn: DynamicNetwork, sequence: SequenceBatch, stages: list[Stage]
) -> tuple[jax.Array, jax.Array]:
    """The increments of the log-evidence, and `[steps, paths, discrete variables]`, but for unobserved leaves."""

    def step(stage: _scan.Stage, later: list[jax.Array], logs: Any, codes: Any, active: jax.Array, *more: Any) -> Any:
        plan, (before, key) = stage.slice, more
        tensors, chosen = (
            _scan.Contraction(stage, logs, codes, before, None).tensors,
            dict(zip(plan.after, later, strict=True)),
        )
        for number, (variables, operands) in enumerate(_summing_steps(plan.program)):
            grid = np.indices([plan.sizes[v] for v in variables], np.int32).reshape(len(variables), -1)
            states = chosen | dict(zip(variables, grid[..., None], strict=True))
            terms = (tensors[t][*(states[v] for v in plan.program.scopes[t]), 0] for t in operands)
            scores = sum(terms, jnp.zeros((grid.shape[1], 1)))
            uniforms = jax.random.uniform(jax.random.fold_in(key, number), (count,))
            picked = jnp.asarray(grid)[:, choose(jnp.exp(scores - peak_of(scores, 0)), uniforms)]
            chosen |= dict(zip(variables, picked, strict=True))
        earlier = [chosen[v] for v in plan.before]
        return kept(active[0], earlier, later) if plan.before else earlier, chosen

    batch = jax.tree.map(lambda x: jnp.asarray(x)[None], sequence)
    prepared = prepared_stages(request, dbn, split_steps(dbn, batch), lazy=False)
    last, passes = _scan.forward([x.stage for x in prepared])
    ends = located(normalized(last.ravel()), jax.random.uniform(key, (count,)))
    later, parts = [x.astype(np.int32) for x in jnp.unravel_index(ends, last.shape[:-1])], []
    for one, done, (_, rows, _, keys) in reversed([*zip(prepared, passes, stages, strict=True)]):
        # What is handed on is eliminated last, so that all the sums before it are conditional on it.
        stage = one.stage._replace(slice=replace(one.plan.slice, maximized=one.plan.slice.after))
        later, chosen = _scan.over_stage(step, stage, later, done.before, keys, reverse=True)
        codes = jnp.repeat(rows.codes[:, None, : len(dbn._domain.variables)], count, 1)
        for v in chosen.keys() & range(codes.shape[-1]):
            codes = codes.at[..., v].set(chosen[v].astype(codes.dtype))
        parts.append(((done.increments + one.constants)[:, 0], codes))
    return joined(parts[::-1])


def _summing_steps(program: Program) -> Iterator[tuple[Scope, tuple[int, int]]]:
    """From the root down, the variables that each step sums out, and the two tensors that it sums them out of."""
    waiting = [program.root]
    while waiting:
        if (out := waiting.pop()) < program.num_leaves or (
            step := program.steps[out - program.num_leaves]
        ).op is Op.RESCALER:
            continue
        waiting += step.a, step.b
        summed = {*program.scopes[step.a], *program.scopes[step.b]}.difference(program.scopes[out])
        if summed and step.op is Op.SUM:
            yield tuple(sorted(summed)), (step.a, step.b)


def has_hidden_parents(dbn: DynamicNetwork, complete: Container[str]) -> bool:
    """Whether a Gaussian has a continuous parent in its own step that may be unobserved."""
    gaussians = [
        (view.regressions, one) for view in dbn._views for one in view.regressions if one.kind is Kind.GAUSSIAN
    ]
    parents = {graph.domain.continuous[column] for graph, one in gaussians for column in one.inputs}
    return any(v in parents and v not in complete for v in dbn.variables)
