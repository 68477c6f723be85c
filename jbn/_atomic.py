"""Writing a file so that a failure leaves what was there before."""

import gzip
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from io import BufferedIOBase
from pathlib import Path


def is_replaced(path: Path) -> bool:
    """A pipe or a device is written to, never replaced."""
    return path.is_file() or not path.exists()


@contextmanager
def replacing(path: Path) -> Iterator[BufferedIOBase]:
    """Open a stream, compressed if `path` ends in `.gz`, whose bytes take the place of `path` on success."""
    if not is_replaced(path):
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    # The draft is an ordinary file beside the target. One from `tempfile` would keep its private permissions.
    draft = target.with_name(f".jbn-{secrets.token_hex(8)}")
    try:
        with _removed_on_termination(draft), draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            compress = path.suffix.lower() == ".gz"
            with gzip.GzipFile(target.name, "wb", 6, file, mtime=0) if compress else nullcontext(file) as sink:
                yield sink
            file.close()
            os.replace(draft, target)
    except BaseException as error:
        draft.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.filename == str(draft):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


@contextmanager
def _removed_on_termination(draft: Path) -> Iterator[None]:
    """SIGTERM ends Python with no clean-up. Where the program has no handler of its own, remove the draft first."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def terminate(*_: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
