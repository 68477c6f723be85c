"""Continuous evidence as log-likelihoods over discrete variables, and each group's posterior in each component."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, broadcast_to, is_traced, matmul, namespace, stop_gradients
from jbn._cpd import PointMass, normal_log_density, rounding, state_log_probs
from jbn._engine.plan import Scope
from jbn._gaussian.conditioning import Spread, condition, floors_of
from jbn._gaussian.groups import Block
from jbn._gaussian.stand_ins import StandIn, stand_in
from jbn._model.data import Cases
from jbn._model.layout import Expansion, Regression


class BlockPosterior(NamedTuple):
    """The posterior of a block's groups in each component. Arrays are `[groups, components, cases, ...]`."""

    block: Block
    means: AnyArray
    spread: AnyArray
    """Variances or covariances. The axis of cases has length 1 if they all observe the same variables."""
    logs: AnyArray
    """The log density of what is observed."""
    masses: AnyArray
    """How many of its terms are point masses, or None if no scale is 0."""
    others: Sequence[StandIn] = ()
    """The members that are not normal. Where one is unobserved, `means` and `spread` are those of its stand-in."""


class GroupPosteriors(NamedTuple):
    logs: dict[Scope, AnyArray]
    """The log-likelihood of the continuous evidence, as a factor `[entries, cases]` over each discrete scope."""
    parts: list[BlockPosterior]


def condition_groups(
    tables: Expansion,
    blocks: Sequence[Block],
    logistic_cpds: Sequence[Regression],
    flat: AnyArray,
    data: Cases,
    spread: Spread,
    dtype: Any,
    degenerate: bool = True,
) -> GroupPosteriors:
    """Condition each group on the evidence, and evaluate the logistic CPDs. `flat` holds the coefficients.

    `data` has one batch axis. A logistic CPD is left out in the cases that miss one of its continuous parents.
    `degenerate` says whether a traced scale may be 0.
    """
    groups = GroupPosteriors({}, [])
    if data.values is None:
        return groups
    runs_code = any(member.given for block in blocks for member in block.others)
    xp = namespace(flat, data.values, data.codes if runs_code else None)
    working = np.dtype(np.float64) if xp is np else max(dtype, tables.dtype, key=lambda x: x.itemsize)
    dtypes = working, min(dtype, data.values.dtype, key=lambda x: x.itemsize)
    flat = xp.append(xp.asarray(flat, dtypes[0]), np.zeros(1, dtypes[0]))
    values = namespace(data.values).asarray(data.values).T
    # NaN is masked before any arithmetic, or it would reach the gradient.
    seen = ~namespace(values).isnan(values)
    values = xp.where(xp.isfinite(values), values, 0).astype(dtypes[0])

    def add(scope: Scope, logs: AnyArray) -> None:
        groups.logs[scope] = groups.logs[scope] + logs if scope in groups.logs else logs

    for block in blocks:
        has_masses = degenerate or any(member.kind.traits.is_formula for member in block.others)
        others = [stand_in(block, member, flat, values, seen, data.codes) for member in block.others]
        part = _condition(block, others, flat, values, seen, spread, rounding(dtypes[1]) * has_masses)
        groups.parts.append(part)
        logs, masses = part.logs, part.masses
        measured, start = np.isin(block.columns, data.maybe_measured), 0
        for scope, run in itertools.groupby(block.scopes):
            span = slice(start, start := start + len(list(run)))
            if measured[span].any():
                hits = None if masses is None else masses[span].sum(0)
                add(scope, prefer_point_masses(logs[span].sum(0), hits, scope, tables, data))
    for one in logistic_cpds:
        inputs, states = np.array(one.inputs), data.domain.sizes[one.child]
        rows = one.rows(flat).reshape(-1, one.predictors, len(inputs) + 1)
        logs = state_log_probs(one.kind, (matmul(rows[..., :-1], values[inputs]) + rows[..., -1:]).swapaxes(0, 1))
        # The discrete network holds a uniform table in its place, which this undoes.
        logs = xp.where(seen[inputs].all(0), logs + math.log(states), 0)
        add((*one.given, one.child), logs.swapaxes(0, 1).reshape(len(rows) * states, data.size))
    return groups


def total_effects(inner: AnyArray) -> AnyArray:
    """(I - W)^-1 for the weights W `[..., child, parent]`: how each variable depends on each one's bias and noise."""
    # Transposed it is upper triangular, so the inversion swaps no rows and its zeros stay exact.
    identity = np.eye(inner.shape[-1], dtype=inner.dtype)
    return namespace(inner).linalg.inv(identity - inner.swapaxes(-1, -2)).swapaxes(-1, -2)


