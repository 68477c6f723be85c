"""Going down a mini-bucket tree with many partial states at once: sequential Monte Carlo, and beam search.

The variables are set in the reverse order of elimination. A partial state is worth the bound on all that completes it,
which the messages give. Setting one more variable never raises that, and at the end it is the state's true weight.
"""

from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._engine import LOG_ZERO, strides_of
from jbn._engine.plan import Scope
from jbn._runtime import check_cancelled
from jbn.approximate._factors import Factors
from jbn.approximate._relaxation import Relaxation

_RESAMPLE_BELOW = 0.5
"""The share of the particles that their effective number may fall to."""


class _Step(NamedTuple):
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

    def read(self, states: Host) -> tuple[Host, Host | None]:
        """The log weight of each state of the variable, `[states, particles]`, and the bound that stood for them."""
        offsets = (self.strides @ states[self.context].astype(np.float64)).astype(np.intp)
        count = len(self.starts)
        scores = self.logs.take(offsets[:count, None] + self.starts, mode="clip").sum(0)
        if count == len(offsets):
            return scores, None
        return scores, self.logs.take(offsets[count:] + self.message_starts, mode="clip").sum(0)


class Population(NamedTuple):
    states: Host
    """`[variables, particles]`."""
    log_weights: Host
    """Their exponentials add up to an unbiased estimate of the total."""


class Descent:
    def __init__(self, factors: Factors, relaxed: Relaxation, workspace: Host) -> None:
        layout, (tree, sizes, messages, _), starts = factors.layout, relaxed.plan, relaxed.starts
        self.bound = float(workspace[relaxed.ties.blocks.root])
        self.sizes, self._dtype = sizes, np.min_scalar_type(max(sizes))

        def step(v: int, logs: Host, tensors: list[tuple[Scope, int]], made: list[tuple[Scope, int]]) -> _Step:
            held = [strides_of(scope, sizes) for scope, _ in tensors + made]
            columns = {u: i for i, u in enumerate({u for strides in held for u in strides} - {v})}
            matrix = np.zeros((len(held), len(columns) + 1))
            for row, strides in zip(matrix, held, strict=True):
                row[[columns.get(u, -1) for u in strides]] = [*strides.values()]
            first, count = np.array([start for _, start in tensors + made])[:, None], len(tensors)
            own = first[:count] + matrix[:count, -1:].astype(np.intp) * np.arange(sizes[v])
            return _Step(v, logs, np.array([*columns], np.intp), matrix[:, :-1].copy(), own[..., None], first[count:])

        self.steps = []
        for v, made in reversed(messages.items()):
            operands = [t for message in made for t in tree.pairs[message - tree.num_leaves] if t]
            located = ([(tree.scopes[t], starts[t]) for t in group] for group in (operands, made * (len(made) > 1)))
            self.steps.append(step(v, workspace, *located))
        for barren in range(layout.num_weighed, len(layout.scopes)):
            scope = layout.scopes[barren]
            self.steps.append(step(scope[-1], factors.logs, [(scope, layout.starts[barren])], []))

    @property
    def work(self) -> int:
        """About how many entries one particle reads or computes."""
        return sum(step.starts.size + 3 * step.starts.shape[1] + step.strides.size // 4 + 2 for step in self.steps)

    @property
    def particle_bytes(self) -> int:
        widest = max((2 * step.starts.size + len(step.context) for step in self.steps), default=0)
        return 3 * len(self.sizes) * self._dtype.itemsize + 8 * (widest + 16)

    def sample(self, generator: np.random.Generator, count: int) -> Population:
        """Draw each variable in proportion to the worth of its states, and resample when the weights spread."""
        states, log_weights = np.zeros((len(self.sizes), count), self._dtype), np.zeros(count)
        log_scale, done = self.bound - np.log(count), []
        for step in self.steps:
            check_cancelled()
            scores, bound = step.read(states)
            peaks = scores.max(0)
            chances = np.exp(scores - peaks)
            for state in range(1, len(chances)):
                chances[state] += chances[state - 1]
            states[step.variable] = (chances[:-1] <= generator.random(count) * chances[-1]).sum(0, self._dtype)
            done.append(step.variable)
            if bound is None:
                continue
            log_weights += np.where(peaks > LOG_ZERO / 2, peaks + np.log(chances[-1]) - bound, -np.inf)
            if (peak := log_weights.max()) == -np.inf:
                break
            weights = np.exp(log_weights - peak)
            if weights.sum() ** 2 < _RESAMPLE_BELOW * count * (weights @ weights):
                totals = np.cumsum(weights)
                points = (np.arange(count) + generator.random()) * (totals[-1] / count)
                chosen = np.searchsorted(totals, np.minimum(points, np.nextafter(totals[-1], 0)), side="right")
                states[done] = states[done].take(chosen, 1)
                log_scale, log_weights = log_scale + peak + np.log(totals[-1] / count), np.zeros(count)
        return Population(states, log_weights + log_scale)

    def search(self, depth: int, width: int, count: int) -> tuple[Host, float]:
        """Set the first `depth` variables, keeping the `width` partial states of most worth.

        Return the `count` best, as `[variables, count]`, and an upper bound on the worth of any.
        """
        last_use = np.full(len(self.sizes), -1)
        for number, step in enumerate(self.steps[:depth]):
            last_use[step.context] = number
        states, worth, dropped = np.zeros((len(self.sizes), width), self._dtype), np.array([self.bound]), LOG_ZERO
        trail, is_set = [], np.zeros(len(self.sizes), bool)
        for number, step in enumerate(self.steps[:depth]):
            scores, bound = step.read(states[:, : len(worth)])
            options = (worth + (scores - (scores.max(0) if bound is None else bound))).ravel()
            kept = np.flatnonzero(options > LOG_ZERO / 2)
            if len(kept) > width:
                ranked = kept[np.argpartition(-options[kept], width)]
                kept, dropped = ranked[:width], max(dropped, options[ranked[width]])
            (own, parents), worth = np.divmod(kept, len(worth)), options[kept]
            needed = np.flatnonzero(is_set & (last_use > number))
            states[needed, : len(kept)] = states[needed].take(parents, 1)
            states[step.variable, : len(kept)], is_set[step.variable] = own, True
            trail.append((step.variable, own.astype(self._dtype), parents.astype(np.int32)))
        chosen = np.argsort(-worth, kind="stable")[:count]
        best = np.zeros((len(self.sizes), len(chosen)), int)
        for v, own, parents in reversed(trail):
            best[v], chosen = own[chosen], parents[chosen]
        return best, float(worth.max(initial=dropped))
