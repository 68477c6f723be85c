"""The jitted calls by which an accelerator is judged."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import jbn
from benchmarks.batches import NETWORKS
from benchmarks.measuring import chosen
from benchmarks.networks import draw_cases, network_file
from jbn._learning.data import Batch
from jbn._learning.em.expectation import Point, expectation
from jbn._model import parts_of
from jbn._model.data import cases_of

_BUDGET = 60 * 2**30
_LARGE = "andes", "pigs", "mildew", "diabetes", "munin2", "munin", "barley"
_SWEEPS = 64

SAMPLERS = "likelihood_weighting", "importance_sampling", "rejection_sampling", "posterior_sampling", "gibbs"
WORKS = "marginals", "marginals, traced network", "gradient", "fit", "E step", "sample", *SAMPLERS


class Call(NamedTuple):
    rows: int
    """Cases or samples."""
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def jobs(only: Sequence[str] | None) -> list[tuple[str, str]]:
    """Marginals on every network. The other calls are on alarm and andes, or on the networks that are named."""
    names = chosen(NETWORKS.split(), only)
    others = [(work, name) for name in names if only or name in ("alarm", "andes") for work in WORKS[1:]]
    return [("marginals", name) for name in names] + others


def call_of(work: str, name: str) -> Call:
    """One of `WORKS` on a network. Each case observes its own fifth of the variables, or for `fit` all."""
    net, key = jbn.read(network_file(name)), jax.random.key(0)
    cases, samples = (1_024, 2**16) if name in _LARGE else (65_536, 2**20)
    data = net.from_codes(draw_cases(np.random.default_rng(0), net, cases, 1 if work == "fit" else 0.2))
    marginals = partial(jbn.marginals, memory_budget=_BUDGET)

    def mean_log_prob(params: jax.Array, data: jbn.Data) -> jax.Array:
        return jbn.log_prob(net.constrain(params), data, memory_budget=_BUDGET).mean()

    def e_step(entries: jax.Array, data: jbn.Data) -> tuple[jax.Array, jax.Array]:
        parts, batch = parts_of(net), Batch(cases_of(data), None, 0)
        result = expectation(parts, parts.expansion, _BUDGET, Point(entries, {}, np.zeros(0)), batch, False)
        return result.counts, result.objective

    if work in SAMPLERS:
        case = net.from_codes(draw_cases(np.random.default_rng(0), net, 1)[0])
        options = {"num_chains": samples // _SWEEPS, "warmup": 0, "block_budget": 0} if work == "gibbs" else {}
        sampler = partial(getattr(jbn, work), num_samples=samples, memory_budget=_BUDGET, **options)
        return Call(samples, lambda key, case: sampler(key, net, case), (key, case))
    return {
        "marginals": Call(cases, partial(marginals, net), (data,)),
        "marginals, traced network": Call(cases, marginals, (net, data)),
        "gradient": Call(cases, jax.grad(mean_log_prob), (net.unconstrain(), data)),
        "fit": Call(cases, partial(jbn.fit, net, prior=jbn.Dirichlet(1.0)), (data,)),
        "E step": Call(cases, e_step, (parts_of(net).entries, data)),
        "sample": Call(samples, lambda key: jbn.sample(key, net, samples, memory_budget=_BUDGET), (key,)),
    }[work]
