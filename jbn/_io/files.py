"""Reading and writing networks, in the format that a file's suffix names."""

import gzip
import os
import zlib
from pathlib import Path

from jbn._arrays import is_traced
from jbn._errors import ArgumentError, FormatError
from jbn._io.atomic import replacing
from jbn._io.bif_reader import parse_bif
from jbn._io.bif_writer import format_bif
from jbn._model.network import Network

MAX_CHARACTERS = 2**28
"""The longest model file that is read, after decompression."""


def read(path: str | os.PathLike[str]) -> Network:
    """Read a network from a `.bif` or `.bif.gz` file.

    A fault in the file raises `FormatError`, with the line and the variable.
    """
    file = model_path(path)
    opener = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        # Old files have Latin-1 in their comments, where it does no harm. The parser refuses it in names.
        with opener(file, "rt", encoding="utf-8-sig", errors="replace") as stream:
            text = stream.read(MAX_CHARACTERS + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(f"{file} is not a whole gzip file: {error}.") from None
    if len(text) > MAX_CHARACTERS:
        raise FormatError(f"{file} is longer than the limit of {MAX_CHARACTERS:,} characters.")
    return parse_bif(text, str(file))


def write(net: Network, path: str | os.PathLike[str]) -> None:
    """Write a network to a `.bif` or `.bif.gz` file. If that fails, an existing file is left as it was.

    >>> import jbn, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write(jbn.examples.sprinkler(), f"{folder}/sprinkler.bif.gz")
    ...     read(f"{folder}/sprinkler.bif.gz").variables
    ('Cloudy', 'Sprinkler', 'Rain', 'Wet')
    """
    if not isinstance(net, Network):
        raise ArgumentError(f"write(net, path) takes a Network first, not a {type(net).__name__}.")
    if is_traced(net._parameters):
        raise ArgumentError("A traced network has no numbers to write. Write it outside jit, vmap and grad.")
    with replacing(model_path(path)) as stream:
        stream.writelines(line.encode() for line in format_bif(net))


def model_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"The path of a model file must be a string or a Path, not a {type(path).__name__}.")
    file = Path(path)
    if not file.name.lower().removesuffix(".gz").endswith(".bif"):
        raise FormatError(f"The suffix of {file} names no format that jbn knows. Use .bif or .bif.gz.")
    return file
