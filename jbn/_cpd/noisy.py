"""Independent causes: each raises the child to some level on its own, and the highest level wins."""

import itertools
from collections.abc import Sequence, Sized
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, float_dtype, is_traced, namespace, real_array
from jbn._cpd.base import CPD, Bound, Context, Family, Form, Link
from jbn._cpd.captions import captioned
from jbn._errors import listing
from jbn._runtime import to_device


@captioned
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class NoisyOr(CPD):
    """`strengths[i]` is P(effect | cause i alone, and no leak), and `leak` is P(effect | no cause).

    The child and its parents have two states, of which the second means present.

    >>> fever = NoisyOr([0.4, 0.8, 0.9], leak=0.01)
    """

    strengths: Any
    leak: Any = 0.0

    def _bind(self, family: Family) -> Bound:
        if odd := [name for name, size in zip(family.names, family.sizes, strict=True) if size != 2]:
            raise family.fault(f"is a NoisyOr, so {listing(odd)} must have two states. For more, use NoisyMax")
        strengths = family.array(self.strengths, (len(family.names) - 1,), "one strength for each parent, in an array")
        leak = family.array(self.leak, (), "a leak")
        for values, names in ((strengths, family.names), (leak[None], None)):
            if not is_traced(values) and (bad := ~((values >= 0) & (values <= 1))).any():
                what = f"for {names[bad.argmax()]!r} the strength" if names else "the leak"
                raise family.fault(f"has {what} {values[bad.argmax()]:g}, which must be between 0 and 1")
        xp = namespace(strengths, leak)
        # A Python float for the leak must not widen narrow strengths.
        probs = xp.append(strengths, leak).astype(float_dtype(strengths.dtype) if xp is jnp else np.float64)
        rows = xp.stack([1 - probs, probs], -1).astype(np.float32 if strengths.dtype == np.float32 else probs.dtype)
        return Bound(_OrForm(family.sizes, off=(0,) * len(strengths)), rows)


@captioned
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class NoisyMax(CPD):
    """The child's states rise from the first, which means absent, and a parent's first state means off.

    `effects[i]` has a row for each of parent i's other states: the child's distribution given that cause alone, and
    no leak. `leak` is its distribution given no cause, which by default is absent for certain.

    For states in another order, `off` gives the position of each parent's off state, and `descending` says that the
    child's first state is the strongest and its last means absent.

    >>> pain = NoisyMax([[[0.5, 0.4, 0.1]], [[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]]], leak=[0.9, 0.1, 0])
    >>> true_first = NoisyMax([[[0.4, 0.6]], [[0.8, 0.2]]], off=[1, 1], descending=True)
    """

    effects: Sequence[Any]
    leak: Any = None
    _: KW_ONLY
    off: Sequence[int] | None = field(default=None, metadata={"static": True})
    descending: bool = field(default=False, metadata={"static": True})

    def __post_init__(self) -> None:
        if isinstance(self.off, list | np.ndarray):  # a static field must hash
            object.__setattr__(self, "off", tuple(np.ravel(self.off).tolist()))

    def _bind(self, family: Family) -> Bound:
        *parents, size = family.sizes
        off = family.array([0] * len(parents) if self.off is None else self.off, (len(parents),), "`off` positions")
        for name, states, position in zip(family.names, parents, off.tolist(), strict=False):
            if position not in range(states):
                raise family.fault(f"has {position} as the off state of {name!r}, whose positions end at {states - 1}")
        is_list = isinstance(self.effects, Sized) and getattr(self.effects, "ndim", 1) != 0
        if not is_list or len(self.effects) != len(parents):
            raise family.fault(f"needs a list of {len(parents)} effects, one for each parent")
        blocks = []
        for name, states, effect in zip(family.names, parents, self.effects, strict=False):
            array = real_array(effect)
            if array is not None and states <= 2 and array.shape == ((states - 1) * size,):  # one row, or none
                effect = array.reshape(states - 1, size)
            blocks.append(family.array(effect, (states - 1, size), f"for {name!r} an effect"))
        absent = size - 1 if self.descending else 0
        leak = np.arange(size) == absent if self.leak is None else family.array(self.leak, (size,), "a leak")
        form = _MaxForm(family.sizes, tuple(map(int, off)), bool(self.descending))
        return Bound(form, namespace(*blocks, leak).concatenate([*blocks, leak[None]]))


@dataclass(frozen=True)
class _MaxForm(Form):
    """There is a row for each state of each parent, except its off state, and a last one for the leak."""

    off: tuple[int, ...]
    descending: bool = False
    countable = False

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(size - 1 for size in self.sizes[:-1])]

    @property
    def num_rows(self) -> int:
        return self._starts[-1] + 1

    def cpd(self, rows: AnyArray, family: Family) -> CPD:
        effects = [to_device(rows[..., start:end, :]) for start, end in itertools.pairwise(self._starts)]
        off = self.off if any(self.off) else None
        return NoisyMax(effects, to_device(rows[..., -1, :]), off=off, descending=self.descending)

    def contexts(self, family: Family) -> list[Context]:
        causes = zip(family.names, family.states, self.off, strict=False)
        alone = ((("only " + name, state),) for name, states, off in causes for state in states if state != states[off])
        return [*alone, (("cause", "none"),)]

    def links(self, order: Sequence[int]) -> Sequence[Link]:
        return [self._links[-1], *(self._links[axis] for axis in order)]

    @cached_property
    def _links(self) -> list[Link]:
        """A running maximum. Every entry is a sum of parameters, so nothing cancels."""
        size, links = self.sizes[-1], []
        stronger = np.minimum if self.descending else np.maximum
        for axis, (states, off) in enumerate(zip(self.sizes, self.off, strict=False)):
            constant = np.zeros((size, states, size))
            constant[:, off] = np.eye(size)
            so_far, row, level = np.indices((size, states - 1, size)).reshape(3, -1)
            targets = (so_far * states + row + (row >= off)) * size + stronger(so_far, level)
            links.append(Link((axis,), constant, targets, (self._starts[axis] + row) * size + level))
        return [*links, Link((), np.zeros((1, size)), np.arange(size), self._starts[-1] * size + np.arange(size))]

    def rows_used(self, parents: AnyArray) -> AnyArray:
        xp, off = namespace(parents), np.array(self.off, np.int32)
        rows = xp.where(parents != off, parents + np.array(self._starts[:-1], np.int32) - (parents > off), -1)
        return xp.concatenate([rows, xp.full((rows.shape[0], 1), self._starts[-1], np.int32)], 1)

    def log_probs(self, log_rows: AnyArray, parents: AnyArray) -> AnyArray:
        """P(y) = F(y) (1 - F(y - 1) / F(y)), where F is the product of the active causes' CDFs. No entry may be 0."""
        rising = slice(None, None, -1 if self.descending else 1)
        log_rows = log_rows[:, rising]
        up_to = jax.lax.cumlogsumexp(log_rows, 1)
        stays_below = -jax.nn.softplus(log_rows[:, 1:] - up_to[:, :-1])
        terms = jnp.pad(jnp.concatenate([up_to, stays_below], 1), ((0, 1), (0, 0)))
        at_most, below = jnp.split(terms[self.rows_used(parents)].sum(1), [self.sizes[-1]], 1)
        return at_most.at[:, 1:].add(jnp.log(-jnp.expm1(below)))[:, rising]


@dataclass(frozen=True)
class _OrForm(_MaxForm):
    complemented = True

    def cpd(self, rows: AnyArray, family: Family) -> CPD:
        return NoisyOr(to_device(rows[..., :-1, 1]), to_device(rows[..., -1, 1]))
