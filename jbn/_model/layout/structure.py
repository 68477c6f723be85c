"""The static part of a network: names, states, edges and the layout of its parameters."""

import itertools
import math
import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from jbn._arrays import AnyArray, Host, namespace
from jbn._cpd import Family, Form, Rows
from jbn._errors import TRAINING_ADVICE, ModelError
from jbn._graph import DAG
from jbn._model.layout.regressions import Regressions, intern_regressions
from jbn._model.variables.domain import Domain

_interned: "weakref.WeakValueDictionary[object, Structure]" = weakref.WeakValueDictionary()


def intern_structure(domain: Domain, dag: DAG, forms: tuple[tuple[int, Form], ...] = ()) -> "Structure":
    """Return the one `Structure` with this content, so that equal networks share their compiled code."""
    return _interned.get(key := (domain, dag, forms)) or _interned.setdefault(key, Structure(*key))


class Structure:
    """Everything about a network but its numbers. Build it with `intern_structure`.

    Variables are positions in `domain`. A family is a variable's parents and then itself, which are the axes of
    its table, and `offsets` says where each table starts in the network's flat buffer. A variable that has a compact
    form has `[rows, states]` there instead.
    """

    def __init__(self, domain: Domain, dag: DAG, forms: tuple[tuple[int, Form], ...]) -> None:
        self.domain = domain
        self.dag = dag
        self.forms = dict(forms)
        self.families = tuple(domain.positions((*dag.parents(v), v)) for v in domain.variables)
        self.shapes = tuple(
            (self.forms[v].num_rows, domain.sizes[v]) if v in self.forms else tuple([domain.sizes[u] for u in family])
            for v, family in enumerate(self.families)
        )
        self.offsets = (0, *itertools.accumulate(map(math.prod, self.shapes)))

    def __reduce__(self) -> tuple[Any, ...]:
        return intern_structure, (self.domain, self.dag, tuple(self.forms.items()))

    def __repr__(self) -> str:
        return f"Structure({len(self.families)} variables, {len(self.dag.edges)} edges)"

    @cached_property
    def rows(self) -> Rows:
        return Rows(self.shapes)

    @cached_property
    def children(self) -> tuple[tuple[int, ...], ...]:
        children: list[list[int]] = [[] for _ in self.families]
        for *parents, child in self.families:
            for parent in parents:
                children[parent].append(child)
        return tuple(map(tuple, children))

    @cached_property
    def no_regressions(self) -> Regressions:
        """The empty `Regressions` of a network that has only these tables."""
        return intern_regressions(self.domain, self.dag, ())

    def span(self, variable: int) -> slice:
        """Where a variable's table lies in the flat buffer."""
        return slice(self.offsets[variable], self.offsets[variable + 1])

    def family(self, variable: int) -> Family:
        return family_of(self.domain, tuple([self.domain.variables[v] for v in self.families[variable]]))

    def completed(self, parameters: AnyArray) -> AnyArray:
        """A flat buffer in which each noisy-OR row `[_, p]` has become `[1 - p, p]`. Only p is a parameter."""
        xp = namespace(parameters)
        flat = xp.asarray(parameters)
        return flat if self._complements is None else xp.where(self._complements, 1 - xp.roll(flat, -1, -1), flat)

    @cached_property
    def _complements(self) -> Host | None:
        marks = np.zeros(self.offsets[-1], bool)
        for v, form in self.forms.items():
            marks[self.span(v)][::2] = form.complemented
        return marks if marks.any() else None

    def locate(self, entry: int) -> tuple[int, dict[str, str]]:
        """The variable that owns an entry of the flat buffer, and the entry's row, as `{parent: state}` for a table."""
        variable = int(np.searchsorted(self.offsets, entry, side="right")) - 1
        index = np.unravel_index(entry - self.offsets[variable], self.shapes[variable])
        if form := self.forms.get(variable):
            return variable, dict(form.contexts(self.family(variable))[index[0]])
        pairs = zip(self.families[variable][:-1], index, strict=False)
        return variable, {self.domain.variables[p]: self.domain.states[p][state] for p, state in pairs}


def family_of(domain: Domain, names: tuple[str, ...]) -> Family:
    """The family of the last of `names`. The others are its discrete parents."""
    states = tuple(map(domain.states_of, names))
    return Family(names, states, lambda axis, label: domain.code(domain.position(names[axis]), label))


def splice(structure: Structure, flat: AnyArray, tables: Mapping[int, AnyArray], dtype: np.dtype[Any]) -> AnyArray:
    """A copy of a flat buffer, with new tables for some variables."""
    pieces, done = [], 0
    for variable in sorted(tables):
        span = structure.span(variable)
        if span.start > done:
            pieces.append(flat[done : span.start])
        pieces.append(tables[variable].ravel())
        done = span.stop
    return namespace(flat, *pieces).concatenate([*pieces, flat[done:]], dtype=dtype)


def check_rows(structure: Structure, entries: Host, *, updated: bool = False) -> None:
    """Refuse a concrete flat buffer in which some row is not a distribution.

    If the network may have been `updated` as a pytree, a row need only be proportional to a distribution.
    """
    if fault := structure.rows.first_fault(entries, normalized=not updated):
        variable, parents = structure.locate(fault[0])
        name = structure.domain.variables[variable]
        given = ", ".join(f"{parent}={state}" for parent, state in parents.items())
        row = f"row ({given}) of the table" if parents else "table"
        message = f"The {row} of {name!r} {fault[1]}." + (f" {TRAINING_ADVICE}" if updated else "")
        raise ModelError(message, variable=name, row=tuple(parents.values()))
