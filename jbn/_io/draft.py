"""A model as a file declares it. Every fault is reported with its place in the file."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from jbn._arrays import Host
from jbn._errors import Error, FormatError, ModelError
from jbn._io.aliases import restored
from jbn._io.limits import MAX_ENTRIES, MAX_PARENTS
from jbn._io.nodes import AnyNode
from jbn._model import Node, network
from jbn._model.variables import state_names
from jbn.decision import Decision, influence_diagram
from jbn.dynamic import Previous

Kind: TypeAlias = Literal["chance", "continuous", "decision", "utility"]


class Declaration(NamedTuple):
    kind: Kind
    states: tuple[str, ...]
    place: int


def static_model(nodes: Sequence[AnyNode]) -> Any:
    chance = [node for node in nodes if isinstance(node, Node)]
    return network(chance) if len(chance) == len(nodes) else influence_diagram(nodes)


class Draft:
    """A place is whatever `error` turns into a line."""

    def __init__(self, error: Callable[[str, int], FormatError]) -> None:
        self.error = error
        self.declared: dict[str, Declaration] = {}
        self.notes: dict[str, str] = {}
        """See `aliases`."""
        self._defined: dict[str, int] = {}
        self._entries = 0

    def declare(self, name: str, kind: Kind, states: Sequence[str], place: int) -> None:
        if not name.strip():
            raise self.error("this variable's name is blank.", place)
        if name in self.declared:
            raise self.error(f"the variable {name!r} is declared twice.", place)
        if any("\ufffd" in text for text in (name, *states)):
            raise self.error(f"the variable {name!r} has text that is not UTF-8. Save the file as UTF-8.", place)
        try:
            labels = state_names(name, states) if kind in ("chance", "decision") else ()
        except ModelError as error:
            raise self.error(str(error), place) from None
        self.declared[name] = Declaration(kind, labels, place)

    def define(self, name: str, parents: Sequence[str], place: int) -> None:
        """Note where a variable's distribution is given, and check its parents."""
        if name in self._defined:
            raise self.error(f"{name!r} is defined a second time.", place)
        self.check_family(name, parents, place)
        self._defined[name] = place

    def check_family(self, name: str, parents: Sequence[str], place: int) -> None:
        for v in (name, *parents):
            if _now(v) not in self.declared:
                raise self.error(f"the definition of {name!r} names {_now(v)!r}, which is not declared.", place)
        for parent in parents:
            kind = self.declared[_now(parent)].kind
            if kind == "utility" or (kind == "continuous" != self.declared[name].kind):
                raise self.error(f"{name!r} has the {kind} parent {parent!r}, which jbn cannot represent.", place)

    def states(self, name: str) -> tuple[str, ...]:
        return self.declared[_now(name)].states

    def shape(self, name: str, axes: Sequence[str], place: int, width: int = 1) -> tuple[int, ...]:
        """The sizes of the discrete ones among `axes`. So many times `width` entries count against the limit."""
        sizes = tuple(size for v in axes if (size := len(self.states(v))))
        too_wide = len(sizes) > MAX_PARENTS + 1
        self._entries += 0 if too_wide else math.prod(sizes) * width
        if too_wide or self._entries > MAX_ENTRIES:
            limits = f"{MAX_ENTRIES:,} entries in a file and {MAX_PARENTS} parents in a table"
            raise self.error(f"the table of {name!r} goes past the limits of {limits}.", place)
        return sizes

    def words(self, name: str, text: str, count: int, place: int) -> list[str]:
        words = text.split(maxsplit=count)
        if len(words) != count:
            found = f"{len(words):,}" if len(words) < count else "more"
            raise self.error(f"the definition of {name!r} needs {count:,} entries here, and has {found}.", place)
        return words

    def numbers(self, name: str, text: str, shape: Sequence[int], place: int) -> Host:
        words = self.words(name, text, math.prod(shape), place)
        try:
            return np.array(words, np.float64).reshape(shape)
        except ValueError as error:
            raise self.error(f"the definition of {name!r} needs numbers here ({str(error)[:80]}).", place) from None

    def decision(self, name: str, parents: Sequence[str], table: Host, place: int) -> Decision:
        """A decision that comes with a table, which must leave the choice open."""
        if (table != table[..., :1]).any():
            raise self.error(f"the decision {name!r} has a policy, and jbn finds its own. Reset it to be even.", place)
        return Decision(name, self.states(name), parents=parents)

    def undefined(self) -> list[str]:
        """The decisions with no definition, which have no parents. Any other variable needs one."""
        names = [name for name in self.declared if name not in self._defined]
        for name in names:
            if self.declared[name].kind != "decision":
                message = f"{name!r} is declared, but its numbers are not given. The file may be cut short."
                raise self.error(message, self.declared[name].place)
        return names

    def build(
        self,
        nodes: Sequence[AnyNode],
        make: Callable[[Sequence[AnyNode]], Any] = static_model,
        row_place: Callable[[str, tuple[str, ...]], int | None] = lambda *_: None,
    ) -> Any:
        """Make the model, with its variables in the declared order. `row_place` finds a row of a table."""
        if not self.declared:
            raise self.error("there is no variable, and a model needs at least one node. The file may be cut short.", 0)
        order = {name: i for i, name in enumerate(self.declared)}
        nodes = sorted(nodes, key=lambda node: order[node.name])
        try:
            # The file's own names come first, so that an error speaks of what the user sees there.
            model = make(nodes)
            return make(restored(nodes, self.notes)) if self.notes else model
        except Error as error:
            name, place = getattr(error, "variable", None), None
            if name in self._defined:
                place = row_place(name, getattr(error, "row", ())) or self._defined[name]
            raise self.error(str(error), place or 0) from None


def _now(name: str) -> str:
    return name.variable if isinstance(name, Previous) else name
