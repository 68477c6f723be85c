"""What is known of the graph before any data, as matrices over `[parent, child]`."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from jbn._arguments import whole_number
from jbn._arrays import Host
from jbn._errors import ArgumentError, ModelError, unknown_variable
from jbn._graph import DAG, Edge, Names, as_names, checked_edges, spelled_names
from jbn._learning.data import States, Weights
from jbn._learning.priors import EdgePenalty
from jbn.structure._table import Interventions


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
    """No edge leads to an earlier tier. A variable in none is free."""
    max_parents: int | None
    progress: bool


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those about the table, and the knowledge."""
    if unknown := [name for name in options if name not in Options.__annotations__]:
        raise ArgumentError(
            f"There is no option {unknown[0]!r}. The shared ones are {', '.join(Options.__annotations__)}."
        )
    of_table = {name: options[name] for name in ("variables", "states", "weights", "interventions") if name in options}
    known = {name: x for name, x in options.items() if name not in (*of_table, "progress") and x is not None}
    return of_table, with_listed_knowledge(known)


def with_listed_knowledge(options: Mapping[str, Any]) -> dict[str, Any]:
    """The edges and the tiers are read more than once, so they must not be iterators."""
    listed = {name: checked_edges(options[name]) for name in ("required", "forbidden") if name in options}
    tiers = {"tiers": [spelled_names(tier) for tier in as_names(options["tiers"])]} if "tiers" in options else {}
    return {**options, **listed, **tiers}


class Knowledge(NamedTuple):
    allowed: Host
    required: Host
    max_parents: int


def edge_matrix(names: Sequence[str], edges: Iterable[Edge]) -> Host:
    places, marks = {name: i for i, name in enumerate(names)}, np.zeros((len(names),) * 2, bool)
    for edge in checked_edges(edges):
        if unknown := [name for name in edge if name not in places]:
            raise unknown_variable(unknown[0], names)
        marks[places[edge[0]], places[edge[1]]] = True
    return marks


def knowledge_of(
    names: Sequence[str],
    constant: Host,
    impossible: Mapping[str, Host],
    required: Iterable[Edge] = (),
    forbidden: Iterable[Edge] = (),
    tiers: Sequence[Names] = (),
    max_parents: int | None = None,
) -> Knowledge:
    """A `constant` variable gets no edge that is not required. `impossible` has edges that cannot be, by the reason."""
    needed, ranks = edge_matrix(names, required), np.full(len(names), np.nan)
    for rank, tier in enumerate(tiers):
        for name in as_names(tier):
            if name not in names:
                raise unknown_variable(name, names)
            if ranks[names.index(name)] >= 0:
                raise ArgumentError(f"{name!r} is listed twice in the tiers.")
            ranks[names.index(name)] = rank
    reasons = {"is also forbidden": edge_matrix(names, forbidden), "leads to an earlier tier": ranks[:, None] > ranks}
    allowed = ~np.eye(len(names), dtype=bool) & (needed | ~(constant[:, None] | constant))
    for reason, marks in {**reasons, **impossible}.items():
        for u, v in np.argwhere(marks & needed)[:1]:
            raise ArgumentError(f"The required edge {names[u]!r} -> {names[v]!r} {reason}.")
        allowed &= ~marks
    try:
        DAG({name: [names[u] for u in np.flatnonzero(needed[:, v]).tolist()] for v, name in enumerate(names)})
    except ModelError as error:
        raise ArgumentError(f"The required edges contradict each other. {error}") from None
    most = len(names) if max_parents is None else whole_number("max_parents", max_parents, 0)
    if (counts := needed.sum(0)).max() > most:
        raise ArgumentError(
            f"{names[counts.argmax()]!r} has {counts.max()} required parents, but max_parents is {most}."
        )
    return Knowledge(allowed & ~needed.T, needed, most)


def edge_prior_of(names: Sequence[str], prior: object) -> tuple[Host, float]:
    """The log odds of each edge, and the log prior of the empty graph, which only a penalty sets."""
    if isinstance(prior, EdgePenalty):
        if not np.isfinite(prior.penalty):
            raise ArgumentError("The penalty must be finite. For certainty, use `required` and `forbidden`.")
        marks = edge_matrix(names, prior.dag.edges)
        return np.where(marks, prior.penalty, -prior.penalty), -prior.penalty * len(prior.dag.edges)
    chances = np.full((len(names),) * 2, 0.5)
    for edge, chance in prior.items() if isinstance(prior, Mapping) else [(None, prior)] * (prior is not None):
        if not isinstance(chance, numbers.Real) or not 0 < float(chance) < 1:
            raise ArgumentError(
                f"edge_prior takes a probability strictly between 0 and 1, a mapping from (parent, child) to those, "
                f"or an EdgePenalty, not {chance!r}. For certainty, use `required` and `forbidden`."
            )
        chances[np.s_[:] if edge is None else edge_matrix(names, [edge])] = chance
    return np.log(chances) - np.log1p(-chances), 0.0
