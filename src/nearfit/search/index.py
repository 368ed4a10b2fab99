"""What every search returns, and what every index offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, spans

MAX_ROWS = 2**31 - 1024
ENTRIES_AT_ONCE = 1 << 21


class Neighbors(NamedTuple):
    """Two (n_queries, k) arrays sorted by (distance, row), so that one search serves every smaller k."""

    distances: Array
    rows: Array

    @classmethod
    def empty(cls, n_queries: int, k: int) -> "Neighbors":
        return cls(np.empty((n_queries, k)), np.empty((n_queries, k), np.int64))

    def of(self, queries: Any) -> "Neighbors":
        return Neighbors(self.distances[queries], self.rows[queries])


def merge(parts: Sequence[Neighbors], k: int) -> Neighbors:
    """The k nearest among lists for the same queries over different rows, given in any order."""
    distances, rows = (np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
    order = np.lexsort((rows, distances))[:, :k]
    return Neighbors(np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1))


def stacked(parts: Sequence[Neighbors]) -> Neighbors:
    """The lists for consecutive batches of queries, as one."""
    return Neighbors(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def count_rows(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


class Index(ABC):
    """Exact search among fixed rows. What it builds to go faster never changes an answer."""

    def __init__(self, data: Any) -> None:
        self.data, self.n_rows = data, count_rows(data)
        if self.n_rows > MAX_ROWS:
            raise ValueError(f"An index holds at most {MAX_ROWS:,} rows, not {self.n_rows:,}.")

    def __sizeof__(self) -> int:
        # Dask moves whatever looks small, and must move the queries and not the index.
        return 2 * int(getattr(self.data, "nbytes", 0))

    @abstractmethod
    def _search(self, X: Any, k: int) -> Neighbors: ...

    def query(self, X: Any, k: int) -> Neighbors:
        if k > self.n_rows:
            raise ValueError(
                f"Expected n_neighbors <= n_samples_fit, but n_neighbors = {k}, n_samples_fit = {self.n_rows}."
            )
        return self._search(X, k)

    def query_others(self, k: int) -> Neighbors:
        """The neighbours of the index's own rows, each left out by its row number."""
        if k >= self.n_rows:
            raise ValueError(
                f"Expected n_neighbors < n_samples_fit, but n_neighbors = {k}, n_samples_fit = {self.n_rows}."
            )
        return without_rows(self.query(self.data, k + 1), np.arange(self.n_rows))

    def distinct(self) -> tuple["Index", Array | None]:
        """An index over the distinct rows and each row's number in it, or (self, None) if copies are few."""
        return self, None

    def route(self, X: Any, k: int) -> str:
        """The name of the method that would answer this query, for benchmarks and bug reports."""
        return type(self).__name__.removesuffix("Index").lower()


def without_rows(found: Neighbors, own: Array) -> Neighbors:
    """One neighbour fewer for each query: its own row, or the last if earlier duplicates crowded that out."""
    if np.array_equal(found.rows[:, 0], own):
        return Neighbors(found.distances[:, 1:].copy(), found.rows[:, 1:].copy())
    keep = found.rows != own[:, None]
    keep[keep.all(axis=1), -1] = False
    shape = len(own), found.rows.shape[1] - 1
    return Neighbors(found.distances[keep].reshape(shape), found.rows[keep].reshape(shape))


def within_radius(index: Index, X: Any, radius: Any, own: Array | None, *, by_distance: bool) -> tuple[Array, Array]:
    """Object arrays of each query's distances and rows up to `radius`, found by asking for ever more."""
    distances, rows = np.empty((2, count_rows(X)), object)
    waiting, k, radii = np.arange(count_rows(X)), 32, np.broadcast_to(np.ravel(radius), len(rows))
    while len(waiting):
        k, unfinished = min(k, index.n_rows), []
        for batch in spans(len(waiting), ENTRIES_AT_ONCE // k):
            for query, near, found in zip(waiting[batch], *index.query(X[waiting[batch]], k), strict=True):
                if near[-1] <= radii[query] and k < index.n_rows:
                    unfinished.append(query)
                else:
                    kept = (near <= radii[query]) & (near < np.inf) & (found != (-1 if own is None else own[query]))
                    order = slice(None) if by_distance else np.argsort(found[kept])
                    distances[query], rows[query] = near[kept][order], found[kept][order]
        waiting, k = np.array(unfinished, np.int64), 8 * k
    return distances, rows
