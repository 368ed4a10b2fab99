"""Search among sparse rows through an inverted index, without ever making them dense.

A row's *size* is its sum of squares or, for Manhattan distance, of absolute values. The squared Euclidean or the
Manhattan distance between two rows is the sum of their sizes, less an *overlap* from the columns that both fill.
That screens the rows, and the dense distance confirms them.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nearfit.runtime.arrays import Floats, Ints, Matrix, Sparse, power_of_two_scale, read_only, round_up
from nearfit.runtime.jit import inlined, kernel, subroutine
from nearfit.runtime.lanes import LANES, branchless, filled, first_lanes, load, lowest_bit, store
from nearfit.runtime.threads import stop_if_cancelled
from nearfit.search.answers import Answers
from nearfit.search.best import Best, Request, finish, new_best, offer, scratch_best, trim
from nearfit.search.dense.distances import SMALLEST_SAFE_SUM, distance, invert_lengths
from nearfit.search.dense.points import COSINE, EUCLIDEAN, HAMMING, MANHATTAN, Points
from nearfit.search.index import Index

# Rows whose overlaps fit in the processor's second-level cache together.
_BLOCK_ROWS = 1 << 15
_PAIRS_PER_CALL = 1 << 23
_MOST_QUERIES_PER_BATCH = 256
_LARGEST_SIZE = 1e150
# Columns are numbered in int32.
_MOST_COLUMNS = (1 << 31) - 1
_FLOAT_BYTES = 8
# The relative error that each term can add to a size or an overlap, and that an exact distance can have.
_ROUNDING_PER_TERM = 1e-15
_DISTANCE_ROUNDING = 1e-12


class _Compressed(NamedTuple):
    """A CSR matrix or, for the inverted index, a CSC one, under SciPy's names."""

    indptr: Ints
    indices: Ints
    data: Floats


class _SparseRows(NamedTuple):
    cells: _Compressed
    factors: Floats  # (n_rows,) what each row is multiplied by for the screen: the inverse length, for cosine
    sizes: Floats  # (n_rows,) after that, padded to whole vectors


class _Block(NamedTuple):
    """A run of rows, and for each column the rows that fill it, counted from `start`."""

    start: int
    stop: int
    postings: _Compressed


class _Measure(NamedTuple):
    """How one search compares rows."""

    kind: int
    p: float
    width: int
    scale: float
    most_columns: int  # that a row and a query can fill between them
    is_screened: bool  # or else every distance is computed


def _compressed(matrix: sparse.csr_array | sparse.csc_array) -> _Compressed:
    return _Compressed(read_only(matrix.indptr, np.int64), read_only(matrix.indices, np.int32), read_only(matrix.data))


def _canonical(X: Matrix) -> Sparse:
    """float64 CSR with sorted, unique and in-range columns. The caller's matrix is left alone."""
    if X.shape[1] > _MOST_COLUMNS:
        raise ValueError(f"Sparse input may have at most {_MOST_COLUMNS:,} columns, not {X.shape[1]:,}.")
    matrix = sparse.csr_array(X, dtype=np.float64)
    matrix.check_format()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    is_finite = np.isfinite(matrix.data)
    if not is_finite.all():
        row = np.searchsorted(matrix.indptr, is_finite.argmin(), "right") - 1
        raise ValueError(f"Input X contains NaN or infinity in row {row}.")
    return matrix


def _longest_row(cells: _Compressed) -> int:
    return int(np.diff(cells.indptr).max())


@kernel
def _measure_lengths(cells: _Compressed, kind: int, origin: Floats, lengths: Floats) -> None:
    """Each row's distance from `origin`, which is zeros, with its values read as a dense row."""
    no_norms = origin[:0]
    for row in range(len(lengths)):
        start = cells.indptr[row]
        address = np.int64(cells.data.ctypes.data) + _FLOAT_BYTES * start
        values = Points(address, 0, _FLOAT_BYTES, cells.indptr[row + 1] - start, no_norms)
        lengths[row] = distance(values, 0, origin, 1.0, kind, 2.0)


@inlined
def _mark_columns(queries: _SparseRows, query: int, places: Ints, step: int) -> None:
    """With a step of 1, note where each of a query's columns stands among them, from 1. With 0, clear that."""
    start = queries.cells.indptr[query]
    for cell in range(start, queries.cells.indptr[query + 1]):
        if queries.cells.indices[cell] < len(places):
            places[queries.cells.indices[cell]] = step * (1 + cell - start)


