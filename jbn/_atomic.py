"""Writing a file so that a failure leaves what was there before."""

import gzip
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[BufferedIOBase]:
    """Open a stream, compressed if `path` ends in `.gz`, whose bytes take the place of `path` on success."""
    if path.exists() and not path.is_file():  # a pipe or a device is written to, never replaced
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".jbn-") as folder:
        draft = Path(folder, target.name)
        compress = path.suffix.lower() == ".gz"
        with gzip.GzipFile(draft, "wb", compresslevel=6, mtime=0) if compress else draft.open("wb") as stream:
            yield stream
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
