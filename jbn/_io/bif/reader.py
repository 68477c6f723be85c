"""Reading the Bayesian Interchange Format, versions 0.1 and 0.15."""

import math
import re
from dataclasses import dataclass, field

import numpy as np

from jbn._arrays import Host
from jbn._cpd import Table
from jbn._errors import listing
from jbn._io.aliases import NOTE
from jbn._io.bif.scanner import BifScanner
from jbn._io.draft import Draft
from jbn._model import Network, Node, network

_NOTE = re.compile(rf'\s*{NOTE} = "([^"]*)"\s*')
_COMMENT = re.compile(r"//[^\n]*+|/\*[\s\S]*?(?:\*/|\Z)")
_SWALLOWED_ROW = re.compile(r"(?:\)|\btable|\bdefault)\s*+[\d.][\d.eE+\-,\s]*+\Z")
_FUNCTION = re.compile(r'\s*+"?\s*+function[\s=]++(\w+)\s*+"?\s*+')


@dataclass
class _Numbers:
    position: int
    values: list[float]


@dataclass
class _Block:
    """A probability block. `parts` is keyed by "table", by "default", or by a row's labels."""

    position: int
    parents: list[str]
    parts: dict[str | tuple[str, ...], _Numbers] = field(default_factory=dict)


def parse_bif(text: str, source: str) -> Network:
    return _Parser(BifScanner(text, source)).model()


