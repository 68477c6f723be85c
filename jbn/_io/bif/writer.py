"""Writing the Bayesian Interchange Format. Every row is labelled, so no reader can mistake their order."""

import itertools
import re
from collections.abc import Iterable, Iterator

from jbn._io.aliases import NOTE, Spelling, aliased
from jbn._io.nodes import nodes_of, numbers_of, rows_text, states_of

_BARE = re.compile(r"[A-Za-z0-9_.\-]+")
# Line breaks end a quoted name, surrogates have no UTF-8, and the reader takes U+FFFD for a wrong encoding.
_QUOTABLE = re.compile(r"[^\n\r\ud800-\udfff\ufffd]+")


def format_bif(model: object, portable: bool = False) -> Iterator[str]:
    nodes, notes = aliased(nodes_of(model, "BIF"), Spelling() if portable else Spelling(_QUOTABLE, _QUOTABLE))
    states = {node.name: states_of(node) for node in nodes}
    yield "network unknown {\n}\n"
    for name, labels in states.items():
        yield f"variable {_names([name])} {{\n  type discrete [ {len(labels)} ] {{ {_names(labels)} }};\n"
        yield f'  property {NOTE} = "{notes[name]}";\n}}\n' if name in notes else "}\n"
    for node in nodes:
        parents = node.parents
        yield f"probability ( {_names([node.name])}{f' | {_names(parents)}' if parents else ''} ) {{\n"
        configurations = itertools.product(*(states[parent] for parent in parents))
        for labels, row in zip(configurations, rows_text(numbers_of(node), ", "), strict=True):
            yield f"  {f'({_names(labels)})' if parents else 'table'} {row};\n"
        yield "}\n"


def _names(names: Iterable[str]) -> str:
    return ", ".join(name if _BARE.fullmatch(name) else _quoted(name) for name in names)


def _quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
