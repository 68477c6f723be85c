"""Validation: from a user's nodes and tables to a structure and a flat buffer of parameters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, float_dtype, is_traced, namespace, to_device
from jbn._cpd.table import Table
from jbn._errors import ArgumentError, ModelError, listing
from jbn._graph.dag import DAG
from jbn._model.arguments import real_array
from jbn._model.domain import domain
from jbn._model.labels import state_names
from jbn._model.structure import Structure, structure


@dataclass(frozen=True, eq=False)
class Node:
    """One variable: its name, its distribution given its parents, and its states.

    >>> wet = Node("Wet", Table([[0.9, 0.1], [0.2, 0.8]]), parents=["Rain"], states=["no", "yes"])
    """

    name: str
    cpd: Table
    _: KW_ONLY
    parents: Sequence[str] = ()
    states: Sequence[object] | None = None


def structure_of(nodes: Sequence[Node]) -> Structure:
    """Check the names, states and edges of `nodes`."""
    parents: dict[str, Sequence[str]] = {}
    for node in nodes:
        if not isinstance(node, Node):
            raise ArgumentError(f"A network is built from Node objects, not from {node!r}.")
        if not isinstance(node.name, str):
            raise ModelError(f"A variable needs a non-empty string as its name, not {node.name!r}.")
        if node.name in parents:
            raise ModelError(f"Two nodes are named {node.name!r}. Names must differ.", variable=node.name)
        if isinstance(node.parents, set | frozenset):
            raise ModelError(
                f"The parents of {node.name!r} are the axes of its table, so give them as a list, not a set.",
                variable=node.name,
            )
        parents[node.name] = node.parents
    if not parents:
        raise ModelError("A network needs at least one node.")
    dag = DAG(parents)
    for child in parents:
        if unknown := [parent for parent in dag.parents(child) if parent not in parents]:
            raise ModelError(f"{child!r} has the parent {unknown[0]!r}, but no node has that name.", variable=child)
    return structure(domain(tuple(parents), tuple(state_names(n.name, n.states) for n in nodes)), dag)


def parameters_of(structure: Structure, cpds: Mapping[int, object], base: AnyArray | None = None) -> jax.Array:
    """Check the tables of some variables, and lay them into a flat buffer. `base` supplies the other tables.

    Of a traced table only the shape can be checked.
    """
    tables = {variable: _table(structure, variable, cpd) for variable, cpd in cpds.items()}
    dtype = float_dtype(*(table.dtype for table in tables.values())) if base is None else base.dtype
    traced = {variable: table for variable, table in tables.items() if is_traced(table)}

    # Uniform rows stand in for whatever is not checked here, so that one vectorised pass checks the rest.
    entries = np.repeat(1 / structure.rows.lengths, structure.rows.lengths)
    given = np.zeros(len(entries), bool)
    for variable, table in tables.items():
        given[structure.span(variable)] = True
        if variable not in traced:
            entries[structure.span(variable)] = table.ravel()
    check_rows(structure, entries)

    flat: AnyArray = structure.rows.renormalize(entries, dtype)
    if base is not None:
        flat = namespace(base).where(given, flat, base)
    if traced:
        flat = jnp.concatenate(list(_splice(structure, flat, traced)), dtype=dtype)
    return to_device(flat)


def _splice(structure: Structure, flat: AnyArray, tables: Mapping[int, AnyArray]) -> Iterable[AnyArray]:
    done = 0
    for variable in sorted(tables):
        span = structure.span(variable)
        if span.start > done:
            yield flat[done : span.start]
        yield tables[variable].ravel()
        done = span.stop
    yield flat[done:]


def _table(structure: Structure, variable: int, cpd: object) -> AnyArray:
    names = [structure.domain.variables[v] for v in structure.families[variable]]
    name, shape = names[-1], structure.shapes[variable]
    if not isinstance(cpd, Table):
        raise ModelError(
            f"The CPD of {name!r} is a {type(cpd).__name__}. Wrap probabilities as jbn.Table(probs).",
            variable=name,
        )
    table = real_array(cpd.probs)
    if table is not None and table.shape == shape:
        return table
    found = "is not a rectangular array of real numbers" if table is None else f"has shape {table.shape}"
    raise ModelError(
        f"The table of {name!r} {found}. It must be numbers of shape {shape}, with axes {listing(names)}.",
        variable=name,
    )


def check_rows(structure: Structure, entries: AnyArray) -> None:
    """Refuse a concrete flat buffer in which some row is not a distribution."""
    if fault := structure.rows.first_fault(entries):
        variable, parents = structure.locate(fault[0])
        name = structure.domain.variables[variable]
        given = ", ".join(f"{parent}={state}" for parent, state in parents.items())
        row = f"row ({given}) of the table" if parents else "table"
        raise ModelError(f"The {row} of {name!r} {fault[1]}.", variable=name, row=tuple(parents.values()))
