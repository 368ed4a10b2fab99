"""Indexes over distances that come from elsewhere, a block at a time: never a whole matrix."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from nearfit.runtime.arrays import Array, Floats, Ints, Matrix, read_only, spans
from nearfit.runtime.threads import stop_if_cancelled
from nearfit.search.answers import Answers
from nearfit.search.best import Request, finish, new_best, offer_pairs
from nearfit.search.dense.points import require_finite
from nearfit.search.index import Index, Searchable

# From some queries and some rows to their distances, of shape (n_queries, n_rows).
BlockDistances = Callable[[Searchable, Searchable], Floats]

_BLOCK_CELLS = 1 << 20
_QUERIES_PER_BLOCK = 128
# A kernel's three terms may cancel to a little below zero.
_KERNEL_ROUNDING = 1e-9


def _checked_distances(block: Array, first_query: int, first_row: int) -> Floats:
    if not block.min(initial=0) >= 0:
        query, row = np.argwhere(~(block >= 0))[0]
        raise ValueError(
            f"The distance between query row {first_query + query} and training row {first_row + row} is "
            f"{block[query, row]}. Negative values and NaN are not distances."
        )
    return read_only(block, np.float64)


class PairwiseIndex(Index):
    """Computes every distance with a function of two blocks. Users' own functions are not `threaded`."""

    def __init__(self, X: Searchable, distances: BlockDistances, *, threaded: bool) -> None:
        super().__init__(X)
        self._distances = distances
        self._threaded = threaded

    def fill(self, X: Searchable, answers: Answers) -> None:
        """Offer every row to every query."""

        def answer(asked: Ints, request: Request) -> None:
            best = new_best(asked, request)
            queries = X[asked]
            for rows in spans(self.n_rows, _BLOCK_CELLS // len(asked)):
                stop_if_cancelled()
                block = _checked_distances(self._distances(queries, self.data[rows]), asked[0], rows.start)
                offer_pairs(best, block, np.arange(len(asked)), np.arange(rows.start, rows.stop))
            finish(best, request.found)

        answers.in_batches(_QUERIES_PER_BLOCK, answer, threaded=self._threaded)


def _require_dense(queries: Matrix, rows: Matrix) -> None:
    if sparse.issparse(queries) or sparse.issparse(rows):
        raise ValueError("This metric is not valid for sparse input.")


def scipy_distances(name: str, queries: Matrix, rows: Matrix, *, boolean: bool = False) -> Floats:
    """SciPy's metric of this name. A `boolean` one sees only whether each value is zero."""
    from scipy.spatial.distance import cdist

    _require_dense(queries, rows)
    require_finite(queries)
    distances: Floats = cdist(queries != 0, rows != 0, name) if boolean else cdist(queries, rows, name)
    # Two all-zero rows give 0/0, and are identical.
    return np.nan_to_num(distances, nan=0.0, posinf=np.inf)


def _single_rows(X: Searchable) -> Sequence[object]:
    return [X[[row]] for row in range(X.shape[0])] if sparse.issparse(X) else list(X)


def each_pair(function: Callable[..., float], queries: Searchable, rows: Searchable) -> Floats:
    """`function(query, row)` for every pair, with shape (n_queries, n_rows)."""
    single_rows = _single_rows(rows)
    values = []
    for query in _single_rows(queries):
        stop_if_cancelled()
        values.append([function(query, row) for row in single_rows])
    return np.array(values, np.float64)


def kernel_distances(kernel: Callable[..., float], queries: Searchable, rows: Searchable) -> Floats:
    """d² = k(x, x) + k(y, y) - 2 k(x, y). A kernel that is not positive semi-definite gives NaN."""
    query_squares = [float(kernel(query, query)) for query in _single_rows(queries)]
    row_squares = [float(kernel(row, row)) for row in _single_rows(rows)]
    both_squares = np.add.outer(query_squares, row_squares)
    squares = both_squares - 2 * each_pair(kernel, queries, rows)
    is_negative = squares < -_KERNEL_ROUNDING * np.abs(both_squares)
    distances: Floats = np.sqrt(np.where(is_negative, np.nan, np.maximum(squares, 0)))
    return distances


class PrecomputedIndex(Index):
    """Each query is a row of distances to all training rows, of which `rows` are indexed; by default all.

    In a sparse matrix, an absent entry is at infinite distance.
    """

    def __init__(self, matrix: Matrix, rows: Ints | None = None) -> None:
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"A precomputed distance matrix must be square, but its shape is {matrix.shape}.")
        super().__init__(matrix if rows is None else matrix[rows])
        self._columns = slice(None) if rows is None else rows
        for batch in spans(self.n_rows, _BLOCK_CELLS // matrix.shape[1]):
            self._block(self.data, batch)  # Bad distances fail here, at fit.

    def _block(self, X: Searchable, batch: slice) -> Floats:
        block = X[batch]
        if sparse.issparse(block):
            entries = block.tocoo()
            block = np.full(block.shape, np.inf)
            block[entries.row, entries.col] = entries.data
        return _checked_distances(block, batch.start, 0)[:, self._columns]

    def fill(self, X: Matrix, answers: Answers) -> None:
        """Offer every entry of X."""

        def answer(asked: Ints, request: Request) -> None:
            block = read_only(self._block(X, slice(asked[0], asked[-1] + 1)))
            best = new_best(asked, request)
            offer_pairs(best, block, np.arange(len(asked)), np.arange(self.n_rows))
            finish(best, request.found)

        answers.in_batches(_BLOCK_CELLS // X.shape[1], answer)
