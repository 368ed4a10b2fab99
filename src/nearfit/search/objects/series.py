"""Dynamic time warping: lower bounds rank the rows, then 16 at a time are warped in one pass of vectors."""

import math
from numbers import Real
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, Floats, Ints, UserData, power_of_two_scale
from nearfit.runtime.jit import inlined, kernel, reordering_kernel
from nearfit.runtime.lanes import LANES, filled, greatest, least, load, smaller, store, where
from nearfit.runtime.threads import stop_if_cancelled
from nearfit.search.answers import Answers
from nearfit.search.best import Best, Request, finish, new_best, offer, trim
from nearfit.search.index import Index

_CELLS_PER_BATCH = 1 << 29
_MOST_QUERIES_PER_BATCH = 64
# Relative allowances for rounding, in a lower bound and in a squared distance.
_BOUND_ROUNDING = 1e-9
_DISTANCE_ROUNDING = 1e-12


class _PackedSeries(NamedTuple):
    """Series i is values[:, starts[i]:starts[i + 1]]."""

    values: Floats  # (n_channels, total length)
    starts: Ints  # (n_rows + 1,)
    shortest: int
    longest: int
    scale: float  # a power of two that the values were multiplied by


def as_series(item: UserData, row: int) -> Floats:
    """One series as floats of shape (length, n_channels)."""
    try:
        series = np.asarray(item, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"Row {row} is not a series of numbers.") from None
    if series.ndim not in (1, 2) or not series.size:
        raise ValueError(f"Row {row} must have shape (length,) or (length, n_channels), not {series.shape}.")
    if not np.isfinite(series).all():
        raise ValueError(
            f"The series in row {row} contains NaN or infinity. Lengths may differ, so it needs no padding."
        )
    return series.reshape(len(series), -1)


@inlined
def _radius(window: float, query_length: int, row_length: int) -> int:
    """How far apart two matched points may be. It is always enough to match the two ends."""
    # The small allowance keeps 0.07 × 100, which is 7.000000000000001, at 7.
    asked = math.ceil(window * max(query_length, row_length) - 1e-9)
    return max(asked, abs(query_length - row_length))


@reordering_kernel
def _lower_bounds(query: Floats, rows: _PackedSeries, window: float, bounds: Floats) -> None:
    """Keogh's bound: each point of a row costs at least its squared gap to the query's range within the window.

    The query has shape (n_channels, length), and `bounds` has shape (n_rows,).
    """
    n_channels, length = query.shape
    radius = max(_radius(window, length, rows.longest), _radius(window, length, rows.shortest))
    low = np.empty(rows.longest)
    high = np.empty(rows.longest)
    bounds[:] = 0
    for channel in range(n_channels):
        for j in range(rows.longest):
            low[j] = np.inf
            high[j] = -np.inf
            for i in range(max(0, j - radius), min(length, j + radius + 1)):
                low[j] = min(low[j], query[channel, i])
                high[j] = max(high[j], query[channel, i])
        for row in range(len(bounds)):
            values = rows.values[channel, rows.starts[row] : rows.starts[row + 1]]
            bound = 0.0
            for j in range(len(values)):
                gap = max(values[j] - high[j], low[j] - values[j], 0.0)
                bound += gap * gap
            bounds[row] += bound * (1 - _BOUND_ROUNDING)


@inlined
def _warp(query: Floats, group: Floats, radii: Floats, longest: int, cut: float, costs: Floats) -> bool:
    """Fill `costs[1 + j]` with the cheapest paths to the query's end and point j of each row in a group.

    `group` has shape (length, n_channels, LANES). Returns False, unfinished, once every path exceeds the cut.
    """
    n_channels, length = query.shape
    unreachable = filled(np.inf)
    lane_radii = load(radii, 0)
    narrowest_radius = int(least(lane_radii))
    widest_radius = int(greatest(lane_radii))
    store(costs, 0, filled(0.0))
    for j in range(longest):
        store(costs, (j + 1) * LANES, unreachable)
    for i in range(length):
        first = max(0, i - widest_radius)
        diagonal = load(costs, first * LANES)
        left = cheapest = unreachable
        store(costs, first * LANES, unreachable)
        for j in range(first, min(longest, i + widest_radius + 1)):
            gap = load(group, j * n_channels * LANES) - query[0, i]
            cost = gap * gap
            for channel in range(1, n_channels):
                gap = load(group, (j * n_channels + channel) * LANES) - query[channel, i]
                cost += gap * gap
            if abs(i - j) > narrowest_radius:
                cost = where(lane_radii >= abs(i - j), cost, unreachable)
            above = load(costs, (j + 1) * LANES)
            left = cost + smaller(left, smaller(above, diagonal))
            store(costs, (j + 1) * LANES, left)
            diagonal = above
            cheapest = smaller(cheapest, left)
        if not cheapest <= cut:
            return False
    return True


