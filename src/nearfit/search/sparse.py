"""Search among sparse rows through an inverted index, without ever making them dense."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nearfit.runtime.arrays import Array, read_only, round_up
from nearfit.runtime.jit import inlined, kernel, subroutine
from nearfit.runtime.lanes import ALL_LANES, LANES, load, lowest_bit, store
from nearfit.search.best import Best, finish, in_batches, new_best, offer, trim
from nearfit.search.dense.points import COSINE, EUCLIDEAN, HAMMING, MANHATTAN, Points, distance, invert_lengths
from nearfit.search.index import Index, Neighbors

# Rows whose running sums fit in the processor's second-level cache together.
_BLOCK_ROWS = 1 << 15
_PAIRS_PER_CALL = 1 << 23
_LARGEST_SIZE = 1e150


class Compressed(NamedTuple):
    starts: Array
    places: Array
    values: Array


class Rows(NamedTuple):
    cells: Compressed
    factors: Array  # what each row is multiplied by for the screen: the inverse length, for cosine
    sizes: Array  # each row's sum of squares or of absolute values, after that


def _compressed(matrix: Any) -> Compressed:
    return Compressed(read_only(matrix.indptr, np.int64), read_only(matrix.indices, np.int32), read_only(matrix.data))


def canonical(X: Any) -> Any:
    """float64 CSR with sorted, unique and in-range columns. The caller's matrix is left alone."""
    if X.shape[1] >= 2**31:
        raise ValueError(f"Sparse input may have at most {2**31 - 1:,} columns, not {X.shape[1]:,}.")
    X = sparse.csr_array(X, dtype=np.float64)
    X.check_format()
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    if not np.isfinite(X.data).all():
        row = np.searchsorted(X.indptr, np.isfinite(X.data).argmin(), "right") - 1
        raise ValueError(f"Input X contains NaN or infinity in row {row}.")
    return X


@kernel
def _row_lengths(cells: Compressed, kind: int, lengths: Array) -> None:
    origin = np.zeros(np.diff(cells.starts).max() + LANES)
    for row in range(len(lengths)):
        start, stop = cells.starts[row], cells.starts[row + 1]
        own = Points(np.int64(cells.values.ctypes.data) + 8 * start, 0, 8, stop - start, origin[:0])
        lengths[row] = distance(own, 0, origin, 1.0, kind, 2.0)


@inlined
def _exact(rows: Rows, row: int, queries: Rows, query: int, kind: int, p: float, width: int, pair: Array) -> float:
    """The dense distance over just the columns that either row fills."""
    x, q, count = rows.cells, queries.cells, 0
    i, i_stop, j, j_stop = x.starts[row], x.starts[row + 1], q.starts[query], q.starts[query + 1]
    while i < i_stop or j < j_stop:
        left, right = x.places[i] if i < i_stop else 1 << 31, q.places[j] if j < j_stop else 1 << 31
        pair[0, count], pair[1, count] = x.values[i] if left <= right else 0.0, q.values[j] if right <= left else 0.0
        i, j, count = i + (left <= right), j + (right <= left), count + 1
    store(pair, pair.shape[1] + count, load(pair, 0) * 0.0)
    own = Points(np.int64(pair.ctypes.data), 0, 8, max(count, 1), rows.factors[row : row + 1])  # type: ignore[arg-type]
    if not count:
        return 1.0 if kind == COSINE else 0.0
    result = distance(own, 0, pair[1], queries.factors[query], kind, p)
    return round(result * count) / width if kind == HAMMING else result


@inlined
def _add_overlaps(postings: Compressed, queries: Rows, query: int, kind: int, overlaps: Array) -> None:
    """For each row, the amount by which shared columns take its distance below the sum of the two sizes."""
    for cell in range(queries.cells.starts[query], queries.cells.starts[query + 1]):
        column, value = queries.cells.places[cell], queries.cells.values[cell] * queries.factors[query]
        if column + 1 < len(postings.starts):
            for posting in range(np.uint64(postings.starts[column]), np.uint64(postings.starts[column + 1])):
                other = postings.values[posting]
                shared = abs(value) + abs(other) - abs(value - other) if kind == MANHATTAN else 2 * value * other
                overlaps[np.uint32(postings.places[posting])] += shared


@subroutine
def _kth_upper_bound(sizes: Array, own_size: float, overlaps: Array, margin: float, bounds: Best) -> float:
    """From the running sums alone, so that few more than k rows need their exact distances."""
    bounds.counts[0], bounds.worst[0] = 0, np.inf
    for row in range(len(sizes) if own_size < _LARGEST_SIZE else 0):
        offer(bounds, 0, (sizes[row] + own_size) * (1 + margin) - overlaps[row], row)
    trim(bounds, 0)
    return bounds.worst[0]  # type: ignore[no-any-return]


