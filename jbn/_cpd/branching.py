"""The arithmetic of a decision graph: which leaf a case reaches, and its decomposition into links."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jbn._arrays import AnyArray, namespace
from jbn._cpd.base import MAX_TABLE, Form, Link
from jbn._errors import IntractableError


@dataclass(frozen=True)
class Branching(Form):
    """A node is the index of a split, or `~i` for leaf i. Splits lead to earlier ones, and the last is the root."""

    splits: tuple[tuple[int, tuple[int, ...]], ...]
    """For each split: the axis of the parent that it tests, and the node that each state leads to."""
    num_leaves: int

    @property
    def num_rows(self) -> int:
        return self.num_leaves

    def rows_used(self, parents: AnyArray) -> AnyArray:
        xp = namespace(parents)
        at = xp.full(parents.shape[0], len(self.splits) - 1, np.int32)
        for axis, nodes in self._steps:
            moves = np.arange(-self.num_leaves, len(self.splits), dtype=np.int32)[:, None].repeat(self.sizes[axis], 1)
            moves[np.add(nodes, self.num_leaves)] = [self.splits[node][1] for node in nodes]
            at = xp.asarray(moves)[at + self.num_leaves, parents[:, axis]]
        return ~at[:, None]

    def log_probs(self, log_rows: AnyArray, parents: AnyArray) -> AnyArray:
        return log_rows[self.rows_used(parents)[:, 0]]

    def links(self, order: Sequence[int]) -> Sequence[Link]:
        return self._links

    @cached_property
    def _steps(self) -> list[tuple[int, list[int]]]:
        """The tests in order from the root. Each is a parent's axis, and the splits reached so far that test it."""
        waiting, steps = {len(self.splits) - 1} - {-1}, []
        while waiting:
            axis = self.splits[max(waiting)][0]
            steps.append((axis, nodes := sorted(node for node in waiting if self.splits[node][0] == axis)))
            waiting = waiting.difference(nodes) | {t for node in nodes for t in self.splits[node][1] if t >= 0}
        return steps

    @cached_property
    def _links(self) -> list[Link]:
        """A link for each step, or one table if that is smaller.

        The state between links is the child's state if a leaf has been reached, and else the split that has.
        """
        size, frontiers = self.sizes[-1], [[len(self.splits) - 1]]
        for _, nodes in self._steps:
            reached = {target for node in nodes for target in self.splits[node][1] if target >= 0}
            frontiers.append(sorted(reached.union(set(frontiers[-1]).difference(nodes))))
        widths = [1, *(size + len(frontier) for frontier in frontiers[1:])]
        linked = sum(widths[i] * self.sizes[axis] * widths[i + 1] for i, (axis, _) in enumerate(self._steps))
        axes = sorted({axis for axis, _ in self._steps})
        dense = math.prod(self.sizes[axis] for axis in axes) * size
        if min(dense, linked) > MAX_TABLE:
            raise IntractableError(f"A tree of {self.num_leaves:,} leaves needs tables of over {MAX_TABLE:,} entries.")
        if dense <= linked or not axes:
            return [self._one_table(axes)]
        return [
            self._link(*step, frontiers[i], frontiers[i + 1], size if i else 0) for i, step in enumerate(self._steps)
        ]

    def _one_table(self, axes: list[int]) -> Link:
        shape, size = [self.sizes[axis] for axis in axes], self.sizes[-1]
        parents = np.zeros((math.prod(shape), len(self.sizes) - 1), np.min_scalar_type(max(self.sizes)))
        for i, axis in enumerate(axes):
            parents[:, axis] = np.arange(len(parents)) // math.prod(shape[i + 1 :]) % shape[i]
        sources = (self.rows_used(parents) * size + np.arange(size)).ravel()
        return Link(tuple(axes), np.zeros((1, *shape, size)), np.arange(len(sources)), sources)

    def _link(self, axis: int, nodes: list[int], before: list[int], after: list[int], done: int) -> Link:
        """From the splits `before` to those `after`. The first `done` states so far are the child's, and pass on."""
        size, moving = self.sizes[-1], set(nodes)
        places = {node: size + i for i, node in enumerate(after)}
        constant, targets, sources = np.zeros((done + len(before), self.sizes[axis], size + len(after))), [], []
        constant[:done, :, :done] = np.eye(done)[:, None]
        for i, node in enumerate(before, done):
            for state in range(self.sizes[axis]):
                if (target := self.splits[node][1][state] if node in moving else node) >= 0:
                    constant[i, state, places[target]] = 1
                else:
                    targets.append((i * self.sizes[axis] + state) * constant.shape[2])
                    sources.append(~target * size)
        return Link(
            (axis,), constant, *((np.array(x, int)[:, None] + np.arange(size)).ravel() for x in (targets, sources))
        )
