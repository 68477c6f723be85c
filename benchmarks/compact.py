"""Noisy-OR networks that no table could hold, and the UAI competition's problems beside pyAgrum."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jbn
from benchmarks import peers
from benchmarks.measuring import Report, in_new_process, median_seconds, timed
from benchmarks.networks import labels_of
from benchmarks.reference_data import reference_files


def noisy_or(report: Report, only: Sequence[str] | None) -> None:
    if only:
        return
    report.table("All marginals given a noisy-OR, seconds", "Call", "100 parents", "1,000 parents", "Ratio")
    for call, (small, large) in in_new_process(_growth).items():
        report.row(call, small, large, large / small)
        report.at_most(f"Noisy-OR with ten times the parents, {call}", large / small, 12)
    report.table("600 diseases and 4,000 findings, seconds", "Build", "First case", "Each new case", "Largest error")
    report.row(*(figures := in_new_process(_diagnose)))
    report.at_most("Error of the diseases' posteriors", figures[-1], peers.TOLERANCE)
    header = "Diseases", "Parents of a finding", "`marginals`", "`log_prob`", "Error of `log_prob`"
    report.table("22 positive and 100 negative findings, seconds for the first call", *header)
    for diseases, parents in (600, 20), (600, 60), (100, 40), (60, 60):
        report.row(diseases, parents, *(figures := in_new_process(_many_positive, diseases, parents)))
        report.at_most(f"22 positive findings with {parents} of {diseases} diseases, seconds", figures[0], 10)
        report.at_most(
            f"22 positive findings with {parents} of {diseases} diseases, error", figures[2], peers.TOLERANCE
        )


def competition(report: Report, only: Sequence[str] | None) -> None:
    names = [path.name.removesuffix(".uai.MAR") for path in reference_files("files/uai/*.uai.MAR")]
    if not names:
        print("\nThe UAI problems are skipped: set JBN_SHARED, since files/uai holds none.")
        return
    header = "Problem", "jbn, first call", "jbn", "jbn, jitted", "pyAgrum", "pyAgrum / faster jbn"
    report.table("UAI 2014, seconds for all marginals", *header)
    for name in names if not only else set(names).intersection(only):
        first, *warm, case, answer = in_new_process(_solve, name)
        theirs, race = np.nan, partial(peers.fastest, patience=60)
        if report.with_peers:
            theirs = 1 / in_new_process(race, _pyagrum, name, [case] * 4, [answer] * 4).cases_per_second
        report.row(name, first, *warm, theirs, theirs / min(warm))
        if np.isfinite(theirs):
            report.at_least(f"{name}, speed over pyAgrum", theirs / min(warm), 1)


def _cause(name: str, prior: float) -> jbn.Node:
    return jbn.Node(name, jbn.Table([1 - prior, prior]), states=(0, 1))


def _growth() -> dict[str, list[float]]:
    times: dict[str, list[float]] = {"one case": [], "one case, jitted": [], "256 cases": []}
    for count in (100, 1_000):
        causes = [_cause(f"X{i}", 0.001) for i in range(count)]
        cpd = jbn.NoisyOr(np.random.default_rng(0).uniform(0.05, 0.9, count), 0.001)
        net = jbn.network([*causes, jbn.Node("Y", cpd, parents=[cause.name for cause in causes], states=(0, 1))])
        calls = jbn.marginals, jax.jit(jbn.marginals), jbn.marginals
        cases = {"Y": 1}, net.encode({"Y": 1}), net.encode({"Y": np.arange(256) % 2})
        for found, call, case in zip(times.values(), calls, cases, strict=True):
            call(net, case)
            found.append(median_seconds(partial(call, net), [case] * 21))
    return times


def _two_layers(
    rng: np.random.Generator, num_diseases: int, num_findings: int, num_parents: int
) -> tuple[list[str], np.ndarray, np.ndarray, list[jbn.Node]]:
    """The diseases, their priors, the strengths `[findings, diseases]`, and all the nodes."""
    diseases, strengths = [f"D{i}" for i in range(num_diseases)], np.zeros((num_findings, num_diseases))
    priors = np.exp(rng.uniform(np.log(1e-4), np.log(1e-2), num_diseases))
    nodes = list(map(_cause, diseases, priors))
    for i, row in enumerate(strengths):
        row[parents := rng.permutation(num_diseases)[:num_parents]] = rng.uniform(0.05, 0.9, num_parents)
        nodes.append(
            jbn.Node(f"F{i}", jbn.NoisyOr(row[parents], 0.001), parents=[diseases[p] for p in parents], states=(0, 1))
        )
    return diseases, priors, strengths, nodes


def _many_positive(num_diseases: int, num_parents: int) -> tuple[float, float, float]:
    diseases, priors, strengths, nodes = _two_layers(np.random.default_rng(0), num_diseases, 122, num_parents)
    net, evidence = jbn.network(nodes), {f"F{i}": int(i < 22) for i in range(122)}
    for_marginals, _ = timed(partial(jbn.marginals, targets=diseases), net, evidence)
    for_log_prob, found = timed(jbn.log_prob, net, evidence)
    # The joint chance of which positive findings are on so far, with all 22 axes throughout.
    chances = reduce(np.multiply.outer, [np.array([0.999, 0.001])] * 22)
    for prior, positive, negative in zip(priors, strengths[:22].T, strengths[22:].T, strict=True):
        fired = chances * (prior * np.prod(1 - negative))
        for axis in np.flatnonzero(positive):
            off, on = np.moveaxis(fired, axis, 0)
            on += positive[axis] * off
            off *= 1 - positive[axis]
        chances = (1 - prior) * chances + fired
    return for_marginals, for_log_prob, abs(float(found) - np.log(chances.flat[-1] * 0.999**100).item())


def _diagnose() -> tuple[float, float, float, float]:
    rng = np.random.default_rng(0)
    diseases, priors, strengths, nodes = _two_layers(rng, 600, 4_000, 20)
    build, net = timed(jbn.network, nodes)
    times, errors = [], []
    for _ in range(6):
        seen = rng.permutation(4_000)[:112]
        evidence = {f"F{finding}": int(i < 12) for i, finding in enumerate(seen)}
        seconds, found = timed(partial(jbn.marginals, targets=diseases), net, evidence)
        right = _by_covering(priors, strengths[seen[:12]], strengths[seen[12:]])
        times.append(seconds)
        errors.append(np.abs(np.array([found[v][1] for v in diseases]) / right - 1).max().item())
    return build, times[0], float(np.median(times[1:])), max(errors)


def _by_covering(priors: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """The posteriors by another route: a pass over the diseases that tracks which positive findings are on so far."""

    def fire(chances: np.ndarray, strengths: np.ndarray, backwards: bool = False) -> np.ndarray:
        for axis in np.flatnonzero(strengths):
            step = np.array([[1 - strengths[axis], strengths[axis]], [0, 1]])
            chances = np.moveaxis(np.tensordot(chances, step.T if backwards else step, (axis, 0)), -1, axis)
        return chances

    present, all_on = priors * np.prod(1 - negative, 0), np.zeros((2,) * len(positive))
    all_on.flat[-1] = 1
    before, after, posteriors = [fire(np.flip(all_on), np.full(len(positive), 0.001))], all_on, []
    for d in range(len(priors)):
        before.append((1 - priors[d]) * before[-1] + present[d] * fire(before[-1], positive[:, d]))
    for d in reversed(range(len(priors))):
        with_it = present[d] * fire(after, positive[:, d], backwards=True)
        posteriors.append((before[d] * with_it).sum() / before[-1].flat[-1])
        after = (1 - priors[d]) * after + with_it
    return np.array(posteriors[::-1])


def _solve(name: str) -> tuple[float, float, float, peers.Case, list[np.ndarray]]:
    model = jbn.read(_file(f"{name}.uai"))
    evidence = _evidence(name, model)
    first, found = timed(jbn.marginals, model, evidence)
    warm = median_seconds(partial(jbn.marginals, model), [evidence] * 5)
    compiled, data = partial(jax.jit(jbn.marginals), model), model.encode(evidence)
    if not all(np.allclose(answer, found[v], atol=1e-5) for v, answer in compiled(data).items()):
        raise SystemExit(f"The jitted answer differs on {name}.")
    return (
        first,
        warm,
        median_seconds(compiled, [data] * 5),
        (model.variables, evidence),
        [np.asarray(found[v]) for v in model.variables],
    )


def _pyagrum(name: str, _: bool) -> Iterator[tuple[str, peers.Engine]]:
    """Its UAI reader has another order of axes, so it gets the factors directly, each scaled so as not to overflow."""
    import pyagrum

    model, field = jbn.read(_file(f"{name}.uai")), pyagrum.MarkovRandomField()
    for v in model.variables:
        field.add(pyagrum.LabelizedVariable(v, v, list(model.states(v))))
    tensors = {}
    for factor in model.factors:
        tensor, values = pyagrum.Tensor(), np.asarray(factor, float)
        for v in reversed(factor.variables):
            tensor.add(field.variable(v))
        tensor.fillWith((values / values.mean()).ravel().tolist())
        scope = frozenset(factor.variables)
        tensors[scope] = tensors[scope] * tensor if scope in tensors else tensor
    for tensor in tensors.values():
        field.addFactor(tensor)

    def answer(engines: list[Any], targets: Sequence[str], evidence: Mapping[str, str]) -> list[np.ndarray]:
        engine = engines.pop()
        engine.makeInference()
        return [engine.posterior(v).toarray() for v in targets]

    # An engine that has answered would only hand back that answer, so each call gets its own, with its tree made.
    for threads in (1, 2):
        engines = [pyagrum.ShaferShenoyMRFInference(field) for _ in range(4)]
        for engine in engines:
            engine.setNumberOfThreads(threads)
            engine.setEvidence(_evidence(name, model))
            engine.junctionTree()
        yield f"Shafer-Shenoy, {threads}", partial(answer, engines)


def _file(name: str) -> Path:
    return reference_files(f"files/uai/{name}")[0]


def _evidence(name: str, model: Any) -> dict[str, str]:
    return labels_of(model, np.asarray(jbn.read_evidence(_file(f"{name}.uai.evid"), model).codes))