def log_density(residuals: AnyArray, pivots: AnyArray, seen: AnyArray, slack: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The log density of the `seen` variables along the last axis, and how many of them are point masses.

    A residual up to `slack` lies on its point mass. If `slack` is None, no scale is 0.
    """
    xp, smooth = namespace(residuals, pivots, seen), seen & (pivots != 0)
    scales = namespace(pivots).where(pivots == 0, 1, pivots)
    standard = residuals * xp.where(smooth, 1 / scales, 0)
    squares = np.einsum("...i,...i->...", standard, standard) if xp is np else (standard**2).sum(-1)
    logs = xp.where(smooth, normal_log_density(0, scales), 0).sum(-1) - squares / 2
    if slack is None:
        return logs, None
    degenerate = seen & ~smooth
    logs = xp.where((degenerate & (abs(residuals) > slack)).any(-1), -np.inf, logs)
    return logs, xp.broadcast_to(degenerate.sum(-1), logs.shape)


def _condition(
    block: Block,
    others: list[StandIn],
    flat: AnyArray,
    values: AnyArray,
    seen: AnyArray,
    spread: Spread,
    tolerance: float,
) -> BlockPosterior:
    xp = namespace(flat, values)
    x, seen = values[block.columns].swapaxes(1, 2)[:, None], seen[block.columns].swapaxes(1, 2)[:, None]
    if block.columns.shape[1] == 1 and others and not others[0].member.kind.traits.is_formula:
        return _alone(block, others[0], x, spread)
    if not is_traced(seen) and (seen == seen[:, :, :1]).all():
        seen = seen[:, :, :1]
    bias, scale = flat[block.bias_at][:, :, None], flat[block.bias_at + 1][:, :, None]
    counted, own_logs, own_terms = seen, 0, 0
    for other in others:
        here = np.arange(x.shape[-1]) == other.member.place
        if isinstance(mass := other.distribution, PointMass):
            # No observation is on an undefined formula. An unobserved one spoils its group.
            is_seen, undefined = seen[..., other.member.place], other.is_undefined
            center = xp.where(other.has_inputs & ~undefined, mass.value, x[..., other.member.place])
            center = xp.where(undefined & ~is_seen, np.nan, center)
            own_logs = own_logs + xp.where(undefined & is_seen, -np.inf, 0)
            if is_traced(seen) or (seen & here).any():
                own_terms = own_terms + xp.where(here, mass.terms[..., None], 0)
        else:
            center, counted, own_logs = x[..., other.member.place], counted & ~here, own_logs + other.log_density()
        bias, scale = xp.where(here, center[..., None], bias), xp.where(here, not isinstance(mass, PointMass), scale)
    inputs, outer, inner = values[block.inputs].swapaxes(1, 2)[:, None], flat[block.outer_at], flat[block.inner_at]
    prior = bias + matmul(inputs, outer) if block.inputs.size else bias
    if block.columns.shape[1] == 1:
        residuals, pivots, left = xp.where(seen, x - prior, 0), scale, xp.where(seen, 0, scale**2)
        spreads = {"nothing": None, "variances": left, "covariances": left[..., None]}[spread]
    else:
        effects = total_effects(inner)
        prior, root = matmul(prior, effects.swapaxes(-1, -2)), effects * scale
        floors = xp.where(scale[:, :, 0] == 0, floors_of(root), 0)
        residuals, pivots, spreads = condition(root, floors, seen[:, 0], xp.where(seen, x - prior, 0), spread)
    may_be_degenerate = bool(tolerance) and (is_traced(flat) or not scale.all())
    means = xp.where(seen, x, prior - residuals) if may_be_degenerate or spread != "nothing" else None
    slack = None
    if may_be_degenerate:
        assert means is not None
        terms = (
            abs(x)
            + xp.nan_to_num(abs(bias), posinf=0)
            + own_terms
            + (matmul(abs(inputs), abs(outer)) if block.inputs.size else 0)
        )
        slack = tolerance * (terms + matmul(abs(means), abs(inner).swapaxes(-1, -2)) if x.shape[-1] > 1 else terms)
    logs, masses = log_density(residuals, pivots, counted, slack)
    return BlockPosterior(block, means, spreads, logs + own_logs if others else logs, masses, others)


def _alone(block: Block, other: StandIn, x: AnyArray, spread: Spread) -> BlockPosterior:
    """Groups of one member that has a density of its own need no algebra."""
    logs = other.log_density()
    shape = (*block.bias_at.shape[:2], logs.shape[-1])
    no_spread = np.zeros((*shape[:2], 1, 1, 1) if spread == "covariances" else (*shape[:2], 1, 1), x.dtype)
    return BlockPosterior(block, broadcast_to(x, (*shape, 1)), no_spread, broadcast_to(logs, shape), None, [other])


def prefer_point_masses(
    logs: AnyArray, masses: AnyArray | None, scope: Scope, tables: Expansion, data: Cases
) -> AnyArray:
    """Give all the weight to the components whose point masses the evidence hits most often. They beat any density.

    A component does not count if one of its states is ruled out by its own table or by evidence on it.
    """
    if masses is None or not scope:
        return logs
    xp, sizes = namespace(logs, masses, tables.entries, *jax.tree.leaves(data)), [data.domain.sizes[v] for v in scope]
    allowed = logs > -np.inf
    for states, v, size in zip(np.indices(sizes).reshape(len(sizes), -1), scope, sizes, strict=True):
        possible = (tables.entries[tables.structure.span(v)].reshape(-1, size) > 0).any(0)[:, None]
        if v in data.maybe_observed:
            codes = xp.asarray(data.codes)[:, v]
            possible = possible & ((codes < 0) | (codes == np.arange(size)[:, None]))
        if v in data.likelihoods:
            possible = possible & (data.log_likelihood(v) > -np.inf).T
        allowed = allowed & possible[states]
    return xp.where(masses < xp.where(allowed, masses, 0).max(0), -np.inf, logs)


def centered_logs(logs: Mapping[Scope, AnyArray]) -> tuple[dict[Scope, AnyArray], AnyArray]:
    """Move each case's largest log of each scope to 0, and return the sum of what was taken out."""
    moved, total = {}, 0.0
    for scope, x in logs.items():
        xp, peak = namespace(x), stop_gradients(x).max(0) if scope else x[0]
        if scope:
            peak = xp.where(peak == -np.inf, 0, peak)
            moved[scope] = x - peak
        total = total + peak
    return moved, total
