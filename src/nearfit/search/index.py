"""What every index offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nearfit.runtime.arrays import Ints
from nearfit.search.answers import Answers
from nearfit.search.matches import Matches
from nearfit.search.neighbors import Neighbors, without_rows

# Rows in the form that their metric takes: a dense or sparse matrix, an object array, or `Shards`.
Searchable: TypeAlias = Any

# Row numbers are int32 in kernels, with room to pad the last block.
MAX_ROWS = 2**31 - 1024
# The most neighbours, over all queries, to ask for in one search.
ENTRIES_AT_ONCE = 1 << 21
_FEWEST_QUERIES_WITHIN = 32
_MOST_BATCH_GROWTH = 64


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
    def fill(self, X: Searchable, answers: Answers) -> None:
        """Find what `answers` asks for each row of X. Its k is at most `n_rows`."""

    def query(self, X: Searchable, k: int) -> Neighbors:
        """The k nearest rows to each row of X. A row that has no distance from a query is infinitely far."""
        if k > self.n_rows:
            raise ValueError(
                f"Expected n_neighbors <= n_samples_fit, but n_neighbors = {k}, n_samples_fit = {self.n_rows}."
            )
        answers = Answers(count_rows(X), k)
        self.fill(X, answers)
        return answers.found

    def query_others(self, k: int) -> Neighbors:
        """The neighbours of the index's own rows, each left out by its row number."""
        if k >= self.n_rows:
            raise ValueError(
                f"Expected n_neighbors < n_samples_fit, but n_neighbors = {k}, n_samples_fit = {self.n_rows}."
            )
        return without_rows(self.query(self.data, k + 1), np.arange(self.n_rows))

    def within(self, X: Searchable, radius: ArrayLike, own: Ints | None = None, *, by_distance: bool = True) -> Matches:
        """The rows at a finite distance of at most `radius` from each row of X.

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
        """
        radii = np.broadcast_to(np.ravel(radius), count_rows(X)).astype(np.float64)
        answers = Answers.within(radii)
        self.fill(X, answers)
        return Matches.of(answers.pairs, len(radii), own, by_distance=by_distance)

    def within_by_batch(
        self, X: Searchable, radius: ArrayLike, own: Ints | None = None
    ) -> Iterator[tuple[slice, Matches]]:
        """`within` for consecutive batches of the queries, whose sizes follow the matches found so far."""
        n_queries = count_rows(X)
        radii = np.broadcast_to(np.ravel(radius), n_queries)
        size = max(_FEWEST_QUERIES_WITHIN, ENTRIES_AT_ONCE // self.n_rows)
        batch = slice(0, 0)
        while batch.stop < n_queries:
            batch = slice(batch.stop, min(batch.stop + size, n_queries))
            matches = self.within(X[batch], radii[batch], None if own is None else own[batch])
            yield batch, matches
            size = 1 + min(_MOST_BATCH_GROWTH * size, size * ENTRIES_AT_ONCE // (len(matches.rows) + 1))

    def distinct(self) -> tuple["Index", Ints | None]:
        """An index over the distinct rows and each row's number in it, or (self, None) if copies are few."""
        return self, None

    def route(self, X: Searchable, k: int) -> str:
        """The name of the method that would answer this query, for benchmarks and bug reports."""
        return type(self).__name__.removesuffix("Index").lower()