@kernel
def _offer_nearest(
    query: Floats, rows: _PackedSeries, window: float, bounds: Floats, order: Ints, best: Best, slot: int
) -> None:
    """Warp the rows in order of their lower bounds, until those rule out the rest."""
    n_channels, query_length = query.shape
    group = np.empty((rows.longest, n_channels, LANES))
    costs = np.empty((rows.longest + 1, LANES))
    radii = np.empty(LANES)
    for first in range(0, len(order), LANES):
        cut = (best.worst[slot] * rows.scale) ** 2 * (1 + _DISTANCE_ROUNDING)
        if bounds[order[first]] > cut:
            break
        members = order[first : first + LANES]
        # No path reaches an unused lane, or a point past a row's end.
        radii[:] = -1
        group[:] = np.inf
        longest = 0
        for lane, row in enumerate(members):
            start = rows.starts[row]
            length = rows.starts[row + 1] - start
            radii[lane] = _radius(window, query_length, length)
            longest = max(longest, length)
            for channel in range(n_channels):
                for j in range(length):
                    group[j, channel, lane] = rows.values[channel, start + j]
        if _warp(query, group, radii, longest, cut, costs):
            for lane, row in enumerate(members):
                length = rows.starts[row + 1] - rows.starts[row]
                offer(best, slot, math.sqrt(costs[length, lane]) / rows.scale, row)
            trim(best, slot)


def _checked_window(window: UserData) -> float:
    if window is None:
        return 1.0
    if not (isinstance(window, Real) and 0 <= float(window) <= 1):
        raise ValueError(f"The DTW window is a fraction of the length, from 0 to 1, not {window!r}.")
    return float(window)


class SeriesIndex(Index):
    """DTW breaks the triangle inequality, so rows are ruled out only by bounds on the pair itself.

    Rows and queries are object arrays of what `as_series` returns.
    """

    def __init__(self, series: Array, window: float | None = None) -> None:
        super().__init__(series)
        self._window = _checked_window(window)
        self._n_channels = series[0].shape[1]
        self._check_channels(series)
        values = np.concatenate(list(series)).T
        lengths = [len(one) for one in series]
        scale = power_of_two_scale(values)
        scaled = np.ascontiguousarray(values * scale)
        self._rows = _PackedSeries(scaled, np.append(0, np.cumsum(lengths)), min(lengths), max(lengths), scale)

    def _check_channels(self, series: Array) -> None:
        for row, one in enumerate(series):
            if one.shape[1] != self._n_channels:
                raise ValueError(
                    f"The series in row {row} has {one.shape[1]} channels, but {self._n_channels} were expected. "
                    "Each series has shape (length, n_channels)."
                )

    def fill(self, X: Array, answers: Answers) -> None:
        """Bound every row for each query, and warp those that the bounds leave."""
        self._check_channels(X)

        def answer(asked: Ints, request: Request) -> None:
            best = new_best(asked, request)
            bounds = np.empty(self.n_rows)
            for slot, series in enumerate(X[asked]):
                stop_if_cancelled()
                query = np.ascontiguousarray(series.T * self._rows.scale)
                _lower_bounds(query, self._rows, self._window, bounds)
                _offer_nearest(query, self._rows, self._window, bounds, np.argsort(bounds), best, slot)
            finish(best, request.found)

        cells_per_query = self._rows.values.size * len(X[0])
        answers.in_batches(min(_MOST_QUERIES_PER_BATCH, _CELLS_PER_BATCH // cells_per_query + 1), answer)
