"""Features kept on disk by content and encoder, so that a second or an interrupted fit skips the work."""

import hashlib
import sqlite3
from contextlib import suppress
from typing import Self

import numpy as np

from nearfit.runtime.arrays import Array
from nearfit.runtime.files import cache_folder


class FeatureCache:
    """A cache that cannot be read or written, for whatever reason, only costs time."""

    def __init__(self, encoder: str) -> None:
        self._prefix, self._database = hashlib.sha256(encoder.encode()).digest(), sqlite3.connect(":memory:")
        with suppress(OSError, sqlite3.Error):
            cache_folder("features").mkdir(mode=0o700, parents=True, exist_ok=True)
            self._database = sqlite3.connect(cache_folder("features") / "features.sqlite")
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = NORMAL")
            self._database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()

    def key(self, content: bytes) -> bytes:
        return hashlib.sha256(self._prefix + content).digest()

    def get(self, key: bytes) -> Array | None:
        with suppress(sqlite3.Error):
            for (value,) in self._database.execute("SELECT value FROM features WHERE key = ?", (key,)):
                return np.frombuffer(value, np.float32)
        return None

    def put(self, keys: list[bytes], features: Array) -> None:
        with suppress(sqlite3.Error), self._database:
            rows = zip(keys, map(np.ndarray.tobytes, features.astype(np.float32)), strict=True)
            self._database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)
