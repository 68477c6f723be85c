"""Expectation-maximisation. Each step is one batched pass of the exact engine."""

from collections.abc import Iterable, Iterator

import jax

from jbn._arguments import restart_count, tolerance, whole_number
from jbn._arrays import has_tracers
from jbn._budget import MEMORY_BUDGET, budget_bytes
from jbn._errors import ArgumentError
from jbn._graph import DAG
from jbn._learning.data.reading import Observations, Weights, require_repeatable
from jbn._learning.data.structure_from_data import States
from jbn._learning.em.expectation import Expected, Point, expected
from jbn._learning.em.loop import Settings, run_em
from jbn._learning.iterative.checkpoints import Location, checked_path
from jbn._learning.iterative.survey import Fit, check_informed, check_resolution, fixed_positions, survey_data
from jbn._learning.priors.for_model import Prior, check_prior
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
    max_steps: int = 100,
    tol: float = 1e-6,
    key: jax.Array | None = None,
    restarts: int | None = None,
    fixed: str | Iterable[str] = (),
    weights: Weights = None,
    states: States | None = None,
    checkpoint: Location = None,
    progress: bool = True,
    memory_budget: float = MEMORY_BUDGET,
) -> Fit:
    """Fit CPDs to rows with missing cells, soft evidence or hidden variables. The objective never falls.

    It starts from `net`, or for a `DAG` from uniform tables, and has converged when a step gains at most `tol` for
    each row. With a `key` it also makes `restarts` runs from random tables, 5 by default, and returns the best.
    The tables of `fixed` stay as they are. Zeros stay zero, except in a table that has a prior.
    With the path of a `checkpoint` it saves its progress there, and the same call later resumes from it.

    >>> import jbn, numpy as np
    >>> rows = {"A": [0, 0, 0, 0, 1, 1, 1, 1, None, None, None, None], "B": [0, 0, 0, 1, 0, 1, 1, 1, 1, 1, 1, 1]}
    >>> found = fit_em(jbn.DAG({"B": "A"}), rows)
    >>> print(found.converged, np.array(found.network.table("A")).round(2))
    True [0.42 0.58]
    """
    settings = em_settings(prior, max_steps, tol, key, restarts, checkpoint, progress)
    require_repeatable(data, "fit_em")
    found = survey_data(net, data, weights, states, progress)
    held, start, budget = (
        fixed_positions(found.start, fixed),
        parts_of(found.start),
        budget_bytes(memory_budget),
    )
    check_informed(found, held)
    if found.batch is None and has_tracers(found.start, prior, found.total_weight, key):
        raise ArgumentError("A stream cannot be read inside jit, vmap or grad. Pass one Data.")

    def expect(widest: Expansion, point: Point) -> Iterator[Expected]:
        return (expected(start, widest, budget, point, batch) for batch in found.batches())

    fit = run_em(found, expect, held, prior, settings)
    check_resolution(fit.network, found.batch and found.batch.data)
    return fit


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
