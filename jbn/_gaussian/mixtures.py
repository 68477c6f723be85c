"""The posteriors of continuous variables: each component's normal, weighed by the posterior of the discrete parents."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, namespace
from jbn._budget import MEMORY_BUDGET, bytes_text
from jbn._cpd import MAX_PARAMETERS, Kind, Parametric
from jbn._engine.plan import Scope
from jbn._errors import IntractableError
from jbn._gaussian.components import BlockPosterior
from jbn._gaussian.groups import Block
from jbn._model import NetworkParts
from jbn._model.results import JointMixture, Mixtures, alike, mixture_of


def scopes_of(blocks: Sequence[Block], columns: Sequence[int]) -> list[Scope]:
    """The discrete parents of the groups that hold some columns."""
    holding = (block.scopes[g] for block in blocks for g in np.nonzero(np.isin(block.columns, columns))[0])
    return list(dict.fromkeys(holding))


def mixtures_of(
    parts: Sequence[BlockPosterior], posteriors: Mapping[Scope, AnyArray], columns: Sequence[int]
) -> Mixtures:
    """The posteriors of some columns, `[cases, components of all]`."""
    pieces, spans, done = [], {}, 0
    wanted = ((other.member, part.block.columns) for part in parts for other in part.others)
    kinds = {x.kind for x, held in wanted if isinstance(x.kind, Kind) and np.isin(held[:, x.place], columns).any()}
    for part in parts:
        groups, members = np.nonzero(np.isin(part.block.columns, columns))
        if not len(groups):
            continue
        weights = _weights_of([part.block.scopes[g] for g in groups], posteriors)
        fields = [weights, *_fields_of(part, groups, members, weights, with_kinds=bool(kinds))]
        count, components, cases = weights.shape
        pieces.append([namespace(x).broadcast_to(x, weights.shape).reshape(count * components, cases) for x in fields])
        for column in part.block.columns[groups, members].tolist():
            spans[column], done = range(done, done + components), done + components
    order = np.concatenate([spans[column] for column in columns])
    joined = (namespace(*field).concatenate(field)[order].T for field in zip(*pieces, strict=True))
    return Mixtures(mixture_of(kinds, *joined), (0, *itertools.accumulate(len(spans[column]) for column in columns)))


def _fields_of(
    part: BlockPosterior, groups: Host, members: Host, weights: AnyArray, with_kinds: bool
) -> list[AnyArray]:
    """The means and variances `[chosen members, components, cases]`, and if asked the kinds and their parameters."""
    fields = [part.means[groups, :, :, members], part.spread[groups, :, :, members]]
    fields += [np.zeros((), part.means.dtype)] * (1 + MAX_PARAMETERS) * with_kinds
    for other in part.others:
        xp, here = namespace(weights, other.weighed, *fields), (members == other.member.place)[:, None, None]
        if other.member.kind.traits.is_formula:  # it need not be defined where it cannot occur
            fields[0] = xp.where(weights == 0, 0, fields[0])
        elif isinstance(own := other.distribution, Parametric) and here.any():
            values = [*own.moments(), np.full((1, 1, 1), other.member.kind, part.means.dtype), *own.parameters]
            for i, value in enumerate(values):
                chosen = here & (~other.weighed & other.has_inputs)[groups] if i < 2 else here
                fields[i] = xp.where(chosen, value[groups] if len(value) > 1 else value, fields[i])
    return fields


def joint_mixture_of(
    net: NetworkParts, parts: Sequence[BlockPosterior], posteriors: Mapping[Scope, AnyArray], columns: Scope
) -> JointMixture:
    """The joint posterior of some columns, which are all in one group."""
    part = next(part for part in parts if columns[0] in part.block.columns)
    group = int(np.argmax((part.block.columns == columns[0]).any(1)))
    members = np.array([part.block.columns[group].tolist().index(column) for column in columns])
    means, covariances = part.means[group][..., members], part.spread[group][..., members[:, None], members]
    covariances = namespace(covariances).broadcast_to(covariances, (*means.shape, len(columns)))
    names = tuple(net.domain.continuous[column] for column in columns)
    return JointMixture(posteriors[part.block.scopes[group]], means.swapaxes(0, 1), covariances.swapaxes(0, 1), names)


def output_limit(budget: int) -> int:
    """The bytes of mixtures that a call may return. A small budget is meant for the work, and does not lower it."""
    return max(budget, MEMORY_BUDGET)


def check_output(needed: int, budget: int) -> None:
    if needed > (limit := output_limit(budget)):
        raise IntractableError(
            f"The mixtures of all these cases take about {bytes_text(needed)} to return, and the limit is "
            f"{bytes_text(limit)}. Pass fewer cases at a time, or raise memory_budget."
        )


def with_equal_components(batches: Sequence[Any], budget: int) -> list[Any]:
    """Pad the concrete `Mixtures` or `JointMixture` of several batches to one shape, with components of weight 0."""
    joint = isinstance(batches[0], JointMixture)
    offsets = [(0, one.weights.shape[1]) if joint else one.offsets for one in batches]
    most = np.diff(offsets).max(0)
    cases = sum(len(jax.tree.leaves(one)[0]) for one in batches)
    check_output(8 * cases * int(most.sum()) * (len(batches[0].variables) ** 2 if joint else 1), budget)
    if not joint:
        return alike(batches)

    def padded(one: JointMixture) -> JointMixture:
        ranks, count = np.arange(most[0]), one.weights.shape[1]
        wider: JointMixture = jax.tree.map(lambda x: x[:, np.minimum(ranks, count - 1)], one)
        return replace(wider, weights=wider.weights * (ranks < count))

    return list(map(padded, batches))


def _weights_of(scopes: Sequence[Scope], posteriors: Mapping[Scope, AnyArray]) -> AnyArray:
    """`[groups, components, cases]`, from each group's scope and posteriors `[cases, entries]`."""
    distinct = {scope: i for i, scope in enumerate(dict.fromkeys(scopes))}
    stack = [posteriors[scope].T for scope in distinct]
    return namespace(*stack).stack(stack)[np.array([distinct[scope] for scope in scopes])]
