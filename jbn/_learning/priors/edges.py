"""Prior probabilities of single edges."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace, real_array
from jbn._errors import ArgumentError, listing, unknown_variable
from jbn._graph import DAG


@dataclass(frozen=True)
class EdgePenalty:
    """A prior over graphs: each edge that `dag` has and a graph lacks, or the reverse, costs `penalty` in log odds.

    >>> EdgePenalty(DAG({"Fever": "Flu"}), 2.0)
    EdgePenalty(dag=DAG({'Fever': ('Flu',), 'Flu': ()}), penalty=2.0)
    """

    dag: DAG
    penalty: float

    def __post_init__(self) -> None:
        if not isinstance(self.dag, DAG):
            raise ArgumentError(f"EdgePenalty takes a DAG first, not a {type(self.dag).__name__}.")
        if not isinstance(self.penalty, numbers.Real) or not self.penalty >= 0:
            raise ArgumentError(f"penalty must be a number that is not negative, not {self.penalty!r}.")


EdgePrior: TypeAlias = float | Mapping[str, float] | EdgePenalty


def edge_log_odds(edge_prior: EdgePrior, parent: str, children: Sequence[str]) -> AnyArray:
    """The prior log odds of the edge from `parent` to each child."""
    if isinstance(edge_prior, EdgePenalty):
        _check_names([name for name in edge_prior.dag.variables if name != parent], children)
        if odd := [edge for edge in edge_prior.dag.edges if edge[0] != parent]:
            raise ArgumentError(
                f"The prior graph has the edge {odd[0][0]!r} -> {odd[0][1]!r}, but every edge must start at {parent!r}."
            )
        linked = {child for _, child in edge_prior.dag.edges}
        return np.where([child in linked for child in children], 1.0, -1.0) * edge_prior.penalty
    given: Any = [edge_prior] * len(children)
    if isinstance(edge_prior, Mapping):
        _check_names(list(edge_prior), children)
        if absent := [child for child in children if child not in edge_prior]:
            raise ArgumentError(f"edge_prior has no probability for {listing(absent)}.")
        given = [edge_prior[child] for child in children]
    probs = real_array(given)
    if probs is None or probs.ndim != 1 or not (is_traced(probs) or ((probs >= 0) & (probs <= 1)).all()):
        raise ArgumentError(
            f"edge_prior must be a probability, a mapping from features to those or an EdgePenalty, not {edge_prior!r}."
        )
    xp = namespace(probs)
    with np.errstate(divide="ignore"):
        return xp.log(probs * 1.0) - xp.log1p(probs * -1.0)


def _check_names(names: Sequence[str], children: Sequence[str]) -> None:
    known = set(children)
    if unknown := [name for name in names if name not in known]:
        raise unknown_variable(unknown[0], children)
