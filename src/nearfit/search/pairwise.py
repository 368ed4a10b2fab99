"""Indexes over distances that come from elsewhere, a block at a time: never a whole matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearfit.runtime.arrays import Array, read_only, spans
from nearfit.search.best import finish, in_batches, new_best, offer_pairs
from nearfit.search.index import Index, Neighbors, count_rows

_BLOCK_CELLS = 1 << 20
# A kernel's three terms may cancel to a little below zero.
_KERNEL_ROUNDING = 1e-9


def require_distances(block: Array, first_query: int, first_row: int) -> Array:
    if not block.min(initial=0) >= 0:
        query, row = np.argwhere(~(block >= 0))[0]
        raise ValueError(
            f"The distance between query row {first_query + query} and training row {first_row + row} is "
            f"{block[query, row]}. Negative values and NaN are not distances."
        )
    return read_only(block, np.float64)


class PairwiseIndex(Index):
    """`distances(queries, rows)` returns their matrix. Users' own functions run on one thread."""

    def __init__(self, X: Any, distances: Callable[[Any, Any], Array], *, threaded: bool) -> None:
        super().__init__(X)
        self._distances, self._threaded = distances, threaded

    def _search(self, X: Any, k: int) -> Neighbors:
        def answer(batch: slice, found: Neighbors) -> None:
            best = new_best(batch.stop - batch.start, k)
            for rows in spans(self.n_rows, _BLOCK_CELLS // len(best.counts)):
                block = require_distances(self._distances(X[batch], self.data[rows]), batch.start, rows.start)
                offer_pairs(best, block, np.arange(len(block)), np.arange(rows.start, rows.stop))
            finish(best, found.of(batch))

        return in_batches(count_rows(X), k, 128, answer, threaded=self._threaded)


def _items(X: Any) -> Any:
    return [X[[row]] for row in range(X.shape[0])] if hasattr(X, "toarray") else X


def each_pair(function: Callable[..., float], queries: Any, rows: Any) -> Array:
    queries, rows = _items(queries), _items(rows)
    return np.array([[function(query, row) for row in rows] for query in queries], np.float64)


def kernel_distances(kernel: Callable[..., float], queries: Any, rows: Any) -> Array:
    """d² = k(x, x) + k(y, y) - 2 k(x, y). A kernel that is not positive semi-definite gives NaN."""
    own = np.add.outer(*([float(kernel(item, item)) for item in _items(side)] for side in (queries, rows)))
    squares = own - 2 * each_pair(kernel, queries, rows)
    distances: Array = np.sqrt(np.where(squares < -_KERNEL_ROUNDING * np.abs(own), np.nan, np.maximum(squares, 0)))
    return distances


class PrecomputedIndex(Index):
    """Each query is a row of distances to all training rows, of which `columns` are indexed.

    In a sparse matrix, an absent entry is at infinite distance.
    """

    def __init__(self, matrix: Any, columns: Array | None) -> None:
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"A precomputed distance matrix must be square, but its shape is {matrix.shape}.")
        super().__init__(matrix if columns is None else matrix[columns])
        self._columns = slice(None) if columns is None else columns
        for batch in spans(self.n_rows, _BLOCK_CELLS // matrix.shape[1]):
            self._block(self.data, batch)

    def _block(self, X: Any, batch: slice) -> Array:
        block = X[batch]
        if hasattr(block, "tocoo"):
            cells, block = block.tocoo(), np.full(block.shape, np.inf)
            block[cells.row, cells.col] = cells.data
        return require_distances(block, batch.start, 0)[:, self._columns]

    def _search(self, X: Any, k: int) -> Neighbors:
        def answer(batch: slice, found: Neighbors) -> None:
            best = new_best(batch.stop - batch.start, k)
            offer_pairs(best, read_only(self._block(X, batch)), np.arange(len(best.counts)), np.arange(self.n_rows))
            finish(best, found.of(batch))

        return in_batches(X.shape[0], k, _BLOCK_CELLS // X.shape[1], answer)
