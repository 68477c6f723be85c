"""Noticing that a JAX transformation has dropped a pandas index, so that `to_frame` can warn.

An index cannot be static data of a pytree, since each new one would compile anew. So flattening replaces it by a
mark. Every mark equals "pandas", so pytrees stack and share compiled code whatever their indexes.

That also means that `jit` may reuse a trace for arguments with another mark, and rebuild its result with the mark of
the first call. So each thread records whether the arguments that it last flattened had an index, and a result that
derives from an argument looks that up. Where this cannot be sure, it errs towards a warning.
"""

import dataclasses
import operator
import threading
from typing import TYPE_CHECKING, Any, Final, TypeVar, cast

import jax
import numpy as np

from jbn._arrays import is_traced
from jbn._model.data.frames import Library

if TYPE_CHECKING:
    from jbn._model.data.row_index import FrameKind

T = TypeVar("T")


class Mark(str):
    """It equals "pandas", so test it with `is`."""

    name: str

    def __new__(cls, name: str) -> "Mark":
        mark = super().__new__(cls, "pandas")
        mark.name = name
        return mark

    def __reduce__(self) -> str:
        return self.name


INDEX_LOST: Final = Mark("INDEX_LOST")
"""The cases had an index, and flattening has dropped it."""

FROM_ARGUMENT: Final = Mark("FROM_ARGUMENT")
"""The cases derive from an argument that had no index when the function was traced. In a later call it may have one."""

_RETURNED: Final = Mark("_RETURNED")
"""Such cases, after a call with no index has returned them. If they are flattened, they are `FROM_ARGUMENT` again,
since `jit` flattens its first result and rebuilds the later ones from that."""

_MADE_IN_TRACE: Final = Mark("_MADE_IN_TRACE")
"""The cases were made inside a traced function, as samples are, so no argument's index belongs to them."""


class Numbered(str):
    """The mark of concrete cases with no index. It is only ever in static data, and also equals "pandas"."""

    is_stale = False
    """Whether cases with an index were flattened afterwards, as when `jax.tree.map` stacks both."""


class _Record(threading.local):
    """What this thread has flattened since it last rebuilt cases from arrays.

    A compiled function flattens its arguments and then rebuilds its results, so the record covers its arguments. It
    also covers those of any call just before it that returned plain arrays.
    """

    def __init__(self) -> None:
        self.has_index = False
        self.is_closed = False
        """Whether cases have been rebuilt, so that the next flattening starts a new record."""
        self.numbered = Numbered("pandas")
        """A new one takes its place whenever an index is flattened."""


_record = _Record()


def library_of(kind: "FrameKind") -> Library:
    return cast(Library, kind) if kind in ("polars", "pyarrow") else "pandas"


def has_index(kind: "FrameKind") -> bool:
    """Whether numbering the rows from 0 would change their labels."""
    return kind is INDEX_LOST if isinstance(kind, str) else not kind.is_default


def flattened(kind: "FrameKind", leaf: object) -> "FrameKind":
    """What stands for a frame kind in the static data of a pytree of cases. `leaf` is one of its leaves."""
    if library_of(kind) != "pandas":
        return kind
    if _record.is_closed:
        _record.has_index = _record.is_closed = False
    if has_index(kind):
        _record.has_index = _record.numbered.is_stale = True
        _record.numbered = Numbered("pandas")
        return INDEX_LOST
    if kind is FROM_ARGUMENT or kind is _RETURNED:
        return FROM_ARGUMENT
    return _MADE_IN_TRACE if kind is _MADE_IN_TRACE or is_traced(leaf) else _record.numbered


def unflattened(kind: "FrameKind", leaf: object) -> "FrameKind":
    """The frame kind of cases that are rebuilt from static data. `leaf` is one of their new leaves."""
    is_array = isinstance(leaf, jax.Array | np.ndarray)  # in mid-call, JAX also rebuilds pytrees around placeholders
    _record.is_closed |= is_array
    if isinstance(kind, Numbered):
        if not is_traced(leaf):
            return INDEX_LOST if kind.is_stale else "pandas"
        _record.has_index = False  # a trace begins, in which each argument has its own mark
        return FROM_ARGUMENT
    if kind is FROM_ARGUMENT and _record.has_index:
        return INDEX_LOST
    return _RETURNED if kind is FROM_ARGUMENT and is_array and not is_traced(leaf) else kind


def register_cases(cls: type[T]) -> type[T]:
    """`jax.tree_util.register_dataclass` for a class with a `frame_kind` field, which it flattens to a mark."""
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    static = [field.name for field in fields if field.metadata.get("static")]
    dynamic = [field.name for field in fields if field.name not in static]
    get_static, get_children = operator.attrgetter(*static), operator.attrgetter(*dynamic)
    keys, place = [*map(jax.tree_util.GetAttrKey, dynamic)], [name.lstrip("_") for name in static].index("frame_kind")

    def flatten(cases: T) -> tuple[Any, Any]:
        values, children = get_static(cases), get_children(cases)
        return children, (*values[:place], flattened(values[place], children[0]), *values[place + 1 :])

    def flatten_with_keys(cases: T) -> tuple[Any, Any]:
        children, values = flatten(cases)
        return list(zip(keys, children, strict=True)), values

    def unflatten(values: Any, children: Any) -> T:
        cases = object.__new__(cls)
        vars(cases).update(zip((*static, *dynamic), (*values, *children), strict=True))
        vars(cases)[static[place]] = unflattened(values[place], children[0])
        return cases

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls
