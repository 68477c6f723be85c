"""The 99.9% quantile from `approximate.marginals`, against closed forms and an independent Fourier transform."""

from collections.abc import Sequence

import jax

import jbn
from benchmarks.measuring import Report, in_new_process, timed
from benchmarks.tail_models import CASES

_LEVEL = 0.999


def quantiles(report: Report, only: Sequence[str] | None) -> None:
    if only:
        return
    header = "Model", "Quantile", "Error, %", "Reported error, %", "Method", "Seconds"
    report.table("The 99.9% quantile, in the first call of a new process", *header)
    errors, times = [], []
    for name in CASES:
        right, error, reported, method, seconds = in_new_process(_measure, name)
        report.row(name, right, error, reported, method, seconds)
        errors.append(error)
        times.append(seconds)
    report.at_most("Largest error of the 99.9% quantile, %", max(errors), 2)
    report.at_most("Most seconds for the 99.9% quantile", max(times), 10)


def _measure(name: str) -> tuple[float, float, float, str, float]:
    case = CASES[name]()
    net = jbn.network(case.nodes)
    seconds, posterior = timed(lambda: jbn.approximate.marginals(jax.random.key(0), net, case.evidence))
    right, reported = float(case.quantile(_LEVEL)), float(posterior.standard_errors["Y"].quantile(_LEVEL))
    error = abs(float(posterior["Y"].quantile(_LEVEL)) - right)
    return right, 100 * error / abs(right), 100 * reported / abs(right), posterior.method, seconds
