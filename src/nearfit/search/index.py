"""What every search returns, and what every index offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nearfit.runtime.arrays import Array, Floats, Ints, RowChoice, spans

# Rows in the form that their metric takes: a dense or sparse matrix, an object array, or `Shards`.
Searchable: TypeAlias = Any

# Row numbers are int32 in kernels, with room to pad the last block.
MAX_ROWS = 2**31 - 1024
# The most neighbours, over all queries, to ask for in one search.
ENTRIES_AT_ONCE = 1 << 21
# A search within a radius asks for this many neighbours, and then for this many times more.
_FIRST_K = 32
_K_GROWTH = 8


class Neighbors(NamedTuple):
    """Each query's nearest rows, sorted by (distance, row), so that one search serves every smaller k."""

    distances: Floats  # (n_queries, k)
    rows: Ints  # (n_queries, k)

    @classmethod
    def empty(cls, n_queries: int, k: int) -> "Neighbors":
        """Room for the answers."""
        return cls(np.empty((n_queries, k)), np.empty((n_queries, k), np.int64))

    def of(self, queries: RowChoice) -> "Neighbors":
        """The lists of some queries. A slice gives a view."""
        return Neighbors(self.distances[queries], self.rows[queries])

    def put(self, queries: RowChoice, found: "Neighbors") -> None:
        """Overwrite the lists of some queries."""
        self.distances[queries] = found.distances
        self.rows[queries] = found.rows


def _concatenated(parts: Sequence[Neighbors], axis: int) -> Neighbors:
    distances = np.concatenate([part.distances for part in parts], axis)
    rows = np.concatenate([part.rows for part in parts], axis)
    return Neighbors(distances, rows)


def merge(parts: Sequence[Neighbors], k: int) -> Neighbors:
    """The k nearest among lists for the same queries over different rows, given in any order."""
    distances, rows = _concatenated(parts, axis=1)
    order = np.lexsort((rows, distances))[:, :k]
    return Neighbors(np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1))


def stacked(parts: Sequence[Neighbors]) -> Neighbors:
    """The lists for consecutive batches of queries, as one."""
    return _concatenated(parts, axis=0)


def without_rows(found: Neighbors, own: Ints) -> Neighbors:
    """One neighbour fewer for each query: its own row, or the last if earlier duplicates crowded that out.

    `own` has shape (n_queries,).
    """
    if np.array_equal(found.rows[:, 0], own):
        return Neighbors(found.distances[:, 1:].copy(), found.rows[:, 1:].copy())
    keep = found.rows != own[:, None]
    crowded_out = keep.all(axis=1)
    keep[crowded_out, -1] = False
    shape = len(own), found.rows.shape[1] - 1
    return Neighbors(found.distances[keep].reshape(shape), found.rows[keep].reshape(shape))


def count_rows(X: Searchable) -> int:
    """The number of rows. A sparse matrix has no `len`, and a list has no `shape`."""
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


class Index(ABC):
    """Exact search among fixed rows. What it builds to go faster never changes an answer.

    Attributes
    ----------
    data : Searchable
        The rows.
    n_rows : int
        How many there are.
    """

    def __init__(self, data: Searchable) -> None:
        self.data = data
        self.n_rows = count_rows(data)
        if self.n_rows > MAX_ROWS:
            raise ValueError(f"An index holds at most {MAX_ROWS:,} rows, not {self.n_rows:,}.")

    def __sizeof__(self) -> int:
        # Dask moves whatever looks small, and must move the queries and not the index.
        return 2 * int(getattr(self.data, "nbytes", 0))

    @abstractmethod
    def _search(self, X: Searchable, k: int) -> Neighbors:
        """Answer `query`, for a k that is at most `n_rows`."""

    def query(self, X: Searchable, k: int) -> Neighbors:
        """The k nearest rows to each row of X. A row that has no distance from a query is infinitely far."""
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

    def within(
        self, X: Searchable, radius: ArrayLike, own: Ints | None = None, *, by_distance: bool = True
    ) -> tuple[Array, Array]:
        """The rows at a finite distance of at most `radius` from each row of X.

        This default asks for ever more neighbours, until the last lies beyond the radius.

        Parameters
        ----------
        X : Searchable
            The queries.
        radius : float or array-like of shape (n_queries,)
            The greatest distance.
        own : ndarray of shape (n_queries,), default=None
            A row to leave out for each query.
        by_distance : bool, default=True
            Whether to sort by (distance, row), or else by row.

        Returns
        -------
        distances, rows : object ndarrays of shape (n_queries,)
            One array for each query.
        """
        n_queries = count_rows(X)
        radii = np.broadcast_to(np.ravel(radius), n_queries)
        all_distances = np.empty(n_queries, object)
        all_rows = np.empty(n_queries, object)
        waiting = np.arange(n_queries)
        k = min(_FIRST_K, self.n_rows)
        while len(waiting):
            unfinished = []
            for batch in spans(len(waiting), ENTRIES_AT_ONCE // k):
                queries = waiting[batch]
                found = self.query(X[queries], k)
                is_inside = (found.distances <= radii[queries, None]) & (found.distances < np.inf)
                may_have_more = is_inside[:, -1] & (k < self.n_rows)
                unfinished.append(queries[may_have_more])
                if own is not None:
                    is_inside &= found.rows != own[queries, None]
                for line in np.flatnonzero(~may_have_more):
                    distances = found.distances[line][is_inside[line]]
                    rows = found.rows[line][is_inside[line]]
                    order = slice(None) if by_distance else np.argsort(rows)
                    all_distances[queries[line]] = distances[order]
                    all_rows[queries[line]] = rows[order]
            waiting = np.concatenate(unfinished)
            k = min(_K_GROWTH * k, self.n_rows)
        return all_distances, all_rows

    def distinct(self) -> tuple["Index", Ints | None]:
        """An index over the distinct rows and each row's number in it, or (self, None) if copies are few."""
        return self, None

    def route(self, X: Searchable, k: int) -> str:
        """The name of the method that would answer this query, for benchmarks and bug reports."""
        return type(self).__name__.removesuffix("Index").lower()
