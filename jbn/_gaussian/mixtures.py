"""The posteriors of continuous variables: each component's normal, weighed by the posterior of the discrete parents."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jbn._arrays import AnyArray, namespace
from jbn._budget import MEMORY_BUDGET, bytes_text
from jbn._engine.plan import Scope
from jbn._errors import IntractableError
from jbn._gaussian.components import BlockPosterior
from jbn._gaussian.groups import Block
from jbn._model import NetworkParts
from jbn._model.results import JointMixture, Mixture, Mixtures


def scopes_of(blocks: Sequence[Block], columns: Sequence[int]) -> list[Scope]:
    """The discrete parents of the groups that hold some columns."""
    holding = (block.scopes[g] for block in blocks for g in np.nonzero(np.isin(block.columns, columns))[0])
    return list(dict.fromkeys(holding))


def mixtures_of(
    parts: Sequence[BlockPosterior], posteriors: Mapping[Scope, AnyArray], columns: Sequence[int]
) -> Mixtures:
    """The posteriors of some columns, `[cases, components of all]`."""
    pieces, spans, done = [], {}, 0
    for part in parts:
        groups, members = np.nonzero(np.isin(part.block.columns, columns))
        if not len(groups):
            continue
        weights = _weights_of([part.block.scopes[g] for g in groups], posteriors)
        fields = weights, part.means[groups, :, :, members], part.spread[groups, :, :, members]
        count, components, cases = weights.shape
        pieces.append([namespace(x).broadcast_to(x, weights.shape).reshape(count * components, cases) for x in fields])
        for column in part.block.columns[groups, members].tolist():
            spans[column], done = range(done, done + components), done + components
    order = np.concatenate([spans[column] for column in columns])
    joined = (namespace(*field).concatenate(field)[order].T for field in zip(*pieces, strict=True))
    return Mixtures(Mixture(*joined), (0, *itertools.accumulate(len(spans[column]) for column in columns)))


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
    ranks = np.concatenate([np.arange(count) for count in most])

    def padded(one: Any, starts: Sequence[int]) -> Any:
        counts = np.repeat(np.diff(starts), most)
        sources = np.repeat(starts[:-1], most) + np.minimum(ranks, counts - 1)
        wider = jax.tree.map(lambda x: x[:, sources], one if joint else one.components)
        wider = replace(wider, weights=wider.weights * (ranks < counts))
        return wider if joint else Mixtures(wider, (0, *itertools.accumulate(most.tolist())))

    return list(map(padded, batches, offsets))


def _weights_of(scopes: Sequence[Scope], posteriors: Mapping[Scope, AnyArray]) -> AnyArray:
    """`[groups, components, cases]`, from each group's scope and posteriors `[cases, entries]`."""
    distinct = {scope: i for i, scope in enumerate(dict.fromkeys(scopes))}
    stack = [posteriors[scope].T for scope in distinct]
    return namespace(*stack).stack(stack)[np.array([distinct[scope] for scope in scopes])]
