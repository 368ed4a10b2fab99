"""One pass over the rows, reduced to a small square matrix that adds up across blocks, folds and shards.

Both kinds summarise the weighted matrix [1, X - shift, Y - shift]. The Gram matrix is fast but squares the
condition number. The triangle of a QR factorisation is several times slower and does not.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from nearfit.linear.constant import constant_columns
from nearfit.linear.design import Design, DesignBlock, DesignPart, dense
from nearfit.runtime.arrays import Floats

_SHIFT_ROWS = 31
# Centring a Gram matrix may cancel this much of a column's square before it counts as inaccurate.
MOST_CANCELLED = 1e3
# A sum of squares below this may have lost terms to underflow.
LEAST_SQUARE = 1e-250
# Blocks several times taller than wide repay the work on the square matrix.
_ROWS_PER_COLUMN = 4
_ENOUGH_GRAM_ROWS = 2048
_QR_PANEL_WIDTH = 32


class Centred(NamedTuple):
    """The Gram matrix or the triangle of [X, Y], about their means if there is an intercept, and else about 0."""

    matrix: Floats  # (any, width + n_targets); square if it is a Gram matrix
    shift: Floats  # (width + n_targets,)
    means_less_shift: Floats  # (width + n_targets,)
    weight: float  # of all the rows
    n_rows: int
    width: int

    @property
    def means(self) -> Floats:
        """The (width + n_targets,) means of X and then Y."""
        return self.shift + self.means_less_shift

    def gram_blocks(self) -> tuple[Floats, Floats]:
        """From a Gram matrix, the (width, width) XᵀX and the (width, n_targets) XᵀY."""
        return self.matrix[: self.width, : self.width], self.matrix[: self.width, self.width :]


def column_lengths(matrix: Floats) -> Floats:
    """The Euclidean length of each column, without overflow or underflow."""
    peaks = np.abs(matrix).max(axis=0, initial=0)
    lengths: Floats = peaks * np.linalg.norm(matrix / np.where(peaks > 0, peaks, 1), axis=0)
    return lengths


def _middle(values: Floats) -> Floats:
    """Each column's median, but always one of its own values."""
    middle: Floats = np.sort(values, axis=0)[len(values) // 2]
    return middle


def _middle_of_part(part: DesignPart) -> Floats:
    rows = np.hstack([dense(part.X[part.places]), part.Y])
    return _middle(rows).astype(np.float64)


def choose_shift(design: Design) -> Floats:
    """A typical real value of each column of X and Y. Subtracting it removes offsets, and leaves constants at 0."""
    if not design.intercept:
        return np.zeros(design.width + design.n_targets)
    rows = np.arange(design.n_rows) if design.rows is None else design.rows
    if design.weights is not None and design.weights[rows].any():
        rows = rows[design.weights[rows] > 0]
    step = math.ceil(len(rows) / _SHIFT_ROWS)
    return _middle(np.array(design.subset(rows[::step]).map(_middle_of_part)))


def _shifted(blocks: Iterator[DesignBlock], shift: Floats) -> Iterator[Floats]:
    """Each block as weighted rows of [1, X - shift, Y - shift], in one buffer that the next overwrites."""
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


def _dense_gram(shift: Floats, part: DesignPart) -> Floats:
    size = 1 + len(shift)
    gram = np.zeros((size, size))
    of_block = np.empty_like(gram)
    blocks = part.blocks(size, at_least=min(_ENOUGH_GRAM_ROWS, _ROWS_PER_COLUMN * size))
    with np.errstate(all="ignore"):
        for rows in _shifted(blocks, shift):
            gram += np.matmul(rows.T, rows, out=of_block)
    return gram


def _sparse_gram(shift: Floats, part: DesignPart) -> Floats:
    (block,) = part.blocks(1, at_least=len(part.places))
    n_rows, width = block.X.shape
    ones = np.ones((n_rows, 1))
    weights = block.row_weights()[:, None]
    # Only mostly filled columns have a shift, so subtracting it adds few entries.
    shifts = sparse.csr_array(ones) @ sparse.csr_array(shift[None, :width])
    X = sparse.csr_array(block.X, dtype=np.float64) - shifts
    others = np.hstack([ones, block.Y - shift[width:]])

    gram = np.empty((1 + len(shift), 1 + len(shift)))
    of_x = slice(1, 1 + width)
    of_others = np.r_[0, 1 + width : len(gram)]
    gram[of_x, of_x] = (X.T @ (X * weights)).toarray()
    gram[of_x, of_others] = X.T @ (others * weights)
    gram[of_others, of_x] = gram[of_x, of_others].T
    gram[np.ix_(of_others, of_others)] = others.T @ (others * weights)
    return gram


def _qr_triangle(rows: Floats) -> Floats:
    # LAPACK's recursive panel factorisation is several times faster than its default on tall blocks.
    factored, _, _ = linalg.lapack.dgeqrt(min(_QR_PANEL_WIDTH, *rows.shape), rows)
    return np.triu(np.asarray(factored[: rows.shape[1]]))


def _triangle(shift: Floats, part: DesignPart) -> Floats:
    size = 1 + len(shift)
    triangle: Floats = np.empty((0, size))
    for rows in _shifted(part.blocks(size, at_least=_ROWS_PER_COLUMN * size), shift):
        triangle = _qr_triangle(np.vstack([triangle, rows]))
    return triangle


def _combined(matrices: Sequence[Floats], *, gram: bool) -> Floats:
    if len(matrices) == 1:
        return matrices[0]
    if gram:
        return sum(matrices[1:], start=matrices[0])
    return _qr_triangle(np.vstack(matrices))


class Moments(NamedTuple):
    """The weighted columns of X and then Y. Each array is (width + n_targets,)."""

    weight: float  # of all the rows
    means: Floats
    spreads: Floats  # their lengths about their means
    lengths: Floats  # about 0


class Summary(NamedTuple):
    """The Gram matrix or the triangle of some rows of [1, X - shift, Y - shift]."""

    matrix: Floats  # (any, 1 + width + n_targets); square if it is a Gram matrix
    shift: Floats  # (width + n_targets,)
    is_gram: bool

    @classmethod
    def of(cls, design: Design, shift: Floats, *, gram: bool) -> "Summary":
        """Read the design's rows once, and refuse them if they are not finite."""
        gram_of = _sparse_gram if design.is_mostly_empty else _dense_gram
        summarise = gram_of if gram else _triangle
        matrix = _combined(design.map(partial(summarise, shift)), gram=gram)
        if not np.isfinite(matrix).all():
            design.require_finite()
            if not gram:
                raise ValueError("The values of X or y are too large for float64. Scale them down.")
        return cls(matrix, shift, gram)

    def joined(self, other: "Summary | None") -> "Summary":
        """The summary of these rows and another summary's, which has the same shift and kind."""
        if other is None:
            return self
        return self._replace(matrix=_combined([self.matrix, other.matrix], gram=self.is_gram))

    def moments(self) -> Moments:
        """The total weight, and each column's mean and lengths."""
        first_row = self.matrix[0]
        weight = float(first_row[0] if self.is_gram else first_row[0] ** 2)
        means_less_shift = first_row[1:] / first_row[0]
        if self.is_gram:
            spreads = np.sqrt((self.matrix.diagonal()[1:] - means_less_shift * first_row[1:]).clip(0))
        else:
            spreads = column_lengths(self.matrix[1:, 1:])
        means = self.shift + means_less_shift
        return Moments(weight, means, spreads, np.hypot(spreads, math.sqrt(weight) * means))

    def centred(self, design: Design) -> Centred | None:
        """This summary of `design` about its means, or None for a Gram matrix that is out of range or cancels."""
        first_row = self.matrix[0]
        weight = float(first_row[0] if self.is_gram else first_row[0] ** 2)
        if not weight > 0:
            raise ValueError("A training fold has no row with a positive weight.")
        if self.is_gram and not self._is_in_range():
            return None
        if not design.intercept:
            matrix = self.matrix[1:, 1:] if self.is_gram else self.matrix[:, 1:]
            return Centred(matrix, self.shift, np.zeros(len(self.shift)), weight, design.n_rows, design.width)

        means_less_shift = first_row[1:] / first_row[0]
        # Below its first row, a triangle is already centred.
        matrix = self.matrix[1:, 1:]
        if self.is_gram:
            squares = matrix.diagonal()
            matrix = matrix - np.outer(means_less_shift, first_row[1:])
            if (squares > MOST_CANCELLED * matrix.diagonal()).any():
                return None
        centred = Centred(matrix, self.shift, means_less_shift, weight, design.n_rows, design.width)
        return _without_rounding_noise(centred, design, gram=self.is_gram)

    def _is_in_range(self) -> bool:
        is_large_enough = self.matrix.diagonal()[1:] > LEAST_SQUARE
        # A square of 0 is a constant column, unless the column's other products show that it only underflowed.
        is_constant = ~self.matrix[1:].any(axis=1)
        return bool(np.isfinite(self.matrix).all() and (is_large_enough | is_constant).all())


def _without_rounding_noise(centred: Centred, design: Design, *, gram: bool) -> Centred:
    """The summary as it would be if the columns that vary only by rounding were exactly constant."""
    width = centred.width
    lengths = np.sqrt(centred.matrix.diagonal()[:width]) if gram else column_lengths(centred.matrix[:, :width])
    sizes = np.abs(centred.shift[:width]) + np.abs(centred.means_less_shift[:width])
    sizes[lengths == 0] = 0
    constant = constant_columns(design, lengths / math.sqrt(centred.weight), sizes)
    if not len(constant):
        return centred
    matrix = centred.matrix.copy()
    matrix[:, constant] = 0
    if gram:
        matrix[constant] = 0
    return centred._replace(matrix=matrix)


def triangle_of(design: Design) -> tuple[Summary, Centred]:
    """The design's triangle, which is accurate whatever the data, and the same centred."""
    summary = Summary.of(design, choose_shift(design), gram=False)
    centred = summary.centred(design)
    assert centred is not None
    return summary, centred
