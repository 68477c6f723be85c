"""The rows to learn from, with their weights and interventions."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from jbn._arrays import Host, is_traced, real_array
from jbn._errors import ArgumentError, EvidenceError, listing
from jbn._gaussian import observed_cells
from jbn._graph import DAG, Edge, Names, as_names, spelled
from jbn._learning.data import (
    States,
    Weights,
    aligned_table,
    empty_data,
    find_header,
    is_stream,
    named_columns,
    read_with_layout,
)
from jbn._model.data import Cases, Encoded, Evidence, aligned_with_cases, is_pandas, labels_of
from jbn._model.variables import Domain, is_missing, spellings

Interventions: TypeAlias = str | Mapping[str, Any] | None

DROP_INCOMPLETE = "Leave those rows out, or give them `weights` of 0."

_MANY_STATES = 20
"""With more states than this, and than half its rows, a column looks like an identifier."""


@dataclass(frozen=True, eq=False)
class CaseTable:
    """Variables are numbered in alphabetical order, so that no result depends on the order of the columns."""

    data: Cases
    weights: Host
    intervened: dict[str, Host]
    """For some variables, the rows in which they were set from outside."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(sorted(self.data.variables))

    @cached_property
    def sizes(self) -> Host:
        """The number of states, or 0 for a continuous variable."""
        return np.array([len(self.data.states(name)) for name in self.names])

    @cached_property
    def columns(self) -> list[Host]:
        known, codes, values = self.data.domain, np.asarray(self.data.codes), self.data.values
        return [
            np.ascontiguousarray(codes[:, known.position(name)])
            if (column := known.column(name)) is None
            else np.array(values[:, column], np.float64)
            for name in self.names
        ]

    @cached_property
    def constant(self) -> Host:
        return np.array([column.min() == column.max() for column in self.columns])

    def weights_for(self, v: int) -> Host:
        """A row in which a variable was set says nothing about its parents."""
        return self.weights * ~self.intervened[name] if (name := self.names[v]) in self.intervened else self.weights

    def require_complete(self, advice: str = "Use jbn.structure.structural_em.") -> "CaseTable":
        """Also leave out the rows of weight zero."""
        if (missing := ~observed_cells(self.data) & (self.weights > 0)[:, None]).any():
            row, position = np.unravel_index(missing.argmax(), missing.shape)
            raise EvidenceError(
                f"{self.data.domain.by_position[position]!r} is missing in row {row}. This method needs complete "
                f"rows, and {missing.any(1).sum():,} of {len(missing):,} are not. {advice}"
            )
        return self if self.weights.all() else self.rows(self.weights > 0)

    def rows(self, chosen: Host) -> "CaseTable":
        return CaseTable(
            self.data.rows(chosen), self.weights[chosen], {v: x[chosen] for v, x in self.intervened.items()}
        )

    def graph(self, parents: Iterable[Iterable[int]]) -> DAG:
        """With the variables, and each one's parents, in the order of the columns."""
        places, found = (
            {name: i for i, name in enumerate(self.data.variables)},
            dict(zip(self.names, parents, strict=True)),
        )
        return DAG({name: sorted((self.names[u] for u in found[name]), key=places.__getitem__) for name in places})


