"""A model and its evidence as a product of factors over the variables that are still free."""

import graphlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jbn._arrays import AnyArray, Host, as_array, is_traced, log_of, namespace
from jbn._engine import LOG_ZERO, possible_states, strides_of
from jbn._engine.plan import Scope
from jbn._exact import Need, prune
from jbn._model.data import Cases, extreme_codes
from jbn._model.layout import Expansion, Structure
from jbn._runtime import cached
from jbn._sampling import log_likelihoods


@dataclass(frozen=True, eq=False)
class Layout:
    """The scopes of the factors, and where their entries are among the tables and likelihoods, laid end to end."""

    structure: Structure
    scopes: list[Scope]
    states: list[Scope]
    """For each variable, the states that it has left. The factors number them anew."""
    num_weighed: int
    """So many factors make up the weight of the evidence. The rest are barren variables' tables, parents first."""
    starts: list[int]
    sources: Host
    """For each entry, where it is if all fixed variables are in their first state."""
    fixed_axes: Host
    """`[3, axes]`: a factor, a fixed variable of it, and that variable's stride."""

    @cached_property
    def sizes(self) -> list[int]:
        return [*map(len, self.states)]

    def free(self, variables: Scope) -> Scope:
        return tuple([v for v in variables if len(self.states[v]) > 1])


class Factors(NamedTuple):
    """The factors of one concrete case, or of traced cases that share a layout."""

    layout: Layout
    codes: AnyArray
    """`[..., variables]`: the state of each fixed variable."""
    logs: AnyArray
    """`[..., entries]`. An impossible entry has `LOG_ZERO`."""
    log_scale: AnyArray
    """The log of the constant that they are multiplied by. It is NaN for an invalid case."""

    def supports(self) -> list[tuple[Scope, Host]]:
        """The concrete factors that have zeros and are not barren, as tables of what is possible."""
        scopes, starts, sizes = self.layout.scopes, self.layout.starts, self.layout.sizes
        possible = self.logs > LOG_ZERO
        with_zeros = np.flatnonzero(~np.logical_and.reduceat(np.append(possible, [True]), starts))
        return [
            (scopes[i], possible[starts[i] : starts[i + 1]].reshape([sizes[v] for v in scopes[i]]))
            for i in with_zeros[with_zeros < self.layout.num_weighed]
        ]

    def original(self, v: int, state: int) -> int:
        """The model's own number for one of the states that a variable has left."""
        return int(self.codes[v]) if len(states := self.layout.states[v]) == 1 else states[state]

    def log_weights(self, states: Host) -> Host:
        """Those of some joint states, `[variables, count]`, without `log_scale` or the tables of barren variables."""
        layout, total = self.layout, np.zeros(states.shape[1])
        for scope, start in zip(layout.scopes[: layout.num_weighed], layout.starts, strict=False):
            strides = strides_of(scope, layout.sizes).items()
            total += self.logs[sum((states[v] * stride for v, stride in strides), start)]
        return total

    def spread(self, variables: Scope, values: AnyArray, fixed: float = 1) -> AnyArray:
        """From values for the states that some variables have left, to values for all their states, end to end.

        `values` lacks the fixed variables, which get `fixed` at their state. A state that was ruled out gets 0.
        """
        layout, xp = self.layout, namespace(values, self.codes)
        sizes = np.take(layout.structure.domain.sizes, variables)
        owners, first = np.repeat(variables, sizes), dict(zip(variables, np.cumsum(sizes) - sizes, strict=True))
        left = np.array([first[v] + state for v in layout.free(variables) for state in layout.states[v]], int)
        sources = np.full(len(owners), -1)
        sources[left] = np.arange(len(left))
        is_given = self.codes[..., owners] == np.arange(len(owners)) - np.repeat([*first.values()], sizes)
        padded = xp.concatenate([values[..., : len(left)], xp.zeros((*values.shape[:-1], 1))], -1)
        return xp.where(sources < 0, fixed * is_given, padded[..., sources])


