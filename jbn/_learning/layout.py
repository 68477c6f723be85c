"""What is to be fitted: the structure of a network, or of a bare graph once the data has shown its states."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from jbn._arrays import float_dtype
from jbn._errors import NEEDS_DIRECTION, ArgumentError, EvidenceError, IntractableError, listing
from jbn._graph.dag import DAG
from jbn._learning.batches import Batch, Reading
from jbn._learning.states import StateFinder
from jbn._model.arguments import require_mapping
from jbn._model.columns import labels_of, labels_of_each
from jbn._model.data import Data, Evidence
from jbn._model.domain import domain
from jbn._model.encoding import Likelihood, match_columns, match_headers
from jbn._model.labels import state_names
from jbn._model.markov import MarkovNetwork
from jbn._model.network import Network
from jbn._model.structure import Structure, structure

MAX_CELLS = 2**26
"""The most table entries that a fit lays out, in all."""

States: TypeAlias = Mapping[str, Sequence[object]]


class Layout:
    """A model's `structure`. That of a bare graph grows as `read` meets new labels."""

    def __init__(self, model: DAG | Network, states: States | None) -> None:
        self._finders: dict[int, StateFinder] = {}
        self._is_graph = isinstance(model, DAG)
        self.dtype: np.dtype[Any] = float_dtype()
        if isinstance(model, Network):
            if states is not None:
                raise ArgumentError("A Network has its states. `states` is for a DAG, such as net.dag.")
            self.structure, self.dtype = model._structure, model._dtype
            return
        if isinstance(model, MarkovNetwork):
            raise ArgumentError(NEEDS_DIRECTION)
        if not isinstance(model, DAG):
            raise ArgumentError(
                f"The model must be a Network or a jbn.DAG({{child: parents}}), not a {type(model).__name__}."
            )
        if not model.variables:
            raise ArgumentError("The graph has no variables.")
        require_mapping({} if states is None else states, "states", "{variable: states}")
        names = domain(model.variables, ((),) * len(model.variables))
        given = {names.position(name): state_names(name, labels) for name, labels in (states or {}).items()}
        self._finders = {v: StateFinder(name) for v, name in enumerate(model.variables) if v not in given}
        self.structure = _checked(model, [given.get(v, ()) for v in range(len(model.variables))])

    def read(self, reading: Reading, table: Evidence) -> Batch:
        if self._is_graph:
            with reading.locating():
                table = self._learn_states(table)
        return reading.batch(self.structure.domain, table)

    def stateless(self) -> list[str]:
        known = self.structure.domain
        return [name for name, size in zip(known.variables, known.sizes, strict=True) if not size]

    def _learn_states(self, table: Evidence) -> Evidence:
        """Returns the table, with the columns that have been taken apart left so for the encoder."""
        known = self.structure.domain
        states = list(known.states)
        if isinstance(table, Data):
            for v, finder in self._finders.items():
                if known.variables[v] in table._domain:
                    finder.declare(table.states(known.variables[v]))
                    states[v] = finder.states
            self.structure = _checked(self.structure.dag, states)
            return table._only(known)
        is_mapping = isinstance(table, Mapping)
        columns = match_headers(known, table.items(), strict=True) if is_mapping else match_columns(known, table)
        if not is_mapping:
            named = [(known.variables[v], column) for v, column in columns.items()]
            columns = dict(zip(columns, labels_of_each(named), strict=True))
        for v in columns.keys() & self._finders.keys():
            name = known.variables[v]
            if isinstance(columns[v], Likelihood | set | frozenset):
                raise EvidenceError(f"Soft evidence does not show the states of {name!r}. List them in `states`.")
            columns[v] = labels_of(name, columns[v])
            self._finders[v].add(columns[v])
            states[v] = self._finders[v].states
        if tuple(states) != known.states:
            self.structure = _checked(self.structure.dag, states)
        return {known.variables[v]: column for v, column in columns.items()}


def _checked(dag: DAG, states: Sequence[tuple[str, ...]]) -> Structure:
    found = structure(domain(dag.variables, tuple(states)), dag)
    if found.offsets[-1] > MAX_CELLS or any(len(shape) > 64 for shape in found.shapes):
        largest = max(range(len(states)), key=lambda v: (math.prod(found.shapes[v]), len(found.shapes[v])))
        family, cells = found.families[largest], math.prod(found.shapes[largest])
        widest = max(family, key=found.domain.sizes.__getitem__)
        size = f"2^{math.log2(cells):.3g} = {cells:,}" if 0 < cells < 10**30 else "too many"
        raise IntractableError(
            f"The table of {dag.variables[largest]!r} would have {size} cells, and the limit for all tables together "
            f"is {MAX_CELLS:,}. It has {len(family) - 1} parents, and {dag.variables[widest]!r} has "
            f"{found.domain.sizes[widest]:,} states. Use fewer parents or fewer states."
        )
    return found


def unobserved_columns(absent: Sequence[str], empty: Sequence[str], advice: str) -> EvidenceError:
    if absent:
        return EvidenceError(f"The data has no column for {listing(absent)}. {advice}")
    return EvidenceError(f"Every cell is empty in the column of {listing(empty)}. {advice}")
