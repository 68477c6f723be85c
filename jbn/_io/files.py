"""Reading and writing models, in the format that a file's suffix names."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import is_traced
from jbn._atomic import replacing
from jbn._errors import ArgumentError, FormatError, listing, wrong_kind
from jbn._exact.question import discrete_variables_of
from jbn._io.bif_reader import parse_bif
from jbn._io.bif_writer import format_bif
from jbn._io.json.file import format_json, parse_json
from jbn._io.limits import MAX_BYTES
from jbn._io.net_reader import parse_net
from jbn._io.net_writer import format_net
from jbn._io.uai import format_evidence, format_uai, parse_evidence, parse_uai
from jbn._io.xdsl_reader import parse_xdsl
from jbn._io.xdsl_writer import format_xdsl
from jbn._io.xmlbif import format_xmlbif, parse_xmlbif
from jbn._model.data import Data
from jbn._model.markov import MarkovNetwork
from jbn._model.network import Network
from jbn._model.validity import check_codes

Location = str | os.PathLike[str]


class _Format(NamedTuple):
    parse: Callable[[Any, str], Any]
    format: Callable[[Any, bool], Iterable[str]]
    is_xml: bool = False
    """XML declares its own encoding, so its parser takes bytes."""


_FORMATS = {
    ".json": _Format(parse_json, lambda model, _: format_json(model)),
    ".bif": _Format(parse_bif, format_bif),
    **dict.fromkeys((".xml", ".xmlbif", ".bifxml"), _Format(parse_xmlbif, format_xmlbif, is_xml=True)),
    **dict.fromkeys((".net", ".oobn"), _Format(parse_net, format_net)),
    ".xdsl": _Format(parse_xdsl, format_xdsl, is_xml=True),
    ".uai": _Format(parse_uai, format_uai),
}


def read(path: Location) -> Any:
    """Read a model from a `.json`, `.bif`, `.xml`, `.net`, `.xdsl` or `.uai` file, which may also end in `.gz`.

    The result is a `Network`, unless the file holds another kind of model, such as an influence diagram. A fault in
    the file, or something that jbn cannot represent, raises `FormatError` with the line and the variable.
    """
    file = model_path(path)
    parse, _, is_xml = _FORMATS[_suffix(file)]
    with np.errstate(all="ignore"):  # numbers that overflow are refused when the model is checked
        return parse(_bytes(file) if is_xml else _text(file), str(file))


def write(net: Any, path: Location, *, portable: bool = False) -> None:
    """Write a model in the format of the suffix, as for `read`. If that fails, an existing file is left as it was.

    Only `.json` holds every model, bit for bit. `portable` keeps to what pgmpy and pyAgrum read in the other formats:
    tables in place of compact CPDs, and identifiers as names. jbn reads the real names back.

    >>> import jbn, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write(jbn.examples.sprinkler(), f"{folder}/sprinkler.bif.gz")
    ...     read(f"{folder}/sprinkler.bif.gz").variables
    ('Cloudy', 'Sprinkler', 'Rain', 'Wet')
    """
    if isinstance(net, str | os.PathLike):
        raise wrong_kind("write(net, path) takes the model first", net)
    file = model_path(path)
    lines = model_text(net, _suffix(file), portable=portable)
    with replacing(file) as stream, np.errstate(all="ignore"):
        written = 0
        for line in lines:
            written += stream.write(line.encode())
            if written > MAX_BYTES:
                raise FormatError(f"{file} would be longer than the limit of {MAX_BYTES:,} bytes, and not read back.")


def model_text(model: Any, suffix: str, *, portable: bool = False) -> Iterable[str]:
    """The text of a file with this suffix, such as ".bif", piece by piece."""
    if is_traced(*jax.tree.leaves(model)):
        raise ArgumentError("A traced network has no numbers to write. Write it outside jit, vmap and grad.")
    return _FORMATS[suffix].format(model, portable)


def read_evidence(path: Location, net: Network | MarkovNetwork) -> Data:
    """Read a UAI evidence file, whose numbers are positions among the variables and states of `net`."""
    if not isinstance(net, Network | MarkovNetwork):
        raise wrong_kind("read_evidence(path, net) takes a model second", net)
    codes = parse_evidence(_text(_path(path)), str(path), discrete_variables_of(net))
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
    if data._domain.continuous:
        raise FormatError(f"UAI cannot hold the continuous {listing(data._domain.continuous)}.")
    check_codes(data)
    with replacing(_path(path)) as stream:
        stream.write(format_evidence(np.asarray(data.codes)).encode())


def model_path(path: Location) -> Path:
    if _suffix(file := _path(path)) not in _FORMATS:
        raise FormatError(
            f"The suffix of {file} names no format that jbn knows. "
            "Use .json, .bif, .xml, .net, .xdsl or .uai, or add .gz to one."
        )
    return file


def _path(path: Location) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise wrong_kind("The path of a model file must be a string or a Path", path)
    return Path(path)


def _suffix(file: Path) -> str:
    return "." + file.name.lower().removesuffix(".gz").rpartition(".")[2]


def _bytes(file: Path) -> bytes:
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(f"{file} is not a whole gzip file: {error}.") from None
    if len(content) > MAX_BYTES:
        raise FormatError(f"{file} is longer than the limit of {MAX_BYTES:,} bytes.")
    return content


def _text(file: Path) -> str:
    # Old files have Latin-1 in their comments, where it does no harm. The parsers refuse it in names.
    return io.TextIOWrapper(io.BytesIO(_bytes(file)), "utf-8-sig", "replace").read()
