"""The posteriors of continuous variables: each component's normal, weighed by the posterior of the discrete parents."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from jbn._arrays import AnyArray, namespace
from jbn._engine.ordering import Scope
from jbn._exact.components import Part
from jbn._exact.groups import Block
from jbn._model.densities import JointMixture, Mixture, Mixtures
from jbn._model.hybrid import HybridNetwork


def scopes_of(blocks: Sequence[Block], columns: Sequence[int]) -> list[Scope]:
    """The discrete parents of the groups that hold some columns."""
    holding = (block.scopes[g] for block in blocks for g in np.nonzero(np.isin(block.columns, columns))[0])
    return list(dict.fromkeys(holding))


def mixtures_of(parts: Sequence[Part], posteriors: Mapping[Scope, AnyArray], columns: Sequence[int]) -> Mixtures:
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
    net: HybridNetwork, parts: Sequence[Part], posteriors: Mapping[Scope, AnyArray], columns: Scope
) -> JointMixture:
    """The joint posterior of some columns, which are all in one group."""
    part = next(part for part in parts if columns[0] in part.block.columns)
    group = int(np.argmax((part.block.columns == columns[0]).any(1)))
    members = np.array([part.block.columns[group].tolist().index(column) for column in columns])
    means, covariances = part.means[group][..., members], part.spread[group][..., members[:, None], members]
    covariances = namespace(covariances).broadcast_to(covariances, (*means.shape, len(columns)))
    names = tuple(net._domain.continuous[column] for column in columns)
    return JointMixture(posteriors[part.block.scopes[group]], means.swapaxes(0, 1), covariances.swapaxes(0, 1), names)


def _weights_of(scopes: Sequence[Scope], posteriors: Mapping[Scope, AnyArray]) -> AnyArray:
    """`[groups, components, cases]`, from each group's scope and posteriors `[cases, entries]`."""
    distinct = {scope: i for i, scope in enumerate(dict.fromkeys(scopes))}
    stack = [posteriors[scope].T for scope in distinct]
    return namespace(*stack).stack(stack)[np.array([distinct[scope] for scope in scopes])]
