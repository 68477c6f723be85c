"""The names with which a CPD is printed after it has been taken from a network.

They are kept beside the CPD and not in it. So its fields, its pytree and its pickle are those of any other, and
whatever is made from it, as by `jax.tree.map`, has no names that could be out of date.
"""

import weakref
from typing import Any, Protocol, TypeVar

Class = TypeVar("Class", bound=type)


class Caption(Protocol):
    def text(self, cpd: Any) -> str: ...

    def fits(self, name: object, parents: object, states: object) -> bool: ...


_captions: "dict[int, tuple[weakref.ref[object], Caption]]" = {}
"""By identity, since a custom CPD need not be hashable."""
_classes: set[type] = set()


def captioned(class_: Class) -> Class:
    """Make a class of CPDs print with its caption, if it has one."""
    plain: Any = class_.__repr__

    def __repr__(self: object) -> str:
        return caption.text(self) if (caption := caption_of(self)) else str(plain(self))

    class_.__repr__ = __repr__  # type: ignore[method-assign, assignment]
    _classes.add(class_)
    return class_


def set_caption(cpd: object, caption: Caption) -> None:
    """The CPD must be a new object. A custom one is left to print itself."""
    if type(cpd) in _classes:
        key, forget = id(cpd), _captions.pop
        _captions[key] = weakref.ref(cpd, lambda _: forget(key, None)), caption


def caption_of(cpd: object) -> Caption | None:
    entry = _captions.get(id(cpd))
    return entry[1] if entry else None


def drop_caption(cpd: object) -> None:
    _captions.pop(id(cpd), None)
