"""Validation: from a user's nodes and tables to a structure and a flat buffer of parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, as_array, float_dtype, is_traced, namespace
from jbn._cpd import CPD, Form, bind
from jbn._errors import TRAINING_ADVICE, ArgumentError, ModelError
from jbn._graph import DAG
from jbn._model.layout import resolution
from jbn._model.layout.structure import Structure, intern_structure
from jbn._model.variables.domain import intern_domain
from jbn._model.variables.labels import state_names
from jbn._runtime import to_device


@dataclass(frozen=True, eq=False)
class Node:
    """One variable: its name, its distribution given its parents, and its states. With none it is continuous.

    >>> import jbn
    >>> wet = Node("Wet", jbn.Table([[0.9, 0.1], [0.2, 0.8]]), parents=["Rain"], states=["no", "yes"])
    """

    name: str
    cpd: CPD
    _: KW_ONLY
    parents: Sequence[str] = ()
    states: Sequence[object] | None = None


def structure_of(nodes: Sequence[Node]) -> Structure:
    """Check the names, edges and states of discrete nodes."""
    dag = graph_of_nodes(nodes)
    return intern_structure(intern_domain(dag.variables, tuple(state_names(n.name, n.states) for n in nodes)), dag)


def graph_of_nodes(nodes: Sequence[Node]) -> DAG:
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
    return dag


class Tables(NamedTuple):
    """The fields of a network that has no regressions."""

    parameters: jax.Array
    structure: Structure
    custom_cpds: dict[int, CPD]


def assemble(graph: Structure, cpds: Mapping[int, object], base: Tables | None = None) -> Tables:
    """Check the CPDs of some variables of a graph, and lay them into a flat buffer. `base` supplies the others.

    Of traced parameters only the shape can be checked.
    """
    bound = {variable: bind(cpd, graph.family(variable)) for variable, cpd in cpds.items()}
    forms = {v: form for v, form in (base.structure.forms if base else {}).items() if v not in bound}
    own = {v: cpd for v, cpd in (base.custom_cpds if base else {}).items() if v not in bound}
    alike: dict[Form, Form] = {}  # equal forms share what they cache
    forms |= {v: alike.setdefault(one.form, one.form) for v, one in bound.items() if one.form}
    own |= {v: jax.tree.map(_leaf, one.custom_cpd) for v, one in bound.items() if one.custom_cpd is not None}
    layout = intern_structure(graph.domain, graph.dag, tuple(sorted(forms.items()))) if forms or graph.forms else graph
    tables = {variable: one.rows for variable, one in bound.items()}
    dtype = base.parameters.dtype if base else float_dtype(*(table.dtype for table in tables.values() if table.size))
    traced = {variable: table for variable, table in tables.items() if is_traced(table) and variable not in own}

    # Uniform rows stand in for whatever is not checked here, so that one vectorised pass checks the rest.
    entries = np.repeat(1 / layout.rows.lengths, layout.rows.lengths)
    given = np.zeros(len(entries), bool)
    for variable, table in tables.items():
        given[layout.span(variable)] = True
        if not is_traced(table):
            entries[layout.span(variable)] = table.ravel()
    check_rows(layout, entries)
    if entries.min(initial=1, where=entries > 0) < np.finfo(dtype).tiny:
        cast = {
            v: table for v, table in tables.items() if v not in own and not is_traced(table) and table.dtype > dtype
        }
        resolution.check_tables({layout.domain.variables[v]: table for v, table in cast.items()}, dtype)
    for variable in own.keys() & bound.keys():
        entries[layout.span(variable)] = 1 / layout.shapes[variable][-1]

    flat: AnyArray = layout.rows.renormalize(entries, dtype)
    if base:
        kept = namespace(base.parameters).asarray(base.parameters)
        if layout.offsets != base.structure.offsets:
            sources = np.zeros(len(entries), np.int32)
            for v in set(range(len(base.structure.families))) - bound.keys():
                sources[layout.span(v)] = np.arange(*base.structure.offsets[v : v + 2])
            kept = kept[sources] if len(kept) else flat
        flat = namespace(kept).where(given, flat, kept)
    return Tables(to_device(splice(layout, flat, traced, dtype) if traced else flat), layout, dict(sorted(own.items())))


def splice(layout: Structure, flat: AnyArray, tables: Mapping[int, AnyArray], dtype: np.dtype[Any]) -> AnyArray:
    """A flat buffer with other tables for some variables."""
    pieces, done = [], 0
    for variable in sorted(tables):
        span = layout.span(variable)
        pieces += [flat[done : span.start]] * (span.start > done) + [tables[variable].ravel()]
        done = span.stop
    return namespace(flat, *pieces).concatenate([*pieces, flat[done:]], dtype=dtype)


def _leaf(value: object) -> jax.Array:
    array = as_array(value)
    return to_device(array.astype(float_dtype(array.dtype)))


def check_rows(structure: Structure, entries: AnyArray, *, updated: bool = False) -> None:
    """Refuse a concrete flat buffer in which some row is not a distribution.

    That of a network which may have been `updated` as a pytree need only have rows in proportion to one.
    """
    if fault := structure.rows.first_fault(entries, normalized=not updated):
        variable, parents = structure.locate(fault[0])
        name = structure.domain.variables[variable]
        given = ", ".join(f"{parent}={state}" for parent, state in parents.items())
        row = f"row ({given}) of the table" if parents else "table"
        message = f"The {row} of {name!r} {fault[1]}." + (f" {TRAINING_ADVICE}" if updated else "")
        raise ModelError(message, variable=name, row=tuple(parents.values()))
