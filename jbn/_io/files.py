"""Reading and writing models, in the format that a file's suffix names."""

import gzip
import os
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import is_traced
from jbn._errors import ArgumentError, FormatError, listing
from jbn._io.atomic import replacing
from jbn._io.bif_reader import parse_bif
from jbn._io.bif_writer import format_bif
from jbn._io.uai import format_evidence, format_uai, parse_evidence, parse_uai
from jbn._model.data import Data
from jbn._model.markov import MarkovNetwork
from jbn._model.network import Network
from jbn._model.validity import check_codes

MAX_CHARACTERS = 2**28
"""The longest model file that is read, after decompression."""

Location = str | os.PathLike[str]


class _Format(NamedTuple):
    parse: Callable[[str, str], Network | MarkovNetwork]
    format: Callable[[Any], Iterable[str]]


_FORMATS = {".bif": _Format(parse_bif, format_bif), ".uai": _Format(parse_uai, format_uai)}


def read(path: Location) -> Any:
    """Read a `Network`, or a `MarkovNetwork`, from a `.bif` or `.uai` file, which may also end in `.gz`.

    A fault in the file raises `FormatError`, with the line and the variable.
    """
    file = model_path(path)
    return _FORMATS[_suffix(file)].parse(_text(file), str(file))


def write(net: Network | MarkovNetwork, path: Location) -> None:
    """Write a model in the format of the suffix, as for `read`. If that fails, an existing file is left as it was.

    >>> import jbn, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write(jbn.examples.sprinkler(), f"{folder}/sprinkler.bif.gz")
    ...     read(f"{folder}/sprinkler.bif.gz").variables
    ('Cloudy', 'Sprinkler', 'Rain', 'Wet')
    """
    if not isinstance(net, Network | MarkovNetwork):
        raise ArgumentError(f"write(net, path) takes a Network first, not a {type(net).__name__}.")
    if is_traced(*jax.tree.leaves(net)):
        raise ArgumentError("A traced network has no numbers to write. Write it outside jit, vmap and grad.")
    file = model_path(path)
    with replacing(file) as stream:
        stream.writelines(line.encode() for line in _FORMATS[_suffix(file)].format(net))


def read_evidence(path: Location, net: Network | MarkovNetwork) -> Data:
    """Read a UAI evidence file, whose numbers are positions among the variables and states of `net`."""
    if not isinstance(net, Network | MarkovNetwork):
        raise ArgumentError(f"read_evidence(path, net) takes a model second, not a {type(net).__name__}.")
    codes = parse_evidence(_text(_path(path)), str(path), net._domain)
    seen = np.atleast_2d(codes).max(0) >= 0
    return net.from_codes(codes, observed=[v for v, is_seen in zip(net.variables, seen, strict=True) if is_seen])


def write_evidence(data: Data, path: Location) -> None:
    """Write one case or a batch, from `net.encode`, as a UAI evidence file.

    >>> import jbn, tempfile
    >>> net = jbn.examples.sprinkler()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_evidence(net.encode({"Wet": 1}), f"{folder}/sprinkler.uai.evid")
    ...     read_evidence(f"{folder}/sprinkler.uai.evid", net).observed
    ('Wet',)
    """
    if not isinstance(data, Data) or is_traced(data.codes) or len(data.shape) > 1:
        raise ArgumentError(
            "write_evidence takes concrete Data with at most one batch axis, such as net.encode(labels)."
        )
    if data._weights:
        raise FormatError(
            f"UAI cannot hold the soft evidence on {listing([data.variables[v] for v in data._weights])}."
        )
    check_codes(data)
    with replacing(_path(path)) as stream:
        stream.write(format_evidence(np.asarray(data.codes)).encode())


def model_path(path: Location) -> Path:
    if _suffix(file := _path(path)) not in _FORMATS:
        raise FormatError(f"The suffix of {file} names no format that jbn knows. Use .bif or .uai, or add .gz to one.")
    return file


def _path(path: Location) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"The path of a model file must be a string or a Path, not a {type(path).__name__}.")
    return Path(path)


def _suffix(file: Path) -> str:
    return "." + file.name.lower().removesuffix(".gz").rpartition(".")[2]


def _text(file: Path) -> str:
    opener = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        # Old files have Latin-1 in their comments, where it does no harm. The parsers refuse it in names.
        with opener(file, "rt", encoding="utf-8-sig", errors="replace") as stream:
            text: str = stream.read(MAX_CHARACTERS + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(f"{file} is not a whole gzip file: {error}.") from None
    if len(text) > MAX_CHARACTERS:
        raise FormatError(f"{file} is longer than the limit of {MAX_CHARACTERS:,} characters.")
    return text
