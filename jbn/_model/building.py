"""From a user's nodes to the parts of a network: checking each CPD, and laying its numbers into a flat buffer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jbn._arrays import AnyArray, as_array, float_dtype, is_traced, namespace
from jbn._cpd import CPD, Bound, Form, Regressed, bind, partitioned, regress
from jbn._errors import ArgumentError, ModelError
from jbn._graph import DAG
from jbn._model.layout import resolution
from jbn._model.layout.regressions import Regressions, discrete_part, intern_regressions
from jbn._model.layout.structure import check_rows, family_of, intern_structure, splice
from jbn._model.node import Node, is_continuous
from jbn._model.origins import NO_HINT, Origin
from jbn._model.parts import NetworkParts, unstacked
from jbn._model.variables.domain import Domain, mixed_domain
from jbn._model.variables.labels import state_names
from jbn._runtime import to_device


def outline(nodes: Sequence[Node], base: NetworkParts | None = None) -> tuple[Domain, DAG]:
    """Check the names, edges and states of nodes. A node replaces the variable of its name in `base`, or goes last."""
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
    states = {name: base.domain.states_of(name) or None for name in base.domain.names} if base else {}
    if base:
        parents = {name: base.regressions.dag.parents(name) for name in states} | parents
    if not parents:
        raise ModelError("A network needs at least one node.")
    dag = DAG(parents)
    for child in parents:
        if unknown := [parent for parent in dag.parents(child) if parent not in parents]:
            raise ModelError(f"{child!r} has the parent {unknown[0]!r}, but no node has that name.", variable=child)
    states |= {node.name: None if is_continuous(node) else state_names(node.name, node.states) for node in nodes}
    return mixed_domain(dict(zip(dag.variables, states.values(), strict=True))), dag


def build(domain: Domain, dag: DAG, cpds: Mapping[str, CPD], base: NetworkParts | None = None) -> NetworkParts:
    """Check some variables' CPDs against their families, and take the other CPDs from `base`.

    Every discrete variable of `base` must have kept its position. Of traced parameters only the shape is checked.
    """
    tables: dict[int, Bound] = {}
    regressions: dict[int, Regressed] = {}
    for name, cpd in cpds.items():
        v, parents = domain.position(name, continuous=True), dag.parents(name)
        inputs = tuple([parent for parent in parents if not domain.states_of(parent)]) if domain.continuous else ()
        family = family_of(domain, (*[parent for parent in parents if parent not in inputs], domain.by_position[v]))
        if family.states[-1] and not inputs:
            tables[v] = bind(partitioned(cpd), family)
            continue
        regressions[v] = regress(cpd, family, inputs, parents)
        if size := family.sizes[-1]:  # a logistic or probit CPD, which among the tables is a uniform root
            tables[v] = Bound(None, np.full(size, 1 / size, np.float32))
    arrays = [cpd.rows for cpd in tables.values()] + [cpd.rows for cpd in regressions.values()]
    dtypes = [array.dtype for array in arrays if array.size]
    if not domain.continuous:
        dtype = base.parameters.dtype if base else float_dtype(*dtypes)
        return _lay_out_tables(domain, dag, tables, base, dtype)

    if base:
        dtypes.append(base.dtype)
        for kept in base.regressions:
            if (name := base.regressions.name(kept)) not in cpds:
                rows = kept.rows(base.checked_coefficients)
                regressions[domain.position(name, continuous=True)] = Regressed(kept.kind, rows)
    dtype = float_dtype(*dtypes)
    discrete = _lay_out_tables(domain.discrete, discrete_part(domain, dag), tables, base, dtype)
    layout = intern_regressions(domain, dag, tuple((v, regressions[v].kind) for v in sorted(regressions)))
    coefficients = _lay_out_coefficients(layout, regressions, dtype)
    parts = replace(discrete, coefficients=coefficients, regressions=layout).with_origin(discrete.origin)
    parts.check_resolution()
    return parts


def _lay_out_tables(
    domain: Domain, dag: DAG, cpds: Mapping[int, Bound], base: NetworkParts | None, dtype: np.dtype[Any]
) -> NetworkParts:
    """The parts of a network that has only tables."""
    forms = {v: form for v, form in (base.structure.forms if base else {}).items() if v not in cpds}
    custom = {v: cpd for v, cpd in (base.custom_cpds if base else {}).items() if v not in cpds}
    distinct: dict[Form, Form] = {}  # equal forms share what they cache
    forms |= {v: distinct.setdefault(cpd.form, cpd.form) for v, cpd in cpds.items() if cpd.form}
    custom |= {v: jax.tree.map(_float_leaf, cpd.custom_cpd) for v, cpd in cpds.items() if cpd.custom_cpd is not None}
    structure = intern_structure(domain, dag, tuple(sorted(forms.items())))
    concrete = {v: cpd.rows for v, cpd in cpds.items() if not is_traced(cpd.rows)}
    traced = {v: cpd.rows for v, cpd in cpds.items() if v not in concrete and v not in custom}

    # Uniform rows stand in for whatever is not checked here, so that one vectorised pass checks the rest.
    entries = np.repeat(1 / structure.rows.lengths, structure.rows.lengths)
    for v, rows in concrete.items():
        entries[structure.span(v)] = rows.ravel()
    check_rows(structure, entries)
    if entries.min(initial=1, where=entries > 0) < np.finfo(dtype).tiny:
        narrowed = {domain.variables[v]: rows for v, rows in concrete.items() if v not in custom and rows.dtype > dtype}
        resolution.check_tables(narrowed, dtype)
    for v in custom.keys() & cpds.keys():
        entries[structure.span(v)] = 1 / domain.sizes[v]

    flat: AnyArray = structure.rows.renormalize(entries, dtype)
    if base and len(kept := as_array(unstacked(base.parameters)).astype(dtype)):
        is_new = np.zeros(len(entries), bool)
        for v in cpds:
            is_new[structure.span(v)] = True
        if structure.offsets != base.structure.offsets:
            sources = np.zeros(len(entries), np.int32)
            for v in set(range(len(base.structure.families))) - cpds.keys():
                sources[structure.span(v)] = np.arange(*base.structure.offsets[v : v + 2])
            kept = kept[sources]
        flat = namespace(kept).where(is_new, flat, kept)
    parameters = to_device(splice(structure, flat, traced, dtype) if traced else flat)
    hint = base.zeros_hint.without(cpds) if base and structure.offsets == base.structure.offsets else NO_HINT
    parts = NetworkParts(
        parameters, structure, dict(sorted(custom.items())), np.zeros(0, dtype), structure.no_regressions, hint
    )
    if not traced:
        return parts
    return parts.with_origin(Origin(None if is_traced(flat) else flat != 0, not is_traced(flat), flat, traced))


def _lay_out_coefficients(layout: Regressions, cpds: Mapping[int, Regressed], dtype: np.dtype[Any]) -> jax.Array:
    pieces = [cpds[v].rows.ravel() for v in layout.of]
    for regression, piece in zip(layout, pieces, strict=True):
        if not is_traced(piece) and (peak := abs(piece).max(initial=0)) > np.finfo(dtype).max:
            name = layout.name(regression)
            raise ModelError(f"The CPD of {name!r} holds {peak:g}, which is beyond {dtype}.", variable=name)
    flat = namespace(*pieces).concatenate(pieces)
    if not is_traced(flat):
        resolution.check_cast(layout, flat, dtype)
    return to_device(flat.astype(dtype))


def _float_leaf(value: object) -> jax.Array:
    array = as_array(value)
    return to_device(array.astype(float_dtype(array.dtype)))
