"""The samplers: their speed beside the peers', and what the loopy proposal gains on unlikely evidence."""

import statistics
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

import jbn
from benchmarks import peer_samplers
from benchmarks.measuring import Report, chosen, in_new_process, median_seconds, timed
from benchmarks.networks import draw_cases, labels_of, network_file

_DRAWS = 2**27
"""Samples times variables in one timed call."""
_GIBBS = "gibbs", "single-site gibbs"


def speeds(report: Report, only: Sequence[str] | None) -> None:
    header = "Sampler", "jbn", "pyAgrum", "pgmpy", "jbn / faster peer", "Compile, s"
    report.table("Samplers: proposals per second, or for Gibbs sampling updates of one variable", *header)
    ratios: dict[str, dict[str, float]] = {method: {} for method in ("sample", "rejection", "weighting", *_GIBBS)}
    for method, by_network in ratios.items():
        for name in chosen(["alarm", "andes", "munin"][: 2 if method in _GIBBS else 3], only):
            evidence, chance = _evidence(name, method)
            ours, setup = in_new_process(_speed, name, method, evidence, chance)
            theirs = [
                in_new_process(peer, name, "gibbs" if method in _GIBBS else method, evidence)
                if report.with_peers
                else np.nan
                for peer in peer_samplers.PEERS
            ]
            by_network[name] = ours / np.fmax(*theirs).item()
            report.row(f"{method}, {name}", ours, *theirs, by_network[name], setup)
    if not report.with_peers:
        return
    if forward := ratios["sample"].values():
        report.at_least("Forward sampling, geometric mean", statistics.geometric_mean(forward), 40)
    if plain := [*ratios["sample"].values(), *ratios["rejection"].values()]:
        report.at_least("Forward and rejection sampling, geometric mean", statistics.geometric_mean(plain), 20)
    for method, title, bound in (
        ("weighting", "Likelihood weighting", 50),
        ("gibbs", "Gibbs sampling", 30),
        ("single-site gibbs", "Single-site Gibbs sampling", 30),
    ):
        for name, ratio in ratios[method].items():
            report.at_least(f"{title} on {name}, speed over the faster peer", ratio, bound)


def unlikely_evidence(report: Report, only: Sequence[str] | None) -> None:
    if not chosen(["andes"], only):
        return
    report.table("andes with every leaf observed, one second a case", "Sampler", "Samples", "Seconds", "RMSE")
    weighting, importance = in_new_process(_errors)
    report.row("likelihood_weighting", *weighting)
    report.row("importance_sampling", *importance)
    report.at_most("Error of importance sampling over likelihood weighting", importance[-1] / weighting[-1], 1 / 3)


def _evidence(name: str, method: str) -> tuple[dict[str, str], float]:
    """A fifth of the variables, or for rejection two that leave some proposals to accept."""
    net = jbn.read(network_file(name))
    share = {"sample": 0, "rejection": 2 / len(net.variables)}.get(method, 0.2)
    evidence = labels_of(net, draw_cases(np.random.default_rng(0), net, 1, share)[0])
    return evidence, float(np.exp(jbn.log_prob(net, evidence)))


def _speed(name: str, method: str, evidence: Mapping[str, str], chance: float) -> tuple[float, float]:
    warnings.simplefilter("ignore", jbn.AccuracyWarning)
    net = jbn.read(network_file(name))
    count = _DRAWS // len(net.variables)
    call = {
        "sample": lambda key: jbn.sample(key, net, count),
        "rejection": lambda key: jbn.rejection_sampling(key, net, evidence, round(count * chance)),
        "weighting": lambda key: jbn.likelihood_weighting(key, net, evidence, count),
        "gibbs": lambda key: jbn.gibbs(key, net, evidence, count // 8, warmup=0),
        "single-site gibbs": lambda key: jbn.gibbs(key, net, evidence, count // 8, warmup=0, block_budget=0),
    }[method]
    cold, found = timed(call, jax.random.key(0))
    warm = median_seconds(call, map(jax.random.key, range(1, 6)))
    if method in _GIBBS:
        return count // 8 * (len(net.variables) - len(evidence)) / warm, cold - warm
    if method != "weighting":  # its weights are too uneven on the larger networks to check anything by
        codes, exact = (found if method == "sample" else found.data).codes, jbn.marginals(net, evidence)
        gaps = (np.asarray(codes) == 0).mean(0) - np.array([exact[v][0] for v in net.variables])
        if np.abs(gaps).max() > 3 / np.sqrt(len(codes)):
            raise SystemExit(f"{method} is off by {np.abs(gaps).max():.2g} on {name}.")
    return count / warm, cold - warm


def _errors() -> list[tuple[int, float, float]]:
    net = jbn.read(network_file("andes"))
    leaves = np.array([not net.dag.children(v) for v in net.variables])
    hidden = [v for v, leaf in zip(net.variables, leaves, strict=True) if not leaf]
    cases = [labels_of(net, np.where(leaves, row, -1)) for row in draw_cases(np.random.default_rng(0), net, 20, 1)]
    exact = [jbn.marginals(net, case, targets=hidden) for case in cases]
    results = []
    for method in (jbn.likelihood_weighting, jbn.importance_sampling):
        run = partial(jbn.estimate, jax.random.key(0), net, method=method, targets=hidden, progress=False)
        count = _count_for_a_second(partial(run, cases[0]))
        times, errors = [], []
        for seed, (case, right) in enumerate(zip(cases, exact, strict=True)):
            start = time.perf_counter()
            found = jbn.estimate(jax.random.key(seed), net, case, count, method=method, targets=hidden, progress=False)
            times.append(time.perf_counter() - start)
            errors.append(np.sqrt(np.mean(np.concatenate([np.subtract(found[v], right[v]) for v in hidden]) ** 2)))
        results.append((count, statistics.mean(times), statistics.geometric_mean(errors)))
    return results


def _count_for_a_second(run: Callable[[int], Any]) -> int:
    count = 200_000
    run(count)
    for _ in range(2):
        count = round(count / median_seconds(run, [count] * 3))
    return count
