"""The speed of pyAgrum's and pgmpy's samplers, with their set-up left out. Call each in a process of its own."""

import math
import time
from collections.abc import Callable, Mapping

from benchmarks.peers import read_pgmpy, read_pyagrum

_SECONDS = 2


def _rate(work: Callable[[int], float]) -> float:
    """Double the work until it takes long enough, and return the best rate. `work` returns how much it did."""
    count, best, seconds = 1_000, 0.0, 0.0
    while seconds < _SECONDS:
        start = time.perf_counter()
        done = work(count)
        seconds = time.perf_counter() - start
        count, best = 2 * count, max(best, done / seconds)
    return best


def pyagrum_speed(name: str, method: str, evidence: Mapping[str, str]) -> float:
    import pyagrum

    model = read_pyagrum(name)
    if method in ("sample", "rejection"):
        # Its generator rejects by drawing forward, so a rejected proposal costs no less than a sample does. It is
        # timed without evidence, since it does not say how many proposals it made.
        generator = pyagrum.BNDatabaseGenerator(model)
        return _rate(lambda count: (generator.drawSamples(count), count)[1])

    def run(count: int) -> float:
        engine = (pyagrum.GibbsSampling if method == "gibbs" else pyagrum.WeightedSampling)(model)
        engine.setEvidence(dict(evidence))
        engine.setEpsilon(1e-300)
        engine.setMinEpsilonRate(1e-300)
        engine.setMaxTime(_SECONDS)
        engine.setMaxIter(count)
        if method == "gibbs":
            engine.setBurnIn(0)
            engine.setNbrDrawnVar(model.size())
        engine.makeInference()
        return engine.nbrIterations() * (engine.nbrDrawnVar() if method == "gibbs" else 1)

    return _rate(run)


def pgmpy_speed(name: str, method: str, evidence: Mapping[str, str]) -> float:
    if method == "gibbs":  # it tabulates each variable given all others, which no network here allows
        return math.nan
    model = read_pgmpy(name)
    from pgmpy.factors.discrete import State
    from pgmpy.sampling import BayesianModelSampling

    sampler, states = BayesianModelSampling(model), [State(*pair) for pair in evidence.items()]
    if method == "weighting":
        return _rate(lambda count: len(sampler.likelihood_weighted_sample(states, count, show_progress=False)))
    # Its rejection sampler filters forward samples, so this is the ceiling on its proposals.
    return _rate(lambda count: len(sampler.forward_sample(count, show_progress=False)))


PEERS = pyagrum_speed, pgmpy_speed
