"""A text file in blocks of whole lines."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

from jbn._cli.tables.input_file import InputFile
from jbn._errors import FormatError

BLOCK = 2**20
LONGEST_ROW = 2**24
"""Both are in characters."""

_MISREAD_MARKS = "ï»¿", "ÿþ", "þÿ", "\ufffe"
_CONTROLS = re.compile("[\x80-\x9f]")
_ADVICE = (
    "Pass its encoding to --encoding, such as cp1252 for Excel's CSV on Windows, utf-16 for its Unicode text, "
    "utf-16-le or utf-16-be where there is no byte-order mark, or utf-8."
)


def text_blocks(file: InputFile, encoding: str) -> Iterator[tuple[int, str]]:
    """Yield the number of each block's first line, and its text, which ends with a line break."""
    line, is_latin = 1, codecs.lookup(encoding).name == "iso8859-1"
    try:
        with _decoded(file, encoding, "strict") as stream:
            while text := stream.read(BLOCK) + stream.readline(LONGEST_ROW):
                if line == 1:
                    if text.startswith(_MISREAD_MARKS) or re.match(r"[^\r\n]*\0", text):
                        raise _undecodable(file, encoding, line)
                    text = text.removeprefix("\ufeff")
                # Latin-1 decodes every byte, and has control characters where Windows has € and the dashes.
                if is_latin and (control := _CONTROLS.search(text)):
                    raise _undecodable(file, encoding, line + count_lines(text[: control.start()]))
                if not text.endswith(("\n", "\r")):
                    if stream.read(1):
                        raise FormatError(f"Line {line + count_lines(text):,} of {file} is too long for a row.")
                    text += "\n"
                yield line, text
                line += count_lines(text)
    except UnicodeError:
        raise _undecodable(file, encoding, _undecodable_line(file, encoding)) from None


def count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


@contextmanager
def _decoded(file: InputFile, encoding: str, errors: str) -> Iterator[io.TextIOWrapper]:
    with file.open() as stream:
        # As an option, utf-16 also stands for little-endian text with no mark, which Python's stream decoder refuses.
        if encoding == "utf-16":
            with file.open() as start:
                encoding = encoding if start.read(2) == codecs.BOM_UTF16_BE else "utf-16-le"
        with io.TextIOWrapper(stream, encoding, errors, newline="") as text:
            yield text


def _undecodable_line(file: InputFile, encoding: str) -> int:
    """The decoder reads ahead, so its error gives no line. Find the first on which two error handlers disagree."""
    try:
        with _decoded(file, encoding, "replace") as one, _decoded(file, encoding, "backslashreplace") as other:
            return next((line for line, (a, b) in enumerate(zip(one, other, strict=False), 1) if a != b), 1)
    except UnicodeError:
        return 1


def _undecodable(file: InputFile, encoding: str, line: int) -> FormatError:
    other_format = " If it is no text file, give it the suffix of its format." if line == 1 else ""
    return FormatError(f"The text on line {line:,} of {file} is not {encoding}. {_ADVICE}{other_format}")