@kernel
def _sweep(
    rows: Rows,
    start: int,
    stop: int,
    postings: Compressed,
    queries: Rows,
    first: int,
    metric: Any,
    bounds: Best,
    best: Best,
) -> None:
    kind, p, width, scale, longest = metric
    overlaps, pair = np.zeros(stop - start + LANES), np.zeros((2, longest + 2 * LANES))
    margin, screened = 1e-15 * (longest + 16), kind <= MANHATTAN
    for slot in range(len(best.counts)):
        query, fresh, ceiling = first + slot, 0, np.inf
        if screened:
            _add_overlaps(postings, queries, query, kind, overlaps)
            if start == 0:
                ceiling = _kth_upper_bound(rows.sizes[:stop], queries.sizes[query], overlaps, margin, bounds)
        for at in range(0, stop - start, LANES):
            worst = best.worst[slot] * (1 + 1e-12) * scale
            cut = min(ceiling, 2 * worst if kind == COSINE else worst * worst if kind == EUCLIDEAN else worst)
            shared = load(overlaps, at)
            beyond = (load(rows.sizes, start + at) + queries.sizes[query]) * (1 - margin) - shared > cut + 1e-280
            left = (ALL_LANES >> max(0, at + LANES + start - stop)) & ~(beyond * screened)
            while left:
                place = at + lowest_bit(left)
                left &= left - 1
                apart = kind == COSINE and overlaps[place] == 0
                exact = 1.0 if apart else _exact(rows, start + place, queries, query, kind, p, width, pair)
                fresh += exact < best.worst[slot]
                offer(best, slot, exact, start + place)
            if 2 * fresh > best.k:
                trim(best, slot)
                fresh = 0
            store(overlaps, at, load(pair, 0) * 0.0)


class SparseIndex(Index):
    """Queries may be dense, or wider than the rows, which are then taken as zero there."""

    def __init__(self, X: Any, kind: int, p: float = 2.0) -> None:
        super().__init__(canonical(X))
        self.kind, self.p = kind, float(p)
        peak = float(np.abs(self.data.data).max(initial=0))
        self._scale = 1.0 if kind == COSINE else math.ldexp(1.0, min(-math.frexp(peak)[1], 1000))
        self._rows = self._describe(self.data)

    def _describe(self, X: Any) -> Rows:
        cells, lengths = _compressed(X), np.empty(X.shape[0])
        _row_lengths(cells, MANHATTAN if self.kind == MANHATTAN else EUCLIDEAN, lengths)
        factors = invert_lengths(lengths) if self.kind == COSINE else np.full(len(lengths), self._scale)
        sizes = np.zeros(round_up(len(lengths), LANES))
        with np.errstate(over="ignore"):
            # Holding a huge query's size down keeps the bound a lower one.
            scaled = 1.0 if self.kind == COSINE else np.minimum(lengths * factors, _LARGEST_SIZE)
        sizes[: len(lengths)] = scaled if self.kind == MANHATTAN else np.square(scaled)
        return Rows(cells, factors, sizes)

    @cached_property
    def _postings(self) -> list[tuple[int, int, Compressed]]:
        # Each block repeats the column starts, so very wide matrices get longer blocks.
        blocks, size = [], round_up(max(_BLOCK_ROWS, self.n_rows * self.data.shape[1] // (self.data.nnz + 1)), LANES)
        for start in range(0, self.n_rows, size):
            columns = self.data[start : start + size].tocsc()
            columns.data *= self._rows.factors[start + columns.indices]
            blocks.append((start, start + columns.shape[0], _compressed(columns)))
        return blocks

    def _search(self, X: Any, k: int) -> Neighbors:
        queries, blocks = self._rows if X is self.data else self._describe(canonical(X)), self._postings
        longest = int(np.diff(self._rows.cells.starts).max() + np.diff(queries.cells.starts).max())
        metric = self.kind, self.p, self.data.shape[1], self._scale, longest

        def answer(batch: slice, found: Neighbors) -> None:
            best = new_best(batch.stop - batch.start, k)
            for start, stop, postings in blocks:
                _sweep(self._rows, start, stop, postings, queries, batch.start, metric, new_best(1, k), best)
            finish(best, found.of(batch))

        pairs = _PAIRS_PER_CALL // (1 if self.kind <= MANHATTAN else 1 + longest)
        return in_batches(X.shape[0], k, min(256, pairs // self.n_rows + 1), answer)
