"""Writing the Bayesian Interchange Format. Every row is labelled, so no reader can mistake their order."""

import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np

from jbn._errors import FormatError
from jbn._model.building import check_rows
from jbn._model.network import Network
from jbn._model.nodes import tabulated

_BARE = re.compile(r"[A-Za-z0-9_.\-]+")
# Line breaks end a quoted name, surrogates have no UTF-8, and the reader takes U+FFFD for a wrong encoding.
_UNWRITABLE = re.compile(r"[\n\r\ud800-\udfff\ufffd]")


def format_bif(net: Network) -> Iterator[str]:
    """Yield the lines of a network's BIF text. Numbers have the fewest digits that read back exactly."""
    if not isinstance(net, Network):
        raise FormatError("BIF cannot hold a Markov network. Write it as .uai.")
    net = tabulated(net)
    structure = net._structure
    # Arithmetic on the pytree may have left rows that do not sum to 1, or that are no distribution at all.
    with np.errstate(all="ignore"):
        entries = structure.rows.renormalize(np.asarray(net._single, np.float64), net._dtype)
    check_rows(structure, entries.astype(np.float64))
    yield "network unknown {\n}\n"
    for variable in net.variables:
        states = net.states(variable)
        if found := _UNWRITABLE.search("".join((variable, *states))):
            raise FormatError(f"BIF cannot hold the character {found[0]!r} in the name or states of {variable!r}.")
        yield f"variable {_names([variable])} {{\n  type discrete [ {len(states)} ] {{ {_names(states)} }};\n}}\n"
    for position, variable in enumerate(net.variables):
        parents = net.parents(variable)
        yield f"probability ( {_names([variable])}{f' | {_names(parents)}' if parents else ''} ) {{\n"
        rows = entries[structure.span(position)].reshape(-1, len(net.states(variable))).astype(str)
        for labels, row in zip(itertools.product(*map(net.states, parents)), rows.tolist(), strict=True):
            yield f"  {f'({_names(labels)})' if parents else 'table'} {', '.join(row)};\n"
        yield "}\n"


def _names(names: Iterable[str]) -> str:
    return ", ".join(name if _BARE.fullmatch(name) else _quoted(name) for name in names)


def _quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
