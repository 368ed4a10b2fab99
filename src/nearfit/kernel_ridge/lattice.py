"""The kernel exp(-distance / 2) between long vectors, dense or sparse, from products that have no rounding.

The vectors are rounded to whole numbers, and are short enough that every sum of their products is exact in float32.
So BLAS may add them in any order, and a row still gets the same digits alone as in any batch.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from nearfit.runtime.arrays import Floats, Ints, Matrix, read_only, spans
from nearfit.runtime.jit import lean_kernel
from nearfit.runtime.threads import thread_map

# A vector of length 1 becomes one of this length.
UNIT = 1500.0
# Rounding may lengthen a vector. Up to 4096, products stay under 2²⁴.
_LONGEST = 3500.0
_DECAY = np.float32(0.5)
_CELLS_AT_ONCE = 1 << 19


def squared_lengths(rows: Matrix) -> Floats:
    """Of each row, in float64."""
    if isinstance(rows, np.ndarray):
        return np.asarray(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    return np.asarray(rows.astype(np.float64).power(2).sum(axis=1)).ravel()


def _scaled_rows(rows: Matrix, factors: Floats) -> Matrix:
    """Each row times its factor, in float64."""
    if isinstance(rows, np.ndarray):
        return rows * factors[:, None]
    values = rows.data * np.repeat(factors, np.diff(rows.indptr))
    return sparse.csr_array((values, rows.indices.copy(), rows.indptr.copy()), rows.shape)


def directions(rows: Matrix) -> Matrix:
    """The rows at unit length, unless they are all zeros."""
    lengths = np.sqrt(squared_lengths(rows))
    return _scaled_rows(rows, 1 / np.where(lengths > 0, lengths, 1))


def on_lattice(rows: Matrix) -> Matrix:
    """Rows whose usual length is 1, as int16. One that is over twice as long as that is drawn in."""
    lengths = UNIT * np.sqrt(squared_lengths(rows))
    scaled = _scaled_rows(rows, UNIT * _LONGEST / np.maximum(lengths, _LONGEST))
    if isinstance(scaled, np.ndarray):
        return np.rint(scaled, out=scaled).astype(np.int16)
    scaled.data = np.rint(scaled.data).astype(np.int16)
    scaled.eliminate_zeros()
    return scaled


class _Entries(NamedTuple):
    """A CSR matrix."""

    starts: Ints
    places: Ints
    values: Floats

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Self:
        return cls(
            read_only(matrix.indptr, np.int64), read_only(matrix.indices, np.uint32), read_only(matrix.data, np.float32)
        )


@lean_kernel
def _add_products(rows: _Entries, first_row: int, by_column: _Entries, products: Floats) -> None:
    """`by_column` lists, for each column, the centres that fill it."""
    for line in range(len(products)):
        sums = products[line]
        for entry in range(rows.starts[first_row + line], rows.starts[first_row + line + 1]):
            column, value = rows.places[entry], rows.values[entry]
            # Unsigned, so that numba does not test for negative indexes.
            for other in range(np.uint64(by_column.starts[column]), np.uint64(by_column.starts[column + 1])):
                sums[by_column.places[other]] += value * by_column.values[other]


class LatticeCentres:
    """Some rows on the lattice, laid out for others to be compared with."""

    def __init__(self, centres: Matrix) -> None:
        self._n_centres, self._width = centres.shape
        self._squares = squared_lengths(centres).astype(np.float32)
        self._by_column = (
            centres.T.astype(np.float32) if isinstance(centres, np.ndarray) else _Entries.of(centres.T.tocsr())
        )

    def _products(self, rows: Matrix) -> Floats:
        if rows.shape[1] != self._width or sparse.issparse(rows) != isinstance(self._by_column, _Entries):
            raise ValueError(f"The rows have {rows.shape[1]} features, but the kernel takes {self._width}.")
        if not isinstance(self._by_column, _Entries):
            products: Floats = rows.astype(np.float32) @ self._by_column
            return products
        products = np.zeros((rows.shape[0], self._n_centres), np.float32)
        entries, by_column = _Entries.of(rows), self._by_column
        blocks = spans(len(products), _CELLS_AT_ONCE // self._n_centres)
        thread_map(lambda block: _add_products(entries, block.start, by_column, products[block]), blocks)
        return products

    def squared_distances(self, rows: Matrix) -> Floats:
        """Of shape (n_rows, n_centres), between the rows as they were before they were scaled up."""
        squares = self._products(rows)
        # In this order, equal rows are at exactly 0.
        from_centres = self._squares - squares
        np.subtract(squared_lengths(rows).astype(np.float32)[:, None], squares, out=squares)
        squares += from_centres
        squares *= np.float32(UNIT**-2)
        return np.maximum(squares, 0, out=squares)

    def nearest(self, rows: Matrix, count: int) -> tuple[Ints, Floats]:
        """The nearest few centres of each row, and their distances."""
        found = []
        for block in spans(rows.shape[0], _CELLS_AT_ONCE // self._n_centres):
            squares = self.squared_distances(rows[block])
            centres = np.argsort(squares, axis=1, kind="stable")[:, :count]
            found.append((centres, np.sqrt(np.take_along_axis(squares, centres, axis=1))))
        centres, distances = map(np.concatenate, zip(*found, strict=True))
        return centres, distances

    def __call__(self, rows: Matrix) -> Floats:
        """The (n_rows, n_centres) kernel."""
        distances = self.squared_distances(rows)
        np.sqrt(distances, out=distances)
        return np.exp(np.multiply(distances, -_DECAY, out=distances), out=distances)
