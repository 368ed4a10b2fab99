"""One pass over the rows, reduced to a small square matrix that adds up across blocks, folds and shards.

Both kinds summarise the weighted matrix [1, X - shift, Y - shift]. The Gram matrix is fast but squares the
condition number. The triangle of a QR factorisation is several times slower and does not.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from nearfit.linear.design import Design, DesignBlock, DesignPart, dense
from nearfit.runtime.arrays import Array

_SHIFT_ROWS = 31
# Centring a Gram matrix may cancel this much of a column's square before it counts as inaccurate.
_MOST_CANCELLED = 1e3


class Centred(NamedTuple):
    """`matrix` is the Gram matrix or the triangle of [X, Y], about their means if there is an intercept."""

    matrix: Array
    means: Array
    weight: float
    n_rows: int
    width: int


def _middle_values(part: DesignPart) -> Array:
    some = np.linspace(0, len(part.places) - 1, min(len(part.places), _SHIFT_ROWS)).astype(np.int64)
    sample = np.hstack([dense(part.X[[part.places[place] for place in some]]), part.Y[some]])
    middle: Array = np.sort(sample, axis=0)[len(some) // 2].astype(np.float64)
    return middle


def choose_shift(design: Design) -> Array:
    """A typical real value of each column. Subtracting it removes offsets, and makes constant columns exactly 0."""
    if not design.intercept:
        return np.zeros(design.width + design.Y.shape[1])
    rows = np.arange(design.n_rows) if design.rows is None else design.rows
    if design.weights is not None and design.weights[rows].any():
        rows = rows[design.weights[rows] > 0]
    middles = design.subset(rows[:: -(-len(rows) // _SHIFT_ROWS)]).map(_middle_values)
    return np.sort(middles, axis=0)[len(middles) // 2]  # type: ignore[no-any-return]


def _shifted(blocks: Iterator[DesignBlock], shift: Array) -> Iterator[Array]:
    buffer = None
    for block in blocks:
        n_rows, width = block.X.shape
        buffer = np.empty((n_rows, 1 + len(shift))) if buffer is None else buffer[:n_rows]
        buffer[:, 0] = 1
        np.subtract(dense(block.X), shift[:width], out=buffer[:, 1 : 1 + width])
        np.subtract(block.Y, shift[width:], out=buffer[:, 1 + width :])
        if block.weights is not None:
            buffer *= np.sqrt(block.weights)[:, None]
        yield buffer


def _part_gram(shift: Array, part: DesignPart) -> Array:
    gram = np.zeros((1 + len(shift), 1 + len(shift)))
    with np.errstate(all="ignore"):
        for rows in _shifted(part.blocks(len(gram), min(2048, 4 * len(gram))), shift):
            gram += rows.T @ rows
    return gram


def _sparse_part_gram(shift: Array, part: DesignPart) -> Array:
    from scipy import sparse

    (block,) = part.blocks(1, len(part.places))
    width, ones = block.X.shape[1], np.ones((len(block.Y), 1))
    # Only mostly filled columns have a shift, so subtracting it adds few entries.
    shifted = sparse.csr_array(block.X, dtype=np.float64) - sparse.csr_array(ones) @ sparse.csr_array(
        shift[None, :width]
    )
    rest, weights = (
        np.hstack([ones, block.Y - shift[width:]]),
        ones if block.weights is None else block.weights[:, None],
    )
    across = shifted.T @ (rest * weights)
    gram = np.block([[(shifted.T @ (shifted * weights)).toarray(), across], [across.T, rest.T @ (rest * weights)]])
    order = np.r_[width, :width, width + 1 : len(gram)]
    return np.asarray(gram[np.ix_(order, order)])


def _triangle(rows: Array) -> Array:
    # LAPACK's recursive panel factorisation is several times faster than its default on tall blocks.
    factored = linalg.lapack.dgeqrt(min(32, *rows.shape), rows)[0]
    return np.triu(np.asarray(factored[: rows.shape[1]]))


def _part_triangle(shift: Array, part: DesignPart) -> Array:
    triangle = np.empty((0, 1 + len(shift)))
    for rows in _shifted(part.blocks(triangle.shape[1], 4 * triangle.shape[1]), shift):
        triangle = _triangle(np.vstack([triangle, rows]))
    return triangle


class Summary(NamedTuple):
    matrix: Array
    shift: Array
    n_rows: int
    is_gram: bool

    @classmethod
    def of(cls, design: Design, shift: Array, *, gram: bool) -> "Summary":
        work = _part_triangle if not gram else _sparse_part_gram if design.is_sparse else _part_gram
        summary = cls._combined(design.map(partial(work, shift)), shift, design.n_rows, gram)
        if not np.isfinite(summary.matrix).all():
            design.require_finite()
            if not gram:
                raise ValueError("The values of X or y are too large for float64. Scale them down.")
        return summary

    @classmethod
    def _combined(cls, matrices: Sequence[Array], shift: Array, n_rows: int, gram: bool) -> "Summary":
        if len(matrices) == 1:
            return cls(matrices[0], shift, n_rows, gram)
        return cls(sum(matrices[1:], matrices[0]) if gram else _triangle(np.vstack(matrices)), shift, n_rows, gram)

    def joined(self, other: "Summary | None") -> "Summary":
        if other is None:
            return self
        return self._combined([self.matrix, other.matrix], self.shift, self.n_rows + other.n_rows, self.is_gram)

    def centred(self, design: Design) -> Centred | None:
        """None if this is a Gram matrix that overflowed, underflowed or cancelled."""
        first, rest = self.matrix[0], self.matrix[1:, 1:]
        weight = float(first[0] if self.is_gram else first[0] ** 2)
        if not weight > 0:
            raise ValueError("A training fold has no row with a positive weight.")
        if self.is_gram:
            squares = rest.diagonal()
            # A square of 0 is a constant column, unless the column's sum shows that it only underflowed.
            if not (np.isfinite(self.matrix).all() and ((squares > 1e-250) | ~self.matrix[1:].any(axis=1)).all()):
                return None
        if not design.intercept:
            return Centred(rest if self.is_gram else self.matrix[:, 1:], self.shift, weight, self.n_rows, design.width)
        offsets = first[1:] / first[0]
        if self.is_gram:
            rest = rest - np.outer(offsets, first[1:])
            if (squares > _MOST_CANCELLED * rest.diagonal()).any():
                return None
        return Centred(rest, self.shift + offsets, weight, self.n_rows, design.width)
