"""Expectation-maximisation. Each step is one batched pass of the exact engine."""

from collections.abc import Iterable, Iterator

import jax

from jbn._arguments import restart_count, tolerance, whole_number
from jbn._arrays import has_tracers
from jbn._budget import MEMORY_BUDGET, budget_bytes
from jbn._errors import ArgumentError
from jbn._graph import DAG
from jbn._learning.data import Observations, States, Weights, require_repeatable
from jbn._learning.em.expectation import Expectation, Point, expectation, loopy_expectation
from jbn._learning.em.loop import Settings, run_em
from jbn._learning.iterative import (
    Fit,
    FitMethod,
    FitOptions,
    Location,
    advising_approximation,
    check_informed,
    check_resolution,
    checked_path,
    fixed_positions,
    is_approximate,
    remembering,
    survey_data,
    warn_of_unsettled_rows,
    with_ties,
)
from jbn._learning.priors import Prior, check_prior
from jbn._learning.ties import Tied, named_groups
from jbn._model import Network, parts_of
from jbn._model.layout import Expansion
from jbn._runtime import across_devices

RESTARTS = 5


@across_devices
def fit_em(
    net: Network | DAG,
    data: Observations,
    *,
    prior: Prior | None = None,
    method: FitMethod = "elimination",
    max_steps: int = 100,
    tol: float = 1e-6,
    key: jax.Array | None = None,
    restarts: int | None = None,
    fixed: str | Iterable[str] = (),
    tied: Tied = None,
    weights: Weights = None,
    states: States | None = None,
    checkpoint: Location = None,
    progress: bool = True,
    memory_budget: float = MEMORY_BUDGET,
) -> Fit:
    """Fit CPDs to rows with missing cells, soft evidence or hidden variables.

    It starts from `net`, or for a `DAG` from uniform tables, and has converged when a step gains at most `tol` for
    each row. With a `key` it also makes `restarts` runs from random tables, 5 by default, and returns the best.
    The tables of `fixed` stay as they are. Zeros stay zero, except in a table that has a prior.
    Each group of `tied` shares one CPD, as in `fit`, and starts from the mean of its members' parameters.
    With the path of a `checkpoint` it saves its progress there, and the same call later resumes from it.

    The E step is exact, and the objective never falls. Where that does not fit `memory_budget` even for single rows,
    `method="loopy_propagation"` approximates it. The result is then marked `approximate`, and its history may fall.

    >>> import jbn, numpy as np
    >>> rows = {"A": [0, 0, 0, 0, 1, 1, 1, 1, None, None, None, None], "B": [0, 0, 0, 1, 0, 1, 1, 1, 1, 1, 1, 1]}
    >>> result = fit_em(jbn.DAG({"B": "A"}), rows)
    >>> print(result.converged, np.array(result.network.table("A")).round(2))
    True [0.42 0.58]
    """
    settings = em_settings(prior, max_steps, tol, key, restarts, checkpoint, progress)
    require_repeatable(data, "fit_em")
    groups = named_groups(tied, net)
    survey = survey_data(net, data, weights, states, progress=progress, may_stay=True, tied=groups)
    survey, fixed = with_ties(survey, groups, fixed)
    positions, budget = fixed_positions(survey.start, fixed), budget_bytes(memory_budget)
    check_informed(survey, positions)
    settings = settings._replace(approximate=is_approximate(method, survey.start))
    if survey.batch is None and has_tracers(survey.start, prior, survey.summary, key):
        raise ArgumentError("A stream cannot be read inside jit, vmap or grad. Pass one Data.")

    def e_step(support: Expansion, point: Point, is_last: bool) -> Iterator[Expectation]:
        start = parts_of(survey.start)
        if settings.approximate:
            return (loopy_expectation(start, point, batch) for batch in survey.batches())
        return (expectation(start, support, budget, point, batch, is_last) for batch in survey.batches())

    with advising_approximation("fit_em", survey.start):
        fit = run_em(survey, e_step, positions, prior, settings)
    if settings.approximate:
        warn_of_unsettled_rows(fit.network, survey.batches())
    check_resolution(fit.network, survey.batch and survey.batch.data)
    return remembering(fit, FitOptions(prior, groups, fixed, survey.summary.total_weight))


def em_settings(
    prior: Prior | None,
    max_steps: int,
    tol: float,
    key: jax.Array | None,
    restarts: int | None,
    checkpoint: Location,
    progress: bool,
) -> Settings:
    check_prior(prior)
    restarts = restart_count(RESTARTS * (key is not None) if restarts is None else restarts, key)
    return Settings(
        whole_number("max_steps", max_steps), tolerance(tol), key, restarts, checked_path(checkpoint), progress
    )
