"""scikit-learn's kernels, by name or as a function, in float64. The Laplacian and RBF kernels have fast paths."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

from nearfit.kernel_ridge.matrices import by_column, gap_sums
from nearfit.runtime.arrays import Floats, Matrix, spans
from nearfit.runtime.blas import serial_blas
from nearfit.runtime.threads import thread_map

_CELLS_PER_BLOCK = 1 << 17
_FEWEST_ROWS_PER_BLOCK = 64

# Fills a (n_rows, n_columns) array with the kernel between some rows and the first n_columns centres.
Filler = Callable[[Floats, Floats], None]


def _laplacian(centres: Floats, gamma: float) -> Filler:
    columns = by_column(centres)

    def fill(rows: Floats, out: Floats) -> None:
        distances = gap_sums(rows, np.ascontiguousarray(columns[:, : out.shape[1]]), squared=False)
        distances *= -gamma
        np.exp(distances, out=out)

    return fill


def _rbf(centres: Floats, gamma: float) -> Filler:
    # About their mean, the products lose few digits to cancellation.
    mean = centres.mean(axis=0)
    centred = centres - mean
    # With two more columns, one product gives -gamma ‖row - centre‖².
    right = gamma * np.column_stack([2 * centred, -np.ones(len(centred)), -np.vecdot(centred, centred)])

    def fill(rows: Floats, out: Floats) -> None:
        rows = rows - mean
        exponents = np.column_stack([rows, np.vecdot(rows, rows), np.ones(len(rows))]) @ right[: out.shape[1]].T
        np.exp(np.minimum(exponents, 0, out=exponents), out=out)

    return fill


_FAST_PATHS = {"laplacian": _laplacian, "rbf": _rbf}


class NamedKernel(NamedTuple):
    """A kernel, and the arguments that it may take."""

    name: str | Callable[..., float]
    params: dict[str, Any]

    def matrix(self, rows: Matrix, centres: Matrix, *, lower: bool = False) -> Floats:
        """A new (n_rows, n_centres) matrix. With `lower`, only its lower triangle need be right."""
        are_dense = isinstance(rows, np.ndarray) and isinstance(centres, np.ndarray)
        if not (are_dense and isinstance(self.name, str) and self.name in _FAST_PATHS):
            found = pairwise_kernels(rows, centres, metric=self.name, filter_params=True, **self.params)
            return np.require(found, np.float64, "C")
        gamma = 1 / centres.shape[1] if self.params["gamma"] is None else self.params["gamma"]
        fill = _FAST_PATHS[self.name](centres, gamma)
        matrix = np.zeros((len(rows), len(centres)))
        blocks = spans(len(rows), max(_FEWEST_ROWS_PER_BLOCK, _CELLS_PER_BLOCK // len(centres)))
        with serial_blas:
            thread_map(lambda block: fill(rows[block], matrix[block, : block.stop if lower else None]), blocks[::-1])
        return matrix
