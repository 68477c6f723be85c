"""What is known of traced tables from where they came: their zeros, and which of them were replaced."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host, is_traced


@dataclass(frozen=True, eq=False, repr=False)
class ZerosHint:
    """The last concrete parameters of a network, whose zeros its traced ones probably have too.

    It travels as a static field. All hints are equal, so that networks with different zeros are still pytrees of one
    structure, and share their compiled code. A hint can therefore be wrong, and whatever uses it checks at run time.
    """

    parameters: "weakref.ref[AnyArray] | None" = None
    replaced: frozenset[int] = field(default_factory=frozenset)
    """The variables whose tables have changed since."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ZerosHint)

    def __hash__(self) -> int:
        return 0

    def __reduce__(self) -> tuple[Any, ...]:
        return ZerosHint, ()

    def __repr__(self) -> str:
        return "ZerosHint"

    def updated(self, parameters: object) -> "ZerosHint":
        """The hint of a model that was given this one, and has these parameters. They may be any leaf of a pytree."""
        is_concrete = isinstance(parameters, jax.Array | np.ndarray) and not is_traced(parameters)
        return ZerosHint(weakref.ref(parameters)) if is_concrete else self

    def without(self, variables: Mapping[int, object]) -> "ZerosHint":
        return replace(self, replaced=self.replaced.union(variables))

    def support(self, length: int) -> Host | None:
        """Which parameters were not zero, in any network of a stack. None if they are gone."""
        flat = None if self.parameters is None else self.parameters()
        if flat is None or flat.shape[-1:] != (length,) or not jnp.issubdtype(flat.dtype, jnp.floating):
            return None
        if isinstance(flat, jax.Array) and (flat.is_deleted() or not flat.is_fully_addressable):
            return None
        return np.asarray((np.asarray(flat) != 0).any(tuple(range(flat.ndim - 1))))


NO_HINT = ZerosHint()


class Origin(NamedTuple):
    """What is certain of traced parameters. It is no part of the pytree, so it ends where a network is unflattened."""

    support: Host | None = None
    """Which of them can be other than zero."""
    zeros_are_constant: bool = False
    """Whether a derivative in one that is known to be zero has no effect, as after a softmax."""
    kept: AnyArray = None
    """The flat array before the tables in `replaced` were put into it."""
    replaced: Mapping[int, AnyArray] = {}
