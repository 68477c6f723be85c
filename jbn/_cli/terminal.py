"""What the commands print: results, notes and progress. Control characters in users' text are escaped."""

import json
import os
import re
import sys
from collections.abc import Sequence

from jbn._cli.options import Destination
from jbn._errors import Error

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def note(message: str) -> None:
    """Print one line on standard error."""
    print(f"jbn: {_printable(message)}", file=sys.stderr)


def note_lines(text: str) -> None:
    """Print a report of several lines on standard error, since standard output may hold a model."""
    first, *others = text.split("\n")
    note(first)
    for line in others:
        print(f"  {_printable(line)}", file=sys.stderr)


def emit(data: bytes) -> None:
    """Write UTF-8 to standard output: as it is to a file or a pipe, and to a terminal with no control characters."""
    if sys.stdout.isatty():
        data = _CONTROL.sub(lambda match: _printable(match[0]), data.decode()).encode()
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python flushes again as it exits, and would report the same failure at length.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise Error(f"The output was cut short: {error.strerror}.") from None


def show(line: str = "") -> None:
    emit(f"{_printable(line)}\n".encode())


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from jbn._display import table_text

    cells = [[_printable(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    emit(f"{table_text([_printable(name) for name in header], cells, len(rows), limit=len(rows))}\n".encode())


def show_json(value: object) -> None:
    """JSON has no NaN or infinity, so they become null."""
    finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
    emit(f"{json.dumps(finite)}\n".encode())


def report(to: Destination, **facts: object) -> None:
    """When the result went to a file, `--json` prints what was written."""
    if to.path and to.as_json:
        show_json({"output": str(to.path), **facts})


def shows_progress(to: Destination) -> bool:
    """A progress bar would garble results that go to the same terminal."""
    return to.path is not None or not sys.stdout.isatty()
