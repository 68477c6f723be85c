"""Fitting a dynamic network, whose parameters are tied across time."""

import itertools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import has_tracers, is_traced, nan_if
from jbn._budget import MEMORY_BUDGET, budget_bytes
from jbn._gaussian import BlockPosterior
from jbn._graph import as_names
from jbn._learning.data import Batch, empty_data
from jbn._learning.em import Expected, Point, em_settings, expected_scatter, expected_statistics, run_em
from jbn._learning.gradient import Objective, descend, prior_and_fixed
from jbn._learning.iterative import (
    Fit,
    Location,
    Survey,
    column_scatter,
    column_sizes,
    fixed_positions,
    observed_in,
    pooled_survey,
)
from jbn._learning.priors import Prior, check_prior
from jbn._learning.statistics import Statistics, added
from jbn._model import Network, domain_of
from jbn._runtime import (
    across_devices,
    cached_jit,
    in_float64,
    local_part,
    map_chunks,
    mesh_for,
    processes,
    split_among,
)
from jbn.dynamic import _discrete, _kalman, _passes, _scan
from jbn.dynamic._discrete import Request
from jbn.dynamic._inference import log_prob
from jbn.dynamic._network import DynamicNetwork, Template, earlier, require_dynamic
from jbn.dynamic._sequences import SequenceBatch, encode_sequences, padded
from jbn.dynamic._slices import is_linear_gaussian, split_steps
from jbn.dynamic._tiling import as_group, grouped

if TYPE_CHECKING:
    from optax import GradientTransformation


@across_devices
def fit_em(
    dbn: DynamicNetwork,
    sequences: Any,
    *,
    prior: Prior | None = None,
    max_steps: int = 100,
    tol: float = 1e-6,
    key: jax.Array | None = None,
    restarts: int | None = None,
    fixed: str | Iterable[str] = (),
    checkpoint: Location = None,
    progress: bool = True,
    memory_budget: float = MEMORY_BUDGET,
) -> Fit:
    """Fit by EM, which for a hidden Markov model is Baum-Welch. On complete sequences one step is enough.

    The arguments are those of `jbn.fit_em`, and `tol` is for each step of the data. In `prior` and `fixed`, "Rain" is
    the CPD of the transition, and "Rain[0]" that of the first step if it has its own.

    >>> import jbn
    >>> days = {"Rain": [0, 0, 0, 0, 1, 1, 0], "Umbrella": [0, 0, 1, 0, 1, 1, 0]}
    >>> print(np.array(fit_em(jbn.examples.umbrella(), days).network["Rain"].probs).round(2))
    [[0.75 0.25]
     [0.5  0.5 ]]
    """
    settings = em_settings(prior, max_steps, tol, key, restarts, checkpoint, progress)
    batch, found = _survey(dbn, sequences)
    held = fixed_positions(dbn._store, _with_stand_ins(dbn, fixed))
    request = Request((), budget_bytes(memory_budget), spread="covariances", dtype=dbn._dtype, task="fit")
    groups, mesh = grouped(dbn, batch, request), local_part(mesh_for())
    devices, cores = (mesh.size, 1) if mesh else (1, min(group.threads for group in groups))
    tiles = [tile for group in groups for tile in _tiles(group.batch, group.tile_size, devices)]

    def expect(_: object, point: Point) -> Iterator[Expected]:
        if has_tracers(point, batch):
            for sequences, *_, lost in groups:
                arguments = dbn, point.entries, point.coefficients, sequences
                counts, statistics, log_probs = in_float64(partial(_expected, request), arguments, dbn._dtype)
                yield Expected(counts, statistics, jnp.where(lost.any(1), np.nan, log_probs), np.ones(len(sequences)))
            return

        def one_tile(tile: SequenceBatch) -> Expected:
            with jax.enable_x64(True):
                results = _expected(request, dbn, point.entries, point.coefficients, split_among(mesh, tile))
            return Expected(*jax.tree.map(np.asarray, results), weights=np.ones(len(tile)))  # type: ignore[misc]

        yield from map_chunks(one_tile, tiles, cores)

    fit = run_em(found, expect, held, prior, settings)
    return replace(fit, network=DynamicNetwork(fit.network, dbn._template))


