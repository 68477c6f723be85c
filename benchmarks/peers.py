"""pyAgrum's and pgmpy's exact engines behind one call. Each engine is built once and reused for every case."""

import gzip
import logging
import resource
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.networks import network_file

Case = tuple[Sequence[str], Mapping[str, str]]
"""Targets and evidence."""
Engine = Callable[[Sequence[str], Mapping[str, str]], list[np.ndarray]]

TOLERANCE = 1e-4
_MEMORY_LIMIT = 12 * 2**30


def read_pyagrum(name: str) -> Any:
    import pyagrum

    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, f"{name}.bif")
        plain.write_bytes(gzip.decompress(network_file(name).read_bytes()))
        return pyagrum.loadBN(str(plain))


def read_pgmpy(name: str) -> Any:
    warnings.simplefilter("ignore")
    from pgmpy.readwrite import BIFReader

    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    return BIFReader(string=gzip.decompress(network_file(name).read_bytes()).decode()).get_model()


def pyagrum_engines(name: str, every_variable: bool) -> Iterator[tuple[str, Engine]]:
    import pyagrum

    def answer(engine: Any, targets: Sequence[str], evidence: Mapping[str, str]) -> list[np.ndarray]:
        engine.setEvidence(dict(evidence))
        if not every_variable:
            engine.setTargets(set(targets))
        engine.makeInference()
        return [engine.posterior(v).toarray() for v in targets]

    model = read_pyagrum(name)
    kinds = [pyagrum.LazyPropagation, pyagrum.ShaferShenoyInference]
    for kind in kinds if every_variable else [*kinds, pyagrum.VariableElimination]:
        for threads in (1, 2):
            engine = kind(model)
            engine.setNumberOfThreads(threads)
            yield f"{kind.__name__}, {threads}", partial(answer, engine)


def pgmpy_engines(name: str, every_variable: bool) -> Iterator[tuple[str, Engine]]:
    """Its `BeliefPropagation` calibrates anew for each query, so only the orders of elimination compete."""
    model = read_pgmpy(name)
    from pgmpy.inference import VariableElimination

    engine = VariableElimination(model)

    def answer(order: str, targets: Sequence[str], evidence: Mapping[str, str]) -> list[np.ndarray]:
        ask = partial(engine.query, evidence=dict(evidence), elimination_order=order, show_progress=False)
        return [ask([v]).values for v in targets]

    for order in ("greedy", "MinFill"):
        yield order, partial(answer, order)


class Speed(NamedTuple):
    cases_per_second: float
    """NaN if no engine finished a case within its limits."""
    engine: str
    checked: int = 0
    """How many of the first cases that engine has agreed on."""


def fastest(
    engines: Callable[[str, bool], Iterator[tuple[str, Engine]]],
    name: str,
    cases: Sequence[Case],
    expected: Sequence[Sequence[np.ndarray]],
    confirmed: int = 0,
    *,
    seconds: float = 2,
    patience: int = 15,
) -> Speed:
    """Time each engine for about `seconds`, and check every answer. Call it in a process of its own.

    An engine drops out when one case takes more than `patience` seconds or runs out of memory, or when it differs on
    one of the first `confirmed` cases, on which another peer agrees with jbn.
    """

    def give_up(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_LIMIT, _MEMORY_LIMIT))
    speeds = []
    for label, engine in engines(name, len(cases[0][0]) > 1):
        times: list[float] = []
        try:
            for case, right in zip(cases, expected, strict=True):
                signal.setitimer(signal.ITIMER_REAL, patience, 1)  # it repeats, since a callback may swallow it
                start = time.perf_counter()
                found = engine(*case)
                times.append(time.perf_counter() - start)
                signal.setitimer(signal.ITIMER_REAL, 0)
                if not (gap := np.abs(np.concatenate(found) - np.concatenate(right)).max()) <= TOLERANCE:
                    if len(times) > confirmed:
                        raise SystemExit(f"jbn and {label} differ by {gap:.2g} on {name}, given {case[1]}.")
                    print(f"{label} is off by {gap:.2g} on {name}, against jbn and the other peer.", file=sys.stderr)
                    times.clear()
                    break
                if sum(times[1:]) > seconds or times[0] > seconds:
                    break
        except (TimeoutError, MemoryError):
            signal.setitimer(signal.ITIMER_REAL, 0)
            continue
        if warm := times[1:] or times:
            speeds.append(Speed(len(warm) / sum(warm), label, len(times)))
    return max(speeds, default=Speed(float("nan"), "none"))
