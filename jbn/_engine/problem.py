"""What the compiled engine is asked: a sum of products, and where each factor's numbers come from."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._engine.plan.ordering import Scope
from jbn._engine.plan.program import Program, build_program
from jbn._engine.plan.tree import Tree, operations, size_of

_MIN_LIKELY_ZEROS = 0.05
_WORK_PER_STEP = 20


class Source(enum.Enum):
    """The inputs of the engine, in the order in which their leaves follow the constant 1 in a tree."""

    INDICATORS = 0
    """For each case: 1 at the states that the case's code allows, and 0 elsewhere."""
    WEIGHTS = 1
    """For each case: a row of a `[cases, entries]` array."""
    TABLES = 2
    """The same for all cases: a flat array."""


class Leaf(NamedTuple):
    """A factor. `start` is its first entry in its source; for an indicator, its column of the codes, or -1 for none."""

    scope: Scope
    start: int


@dataclass(frozen=True, eq=False)
class Problem:
    """The log of the sum, over all variables, of the product of the leaves.

    The first `num_targets` indicators are targets: each stands multiplied by a factor of ones, and the derivative
    in that factor is the posterior over its scope.
    """

    sizes: Sequence[int]
    leaves: dict[Source, list[Leaf]]
    tree: Tree
    num_targets: int
    maximized: Sequence[int]
    """Variables that are maximised over, after all others are summed."""
    support: Host | None
    """Which entries of the tables can be other than zero, or None for all."""
    budget: int
    """The bytes that tiles may take."""
    num_logs: int = 0
    """So many of the last entries of the weights are given as logarithms, and are differentiated as such."""
    sliced: Scope = ()
    """Variables whose states are gone through one configuration at a time, to save memory."""
    likely_support: Host | None = None
    """A guess at a narrower support. An executor checks it at each call, and runs in full if it is wrong."""
    skips_zeros: bool = False
    """Whether the derivative in an entry outside the support may be left at zero, since the caller will discard it."""
    is_for_few_cases: bool = False
    """Whether being lowered soon matters more than running fast."""

    def numbers(self, source: Source) -> range:
        """Where the leaves of one source stand in the tree."""
        first = 1 + sum(len(self.leaves[other]) for other in Source if other.value < source.value)
        return range(first, first + len(self.leaves[source]))

    def wanted(self, source: Source | None) -> range:
        """The leaves in which a derivative with respect to `source` is taken."""
        if source is None:
            return range(0)
        return self.numbers(source)[: self.num_targets if source is Source.INDICATORS else None]

    def program(self, source: Source | None) -> Program:
        """The program for the total, and for its derivative with respect to `source`. Executors see to the range."""
        return build_program(self.tree, self.sizes, self.wanted(source), frozenset(self.maximized), rescale=False)

    @cached_property
    def work_per_case(self) -> int:
        """Roughly, in multiplications of the upward pass. It decides only when to report progress."""
        return operations(self.tree, self.sizes) + _WORK_PER_STEP * len(self.tree.pairs)

    @property
    def useful_guess(self) -> Host | None:
        """`likely_support`, if it has enough more zeros than `support` to repay checking them at each call."""
        likely, certain = self.likely_support, 1 if self.support is None else self.support.mean()
        return None if likely is None or likely.mean() > certain - _MIN_LIKELY_ZEROS else likely

    def lengths(self, source: Source) -> Host:
        return np.array([size_of(leaf.scope, self.sizes) for leaf in self.leaves[source]], np.int64)

    def entries(self, source: Source) -> tuple[Host, Host]:
        """For each entry of a source's leaves laid end to end: its leaf's `start`, and its place in that leaf."""
        lengths = self.lengths(source)
        starts = np.array([leaf.start for leaf in self.leaves[source]], np.int32)
        places = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        return np.repeat(starts, lengths), places.astype(np.int32)

    @property
    def target_lengths(self) -> Host:
        return self.lengths(Source.INDICATORS)[: self.num_targets]

    @property
    def num_target_entries(self) -> int:
        return int(self.target_lengths.sum())
