"""Every distance computed exactly, for searches too small to repay any preparation."""

import numpy as np

from nearfit.runtime.jit import kernel
from nearfit.runtime.lanes import LANES
from nearfit.search.best import Best, offer, trim, write_answer
from nearfit.search.dense.distances import distance
from nearfit.search.dense.points import Points, row_factor, widen_row
from nearfit.search.neighbors import Neighbors

# Every query passes over a block of this size while it is in the cache.
_BLOCK_CELLS = 1 << 15
_FEWEST_ROWS_PER_BLOCK = 16


@kernel
def scan(
    points: Points, start: int, stop: int, queries: Points, kind: int, p: float, best: Best, found: Neighbors
) -> None:
    """Answer a batch of the queries from among rows start to stop."""
    n_slots = len(best.asked)
    query = np.empty(points.width + LANES)
    block_rows = max(_FEWEST_ROWS_PER_BLOCK, _BLOCK_CELLS // points.width)
    for block in range(start, stop, block_rows):
        for slot in range(n_slots):
            widen_row(queries, best.asked[slot], query)
            factor = row_factor(queries, best.asked[slot])
            for row in range(block, min(block + block_rows, stop)):
                offer(best, slot, distance(points, row, query, factor, kind, p), row)
    for slot in range(n_slots):
        trim(best, slot)
        write_answer(best, slot, found)
