"""Features kept on disk by content and encoder, so that a second or an interrupted fit skips the work."""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np

from nearfit.runtime.arrays import Floats
from nearfit.runtime.files import cache_folder


class FeatureCache:
    """One encoder's vectors. A cache that cannot be read or written, for whatever reason, only costs time.

    Use it in a `with` block for one job: an SQLite connection cannot be shared with a thread or a forked child.

    Parameters
    ----------
    identity : str
        Everything, apart from an item's content, that decides its vector.
    """

    def __init__(self, identity: str) -> None:
        self._identity = hashlib.sha256(identity.encode(errors="surrogatepass")).digest()
        self._database: sqlite3.Connection | None = None
        with suppress(OSError, sqlite3.Error):
            folder = cache_folder("features")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._database = sqlite3.connect(folder / "features.sqlite")
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = NORMAL")
            self._database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._database is not None:
            self._database.close()

    def get(self, content: bytes) -> Floats | None:
        """The vector kept for this content, of shape (n_features,), or None."""
        if self._database is None:
            return None
        try:
            row = self._database.execute("SELECT value FROM features WHERE key = ?", (self._key(content),)).fetchone()
        except sqlite3.Error:
            return None
        return None if row is None else np.frombuffer(row[0], np.float32)

    def put(self, contents: Sequence[bytes], vectors: Floats) -> None:
        """Keep a vector for each content. `vectors` is (n_contents, n_features)."""
        if self._database is None:
            return
        rows = [
            (self._key(content), vector.tobytes())
            for content, vector in zip(contents, vectors.astype(np.float32), strict=True)
        ]
        with suppress(sqlite3.Error), self._database:
            self._database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)

    def _key(self, content: bytes) -> bytes:
        return hashlib.sha256(self._identity + content).digest()
