"""Posteriors as the commands report them: a probability for each state, or a mean, an sd and some quantiles."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

import jbn
from jbn._arrays import Host
from jbn._errors import ArgumentError
from jbn._model import domain_of
from jbn._model.results import by_case
from jbn._model.variables import Domain


class Reported(NamedTuple):
    """What --target, --quantile and --keep ask for."""

    targets: Sequence[str]
    quantiles: Sequence[float]
    keep: Sequence[str]


def quantities(domain: Domain, variables: Iterable[str], quantiles: Sequence[float] = ()) -> list[tuple[str, str]]:
    if quantiles and all(map(domain.states_of, variables := list(variables))):
        raise ArgumentError("--quantile is for numeric variables, and no target is one.")
    return [(v, label) for v in variables for label in domain.states_of(v) or ("mean", "sd", *map(_label, quantiles))]


def headers_of(domain: Domain, variables: Iterable[str], quantiles: Sequence[float]) -> list[str]:
    labels = quantities(domain, variables, quantiles)
    return [f"{v}{'=' if domain.states_of(v) else '.'}{label}" for v, label in labels]


def values_of(marginals: jbn.Marginals, quantiles: Sequence[float] = ()) -> Host:
    """The posteriors as `[cases, quantities]`, with the columns in the order of `quantities`."""
    table = np.array(by_case(marginals))
    is_sd = _sd_columns(marginals)
    table[:, is_sd] = np.sqrt(table[:, is_sd])
    return _with_quantiles(table, marginals, quantiles)


def errors_of(estimate: jbn.Estimate, quantiles: Sequence[float] = ()) -> Host:
    """The standard errors of `values_of`. By the delta method, se(sd) = se(variance) / (2 sd)."""
    table, is_sd = np.array(by_case(estimate.standard_errors)), _sd_columns(estimate)
    deviations = values_of(estimate)[:, is_sd]
    table[:, is_sd] /= np.where(deviations > 0, 2 * deviations, 1)
    return _with_quantiles(table, estimate.standard_errors, quantiles)


def _label(quantile: float) -> str:
    return f"q{quantile}"


def _with_quantiles(table: Host, marginals: jbn.Marginals, quantiles: Sequence[float]) -> Host:
    numeric = [v for v in marginals if not marginals.states(v)]
    if not (columns := [np.ravel(marginals[v].quantile(q)) for v in numeric for q in quantiles]):
        return table
    places = np.repeat(np.flatnonzero(_sd_columns(marginals)) + 1, len(quantiles))
    return np.insert(table, places, np.transpose(columns), 1)


def _sd_columns(marginals: jbn.Marginals) -> Host:
    domain = domain_of(marginals)
    return np.array([label == "sd" and not domain.states_of(v) for v, label in quantities(domain, domain.names)], bool)