def factors_of(model: Expansion, data: Cases, asked: Scope = (), *, all_weighed: bool = False) -> Factors:
    """The factors that the evidence and the `asked` variables need. With `all_weighed`, none counts as barren.

    Of a concrete case, the states that zeros rule out are dropped. If none is left, `log_scale` is -inf.
    """
    structure, (data, shift) = model.structure, data.centered()
    sizes, codes = np.array(structure.domain.sizes), as_array(data.codes)
    auxiliary = np.full((*data.shape, len(sizes) - codes.shape[-1]), -1)
    codes = namespace(codes).concatenate([codes, auxiliary], -1)
    observed, sometimes = set(data.always_observed), set(data.maybe_observed)
    if not is_traced(codes):
        observed, sometimes = ({*np.flatnonzero(x >= 0).tolist()} for x in extreme_codes(codes))
    soft = tuple(sorted({*data.likelihoods, *sometimes - observed}))
    fixed = frozenset(observed.union(np.flatnonzero(sizes == 1).tolist()))
    codes = namespace(codes).where(sizes == 1, 0, codes)

    likelihoods = log_likelihoods(model, data)
    xp = namespace(model.entries, likelihoods, codes)
    with np.errstate(divide="ignore"):
        tables = xp.broadcast_to(log_of(model.entries), (*data.shape, len(model.entries)))
    pool = xp.maximum(xp.concatenate([tables, likelihoods], -1), LOG_ZERO)
    log_scale = shift + (0.0 if model.log_scale is None else model.log_scale)
    log_scale = xp.where(xp.isnan(pool).any(-1), np.nan, log_scale)
    evidence = (*sorted(observed), *soft, *model.pinned)
    weighed, barren = _relevant(structure, (*evidence, *asked) if all_weighed else evidence, asked)

    def read(fixed: frozenset[int], kept: tuple[tuple[int, Scope], ...] = ()) -> Factors:
        layout = _lay_out(structure, weighed, soft, barren, fixed, kept)
        factor, variable, stride = layout.fixed_axes
        moves = xp.cumsum(xp.concatenate([xp.zeros((*data.shape, 1), int), codes[..., variable] * stride], -1), -1)
        ends = np.searchsorted(factor, np.arange(len(layout.starts)))
        offsets = xp.diff(moves[..., ends])[..., np.repeat(np.arange(len(ends) - 1), np.diff(layout.starts))]
        return Factors(layout, codes, xp.take_along_axis(pool, layout.sources + offsets, -1), log_scale)

    factors = read(fixed)
    if xp is not np or data.shape:
        return factors
    masks = possible_states(factors.supports(), sizes.tolist())
    if masks is None:
        return factors._replace(log_scale=-np.inf)
    left = {v: tuple(np.flatnonzero(mask).tolist()) for v, mask in masks.items()}
    forced = {v: states[0] for v, states in left.items() if len(states) == 1}
    codes[list(forced)] = list(forced.values())
    return read(fixed.union(forced), tuple(item for item in left.items() if item[0] not in forced))


@cached
def _relevant(structure: Structure, evidence: Scope, asked: Scope) -> tuple[Scope, Scope]:
    """The variables whose tables the evidence needs, and in topological order those that only `asked` needs."""
    weighed = prune(structure, Need.PROBABILITY, (), evidence)
    barren = prune(structure, Need.PROBABILITY, asked, ()) - weighed
    order = graphlib.TopologicalSorter({v: barren.intersection(structure.families[v][:-1]) for v in sorted(barren)})
    return tuple(sorted(weighed)), tuple([v for v in order.static_order() if structure.domain.sizes[v] > 1])


@cached
def _lay_out(
    structure: Structure,
    weighed: Scope,
    soft: Scope,
    barren: Scope,
    fixed: frozenset[int],
    kept: tuple[tuple[int, Scope], ...],
) -> Layout:
    whole, offsets = structure.domain.sizes, structure.offsets
    narrowed = dict(kept) | dict.fromkeys(fixed, (0,))
    states = [narrowed.get(v) or tuple(range(size)) for v, size in enumerate(whole)]
    given = [(structure.families[v], offsets[v]) for v in weighed]
    given += [((v,), offsets[-1] + structure.domain.offsets[v]) for v in soft]
    given += [(structure.families[v], offsets[v]) for v in barren]
    scopes, sources, fixed_axes = [], [np.zeros(0, int)], []
    places: dict[tuple[tuple[Scope, int], ...], Host] = {}
    for factor, (family, start) in enumerate(given):
        strides = strides_of(family, whole)
        scopes.append(tuple([v for v in family if v not in fixed]))
        fixed_axes += [(factor, v, strides[v]) for v in family if v in fixed and whole[v] > 1]
        if (axes := tuple([(states[v], strides[v]) for v in scopes[-1]])) not in places:
            places[axes] = _places(axes)
        sources.append(start + places[axes])
    starts = [0, *itertools.accumulate(map(len, sources[1:]))]
    axes_table = np.array(fixed_axes, int).reshape(-1, 3).T
    return Layout(structure, scopes, states, len(weighed) + len(soft), starts, np.concatenate(sources), axes_table)


def _places(axes: Sequence[tuple[Scope, int]]) -> Host:
    return np.ravel(sum(np.ix_(*(np.multiply(states, stride) for states, stride in axes))))
