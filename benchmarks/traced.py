"""Calls under `jit`, `grad` and `vmap`, each over the time of the call that it should cost little more than."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import optax

import jbn
from benchmarks.batches import NETWORKS, batch_size
from benchmarks.measuring import Report, chosen, in_new_process, timed
from benchmarks.networks import draw_cases, network_file

_NUM_NETWORKS = 10_000


def gradients(report: Report, only: Sequence[str] | None) -> None:
    header = "Network", "Cases", "Plain, ms", "Jitted", "Gradient", "Discriminative", "First gradient, s"
    report.table("Time over that of the plain marginals", *header)
    rows = []
    for name in chosen(NETWORKS.split(), only):
        cases, first, (plain, *others) = in_new_process(_time_gradients, name)
        rows.append([seconds / plain for seconds in others])
        report.row(name, cases, 1000 * plain, *rows[-1], first)
    bounds = {"Jitted marginals": 1.5, "A gradient": 2.5, "A discriminative gradient": 5}
    for (what, bound), ratios in zip(bounds.items(), zip(*rows, strict=True), strict=bool(rows)):
        report.at_most(f"{what} over the plain marginals, highest", max(ratios), bound)


def varying_tables(report: Report, only: Sequence[str] | None) -> None:
    header = "Network", "One network, ms", "A network for each case", "A table for each case"
    report.table(f"Marginals of {_NUM_NETWORKS:,} cases under jit and vmap: time over that with one network", *header)
    for name in chosen(["alarm", "hepar2"], only):
        shared, networks, tables = in_new_process(_time_varying_tables, name)
        report.row(name, 1000 * shared, networks / shared, tables / shared)
        report.at_most(f"A network for each case over one for all, {name}", networks / shared, 2.5)
        report.at_most(f"A table for each case over one for all, {name}", tables / shared, 2.5)


def _in_turns(calls: Sequence[Callable[[], Any]], rounds: int) -> list[float]:
    """The median seconds of each warm call. They take turns, so that a slow spell of the machine falls on all."""
    seconds = [[timed(call)[0] for call in calls] for _ in range(1 + rounds)]
    return [*map(statistics.median, zip(*seconds[1:], strict=True))]


def _time_gradients(name: str) -> tuple[int, float, list[float]]:
    """The discriminative loss is that of the last variable, which every case then observes."""
    net, rng = jbn.read(network_file(name)), np.random.default_rng(0)
    cases = batch_size(net, rng, seconds=0.5)
    complete, target = draw_cases(rng, net, cases, 1), net.variables[-1]
    seen = rng.permuted(np.tile(np.arange(len(net.variables)) < round(0.2 * len(net.variables)), (cases, 1)), axis=1)
    data = net.from_codes(np.where(seen, complete, -1))
    labelled = net.from_codes(np.where(seen | (np.array(net.variables) == target), complete, -1))

    params, optimizer = net.unconstrain(), optax.sgd(0.1)
    gradient = jax.jit(jax.grad(lambda params, data: jbn.log_prob(net.constrain(params), data).mean()))
    step = jax.jit(
        lambda params, data: jbn.gradient_step(net, optimizer, params, optimizer.init(params), data, targets=target)
    )
    first = timed(gradient, params, data)[0]
    calls = (
        (jbn.marginals, net, data),
        (jax.jit(jbn.marginals), net, data),
        (gradient, params, data),
        (step, params, labelled),
    )
    return cases, first, _in_turns([partial(*call) for call in calls], 5)


def _time_varying_tables(name: str) -> list[float]:
    """The table that varies is the network's largest."""
    net, rng = jbn.read(network_file(name)), np.random.default_rng(0)
    data = net.from_codes(draw_cases(rng, net, _NUM_NETWORKS))
    noise = rng.normal(0, 0.1, (_NUM_NETWORKS, len(net.unconstrain()))).astype(np.float32)
    networks = jax.jit(jax.vmap(net.constrain))(net.unconstrain() + noise)
    variable = max(net.variables, key=lambda v: net.table(v).size)

    def with_table(table: jax.Array, case: jbn.Data) -> jbn.Marginals:
        return jbn.marginals(net.replace({variable: jbn.Table(table)}), case)

    calls = [
        partial(jax.jit(jax.vmap(jbn.marginals, (None, 0))), net, data),
        partial(jax.jit(jax.vmap(jbn.marginals)), networks, data),
        partial(jax.jit(jax.vmap(with_table)), networks.table(variable), data),
    ]
    return _in_turns(calls, 25)
