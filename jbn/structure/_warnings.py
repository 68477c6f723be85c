"""Warnings about edges that a search cannot find, however many rows it has."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from jbn._errors import FitWarning, listing, warn
from jbn._graph import Edge
from jbn._learning.data import binning_advice
from jbn.structure._duplicates import Duplicates, duplicates_in
from jbn.structure._knowledge import EDGE_OPTIONS, one_way_edges
from jbn.structure._search.masking import Maskings
from jbn.structure._table import CaseTable

_SHOWN = 12
_GIVEN: ContextVar[set[type] | None] = ContextVar("warnings given", default=None)
"""Inside `repeated_searches`, the classes of the warnings that have been given already."""


class DuplicateWarning(FitWarning):
    """Some columns duplicate others. `finding` is the message without its remedy: to leave out `redundant`."""

    finding: str
    redundant: Sequence[str]


class MaskingWarning(DuplicateWarning):
    """Some columns are so alike that PC has removed the edges of each, given the other."""


class DirectionWarning(FitWarning):
    """These (continuous, discrete) `pairs` can get no edge. `finding` is the message without its remedy."""

    finding: str
    pairs: Sequence[Edge]


def repeated_searches(table: CaseTable, options: Mapping[str, Any]) -> AbstractContextManager[None]:
    """A context in which searches on resampled or completed versions of `table` give each warning only once.

    Duplicates are looked for in `table` itself, and not in those versions.
    """
    warn_of_duplicates(table, options)  # inside the generator, the warning would point at contextlib
    return _warning_once()


@contextmanager
def _warning_once() -> Iterator[None]:
    given = _GIVEN.get()
    token = _GIVEN.set({DuplicateWarning} if given is None else given)
    try:
        yield
    finally:
        _GIVEN.reset(token)


def describe_duplicates(table: CaseTable, duplicates: Duplicates) -> str:
    relations = [
        f"{table.names[v]!r} is {'a relabelled copy' if table.sizes[sources[0]] else 'a linear function'} of "
        + listing([table.names[u] for u in sources])
        for v, sources in duplicates.items()
    ]
    return f"Some columns duplicate others: {_joined(relations, '; ')}."


def warn_of_duplicates(table: CaseTable, options: Mapping[str, Any], duplicates: Duplicates | None = None) -> None:
    if _is_given(DuplicateWarning) or not (duplicates := duplicates_in(table) if duplicates is None else duplicates):
        return
    needed = options.get("target"), options.get("root")
    relations = [[table.names[u] for u in (v, *sources)] for v, sources in duplicates.items()]
    redundant = [next((name for name in names if name not in needed), names[0]) for names in relations]
    finding = f"{describe_duplicates(table, duplicates)} The data cannot show which of them an edge belongs to."
    _advise_leaving_out(DuplicateWarning, finding, redundant, table, options)


def warn_of_maskings(table: CaseTable, options: Mapping[str, Any], maskings: Maskings) -> None:
    if _is_given(MaskingWarning) or not maskings:
        return
    names, redundant, relations = table.names, list[str](), []
    for (v, sources), dependents in maskings.items():
        if not any(names[u] in redundant for u in (v, *sources)):
            redundant.append(names[v])
        verb = "depends" if len(dependents) == 1 else "depend"
        relations.append(
            f"{names[v]!r} is nearly determined by {listing([names[u] for u in sources])}, and "
            f"{listing([names[x] for x in sorted(dependents)])} {verb} on them"
        )
    finding = f"Edges may be lost, since each was removed given the other columns: {_joined(relations, '; ')}."
    _advise_leaving_out(MaskingWarning, finding, redundant, table, options)


def _advise_leaving_out(
    kind: type[DuplicateWarning], finding: str, redundant: Sequence[str], table: CaseTable, options: Mapping[str, Any]
) -> None:
    kept = [name for name in table.data.variables if name not in redundant]
    remedy = f"variables={kept}" if len(kept) <= 2 * _SHOWN else "`variables`"
    if any(len(options.get(name, ())) for name in EDGE_OPTIONS):
        remedy += ", and from any tiers and edges"
    warning = kind(f"{finding} Leave out {listing(redundant, len(redundant))} with {remedy}.")
    warning.finding, warning.redundant = finding, redundant
    _give(warning)


def warn_of_directions(table: CaseTable, logistic: bool | None, options: Mapping[str, Any]) -> None:
    """Warn of pairs whose only permitted edge is one that `logistic=False` rules out."""
    if logistic is None or logistic or _is_given(DirectionWarning):
        return
    if not (pairs := [(table.names[u], table.names[v]) for u, v in np.argwhere(one_way_edges(table, options))]):
        return
    cause = f"{'the root, ' if options.get('root') in table.names else ''}the tiers or the forbidden edges rule"
    finding = (
        f"These edges cannot be found: {_joined([f'{a!r} -> {b!r}' for a, b in pairs], ', ')}. A discrete variable may "
        f"have no continuous parent here, and {cause} out the other direction."
    )
    ruled_out = f"forbidden={pairs}" if len(pairs) <= _SHOWN else "`forbidden`"
    parents = list(dict.fromkeys(parent for parent, _ in pairs))
    warning = DirectionWarning(
        f"{finding} To look for them, pass logistic=True, or {binning_advice(parents)}, and leave "
        f"{listing(parents, len(parents))} out of any `states`. If they cannot exist, say so with {ruled_out}."
    )
    warning.finding, warning.pairs = finding, pairs
    _give(warning)


def _joined(parts: Sequence[str], separator: str) -> str:
    return separator.join(parts[:_SHOWN]) + (f" and {len(parts) - _SHOWN:,} more" if len(parts) > _SHOWN else "")


def _is_given(kind: type) -> bool:
    return kind in (_GIVEN.get() or ())


def _give(warning: FitWarning) -> None:
    if (given := _GIVEN.get()) is not None:
        given.add(type(warning))
    warn(warning)