class _Parser:
    def __init__(self, scanner: BifScanner) -> None:
        self.scanner = scanner
        self.draft = Draft(scanner.error)
        self.blocks: dict[str, _Block] = {}

    def model(self) -> Network:
        self.read_file()
        for name, block in self.blocks.items():
            self.draft.define(name, block.parents, block.position)
            self.draft.shape(name, [*block.parents, name], block.position)
        self.draft.undefined()
        nodes = [
            Node(name, Table(self.table(name, block)), parents=block.parents, states=self.draft.states(name))
            for name, block in self.blocks.items()
        ]
        return self.draft.build(nodes, network, self.row_position)

    def row_position(self, name: str, row: tuple[str, ...]) -> int | None:
        parts = self.blocks[name].parts
        part = parts.get(row) or parts.get("table") or parts.get("default")
        return part.position if part and row else None

    def read_file(self) -> None:
        scanner, inside_network = self.scanner, False
        if scanner.accept("network"):
            if not scanner.accept("{"):
                scanner.words("{", "after the network's name")
            inside_network = True
        # Most writers close the network's brace at once, and some only at the end of the file.
        while scanner.peek():
            if scanner.accept("variable"):
                self.read_variable()
            elif scanner.accept("probability"):
                self.read_block()
            elif inside_network and scanner.accept("property"):
                scanner.property_text()
            elif inside_network and scanner.accept("}"):
                inside_network = False
            else:
                raise scanner.unexpected("'variable' or 'probability'")
        if inside_network:
            raise scanner.unexpected("'}' to close the network")

    def read_variable(self) -> None:
        scanner, position = self.scanner, self.scanner.position
        name, states = scanner.word("a variable's name"), None
        scanner.expect("{", f"after the variable {name!r}")
        while not scanner.accept("}"):
            if scanner.accept("property"):
                if note := _NOTE.fullmatch(scanner.property_text()):
                    self.draft.notes[name] = note[1]
            elif states is None and scanner.accept("type"):
                states = self.read_states(name)
            else:
                raise scanner.unexpected(f"one 'type', a 'property' or '}}' in the variable {name!r}")
        if states is None:
            raise scanner.error(f"the variable {name!r} has no 'type' that lists its states.", position)
        self.draft.declare(name, "chance", states, position)

    def read_states(self, name: str) -> list[str]:
        scanner, context = self.scanner, f"in the type of {name!r}"
        scanner.expect("discrete", context)
        scanner.expect("[", context)
        count = scanner.word(f"the number of states {context}")
        scanner.expect("]", context)
        scanner.expect("{", context)
        states = scanner.words("}", context)
        if (count.lstrip("0") or "0") != str(len(states)):
            raise scanner.error(f"{name!r} declares {count} states but lists {len(states)}: {listing(states)}.")
        scanner.accept(";")
        return states

    def read_block(self) -> None:
        scanner, position = self.scanner, self.scanner.position
        scanner.expect("(", "after 'probability'")
        family = scanner.words(")", "after the variables of a probability block")
        if not family:
            raise scanner.error("this probability block names no variable.")
        name, context = family[0], f"in the probability block of {family[0]!r}"
        if name in self.blocks:
            raise scanner.error(f"{name!r} has a second probability block.")
        block = self.blocks[name] = _Block(position, family[1:])
        scanner.expect("{", context)
        while (token := scanner.peek()) != "}":
            if token not in ("(", "table", "default", "property"):
                raise scanner.unexpected(f"a row, 'table', 'default' or '}}' {context}")
            start = scanner.position
            scanner.position += len(token)
            if token == "property":
                text = _COMMENT.sub(" ", scanner.property_text())
                if _SWALLOWED_ROW.search(text):
                    raise scanner.error(f"a property lacks its ';' {context}, and runs on into a row.", start)
                # Such a block lists only some rows, and the file does not say how they combine.
                if function := _FUNCTION.fullmatch(text):
                    message = f"{name!r} is defined by 'function {function[1]}' (a noisy gate), not by a table."
                    raise scanner.error(f"{message} Export the network with full tables.", start)
                continue
            key = tuple(scanner.words(")", context)) if token == "(" else token
            if key in block.parts:
                raise scanner.error(f"{_part_name(key)} is given twice {context}.", start)
            block.parts[key] = _Numbers(start, self.read_numbers(context, start))
        scanner.expect("}", context)

    def read_numbers(self, context: str, start: int) -> list[float]:
        words = self.scanner.words(";", context)
        try:
            return list(map(float, words))
        except ValueError as error:
            raise self.scanner.error(f"expected numbers and then ';' {context} ({error}).", start) from None

    def table(self, name: str, block: _Block) -> Host:
        """Fill a table from `table`, or else `default`, and then let labelled rows overwrite it."""
        *axes, states = map(self.draft.states, (*block.parents, name))
        shape, size, num_rows = [*map(len, axes)], len(states), math.prod(map(len, axes))
        for key, part in block.parts.items():
            if len(part.values) != (needed := size * num_rows if key == "table" else size):
                message = f"{_part_name(key)} of {name!r} has {len(part.values)} numbers, but needs {needed}."
                raise self.scanner.error(message, part.position)

        table = np.empty((num_rows, size))
        filled = np.full(num_rows, "table" in block.parts or "default" in block.parts)
        if "table" in block.parts:  # the child varies slowest
            table[:] = np.reshape(block.parts["table"].values, (size, num_rows)).T
        elif "default" in block.parts:
            table[:] = block.parts["default"].values
        codes = [{state: code for code, state in enumerate(states)} for states in axes]
        for key, part in block.parts.items():
            if isinstance(key, tuple):
                row = self.row_number(name, key, codes, part.position)
                table[row], filled[row] = part.values, True
        if not filled.all():
            index = np.unravel_index(filled.argmin(), shape)
            absent = _part_name(tuple(states[i] for states, i in zip(axes, index, strict=True)) or "table")
            raise self.scanner.error(f"{name!r} lacks {absent}, and has no 'default'.", block.position)
        return table.reshape(*shape, size)

    def row_number(self, name: str, labels: tuple[str, ...], codes: list[dict[str, int]], position: int) -> int:
        parents = self.blocks[name].parents
        if len(labels) != len(parents):
            message = f"{_part_name(labels)} of {name!r} needs one state for each of its {len(parents)} parents."
            raise self.scanner.error(message, position)
        row = 0
        for parent, label, states in zip(parents, labels, codes, strict=True):
            if label not in states:
                message = f"in a row of {name!r}, {label!r} is not a state of {parent!r}: {listing(list(states))}."
                raise self.scanner.error(message, position)
            row = row * len(states) + states[label]
        return row


def _part_name(key: str | tuple[str, ...]) -> str:
    return f"the row ({', '.join(key)})" if isinstance(key, tuple) else f"the {key!r} line"
