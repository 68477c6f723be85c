"""The continuous variables given paths of the discrete ones: a Kalman filter along each path, and a pass back."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jbn._gaussian import covariance_of
from jbn._model.data import Cases
from jbn.dynamic._kalman import Normal
from jbn.dynamic._scan import scan_steps
from jbn.dynamic._square_root import Backward, carry_over, moved_covariances, moved_means
from jbn.dynamic._switching.system import Codes, Stage, System, joined, kept, with_other_keys


def _forward(stages: list[Stage], codes: list[Codes]) -> tuple[Normal, list[Backward], jax.Array]:
    """The last belief, each stage's regressions, and the log densities `[steps, paths]` of the continuous evidence.

    If there is no discrete variable, all paths share one filter.
    """

    def step(system: System, before: Normal, inputs: Any) -> Any:
        row, active, own = inputs
        joint, logs, _ = system.observed(own, before, row)
        mean, spread, backward = carry_over(joint, system.carried)
        after = Normal(mean, spread)
        return after if system is stages[0].system else kept(active, after, before), (backward, logs * active)

    paths = max((x.shape[1] for x in jax.tree.leaves(codes)), default=1)
    belief, regressions, densities = stages[0].system.start(paths)[1], [], []
    for (system, rows, active, _), own in zip(stages, codes, strict=True):
        belief, (backward, logs) = scan_steps(partial(step, system), belief, (rows, active, own))
        regressions.append(backward)
        densities.append(logs)
    return belief, regressions, joined(densities)


def smoothed(
    stages: list[Stage], codes: list[Codes], read: Callable[[System, Cases, Codes, jax.Array, jax.Array], Any]
) -> list[Any]:
    """For each stage, what `read` keeps of each step's evidence, codes, and joints' means and covariances."""

    def step(system: System, later: Normal, inputs: Any) -> Any:
        (row, active, own, backward), past = inputs, system.past
        means, covariances = (
            moved_means(backward, system.carried, later.mean),
            moved_covariances(backward, later.spread),
        )
        earlier = Normal(means[:, :past], covariances[:, :past, :past])
        reading = read(system, row, own, means, covariances)
        return earlier if system is stages[0].system else kept(active, earlier, later), reading

    last, regressions, _ = _forward(stages, codes)
    later, readings = Normal(last.mean, covariance_of(last.spread)), []
    for (system, rows, active, _), own, backward in reversed([*zip(stages, codes, regressions, strict=True)]):
        later, reading = scan_steps(partial(step, system), later, (rows, active, own, backward), reverse=True)
        readings.append(reading)
    return readings[::-1]


def drawn_values(key: jax.Array, stages: list[Stage], codes: list[Codes], count: int) -> tuple[jax.Array, jax.Array]:
    """Draw `[steps, paths, continuous variables]` by backward sampling. Also return the densities of `_forward`."""

    def noise(key: jax.Array, root: jax.Array) -> jax.Array:
        return (root * jax.random.normal(key, (count, 1, root.shape[-1]))).sum(-1)

    def step(system: System, later: jax.Array, inputs: Any) -> Any:
        (active, key, backward), past = inputs, system.past
        values = moved_means(backward, system.carried, later) + noise(key, backward.root)
        earlier, own = values[:, :past], values[:, past + np.argsort(system.columns[past:]).astype(int)]
        return earlier if system is stages[0].system else kept(active, earlier, later), own

    last, regressions, densities = _forward(stages, codes)
    later, parts = last.mean + noise(key, last.spread), []
    for (system, _, active, keys), backward in reversed([*zip(with_other_keys(stages, 2), regressions, strict=True)]):
        later, values = scan_steps(partial(step, system), later, (active, keys, backward), reverse=True)
        parts.append(values)
    return joined(parts[::-1]), densities
