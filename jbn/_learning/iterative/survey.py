"""What EM and gradient fitting share: where they start, what they may change, and what they report."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace
from jbn._cpd import Kind
from jbn._display import is_printable
from jbn._errors import ArgumentError, FitWarning, ImpossibleEvidenceError, listing, warn
from jbn._gaussian import observed_cells
from jbn._graph import DAG, ancestral_set
from jbn._learning.data.reading import Batch, Observations, Reading, Weights, batches, empty_data, is_stream
from jbn._learning.data.structure_from_data import States, StructureFinder, unobserved_columns
from jbn._learning.estimation.point_estimates import network_of
from jbn._learning.iterative.fingerprints import of_columns, of_model
from jbn._learning.iterative.starts import column_scatter, column_sizes, starting_coefficients
from jbn._learning.statistics.regressions import Scatter
from jbn._model import Network, domain_of, is_hybrid, parts_of, with_regressions
from jbn._model.data import Cases
from jbn._model.layout import Regression
from jbn._runtime import digest, processes


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """What `fit_em` and `fit_gradient` return."""

    network: Any
    """A model of the kind that was fitted."""
    history: AnyArray
    """The objective after each step: the log-likelihood of all rows, plus a prior's sum of alpha * log(theta)."""
    converged: AnyArray
    """Whether the fit ended within `tol`."""
    impossible_rows: AnyArray
    """The rows that have probability zero, and were left out. Under a trace the array is padded with -1."""

    def __repr__(self) -> str:
        if not is_printable(*jax.tree.leaves(self.network)) or not isinstance(self.history, np.ndarray):
            return f"Fit({domain_of(self.network)!r}, {self.history!r})"
        outcome = "converged" if self.converged else "not converged"
        left_out = f", {len(self.impossible_rows):,} impossible rows" if len(self.impossible_rows) else ""
        return f"Fit: {outcome} after {len(self.history):,} steps, objective {self.history[-1]:.8g}{left_out}"


class Survey(NamedTuple):
    """What a first pass over the data shows. The batches are this process's, and the rest is about all the data."""

    start: Any
    batch: Batch | None
    """The encoded data, unless it is a stream."""
    total_weight: AnyArray
    rows: int
    columns: set[int]
    observed: set[int]
    """The variables about which some row says something."""
    sizes: tuple[AnyArray, AnyArray]
    """The mean and the standard deviation of each continuous column."""
    batches: Callable[[], Iterable[Batch]]

    @property
    def hidden(self) -> list[int]:
        return [v for v in range(len(self.start.variables)) if v not in self.observed]


def survey_data(
    model: Any,
    data: Observations,
    weights: Weights,
    states: States | None,
    progress: bool,
    undirected: bool = False,
    discrete: Collection[str] = (),
) -> Survey:
    """Read the data once. A bare graph starts from uniform tables. The caller needs some variables `discrete`."""
    graph = model
    if undirected:
        if states is not None:
            raise ArgumentError("A MarkovNetwork has its states. `states` is for a DAG.")
        graph, states = (
            DAG(dict.fromkeys(model.variables, ())),
            dict(zip(model.variables, domain_of(model).states, strict=True)),
        )
    layout, reading = StructureFinder(graph, states), Reading(data, weights, progress)
    columns: set[int] = set()
    observed: set[int] = set()
    batch, total, rows, scatter = None, 0.0, 0, None
    for table in reading:
        batch = layout.read(reading, table)
        columns.update(batch.data.with_evidence)
        observed.update(observed_in(batch.data))
        total, rows = total + batch.weights_or_ones().sum(), rows + len(batch.data)
        more = column_scatter(batch.data, batch.weights_or_ones())
        scatter = scatter.plus(more) if scatter else more
    if not rows:
        raise empty_data(rows)
    layout.require_same_everywhere()
    total, rows, scatter, columns, observed = pooled_survey(total, rows, scatter, columns, observed)
    if not is_traced(total) and not total:
        raise empty_data(rows)
    structure = layout.structure
    if stateless := layout.stateless():
        absent = [name for name in stateless if structure.domain.position(name) not in columns]
        raise unobserved_columns(absent, stateless, "For a hidden variable, list its states in `states`.")
    if batch is not None and layout.ambiguous_columns():
        # A gap in a continuous parent of a discrete variable has no exact E step. A stream may have one anywhere.
        complete = () if is_stream(data) else _complete_columns(batch.data)
        layout.warn_of_ambiguous_columns(layout.parents_of_discrete().difference(complete).union(discrete))
    sizes = column_sizes(scatter)
    if isinstance(model, DAG):
        tables = network_of(structure, structure.rows.normalize(np.ones(structure.offsets[-1])), layout.dtype)
        flat = starting_coefficients(layout.regressions, sizes, np.zeros(layout.regressions.length))
        model = with_regressions(tables, flat.astype(layout.dtype), layout.regressions)
    if is_stream(data):
        return Survey(
            model, None, total, rows, columns, observed, sizes, partial(batches, layout.domain, data, weights)
        )
    assert batch is not None
    return Survey(model, batch, total, rows, columns, observed, sizes, [batch].copy)


