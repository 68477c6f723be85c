"""Pooling what tied variables have seen, and giving each its group's parameters.

One variable of a group is its leader. A fit estimates the leader's CPD from the pooled data, and copies it to the
followers.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any, TypeVar

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace, nan_if
from jbn._cpd import CPD
from jbn._learning.priors import ColumnSizes, column_sizes
from jbn._learning.statistics import Scatter, Statistics, added, sums_by
from jbn._learning.ties.groups import Groups, refusal
from jbn._learning.ties.matching import Match, Matcher
from jbn._model.layout import Regressions, Structure

T = TypeVar("T")

_OTHER_PRIORS = "their priors differ, and a group has one. Give it for one of them only, as in {variable: prior}"


@dataclass(frozen=True)
class Ties:
    """It is false if no variables are tied, and then changes nothing. Equal ties share compiled code."""

    groups: tuple[tuple[int, ...], ...] = ()
    """Positions, each with its leader first."""
    structure: Any = None
    regressions: Any = None
    matches: Mapping[int, Match] = field(default_factory=dict, compare=False)
    """By follower."""
    leaders: Mapping[int, int] = field(default_factory=dict, compare=False)
    """By follower."""
    entry_sources: Host = field(default_factory=lambda: np.zeros(0, int), compare=False)
    """For each entry of the tables, the place of its leader's."""
    coefficient_sources: Host = field(default_factory=lambda: np.zeros(0, int), compare=False)
    signs: Host = field(default_factory=lambda: np.zeros(0, np.int8), compare=False)

    def __bool__(self) -> bool:
        return bool(self.groups)

    def with_groups_of(self, variables: Iterable[int]) -> tuple[int, ...]:
        """Some variables, and all that are tied to one of them."""
        chosen = set(variables)
        return tuple(sorted(chosen.union(*(group for group in self.groups if not chosen.isdisjoint(group)))))

    def pooled_counts(self, counts: AnyArray) -> AnyArray:
        """Each leader gets the sum over its group, and the followers get zeros."""
        return sums_by(self.entry_sources, counts, len(counts)) if self and len(counts) else counts

    def pooled_statistics(self, statistics: Statistics) -> Statistics:
        """Likewise for regressions. The followers are left out."""
        pooled = {v: summary for v, summary in statistics.items() if v not in self.leaders}
        for v in sorted(self.leaders.keys() & statistics.keys()):
            cells, summary = self.matches[v].cells, statistics[v]
            is_in_order = (np.diff(cells) > 0).all()
            pooled = added(pooled, {self.leaders[v]: summary if is_in_order else summary.moved(cells, len(cells))})
        return pooled

    def pooled_cases(self, cases: Mapping[int, tuple[AnyArray, AnyArray]]) -> dict[int, tuple[AnyArray, AnyArray]]:
        """Likewise for the cases and weights of compact CPDs that cannot be counted."""
        pooled = {v: own for v, own in cases.items() if v not in self.leaders}
        for group in (group for group in self.groups if group[0] in cases):
            pooled[group[0]] = jax.tree.map(lambda *x: namespace(*x).concatenate(x), *(cases[v] for v in group))
        return pooled

    def pooled_prior(self, alpha: AnyArray) -> AnyArray:
        """A group's Dirichlet counts, once and in its leader's places, whichever members they were given for."""
        if not self or not len(alpha):
            return alpha
        givers = self.pooled_counts((alpha > 0).astype(alpha.dtype))
        once = self.pooled_counts(alpha) / namespace(givers).maximum(givers, 1)
        differs = (alpha > 0) & (abs(self.shared_entries(once) - alpha) > 1e-4 * alpha)
        if not is_traced(differs) and differs.any():
            v = self.structure.locate(int(np.flatnonzero(differs)[-1]))[0]
            raise self.refusal(v, _OTHER_PRIORS)
        return nan_if(differs.any(), once)

    def pooled_gaussian_priors(self, priors: Mapping[int, T]) -> dict[int, T]:
        """Likewise for priors whose fields have an axis for the configurations."""
        pooled = {v: prior for v, prior in priors.items() if v not in self.leaders}
        for v in sorted(self.leaders.keys() & priors.keys()):
            order = np.argsort(self.matches[v].rows)
            own = jax.tree.map(lambda x: x[order], priors[v])  # noqa: B023
            first = pooled.setdefault(self.leaders[v], own)
            if len({jax.tree.structure(first), jax.tree.structure(own)}) > 1:
                raise self.refusal(v, _OTHER_PRIORS)
            differs = reduce(or_, jax.tree.leaves(jax.tree.map(lambda x, y: (x != y).any(), first, own)))
            if not is_traced(differs) and differs:
                raise self.refusal(v, _OTHER_PRIORS)
            pooled[self.leaders[v]] = jax.tree.map(lambda x: nan_if(differs, x), first)  # noqa: B023
        return pooled

    def pooled_sizes(self, regressions: Regressions, v: int, columns: Scatter) -> ColumnSizes:
        """Those of the numeric members of a family, each over the group. `columns` has each column alone."""
        places = [np.array(regressions.domain.split(regressions.families[u])[1]) for u in self.with_groups_of([v])]
        return column_sizes(reduce(Scatter.plus, (Scatter(*(x[own] for x in columns)) for own in places)))

    def shared_entries(self, entries: AnyArray) -> AnyArray:
        """Each follower gets its leader's."""
        return entries[self.entry_sources] if self else entries

    def shared_coefficients(self, coefficients: AnyArray) -> AnyArray:
        return coefficients[self.coefficient_sources] * self.signs if self else coefficients

    def shared_cpds(self, cpds: Mapping[int, CPD]) -> dict[int, CPD]:
        return {**cpds, **{v: cpds[leader] for v, leader in self.leaders.items() if leader in cpds}}

    def check_held(self, coefficients: AnyArray, held: Host) -> AnyArray:
        """Refuse coefficients that no fit moves, and that differ within a group. Traced ones give NaN."""
        differs = held & (self.shared_coefficients(coefficients) != coefficients)
        if not is_traced(differs) and differs.any():
            v = next(one.child for one in self.regressions if differs[one.span].any())
            raise self.refusal(v, "they differ in what a fit leaves as it is, such as trials, bounds or a scale of 0")
        return nan_if(differs.any(), coefficients)

    def refusal(self, v: int, cause: str) -> Exception:
        """About a member of a group, and its leader or else its first follower."""
        group, names = next(group for group in self.groups if v in group), self.regressions.domain.by_position
        return refusal(names[group[0]], names[group[1] if v == group[0] else v], cause)


NO_TIES = Ties()


def ties_of(
    groups: Groups,
    structure: Structure,
    regressions: Regressions,
    custom_cpds: Mapping[int, CPD],
    fixed: Collection[int] = (),
) -> Ties:
    """A variable that is `fixed` leads its group, so that the others get its CPD."""
    if not groups:
        return NO_TIES
    by_position = (regressions.domain.positions(group, continuous=True) for group in groups)
    ordered = tuple(tuple(sorted(group, key=lambda v: v not in fixed)) for group in by_position)
    leaders, matcher = (
        {v: group[0] for group in ordered for v in group[1:]},
        Matcher(structure, regressions, custom_cpds),
    )
    matches = {v: matcher.match(leader, v) for v, leader in leaders.items()}
    entries, coefficients = np.arange(structure.offsets[-1]), np.arange(regressions.length)
    signs = np.ones(regressions.length, np.int8)
    for v, match in matches.items():
        if one := regressions.of.get(v):
            coefficients[one.span], signs[one.span] = regressions.of[leaders[v]].start + match.parameters, match.sign
        else:
            entries[structure.span(v)] = structure.offsets[leaders[v]] + match.parameters
    return Ties(ordered, structure, regressions, matches, leaders, entries, coefficients, signs)