def read_table(
    data: Evidence,
    variables: Names | None = None,
    weights: Weights = None,
    states: States | None = None,
    interventions: Interventions = None,
    *,
    discrete_only: bool = False,
    discrete: Collection[str] = (),
    scored_edges: Iterable[Edge] = (),
) -> CaseTable:
    """The keywords say which columns the caller could not take as continuous, so that a warning can advise bins."""
    if is_stream(data):
        raise ArgumentError("Structure learning takes one table, not a stream of them.")
    named = [(name, None) for name in data.observed] if isinstance(data, Encoded) else named_columns(data)
    headers = [header for header, _ in named]
    roles = {"the weights": weights, "the interventions": interventions}
    used = {role: find_header(headers, name, role) for role, name in roles.items() if isinstance(name, str)}
    if variables is None:
        chosen = [i for i in range(len(headers)) if i not in used.values()]
    else:
        chosen = [find_header(headers, name, "a variable") for name in as_names(variables)]
    names = [spellings(headers[i])[0] for i in chosen]
    if not names or len(set(names)) < len(names) or not all(map(str.strip, names)):
        raise EvidenceError(f"The columns need names of their own, and there must be some. They are {listing(names)}.")
    if isinstance(data, Mapping):
        data = dict(named[i] for i in (*chosen, *used.values()))
    data, index = aligned_table(data)
    if isinstance(data, Mapping):
        named = [(header, data.get(header)) for header in headers]
        data = dict(named[i] for i in (*chosen, *[used.get("the weights", 0)] * isinstance(weights, str)))
    if isinstance(interventions, Mapping):
        interventions = {
            name: aligned_with_cases(flags, index, f"the interventions on {name!r}") if is_pandas(flags) else flags
            for name, flags in interventions.items()
        }
    if isinstance(states, Mapping):  # one `states` serves every choice of variables from the table
        unused = {spellings(header)[0] for header in headers} - set(names)
        states = {spelled(name): labels for name, labels in states.items() if spelled(name) not in unused}
    batch, layout = read_with_layout(data, names, states, weights)
    rows, amounts = batch.data, batch.weights_or_ones()
    if rows.is_traced or is_traced(amounts) or rows.likelihoods:
        raise ArgumentError(
            "A graph is learned from concrete labels and numbers: not traced ones, and no soft evidence."
        )
    if not amounts.any():
        raise empty_data(len(amounts))
    leave_out = "Leave it out with `variables`" if variables is None else "Leave it out"
    if empty := [
        name for name, seen in zip(rows.domain.by_position, observed_cells(rows).any(0), strict=True) if not seen
    ]:
        raise EvidenceError(f"Every cell is empty in the column of {listing(empty)}. {leave_out}.")
    _refuse_identifiers(rows, amounts, states or {}, leave_out)
    if isinstance(interventions, str):
        interventions = _by_variable(rows.domain, interventions, named[used["the interventions"]][1])
    table = CaseTable(rows, amounts, _masks(rows.domain, interventions or {}, len(rows)))
    labelled = set(rows.domain.variables) - set(layout.ambiguous_columns().names)
    parents = [parent for parent, child in scored_edges if child in labelled]
    layout.warn_of_ambiguous_columns(names if discrete_only else [*discrete, *parents])
    return table


def _refuse_identifiers(rows: Cases, weights: Host, listed: States, leave_out: str) -> None:
    known = rows.domain
    for v, (name, size) in enumerate(zip(known.variables, known.sizes, strict=True)):
        if size > _MANY_STATES and name not in listed:
            advice = f"{leave_out}, or if it is a measurement pass states={{{name!r}: None}}."
            refuse_identifier(name, int((np.unique(rows.codes[:, v]) >= 0).sum()), len(rows), weights.sum(), advice)


def refuse_identifier(name: str, num_labels: int, num_rows: int, total_weight: float, advice: str) -> None:
    if num_labels > max(_MANY_STATES, num_rows / 2, total_weight / 2):
        raise EvidenceError(
            f"The column {name!r} has {num_labels:,} different labels in {num_rows:,} rows, as an identifier does. "
            + advice
        )


def _by_variable(known: Domain, header: str, column: object) -> dict[str, Host]:
    if column is None:
        raise ArgumentError("A Data has no column of interventions. Pass {variable: a flag for each row}.")
    labels, masks = labels_of(header, column), dict[str, Host]()
    for place, label in enumerate(labels.distinct):
        if is_missing(label) or not (rows := labels.places == place).any():
            continue
        if len(found := known.headers.matches(label)) != 1:
            raise EvidenceError(
                f"The column {header!r} holds {label!r} in row {rows.argmax()}. Each cell must name the variable that "
                f"was set, one of {listing(known.names)}, or be empty."
            )
        masks[known.by_position[found[0]]] = masks.get(known.by_position[found[0]], False) | rows
    return masks


def _masks(known: Domain, interventions: object, count: int) -> dict[str, Host]:
    if not isinstance(interventions, Mapping):
        raise ArgumentError("interventions must name a column, or be a mapping {variable: a flag for each row}.")
    masks = {spelled(name): real_array(flags) for name, flags in interventions.items()}
    known.positions(masks, continuous=True)
    for name, flags in masks.items():
        if flags is None or flags.shape != (count,) or not np.isin(flags, (0, 1)).all():
            raise ArgumentError(f"The interventions on {name!r} must be True or False for each of the {count:,} rows.")
    return {name: np.asarray(flags, bool) for name, flags in masks.items() if np.any(flags)}
