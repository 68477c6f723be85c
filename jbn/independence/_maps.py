"""I-maps and perfect maps: graphs that represent the independences of a distribution."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from jbn._arguments import graph_of, tolerance
from jbn._arrays import Host
from jbn._cpd import Table
from jbn._errors import ArgumentError, listing
from jbn._graph import DAG, as_names, d_connected
from jbn._model import Model, Network, Node, check_parameters, discrete_domain_of, dtype_of, network
from jbn._model.results import Factor
from jbn.independence._numerical import TOLERANCE, JointTester, concrete_joint, largest_gap
from jbn.independence._statements import (
    Statement,
    as_statements,
    check_count,
    elementary_triples,
    from_elementary,
    members,
)

Source: TypeAlias = DAG | Model
"""A graph, whose independences are its d-separations, or a distribution."""

_MAX_COMPARED = 12


def independences(model: Source, *, tol: float = TOLERANCE) -> frozenset[Statement]:
    """Return every independence of a small distribution, or for a `DAG` every d-separation.

    >>> sorted(map(repr, independences(DAG({"B": "A", "C": "B"}))))
    ["Statement('A', 'C', given='B')", "Statement('C', 'A', given='B')"]
    """
    variables = model.variables if isinstance(model, DAG) else discrete_domain_of(model).variables
    check_count(variables, "Listing every independence")
    holds = _test(model, variables, tol)
    elementary = [triple for triple in elementary_triples(len(variables)) if holds(*triple)]
    return as_statements(variables, from_elementary(len(variables), elementary))


def is_i_map(dag: DAG, model: Model, *, tol: float = TOLERANCE) -> bool:
    """Whether every d-separation of a graph is an independence of a distribution, which then factorises over it.

    >>> import jbn
    >>> is_i_map(DAG({"Cavity": "Toothache", "Catch": "Cavity"}), jbn.examples.dentist())
    True
    """
    dag, tol = graph_of(dag), tolerance(tol)
    _check_variables("The graph", dag.variables, model)
    if not isinstance(model, Factor):  # the graph alone may give the answer, and then nothing else checks them
        check_parameters(model)
    for place, v in enumerate(dag.order):
        parents = dag.parents(v)
        if others := [u for u in _candidates(model, v, dag.order[:place]) if u not in parents]:
            table = concrete_joint(model, [*parents, *others, v])
            if not _screens_off(table, range(len(parents)), tol):
                return False
    return True


def is_perfect_map(dag: DAG, model: Model, *, tol: float = TOLERANCE) -> bool:
    """Whether the d-separations of a graph are exactly the independences of a small distribution.

    >>> import jbn
    >>> is_perfect_map(DAG({"Catch": ["Cavity", "Toothache"], "Toothache": "Cavity"}), jbn.examples.dentist())
    False
    """
    dag = graph_of(dag)
    _check_variables("The graph", dag.variables, model)
    check_count(dag.variables, "Comparing every independence", _MAX_COMPARED)
    separated, holds = (_test(source, dag.variables, tol) for source in (dag, model))
    return all(separated(*triple) == holds(*triple) for triple in elementary_triples(len(dag.variables)))


def minimal_i_map(model: Model, order: Sequence[str], *, tol: float = TOLERANCE) -> Network:
    """Return a minimal I-map of a distribution for an order of its variables, as a network with that distribution.

    Each variable's parents come before it, and none of them can be dropped. A distribution with zeros may have several
    such networks. The row for an impossible configuration of parents is uniform.

    >>> import jbn
    >>> order = ["MaryCalls", "JohnCalls", "Alarm", "Burglary", "Earthquake"]
    >>> minimal_i_map(jbn.examples.burglary(), order).num_parameters
    13
    """
    order, tol, nodes = as_names(order), tolerance(tol), []
    _check_variables("The order", order, model)
    for place, v in enumerate(order):
        candidates = _candidates(model, v, order[:place])
        table, kept = concrete_joint(model, [*candidates, v]), list(range(len(candidates)))
        # By weak union, a parent that cannot be dropped now cannot be dropped later.
        for axis in reversed(range(len(candidates))):
            if _screens_off(table, fewer := [other for other in kept if other != axis], tol):
                kept = fewer
        family = table.sum(tuple(axis for axis in range(len(candidates)) if axis not in kept))
        family = np.where(family.any(-1, keepdims=True), family, 1)
        cpd = Table((family / family.sum(-1, keepdims=True)).astype(dtype_of(model)))
        nodes.append(Node(v, cpd, parents=[candidates[axis] for axis in kept], states=model.states(v)))
    return network(nodes)


def _candidates(model: Model, variable: str, earlier: Sequence[str]) -> list[str]:
    """The earlier variables, except those that a network's own graph d-separates from this one, given the others."""
    if not isinstance(model, Network):
        return list(earlier)
    reached = d_connected(model.dag, (variable,), earlier)
    return [v for v in earlier if v in reached]


def _screens_off(table: Host, axes: Sequence[int], tol: float) -> bool:
    """Whether the last axis of a joint table is independent of all the others, given those in `axes`."""
    moved = np.moveaxis(table, axes, range(len(axes)))
    return bool(largest_gap(moved.reshape(math.prod(moved.shape[: len(axes)]), -1, table.shape[-1])) <= tol)


def _test(source: Source, variables: Sequence[str], tol: float) -> Callable[[int, int, int], bool]:
    if isinstance(source, DAG):
        return lambda *masks: source.d_separated(*(members(variables, mask) for mask in masks))
    return JointTester(source, variables, tol).holds


def _check_variables(what: str, names: Sequence[str], model: Model) -> None:
    domain = discrete_domain_of(model)
    if len(domain.positions(names)) < len(domain.variables):
        absent = [v for v in domain.variables if v not in names]
        raise ArgumentError(f"{what} must have every variable of the model, and it lacks {listing(absent)}.")
