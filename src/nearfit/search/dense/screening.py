"""Running a screen over a range of rows, and changing to a finer one if it lets too many through."""

import numpy as np

from nearfit.runtime.arrays import round_up, spans
from nearfit.runtime.threads import stop_if_cancelled
from nearfit.search.dense.gaps import GAP_SCREEN, begin_gap_screen
from nearfit.search.dense.planner import ns_per_sweep
from nearfit.search.dense.points import HAMMING
from nearfit.search.dense.rows import DenseRows
from nearfit.search.dense.screen import Screen
from nearfit.search.dense.shortlist import Search, conclude_all, new_search
from nearfit.search.dense.space import clusters_of
from nearfit.search.dense.tiles import TILE
from nearfit.search.index import Neighbors

_NS_PER_PART = 2_500_000
_FEWEST_ROWS_PER_PART = 1024
_GOLDEN_RATIO = 0.618034
# A screen is too coarse if a query confirms more than this many rows for each neighbour, plus this many more,
# plus this share of the rows screened.
_MOST_CONFIRMED_PER_NEIGHBOUR = 8
_MOST_CONFIRMED_EXTRA = 200
_MOST_CONFIRMED_SHARE = 0.04


def _parts(rows: DenseRows, screen: Screen, span: slice, n_slots: int) -> list[slice]:
    """The span in short parts. They are out of order, so that sorted rows do not each beat the last."""
    ns_per_row = n_slots * ns_per_sweep(rows, screen.costs) / rows.points.n_rows
    part_rows = round_up(max(int(_NS_PER_PART / ns_per_row), _FEWEST_ROWS_PER_PART), TILE)
    parts = spans(span.stop - span.start, part_rows)
    order = np.argsort(np.arange(len(parts)) * _GOLDEN_RATIO % 1)
    return [slice(span.start + parts[turn].start, span.start + parts[turn].stop) for turn in order]


def _is_too_coarse(search: Search, n_screened: int) -> bool:
    allowed = _MOST_CONFIRMED_PER_NEIGHBOUR * search.best.k + _MOST_CONFIRMED_EXTRA + _MOST_CONFIRMED_SHARE * n_screened
    return bool(search.n_confirmed[0] > len(search.asked) * allowed)


def screen_span(rows: DenseRows, search: Search, span: slice, found: Neighbors) -> None:
    """Fill `found`, which has a line for each of the search's slots, with the nearest of the rows in `span`."""
    screen = rows.screen
    sift = rows.begin_screen(search)
    n_screened = 0
    for part in _parts(rows, screen, span, len(search.asked)):
        stop_if_cancelled()
        sift(part)
        n_screened += part.stop - part.start
        if not _is_too_coarse(search, n_screened):
            continue
        if screen is not GAP_SCREEN:
            screen = GAP_SCREEN
            sift = begin_gap_screen(search)
            search.n_confirmed[0] = 0
            n_screened = 0
        elif rows.kind != HAMMING:
            _screen_by_cluster(rows, search, span, found)
            return
    conclude_all(search, found)


def _screen_by_cluster(rows: DenseRows, search: Search, span: slice, found: Neighbors) -> None:
    """Tight clusters far apart blur even in float32, so the queries in each start again with it as the centre."""
    k = search.best.k
    for slots, space in clusters_of(search.space, search.queries, search.asked):
        recentred = new_search(space, rows.points, search.queries, search.asked[slots], k)
        sift = begin_gap_screen(recentred)
        for part in _parts(rows, GAP_SCREEN, span, len(slots)):
            stop_if_cancelled()
            sift(part)
        nearest = Neighbors.empty(len(slots), k)
        conclude_all(recentred, nearest)
        found.put(slots, nearest)
