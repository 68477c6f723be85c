"""Reading and writing models, in the format that a file's suffix names."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jbn._arrays import has_tracers, is_traced
from jbn._atomic import replacing
from jbn._errors import ArgumentError, FormatError, listing, wrong_kind
from jbn._io.bif.reader import parse_bif
from jbn._io.bif.writer import format_bif
from jbn._io.conventions import Conventions
from jbn._io.json.file import AnyModel, advice_on_saving, format_json, parse_json
from jbn._io.limits import MAX_BYTES
from jbn._io.net.reader import parse_net
from jbn._io.net.writer import format_net
from jbn._io.nodes import BeyondFormatError
from jbn._io.uai import format_evidence, format_uai, parse_evidence, parse_uai
from jbn._io.validity import check_writable
from jbn._io.xdsl.reader import parse_xdsl
from jbn._io.xdsl.writer import format_xdsl
from jbn._io.xmlbif import format_xmlbif, parse_xmlbif
from jbn._model import MarkovNetwork, Network, discrete_domain_of
from jbn._model.data import Data, cases_of, check_codes

Location = str | os.PathLike[str]


class _Format(NamedTuple):
    parse: Callable[[Any, str, Conventions], AnyModel]
    format: Callable[[AnyModel, bool], Iterable[str]]
    is_xml: bool = False
    """XML declares its own encoding, so its parser takes bytes."""
    has_two_orders: bool = False
    """Whether aGrUM lists this format's tables with the first parent varying fastest, against the specification."""


_FORMATS = {
    ".json": _Format(lambda text, source, _: parse_json(text, source), lambda model, _: format_json(model)),
    ".bif": _Format(lambda text, source, _: parse_bif(text, source), format_bif),
    **dict.fromkeys((".xml", ".xmlbif", ".bifxml"), _Format(parse_xmlbif, format_xmlbif, is_xml=True)),
    **dict.fromkeys((".net", ".oobn"), _Format(parse_net, format_net, has_two_orders=True)),
    ".xdsl": _Format(parse_xdsl, format_xdsl, is_xml=True, has_two_orders=True),
    ".uai": _Format(parse_uai, format_uai, has_two_orders=True),
}


def read(path: Location, *, no_forgetting: bool = False, first_parent_fastest: bool | None = None) -> AnyModel:
    """Read a model from a `.json`, `.bif`, `.xml`, `.net`, `.xdsl` or `.uai` file, which may also end in `.gz`.

    The result is a `Network`, unless the file holds another kind of model, such as an influence diagram. A fault in
    the file, or something that jbn cannot represent, raises `FormatError` with the line and the variable.

    Where a file does not show its meaning, a `FormatWarning` names the argument that settles it. `no_forgetting=True`
    says that decisions remember, as jbn's always do, though the file lacks the arcs that Hugin and pyAgrum would need.
    `first_parent_fastest` gives the order of the tables in XDSL, NET and UAI: True is aGrUM's, and False the format's.
    """
    file = model_path(path)
    parse, _, is_xml, has_two_orders = _FORMATS[_suffix(file)]
    if first_parent_fastest is not None and not has_two_orders:
        raise ArgumentError(f"first_parent_fastest is for .xdsl, .net and .uai files. Leave it out for {file}.")
    with np.errstate(all="ignore"):  # numbers that overflow are refused when the model is checked
        content = _bytes(file) if is_xml else _text(file)
        return parse(content, str(file), Conventions(no_forgetting, first_parent_fastest))


def write(net: AnyModel, path: Location, *, portable: bool = False) -> None:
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
    with replacing(file) as stream, np.errstate(all="ignore"):
        written = 0
        for line in model_text(net, _suffix(file), portable=portable):
            written += stream.write(line.encode())
            if written > MAX_BYTES:
                raise FormatError(f"{file} would be longer than the limit of {MAX_BYTES:,} bytes, and not read back.")


def model_text(model: AnyModel, suffix: str, *, portable: bool = False) -> Iterator[str]:
    """The text of a file with this suffix, such as ".bif", piece by piece."""
    if has_tracers(model):
        raise ArgumentError("A traced network has no numbers to write. Write it outside jit, vmap and grad.")
    if suffix != ".json":  # the JSON writer makes this check after its own
        check_writable(model)
    try:
        yield from _FORMATS[suffix].format(model, portable)
    except BeyondFormatError as error:
        raise FormatError(f"{error} {advice_on_saving(model)}".rstrip()) from None


def read_evidence(path: Location, net: Network | MarkovNetwork) -> Data:
    """Read a UAI evidence file, whose numbers are positions among the variables and states of `net`."""
    if not isinstance(net, Network | MarkovNetwork):
        raise wrong_kind("read_evidence(path, net) takes a model second", net)
    codes = parse_evidence(_text(_path(path)), str(path), discrete_domain_of(net))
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
    cases = cases_of(data)
    if cases.likelihoods:
        names = [data.variables[v] for v in cases.likelihoods]
        raise FormatError(f"UAI cannot hold the soft evidence on {listing(names)}.")
    if cases.domain.continuous:
        raise FormatError(f"UAI cannot hold the continuous {listing(cases.domain.continuous)}.")
    check_codes(cases)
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
    is_compressed = file.suffix.lower() == ".gz"
    try:
        with gzip.open(file) if is_compressed else file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(f"{file} is not a whole gzip file, so it is cut short or corrupt: {error}.") from None
    if is_compressed and not content and not file.stat().st_size:  # gzip reads a file of no bytes as empty text
        raise FormatError(f"{file} is not a whole gzip file: it is empty.")
    if len(content) > MAX_BYTES:
        raise FormatError(f"{file} is longer than the limit of {MAX_BYTES:,} bytes.")
    return content


def _text(file: Path) -> str:
    # Old files have Latin-1 in their comments, where it does no harm. The parsers refuse it in names.
    return io.TextIOWrapper(io.BytesIO(_bytes(file)), "utf-8-sig", "replace").read()
