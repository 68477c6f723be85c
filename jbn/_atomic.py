"""Writing a file so that a failure or a signal leaves what was there before, and nothing else."""

import gzip
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from io import BufferedIOBase
from pathlib import Path

scratch_files: set[Path] = set()
"""The drafts and temporary copies that exist now. A process that a signal ends must remove them first."""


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
    scratch_files.add(draft)
    try:
        with handling_signals(_clean_up_and_end, instead_of=[signal.SIG_DFL]), draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            compress = path.suffix.lower() == ".gz"
            with gzip.GzipFile(target.name, "wb", 6, file, mtime=0) if compress else nullcontext(file) as sink:
                yield sink
            file.close()
            os.replace(draft, target)
    except OSError as error:
        if error.filename == str(draft):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        remove_scratch_file(draft)


def remove_scratch_file(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
    scratch_files.discard(path)


def remove_scratch_files() -> None:
    """Call this only as the process ends."""
    if os.name == "nt":  # where an open file cannot be removed
        os.closerange(3, 8192)
    for path in scratch_files.copy():
        remove_scratch_file(path)


@contextmanager
def handling_signals(handler: Callable[..., None] | int, *, instead_of: list[object]) -> Iterator[None]:
    """Give SIGINT and SIGTERM this handler for a while, if theirs is among `instead_of`. Only the main thread can."""
    with ExitStack() as stack:
        for number in signal.SIGINT, signal.SIGTERM:
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) in instead_of:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _clean_up_and_end(number: int, _: object) -> None:
    """A signal's default action ends Python without running any `finally` clause."""
    remove_scratch_files()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
