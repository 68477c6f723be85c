"""Saving a fit as it goes, so that the same call can take it up again.

A file has a line with the version, a SHA-256 of the rest, and then arrays in NumPy's format. The first array holds
the digests of what was being fitted.
"""

import gzip
import hashlib
import os
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import jax
import numpy as np

from jbn._arrays import Host
from jbn._atomic import replacing
from jbn._errors import ArgumentError, FormatError
from jbn._runtime import as_host, digest, packed, processes, unpacked

Location: TypeAlias = str | os.PathLike[str] | None

SECONDS = 10.0
"""The least time between two saves."""

_NAME = b"jbn checkpoint "
_HEADING = _NAME + b"1\n"


def checked_path(location: Location) -> Path | None:
    if location is None:
        return None
    if not isinstance(location, str | os.PathLike):
        raise ArgumentError(f"checkpoint must be the path of a file, not {location!r}.")
    return Path(location)


def refuse_tracing(path: Path | None) -> None:
    if path is not None:
        raise ArgumentError("A checkpoint cannot be written inside jit, vmap or grad.")


class Checkpoint:
    """The file of the fit that `facts` describe. Of several processes, only the first reads and writes it."""

    def __init__(self, path: Path, facts: Mapping[str, object]) -> None:
        self._path, self._facts = path, {name: digest(fact) for name, fact in facts.items()}
        self._saved_at = -np.inf

    def load(self) -> list[Host] | None:
        """The leaves that were saved last, if there is a file."""
        content = processes.from_first("the checkpoint", b"" if processes.rank() else self._read())
        if not content:
            return None
        facts, *leaves = unpacked(content)
        saved = dict(facts.tolist())
        for name, fact in self._facts.items():
            if saved.get(name) != fact:
                raise self.mismatch(name)
        return leaves

    def agrees(self) -> bool:
        """Whether there is a file, with these facts among its own."""
        content = processes.from_first("the checkpoint", b"" if processes.rank() else self._read())
        return bool(content) and self._facts.items() <= dict(unpacked(content)[0].tolist()).items()

    def save(self, state: object, *, now: bool = False) -> None:
        """Write a pytree, if it is time to. It is at first, so a path that cannot be written fails early."""
        if processes.rank() or not (now or time.monotonic() - self._saved_at >= SECONDS):
            return
        content = packed([np.array([*self._facts.items()]), *map(as_host, jax.tree.leaves(state))])
        with replacing(self._path) as stream:
            stream.write(_HEADING + hashlib.sha256(content).digest() + content)
        self._saved_at = time.monotonic()

    def mismatch(self, name: str) -> ArgumentError:
        return ArgumentError(
            f"{self._path} is the checkpoint of another fit, which differs in {name}. Delete it, or give another path."
        )

    def _read(self) -> bytes:
        if not self._path.exists():
            return b""
        if not self._path.is_file():
            raise ArgumentError(f"checkpoint must be the path of a file, and {self._path} is not one.")
        try:
            with (gzip.open if self._path.suffix.lower() == ".gz" else open)(self._path, "rb") as stream:
                heading = stream.readline(64)
                expected, content = (stream.read(32), stream.read()) if heading == _HEADING else (b"", b"")
        except (gzip.BadGzipFile, EOFError, zlib.error):
            heading = b""
        if not heading.startswith(_NAME):
            raise FormatError(f"{self._path} exists, and is not a checkpoint. Give another path.")
        if heading != _HEADING:
            raise FormatError(f"{self._path} is a checkpoint of another version of jbn. Delete it to start anew.")
        if hashlib.sha256(content).digest() != expected:
            raise FormatError(f"The checkpoint {self._path} is damaged. Delete it to start anew.")
        return bytes(content)
