"""The bytes of a table, which can be read more than once."""

import gzip
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from jbn._atomic import remove_scratch_file, scratch_files
from jbn._cli.options import STANDARD_INPUT
from jbn._errors import FormatError

_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".zst": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}


class InputFile:
    """A file, or a temporary copy of a pipe. As a string, it is the name that messages use."""

    def __init__(self, path: Path) -> None:
        self._name = "standard input" if path == STANDARD_INPUT else str(path)
        self.suffix = path.suffix.lower()
        self._decompressor = _DECOMPRESSORS.get(self.suffix) or _DECOMPRESSORS.get(path.resolve().suffix.lower())
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as stream:
            if path != STANDARD_INPUT and path.is_file():
                self._path = path.resolve()
            else:
                descriptor, name = tempfile.mkstemp(prefix="jbn-")
                self._path = Path(name)
                scratch_files.add(self._path)
                weakref.finalize(self, remove_scratch_file, self._path)
                with open(descriptor, "wb") as copy:
                    shutil.copyfileobj(stream, copy)

    def __str__(self) -> str:
        return self._name

    @contextmanager
    def open(self) -> Iterator[Any]:
        """A binary stream, decompressed. Its checksum is verified when its end is read."""
        with self._path.open("rb") as stream, ExitStack() as stack:
            if not self._decompressor:
                yield stream
                return
            try:
                yield stack.enter_context(self._decompressor(stream))
            except (OSError, EOFError, zlib.error) as error:
                raise self.damaged(error, "its compressed data") from None

    def verify(self) -> None:
        """Raise if the compressed data is damaged, which would explain any other fault in the table."""
        with self.open() as stream:
            while self._decompressor and stream.read(2**20):
                pass

    def damaged(self, error: Exception, part: str) -> FormatError:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        return FormatError(
            f"{self} cannot be read as a table: {part} is damaged or cut short ({cause}). Copy or save it again."
        )
