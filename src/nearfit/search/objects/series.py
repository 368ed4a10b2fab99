"""Dynamic time warping: lower bounds rank the rows, then 16 at a time are warped in one pass of vectors."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array
from nearfit.runtime.jit import inlined, kernel, reordering_kernel
from nearfit.runtime.lanes import LANES, filled, greatest, load, smaller, store, where
from nearfit.search.best import Best, finish, in_batches, new_best, offer, trim
from nearfit.search.index import Index, Neighbors

_CELLS_PER_CALL = 1 << 29


class Packed(NamedTuple):
    values: Array  # (n_channels, total length)
    starts: Array


def as_series(item: Any, row: int) -> Array:
    """One series as (length, n_channels) floats."""
    try:
        series = np.asarray(item, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"Row {row} is not a series of numbers.") from None
    if series.ndim not in (1, 2) or not series.size:
        raise ValueError(f"Row {row} must have shape (length,) or (length, n_channels), not {series.shape}.")
    if not np.isfinite(series).all():
        raise ValueError(f"The series in row {row} contains NaN or infinity.")
    return series.reshape(len(series), -1)


@inlined
def _radius(window: float, n: int, m: int) -> int:
    # The small allowance keeps 0.07 × 100, which is 7.000000000000001, at 7.
    return max(math.ceil(window * max(n, m) - 1e-9), abs(n - m))


@reordering_kernel
def _lower_bounds(query: Array, rows: Packed, window: float, bounds: Array) -> None:
    """Keogh's bound: each point of a row costs at least its squared gap to the query's range within the window."""
    lengths, n = np.diff(rows.starts), query.shape[1]
    longest = lengths.max()
    radius = max(_radius(window, n, longest), _radius(window, n, lengths.min()))
    low, high = np.empty(longest), np.empty(longest)
    bounds[:] = 0
    for channel in range(len(query)):
        for j in range(longest):
            low[j], high[j] = np.inf, -np.inf
            for i in range(max(0, j - radius), min(n, j + radius + 1)):
                low[j], high[j] = min(low[j], query[channel, i]), max(high[j], query[channel, i])
        for row in range(len(bounds)):
            values, bound = rows.values[channel, rows.starts[row] : rows.starts[row + 1]], 0.0
            for j in range(len(values)):
                gap = max(values[j] - high[j], low[j] - values[j], 0.0)
                bound += gap * gap
            bounds[row] += bound * (1 - 1e-9)


@inlined
def _warp(query: Array, lanes: Array, radii: Array, longest: int, cut: float, costs: Array) -> bool:
    """Fill `costs[1 + j]` with the cheapest paths to the query's end. False once all exceed the cut."""
    nowhere, radius, reach = filled(np.inf), int(greatest(load(radii, 0))), load(radii, 0)
    for j in range(longest + 1):
        store(costs, j * LANES, nowhere if j else filled(0.0))
    for i in range(query.shape[1]):
        first = max(0, i - radius)
        diagonal, left, cheapest = load(costs, first * LANES), nowhere, nowhere
        store(costs, first * LANES, nowhere)
        for j in range(first, min(longest, i + radius + 1)):
            gap = load(lanes, j * len(query) * LANES) - query[0, i]
            cost = gap * gap
            for channel in range(1, len(query)):
                gap = load(lanes, (j * len(query) + channel) * LANES) - query[channel, i]
                cost += gap * gap
            above = load(costs, (j + 1) * LANES)
            left = where(reach >= abs(i - j), cost, nowhere) + smaller(left, smaller(above, diagonal))
            store(costs, (j + 1) * LANES, left)
            diagonal, cheapest = above, smaller(cheapest, left)
        if not cheapest <= cut:
            return False
    return True


@kernel
def _nearest(query: Array, rows: Packed, window: float, bounds: Array, order: Array, best: Best, slot: int) -> None:
    widest = np.diff(rows.starts).max()
    lanes, costs, radii = np.empty((widest, len(query), LANES)), np.empty((widest + 1, LANES)), np.empty(LANES)
    for first in range(0, len(order), LANES):
        cut = best.worst[slot] ** 2 * (1 + 1e-12)
        if bounds[order[first]] > cut:
            break
        group, longest = order[first : first + LANES], 0
        radii[:], lanes[:] = -1, np.inf
        for lane, row in enumerate(group):
            start, length = rows.starts[row], rows.starts[row + 1] - rows.starts[row]
            radii[lane], longest = _radius(window, query.shape[1], length), max(longest, length)
            for channel in range(len(query)):
                for j in range(length):
                    lanes[j, channel, lane] = rows.values[channel, start + j]
        if _warp(query, lanes, radii, longest, cut, costs):
            for lane, row in enumerate(group):
                offer(best, slot, math.sqrt(costs[rows.starts[row + 1] - rows.starts[row], lane]), row)
            trim(best, slot)


class SeriesIndex(Index):
    """DTW breaks the triangle inequality, so rows are ruled out only by bounds on the pair itself."""

    def __init__(self, series: Array, window: Any = None) -> None:
        super().__init__(series)
        if window is not None and not (isinstance(window, Real) and 0 <= float(window) <= 1):
            raise ValueError(f"The DTW window is a fraction of the length, from 0 to 1, not {window!r}.")
        self._window, self._n_channels = 1.0 if window is None else float(window), series[0].shape[1]
        self._check_channels(series)
        values = np.concatenate(list(series)).T
        self._scale = math.ldexp(1.0, min(-math.frexp(np.abs(values).max())[1], 1000))
        self._rows = Packed(np.ascontiguousarray(values * self._scale), np.append(0, np.cumsum(list(map(len, series)))))

    def _check_channels(self, series: Array) -> None:
        for row, one in enumerate(series):
            if one.shape[1] != self._n_channels:
                raise ValueError(
                    f"The series in row {row} has {one.shape[1]} channels, but {self._n_channels} were expected. "
                    "Each series has shape (length, n_channels)."
                )

    def _search(self, X: Array, k: int) -> Neighbors:
        self._check_channels(X)

        def answer(batch: slice, found: Neighbors) -> None:
            best, bounds = new_best(batch.stop - batch.start, k), np.empty(self.n_rows)
            for slot, series in enumerate(X[batch]):
                query = np.ascontiguousarray(series.T * self._scale)
                _lower_bounds(query, self._rows, self._window, bounds)
                _nearest(query, self._rows, self._window, bounds, np.argsort(bounds), best, slot)
            finish(best, found.of(batch))
            found.distances[batch] /= self._scale

        return in_batches(len(X), k, min(64, _CELLS_PER_CALL // (self._rows.values.size * len(X[0])) + 1), answer)
