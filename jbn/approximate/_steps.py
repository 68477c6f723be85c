"""Reading, for many particles at once, the tensors that hold one variable, and drawing its state."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from jbn._arrays import Host
from jbn._engine import strides_of
from jbn._engine.plan import Scope

Located: TypeAlias = tuple[Scope, int]
"""A tensor's scope, and where it starts in a flat array."""


class Population(NamedTuple):
    states: Host
    """`[variables, particles]`."""
    log_weights: Host
    """Their exponentials add up to an unbiased estimate of the total."""


class Step(NamedTuple):
    """The tensors that hold a variable, and then the messages that its bucket made of them, if it is split."""

    variable: int
    logs: Host
    context: Host
    """The other variables of those tensors, which are set before."""
    strides: Host
    """`[tensors, context]`, as floats, for a product in BLAS."""
    starts: Host
    """`[tensors that hold the variable, its states, 1]`."""
    message_starts: Host

    @staticmethod
    def of(v: int, logs: Host, sizes: Sequence[int], tensors: list[Located], made: Sequence[Located] = ()) -> "Step":
        scopes, starts = zip(*tensors, *made, strict=True)
        held = [strides_of(scope, sizes) for scope in scopes]
        columns = {u: i for i, u in enumerate({u for scope in scopes for u in scope} - {v})}
        matrix = np.zeros((len(held), len(columns) + 1))
        for row, strides in zip(matrix, held, strict=True):
            row[[columns.get(u, -1) for u in strides]] = [*strides.values()]
        first, count = np.array(starts)[:, None], len(tensors)
        own = first[:count] + matrix[:count, -1:].astype(np.intp) * np.arange(sizes[v])
        return Step(v, logs, np.array([*columns], np.intp), matrix[:, :-1].copy(), own[..., None], first[count:])

    @property
    def work(self) -> int:
        """About how many entries one particle reads or computes."""
        return int(self.starts.size + 3 * self.starts.shape[1] + self.strides.size // 4 + 2)

    def read(self, states: Host) -> tuple[Host, Host | None]:
        """The log weight of each state of the variable, `[states, particles]`, and the bound that stood for them."""
        offsets = (self.strides @ states[self.context].astype(np.float64)).astype(np.intp)
        count = len(self.starts)
        scores = self.logs.take(offsets[:count, None] + self.starts, mode="clip").sum(0)
        if count == len(offsets):
            return scores, None
        return scores, self.logs.take(offsets[count:] + self.message_starts, mode="clip").sum(0)

    def draw(self, states: Host, scores: Host, generator: np.random.Generator) -> tuple[Host, Host]:
        """Set the variable in `states`. Return each particle's largest score, and its total weight beside that."""
        peaks = scores.max(0)
        chances = np.exp(scores - peaks)
        for state in range(1, len(chances)):
            chances[state] += chances[state - 1]
        states[self.variable] = (chances[:-1] <= generator.random(len(peaks)) * chances[-1]).sum(0, states.dtype)
        return peaks, chances[-1]


def blank_states(sizes: Sequence[int], count: int) -> Host:
    return np.zeros((len(sizes), count), np.min_scalar_type(max(sizes)))


def particle_bytes(steps: Sequence[Step], sizes: Sequence[int]) -> int:
    widest = max((2 * step.starts.size + len(step.context) for step in steps), default=0)
    return 3 * blank_states(sizes, 1).nbytes + 8 * (widest + 16)


def resampled(weights: Host, generator: np.random.Generator) -> Host:
    """Systematic resampling: the particle that takes each place."""
    totals = np.cumsum(weights)
    points = (np.arange(len(weights)) + generator.random()) * (totals[-1] / len(weights))
    chosen: Host = np.searchsorted(totals, np.minimum(points, np.nextafter(totals[-1], 0)), side="right")
    return chosen
