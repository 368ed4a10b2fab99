"""What a search for the k nearest rows returns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Floats, Ints, RowChoice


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


def merge(parts: Sequence[Neighbors], k: int) -> Neighbors:
    """The k nearest among lists for the same queries over different rows, given in any order."""
    distances = np.hstack([part.distances for part in parts])
    rows = np.hstack([part.rows for part in parts])
    order = np.lexsort((rows, distances))[:, :k]
    return Neighbors(np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1))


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
