"""Every distance computed exactly, for searches too small to repay any preparation."""

import numpy as np

from nearfit.runtime.arrays import Array
from nearfit.runtime.jit import kernel
from nearfit.search.best import Best, offer
from nearfit.search.dense.points import Points, distance, row_factor, widen_row

_CACHED_CELLS = 1 << 15


@kernel
def scan(points: Points, start: int, stop: int, queries: Points, first: int, kind: int, p: float, best: Best) -> None:
    query: Array = np.empty(points.width + 16)
    step = max(16, _CACHED_CELLS // points.width)
    for block in range(start, stop, step):
        for slot in range(len(best.counts)):
            widen_row(queries, first + slot, query)
            factor = row_factor(queries, first + slot)
            for row in range(block, min(block + step, stop)):
                offer(best, slot, distance(points, row, query, factor, kind, p), row)
