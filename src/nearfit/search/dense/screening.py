"""Running a screen over a range of rows, and changing to a finer one if it lets too many through."""

import numpy as np

from nearfit.runtime.arrays import Ints, round_up, spans
from nearfit.runtime.threads import stop_if_cancelled
from nearfit.search.best import Request, new_best
from nearfit.search.dense.gaps import GAP_SCREEN, begin_gap_screen
from nearfit.search.dense.planner import ns_per_sweep
from nearfit.search.dense.points import HAMMING, Points
from nearfit.search.dense.rows import DenseRows
from nearfit.search.dense.screen import Screen
from nearfit.search.dense.shortlist import Search, conclude_all, is_too_coarse, new_search
from nearfit.search.dense.skipping.layout import Layout
from nearfit.search.dense.skipping.visits import visit_cells
from nearfit.search.dense.space import clusters_of
from nearfit.search.dense.tiles import TILE

_NS_PER_PART = 2_500_000
_FEWEST_ROWS_PER_PART = 1024
_GOLDEN_RATIO = 0.618034


def _parts(rows: DenseRows, screen: Screen, span: slice, n_slots: int) -> list[slice]:
    """The span in short parts. They are out of order, so that sorted rows do not each beat the last."""
    ns_per_row = n_slots * ns_per_sweep(rows, screen.costs) / rows.points.n_rows
    part_rows = round_up(max(int(_NS_PER_PART / ns_per_row), _FEWEST_ROWS_PER_PART), TILE)
    parts = spans(span.stop - span.start, part_rows)
    order = np.argsort(np.arange(len(parts)) * _GOLDEN_RATIO % 1)
    return [slice(span.start + parts[turn].start, span.start + parts[turn].stop) for turn in order]


def screen_span(rows: DenseRows, screen: Screen, search: Search, span: slice, request: Request) -> None:
    """Answer a search's queries from among the rows in `span`, starting with the rows' own screen or the finer one."""
    sift = begin_gap_screen(search) if screen is GAP_SCREEN else rows.begin_screen(search)
    n_screened = 0
    for part in _parts(rows, screen, span, len(search.best.asked)):
        stop_if_cancelled()
        sift(part)
        n_screened += part.stop - part.start
        if not is_too_coarse(search, n_screened):
            continue
        if screen is not GAP_SCREEN:
            screen = GAP_SCREEN
            sift = begin_gap_screen(search)
            search.n_confirmed[0] = 0
            n_screened = 0
        elif rows.kind != HAMMING:
            _screen_by_cluster(rows, search, span, request)
            return
    conclude_all(search, request.found)


def screen_cells(rows: DenseRows, layout: Layout, queries: Points, asked: Ints, request: Request) -> None:
    """Answer a batch of queries from the cells or, if their codes are too coarse, start again with the finer screen."""
    assert rows.instruction_set is not None
    search = new_search(rows.space, rows.points, queries, new_best(asked, request))
    if visit_cells(layout, rows.instruction_set, search):
        conclude_all(search, request.found)
        return
    request.n_pairs[0] = 0
    search = new_search(rows.space, rows.points, queries, new_best(asked, request))
    screen_span(rows, GAP_SCREEN, search, slice(0, rows.points.n_rows), request)


def _screen_by_cluster(rows: DenseRows, search: Search, span: slice, request: Request) -> None:
    """Tight clusters far apart blur even in float32, so the queries in each start again with it as the centre."""
    request.n_pairs[0] = 0
    for slots, space in clusters_of(search.space, search.queries, search.best.asked):
        recentred = new_search(space, rows.points, search.queries, new_best(search.best.asked[slots], request))
        sift = begin_gap_screen(recentred)
        for part in _parts(rows, GAP_SCREEN, span, len(slots)):
            stop_if_cancelled()
            sift(part)
        conclude_all(recentred, request.found)
