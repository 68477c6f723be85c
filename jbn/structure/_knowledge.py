"""Prior knowledge of the graph: constraints on its edges, and edge priors. Matrices are `[parent, child]`."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from jbn._arguments import whole_number
from jbn._arrays import Host
from jbn._errors import ArgumentError, ModelError
from jbn._graph import DAG, Edge, Names, as_names, checked_edges, known, spelled_names
from jbn._learning.data import States, Weights
from jbn._learning.priors import EdgePenalty
from jbn.structure._table import CaseTable, Interventions

TABLE_OPTIONS = "variables", "weights", "states", "interventions"
EDGE_OPTIONS = "required", "forbidden", "tiers"


class Options(TypedDict, total=False):
    """The keyword arguments that every method takes."""

    variables: Names | None
    """The columns to use. By default all."""
    states: States | None
    weights: Weights
    interventions: Interventions
    """A column that names the variable set in each row, or `{variable: a flag for each row}`."""
    required: Iterable[Edge]
    forbidden: Iterable[Edge]
    tiers: Sequence[Names]
    """No edge leads to an earlier tier. A variable that is in no tier is unconstrained."""
    max_parents: int | None
    logistic: bool | None
    """Whether a discrete variable may have a continuous parent. By default only where no other direction is allowed."""
    progress: bool


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separate the options for `read_table` from those for `knowledge_of`."""
    if unknown := [name for name in options if name not in Options.__annotations__]:
        raise ArgumentError(
            f"There is no option {unknown[0]!r}. The shared ones are {', '.join(Options.__annotations__)}."
        )
    table_options = {name: options[name] for name in TABLE_OPTIONS if name in options}
    knowledge = {name: options[name] for name in (*EDGE_OPTIONS, "max_parents") if options.get(name) is not None}
    return table_options, with_listed_knowledge(knowledge)


def with_listed_knowledge(options: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the edges and tiers into lists, since an iterator could be read only once."""
    listed = {name: checked_edges(options[name]) for name in ("required", "forbidden") if name in options}
    tiers = {"tiers": [spelled_names(tier) for tier in as_names(options["tiers"])]} if "tiers" in options else {}
    return {**options, **listed, **tiers}


class Knowledge(NamedTuple):
    """The constraints on a search. `allowed` and `required` are boolean, `[parent, child]`."""

    allowed: Host
    required: Host
    max_parents: int


def edge_matrix(names: Sequence[str], edges: Iterable[Edge]) -> Host:
    places, matrix = {name: i for i, name in enumerate(names)}, np.zeros((len(names),) * 2, bool)
    for edge in checked_edges(edges):
        matrix[places[known(places, edge[0])], places[known(places, edge[1])]] = True
    return matrix


def knowledge_of(
    names: Sequence[str],
    constant: Host,
    impossible: Mapping[str, Host],
    required: Iterable[Edge] = (),
    forbidden: Iterable[Edge] = (),
    tiers: Sequence[Names] = (),
    max_parents: int | None = None,
) -> Knowledge:
    """Check that the constraints agree with each other, and combine them.

    A variable that `constant` flags gets only required edges. `impossible` maps a reason, for the error message, to the
    edges that it rules out.
    """
    needed, ranks = edge_matrix(names, required), np.full(len(names), np.nan)
    for rank, tier in enumerate(tiers):
        for name in as_names(tier):
            if ranks[names.index(known(names, name))] >= 0:
                raise ArgumentError(f"{name!r} is listed twice in the tiers.")
            ranks[names.index(name)] = rank
    reasons = {"is also forbidden": edge_matrix(names, forbidden), "leads to an earlier tier": ranks[:, None] > ranks}
    allowed = ~np.eye(len(names), dtype=bool) & (needed | ~(constant[:, None] | constant))
    for reason, ruled_out in {**reasons, **impossible}.items():
        for u, v in np.argwhere(ruled_out & needed)[:1]:
            raise ArgumentError(f"The required edge {names[u]!r} -> {names[v]!r} {reason}.")
        allowed &= ~ruled_out
    try:
        DAG({name: [names[u] for u in np.flatnonzero(needed[:, v]).tolist()] for v, name in enumerate(names)})
    except ModelError as error:
        raise ArgumentError(f"The required edges contradict each other. {error}") from None
    limit = len(names) if max_parents is None else whole_number("max_parents", max_parents, 0)
    if (counts := needed.sum(0)).max() > limit:
        raise ArgumentError(
            f"{names[counts.argmax()]!r} has {counts.max()} required parents, but max_parents is {limit}."
        )
    return Knowledge(allowed & ~needed.T, needed, limit)


def logistic_edges(table: CaseTable, logistic: object, options: Mapping[str, Any]) -> Host:
    """The edges from a continuous variable to a discrete one that the option `logistic` lets a search use."""
    if logistic is None:
        return one_way_edges(table, options)
    if not isinstance(logistic, bool | np.bool_):
        raise ArgumentError(f"logistic must be True, False or None, not {logistic!r}.")
    return table.measurement_to_label & logistic


def one_way_edges(table: CaseTable, options: Mapping[str, Any]) -> Host:
    """The edges from a continuous variable to a discrete one that the knowledge allows, but not their reverse."""
    if not table.measurement_to_label.any():
        return table.measurement_to_label
    knowledge = {name: options[name] for name in EDGE_OPTIONS if name in options}
    allowed, required, _ = knowledge_of(table.names, table.constant, {}, **knowledge)
    if (root := options.get("root")) in table.names:
        allowed[:, table.names.index(root)] = False
    if required.any():
        from scipy.sparse.csgraph import shortest_path

        allowed &= np.isinf(shortest_path(required, "D", unweighted=True).T)  # the others would close a cycle
    return np.asarray((allowed & ~allowed.T | required) & table.measurement_to_label)


def edge_prior_of(names: Sequence[str], prior: object) -> tuple[Host, float]:
    """Return the prior log odds of each edge, and the log prior of the empty graph: 0, except for `EdgePenalty`."""
    if isinstance(prior, EdgePenalty):
        if not np.isfinite(prior.penalty):
            raise ArgumentError("The penalty must be finite. For certainty, use `required` and `forbidden`.")
        edges = edge_matrix(names, prior.dag.edges)
        return np.where(edges, prior.penalty, -prior.penalty), -prior.penalty * len(prior.dag.edges)
    probabilities = np.full((len(names),) * 2, 0.5)
    for edge, p in prior.items() if isinstance(prior, Mapping) else [(None, 0.5 if prior is None else prior)]:
        if not isinstance(p, numbers.Real) or not 0 < float(p) < 1:
            raise ArgumentError(
                f"edge_prior takes a probability strictly between 0 and 1, a mapping from (parent, child) to those, "
                f"or an EdgePenalty, not {p!r}. For certainty, use `required` and `forbidden`."
            )
        probabilities[np.s_[:] if edge is None else edge_matrix(names, [edge])] = p
    return np.log(probabilities) - np.log1p(-probabilities), 0.0
