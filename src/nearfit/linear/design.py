"""Training rows as the linear models read them: a block at a time, from memory, a mapped file or Dask."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from nearfit.runtime.arrays import Array, Floats, Ints, Matrix, spans
from nearfit.runtime.blas import serial_blas
from nearfit.runtime.shards import Shards, remote
from nearfit.runtime.threads import thread_map

Result = TypeVar("Result")
# A range is kept apart from an array, because it picks rows without copying them.
RowNumbers = range | Ints

_MOST_FILLED_IF_EMPTY = 0.04
_MOST_PARTS = 64
_CELLS_PER_PART = 1 << 19
_CELLS_PER_BLOCK = 1 << 16
_FEWEST_ROWS_PER_PART = 256
# A part that makes a square matrix must be this many times taller than wide.
_FEWEST_ROWS_PER_COLUMN = 16


class NotFiniteError(ValueError):
    """X holds NaN or infinity."""


def dense(X: Matrix) -> Array:
    """A sparse matrix as an array, or an array unchanged."""
    array: Array = X if isinstance(X, np.ndarray) else X.toarray()
    return array


def _as_index(rows: RowNumbers) -> slice | Ints:
    return slice(rows.start, rows.stop) if isinstance(rows, range) else rows


class DesignBlock(NamedTuple):
    """Some rows of a design, few enough to stay in the processor's cache."""

    X: Matrix  # (n_rows, width)
    Y: Floats  # (n_rows, n_targets)
    weights: Floats | None  # (n_rows,)
    rows: RowNumbers  # where these stand among all the design's rows

    def row_numbers(self) -> Ints:
        """`rows` as an (n_rows,) array."""
        return np.arange(self.rows.start, self.rows.stop) if isinstance(self.rows, range) else self.rows

    def row_weights(self) -> Floats:
        """The (n_rows,) weights, which are 1 if none were given."""
        return np.ones(len(self.Y)) if self.weights is None else self.weights


