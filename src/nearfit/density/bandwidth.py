"""Choosing a bandwidth by the likelihood of each row under the density of the others."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from nearfit.density.kernels import log_volume
from nearfit.density.sums import KernelSums
from nearfit.runtime.arrays import Array, Floats
from nearfit.search.index import Index
from nearfit.selection.folds import sample_rows

# Rows are scored until each bandwidth has cost this many pairs, but no fewer than this.
_PAIRS_PER_BANDWIDTH = 25_000_000
_FEWEST_SCORED = 1000
_ROWS_FOR_RANGE = 200
# The coarse grid steps by this factor, and the fine search ends within this share.
_STEP = 2.0
_TOLERANCE = 1e-3
# A narrow kernel in many dimensions is far narrower than any distance, and a steep one far wider.
_BELOW_NEAREST = 8.0
_ABOVE_FARTHEST = 16.0
_IMPOSSIBLE = 1e100


def _coarse_grid(index: Index, n_dimensions: int) -> Floats:
    """Logarithms of bandwidths, from well below the distances between neighbours to well above the widest."""
    X = index.data
    sample = X[sample_rows(index.n_rows, _ROWS_FOR_RANGE)]
    from_first = index.query(X[:1], index.n_rows).distances
    nearest = index.query(sample, min(index.n_rows, 2)).distances
    gaps = np.append(from_first, nearest)
    gaps = gaps[(gaps > 0) & (gaps < np.inf)]
    if not len(gaps):
        raise ValueError(f"bandwidth='loo' needs two rows that differ, but n_samples={index.n_rows} and all are alike.")
    lowest = float(np.median(nearest[nearest > 0])) if nearest.any() else float(gaps.min())
    return np.arange(
        math.log(min(lowest, gaps.max()) / (_BELOW_NEAREST * n_dimensions)),
        math.log(gaps.max() * _ABOVE_FARTHEST * _STEP),
        math.log(_STEP),
    )


def leave_one_out_bandwidth(sums: KernelSums, index: Index, weights: Floats, kind: int) -> float:
    """The bandwidth under which the rows are likeliest.

    A row's exact copies are left out with it. They would otherwise drive the bandwidth to 0.
    """
    X: Array = index.data
    scored = sample_rows(len(weights), max(_FEWEST_SCORED, _PAIRS_PER_BANDWIDTH // len(weights)))
    queries = X[scored]

    def loss(log_bandwidth: float) -> float:
        bandwidth = math.exp(log_bandwidth)
        logarithms = sums.logarithms(queries, kind, bandwidth, skips_copies=True)
        mean = np.average(logarithms, weights=weights[scored])
        return min(_IMPOSSIBLE, log_volume(kind, bandwidth, X.shape[1]) - float(mean))

    grid = _coarse_grid(index, X.shape[1])
    losses = [loss(candidate) for candidate in grid]
    best = grid[np.argmin(losses)]
    around = best - math.log(_STEP), best + math.log(_STEP)
    refined = minimize_scalar(loss, bounds=around, method="bounded", options={"xatol": _TOLERANCE})
    return math.exp(refined.x if refined.fun < min(losses) else best)
