"""A network with compact CPDs as a larger network of small tables, whose entries are linear in the parameters."""

import itertools
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, is_traced
from jbn._cpd import Link, fill
from jbn._model.layout.expansion import Decompositions, Expansion, with_auxiliaries
from jbn._model.layout.structure import Structure
from jbn._runtime import cached


class _Decomposition(NamedTuple):
    structure: Structure
    decompositions: Decompositions
    constant: Host
    targets: Host
    sources: Host
    """The larger network's entries are `constant.at[targets].add(parameters[sources])`."""
    support: bytes
    """A byte for each of those entries: whether it can be other than zero."""


def expand(structure: Structure, entries: AnyArray, dtype: np.dtype[Any]) -> Expansion:
    if not structure.forms:
        return Expansion(structure, entries, dtype, len(structure.families))
    wider, decompositions, constant, targets, sources, support = _decompose(structure)
    tables, count = fill(constant, targets, sources, entries), len(structure.families)
    return Expansion(wider, tables, dtype, count, decompositions=decompositions, fixed_support=support)


def decompositions_of(structure: Structure) -> Decompositions:
    return _decompose(structure).decompositions


def pull_back(structure: Structure, gradient: AnyArray) -> AnyArray:
    """Map a gradient in the expansion's entries to one in the network's entries: the transpose of `expand`."""
    if not structure.forms:
        return gradient
    decomposed = _decompose(structure)
    if is_traced(gradient):
        return jax.ops.segment_sum(gradient[decomposed.targets], decomposed.sources, structure.offsets[-1])
    return np.bincount(decomposed.sources, gradient[decomposed.targets], structure.offsets[-1])


@cached
def _decompose(structure: Structure) -> _Decomposition:
    count = len(structure.families)
    parents: list[tuple[int, ...]] = [family[:-1] for family in structure.families]
    links: list[tuple[int, Link] | None] = [None] * count
    sizes, decompositions = [], []
    for v, form in structure.forms.items():
        family, auxiliaries = structure.families[v], list[int]()
        # Decompositions that take the same parents in the same order can be eliminated side by side.
        *steps, last = form.links(sorted(range(len(family) - 1), key=family.__getitem__))
        for link in steps:
            parents.append((*auxiliaries[-1:], *(family[axis] for axis in link.axes)))
            auxiliaries.append(len(links))
            links.append((v, link))
            sizes.append(link.constant.shape[-1])
        parents[v], links[v] = (*auxiliaries[-1:], *(family[axis] for axis in last.axes)), (v, last)
        if auxiliaries:
            decompositions.append((*auxiliaries, v))
    wider = with_auxiliaries(structure.domain, sizes, parents)
    for v in itertools.filterfalse(structure.forms.__contains__, range(count)):
        places = np.arange(structure.offsets[v + 1] - structure.offsets[v])
        links[v] = v, Link((), np.zeros(len(places)), places, places)
    owners, tables = zip(*filter(None, links), strict=True)
    lengths = [len(link.targets) for link in tables]
    constant = np.concatenate([link.constant for link in tables], axis=None)
    targets = np.concatenate([link.targets for link in tables]) + np.repeat(wider.offsets[:-1], lengths)
    sources = np.concatenate([link.sources for link in tables]) + np.repeat(np.take(structure.offsets, owners), lengths)
    support = constant != 0
    support[targets] = True
    return _Decomposition(
        wider, tuple(decompositions), constant, targets.astype(np.int32), sources.astype(np.int32), bytes(support)
    )
