"""The upward and downward passes over the causes of a two-layer network."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce

import numpy as np

from jbn._arrays import Host
from jbn._exact.routes.two_layer.layers import OFF, ON, Finding, in_turn
from jbn._exact.routes.two_layer.schedule import Step
from jbn._exact.routes.two_layer.states import Blocks, Numbers
from jbn._runtime import check_cancelled

_WORKING_STATES = 7
"""The state, its adjoint, and the temporaries of a step whose cause has two states."""

_KEPT_STATES, _MIN_KEPT = 16, 2**24
"""Beyond so many of the largest states, and so many entries, fresh memory costs as much as making a state again."""


def least_bytes(steps: Sequence[Step], priors: Host, downward: bool) -> int:
    """The memory of a sweep that keeps no more checkpoints than it has to."""
    sizes, states = [1, *(step.size for step in steps)], (priors > -np.inf).sum(1).tolist()
    checkpoints = 1 + (sum(sizes) // max(sizes)).bit_length() if downward else 0
    terms = [
        (states[step.cause] - 2) * _term_size(step)
        for step in steps
        if step.cause is not None and states[step.cause] > 2
    ]
    return 8 * (max(sizes) * (_WORKING_STATES + checkpoints) + max(terms, default=0))


def _term_size(step: Step) -> int:
    """The entries held for each state of a cause: two blocks, and a whole state if the step takes two passes."""
    blocks = Blocks(step.axes, len(step.before))
    return (2 << blocks.width) + step.size * (not set(blocks.cut).isdisjoint(step.axes))


class Sweep:
    """The causes that have a step are those with several findings. Each other is summed into its finding's start."""

    def __init__(
        self,
        priors: Host,
        findings: Sequence[Finding],
        steps: Sequence[Step],
        numbers: Numbers,
        advance: Callable[[float], None],
    ) -> None:
        self._priors, self._findings, self._steps = priors, findings, steps
        self._numbers, self._advance = numbers, advance
        self._scratch: dict[int, Host] = {}
        self._used: list[Host] = []
        self._links = [dict(zip(f.causes.tolist(), f.effects, strict=True)) for f in findings]
        is_shared = np.zeros(len(priors), bool)
        is_shared[[step.cause for step in steps if step.cause is not None]] = True
        self._private = [f.only(~is_shared[f.causes]) for f in findings]
        self._mean_effects = [np.logaddexp.reduce(priors[f.causes, :, None] + f.effects, 1) for f in self._private]
        self._starts = [in_turn(f.start, mean) for f, mean in zip(findings, self._mean_effects, strict=True)]

    def total(self) -> float:
        """The log-probability of the findings' evidence."""
        return self._numbers.log_dot(self._upward(self._steps, self._one()), self._one())

    def last_finding(self) -> Host:
        """The log-probability that the last finding to close is off, and on, with the evidence on the others."""
        state = self._upward(self._steps[:-1], self._one())
        return np.array([self._numbers.log_dot(entry, self._one()) for entry in state[:, None]])

    def likelihoods(self, spare_bytes: int) -> Host:
        """The log-probability of the findings' evidence given each possible state of each cause."""
        found = np.full(self._priors.shape, np.nan)
        spare = min(spare_bytes // 8, max([_MIN_KEPT, *(_KEPT_STATES * step.size for step in self._steps)]))
        adjoint = self._downward(self._steps, self._one(), self._one(), spare, found)
        return np.where(np.isnan(found), self._numbers.log_dot(adjoint, self._one()), found)

    def _one(self) -> Host:
        return self._numbers.lift(np.zeros(1))

    def _upward(self, steps: Sequence[Step], state: Host) -> Host:
        """The state after some steps. That which was given is left as it is."""
        given = state
        for step in steps:
            check_cancelled()
            if step.cause is not None:
                state = self._fire(step, state, self._empty_like(state) if state is given else state)
            elif (f := step.findings[0]) in step.before:
                state = self._summed(state, 0, self._findings[f].likelihood)
            else:
                state = self._spread(state, step.axes[0], self._starts[f][-1])
            self._advance(step.size)
        return state

    def _downward(self, steps: Sequence[Step], state: Host, adjoint: Host, spare: int, found: Host) -> Host:
        """From the state before some steps and the adjoint after them, the adjoint before them.

        If their states take over `spare` entries, only the middle one is kept, and each half is made again in turn.
        """
        ends = list(itertools.accumulate(step.size for step in steps))
        if len(steps) > 1 and ends[-2] > spare:
            middle = max(bisect.bisect(ends, ends[-1] // 2), 1)
            adjoint = self._downward(steps[middle:], self._upward(steps[:middle], state), adjoint, spare, found)
            return self._downward(steps[:middle], state, adjoint, spare, found)
        states = [state]
        for step in steps[:-1]:
            states.append(self._upward([step], states[-1]))
        for step in reversed(steps):
            state, f = states.pop(), step.findings[0]
            if step.cause is not None:
                found[step.cause] = self._fire_back(step, state, adjoint)
                self._used += [state] if states else []
            elif f in step.before:
                adjoint = self._spread(adjoint, 0, self._findings[f].likelihood)
            else:
                given = [self._numbers.log_dot(state, half.ravel()) for half in _halves(adjoint, step.axes[0])]
                found[self._private[f].causes] = self._of_private(f, given)
                adjoint = self._summed(adjoint, step.axes[0], self._starts[f][-1])
            self._advance(step.size)
        return adjoint

    def _empty_like(self, state: Host) -> Host:
        """One that the downward pass is done with, if there is any: fresh memory costs as much as a step."""
        self._used = [used for used in self._used if len(used) == len(state)]
        return self._used.pop() if self._used else np.empty_like(state)

    def _spread(self, state: Host, axis: int, logs: Host) -> Host:
        """The product of a state with a vector along a new axis."""
        wider = np.empty(2 * len(state))
        for half, weight in zip(_halves(wider, axis), self._numbers.lift(logs), strict=True):
            self._numbers.multiply(state.reshape(half.shape), weight, out=half)
        return wider

    def _summed(self, state: Host, axis: int, logs: Host) -> Host:
        """The transpose of `_spread`."""
        return self._mixed(self._numbers.lift(logs), _halves(state, axis)).ravel()

    def _mixed(self, weights: Iterable[float], terms: Iterable[Host]) -> Host:
        mixture: Host = reduce(self._numbers.add, map(self._numbers.multiply, weights, terms))
        return mixture

    def _fire(self, step: Step, state: Host, out: Host) -> Host:
        """Sum a cause out. In each of its states it may turn each of its findings on."""
        blocks, (_, weights) = Blocks(step.axes, len(step.before)), self._chances(step)
        for terms, result in zip(self._terms(step, blocks, state, backwards=False), blocks.of(out), strict=True):
            result[...] = self._mixed(weights, terms).reshape(result.shape)
        return out

    def _fire_back(self, step: Step, state: Host, adjoint: Host) -> Host:
        """Take the adjoint back past a cause, in place. Return the log-likelihood of each of the cause's states."""
        blocks, (possible, weights) = Blocks(step.axes, len(step.before)), self._chances(step)
        logs, each = np.full(len(possible), -np.inf), self._terms(step, blocks, adjoint, backwards=True)
        for terms, block, result in zip(each, blocks.of(state), blocks.of(adjoint), strict=True):
            flat = block.ravel()
            logs[possible] = np.logaddexp(logs[possible], [self._numbers.log_dot(flat, term) for term in terms])
            result[...] = self._mixed(weights, terms).reshape(result.shape)
        return logs

    def _chances(self, step: Step) -> tuple[Host, Host]:
        """Which states of a step's cause are possible, and the chances of those."""
        prior = self._priors[step.cause]
        return prior > -np.inf, self._numbers.lift(prior[prior > -np.inf])

    def _terms(self, step: Step, blocks: Blocks, state: Host, backwards: bool) -> Iterator[list[Host]]:
        """For each block of a state, what each possible state of the step's cause makes of it."""
        effects, sources, operators = np.array([self._links[f][step.cause] for f in step.findings]), [], []
        for cause_state in np.flatnonzero(self._chances(step)[0]).tolist():
            acts = np.flatnonzero(effects[:, cause_state, ON] > -np.inf)
            logs = np.full((len(acts), 2, 2), -np.inf)
            logs[:, :, OFF], logs[:, ON, ON] = effects[acts, cause_state], 0
            matrices = dict(zip([step.axes[i] for i in acts], logs.swapaxes(1, 2) if backwards else logs, strict=True))
            across = {axis: matrices.pop(axis) for axis in blocks.cut if axis in matrices}
            sources.append(self._applied(across, state, cause_state) if across else state)
            operators.append(self._operator(blocks, matrices))
        if all(source is state for source in sources):
            return ([apply(flat) for apply in operators] for flat in map(np.ravel, blocks.of(state)))
        parts = zip(*map(blocks.of, sources), strict=True)
        return ([apply(block.ravel()) for apply, block in zip(operators, part, strict=True)] for part in parts)

    def _applied(self, matrices: dict[int, Host], state: Host, slot: int) -> Host:
        """The state with a few axes multiplied by their matrices. It holds until that slot is used again."""
        if len(self._scratch.get(slot, ())) != len(state):
            self._scratch[slot] = np.empty_like(state)
        blocks, out = Blocks([*matrices], len(state).bit_length() - 1), self._scratch[slot]
        apply = self._operator(blocks, matrices)
        for block, result in zip(blocks.of(state), blocks.of(out), strict=True):
            result[...] = apply(block.ravel()).reshape(result.shape)
        return out

    def _operator(self, blocks: Blocks, matrices: dict[int, Host]) -> Callable[[Host], Host]:
        return self._numbers.operator(np.array([*matrices.values()]), [*map(blocks.inner, matrices)], blocks.width)

    def _of_private(self, f: int, given: Sequence[float]) -> Host:
        """The log-likelihoods of the causes that only one finding has, from those `given` that it starts off and on."""
        before = self._starts[f][:-1, None]
        after = in_turn(np.array([0, -np.inf]), self._mean_effects[f][::-1])[-2::-1, None]
        off, on = before[..., OFF] + after[..., OFF], np.logaddexp(before[..., ON], before[..., OFF] + after[..., ON])
        own = self._private[f].effects
        logs: Host = np.logaddexp(given[OFF] + off + own[..., OFF], given[ON] + np.logaddexp(on, off + own[..., ON]))
        return logs


def _halves(state: Host, axis: int) -> Host:
    """Views of the entries in which one finding is off, and on."""
    return state.reshape(1 << axis, 2, -1).swapaxes(0, 1)
