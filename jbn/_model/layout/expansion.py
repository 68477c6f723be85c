"""What inference sees of a model of any kind: a directed graph of tables, in one flat buffer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace, nan_if
from jbn._graph import DAG
from jbn._model.layout.structure import Structure, intern_structure
from jbn._model.variables.domain import Domain, intern_domain

Decompositions = tuple[tuple[int, ...], ...]

Potential = tuple[tuple[int, ...], AnyArray]
"""A scope, and numbers between 0 and 1 over it."""


class Unnormalized(NamedTuple):
    """Traced tables as the network holds them. Where they vary by case, reading these saves most of the work."""

    whole: AnyArray
    kept: AnyArray
    """If some tables were replaced: the flat array with uniform ones in their places."""
    replaced: Mapping[int, AnyArray]


@dataclass(frozen=True, eq=False)
class Expansion:
    """The model's own variables come first, and auxiliary ones, which users never see, follow.

    A potential is the table of a *pinned* variable, which as a rule is a child with one state. So undirected factors
    need no code of their own, in pruning or anywhere else.
    """

    structure: Structure
    entries: AnyArray
    """The tables, flat: float64 unless traced. Rows sum to 1, except in pinned variables and their ancestors."""
    dtype: np.dtype[Any]
    """The dtype of results."""
    num_visible: int
    """The number of the model's own variables."""
    pinned: tuple[int, ...] = ()
    """The variables that can never be pruned, since their tables do not sum to 1."""
    decompositions: Decompositions = ()
    """For each compact CPD that has auxiliary variables: those in order, and then the child."""
    fixed_support: bytes | None = None
    """A byte for each entry, which is 0 if the entry is zero whatever the parameters."""
    log_scale: AnyArray | None = None
    """For a model whose product need not sum to 1, the log of what its entries have been divided by."""
    likely_support: bytes | None = None
    """Like `fixed_support`, but a guess that has to be checked at run time."""
    zeros_are_constant: bool = False
    """Whether a derivative in an entry outside those supports has no effect."""
    unnormalized: Unnormalized | None = None

    def extended(self, sizes: Sequence[int], potentials: Sequence[Potential]) -> "Expansion":
        """Add auxiliary variables of these sizes, at the next positions, and multiply by potentials."""
        if not sizes and not potentials:
            return self
        old = self.structure
        scopes = [*(family[:-1] for family in old.families), *[()] * len(sizes), *(scope for scope, _ in potentials)]
        wider = with_auxiliaries(old.domain, [*sizes, *[1] * len(potentials)], scopes)
        pieces = [self.entries, np.ones(sum(sizes)), *(values.ravel() for _, values in potentials)]
        entries = namespace(*pieces).concatenate(pieces, dtype=self.dtype if is_traced(*pieces) else np.float64)
        pinned = range(len(old.families) + len(sizes), len(wider.families))
        fixed, likely = (x and x.ljust(len(entries), b"\1") for x in (self.fixed_support, self.likely_support))
        return replace(
            self,
            structure=wider,
            entries=entries,
            pinned=(*self.pinned, *pinned),
            fixed_support=fixed,
            likely_support=likely,
            unnormalized=None,
        )

    def nan_if_invalid(self, x: AnyArray) -> AnyArray:
        """Traced entries that are invalid are NaN, but a question may have pruned every table."""
        return nan_if(jnp.isnan(self.entries).any(), x) if is_traced(self.entries) else x

    @cached_property
    def precise(self) -> "Expansion":
        """This expansion with results in float64, for concrete results that will be subtracted from each other."""
        return replace(self, dtype=np.dtype(np.float64))

    @cached_property
    def decomposition_of(self) -> dict[int, tuple[int, ...]]:
        return {variables[-1]: variables for variables in self.decompositions}

    @cached_property
    def memo(self) -> dict[object, Any]:
        """A cache for answers that depend only on the concrete entries."""
        return {}

    @cached_property
    def tables(self) -> list[tuple[tuple[int, ...], Host, float]]:
        """For each variable: its family, a view of its concrete table, and its smallest positive entry."""
        layout = self.structure
        views = [self.entries[layout.span(v)].reshape(shape) for v, shape in enumerate(layout.shapes)]
        floors = np.minimum.reduceat(np.where(self.entries > 0, self.entries, 1), layout.offsets[:-1])
        return list(zip(layout.families, views, floors.tolist(), strict=True))

    @cached_property
    def with_zeros(self) -> frozenset[int]:
        """The variables whose concrete tables hold a zero."""
        least = np.minimum.reduceat(self.entries, self.structure.offsets[:-1])
        return frozenset(np.flatnonzero(least == 0).tolist())

    @cached_property
    def support(self) -> bytes | None:
        """Which entries are not zero, as a key for caches. None when no entry is known to be zero."""
        if is_traced(self.entries):
            return self.fixed_support
        possible = np.asarray(self.entries) != 0
        return None if possible.all() else bytes(possible)


def with_auxiliaries(domain: Domain, sizes: Sequence[int], parents: Sequence[Sequence[int]]) -> Structure:
    """The structure of a domain's variables and then auxiliary ones of these sizes. `parents` covers both."""
    labels = {size: tuple(map(str, range(size))) for size in set(sizes)}
    names = (*domain.variables, *(f"\0{len(domain.variables) + i}" for i in range(len(sizes))))
    graph = DAG({name: [names[p] for p in scope] for name, scope in zip(names, parents, strict=True)})
    return intern_structure(intern_domain(names, (*domain.states, *map(labels.__getitem__, sizes))), graph)
