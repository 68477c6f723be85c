"""What EM and gradient fitting share: where they start, what they may change, and what they report."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace
from jbn._errors import ArgumentError, FitWarning, ImpossibleEvidenceError, listing, warn
from jbn._graph.dag import DAG
from jbn._graph.relevance import ancestral_set
from jbn._learning.batches import Batch, Observations, Reading, Weights, empty_data, is_stream
from jbn._learning.conjugate import network_of
from jbn._learning.layout import Layout, States, unobserved_columns
from jbn._model.display import is_printable
from jbn._model.network import Network
from jbn._model.structure import Structure


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """What `fit_em` and `fit_gradient` return."""

    network: Any
    """A `Network`, or a `MarkovNetwork` if that is what was fitted."""
    history: AnyArray
    """The objective after each step: the log-likelihood of all rows, plus a prior's sum of alpha * log(theta)."""
    converged: AnyArray
    impossible_rows: AnyArray
    """The rows that have probability zero, and were left out. Under a trace the array is padded with -1."""

    def __repr__(self) -> str:
        if not is_printable(self.network._parameters) or not isinstance(self.history, np.ndarray):
            return f"Fit({self.network._domain!r}, {self.history!r})"
        outcome = "converged" if self.converged else "not converged"
        left_out = f", {len(self.impossible_rows):,} impossible rows" if len(self.impossible_rows) else ""
        return f"Fit: {outcome} after {len(self.history):,} steps, objective {self.history[-1]:.8g}{left_out}"


class Survey(NamedTuple):
    """What a first pass over the data shows."""

    start: Any
    batch: Batch | None
    """The encoded data, unless it is a stream."""
    total_weight: AnyArray
    rows: int
    columns: set[int]
    observed: set[int]
    """The variables about which some row says something."""

    @property
    def hidden(self) -> list[int]:
        return [v for v in range(len(self.start.variables)) if v not in self.observed]


def survey(
    model: Any, data: Observations, weights: Weights, states: States | None, progress: bool, undirected: bool = False
) -> Survey:
    """Read the data once. A bare graph starts from uniform tables."""
    graph = model
    if undirected:
        if states is not None:
            raise ArgumentError("A MarkovNetwork has its states. `states` is for a DAG.")
        graph, states = (
            DAG(dict.fromkeys(model.variables, ())),
            dict(zip(model.variables, model._domain.states, strict=True)),
        )
    layout, reading = Layout(graph, states), Reading(data, weights, progress)
    columns: set[int] = set()
    observed: set[int] = set()
    batch, total, rows = None, 0.0, 0
    for table in reading:
        batch = layout.read(reading, table)
        codes = batch.data.codes
        columns.update(batch.data._coded, batch.data._weights)
        seen = batch.data._coded if is_traced(codes) else np.flatnonzero((codes >= 0).any(0)).tolist()
        observed.update(seen, batch.data._weights)
        total, rows = total + batch.weights_or_ones().sum(), rows + len(codes)
    if not rows or (not is_traced(total) and not total):
        raise empty_data(rows)
    structure = layout.structure
    if stateless := layout.stateless():
        absent = [name for name in stateless if structure.domain.position(name) not in columns]
        raise unobserved_columns(absent, stateless, "For a hidden variable, list its states in `states`.")
    if isinstance(model, DAG):
        model = network_of(structure, structure.rows.normalize(np.ones(structure.offsets[-1])), layout.dtype)
    return Survey(model, None if is_stream(data) else batch, total, rows, columns, observed)


def fixed_positions(structure: Structure, fixed: str | Iterable[str]) -> tuple[int, ...]:
    positions = tuple(sorted(structure.domain.positions(fixed)))
    if len(positions) == len(structure.families):
        raise ArgumentError("Every variable is fixed, so there is nothing to fit.")
    return positions


def check_informed(found: Survey, fixed: Iterable[int]) -> None:
    """Refuse to fit a table that the likelihood does not depend on. Most often, its column is misspelled."""
    structure = found.start._structure
    settled = ancestral_set(structure.families, found.observed) | set(fixed)
    if blind := [v for v, shape in enumerate(structure.shapes) if v not in settled and shape[0]]:
        absent = [structure.domain.variables[v] for v in blind if v not in found.columns]
        advice = "No descendant is observed either, so there is nothing to learn. To keep a table, name it in `fixed`."
        raise unobserved_columns(absent, [structure.domain.variables[v] for v in blind], advice)


def log_prior(alpha: AnyArray, entries: AnyArray) -> AnyArray:
    """The sum of alpha * log(theta) over the entries that have a prior count."""
    xp = namespace(alpha, entries)
    with np.errstate(divide="ignore"):
        return (alpha * xp.log(xp.where(alpha > 0, entries, 1))).sum()


def report_impossible(rows: Host, nothing_left: bool) -> None:
    if nothing_left:
        raise ImpossibleEvidenceError(
            "Every row has probability zero in this network. Zeros stay zero, so check its tables against the data."
        )
    if rows.size:
        warn(
            f"The network gives probability zero to {len(rows):,} of the rows, which are left out: "
            f"{listing(rows[:12].tolist())}{' and others' * (len(rows) > 12)}. Check them against its zeros.",
            FitWarning,
        )


def warn_of_symmetry(net: Network, hidden: Iterable[int], fixed: Iterable[int], advice: str) -> None:
    """Two states of a hidden variable that its children do not tell apart are a saddle, which no step leaves."""
    structure, held = net._structure, set(fixed)
    for v in hidden:
        children = structure.children[v]
        if held.issuperset(children) or not structure.forms.keys().isdisjoint(children):
            continue
        tables = [np.moveaxis(net._expansion.tables[c][1], structure.families[c].index(v), 0) for c in children]
        effects = np.concatenate([table.reshape(len(table), -1) for table in tables], 1)
        for state, effect in enumerate(effects[1:], 1):
            if (same := np.abs(effects[:state] - effect).max(1) < 1e-6).any():
                states = structure.domain.states[v]
                warn(
                    f"The start is symmetric in the states {states[same.argmax()]!r} and {states[state]!r} of the "
                    f"hidden variable {structure.domain.variables[v]!r}, and the fit has not told them apart. {advice}",
                    FitWarning,
                )
                return
