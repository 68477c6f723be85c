"""Going down a mini-bucket tree with many partial states at once: sequential Monte Carlo, and beam search.

The variables are set in the reverse order of elimination. A partial state is worth the bound on all that completes it,
which the messages give. Setting one more variable never raises that, and at the end it is the state's true weight.
"""

import numpy as np

from jbn._arrays import Host
from jbn._engine import LOG_ZERO
from jbn._runtime import check_cancelled
from jbn.approximate._factors import Factors
from jbn.approximate._relaxation import Relaxation
from jbn.approximate._steps import Population, Step, blank_states, particle_bytes, resampled

_RESAMPLE_BELOW = 0.5
"""The share of the particles that their effective number may fall to."""
_LEAST_WIDTH, _MOST_WIDTH, _SEARCH_WORK = 16, 2**14, 2 * 10**8


class Descent:
    def __init__(self, factors: Factors, relaxed: Relaxation, workspace: Host) -> None:
        layout, (tree, sizes, messages, _), starts = factors.layout, relaxed.plan, relaxed.starts
        self.bound, self.sizes = float(workspace[relaxed.ties.blocks.root]), sizes
        self.steps: list[Step] = []
        for v, made in reversed(messages.items()):
            operands = [t for message in made for t in tree.pairs[message - tree.num_leaves] if t]
            tensors, split = ([(tree.scopes[t], starts[t]) for t in ts] for ts in (operands, made * (len(made) > 1)))
            self.steps.append(Step.of(v, workspace, sizes, tensors, split))
        tables = zip(layout.scopes[layout.num_weighed :], layout.starts[layout.num_weighed :], strict=False)
        self.barren = [Step.of(scope[-1], factors.logs, sizes, [(scope, start)]) for scope, start in tables]
        self.work = sum(step.work for step in self.steps + self.barren) + 1
        self.particle_bytes = particle_bytes(self.steps + self.barren, sizes)

    def sample(self, generator: np.random.Generator, count: int) -> Population:
        """Draw each variable in proportion to the worth of its states, and resample when the weights spread."""
        states, log_weights = blank_states(self.sizes, count), np.zeros(count)
        log_scale, done = self.bound - np.log(count), []
        for step in self.steps + self.barren:
            check_cancelled()
            scores, bound = step.read(states)
            peaks, totals = step.draw(states, scores, generator)
            done.append(step.variable)
            if bound is None:
                continue
            log_weights += np.where(peaks > LOG_ZERO / 2, peaks + np.log(totals) - bound, -np.inf)
            if (peak := log_weights.max()) == -np.inf:
                break
            weights = np.exp(log_weights - peak)
            if weights.sum() ** 2 < _RESAMPLE_BELOW * count * (weights @ weights):
                states[done] = states[done].take(resampled(weights, generator), 1)
                log_scale, log_weights = log_scale + peak + np.log(weights.mean()), np.zeros(count)
        return Population(states, log_weights + log_scale)

    def search(self, budget: int, count: int, num_maximized: int | None = None) -> tuple[Host, float]:
        """Set the maximised variables, or all of a tree of sums, keeping the partial states of most worth.

        Return the `count` best, as `[variables, count]`, and an upper bound on the worth of any.
        """
        fitting = min(budget // (2 * self.particle_bytes), _SEARCH_WORK // self.work)
        steps, width = self.steps[:num_maximized], int(np.clip(fitting, _LEAST_WIDTH, _MOST_WIDTH))
        eliminated = np.logaddexp.reduce if num_maximized is None else np.maximum.reduce
        last_use = np.full(len(self.sizes), -1)
        for number, step in enumerate(steps):
            last_use[step.context] = number
        states, worth, dropped = blank_states(self.sizes, width), np.array([self.bound]), LOG_ZERO
        trail, is_set = [], np.zeros(len(self.sizes), bool)
        for number, step in enumerate(steps):
            scores, bound = step.read(states[:, : len(worth)])
            options = (worth + (scores - (eliminated(scores) if bound is None else bound))).ravel()
            kept = np.flatnonzero(options > LOG_ZERO / 2)
            if len(kept) > width:
                ranked = kept[np.argpartition(-options[kept], width)]
                kept, dropped = ranked[:width], max(dropped, options[ranked[width]])
            (own, parents), worth = np.divmod(kept, len(worth)), options[kept]
            needed = np.flatnonzero(is_set & (last_use > number))
            states[needed, : len(kept)] = states[needed].take(parents, 1)
            states[step.variable, : len(kept)], is_set[step.variable] = own, True
            trail.append((step.variable, own.astype(states.dtype), parents.astype(np.int32)))
        chosen = np.argsort(-worth, kind="stable")[:count]
        best = np.zeros((len(self.sizes), len(chosen)), int)
        for v, own, parents in reversed(trail):
            best[v], chosen = own[chosen], parents[chosen]
        return best, float(worth.max(initial=dropped))
