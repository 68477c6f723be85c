"""Gibbs sampling on models with deterministic tables: whether it mixes, and whether its standard errors are right."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

import jbn
from benchmarks.measuring import Report, chosen, in_new_process, timed
from benchmarks.networks import network_file, reference_answers, reference_files

_NETWORKS = "pathfinder", "pigs", "munin", "munin1", "link", "water", "mildew", "diabetes"
_PROBLEMS = "linkage_11", "linkage_12", "linkage_14", "linkage_18", "linkage_23"
_SMALL_BUDGETS = {"pigs": 2**14, "link": 2**20, "munin": 2**20}
"""These leave a core in the last case, in which every leaf is observed."""
_SAMPLES = 20_000


def measure(report: Report, only: Sequence[str] | None) -> None:
    header = "Model", "Runs that are ok", "Least ess", "RMS of z", "Covered", "Largest error", "Longest run, s"
    report.table(f"Gibbs sampling, {_SAMPLES:,} samples", *header)
    rows: list[tuple[str, int | None]] = [(name, None) for name in chosen([*_NETWORKS, *_PROBLEMS], only)]
    rows += [(name, _SMALL_BUDGETS[name]) for name in chosen([*_SMALL_BUDGETS], only)]
    for name, budget in rows:
        label = name if budget is None else f"{name}, block_budget=2**{budget.bit_length() - 1}"
        if not (runs := in_new_process(_runs, name, budget)):
            print(f"\n{label} is skipped: set JBN_SHARED, since there are no reference answers.")
            continue
        ok, ess, scores, errors, seconds = zip(*runs, strict=True)
        z = np.concatenate(scores)
        covered, spread = float((abs(z) <= 1.96).mean()), float(np.sqrt((z**2).mean()))
        report.row(label, f"{sum(ok)} of {len(ok)}", min(ess), spread, covered, max(errors), max(seconds))
        if budget is None:
            report.at_least(f"Share of Gibbs runs that are ok on {name}", sum(ok) / len(ok), 1)
        if all(ok):
            report.at_least(f"Marginals covered by Gibbs sampling on {label}", covered, 0.9)


def _runs(name: str, budget: int | None) -> list[tuple[bool, int, np.ndarray, float, float]]:
    """Each with `ok`, `ess`, errors over standard errors for marginals from 0.01 to 0.99, the largest error, time."""
    warnings.simplefilter("ignore", jbn.AccuracyWarning)
    runs, cases = [], [*_cases(name)]
    for seed, (model, evidence, exact) in enumerate(cases if budget is None else cases[-1:]):
        seconds, found = timed(_estimate, seed, model, evidence, budget)
        right, estimates, errors = (
            np.concatenate([x[v] for v in exact]) for x in (exact, found, found.standard_errors)
        )
        gaps, uncertain = estimates - right, abs(right - 0.5) < 0.49
        runs.append((bool(found.ok), int(found.ess), gaps[uncertain] / errors[uncertain], abs(gaps).max(), seconds))
    return runs


def _estimate(seed: int, model: Any, evidence: Any, budget: int | None) -> Any:
    key = jax.random.key(seed)
    return jbn.estimate(key, model, evidence, _SAMPLES, method="gibbs", block_budget=budget, progress=False)


def _cases(name: str) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """The model, some evidence, and the exact marginals."""
    if name in _NETWORKS and (answers := reference_answers(name)):
        net = jbn.read(network_file(name))
        yield from ((net, case["evidence"], case["marginals"]) for case in answers)
    for path in reference_files(f"corpus/uai/{name}.uai") if name in _PROBLEMS else ():
        model, numbers = jbn.read(path), iter(path.with_suffix(".uai.MAR").read_text().split()[2:])
        published = ([float(next(numbers)) for _ in range(int(size))] for size in numbers)
        evidence = jbn.read_evidence(path.with_suffix(".uai.evid"), model)
        yield model, evidence, dict(zip(model.variables, published, strict=True))
