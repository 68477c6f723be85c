"""Smoothing hidden Markov models beside hmmlearn and dynamax, and how the time grows with the length."""

import importlib.util
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import jbn
from benchmarks import peers
from benchmarks.measuring import Report, in_new_process, timed
from jbn import dynamic

STATES, SYMBOLS, SEQUENCES, STEPS = 16, 32, 1_000, 1_000


class Model(NamedTuple):
    initial: np.ndarray
    transition: np.ndarray
    table: np.ndarray | None
    """The emissions are this, or else normal with `means` and a scale of 1, or Poisson with `rates`."""
    means: np.ndarray
    rates: np.ndarray | None

    @classmethod
    def draw(cls, emissions: str) -> "Model":
        rng = np.random.default_rng(0)
        transition = 0.8 * np.eye(STATES) + 0.2 * rng.dirichlet(np.ones(STATES), STATES)
        table = rng.dirichlet(np.ones(SYMBOLS), STATES) if emissions == "discrete" else None
        means = np.arange(float(STATES))
        rates = 1 + 2 * means if emissions == "Poisson" else None
        return cls(rng.dirichlet(np.ones(STATES)), transition, table, means, rates)

    def network(self) -> dynamic.DynamicNetwork:
        numeric = jbn.LinearGaussian([], self.means, 1) if self.rates is None else jbn.Poisson([], np.log(self.rates))
        return dynamic.hidden_markov(self.initial, self.transition, numeric if self.table is None else self.table)


def smoothing(report: Report, only: Sequence[str] | None) -> None:
    if only:
        return
    header = "Emissions", "jbn, first call", "jbn", "hmmlearn", "dynamax", "hmmlearn / jbn", "dynamax / jbn"
    report.table(f"Smoothing {SEQUENCES:,} sequences of {STEPS:,} steps, seconds", *header)
    for emissions in ("discrete", "Gaussian", "Poisson"):
        first, times = in_new_process(_race, emissions, report.with_peers)
        ours, other = times["jbn"], times.get("dynamax", np.nan)
        theirs = min(times["scaling"], times["log"]) if report.with_peers else np.nan
        report.row(emissions, first, ours, theirs, other, theirs / ours, other / ours)
        report.over_peer(f"Smoothing, {emissions}, speed over hmmlearn", theirs / ours, 3)
        if "dynamax" in times:
            report.at_least(f"Smoothing, {emissions}, speed over dynamax", other / ours, 1)


def growth(report: Report, only: Sequence[str] | None) -> None:
    if only:
        return
    header = "Model", "10,000 steps", "100,000 steps", "Ratio", "Compile, short", "Compile, long"
    report.table("Smoothing by length, seconds", *header)
    for name, ((short, first), (long, second)) in in_new_process(_lengths).items():
        report.row(name, short, long, long / short, first - short, second - long)
        report.at_most(f"Ten times the steps, {name}", long / short, 12)


def _race(emissions: str, with_peers: bool) -> tuple[float, dict[str, float]]:
    """Each gets a NumPy array of observations. The calls take turns, so that all meet the same noise."""
    model = Model.draw(emissions)
    dbn = model.network()
    observations = np.array(dynamic.sample(jax.random.key(0), dbn, STEPS, SEQUENCES)["Observation"])

    def ours(x: np.ndarray) -> Any:
        return dynamic.smooth(dbn, {"Observation": x}, targets="State")["State"]

    calls = {"jbn": ours, **{mode: _hmmlearn(model, mode) for mode in ("scaling", "log") if with_peers}}
    if with_peers and importlib.util.find_spec("dynamax"):
        calls["dynamax"] = _dynamax(model)
    first, right = timed(ours, observations)
    for name, call in calls.items():
        if np.abs(np.reshape(call(observations), right.shape) - right).max() > peers.TOLERANCE:
            raise SystemExit(f"The answer of {name} differs.")
    rounds = [
        {name: timed(call, observations)[0] for name, call in calls.items() if name != "log" or not i} for i in range(7)
    ]
    return first, {name: statistics.median(times[name] for times in rounds if name in times) for name in calls}


def _hmmlearn(model: Model, mode: str) -> Callable[[np.ndarray], Any]:
    from hmmlearn import hmm

    if model.rates is not None:
        peer = hmm.PoissonHMM(STATES, implementation=mode)
        peer.lambdas_ = model.rates[:, None]
    elif model.table is None:
        peer = hmm.GaussianHMM(STATES, "diag", implementation=mode)
        peer.means_, peer.covars_ = model.means[:, None], np.ones((STATES, 1))
    else:
        peer = hmm.CategoricalHMM(STATES, implementation=mode)
        peer.emissionprob_ = model.table
    peer.startprob_, peer.transmat_ = model.initial, model.transition
    return lambda x: peer.predict_proba(x.reshape(-1, 1), [STEPS] * SEQUENCES)


def _dynamax(model: Model) -> Callable[[np.ndarray], Any]:
    """Its bare smoother, jitted over the batch, with everything but the marginals compiled away."""
    from dynamax.hidden_markov_model import hmm_smoother

    def one(x: jax.Array) -> jax.Array:
        if model.rates is not None:
            logs = jax.scipy.stats.poisson.logpmf(x[:, None], model.rates)
        elif model.table is None:
            logs = jax.scipy.stats.norm.logpdf(x[:, None], model.means)
        else:
            logs = jax.numpy.log(model.table.T)[x]
        return hmm_smoother(*map(jax.numpy.asarray, (model.initial, model.transition)), logs).smoothed_probs

    return jax.jit(jax.vmap(one))


def tracker() -> dynamic.DynamicNetwork:
    def normal(name: str, weights: list[float], scale: float, *parents: str) -> jbn.Node:
        return jbn.Node(name, jbn.LinearGaussian(weights, 0, scale), parents=parents)

    speed, place = dynamic.Previous("Speed"), dynamic.Previous("Place")
    later = normal("Speed", [0.9], 0.2, speed), normal("Place", [1, 1], 0.1, place, speed)
    return dynamic.network(
        [normal("Speed", [], 1), normal("Place", [], 1)], [*later, normal("Observation", [1], 1, "Place")]
    )


def _lengths() -> dict[str, list[tuple[float, float]]]:
    times: dict[str, list[tuple[float, float]]] = {}
    for name, dbn, count in (
        ("HMM, 1 sequence", hmm := Model.draw("Gaussian").network(), 1),
        ("HMM, 32 sequences", hmm, 32),
        ("Kalman, 1 sequence", tracker(), 1),
    ):
        for steps in (10_000, 100_000):
            sequences = {"Observation": np.array(dynamic.sample(jax.random.key(0), dbn, steps, count)["Observation"])}
            first, *warm = (
                timed(partial(dynamic.smooth, targets=dbn.variables[0]), dbn, sequences)[0] for _ in range(8)
            )
            times.setdefault(name, []).append((statistics.median(warm), first))
    return times