@across_devices
def fit_gradient(
    dbn: DynamicNetwork,
    sequences: Any,
    optimizer: "GradientTransformation",
    *,
    num_steps: int,
    key: jax.Array | None = None,
    batch_size: int | None = None,
    prior: Prior | None = None,
    fixed: str | Iterable[str] = (),
    tol: float = 1e-3,
    checkpoint: Location = None,
    progress: bool = True,
    memory_budget: float = MEMORY_BUDGET,
) -> Fit:
    """Maximise the likelihood with an optax optimiser. A minibatch is `batch_size` whole sequences.

    The other arguments are those of `fit_em` and `jbn.fit_gradient`.

    >>> import jbn, optax
    >>> days = {"Rain": [0, 0, 0, 0, 1, 1, 0], "Umbrella": [0, 0, 1, 0, 1, 1, 0]}
    >>> found = fit_gradient(jbn.examples.umbrella(), days, optax.adam(0.1), num_steps=200)
    >>> print(np.array(found.network["Rain"].probs[0]).round(2))
    [0.75 0.25]
    """
    check_prior(prior)
    batch, found = _survey(dbn, sequences)
    as_group(dbn, batch, Request((), budget_bytes(memory_budget), task="fit"))
    dbn._check_data(batch.data)
    penalty, held = prior_and_fixed(dbn._store, prior, _with_stand_ins(dbn, fixed), found.sizes, checkpoint)
    loss: Any = _SequenceLoss(dbn._template, found.rows / found.total_weight, budget_bytes(memory_budget))
    objective = Objective(dbn._store, penalty, found.total_weight, loss, held)
    fit = descend(
        objective,
        found,
        optimizer,
        num_steps,
        key,
        batch_size,
        tol,
        progress,
        checkpoint=checkpoint,
        budget=memory_budget,
    )
    store = jax.tree.map(partial(nan_if, dbn._is_invalid), fit.network)
    return replace(fit, network=DynamicNetwork(store, dbn._template))


@dataclass(frozen=True)
class _SequenceLoss:
    """Scaled so that its mean is for one step."""

    template: Template
    scale: float
    budget: int

    def __call__(self, store: Network, batch: SequenceBatch) -> jax.Array:
        return -self.scale * log_prob(DynamicNetwork(store, self.template), batch, memory_budget=self.budget)


