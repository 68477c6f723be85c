"""A network with compact CPDs as a larger network of small tables, whose entries are linear in the parameters."""

import itertools
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, is_traced
from jbn._cpd import Link, fill
from jbn._model.layout.expansion import Expansion, with_auxiliaries
from jbn._model.layout.structure import Structure
from jbn._runtime import cached


class _Decomposition(NamedTuple):
    structure: Structure
    decompositions: tuple[tuple[int, ...], ...]
    constant: Host
    targets: Host
    sources: Host
    support: bytes


def expand(structure: Structure, entries: AnyArray, dtype: np.dtype[Any]) -> Expansion:
    if not structure.forms:
        return Expansion(structure, entries, dtype, len(structure.families))
    found = _decompose(structure)
    tables = fill(found.constant, found.targets, found.sources, entries)
    return Expansion(found.structure, tables, dtype, len(structure.families), (), found.decompositions, found.support)


def decompositions_of(structure: Structure) -> tuple[tuple[int, ...], ...]:
    return _decompose(structure).decompositions


def pull_back(structure: Structure, gradient: AnyArray) -> AnyArray:
    """From a gradient in the entries of the expansion, that in the network's own."""
    if not structure.forms:
        return gradient
    found = _decompose(structure)
    if is_traced(gradient):
        return jax.ops.segment_sum(gradient[found.targets], found.sources, structure.offsets[-1])
    return np.bincount(found.sources, gradient[found.targets], structure.offsets[-1])


@cached
def _decompose(structure: Structure) -> _Decomposition:
    count = len(structure.families)
    parents: list[tuple[int, ...]] = [family[:-1] for family in structure.families]
    links: list[tuple[int, Link] | None] = [None] * count
    sizes, decompositions = [], []
    for v, form in structure.forms.items():
        family, chain = structure.families[v], list[int]()
        # Chains that take the same parents in the same order can be eliminated side by side.
        steps = form.links(sorted(range(len(family) - 1), key=family.__getitem__))
        for link in steps[:-1]:
            parents.append((*chain[-1:], *(family[axis] for axis in link.axes)))
            chain.append(len(links))
            links.append((v, link))
            sizes.append(link.constant.shape[-1])
        parents[v], links[v] = (*chain[-1:], *(family[axis] for axis in steps[-1].axes)), (v, steps[-1])
        decompositions += [(*chain, v)] * bool(chain)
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
