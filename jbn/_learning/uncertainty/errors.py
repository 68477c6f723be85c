"""`standard_errors`: its arguments, its two routes, and its warnings."""

import itertools
from collections.abc import Iterable

import numpy as np

from jbn._arrays import Host, has_tracers
from jbn._budget import MEMORY_BUDGET, budget_bytes
from jbn._errors import ArgumentError, FitWarning, ImpossibleEvidenceError, listing, warn
from jbn._exact import log_prob
from jbn._gaussian import observe_formulas
from jbn._learning.data import Weights, batches, empty_data, is_stream
from jbn._learning.iterative import (
    Fit,
    column_scatter,
    complete_columns,
    fixed_positions,
    log_prior,
    warn_of_impossible_rows,
)
from jbn._learning.priors import Prior, column_sizes, prior_counts
from jbn._learning.statistics import count_tables
from jbn._learning.ties import Tied, Ties, ties_of
from jbn._learning.uncertainty.blocks import has_parameters, split
from jbn._learning.uncertainty.covariance import Note, Uncertainty, span_of, uncertainty_of
from jbn._learning.uncertainty.information import Curvature, curvatures
from jbn._learning.uncertainty.labels import labels, listed_places
from jbn._learning.uncertainty.likelihood import Likelihood
from jbn._learning.uncertainty.options import fitted_with, warn_of_other_weight
from jbn._learning.uncertainty.result import ParameterErrors
from jbn._model import Network, NetworkParts, parts_of
from jbn._model.data import Cases, Evidence, as_data
from jbn._runtime import processes

_FAR = 0.25
"""From the maximum, in standard errors."""
_OFF = 0.01
"""The same for CPDs that are equal, which chance does not explain."""


def standard_errors(
    net: Network | Fit,
    data: Evidence,
    *,
    weights: Weights = None,
    prior: Prior | None = None,
    tied: Tied = None,
    fixed: str | Iterable[str] | None = None,
    memory_budget: float = MEMORY_BUDGET,
) -> ParameterErrors:
    """The standard errors of a fitted network's parameters, from the observed information.

    The covariance is the inverse of the negative Hessian of the log-likelihood of `data`, which may have missing cells,
    plus that of the log `prior` if there is one. `weights` count rows. Give `prior`, `tied` and `fixed` as the fit had
    them; a `Fit` remembers its own. A `Softmax` is reported as contrasts against its first state.

    A `FitWarning` names the parameters that the data does not identify, and says if the network is not at a maximum.
    Tables with complete data have a closed form. Otherwise at most 2,000 free parameters may depend on each other.

    >>> import jbn
    >>> days = {"Rain": ["no"] * 80 + ["yes"] * 20, "Wet": ["no"] * 60 + ["yes"] * 40}
    >>> standard_errors(jbn.fit(jbn.DAG({"Rain": [], "Wet": "Rain"}), days), days)
    ParameterErrors: 95% intervals
    variable  given     parameter  estimate  standard_error  lower     upper     note
    Rain                P(no)      0.8       0.04            0.710189  0.867184
    Rain                P(yes)     0.2       0.04            0.132816  0.289811
    Wet       Rain=no   P(no)      0.75      0.0484123       0.64395   0.83267
    Wet       Rain=no   P(yes)     0.25      0.0484123       0.16733   0.35605
    Wet       Rain=yes  P(no)      0         nan             nan       nan       boundary
    Wet       Rain=yes  P(yes)     1         nan             nan       nan       boundary
    """
    network, options = fitted_with(net, prior, tied, fixed)
    if has_tracers(net, weights, prior) or processes.are_several():
        raise ArgumentError("standard_errors needs concrete arguments, outside jit, vmap and grad, in one process.")
    if is_stream(data):
        raise ArgumentError("standard_errors takes one table. Join the batches of a stream first.")
    parts, budget = parts_of(network), budget_bytes(memory_budget)
    ties = ties_of(options.tied, parts.structure, parts.regressions, parts.custom_cpds)
    point, held = _checked_point(parts, ties), ties.with_groups_of(fixed_positions(network, options.fixed))
    [batch] = batches(parts.domain, data, weights)
    if batch.data.is_traced:
        raise ArgumentError("standard_errors needs concrete data, outside jit, vmap and grad.")
    cases, amounts = batch.data, batch.weights_or_ones()
    if not amounts.any():
        raise empty_data(len(amounts))
    warn_of_other_weight(options, amounts.sum())

    columns = column_scatter(cases, amounts)
    complete = complete_columns(observe_formulas(parts.regressions, _with_weight(cases, amounts)))
    counted, blocks = split(parts, ties, set(held), set(complete), columns, bool(cases.likelihoods))
    alpha = prior_counts(parts.structure, options.prior) * (parts.entries > 0)
    penalty = log_prior(parts, options.prior, alpha, held, column_sizes(columns), None, ties, columns)
    counts = _counts(parts, cases, amounts)
    is_plain = not (parts.regressions.of or parts.structure.forms) and len(complete) == len(network.variables)
    if cases.likelihoods or not is_plain or counts[parts.entries == 0].any():
        counts = _counts(parts, cases, amounts := _without_impossible_rows(network, cases, amounts, budget))
    maximum, found = point, list[Curvature]()
    if blocks:
        likelihood = Likelihood(parts, ties, penalty, _with_weight(cases, amounts), amounts[amounts > 0], budget)
        maximum, found = curvatures(likelihood, point, blocks)
    result = uncertainty_of(parts, ties, held, counted, ties.pooled_counts(counts) + penalty.alpha, maximum, found)
    at_maximum = _check_maximum(parts, ties, result)
    _warn_of_unidentified(parts, result)
    return ParameterErrors(network, at_maximum, result)


