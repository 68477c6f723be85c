"""A table file whose variables are not known in advance, read into memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import jbn
from jbn._arrays import Host
from jbn._cli.ambiguous_columns import refuse_both, warn_of_guesses
from jbn._cli.case_file import CaseFile, batches_of
from jbn._cli.tables.number_cells import holds_measurements
from jbn._cli.tables.table_file import Rows, TableFile
from jbn._cli.tables.table_header import respelled
from jbn._cli.terminal import note
from jbn._errors import EvidenceError, FormatError, listing
from jbn._model.data import Cases, Labels, encode
from jbn._model.variables import Domain, as_number, mixed_domain


class Roles(NamedTuple):
    """The columns that the user has named."""

    ignored: Sequence[str]
    continuous: Sequence[str]
    discrete: Sequence[str]
    weights: str | None
    interventions: str | None


class Whole(NamedTuple):
    data: Cases
    weights: Host
    """A blank row has 0."""
    interventions: dict[str, Host]


def read_whole(table: TableFile, roles: Roles, bins: int, *, complete: bool) -> Whole:
    """Every named column that has no other role is a variable. With no `bins`, measurements stay continuous."""
    of_weights, of_interventions = (
        None if name is None else table.column_named(name) for name in (roles.weights, roles.interventions)
    )
    others = {*map(table.column_named, roles.ignored), of_weights, of_interventions}
    columns = {name: i for name, i in table.columns.items() if i not in others}
    if all(as_number(name.replace(",", ".")) is not None for name in columns):
        raise FormatError(f"{table.file} needs a header that names some variables, and has {listing(table.header)}.")
    if not (batches := list(batches_of(table))):
        raise EvidenceError(f"{table.file} has no rows below its header, so there is nothing to learn from.")
    names = {i: name for name, i in columns.items()}
    continuous, discrete = (
        [names[i] for i in map(table.column_named, typed) if i in names] for typed in (roles.continuous, roles.discrete)
    )
    refuse_both(continuous, discrete)
    undeclared = [name for name in columns if name not in (*continuous, *discrete)]
    guessed = [name for name in undeclared if holds_measurements(table, batches, columns[name])]
    measured = {*continuous, *guessed}
    bare = mixed_domain({name: None if name in measured else () for name in columns})
    source = CaseFile(table, bare, of_weights, range(len(table.header)))
    weights = [source.weights(rows) for rows in batches]
    amounts = np.concatenate(weights)
    source.find_states(batches, "Pass it to --ignore or, if it is a measurement, to --continuous.", discrete)
    known = source.domain
    parts = [(source.codes(rows), source.values(rows)) for rows in batches]
    codes, values = map(np.concatenate, zip(*parts, strict=True))
    seen = np.ravel(np.hstack([codes >= 0, ~np.isnan(values)]).any(0))
    if empty := [name for name, is_seen in zip(known.by_position, seen, strict=True) if not is_seen]:
        raise EvidenceError(f"Every cell is empty in the column of {listing(empty)}. Pass it to --ignore.")
    for rows, part, amount in zip(batches, parts, weights, strict=True) if complete else ():
        source.require_complete(rows, *part, amount)
    warn_of_guesses(source, batches, guessed)
    data = _as_data(known, codes, values, bins)
    return Whole(data, amounts, {} if of_interventions is None else _flags(table, known, batches, of_interventions))


def _as_data(known: Domain, codes: Host, values: Host, bins: int) -> Cases:
    measured = dict(zip(known.continuous, values.T, strict=True))
    labelled = {name: Labels(list(known.states[v]), codes[:, v]) for v, name in enumerate(known.variables)}
    if measured:
        fate = f"are cut into {bins} bins" if bins else "stay continuous"
        note(f"These columns hold measurements, and {fate}: {listing(known.continuous)}.")
    if measured and bins:
        binned = jbn.discretize(measured, dict.fromkeys(measured, bins))
        known = mixed_domain({name: known.states_of(name) or binned.states(name) for name in known.names})
    return encode(known, {**measured, **labelled})


def _flags(table: TableFile, known: Domain, batches: list[Rows], column: int) -> dict[str, Host]:
    names, pieces = known.headers, []
    for rows in batches:
        texts, places = rows.distinct(column)
        found = [[-1] if text.strip() in table.marks else names.matches(respelled(text, names)) for text in texts]
        if (bad := np.array([len(matches) != 1 for matches in found], bool)[places]).any():
            raise EvidenceError(
                f"The intervention {texts[places[bad.argmax()]]!r} in {rows.first(bad)} names no variable. For a row "
                "with none, leave the cell empty."
            )
        pieces.append(np.array([matches[0] for matches in found], int)[places])
    targets = np.concatenate(pieces)
    return {known.by_position[v]: targets == v for v in np.unique(targets[targets >= 0])}
