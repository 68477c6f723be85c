"""Writing the Bayesian Interchange Format. Every row is labelled, so no reader can mistake their order."""

import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np

from jbn._errors import FormatError
from jbn._model.network import Network

_BARE = re.compile(r"[A-Za-z0-9_.\-]+")


def format_bif(net: Network) -> Iterator[str]:
    """Yield the lines of a network's BIF text. Numbers have the fewest digits that read back exactly."""
    yield "network unknown {\n}\n"
    for variable in net.variables:
        states = net.states(variable)
        if any(character in text for text in (variable, *states) for character in "\n\r"):
            raise FormatError(f"BIF cannot hold the line break in the name or states of {variable!r}.")
        yield f"variable {_names([variable])} {{\n  type discrete [ {len(states)} ] {{ {_names(states)} }};\n}}\n"
    for variable in net.variables:
        parents = net.parents(variable)
        yield f"probability ( {_names([variable])}{f' | {_names(parents)}' if parents else ''} ) {{\n"
        rows = np.asarray(net.table(variable)).reshape(-1, len(net.states(variable))).astype(str)
        for labels, row in zip(itertools.product(*map(net.states, parents)), rows.tolist(), strict=True):
            yield f"  {f'({_names(labels)})' if parents else 'table'} {', '.join(row)};\n"
        yield "}\n"


def _names(names: Iterable[str]) -> str:
    return ", ".join(name if _BARE.fullmatch(name) else _quoted(name) for name in names)


def _quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
