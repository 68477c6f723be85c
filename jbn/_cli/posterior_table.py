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


def values_of(found: jbn.Marginals) -> Host:
    """`[cases, quantities]`."""
    table = np.array(by_case(found))
    spreads = _spreads(found)
    table[:, spreads] = np.sqrt(table[:, spreads])
    return table


def errors_of(found: jbn.Estimate) -> Host:
    """The error of a standard deviation follows from that of the variance, to first order."""
    table, spreads = np.array(by_case(found.standard_errors)), _spreads(found)
    deviations = values_of(found)[:, spreads]
    table[:, spreads] /= np.where(deviations > 0, 2 * deviations, 1)
    return table


def _spreads(found: jbn.Marginals) -> Host:
    known = domain_of(found)
    return np.array([label == "sd" and not known.states_of(v) for v, label in quantities(known, known.names)], bool)
