"""Reading Hugin's NET language."""

import itertools
import re
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._errors import FormatWarning, warn
from jbn._io.aliases import NOTE
from jbn._io.conventions import Conventions
from jbn._io.draft import Draft, Kind, static_model
from jbn._io.equations import Equation
from jbn._io.forgetting import REMEMBERED, from_limid
from jbn._io.nodes import AnyNode, first_parent_slowest
from jbn._io.scanner import QUOTED, Scanner, unquoted
from jbn._model import Network, Node
from jbn.decision import Decision, InfluenceDiagram

_NAME = re.compile(r'[^\s%"(){}|;=,]++')
_VALUE = re.compile(rf'(?:[^;{{}}="%]++|{QUOTED}|%[^\n]*+)*+')
_ITEM = re.compile(rf'%[^\n]*|({QUOTED}|[^\s%"(),]+)')
_COMMENT = re.compile(r"%[^\n]*")
_ROW = re.compile(r"\(([^()]*+)\)")
_KINDS: dict[str, Kind] = {"node": "chance", "decision": "decision", "utility": "utility"}

# The start of a file that jbn wrote without no-forgetting arcs. When jbn writes those arcs, it also sets `software`.
_IMPLIED_MEMORY = re.compile(
    r"net\n\{\n  node_size = \(100 40\);\n\}\n\n[\w ]+\n\{\n(?:  states = .*\n)?  position = \(\d+ \d+\);\n"
)


class _Value(NamedTuple):
    text: str
    place: int

    @property
    def items(self) -> list[str]:
        return [unquoted(item) for item in _ITEM.findall(self.text) if item]

    @property
    def numbers(self) -> str:
        return _COMMENT.sub("", self.text).replace("(", " ").replace(")", " ")


class _Potential(NamedTuple):
    name: str
    parents: list[str]
    attributes: dict[str, _Value]
    place: int


def parse_net(text: str, source: str, conventions: Conventions) -> Network | InfluenceDiagram:
    return _Parser(text, source, conventions).model()


