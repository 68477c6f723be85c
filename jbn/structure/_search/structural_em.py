"""Structural EM (Friedman, 1998), with the expected counts taken from draws of the missing cells."""

import itertools
import math
import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jbn._arguments import check_key, whole_number
from jbn._arrays import Host
from jbn._errors import ArgumentError, FitWarning
from jbn._exact import log_prob
from jbn._gaussian import observed_cells
from jbn._graph import DAG, PDAG
from jbn._learning.em import fit_em
from jbn._learning.estimation import fit
from jbn._learning.iterative import Fit, column_scatter, column_sizes
from jbn._learning.priors import BDeu, NormalInverseGamma, Prior
from jbn._model import Network, domain_of
from jbn._model.data import Cases, Evidence, cases_of
from jbn._progress import progress_bar
from jbn._sampling import likelihood_weighting, posterior_sampling
from jbn.structure._bootstrap import Method, learned, taken_table
from jbn.structure._search.hill_climbing import generator, hill_climb
from jbn.structure._table import CaseTable
from jbn.structure._warnings import repeated_searches, warn_of_directions

_PROPOSALS = 256
"""For each row of a hybrid network, whose draws are resampled from likelihood weighting."""
_ROWS = 1024
_EM_STEPS = 10
_PATIENCE = 2


def structural_em(
    key: jax.Array,
    data: Evidence,
    *,
    method: Method = hill_climb,
    prior: Prior | None = None,
    max_steps: int = 10,
    num_samples: int = 8,
    **options: Any,
) -> Fit:
    """Learn a network from rows with missing cells, which must be missing at random.

    Each step fills the cells with `num_samples` draws from the present network, searches with `method`, which gets the
    options, and fits by EM. `history` has the BIC of the observed cells after each step. It has converged when two
    steps bring no gain, and returns the best network. `prior` is for its parameters, and is by default a weak one.

    >>> rows = {"Rain": [0, 0, 1, 1, None] * 9, "Wet": [0, None, 1, 2, 0] * 9}
    >>> structural_em(jax.random.key(0), rows).network.dag.edges
    (('Rain', 'Wet'),)
    """
    check_key(key)
    steps, draws, table = (
        whole_number("max_steps", max_steps),
        whole_number("num_samples", num_samples),
        taken_table(data, method, options),
    )
    if table.intervened:
        raise ArgumentError("structural_em takes no interventions.")
    table = table.rows(table.weights > 0)
    prior, names = weak_prior(table) if prior is None else prior, table.data.variables
    warn_of_directions(table, options)
    # A discrete child of a continuous variable would have no exact E step.
    known, dag = table.data.domain, DAG(dict.fromkeys(names, ()))
    options["forbidden"] = [*options.get("forbidden", ()), *itertools.product(known.continuous, known.variables)]
    net = fit_em(dag, table.data, prior=prior, weights=table.weights, progress=False).network
    history, networks = list[float](), list[Network]()
    with progress_bar(options.pop("progress", True), transient=True) as bar, repeated_searches(table, options):
        for step in bar.track(range(steps), description="Structural EM"):
            filled = _filled(jax.random.fold_in(key, step), net, table, draws)
            found = learned(method, key, steps + step, filled, options)
            dag = found.to_dag(force=True) if isinstance(found, PDAG) else found
            with warnings.catch_warnings(action="ignore", category=FitWarning):
                net = fit(dag, filled.data, prior=prior, weights=filled.weights)
            net = fit_em(
                net, table.data, prior=prior, weights=table.weights, max_steps=_EM_STEPS, progress=False
            ).network
            fitness = np.asarray(log_prob(net, table.data), np.float64) @ table.weights
            history.append(fitness - math.log(table.weights.sum()) / 2 * net.num_parameters)
            networks.append(net)
            best = int(np.argmax(np.array(history) >= max(history) - 1e-6 * abs(max(history))))
            if converged := step - best >= _PATIENCE:
                break
    final = fit_em(networks[best], table.data, prior=prior, weights=table.weights, progress=False)
    return Fit(final.network, np.array(history), converged, final.impossible_rows)


def weak_prior(table: CaseTable) -> Prior:
    """One row's worth for each table, and for each Gaussian less, in its column's own units."""
    known, (means, spreads) = table.data.domain, column_sizes(column_scatter(table.data, table.weights))
    count = 1e-6 * min([1, *spreads**2])
    pairs = zip(known.continuous, means, spreads, strict=True)
    gaussians = {name: NormalInverseGamma(mean, count, 1.5, 1e-3 * spread**2) for name, mean, spread in pairs}
    return {**dict.fromkeys(known.variables, BDeu(1.0)), **gaussians}


def _filled(key: jax.Array, net: Network, table: CaseTable, draws: int) -> CaseTable:
    """The complete rows, and each of the others so many times over with a share of its weight."""
    complete, rng = observed_cells(table.data).all(1), generator(key)
    gappy, pieces = np.flatnonzero(~complete), [table.data.rows(complete)]
    # A power of two, so that the resamplings of a bootstrap share their compiled code.
    size = min(_ROWS, 1 << max(len(gappy) - 1, 0).bit_length())
    for start in range(0, len(gappy), size):
        rows = gappy[start : start + size]
        # Every chunk has one size, so that one compiled function serves them all.
        drawn = _drawn(jax.random.fold_in(key, start), rng, net, table.data.rows(np.resize(rows, size)), draws)
        pieces.append(_keeping(table.data.rows(rows.repeat(draws)), drawn.rows(np.s_[: len(rows)]).flat()))
    weights = np.concatenate([table.weights[complete], table.weights[gappy].repeat(draws) / draws])
    return CaseTable(jax.tree.map(lambda *x: np.concatenate(x), *pieces), weights, {})


def _drawn(key: jax.Array, rng: np.random.Generator, net: Network, rows: Cases, draws: int) -> Cases:
    if not domain_of(net).continuous:
        return cases_of(posterior_sampling(key, net, rows, draws).data)
    samples = likelihood_weighting(key, net, rows, _PROPOSALS)
    logs: Host = np.asarray(samples.log_weights)[:, None] + rng.gumbel(size=(len(rows), draws, _PROPOSALS))
    return cases_of(samples.data).rows((np.arange(len(rows))[:, None], logs.argmax(-1)))


def _keeping(given: Cases, drawn: Cases) -> Cases:
    """The observed values keep their float64."""
    values = None if given.values is None else np.where(np.isnan(given.values), drawn.values, given.values)
    return replace(given, codes=np.where(given.codes < 0, drawn.codes, given.codes), values=values)
