"""From nodes of which some are continuous to the tables and the regressions of a network."""

from collections.abc import Sequence

import numpy as np

from jbn._arrays import float_dtype, is_traced, namespace
from jbn._cpd import CPD, Coefficients, Family, Regressive, Table, bind, has_continuous_child, regress
from jbn._errors import ModelError
from jbn._model.building import Node, assemble, graph_of_nodes
from jbn._model.layout import resolution
from jbn._model.layout.regressions import Regressions, discrete_part, intern_regressions
from jbn._model.layout.structure import intern_structure
from jbn._model.parts import NetworkParts, parts_from
from jbn._model.variables.domain import mixed_domain
from jbn._model.variables.labels import state_names


def hybrid_parts(nodes: Sequence[Node]) -> NetworkParts:
    dag = graph_of_nodes(nodes)
    known = mixed_domain(
        {node.name: None if is_continuous(node) else state_names(node.name, node.states) for node in nodes}
    )
    found: dict[int, Coefficients] = {}
    tables: dict[int, CPD] = {}
    for node in nodes:
        v = known.position(node.name, continuous=True)
        given, inputs = ([p for p in dag.parents(node.name) if bool(known.states_of(p)) == side] for side in (1, 0))
        family = Family((*given, node.name), tuple(map(known.states_of, (*given, node.name))), known.code)
        if not inputs and not is_continuous(node):
            tables[v] = node.cpd
            continue
        if not isinstance(node.cpd, Regressive):
            raise family.fault(f"has the continuous parent {inputs[0]!r}, so it must be a Probit or a Softmax")
        if is_continuous(node) != has_continuous_child(node.cpd):
            bind(node.cpd, family)  # raises, and says what is wrong
        found[v] = regress(node.cpd, family, tuple(inputs))
    layout = intern_regressions(known, dag, tuple((v, found[v].kind) for v in sorted(found)))
    rows = [found[one.child].rows.ravel() for one in layout]
    discrete = assemble(intern_structure(known.discrete, discrete_part(known, dag)), tables | _stand_ins(layout))
    dtype = float_dtype(*(row.dtype for row in rows), *[discrete.parameters.dtype] * bool(tables))
    for one, row in zip(layout, rows, strict=True):
        if not is_traced(row) and abs(row).max() > np.finfo(dtype).max:
            name = layout.name(one)
            raise ModelError(f"The CPD of {name!r} holds {abs(row).max():g}, which is beyond {dtype}.", variable=name)
    flat = namespace(*rows).concatenate(rows)
    parts = parts_from(discrete, flat.astype(dtype), layout)
    if not is_traced(flat):
        resolution.check_cast(layout, flat, dtype)
        parts.check_resolution()
    return parts


def is_continuous(node: Node) -> bool:
    return node.states is None and has_continuous_child(node.cpd)


def _stand_ins(layout: Regressions) -> dict[int, CPD]:
    return {v: Table(np.full(size := layout.domain.sizes[v], 1 / size, np.float32)) for v in layout.logistic_cpds}
