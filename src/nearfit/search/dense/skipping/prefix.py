"""Short rows whose distances are never more than those of the whole rows.

Let A be any matrix that lengthens no vector. A row x is shortened to A x, followed by the length of what is left,
√(‖x‖² - ‖A x‖²). That is the length of S x, where SᵀS = I - AᵀA. Since ‖x - q‖² = ‖A(x - q)‖² + ‖S(x - q)‖², two short
rows are no farther apart than the whole ones. The bound is close when A holds the leading principal directions.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from nearfit.runtime.arrays import Floats, Ints, spans
from nearfit.runtime.jit import lean_kernel, subroutine
from nearfit.runtime.threads import thread_map
from nearfit.search.dense.points import Points
from nearfit.search.dense.space import CLIP, ROUNDING, Space, place_rows

# A is shrunk so that a tenth of a row's length is always left. Near 0, a square root would magnify rounding.
_SHRINK = 0.995
_LEAST_REST = 0.09
# Rows longer than this many times the median have no more say in the directions.
_LONGEST_FOR_DIRECTIONS = 3.0
_ROWS_PER_BLOCK = 512


class ShortRows(NamedTuple):
    """Rows in float32, and how far rounding may have moved each."""

    values: Floats  # (n_rows, width)
    errors: Floats  # (n_rows,)


def placed_rows(space: Space, points: Points, rows: Ints) -> tuple[Floats, Floats]:
    """Some rows in the space, of shape (len(rows), len(space.centre)), and their sums of squares."""
    placed = np.empty((len(rows), len(space.centre)), np.float32)
    squares = np.empty(len(rows), np.float32)
    place_rows(space, points, rows, placed, squares)
    return placed, squares


def principal_directions(placed: Floats, squares: Floats, count: int) -> Floats:
    """Roughly the leading `count` directions of a sample, as the orthonormal columns of a (width, count) matrix."""
    lengths = np.sqrt(squares)
    longest = _LONGEST_FOR_DIRECTIONS * np.median(lengths) or 1
    sample = placed / np.maximum(lengths, longest)[:, None]
    blocks = [sample[rows] for rows in spans(len(sample), _ROWS_PER_BLOCK)]

    def stretched(directions: Floats) -> Floats:
        total: Floats = np.sum(thread_map(lambda block: block.T @ (block @ directions), blocks), axis=0)
        return total

    # Rows already lean towards the leading directions, so one step from some of them goes far.
    start = np.resize(sample, (count, sample.shape[1])).T
    directions, _ = linalg.qr(stretched(start), mode="economic", check_finite=False)
    _, rotation = np.linalg.eigh(directions.T @ stretched(directions))
    leading_first: Floats = directions @ rotation[:, ::-1]
    return leading_first


def evenly_mixed(directions: Floats) -> Floats:
    """The same span in other directions, each with a like share of the spread. One byte a column then loses least."""
    count = directions.shape[1]
    rotation, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((count, count), np.float32))
    mixed: Floats = directions @ rotation
    return mixed


class Prefix(NamedTuple):
    """How placed rows are shortened."""

    basis: Floats  # (placed width, short width): Aᵀ, and then a column of zeros
    centre: Floats  # (short width,) taken from every short row, to keep its codes fine

    @classmethod
    def of(cls, directions: Floats, placed: Floats, squares: Floats) -> Self:
        """The prefix along some directions, centred on a sample of placed rows. They need not be orthonormal."""
        exact = directions.astype(np.float64)
        longest_stretch = math.sqrt(np.linalg.eigvalsh(exact.T @ exact)[-1])
        basis = np.zeros((len(exact), exact.shape[1] + 1), np.float32)
        basis[:, :-1] = exact * (_SHRINK / longest_stretch)
        uncentred = cls(basis, np.zeros(basis.shape[1], np.float32))
        return cls(basis, np.median(uncentred.shorten(placed, squares).values, axis=0))

    def shorten(self, placed: Floats, squares: Floats) -> ShortRows:
        """Short rows from placed ones and their sums of squares."""
        short = ShortRows(placed @ self.basis, np.empty(len(placed), np.float32))
        _finish_shortening(short, squares, len(self.basis), self.centre)
        return short


def _add_squares(values: Floats) -> float:
    """The squared length of a vector."""
    total = 0.0
    for place in range(len(values)):
        total += float(np.float64(values[place]) ** 2)
    return total


# Reordering lets the sum vectorise.
sum_of_squares = subroutine(_add_squares, fastmath={"reassoc", "contract"})


@lean_kernel
def _finish_shortening(short: ShortRows, squares: Floats, width: int, centre: Floats) -> None:
    """Given each A x, add the length of the rest, take away the centre, and bound the rounding of it all."""
    # In any order of summation, a dot product errs by at most width · roundoff times its two vectors' lengths.
    sum_error = (width + 2) * ROUNDING / 2
    projection_error = math.sqrt(len(centre)) * sum_error
    squares_error = 2.1 * projection_error + 2 * sum_error
    for row in range(len(squares)):
        values = short.values[row]
        length = math.sqrt(squares[row])
        rest = math.sqrt(max(squares[row] - sum_of_squares(values), 0.0))
        values[-1] = rest
        for column in range(len(values)):
            values[column] -= centre[column]
        # A root errs by its argument's error over the sum of the true root and the computed one.
        root_error = squares_error * squares[row] / (rest + _LEAST_REST * length + 1 / CLIP)
        centring_error = ROUNDING * math.sqrt(sum_of_squares(values))
        short.errors[row] = (projection_error + ROUNDING) * length + root_error + centring_error


def short_rows(prefix: Prefix | None, space: Space, points: Points, rows: Ints) -> ShortRows:
    """Some rows shortened or, with no prefix, only placed. Their errors include that of placing them."""
    placed, squares = placed_rows(space, points, rows)
    placing_errors = ROUNDING * np.sqrt(squares) + 2 * space.floor
    if prefix is None:
        return ShortRows(placed, placing_errors)
    values, errors = prefix.shorten(placed, squares)
    return ShortRows(values, errors + placing_errors)
