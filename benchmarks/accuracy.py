"""How far float32 results on this device are from float64, and whether they repeat bit for bit."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

import jbn
from benchmarks import batches, gaussian, peers, temporal
from benchmarks.measuring import Report, chosen, in_new_process
from benchmarks.networks import draw_cases, network_file, reference_answers
from jbn import dynamic

_REPEATS = 5
_ROWS = 20_000

Inputs = dict[str, np.ndarray]
Result = list[np.ndarray]


def errors(report: Report, only: Sequence[str] | None) -> None:
    names = [name for name in chosen(batches.NETWORKS.split(), only) if reference_answers(name)]
    if names:
        header = "Network", "Marginals", "Marginals, jitted", "Log evidence", "Log evidence, jitted"
        report.table("Largest error of a float32 batch, against the reference answers", *header)
        found = []
        for name in names:
            found.append(in_new_process(_against_answers, name))
            report.row(name, *found[-1])
        report.at_most("Largest error against the reference answers", np.max(found).item(), peers.TOLERANCE)
    else:
        print("\nThe reference answers are skipped: JBN_SHARED holds none for these networks.")
    if chosen(["alarm"], only):
        report.table("Largest error of float32, against float64 on the CPU", "Call", "Error")
        inputs = _inputs()
        single, double = (in_new_process(_exact_results, inputs, wide) for wide in (False, True))
        gaps = {call: np.max([*map(largest_error, single[call], double[call])]).item() for call in single}
        for call, gap in gaps.items():
            report.row(call, gap)
        report.at_most("Largest error against float64", np.max([*gaps.values()]).item(), peers.TOLERANCE)


def repetition(report: Report, only: Sequence[str] | None) -> None:
    """It sets no target: a GPU may add in any order. A new process compiles anew, and may choose other kernels."""
    if not chosen(["alarm"], only):
        return
    report.table("The same bits", "Call", f"In {_REPEATS} calls", "In a new process", "Largest difference")
    inputs = _inputs()
    here, there = in_new_process(_repeated, inputs, _REPEATS), in_new_process(_repeated, inputs, 1)
    for call, (first, *later) in here.items():
        same = [all(_bits(run) == _bits(first) for run in runs) for runs in (later, there[call])]
        gap = np.max([[*map(largest_error, run, first)] for run in later + there[call]]).item()
        report.row(call, *("yes" if each else "no" for each in same), gap)


def largest_error(found: Any, right: Any) -> float:
    """Absolute for numbers up to 1, and otherwise relative to the largest."""
    found, right = np.asarray(found, float), np.asarray(right, float)
    return (np.abs(found - right).max(initial=0) / np.abs(right).max(initial=1)).item()


def _bits(result: Result) -> list[bytes]:
    return [array.tobytes() for array in result]


def _against_answers(name: str) -> list[float]:
    """The cases are repeated, since a batch of fewer than 64 would run in float64."""
    net, cases = jbn.read(network_file(name)), reference_answers(name) * 13
    data = net.encode({v: [case["evidence"].get(v) for case in cases] for v in net.variables})
    marginals, logs = [], []
    for found in (jbn.marginals(net, data), jax.jit(partial(jbn.marginals, net))(data)):
        marginals.append(
            np.max([largest_error(found[v], [case["marginals"][v] for case in cases]) for v in found]).item()
        )
        logs.append(np.max([*map(largest_error, found.log_evidence, (case["log_evidence"] for case in cases))]).item())
    return marginals + logs


def _inputs() -> Inputs:
    """They are drawn once, since a draw from float64 parameters could differ."""
    net, rng, key = jbn.read(network_file("alarm")), np.random.default_rng(0), jax.random.key(0)
    levels = np.asarray(jbn.sample(key, gaussian.ecoli70(), 1_000).values)
    return {
        "gaps": draw_cases(rng, net, _ROWS),
        "whole": draw_cases(rng, net, _ROWS, 1),
        "weights": rng.random(_ROWS, np.float32),
        "levels": np.where(rng.random(levels.shape) < 0.5, np.nan, levels),
        "symbols": rng.integers(temporal.SYMBOLS, size=(100, 1_000)),
        "places": np.asarray(dynamic.sample(key, temporal.tracker(), 1_000, 10)["Observation"]),
    }


def _exact_calls(inputs: Inputs) -> dict[str, Callable[[], Any]]:
    net, genes = jbn.read(network_file("alarm")), gaussian.ecoli70()
    hmm, tracker = temporal.Model.draw("discrete").network(), temporal.tracker()
    gaps, whole, prior = net.from_codes(inputs["gaps"]), net.from_codes(inputs["whole"]), jbn.Dirichlet(1.0)
    levels = genes.encode(dict(zip(genes.variables, inputs["levels"].T, strict=True)))
    gradient = jax.jit(jax.grad(lambda params, data: jbn.log_prob(net.constrain(params), data).mean()))
    weighted = jax.jit(lambda data, weights: jbn.fit(net, data, prior=prior, weights=weights))

    def moments(found: jbn.Marginals) -> Any:
        return [(found[v].mean, found[v].variance) for v in found]

    return {
        "Marginals": partial(jbn.marginals, net, gaps),
        "Marginals, jitted": partial(jax.jit(jbn.marginals), net, gaps),
        "Gradient, jitted": partial(gradient, net.unconstrain(), gaps),
        "Counts": partial(jbn.fit, net, whole, prior=prior),
        "Weighted counts, jitted": partial(weighted, whole, inputs["weights"]),
        "EM step": lambda: jbn.fit_em(net, gaps, prior=prior, max_steps=1, progress=False).network,
        "Gaussian marginals": lambda: moments(jbn.marginals(genes, levels)),
        "HMM smoothing": partial(dynamic.smooth, hmm, {"Observation": inputs["symbols"]}, targets="State"),
        "Kalman smoothing": lambda: moments(dynamic.smooth(tracker, {"Observation": inputs["places"]})),
    }


def _random_calls() -> dict[str, Callable[[], Any]]:
    net, key, evidence = jbn.read(network_file("alarm")), jax.random.key(0), {"BP": "LOW", "CVP": "HIGH"}
    return {
        "Samples": partial(jbn.sample, key, net, _ROWS),
        "Importance sampling": partial(jbn.importance_sampling, key, net, evidence, _ROWS),
        "Gibbs sampling": lambda: jbn.gibbs(key, net, evidence, _ROWS, warmup=0).data,
        "Estimate": lambda: [*jbn.estimate(key, net, evidence, _ROWS, method=jbn.likelihood_weighting).values()],
    }


def _on_host(call: Callable[[], Any]) -> Result:
    return [np.array(leaf) for leaf in jax.tree.leaves(call())]


def _exact_results(inputs: Inputs, wide: bool) -> dict[str, Result]:
    jax.config.update("jax_enable_x64", wide)
    if wide:
        jax.config.update("jax_platforms", "cpu")
    return {name: _on_host(call) for name, call in _exact_calls(inputs).items()}


def _repeated(inputs: Inputs, count: int) -> dict[str, list[Result]]:
    warnings.simplefilter("ignore", jbn.AccuracyWarning)  # chains need not mix to repeat
    calls = _exact_calls(inputs) | _random_calls()
    return {name: [_on_host(call) for _ in range(count)] for name, call in calls.items()}