def _checked_point(net: NetworkParts, ties: Ties) -> Host:
    point = np.append(net.entries, net.checked_coefficients)
    shared = np.append(ties.shared_entries(net.entries), ties.shared_coefficients(net.checked_coefficients))
    for v in ties.leaders:
        if not np.allclose(point[span_of(net, v)], shared[span_of(net, v)], rtol=1e-4, atol=0):
            raise ties.refusal(v, "their CPDs differ in this network. Pass the `tied` that the fit had")
    return shared


def _with_weight(cases: Cases, weights: Host) -> Cases:
    return cases if weights.all() else cases.rows(weights > 0)


def _counts(net: NetworkParts, cases: Cases, weights: Host) -> Host:
    """A plain table has those of the rows that observe its family. A compact CPD's hold only if all do."""
    return count_tables(net.structure, cases.codes, weights) if net.structure.families else np.zeros(0)


def _without_impossible_rows(network: Network, cases: Cases, weights: Host, budget: int) -> Host:
    """The weights, with 0 for the rows that a fit leaves out."""
    is_impossible = (np.asarray(log_prob(network, as_data(cases), memory_budget=budget)) == -np.inf) & (weights > 0)
    if not weights[~is_impossible].any():
        raise ImpossibleEvidenceError("Every row has probability zero in this network, so it was not fitted to them.")
    warn_of_impossible_rows(np.flatnonzero(is_impossible))
    return np.where(is_impossible, 0, weights)


def _check_maximum(net: NetworkParts, ties: Ties, found: Uncertainty) -> bool:
    names = net.domain.by_position
    distances = {v: found.distances[span_of(net, v)].max() for v in range(len(names)) if has_parameters(net, v)}
    alike = dict[bytes, list[int]]()
    for v in (v for v, distance in distances.items() if distance > _OFF and v not in ties.leaders):
        alike.setdefault(np.sort(abs(found.estimates[span_of(net, v)])).astype(np.float32).tobytes(), []).append(v)
    twins = next((group for group in alike.values() if len(group) > 1), [])
    if not (far := [v for v, distance in distances.items() if distance > _FAR or v in twins]):
        return True
    worst = max(distances[v] for v in far)
    where = f"up to {worst:.2g} standard errors from one" if np.isfinite(worst) else "at a saddle point"
    cpds = listing([names[v] for v in far], 4)
    hint = f" {listing([names[v] for v in twins], 4)} have the same parameters, as if they were tied." * bool(twins)
    warn(
        f"The network is not at a maximum for this data: the CPDs of {cpds} are {where}, "
        f"so the errors and intervals do not hold.{hint} Pass the data, `weights`, `prior`, `tied` and `fixed` that "
        "the fit had, or fit further, with a smaller `tol` and more steps. A network from `learn` is shrunk, so refit "
        "it with fit_em first.",
        FitWarning,
    )
    return False


def _warn_of_unidentified(net: NetworkParts, found: Uncertainty) -> None:
    is_unknown, places = found.notes == Note.NOT_IDENTIFIED, []
    for v in range(len(net.domain.by_position)):
        if has_parameters(net, v) and is_unknown[span_of(net, v)].any():
            marks, name = is_unknown[listed_places(net, v)], repr(net.domain.by_position[v])
            _, given, parameter = next(itertools.compress(labels(net, v), marks))
            first = parameter + f" given {given}" * bool(given)
            places.append(
                name if marks.all() else f"{name} ({first}{f', and {marks.sum() - 1:,} more' * int(marks.sum() > 1)})"
            )
    if places:
        others = f" and {len(places) - 8:,} more variables" * (len(places) > 8)
        warn(
            f"The data does not identify the parameters of {', '.join(places[:8])}{others}: the likelihood is flat in "
            "them, so their standard errors are inf. Usual causes are a hidden variable, parents' states that no row "
            "shows, and parents that are collinear or that separate a child's states.",
            FitWarning,
        )
