"""Population annealing: particles go from the uniform distribution to the model's, by reweighting and Gibbs sweeps.

It does well where mini-buckets do worst, on dense models with strong couplings, and it misses other modes than they do.
"""

import numpy as np

from jbn._arrays import Host
from jbn._engine import LOG_ZERO
from jbn._progress import progress
from jbn.approximate._factors import Factors
from jbn.approximate._steps import Located, Population, Step, blank_states, particle_bytes, resampled

_MAX_VARIABLES, _MAX_UPDATES, _MAX_SWEEPS = 600, 60_000, 400
_USUAL_SWEEPS, _MAX_WORK = 100, 4 * 10**9
_TOO_FEW, _LEAST_PARTICLES, _MOST_PARTICLES = 16, 128, 1024
_SPREAD = 0.2
"""The standard deviation that one step gives the log weights."""
_PENALTY = 10
"""Until the last step, the log of a zero counts as so far below the least of the others."""


def anneal(
    factors: Factors, barren: list[Step], generator: np.random.Generator, islands: int, budget: int
) -> list[Population] | None:
    """Independent populations, or None if the model is too large.

    One more population sets the temperatures and is then dropped, so that the others' estimates are unbiased.
    """
    layout, logs = factors.layout, factors.logs[: factors.layout.starts[factors.layout.num_weighed]]
    around: dict[int, list[Located]] = {}
    for scope, start in zip(layout.scopes[: layout.num_weighed], layout.starts, strict=False):
        for v in scope:
            around.setdefault(v, []).append((scope, start))
    if not 0 < len(around) <= _MAX_VARIABLES:
        return None
    soft = np.where(logs > LOG_ZERO, logs, logs.min(where=logs > LOG_ZERO, initial=0) - _PENALTY)
    steps = [Step.of(v, soft, layout.sizes, tensors) for v, tensors in around.items()]
    if (most := _MAX_WORK // (_USUAL_SWEEPS * islands * sum(step.work for step in steps))) < _TOO_FEW:
        return None
    fitting = budget // (islands * particle_bytes(steps, layout.sizes))
    count = min(max(fitting, _LEAST_PARTICLES), _MOST_PARTICLES, most)

    states = blank_states(layout.sizes, (islands + 1) * count)
    energies = soft[layout.starts[: layout.num_weighed]].sum() + _sweep(steps, states, 0, generator)
    log_totals = np.full(islands + 1, np.log([layout.sizes[v] for v in around]).sum())
    beta, sweeps = 0.0, min(_MAX_UPDATES // len(steps), _MAX_SWEEPS)
    with progress("Annealing", sweeps) as advance:
        for remaining in range(sweeps, 0, -1):
            spread = float(energies[:count].std())
            # At most doubling keeps a population that has frozen into one state from ending the run.
            change = min(_SPREAD / max(spread, _SPREAD), beta or 1, 1 - beta) if remaining > 1 else 1 - beta
            gains = change * energies.reshape(-1, count)
            weights = np.exp(gains - (peaks := gains.max(1))[:, None])
            log_totals += peaks + np.log(weights.mean(1))
            chosen = np.concatenate([i * count + resampled(own, generator) for i, own in enumerate(weights)])
            is_last, beta, states = change == 1 - beta, beta + change, states.take(chosen, 1)
            energies = energies[chosen] + _sweep(steps, states, beta, generator)
            advance(1)
            if is_last:
                break

    log_weights = np.repeat(log_totals - np.log(count), count)
    for step in steps:
        log_weights[_at(step._replace(logs=logs).read(states)[0], states[step.variable]) < LOG_ZERO / 2] = -np.inf
    for step in barren:
        step.draw(states, step.read(states)[0], generator)
    return [*map(Population, np.split(states, islands + 1, 1), np.split(log_weights, islands + 1))][1:]


def _sweep(steps: list[Step], states: Host, beta: float, generator: np.random.Generator) -> Host:
    """Redraw each variable given the others. Return the change in each particle's log weight."""
    change = np.zeros(states.shape[1])
    for step in steps:
        scores = step.read(states)[0]
        change -= _at(scores, states[step.variable])
        step.draw(states, beta * scores, generator)
        change += _at(scores, states[step.variable])
    return change


def _at(scores: Host, states: Host) -> Host:
    return np.take_along_axis(scores, states[None], 0).ravel()
