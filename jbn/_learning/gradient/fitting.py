"""Fitting by gradient, with any optax optimiser."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import jax

from jbn._arrays import has_tracers
from jbn._budget import MEMORY_BUDGET
from jbn._errors import ArgumentError
from jbn._gaussian import inexact_cases
from jbn._graph import DAG
from jbn._learning.data.reading import Observations, Weights, is_stream
from jbn._learning.data.structure_from_data import States
from jbn._learning.gradient.loop import descend
from jbn._learning.gradient.objective import Loss, Objective, choose_loss, prior_and_fixed
from jbn._learning.iterative.checkpoints import Location
from jbn._learning.iterative.survey import Fit, check_informed, check_resolution, survey_data, warn_of_symmetry
from jbn._learning.priors.for_model import Prior, check_prior
from jbn._model import MarkovNetwork, Network, dtype_of, is_hybrid, parts_of
from jbn._model.data import Cases, check_range
from jbn._runtime import across_devices

if TYPE_CHECKING:
    from optax import GradientTransformation


@across_devices
def fit_gradient(
    net: Network | MarkovNetwork | DAG,
    data: Observations,
    optimizer: "GradientTransformation",
    *,
    num_steps: int,
    key: jax.Array | None = None,
    batch_size: int | None = None,
    prior: Prior | None = None,
    targets: str | Iterable[str] | None = None,
    loss: Loss | None = None,
    fixed: str | Iterable[str] = (),
    weights: Weights = None,
    states: States | None = None,
    tol: float = 1e-3,
    checkpoint: Location = None,
    progress: bool = True,
    memory_budget: float = MEMORY_BUDGET,
) -> Fit:
    """Maximise the likelihood of rows, which may have missing cells, with an optax optimiser. Zeros stay zero.

    With `targets` it is the likelihood of those variables given the others. With `loss(net, data)`, which returns a
    number for each row or their mean, that is minimised instead, and `history` holds its mean. Each step uses all
    rows, or `batch_size` random ones, which needs a `key`. It takes all `num_steps`, and has converged if no
    derivative of the mean loss then exceeds `tol`. The other arguments are those of `fit_em`.

    >>> import jbn, numpy as np, optax
    >>> found = fit_gradient(jbn.DAG({"Toss": []}), {"Toss": [0, 1, 1, 1]}, optax.adam(0.1), num_steps=200)
    >>> print(found.converged, np.array(found.network.table("Toss")).round(2))
    True [0.25 0.75]
    """
    check_prior(prior)
    if is_stream(data):
        raise ArgumentError("fit_gradient takes one table. For a stream, call jbn.gradient_step on each batch.")
    undirected = isinstance(net, MarkovNetwork)
    found = survey_data(net, data, weights, states, False, undirected)
    assert found.batch is not None
    penalty, held = prior_and_fixed(found.start, prior, fixed, found.sizes, checkpoint)
    chosen = choose_loss(found.start, found.batch.data, targets, loss, memory_budget)
    if loss is None and not undirected:
        check_informed(found, held)
        require_exact(found.start, found.batch.data, chosen.targets)  # type: ignore[attr-defined]
    objective = Objective(found.start, penalty, found.total_weight, chosen, held)
    check_range(found.batch.data, dtype_of(found.start))
    check_resolution(found.start, found.batch.data)  # rounding may make the fit diverge
    settings = optimizer, num_steps, key, batch_size, tol, progress
    fit = descend(objective, found, *settings, own_loss=loss is not None, checkpoint=checkpoint, budget=memory_budget)
    check_resolution(fit.network, found.batch.data)
    if not undirected and not has_tracers(fit.network):
        warn_of_symmetry(fit.network, found.hidden, held, "Start from random tables, or from fit_em's.")
    return fit


def require_exact(net: Network, data: Cases, targets: tuple[int, ...]) -> None:
    """Inside the compiled loop, a row with no closed form would only be NaN."""
    if is_hybrid(net) and not data.is_traced:
        for rows in (data, data.without(targets)):
            inexact_cases(parts_of(net).regressions, range(len(net.variables)), rows, (), True)