class _Parser(Scanner):
    skip = re.compile(r"(?:\s+|%[^\n]*)*+")
    token = re.compile(rf"{_NAME.pattern}|\S")

    def __init__(self, text: str, source: str, conventions: Conventions) -> None:
        super().__init__(text, source)
        self.draft = Draft(self.error)
        self.conventions = conventions
        self.header: dict[str, _Value] = {}
        self.remembered: list[str] = []

    @property
    def software(self) -> str:
        return " ".join(self.header["software"].items) if "software" in self.header else ""

    def model(self) -> Network | InfluenceDiagram:
        potentials = []
        while word := self.peek():
            if self.accept("net"):
                self.header = self.attributes("the net")
            elif self.accept("potential"):
                potentials.append(self.potential())
            elif word in ("class", "instance", "temporal", "function"):
                self.accept(word)
                raise self.error(
                    f"{self.peek()!r} is a Hugin {word!r}, which jbn does not read. Save it as a plain network of "
                    "chance, decision and utility nodes."
                )
            else:
                self.declaration()
        nodes = [self.node(potential) for potential in potentials]
        implied, bare = bool(_IMPLIED_MEMORY.match(self._text)), self.draft.undefined()
        if bare:
            by_hugin = any(key.startswith(("HR_", "HRUNTIME_")) for key in self.header)
            self.report_bare_decision(bare[0].name, is_cut=implied or by_hugin or self.software == "jbn")
        model = self.draft.build([*nodes, *bare], static_model)
        return from_limid(model, self.remembered, self._source, self.conventions.no_forgetting or implied)

    def report_bare_decision(self, name: str, *, is_cut: bool) -> None:
        """Refuse a decision that has no potential if Hugin or jbn wrote the file, since they write all. Else warn."""
        fault = self.error(
            f"the decision {name!r} has no potential to list its parents, so the file may be cut short. If it is whole "
            f"and {name!r} has no parents, add: potential ({name}) {{ }}",
            self.draft.declared[name].place,
        )
        if is_cut:
            raise fault
        warn(str(fault), FormatWarning)

    def name(self, wanted: str) -> str:
        if not _NAME.fullmatch(token := self.peek()):
            raise self.unexpected(wanted)
        self.position += len(token)
        return token

    def attributes(self, owner: str) -> dict[str, _Value]:
        attributes = {}
        self.expect("{", f"to open {owner}")
        while not self.accept("}"):
            key = self.name(f"an attribute or '}}' in {owner}")
            if key in attributes and key in ("states", "data"):
                raise self.error(f"{owner} has {key!r} twice.")
            self.expect("=", f"after {key!r} in {owner}")
            place = self.position
            attributes[key] = _Value(self._advance(_VALUE), place)
            self.expect(";", f"after the value of {key!r} in {owner}")
        return attributes

    def declaration(self) -> None:
        place, continuous = self.position, self.accept("continuous")
        if not continuous:
            self.accept("discrete")
        if (word := self.peek()) not in (("node",) if continuous else _KINDS):
            raise self.unexpected("'node', 'decision', 'utility' or 'potential'")
        self.accept(word)
        name = self.name(f"the name of a {word}")
        attributes = self.attributes(repr(name))
        self.draft.declare(name, "continuous" if continuous else _KINDS[word], _labels(attributes), place)
        if NOTE in attributes:
            self.draft.notes[name] = "".join(attributes[NOTE].items)
        if REMEMBERED in attributes:
            self.remembered += attributes[REMEMBERED].items

    def potential(self) -> _Potential:
        place, parents = self.position, []
        self.expect("(", "after 'potential'")
        name = self.name("the variable of a potential")
        if self.accept("|"):
            while self.peek() != ")":
                parents.append(self.name(f"a parent of {name!r}, or ')'"))
        self.expect(")", f"or '|' in the potential of {name!r}")
        return _Potential(name, parents, self.attributes(f"the potential of {name!r}"), place)

    def node(self, potential: _Potential) -> AnyNode:
        (name, parents, attributes, place), draft = potential, self.draft
        draft.define(name, parents, place)
        kind, states, _ = draft.declared[name]
        if (model := attributes.get("model_data")) and model.items:
            message = f"{name!r} is defined by an expression (model_data). In Hugin, turn it into a table."
            raise self.error(message, model.place)
        if not (data := attributes.get("data")):
            if kind == "decision":
                return Decision(name, states, parents=parents)
            raise self.error(f"the potential of {name!r} has no data.", place)
        if kind == "continuous":
            draft.shape(name, parents, place, width=len(parents) + 2)
            formula, family = _COMMENT.sub("", data.text), {parent: draft.states(parent) for parent in parents}
            cpd = Equation(name, formula, family, lambda message: self.error(message, data.place)).normals()
            return Node(name, cpd, parents=parents)
        values = draft.numbers(name, data.numbers, draft.shape(name, [*parents, name], place), data.place)
        if kind == "chance":
            self.check_rows(name, data, len(states))
            is_reversed = self.first_parent_is_fastest(potential, values.shape)
            values = _normalized(first_parent_slowest(values) if is_reversed else values)
        return draft.node(name, parents, values, data.place)

    def check_rows(self, name: str, data: _Value, size: int) -> None:
        """Rows need not sum to 1, so only the brackets can show that a table does not have its family's shape."""
        text = _COMMENT.sub("", data.text)
        rows = _ROW.findall(text)
        if text.count("(") != text.count(")") or (len(rows) > 1 and any(len(row.split()) != size for row in rows)):
            raise self.error(f"the brackets in the data of {name!r} must pair up around rows of {size}.", data.place)

    def first_parent_is_fastest(self, potential: _Potential, shape: tuple[int, ...]) -> bool:
        """Old versions of aGrUM reverse Hugin's order of rows. Every version labels each row in a comment."""
        if self.conventions.first_parent_fastest is not None:
            return self.conventions.first_parent_fastest
        varying = [parent for parent, size in zip(potential.parents, shape, strict=False) if size > 1]
        if len(varying) < 2 or "aGrUM" not in self.software:
            return False
        data = potential.attributes["data"]
        rows = [set(comment[0].split()) for comment in itertools.islice(_COMMENT.finditer(data.text), 2)]
        changed = {word.partition("=")[0] for word in rows[1] - rows[0] if "=" in word} if len(rows) == 2 else set()
        if changed not in ({varying[0]}, {varying[-1]}):
            raise self.error(
                f"aGrUM wrote this file, and its versions order a table differently. That of {potential.name!r} lacks "
                "the comments that say how. Read it with first_parent_fastest=True, as aGrUM 0.17 needs, or with "
                "False, as pyAgrum 3 does.",
                data.place,
            )
        return changed == {varying[0]}


def _labels(attributes: dict[str, _Value]) -> list[str]:
    """Hugin may leave the labels of a numbered or an interval node blank."""
    labels, values = (attributes[key].items if key in attributes else [] for key in ("states", "state_values"))
    if any(labels) or not values:
        return labels
    is_interval = "subtype" in attributes and attributes["subtype"].items == ["interval"]
    return [f"{low} - {high}" for low, high in itertools.pairwise(values)] if is_interval else values


def _normalized(table: Host) -> Host:
    """Divide each row by its sum, as Hugin does. A row that cannot be normalized is left for `network` to refuse."""
    totals = table.sum(-1, keepdims=True)
    scaled = (table >= 0).all(-1, keepdims=True) & (totals > 0) & (totals < np.inf) & (abs(totals - 1) > 1e-3)
    return np.where(scaled, table / totals, table)
