"""What an iterative fit returns, and what it refuses or warns of."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, has_tracers
from jbn._cpd import Kind
from jbn._display import is_printable
from jbn._errors import ArgumentError, FitWarning, ImpossibleEvidenceError, listing, warn
from jbn._graph import ancestral_set
from jbn._learning.data import unobserved_columns
from jbn._learning.iterative.survey import DataSummary, Survey
from jbn._learning.priors import Prior
from jbn._learning.statistics import is_fitted
from jbn._learning.ties import Groups, tied_start, ties_of
from jbn._model import MarkovNetwork, Network, NetworkParts, domain_of, parts_of
from jbn._model.data import Cases
from jbn._model.layout import Regression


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
    approximate: bool = field(default=False, metadata={"static": True})
    """Whether `history` holds a stand-in for the log-likelihood: an estimate of it, or the log pseudo-likelihood."""

    def __repr__(self) -> str:
        if not is_printable(*jax.tree.leaves(self.network)) or not isinstance(self.history, np.ndarray):
            return f"Fit({domain_of(self.network)!r}, {self.history!r})"
        outcome = "converged" if self.converged else "not converged"
        left_out = f", {len(self.impossible_rows):,} impossible rows" if len(self.impossible_rows) else ""
        objective = "approximate objective" if self.approximate else "objective"
        return f"Fit: {outcome} after {len(self.history):,} steps, {objective} {self.history[-1]:.8g}{left_out}"


class FitOptions(NamedTuple):
    """What `standard_errors` needs to know of the call that made a `Fit`."""

    prior: Prior | None
    tied: Groups
    fixed: tuple[str, ...]
    total_weight: float
    is_likelihood: bool = True
    """Whether the objective was the likelihood of whole rows, exact or not."""


def remembering(fit: Fit, options: FitOptions) -> Fit:
    """The options are no part of the pytree, so that fits with different ones still have one structure."""
    if not has_tracers(fit, options.prior, options.total_weight):
        vars(fit)["_options"] = options
    return fit


def options_of(fit: Fit) -> FitOptions | None:
    """None for a fit that has been unflattened, or that an earlier version pickled."""
    return vars(fit).get("_options")


def with_ties(survey: Survey, tied: Groups, fixed: str | Iterable[str]) -> tuple[Survey, tuple[str, ...]]:
    """The survey with its ties and a tied start, and the variables that are fixed or are tied to one that is."""
    net = parts_of(survey.start)
    positions = fixed_positions(survey.start, fixed)
    ties = ties_of(tied, net.structure, net.regressions, net.custom_cpds, positions)
    names = tuple(net.domain.by_position[v] for v in ties.with_groups_of(positions))
    return survey._replace(start=tied_start(survey.start, ties, positions), ties=ties), names


def fixed_positions(net: Network, fixed: str | Iterable[str]) -> tuple[int, ...]:
    positions = tuple(sorted(domain_of(net).positions(fixed, continuous=True)))
    if len(positions) == len(net.variables):
        raise ArgumentError("Every variable is fixed, so there is nothing to fit.")
    return positions


def check_informed(survey: Survey, fixed: Iterable[int]) -> None:
    """Refuse to fit a CPD that the likelihood does not depend on. Most often, its column is misspelled."""
    net, observed = parts_of(survey.start), np.flatnonzero(survey.summary.observed).tolist()
    names, informed = net.domain.by_position, ancestral_set(net.regressions.families, observed) | set(fixed)
    informed |= {v for v, shape in enumerate(net.structure.shapes) if not shape[0]}
    informed |= {one.child for one in net.regressions if not is_fitted(one)}
    informed = set(survey.ties.with_groups_of(informed))
    if barren := [v for v in range(len(names)) if v not in informed]:
        absent = [names[v] for v in barren if not survey.summary.has_column[v]]
        advice = "No descendant is observed either, so there is nothing to learn. To keep a table, name it in `fixed`."
        raise unobserved_columns(absent, [names[v] for v in barren], advice)


def check_resolution(net: Network | MarkovNetwork, data: Cases | None) -> None:
    """Warn if the dtype of a network is too coarse for its means, or for the data."""
    if isinstance(net, Network):
        parts_of(net).check_resolution(data)


def require_possible_row(impossible: Host, summary: DataSummary) -> None:
    if len(impossible) == summary.weighted_rows:
        raise ImpossibleEvidenceError(
            "Every row has probability zero in this network. Zeros stay zero, so check its tables against the data."
        )


def warn_of_impossible_rows(rows: Host) -> None:
    if rows.size:
        others = " and others" if len(rows) > 12 else ""
        warn(
            f"The network gives probability zero to {len(rows):,} of the rows, which are left out: "
            f"{listing(rows[:12].tolist())}{others}. Check them against its zeros.",
            FitWarning,
        )


def warn_of_symmetry(fitted: Network, summary: DataSummary, fixed: Iterable[int], advice: str) -> None:
    """A hidden variable whose values its children do not tell apart is at a saddle point, which no step leaves."""
    net, fixed = parts_of(fitted), set(fixed)
    for v in () if has_tracers(fitted) else np.flatnonzero(~summary.observed).tolist():
        children = net.regressions.children[v]
        has_free_children = not fixed.issuperset(children)
        is_plain = all(net.regressions.of[c].kind.traits.is_linear for c in children if c in net.regressions.of)
        is_plain = is_plain and net.structure.forms.keys().isdisjoint(children)
        if has_free_children and is_plain and (fault := _symmetry(net, v)):
            warn(f"{fault} {advice}", FitWarning)
            return


def _symmetry(net: NetworkParts, v: int) -> str | None:
    regressions, name, children = net.regressions, net.domain.by_position[v], net.regressions.children[v]
    rows = {one: one.rows(net.checked_coefficients) for c in children if (one := regressions.of.get(c))}
    if (column := net.domain.column(name)) is not None:
        if any(x[..., one.inputs.index(column)].any() for one, x in rows.items()):
            return None
        return f"The hidden {name!r} starts with weights of 0, and the fit has not moved them."
    tables = [np.moveaxis(_without_units(one, x), one.given.index(v), 0) for one, x in rows.items()]
    for c in set(children).difference(regressions.of):
        tables.append(np.moveaxis(net.expansion.tables[c][1], net.structure.families[c].index(v), 0))
    effects, states = np.concatenate([x.reshape(len(x), -1) for x in tables], 1), net.domain.states[v]
    for state, effect in enumerate(effects[1:], 1):
        if (same := np.abs(effects[:state] - effect).max(1) < 1e-6).any():
            return (
                f"The start is symmetric in the states {states[same.argmax()]!r} and {states[state]!r} of the "
                f"hidden variable {name!r}, and the fit has not told them apart."
            )
    return None


def _without_units(one: Regression, rows: Host) -> Host:
    """Divide each weight by its largest magnitude, and the bias and the scale by the largest scale."""
    units, inputs = np.abs(rows.reshape(-1, one.width)).max(0), len(one.inputs)
    if one.kind.has_discrete_child:
        units[inputs:] = 1
    elif one.kind is Kind.GAUSSIAN and units[-1] > 0:
        units[inputs:] = units[-1]
    scaled: Host = (rows.reshape(-1, one.width) / np.where(units > 0, units, 1)).reshape(rows.shape)
    return scaled
