"""A child that is a function of its parents."""

import itertools
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, filled, is_traced, namespace, real_array
from jbn._cpd.base import CPD, Bound, Context, Family, Form, Link
from jbn._cpd.captions import captioned
from jbn._errors import ArgumentError, Error, listing
from jbn._runtime import cached

MAX_CALLS = 2**22
"""A function is called once for each combination of its arguments."""

_GATES = {"or": "max", "and": "min", "xor": "sum", "max": "max", "min": "min", "sum": "sum"}
"""The reduction of positions that each gate is, before it is brought into the child's range."""


@captioned
@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Deterministic(CPD):
    """The child as a function of its parents. It works on positions among the states, and not on labels.

    For arithmetic on the numbers that the states are labelled with, use `Formula`.

    `function` is a Python function of the parents' positions, or an array `[*parents]` of the child's positions, or a
    gate, which may have any number of parents:

    - "or", "and" and "xor" take two states, of which the second means true.
    - "max" and "min" take parents with no more states than the child.
    - "sum" adds the positions, and stops at the child's last state.

    >>> either, differ = Deterministic("or"), Deterministic(lambda a, b: a != b)
    """

    function: str | Callable[..., Any] | Any

    def _bind(self, family: Family) -> Bound:
        rows = np.zeros((0, family.sizes[-1]), bool)
        if isinstance(self.function, str):
            return Bound(_Gate(family.sizes, _checked_gate(self.function, family)), rows)
        family.check_table(MAX_CALLS)
        with jax.core.eval_context():
            outcomes = _call(self.function, family) if callable(self.function) else self.function
        if is_traced(real_array(outcomes)):
            raise family.fault("is Deterministic, so it cannot be traced. Use a Table")
        outcomes = family.array(outcomes, family.sizes[:-1], "positions")
        if (bad := ~np.isin(outcomes, range(family.sizes[-1]))).any():
            parents = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
            raise family.fault(
                f"gives {outcomes[parents]} for {parents}, and positions run from 0 to {rows.shape[1] - 1}"
            )
        return Bound(_Lookup(family.sizes, outcomes.astype(np.int32).tobytes()), rows)


def _checked_gate(gate: str, family: Family) -> str:
    if gate not in _GATES:
        raise family.fault(f"has the gate {gate!r}, and the gates are {listing(list(_GATES))}")
    if len(family.sizes) == 1:
        raise family.fault("is a gate, which needs a parent")
    members = list(zip(family.names, family.sizes, strict=True))
    if gate in ("or", "and", "xor") and (odd := [name for name, size in members if size != 2]):
        raise family.fault(f"is the gate {gate!r}, so {listing(odd)} must have two states")
    if gate != "sum" and (odd := [name for name, size in members if size > family.sizes[-1]]):
        raise family.fault(f"is the gate {gate!r}, but {listing(odd)} has more states than the child")
    return gate


class _Position(int):
    """An integer that refuses to be compared with a label, since that would be quietly false."""

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            raise ArgumentError(f"A Deterministic function gets positions, not labels such as {other!r}.")
        return int(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


def _call(function: Callable[..., Any], family: Family) -> Host:
    outcomes = []
    for parents in itertools.product(*(map(_Position, range(size)) for size in family.sizes[:-1])):
        try:
            outcomes.append(function(*parents))
        except Exception as error:
            if isinstance(error, TypeError) and not isinstance(error, Error):
                raise family.fault(f"has a function that cannot take the positions {parents}: {error}") from error
            error.add_note(f"This is in the function of {family.names[-1]!r}, called with {parents}.")
            raise
        if not isinstance(last := outcomes[-1], numbers.Real | np.bool_ | jax.Array) or getattr(last, "ndim", 0) != 0:
            raise family.fault(f"must give a position, and gives {last!r} for {parents}")
    return np.reshape(outcomes, family.sizes[:-1])


@dataclass(frozen=True)
class _Function(Form):
    @property
    def num_rows(self) -> int:
        return 0

    def contexts(self, family: Family) -> list[Context]:
        return []

    def rows_used(self, parents: AnyArray) -> AnyArray:
        return filled((parents.shape[0], 0), 0, np.int32)

    def log_probs(self, log_rows: AnyArray, parents: AnyArray) -> AnyArray:
        return namespace(parents).where(self.outcomes(parents)[:, None] == np.arange(self.sizes[-1]), 0, -np.inf)

    def outcomes(self, parents: AnyArray) -> AnyArray:
        raise NotImplementedError


@dataclass(frozen=True)
class _Lookup(_Function):
    packed: bytes

    @property
    def _array(self) -> Host:
        return np.frombuffer(self.packed, np.int32).reshape(self.sizes[:-1])

    def cpd(self, rows: AnyArray, family: Family) -> CPD:
        return Deterministic(self._array)

    def links(self, order: Sequence[int]) -> Sequence[Link]:
        one_hot = self._array[None, ..., None] == np.arange(self.sizes[-1])
        return [Link(tuple(range(len(self.sizes) - 1)), one_hot.astype(float))]

    def outcomes(self, parents: AnyArray) -> AnyArray:
        xp = namespace(parents)
        return xp.broadcast_to(xp.asarray(self._array)[tuple(parents.T)], len(parents))


@dataclass(frozen=True)
class _Gate(_Function):
    gate: str

    def cpd(self, rows: AnyArray, family: Family) -> CPD:
        return Deterministic(self.gate)

    def links(self, order: Sequence[int]) -> Sequence[Link]:
        *parents, size = self.sizes
        return [Link((axis,), _step(self.gate, i == 0, parents[axis], size)) for i, axis in enumerate(order)]

    def outcomes(self, parents: AnyArray) -> AnyArray:
        return _apply(self.gate, parents, self.sizes[-1])


def _apply(gate: str, positions: AnyArray, size: int) -> AnyArray:
    reduced = getattr(positions, _GATES[gate])(-1)
    return reduced % 2 if gate == "xor" else namespace(reduced).minimum(reduced, size - 1)


@cached
def _step(gate: str, is_first: bool, states: int, size: int) -> Host:
    """One link of a gate, `[result so far, parent, next result]`. The first has no result so far."""
    pairs = np.moveaxis(np.indices((1 if is_first else size, states)), 0, -1)
    step: Host = 1.0 * (_apply(gate, pairs[..., int(is_first) :], size)[..., None] == np.arange(size))
    return step