class DesignPart(NamedTuple):
    """The rows of a design that one thread or one Dask worker takes."""

    X: Matrix  # the whole matrix, or a whole shard
    places: RowNumbers  # where this part's rows stand in X
    Y: Floats  # (n_rows, n_targets)
    weights: Floats | None  # (n_rows,)
    rows: RowNumbers  # where they stand among all the design's rows

    def blocks(self, cells_per_row: int, at_least: int = 1) -> Iterator[DesignBlock]:
        """The rows in order, in blocks of `at_least` rows, or more if that many cells a row fit in the cache."""
        rows_per_block = max(at_least, _CELLS_PER_BLOCK // cells_per_row)
        for some in spans(len(self.places), rows_per_block):
            weights = None if self.weights is None else self.weights[some]
            yield DesignBlock(self.X[_as_index(self.places[some])], self.Y[some], weights, self.rows[some])


def _on_shard(work: Callable[[DesignPart], Result], Y: Floats, weights: Floats | None, rows: Ints, X: Array) -> Result:
    with serial_blas:
        return work(DesignPart(X, range(len(X)), Y, weights, rows))


@dataclass(frozen=True)
class Design:
    """A regression problem.

    Parameters
    ----------
    X : array, CSR matrix or Shards of shape (n_rows, width)
    Y : float64 array of shape (n_rows, n_targets)
    weights : array of shape (n_rows,), or None
    intercept : bool
        Whether an intercept is fitted.
    rows : array of row numbers, or None
        The only rows that take part; all by default.
    """

    X: Matrix | Shards
    Y: Floats
    weights: Floats | None
    intercept: bool
    rows: Ints | None = None

    def subset(self, rows: Ints) -> "Design":
        """The same problem on the given rows of X. Nothing is copied."""
        return Design(self.X, self.Y, self.weights, self.intercept, rows)

    def compacted(self) -> "Design":
        """The same problem with only its own rows in X, numbered from 0."""
        if self.rows is None:
            return self
        return Design(self.X[self.rows], *self._targets_and_weights(self.rows), self.intercept)

    @property
    def n_rows(self) -> int:
        """The number of rows that take part."""
        return len(self.Y if self.rows is None else self.rows)

    @property
    def n_weighted_rows(self) -> int:
        """How many of those have a positive weight."""
        if self.weights is None:
            return self.n_rows
        return int(np.count_nonzero(self.weights if self.rows is None else self.weights[self.rows]))

    @property
    def log_weights(self) -> float | None:
        """The sum of the logarithms of the positive weights, if any weights were given."""
        if self.weights is None:
            return None
        weights = self.weights if self.rows is None else self.weights[self.rows]
        return float(np.log(weights[weights > 0]).sum())

    @property
    def width(self) -> int:
        """The number of columns of X."""
        return int(self.X.shape[1])

    @property
    def n_targets(self) -> int:
        """The number of columns of Y."""
        return int(self.Y.shape[1])

    @property
    def is_sparse(self) -> bool:
        """Whether X is a sparse matrix."""
        return not isinstance(self.X, (np.ndarray, Shards))

    @property
    def is_mostly_empty(self) -> bool:
        """Whether X is so sparse that its products are quicker without BLAS."""
        return self.is_sparse and self.X.size < _MOST_FILLED_IF_EMPTY * self.X.shape[0] * self.width  # type: ignore[union-attr]

    @property
    def is_wide(self) -> bool:
        """Whether products of rows are the smaller matrix. Rows on different workers cannot be multiplied."""
        return self.width > self.n_rows and not isinstance(self.X, Shards)

    def _targets_and_weights(self, rows: RowNumbers) -> tuple[Floats, Floats | None]:
        index = _as_index(rows)
        return self.Y[index], None if self.weights is None else self.weights[index]

    def map(self, work: Callable[[DesignPart], Result], *, light: bool = False) -> list[Result]:
        """Run `work` on parts of the rows. The parts never depend on the thread count, so neither do sums.

        Unless the work is `light` on memory, each part may hold a square matrix, so wide data gets few.
        """
        rows = range(len(self.Y)) if self.rows is None else self.rows
        if not len(rows):
            return []
        if isinstance(self.X, Shards):
            return self._map_shards(work, self.X)
        rows_per_part = math.ceil(len(rows) / self._count_parts(light=light))
        parts = [
            DesignPart(self.X, rows[some], *self._targets_and_weights(rows[some]), rows[some])
            for some in spans(len(rows), rows_per_part)
        ]
        with serial_blas if len(parts) > 1 else nullcontext():
            return thread_map(work, parts)

    def _count_parts(self, *, light: bool) -> int:
        """A power of two, which the usual numbers of threads share evenly."""
        n_rows = self.n_rows
        n_columns = self.width + self.n_targets
        fewest_rows = _FEWEST_ROWS_PER_PART if light else _FEWEST_ROWS_PER_COLUMN * n_columns
        most = min(_MOST_PARTS, n_rows * n_columns // _CELLS_PER_PART, n_rows // fewest_rows)
        return 1 << int(math.log2(max(1, most)))

    def _map_shards(self, work: Callable[[DesignPart], Result], X: Shards) -> list[Result]:
        import dask

        chosen = X if self.rows is None else X[self.rows]
        tasks = []
        for places, shard in chosen.pieces():
            rows = places if self.rows is None else self.rows[places]
            tasks.append(remote(partial(_on_shard, work, *self._targets_and_weights(rows), rows), shard))
        return list(dask.compute(*tasks))

    def require_finite(self) -> None:
        """Raise a ValueError that names a NaN or infinite cell. Called only once a sum has hinted at one."""
        self.map(_require_finite)


def _require_finite(part: DesignPart) -> None:
    is_sparse = sparse.issparse(part.X)
    for block in part.blocks(1 if is_sparse else part.X.shape[1]):
        if is_sparse:
            cells = sparse.coo_array(block.X)
            is_bad = ~np.isfinite(cells.data)
            rows, columns = cells.row[is_bad], cells.col[is_bad]
        else:
            rows, columns = np.nonzero(~np.isfinite(block.X))
        if len(rows):
            what = "NaN" if np.isnan(block.X[rows[0], columns[0]]) else "infinity"
            raise NotFiniteError(f"Input X contains {what} in row {block.rows[rows[0]]}, column {columns[0]}.")
