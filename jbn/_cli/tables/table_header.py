"""Which of a table's first rows is its header, and how its cells are spelled."""

import itertools
import re
import statistics
import unicodedata

from jbn._cli.tables.formulas import unguarded
from jbn._cli.tables.table_source import TOP_ROWS, TableSource
from jbn._cli.terminal import note
from jbn._errors import FitWarning, FormatError, listing, warn
from jbn._model.variables import Domain, Matcher, as_number, mixed_domain

_LINE_BREAK = re.compile(r"\s*[\r\n]\s*")
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b")
NO_HEADER = "If it has no header, pass --no-header, or its names to --columns."
_TITLE_ROWS = 5
"""How many rows below the chosen header are checked, in case one of them looks more like a header."""


def respelled(text: str, names: Matcher | None = None) -> str:
    """Undo what a spreadsheet or jbn did to a name: remove a guarding apostrophe, and compose accents (NFC).

    If the `names` are known, a text that already matches one stays as it is.
    """
    if names is None:
        return unicodedata.normalize("NFC", unguarded(text))
    return next(filter(names.matches, [text, unguarded(text)]), text)


def unwrapped(text: str, joint: str = " ") -> str:
    return _LINE_BREAK.sub(joint, text)


def header_cell(text: str, names: Matcher | None) -> str:
    """As `respelled`, for a cell of a header, which may also be wrapped over several lines."""
    if names is None:
        return respelled(unwrapped(text))
    spellings = (respelled(spelling, names) for spelling in (text, unwrapped(text), unwrapped(text, "")))
    return next(filter(names.matches, spellings), text)


def extent(row: list[str]) -> int:
    """The number of cells up to the last that is filled."""
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def guess_header(source: TableSource, top: list[list[str]]) -> tuple[int, Domain]:
    """Without known variables, the header is the first row that is over half filled and is not a title."""
    filled = list(map(_filled, top))
    # One overlong row must not turn the rows above it into titles.
    usual = statistics.median_low([len(row) for row in top if len(row) > 1] or [1])
    width = min(max(map(len, filled)), usual)
    places = [i for i, row in enumerate(filled) if 2 * len(row) > width]
    place = next((i for i in places if not _is_caption(top[i])), places[0])
    below = [i for i in places if i > place]
    if _names_groups(top[place:]):
        place += 1
    elif below and any(map(is_value, filled[place])) and heads_columns(top[below[0] :]):
        place = below[0]  # as under `Exported,2024-01-01`
    header = filled[place]
    rivals = (filled[i] for i in below[:_TITLE_ROWS] if i > place and len(filled[i]) > 1 and heads_columns(top[i:]))
    if rival := next(rivals, None):
        warn(
            f"The header of {source.file} is taken to be {listing(header)}. The row {listing(rival)} counts as a case, "
            "but is unlike those below it. If it is the header, delete the rows above it.",
            FitWarning,
        )
    if any(filled[:place]):
        _note_titles(header)
    if len(set(header)) < len(header):
        raise FormatError(
            f"{source.file} needs a header with a different name for each column, and has {listing(header)}. "
            f"{NO_HEADER}"
        )
    return place, mixed_domain(dict.fromkeys(header, ()))


def find_header(source: TableSource, top: list[list[str]], domain: Domain) -> int:
    """The header is the first row that names a variable, unless a row before the first case is a better header."""
    counts = [sum(bool(domain.headers.matches(cell)) for cell in row) for row in top]
    if not any(counts):
        advice = (
            f" If its columns are split wrongly, pass --delimiter; if its letters are wrong, --encoding. {NO_HEADER}"
        )
        limit = f" Only the first {TOP_ROWS} rows are searched." if len(top) >= TOP_ROWS else ""
        raise FormatError(
            f"{source.file} has no header that names a variable. Its first row is {listing(top[0])}; the variables "
            f"are {listing(domain.names)}.{limit}{advice if source.delimiter else ''}"
        )
    first = place = next(i for i, count in enumerate(counts) if count)
    for i, row in enumerate(top[first + 1 :], first + 1):
        header = top[place]
        is_wider = extent(row) > extent(header)
        is_better = counts[i] > counts[place] or (counts[i] == counts[place] and (is_wider or _is_caption(header)))
        if is_better and not _fits(row, header, domain) and (is_wider or any(_under_variables(row, header, domain))):
            place = i
        elif _is_case(row, header, domain):
            break
    if place > first and len(_filled(top[first])) > 1:
        _note_titles(_filled(top[place]))
    return place


def _filled(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _is_caption(row: list[str]) -> bool:
    """Such as `Filter:,Water`, or `Site:,North,Year:,2024`."""
    cells = _filled(row)
    return bool(cells) and all(cell.endswith(":") == (i % 2 == 0) for i, cell in enumerate(cells))


def _names_groups(top: list[list[str]]) -> bool:
    """Whether the first row only names groups of columns: it has gaps, which a header in the second row fills."""
    return len(top) > 1 and len(_filled(top[1])) > len(_filled(top[0])) and heads_columns(top[1:], identifiers=0)


def heads_columns(rows: list[list[str]], identifiers: int = 1) -> bool:
    """Whether the first row looks like a header: distinct words, above columns of numbers or of repeated labels.

    If at least two columns are like that, up to `identifiers` others may hold unique labels, which prove nothing.
    """
    names = _filled(rows[0])
    if len(rows) < 3 or len(set(names)) < len(names) or any(map(is_value, names)):
        return False
    columns = [_filled(list(column)) for column in itertools.zip_longest(*rows, fillvalue="") if column[0].strip()]
    if any(name in cells for name, *cells in columns):
        return False
    telling = sum(all(map(is_value, cells)) or 4 * len(set(cells)) <= len(cells) for _, *cells in columns)
    return telling == len(names) or telling >= max(len(names) - identifiers, 2)


def is_value(cell: str) -> bool:
    return is_number(cell) or bool(_DATE.match(cell))


def _under_variables(row: list[str], header: list[str], domain: Domain) -> dict[str, str]:
    pairs = zip(map(domain.headers.matches, header), row, strict=False)
    return {domain.by_position[matches[0]]: cell.strip() for matches, cell in pairs if matches and cell.strip()}


def _fits(row: list[str], header: list[str], domain: Domain) -> bool:
    """Whether the row has, under some variable of the header, one of its states or a number that it can take."""
    cells = [(Matcher(domain.states_of(v)), v, cell) for v, cell in _under_variables(row, header, domain).items()]
    return any(
        states.matches(cell) or ((states.bins or not domain.states_of(v)) and is_number(cell))
        for states, v, cell in cells
    )


def is_number(cell: str) -> bool:
    """The decimal mark may be a point or a comma."""
    return as_number(cell.replace(",", ".")) is not None


def _is_case(row: list[str], header: list[str], domain: Domain) -> bool:
    """Where the states are not known yet, any row that is as full as the header may be a case."""
    if _is_caption(row) or _is_caption(header):
        return False
    is_full = len(_filled(row)) >= len(_filled(header)) > 1
    may_be_new = is_full and not all(map(domain.states_of, _under_variables(row, header, domain)))
    return may_be_new or _fits(row, header, domain)


def _note_titles(header: list[str]) -> None:
    note(f"The header is taken to be {listing(header)}, and what is above it to be a title.")