@inlined
def _exact_distance(
    rows: _SparseRows, row: int, queries: _SparseRows, query: int, places: Ints, measure: _Measure, pair: Floats
) -> float:
    """The dense distance over just the columns that either row fills, which are copied to the two lines of `pair`.

    The query's columns come first, and then a place for each of the row's, which is 0 in both if they share it.
    """
    query_cells = queries.cells.data[queries.cells.indptr[query] : queries.cells.indptr[query + 1]]
    row_cells = rows.cells.data[rows.cells.indptr[row] : rows.cells.indptr[row + 1]]
    row_columns = rows.cells.indices[rows.cells.indptr[row] : rows.cells.indptr[row + 1]]
    n_columns = len(query_cells) + len(row_cells)
    of_row, of_query = pair[0], pair[1]
    for cell in range(n_columns):
        of_row[cell] = 0.0
        of_query[cell] = 0.0
    for cell in range(len(query_cells)):
        of_query[cell] = query_cells[cell]
    for cell in range(len(row_cells)):
        place = np.int64(places[np.uint32(row_columns[cell])])
        of_row[np.uint64(branchless(place > 0, place - 1, len(query_cells) + cell))] = row_cells[cell]
    if n_columns == 0:
        return 1.0 if measure.kind == COSINE else 0.0
    store(pair, pair.shape[1] + n_columns, filled(0.0))  # A query is padded with zeros.
    address: int = np.int64(pair.ctypes.data)  # type: ignore[assignment]
    dense_row = Points(address, 0, _FLOAT_BYTES, n_columns, rows.factors[row : row + 1])
    result = distance(dense_row, 0, pair[1], queries.factors[query], measure.kind, measure.p)
    if measure.kind == HAMMING:  # That was a share of these columns, and not of all.
        return round(result * n_columns) / measure.width
    return result


@inlined
def _add_overlaps(postings: _Compressed, queries: _SparseRows, query: int, kind: int, overlaps: Floats) -> None:
    """Add one query's overlap with each row of a block."""
    for cell in range(queries.cells.indptr[query], queries.cells.indptr[query + 1]):
        column = queries.cells.indices[cell]
        value = queries.cells.data[cell] * queries.factors[query]
        if column + 1 < len(postings.indptr):
            # Unsigned, so that numba does not test for negative indexes.
            for posting in range(np.uint64(postings.indptr[column]), np.uint64(postings.indptr[column + 1])):
                other = postings.data[posting]
                overlap = abs(value) + abs(other) - abs(value - other) if kind == MANHATTAN else 2 * value * other
                overlaps[np.uint32(postings.indices[posting])] += overlap


@subroutine
def _kth_upper_bound(sizes: Floats, query_size: float, overlaps: Floats, margin: float, bounds: Best) -> float:
    """From the overlaps alone, so that few more than k rows need their exact distances. `bounds` is scratch."""
    if not query_size < _LARGEST_SIZE:
        return np.inf
    bounds.counts[0] = 0
    bounds.worst[0] = np.inf
    for row in range(len(sizes)):
        offer(bounds, 0, (sizes[row] + query_size) * (1 + margin) - overlaps[row], row)
    trim(bounds, 0)
    bound: float = bounds.worst[0]
    return bound


