"""Where nearfit keeps its caches, and how it replaces a file without ever leaving half of one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import platformdirs


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("NEARFIT_CACHE") or platformdirs.user_cache_dir("nearfit")) / name


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` only once it is complete and on disk."""
    if Path(path).exists() and not Path(path).is_file():
        # A pipe or a device, such as /dev/stdout, must be written to and not replaced.
        with Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
