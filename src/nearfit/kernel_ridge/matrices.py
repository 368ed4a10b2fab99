"""Matrices of distances and similarities between two sets of rows, in the precision of the rows.

Each entry is summed over the columns in order, from differences and not from dot products. So it is accurate in
float32, and is the same whichever other rows come with it.
"""

from typing import Literal, TypeAlias

import numpy as np

from nearfit.runtime.arrays import Floats, spans
from nearfit.runtime.jit import lean_kernel
from nearfit.runtime.threads import thread_map

Family: TypeAlias = Literal["laplace", "matern"]

_CELLS_AT_ONCE = 1 << 17
_CENTRES_AT_ONCE = 512


@lean_kernel
def _sum_gaps(rows: Floats, columns: Floats, squared: bool, out: Floats) -> None:
    """Sum the absolute or squared gaps between (n_rows, width) rows and centres laid out as (width, n_centres)."""
    width, n_centres = columns.shape
    for start in range(0, n_centres, _CENTRES_AT_ONCE):
        stop = min(start + _CENTRES_AT_ONCE, n_centres)
        for row in range(len(rows)):
            sums = out[row, start:stop]
            for centre in range(len(sums)):
                sums[centre] = 0
            # Two columns to a pass halve the traffic through `sums`.
            for column in range(0, width - 1, 2):
                a, b = rows[row, column], rows[row, column + 1]
                of_a, of_b = columns[column, start:stop], columns[column + 1, start:stop]
                if squared:
                    for centre in range(len(sums)):
                        sums[centre] += (a - of_a[centre]) ** 2 + (b - of_b[centre]) ** 2
                else:
                    for centre in range(len(sums)):
                        sums[centre] += abs(a - of_a[centre]) + abs(b - of_b[centre])
            if width % 2:
                a, of_a = rows[row, width - 1], columns[width - 1, start:stop]
                for centre in range(len(sums)):
                    gap = abs(a - of_a[centre])
                    sums[centre] += gap * gap if squared else gap


def by_column(centres: Floats) -> Floats:
    """(n_centres, width) rows as the functions here take them, of shape (width, n_centres)."""
    return np.array(centres.T, order="C")


def gap_sums(rows: Floats, columns: Floats, *, squared: bool, out: Floats | None = None) -> Floats:
    """Manhattan or squared Euclidean distances, of shape (n_rows, n_centres), on this thread."""
    if rows.shape[1] != len(columns):
        raise ValueError(f"The rows have {rows.shape[1]} features, but the kernel takes {len(columns)}.")
    sums = np.empty((len(rows), columns.shape[1]), columns.dtype) if out is None else out
    _sum_gaps(np.require(rows, columns.dtype, ["C", "W"]), columns, squared, sums)
    return sums


def _fill(family: Family, rows: Floats, columns: Floats, out: Floats) -> None:
    distances = gap_sums(rows, columns, squared=family == "matern", out=out)
    if family == "laplace":
        np.exp(np.negative(distances, out=out), out=out)
        return
    np.sqrt(distances, out=distances)
    decay = np.exp(-distances)
    distances += 1
    distances *= decay


def similarities(family: Family, rows: Floats, columns: Floats) -> Floats:
    """The (n_rows, n_centres) kernel: exp(-d) on Manhattan distance, or (1 + d) exp(-d) on Euclidean distance."""
    matrix = np.empty((len(rows), columns.shape[1]), columns.dtype)
    blocks = spans(len(rows), _CELLS_AT_ONCE // columns.shape[1])
    thread_map(lambda block: _fill(family, rows[block], columns, matrix[block]), blocks)
    return matrix