@kernel
def _offer_block(
    rows: _SparseRows,
    block: _Block,
    queries: _SparseRows,
    measure: _Measure,
    places: Ints,
    bounds: Best,
    best: Best,
) -> None:
    """Offer a block's rows to a batch of the queries. `places` is scratch: a 0 for each column."""
    start, stop, postings = block
    kind = measure.kind
    overlaps = np.zeros(stop - start + LANES)
    pair = np.zeros((2, measure.most_columns + 2 * LANES))
    margin = _ROUNDING_PER_TERM * (measure.most_columns + 16)
    for slot, query in enumerate(best.asked):
        query_size = queries.sizes[query]
        _mark_columns(queries, query, places, 1)
        first_cut = np.inf
        if measure.is_screened:
            _add_overlaps(postings, queries, query, kind, overlaps)
            if start == 0 and best.k:
                first_cut = _kth_upper_bound(rows.sizes[:stop], query_size, overlaps, margin, bounds)
        n_untrimmed = 0
        for at in range(0, stop - start, LANES):
            candidates = first_lanes(stop - start - at)
            if measure.is_screened:
                # The k-th distance, in the units of the sizes.
                cut = best.worst[slot] * (1 + _DISTANCE_ROUNDING) * measure.scale
                if kind == COSINE:
                    cut *= 2
                elif kind == EUCLIDEAN:
                    cut *= cut
                lower = (load(rows.sizes, start + at) + query_size) * (1 - margin) - load(overlaps, at)
                candidates &= ~(lower > min(first_cut, cut) + SMALLEST_SAFE_SUM)
            while candidates:
                place = at + lowest_bit(candidates)
                candidates &= candidates - 1
                is_orthogonal = kind == COSINE and overlaps[place] == 0
                exact = (
                    1.0
                    if is_orthogonal
                    else _exact_distance(rows, start + place, queries, query, places, measure, pair)
                )
                n_untrimmed += exact < best.worst[slot]
                offer(best, slot, exact, start + place)
            if 2 * n_untrimmed > best.k:  # Trimming early lowers the cut.
                trim(best, slot)
                n_untrimmed = 0
            store(overlaps, at, filled(0.0))
        _mark_columns(queries, query, places, 0)


class SparseIndex(Index):
    """Queries may be dense, or wider than the rows, which are then taken as zero there."""

    def __init__(self, X: Matrix, kind: int, p: float = 2.0) -> None:
        super().__init__(_canonical(X))
        self._kind = kind
        self._p = float(p)
        self._scale = 1.0 if kind == COSINE else power_of_two_scale(self.data.data)
        self._rows = self._describe(self.data)

    def _describe(self, X: Sparse) -> _SparseRows:
        n_rows = X.shape[0]
        cells = _compressed(X)
        lengths = np.empty(n_rows)
        origin = np.zeros(_longest_row(cells) + LANES)
        _measure_lengths(cells, MANHATTAN if self._kind == MANHATTAN else EUCLIDEAN, origin, lengths)
        sizes = np.zeros(round_up(n_rows, LANES))
        if self._kind == COSINE:
            sizes[:n_rows] = 1
            return _SparseRows(cells, invert_lengths(lengths), sizes)
        with np.errstate(over="ignore"):
            # Holding a huge query's size down keeps the bound a lower one.
            scaled = np.minimum(lengths * self._scale, _LARGEST_SIZE)
        sizes[:n_rows] = scaled if self._kind == MANHATTAN else np.square(scaled)
        return _SparseRows(cells, np.full(n_rows, self._scale), sizes)

    @cached_property
    def _blocks(self) -> list[_Block]:
        # Each block repeats the columns' starts, so it must be long enough to hold as many entries as columns.
        rows_per_entry_in_column = self.n_rows * self.data.shape[1] // (self.data.nnz + 1)
        block_rows = round_up(max(_BLOCK_ROWS, rows_per_entry_in_column), LANES)
        blocks = []
        for start in range(0, self.n_rows, block_rows):
            columns = self.data[start : start + block_rows].tocsc()
            columns.data *= self._rows.factors[start + columns.indices]
            blocks.append(_Block(start, start + columns.shape[0], _compressed(columns)))
        return blocks

    def fill(self, X: Matrix, answers: Answers) -> None:
        """Screen each block of rows for each batch of queries."""
        queries = self._rows if X is self.data else self._describe(_canonical(X))
        blocks = self._blocks
        most_columns = _longest_row(self._rows.cells) + _longest_row(queries.cells)
        is_screened = self._kind in (EUCLIDEAN, COSINE, MANHATTAN)
        measure = _Measure(self._kind, self._p, self.data.shape[1], self._scale, most_columns, is_screened)

        def answer(asked: Ints, request: Request) -> None:
            best = new_best(asked, request)
            bounds = scratch_best(answers.k)
            places = np.zeros(measure.width, np.int32)
            for block in blocks:
                stop_if_cancelled()
                _offer_block(self._rows, block, queries, measure, places, bounds, best)
            finish(best, request.found)

        pairs_per_call = _PAIRS_PER_CALL if is_screened else _PAIRS_PER_CALL // (1 + most_columns)
        batch_size = min(_MOST_QUERIES_PER_BATCH, pairs_per_call // self.n_rows + 1)
        answers.in_batches(batch_size, answer)
