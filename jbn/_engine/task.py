"""What an executor is asked to compute, and the arrays that it is given."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jbn._arrays import AnyArray
from jbn._engine.lowering.slices import one_slice
from jbn._engine.problem import Problem, Source
from jbn._runtime import cached_jit


class Rows(Protocol):
    """The rows of a flat array of tables."""

    @property
    def runs(self) -> tuple[tuple[int, int], ...]:
        """For each table, the number of its rows and their length."""

    def distributions(self, entries: jax.Array) -> jax.Array:
        """Each row divided by its sum. All are NaN if one is not proportional to a distribution."""


@partial(cached_jit, static_argnums=0)
def distributions(rows: Rows, tables: jax.Array) -> jax.Array:
    """Normalise the flat array of some tables, or each of a stack of those."""
    return jax.vmap(rows.distributions)(tables) if tables.ndim == 2 else rows.distributions(tables)


@dataclass(frozen=True)
class Task:
    """What to compute. Let F be a case's log total, and D its mixed derivative along the directions, or F if none:

    - the value is D, for each case;
    - the gradient is that of `scale * D` in the source `wrt`. For tables it is summed over the cases.

    A case whose total is zero has F = -inf, and 0 for every derivative. A problem that maximises has the best
    assignment in place of the gradient.
    """

    problem: Problem
    along: tuple[Source, ...]
    """The source that each direction lies in."""
    wrt: Source | None
    dtype: np.dtype[Any]
    rows: Rows | None = None
    """If given, the tables are still to be normalised. The CPU kernel does that as it reads them."""
    is_undirected: bool = False
    """Whether the tables are any factors, whose total may be far above 1."""

    @property
    def compiled(self) -> Problem:
        """What is lowered: the problem, or one slice of it."""
        return one_slice(self.problem) if self.problem.sliced else self.problem

    def gradient_type(self, inputs: "Inputs") -> jax.ShapeDtypeStruct:
        cases = inputs.num_cases
        if self.problem.maximized:
            return jax.ShapeDtypeStruct((cases, len(self.problem.maximized)), np.int32)
        if self.wrt is Source.INDICATORS:
            return jax.ShapeDtypeStruct((cases, self.problem.num_target_entries), self.dtype)
        shapes = {None: (cases, 0), Source.WEIGHTS: inputs.weights.shape, Source.TABLES: inputs.tables.shape}
        return jax.ShapeDtypeStruct(shapes[self.wrt], self.dtype)

    def normalized(self, inputs: "Inputs") -> tuple["Task", "Inputs"]:
        """The same task with no `rows`, and its inputs."""
        if self.rows is None:
            return self, inputs
        return replace(self, rows=None), inputs._replace(tables=distributions(self.rows, inputs.tables))

    def by_case(self) -> "Inputs":
        """Which inputs have a first axis that runs over the cases."""
        return Inputs(False, True, True, True, tuple(source is not Source.TABLES for source in self.along))


class Inputs(NamedTuple):
    tables: AnyArray
    weights: AnyArray
    codes: AnyArray
    scale: AnyArray
    directions: tuple[AnyArray, ...] = ()

    @property
    def num_cases(self) -> Any:
        """An integer, or in an exported program possibly a symbol."""
        return self.codes.shape[0]

    @property
    def is_grouped(self) -> bool:
        """Whether the tables are a stack. The cases then fall into as many equal groups, each with its own tables."""
        return bool(self.tables.ndim == 2)