def _tiles(batch: SequenceBatch, size: int, devices: int) -> list[SequenceBatch]:
    """The few sequences that do not divide among the devices are a tile of their own."""
    ends = sorted({*range(0, len(batch), size * devices), len(batch) // devices * devices, len(batch)})
    return [jax.tree.map(operator.itemgetter(slice(*span)), batch) for span in itertools.pairwise(ends)]


def _with_stand_ins(dbn: DynamicNetwork, fixed: str | Iterable[str]) -> list[str]:
    return [*as_names(fixed), *map(earlier, dbn._template.carried)]


def _survey(dbn: DynamicNetwork, sequences: Any) -> tuple[SequenceBatch, Survey]:
    """The store is the model, and a sequence is a row."""
    batch = encode_sequences(known := require_dynamic(dbn), sequences)._flat()
    if not len(batch):
        raise empty_data(0)
    if processes.are_several():  # they compile one program for gradients, so their arrays must be equally long
        batch = SequenceBatch(padded(batch.data, int(max(processes.gathered("lengths", batch._steps)))), batch.lengths)
    cases, store = batch.data.flat(), domain_of(dbn._store)
    base = {earlier(v): v for v in known.names} | dict(zip(dbn._template.first_names, known.names, strict=True))
    sources = [known.position(base.get(name, name), continuous=True) for name in store.by_position]
    seen = observed_in(cases)
    observed = {v for v, source in enumerate(sources) if source in seen}
    columns = np.array(known.split(sources)[1], int)
    steps = len(cases) if is_traced(batch.lengths) else int(batch.lengths.sum())
    scatter = column_scatter(cases, np.ones(len(cases)))
    total, rows, scatter, observed = pooled_survey(float(steps), len(batch), scatter, observed)
    means, spreads = column_sizes(scatter)
    whole, sizes = Batch(cast(Any, batch), None, 0), (means[columns], spreads[columns])
    return batch, Survey(dbn._store, whole, total, rows, observed, observed, sizes, [whole].copy)


@partial(cached_jit, static_argnums=0)
def _expected(request: Request, dbn: DynamicNetwork, entries: jax.Array, flat: jax.Array, batch: SequenceBatch) -> Any:
    """The counts and statistics in the store, and each sequence's log-probability."""
    batch = jax.tree.map(lambda x: x.astype(flat.dtype) if x.dtype.kind == "f" else x, batch)
    stages, nets = split_steps(dbn, batch), [view.of(entries, flat) for view in dbn._views]
    by_stage = _linear if is_linear_gaussian(dbn) else _chained
    counts, found, log_probs = by_stage(dbn, nets, entries, stages, request)
    statistics = Statistics()
    for steps, more in zip(stages, found, strict=True):
        statistics = added(statistics, {dbn._views[steps.which].stored[v]: x for v, x in more.items()})
    return counts, statistics, log_probs


def _linear(dbn: DynamicNetwork, nets: Any, entries: jax.Array, stages: Any, request: Request) -> Any:
    models = _passes.linear_models(dbn, nets, stages)
    start = _kalman.nothing_before(stages[0].active.shape[1], entries.dtype)
    passes, found = _kalman.run(models, stages, start, True, request.dtype)[1], []
    log_probs = _passes.total(jnp.concatenate([done.increments for done in passes]).T)
    for model, (which, cases, active), done in zip(models, stages, passes, strict=True):
        shares = (active & (log_probs != -np.inf)).astype(entries.dtype).reshape(1, -1)
        moments = [x.reshape(1, len(cases), *x.shape[2:]) for x in done[1:]]
        own = [one for one in nets[which].regressions if one.child < len(dbn.variables)]
        arrays = model.columns, np.zeros(1, np.int32), shares, moments[0], moments[1], cases.values
        found.append({one.child: expected_scatter(one, (*one.inputs, one.child), *arrays) for one in own})
    return entries, found, log_probs


def _chained(dbn: DynamicNetwork, nets: Any, entries: jax.Array, stages: Any, request: Request) -> Any:
    """The derivative in an entry, times the entry, is its count. That in a log-likelihood is a posterior."""
    plans = [_discrete.plan_of(dbn, steps.which, steps.cases, request) for steps in stages]

    def objective(entries: jax.Array, nudges: Any) -> Any:
        prepared, links = [], []
        for plan, steps, nudge in zip(plans, stages, nudges, strict=True):
            net = nets[steps.which]
            tables = net.expanded(entries[dbn._views[steps.which].entries])
            prepared.append(_discrete.prepare(plan, tables, net.checked_coefficients, steps, request, False))
            links.append(prepared[-1].stage._replace(logs=[*map(jnp.add, prepared[-1].stage.logs, nudge)]))
        log_probs = _passes.total(jnp.stack([_scan.log_totals(links), *(x.constants.sum(0) for x in prepared)], 1))
        return jnp.where(log_probs == -np.inf, 0, log_probs).sum(), (
            log_probs,
            [[x[1:] for x in y.evaluated.parts] for y in prepared],
        )

    nudges = [
        [
            jnp.zeros((len(s.active), *(plan.slice.sizes[v] for v in scope), s.active.shape[1]), entries.dtype)
            for scope in plan.logs
        ]
        for plan, s in zip(plans, stages, strict=True)
    ]
    (slopes, posteriors), (log_probs, parts) = jax.grad(objective, (0, 1), has_aux=True)(entries, nudges)
    found = []
    for plan, (which, cases, active), own, arrays in zip(plans, stages, posteriors, parts, strict=True):
        by_scope = {
            scope: jnp.moveaxis(x, -1, 1).reshape(len(cases), -1) for scope, x in zip(plan.logs, own, strict=True)
        }
        by_scope[()] = jnp.ones((len(cases), 1), entries.dtype)
        weights = (active & (log_probs != -np.inf)).astype(entries.dtype).ravel()
        blocks = [BlockPosterior(block, *fields) for block, fields in zip(plan.blocks, arrays, strict=True)]
        found.append(
            expected_statistics(nets[which].regressions, blocks, plan.logistic_cpds, by_scope, cases.values, weights)
        )
    return entries * slopes, found, log_probs