def _complete_columns(data: Cases) -> list[str]:
    return [] if data.is_traced else [data.domain.by_position[v] for v in np.flatnonzero(observed_cells(data).all(0))]


def pooled_survey(total: AnyArray, rows: int, scatter: Any, *sets: set[int]) -> tuple[Any, ...]:
    """Add up the weight, the rows and the columns' scatter over the processes, and unite some sets of positions."""
    if not processes.are_several():
        return total, rows, scatter, *sets
    parts = processes.gathered("the survey", (total, rows, scatter, *(np.array([*x], int) for x in sets)))
    totals, counts, scatters, *marks = zip(*parts, strict=True)
    united = (set(np.concatenate(x).tolist()) for x in marks)
    return float(sum(totals)), int(sum(counts)), reduce(Scatter.plus, scatters), *united


def agreed_facts(
    found: Survey, function: str, prior: Any, key: jax.Array | None, settings: Any, checkpoint: Path | None
) -> dict[str, Any]:
    """What tells this fit from another, where that matters: to several processes, and to a checkpoint."""
    if checkpoint is None and not processes.are_several():
        return {}
    facts = {"the function": function, "the network": of_model(found.start), "the prior": prior, "the key": key}
    facts["the settings"] = settings
    processes.require_same(facts | {"whether there is a checkpoint": checkpoint is None})
    if checkpoint is not None:
        parts = [digest((_columns_in(batch.data), batch)) for batch in found.batches()]
        facts["the data"] = processes.gathered("the data", np.array(digest(parts)))
    return facts


def _columns_in(rows: Any) -> list[str]:
    return [of_columns(x) for x in jax.tree.leaves(rows, lambda x: isinstance(x, Cases)) if isinstance(x, Cases)]


def observed_in(data: Cases) -> set[int]:
    if data.is_traced:
        return data.with_evidence
    return {*np.flatnonzero(observed_cells(data).any(0)).tolist(), *data.likelihoods}


def fixed_positions(net: Network, fixed: str | Iterable[str]) -> tuple[int, ...]:
    positions = tuple(sorted(domain_of(net).positions(fixed, continuous=True)))
    if len(positions) == len(net.variables):
        raise ArgumentError("Every variable is fixed, so there is nothing to fit.")
    return positions


def check_informed(found: Survey, fixed: Iterable[int]) -> None:
    """Refuse to fit a table that the likelihood does not depend on. Most often, its column is misspelled."""
    net = parts_of(found.start)
    names, settled = net.domain.by_position, ancestral_set(net.regressions.families, found.observed) | set(fixed)
    settled |= {v for v, shape in enumerate(net.structure.shapes) if not shape[0]}
    if blind := [v for v in range(len(names)) if v not in settled]:
        absent = [names[v] for v in blind if v not in found.columns]
        advice = "No descendant is observed either, so there is nothing to learn. To keep a table, name it in `fixed`."
        raise unobserved_columns(absent, [names[v] for v in blind], advice)


def check_resolution(net: Any, data: Cases | None = None) -> None:
    """Warn if the dtype of a network is too coarse for its means, or for the data."""
    if is_hybrid(net):
        parts_of(net).check_resolution(data)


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


def _without_units(one: Regression, rows: Host) -> Host:
    """Coefficients with no units: a weight as a share of its largest, and the others as multiples of the scale."""
    flat = np.abs(rows.reshape(-1, one.width))
    units, inputs = flat.max(0), len(one.inputs)
    if one.kind.has_discrete_child:
        units[inputs:] = 1
    elif one.kind is Kind.GAUSSIAN and units[-1] > 0:
        units[inputs:] = units[-1]
    scaled: Host = (rows.reshape(flat.shape) / np.where(units > 0, units, 1)).reshape(rows.shape)
    return scaled


def warn_of_symmetry(net: Network, hidden: Iterable[int], fixed: Iterable[int], advice: str) -> None:
    """Two states of a hidden variable that its children do not tell apart are a saddle, which no step leaves."""
    hybrid, held = parts_of(net), set(fixed)
    layout, structure = hybrid.regressions, hybrid.structure
    for v in hidden:
        children = layout.children[v]
        if held.issuperset(children) or not structure.forms.keys().isdisjoint(children):
            continue
        if v >= len(structure.families):
            rows = [(layout.of[c], layout.of[c].rows(hybrid.checked_coefficients)) for c in children]
            if not any(x[..., one.inputs.index(layout.column(layout.of[v]))].any() for one, x in rows):
                name = layout.domain.by_position[v]
                warn(
                    f"The hidden {name!r} starts with weights of 0, and the fit has not moved them. {advice}",
                    FitWarning,
                )
                return
            continue
        tables = [
            np.moveaxis(_without_units(one, one.rows(hybrid.checked_coefficients)), one.given.index(v), 0)
            if (one := layout.of.get(c))
            else np.moveaxis(hybrid.expansion.tables[c][1], structure.families[c].index(v), 0)
            for c in children
        ]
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
