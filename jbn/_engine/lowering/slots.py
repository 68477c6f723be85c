"""Places for tensors in one workspace. A tensor takes over slots that are no longer read, which are still in cache."""

from collections.abc import Collection, Sequence

from jbn._engine.plan.program import Program


def assign_slots(program: Program, lengths: Sequence[int], kept: Collection[int]) -> tuple[list[int], int]:
    """The first slot of each tensor, and the number of slots. Leaves and the `kept` tensors last to the end."""
    last_use = {t: out for out, (_, a, b) in enumerate(program.steps, program.num_leaves) for t in (a, b)}
    workspace = Workspace()
    slots = [workspace.take(length) for length in lengths[: program.num_leaves]]
    for out, (_, a, b) in enumerate(program.steps, program.num_leaves):
        slots.append(workspace.take(lengths[out]))
        for t in {a, b}:
            if t >= program.num_leaves and last_use[t] == out and t not in kept:
                workspace.release(slots[t], lengths[t])
    return slots, workspace.size


class Workspace:
    """Hands out runs of consecutive slots, and takes any part of one back."""

    def __init__(self) -> None:
        self.size = 0
        self._gap_from: dict[int, int] = {}
        self._gap_until: dict[int, int] = {}
        """The length of each gap, by its start and by its end."""

    def take(self, length: int) -> int:
        """The tightest gap that fits, or else the end."""
        if fitting := [(gap, start) for start, gap in self._gap_from.items() if gap >= length]:
            gap, start = min(fitting)
            self._close(start)
            self.release(start + length, gap - length)
            return start
        start = self.size - self._gap_until.get(self.size, 0)
        self._close(start)
        self.size = start + length
        return start

    def release(self, start: int, length: int) -> None:
        if not length:
            return
        length += self._close(start + length)
        if before := self._gap_until.get(start):
            start, length = start - before, length + self._close(start - before)
        self._gap_from[start] = self._gap_until[start + length] = length

    def _close(self, start: int) -> int:
        if length := self._gap_from.pop(start, 0):
            del self._gap_until[start + length]
        return length
