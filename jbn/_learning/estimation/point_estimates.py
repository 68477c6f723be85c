"""Point estimates from complete rows."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jbn._arrays import AnyArray, Host, is_traced
from jbn._cpd import CPD
from jbn._errors import FitWarning, listing, warn
from jbn._graph import DAG
from jbn._learning.data import Observations, States, StructureFinder, Weights
from jbn._learning.estimation.coefficients import estimated, warn_of_rounding, with_outer_bounds
from jbn._learning.estimation.lbfgs import fit_custom_cpd, fit_rows
from jbn._learning.priors import Prior, check_prior, dirichlet, gaussian_priors, prior_counts
from jbn._learning.statistics import Counter
from jbn._learning.ties import NO_TIES, Groups, Ties, ties_of
from jbn._model import Network, parts_of, splice, with_regressions
from jbn._model.data import Encoded, cases_of
from jbn._model.layout import Structure
from jbn._runtime import in_float64, to_device


def fit_directed(
    model: DAG | Network,
    data: Observations,
    prior: Prior | None,
    weights: Weights,
    states: States | None,
    progress: bool,
    tied: Groups = (),
) -> Network:
    check_prior(prior)

    def fitted(model: DAG | Network, data: Observations, prior: Prior | None, weights: Weights) -> Network:
        counter = Counter(model, states, tied=tied).add(data, weights, progress).finish()
        custom_cpds = parts_of(model).custom_cpds if isinstance(model, Network) else {}
        ties = ties_of(tied, counter.structure, counter.layout.regressions, custom_cpds)
        return estimate(counter, prior, custom_cpds, ties=ties)

    if (
        isinstance(data, Encoded)
        and len((cases := cases_of(data)).maybe_measured) > 1
        and (cases.is_traced or is_traced(weights))
    ):
        # A regression's residual sum of squares is a difference, which float32 loses where the signal is strong.
        wide: Network = in_float64(fitted, (model, data, prior, weights), StructureFinder(model, states).dtype)
        return wide
    return fitted(model, data, prior, weights)


def estimate(
    counter: Counter,
    prior: Prior | None,
    custom_cpds: Mapping[int, CPD] | None = None,
    smoothing: float | None = None,
    ties: Ties = NO_TIES,
) -> Network:
    layout, given = counter.layout.regressions, counter.layout.coefficients
    priors = ties.pooled_gaussian_priors(gaussian_priors(layout, prior))
    if ties:
        given = np.zeros(layout.length) if given is None else ties.check_held(given, layout.is_held & ~layout.is_bound)
    coefficients = estimated(layout, ties.pooled_statistics(counter.statistics), priors, given, smoothing)
    coefficients = with_outer_bounds(layout, ties.shared_coefficients(coefficients), counter.layout.dtype)
    warn_of_rounding(layout, counter.statistics, coefficients, counter.layout.dtype)
    structure, custom_cpds = counter.structure, custom_cpds or {}
    alpha = ties.pooled_prior(prior_counts(structure, prior))
    amounts, dtype = ties.pooled_counts(counter.counts) + alpha, counter.layout.dtype

    def part(flat: AnyArray, v: int) -> AnyArray:
        return flat[structure.span(v)].reshape(structure.shapes[v])

    if not is_traced(amounts):
        _warn_of_unseen_rows(structure, amounts + ~free_entries(structure, [*custom_cpds, *ties.leaders]))
    if counter.impossible:
        warn(f"These rows contradict a Deterministic CPD: {listing(sorted(set(counter.impossible)))}.", FitWarning)
    entries = dirichlet.shares(structure.rows, amounts)
    cases = ties.pooled_cases(counter.cases)
    if rows := {v: fit_rows(structure.forms[v], part(alpha, v), *own) for v, own in cases.items()}:
        # Invalid traced data has made the counts NaN.
        entries = splice(structure, entries, rows, dtype) + 0 * amounts
    fitted = {v: fit_custom_cpd(cpd, part(amounts, v)) for v, cpd in custom_cpds.items() if v not in ties.leaders}
    tables = network_of(structure, ties.shared_entries(entries), dtype, ties.shared_cpds(fitted))
    return with_regressions(tables, coefficients.astype(dtype), layout)


def network_of(
    structure: Structure, entries: AnyArray, dtype: np.dtype[Any], custom_cpds: dict[int, CPD] | None = None
) -> Network:
    return Network(to_device(entries.astype(dtype)), structure, custom_cpds or {})


def free_entries(structure: Structure, fixed: Iterable[int]) -> Host:
    free = np.ones(len(structure.families), bool)
    free[[v for v in fixed if v < len(free)]] = False
    return np.repeat(free, np.diff(structure.offsets))


def _warn_of_unseen_rows(structure: Structure, amounts: AnyArray) -> None:
    rows = structure.rows
    if (unseen := rows.starts[(rows.totals(amounts) == 0) & (rows.lengths > 1)]).size:
        variable, parents = structure.locate(int(unseen[0]))
        given = ", ".join(f"{parent}={state}" for parent, state in parents.items())
        others = f", and likewise {len(unseen) - 1:,} other rows of the tables" if len(unseen) > 1 else ""
        warn(
            f"The data never shows {structure.domain.variables[variable]!r} given {given}{others}. Such a row is "
            "uniform. A prior, such as jbn.Dirichlet(1.0), says what to believe there.",
            FitWarning,
        )
