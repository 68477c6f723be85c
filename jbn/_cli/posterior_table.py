"""Posteriors as the commands report them: a probability for each state, or a mean and a standard deviation."""

from collections.abc import Iterable

import numpy as np

import jbn
from jbn._arrays import Host
from jbn._model import domain_of
from jbn._model.results import by_case
from jbn._model.variables import Domain


def quantities(domain: Domain, variables: Iterable[str]) -> list[tuple[str, str]]:
    return [(v, label) for v in variables for label in domain.states_of(v) or ("mean", "sd")]


def values_of(marginals: jbn.Marginals) -> Host:
    """The posteriors as `[cases, quantities]`, with the columns in the order of `quantities`."""
    table = np.array(by_case(marginals))
    is_sd = _sd_columns(marginals)
    table[:, is_sd] = np.sqrt(table[:, is_sd])
    return table


def errors_of(estimate: jbn.Estimate) -> Host:
    """The standard errors of `values_of`. By the delta method, se(sd) = se(variance) / (2 sd)."""
    table, is_sd = np.array(by_case(estimate.standard_errors)), _sd_columns(estimate)
    deviations = values_of(estimate)[:, is_sd]
    table[:, is_sd] /= np.where(deviations > 0, 2 * deviations, 1)
    return table


def _sd_columns(marginals: jbn.Marginals) -> Host:
    domain = domain_of(marginals)
    return np.array([label == "sd" and not domain.states_of(v) for v, label in quantities(domain, domain.names)], bool)
