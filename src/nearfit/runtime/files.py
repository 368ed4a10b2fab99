"""Where nearfit keeps its caches, and how it replaces a file without ever leaving half of one."""

import errno
import os
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import IO

import platformdirs

# Errors that only writing gives. The system does not say which file they are about.
OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Signals that end the process without running any `finally`. Windows has only the first.
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
# Drafts and scratch folders, each with the process that made it.
_unfinished: dict[Path, int] = {}


def cache_folder(name: str) -> Path:
    """The folder of one cache. It may not exist yet."""
    return Path(os.environ.get("NEARFIT_CACHE") or platformdirs.user_cache_dir("nearfit")) / name


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.unlink(missing_ok=True)


def remove_unfinished() -> None:
    """Remove every thread's drafts, before the process ends abruptly."""
    for path, process in list(_unfinished.items()):
        if process == os.getpid():
            _remove(path)


def _end_tidily(number: int, frame: FrameType | None) -> None:
    remove_unfinished()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


@contextmanager
def _removed_at_the_end(path: Path) -> Iterator[None]:
    """Remove a path after the block, or when a signal ends the process. A program's own handlers are left alone."""
    can_handle_signals = threading.current_thread() is threading.main_thread()
    handled = [own for own in _ENDING_SIGNALS if can_handle_signals and signal.getsignal(own) == signal.SIG_DFL]
    _unfinished[path] = os.getpid()
    try:
        for number in handled:
            signal.signal(number, _end_tidily)
        yield
    finally:
        _remove(path)
        del _unfinished[path]
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder that is removed after the block."""
    folder = Path(tempfile.mkdtemp(prefix="nearfit-"))
    with _removed_at_the_end(folder):
        yield folder


@contextmanager
def _naming_errors(path: str | os.PathLike[str], draft: Path) -> Iterator[None]:
    """Errors of writing name the file that the user asked for."""
    try:
        yield
    except OSError as error:
        if error.errno in OUT_OF_SPACE or error.filename == str(draft):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` only once it is complete and on disk."""
    if Path(path).exists() and not Path(path).is_file():
        # A pipe or a device, such as /dev/stdout, must be written to and not replaced.
        with _naming_errors(path, Path(path)), Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    with _naming_errors(path, draft), _removed_at_the_end(draft):
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
