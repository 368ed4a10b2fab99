"""Choosing the cheapest route for some queries: a direct scan, a screen, the cells or the tree.

Costs are rough nanoseconds on one core. They choose a route, and never change an answer.
"""

import math
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from nearfit.runtime.arrays import Ints
from nearfit.runtime.blas import serial_blas
from nearfit.runtime.threads import thread_count
from nearfit.search.best import nearest_request
from nearfit.search.dense.points import HAMMING, MINKOWSKI, Points
from nearfit.search.dense.processor import forced_instruction_set
from nearfit.search.dense.rows import DenseRows
from nearfit.search.dense.screen import BATCH_SIZE, Costs
from nearfit.search.dense.skipping import probe
from nearfit.search.dense.tiles import STRIP
from nearfit.search.dense.tree import build_tree
from nearfit.search.dense.walk import Walker
from nearfit.search.neighbors import Neighbors

Route = Literal["direct", "screen", "cells", "tree"]

# Less work than this does not repay waking other threads.
NS_WORTH_THREADS = 300_000

_DIRECT_COSTS = Costs(per_cell=0.12, per_row=4.0, power_factor=100)
# Placing the rows, for a screen, and building a tree from them.
_PLACING_COSTS = Costs(per_cell=0.2, per_row=10)
_BUILDING_COSTS = Costs(per_cell=6, per_row=20)
# For each row that a walk of the tree visits.
_WALKING_COSTS = Costs(per_cell=0.1, per_row=0.5, per_neighbour=50)
_NS_TO_PREPARE = 600_000
_NS_TO_PROBE_TREE = 2 * _NS_TO_PREPARE
_NS_PER_SCREEN_CALL = 60_000
_NS_PER_SCREENED_QUERY = 1000
_NS_PER_WALKED_QUERY = 300
# A tree is considered once the other routes would cost this many times more than building it.
_TREE_PAYBACK = 2
# So are cells. Their probe may be wasted, so it can cost only this share of the most that they could save.
_CELLS_PAYBACK = 1.5
_MOST_SHARE_FOR_PROBE = {"clustered": 1.0, "flat": 0.25, "noise": 0.02}
# Cells must be forecast to save this share of the time, since the forecast is rough.
_LEAST_SAVING_BY_CELLS = 0.2
_FEWEST_ROWS_FOR_CELLS = 4096
_NS_PER_CELLS_CALL = 200_000

# A tree holds a copy of the rows, so beyond this width it is built only if that takes little memory.
_WIDEST_FOR_ANY_TREE = 16
_MOST_TREE_BYTES = 64 << 20
_TREE_BYTES_PER_CELL = 8  # while it is being built
# Beyond this width, a few columns must hold most of the spread.
_WIDEST_FOR_EVEN_TREE = 64
_SPREAD_SAMPLE_ROWS = 64
_MOST_ROWS_WITHOUT_TREE = 128

# Up to this width a tree always prunes well, and visits about this many rows.
_WIDEST_WITHOUT_PROBE = 4
_FEWEST_VISITS = 100
_VISITS_PER_NEIGHBOUR = 4
# The probe walks trees on two samples, of which the larger has this many times the rows.
_PROBE_RATIO = 4
_MOST_PROBE_ROWS = 8192
_FEWEST_PROBE_ROWS = 1024
_PROBE_CELLS = 1 << 18
_PROBE_QUERIES = 16
_PROBE_K = 10
_VISITS_PER_CONFIRMED_ROW = 20


class Plan(NamedTuple):
    """A route, and what it would cost."""

    route: Route
    ns_per_query: float
    ns_to_prepare: float = 0.0

    def ns_for(self, n_queries: int) -> float:
        """The whole cost of this many queries."""
        return self.ns_to_prepare + n_queries * self.ns_per_query


def _ns_per_row(costs: Costs, width: int) -> float:
    return costs.per_row + width * costs.per_cell


def ns_per_sweep(rows: DenseRows, costs: Costs) -> float:
    """What it costs to compare one query with every row."""
    per_cell = costs.per_cell * costs.power_factor if rows.kind == MINKOWSKI else costs.per_cell
    return rows.points.n_rows * (costs.per_row + rows.points.width * per_cell)


def _strip_waste(n_queries: int) -> float:
    """How many times dearer each query is, if they are too few to fill a strip."""
    return max(1.0, STRIP / n_queries)


def _evenly_spaced(n_items: int, count: int) -> Ints:
    return np.linspace(0, n_items - 1, count).astype(np.int64)


def _forced_route(rows: DenseRows, method: Route | None) -> Route | None:
    if rows.p < 1:  # Not a norm, so no bound holds.
        return "direct"
    if method is None and (rows.device is not None or forced_instruction_set() is not None):
        return "screen"
    return method


class Planner:
    """Plans the searches of one index. Past queries count, so that repeated small ones earn preparation.

    Attributes
    ----------
    n_past_queries : int
        The queries that the index has answered.
    sketch : Sketch or None
        The prefix and the cells, once they have been probed.
    """

    def __init__(self, rows: DenseRows, method: Route | None) -> None:
        self.n_past_queries = 0
        self.sketch: probe.Sketch | None = None
        self._rows = rows
        self._forced_route = _forced_route(rows, method)
        self._direct_plan = Plan("direct", ns_per_sweep(rows, _DIRECT_COSTS))
        self._ns_to_screen = ns_per_sweep(rows, rows.screen.costs) + _NS_PER_SCREENED_QUERY
        self._ns_to_place = rows.points.n_rows * _ns_per_row(_PLACING_COSTS, rows.points.width)
        self._ns_to_build_tree = _NS_TO_PREPARE + rows.points.n_rows * _ns_per_row(_BUILDING_COSTS, rows.points.width)
        self._settled_plan: tuple[tuple[int, int], Plan] | None = None
        self._walk_ns_by_k: dict[int, float] = {}

    def plan(self, queries: Points, k: int) -> Plan:
        """The plan that costs least, if it serves as many queries again as there have been."""
        if self._forced_route == "direct":
            return self._direct_plan
        if self._forced_route == "cells":
            return self._cells_plan(queries, k)
        if self._forced_route is not None:
            return Plan(self._forced_route, self._ns_per_screened_query(k))
        if self._settled_plan is not None and self._settled_plan[0] == (queries.n_rows, k):
            return self._settled_plan[1]
        plan = self._cheapest_plan(queries, k)
        if plan.route == "cells" and not plan.ns_to_prepare:  # Planning again would slow a run of single queries.
            self._settled_plan = (queries.n_rows, k), plan
        return plan

    def _cheapest_plan(self, queries: Points, k: int) -> Plan:
        n_expected = self.n_past_queries + queries.n_rows
        screen_plan = self._screen_plan(queries.n_rows, k)
        plans = [self._direct_plan, screen_plan]
        ns_without_tree = n_expected * min(self._direct_plan.ns_per_query, screen_plan.ns_per_query)
        ns_to_build_tree = 0.0 if self._rows.has_tree else self._ns_to_build_tree
        needs_probe = queries.width > _WIDEST_WITHOUT_PROBE and not self._walk_ns_by_k
        ns_to_try_tree = ns_to_build_tree + _NS_TO_PROBE_TREE * needs_probe
        if _TREE_PAYBACK * ns_to_try_tree < ns_without_tree and self._may_build_tree:
            plans.append(Plan("tree", self._ns_per_walked_query(queries, k), ns_to_build_tree))
        best = min(plans, key=lambda plan: plan.ns_for(n_expected))
        if not self._may_use_cells(best, n_expected, k):
            return best
        cells_plan = self._cells_plan(queries, k)
        return cells_plan if self._prefers_cells(cells_plan, best, n_expected, k) else best

    def _prefers_cells(self, cells_plan: Plan, best: Plan, n_expected: int, k: int) -> bool:
        ns_saved = best.ns_for(n_expected) - cells_plan.ns_for(n_expected)
        if self._rows.layout is not None:  # Once laid out, the cells take the screen's place.
            return best.route == "screen" or ns_saved > 0
        # The screen and the cells confirm as many neighbours, so a large k must not hide what the cells save.
        ns_in_common = n_expected * self._ns_to_confirm(k) if best.route == "screen" else 0.0
        return ns_saved > _LEAST_SAVING_BY_CELLS * (best.ns_for(n_expected) - ns_in_common)

    def _ns_to_confirm(self, k: int) -> float:
        """What one query's neighbours cost, by the screen or the cells."""
        return k * self._rows.screen.costs.per_neighbour

    def _ns_per_screened_query(self, k: int, n_queries: int = STRIP) -> float:
        return self._ns_to_screen * _strip_waste(n_queries) + self._ns_to_confirm(k)

    def _screen_plan(self, n_queries: int, k: int) -> Plan:
        stores_rows = self._rows.screen.stores_rows
        # The waste in a strip is counted only once it is being paid. Until then it would only delay the first saving.
        n_in_strip = n_queries if self._rows.has_screen and stores_rows else STRIP
        ns_per_query = self._ns_per_screened_query(k, n_in_strip) + _NS_PER_SCREEN_CALL / n_queries
        if not stores_rows:
            ns_per_query += self._ns_to_place / min(n_queries, BATCH_SIZE)
        ns_to_prepare = 0.0 if self._rows.has_screen else _NS_TO_PREPARE + self._ns_to_place
        return Plan("screen", ns_per_query, ns_to_prepare)

    def _may_use_cells(self, best: Plan, n_expected: int, k: int) -> bool:
        """Whether cells have been probed, or could save enough on the best other plan to justify a probe."""
        rows = self._rows
        if self.sketch is not None:
            return True
        if rows.points.n_rows < _FEWEST_ROWS_FOR_CELLS or rows.instruction_set is None or not rows.screen.stores_rows:
            return False
        ns_to_probe, ns_to_lay_out, ns_per_query = self._cell_overheads
        if best.route == "tree":  # Cells find neighbours more cheaply than the screen does, but not than the tree.
            ns_per_query += self._ns_to_confirm(k)
        most_saved = best.ns_for(n_expected) - n_expected * ns_per_query
        if most_saved < _CELLS_PAYBACK * (ns_to_probe + ns_to_lay_out):
            return False
        # The probe runs on one thread, and the search on all.
        return ns_to_probe * thread_count() < _MOST_SHARE_FOR_PROBE[self._look] * most_saved

    @cached_property
    def _cell_overheads(self) -> probe.Overheads:
        return probe.overheads(self._rows.points)

    @cached_property
    def _look(self) -> probe.Look:
        with serial_blas:
            return probe.glance(self._rows.space, self._rows.points)

    def _cells_plan(self, queries: Points, k: int) -> Plan:
        rows = self._rows
        overheads = self._cell_overheads
        if self.sketch is None:
            with serial_blas:
                self.sketch = probe.sketch(rows.space, rows.points, queries, k, rows.screen.costs)
        ns_to_screen = float(np.interp(k, self.sketch.ks, self.sketch.ns_to_screen)) * _strip_waste(queries.n_rows)
        ns_besides = overheads.ns_per_query + self._ns_to_confirm(k) + _NS_PER_CELLS_CALL / queries.n_rows
        return Plan("cells", ns_to_screen + ns_besides, 0.0 if rows.layout else overheads.ns_to_lay_out)

    @cached_property
    def _may_build_tree(self) -> bool:
        X = self._rows.points.owner
        n_rows, width = X.shape
        if self._rows.kind == HAMMING or n_rows <= _MOST_ROWS_WITHOUT_TREE or isinstance(X, np.memmap):
            return False
        if width > _WIDEST_FOR_ANY_TREE and _TREE_BYTES_PER_CELL * X.size > _MOST_TREE_BYTES:
            return False
        if width <= _WIDEST_FOR_EVEN_TREE:
            return True
        sample = X[:: n_rows // _SPREAD_SAMPLE_ROWS].astype(np.float64)
        # Halved and then scaled, so that nothing overflows.
        spreads = np.sort(sample.max(axis=0) / 2 - sample.min(axis=0) / 2)
        squares = np.square(spreads / (spreads[-1] or 1))
        return bool(squares[-_WIDEST_FOR_ANY_TREE:].sum() > squares.sum() / 2)

    def _ns_per_walked_query(self, queries: Points, k: int) -> float:
        if k not in self._walk_ns_by_k:
            n_visits = min(self._rows.points.n_rows, self._estimate_visits(queries, k))
            ns_to_visit = n_visits * _ns_per_row(_WALKING_COSTS, queries.width)
            self._walk_ns_by_k[k] = ns_to_visit + k * _WALKING_COSTS.per_neighbour + _NS_PER_WALKED_QUERY
        return self._walk_ns_by_k[k]

    def _estimate_visits(self, queries: Points, k: int) -> float:
        """Rows that a query would visit in the whole tree, extrapolated from trees on two small samples."""
        if queries.width <= _WIDEST_WITHOUT_PROBE:
            return _FEWEST_VISITS + _VISITS_PER_NEIGHBOUR * k
        n_rows = self._rows.points.n_rows
        n_sampled = min(n_rows, _MOST_PROBE_ROWS, _FEWEST_PROBE_ROWS + _PROBE_CELLS // queries.width)
        smaller_visits = self._probe(queries, k, n_sampled // _PROBE_RATIO)
        larger_visits = self._probe(queries, k, n_sampled)
        # Visits grow as a power of the rows, which is 1 only for data that defeats a tree.
        power = min(1.0, max(0.0, math.log(larger_visits / smaller_visits, _PROBE_RATIO)))
        # The power falls as the rows fill their space.
        power = math.pow(power, 1.5)
        growth_with_rows = math.pow(n_rows / n_sampled, power)
        growth_with_k = math.pow(max(1, k / _PROBE_K), 1 - power)
        return larger_visits * growth_with_rows * growth_with_k

    def _probe(self, queries: Points, k: int, n_sampled: int) -> float:
        """The mean visits of a few queries in a tree on a sample of the rows."""
        space = self._rows.space
        points = self._rows.points
        k = min(k, _PROBE_K, n_sampled)
        tree = build_tree(space, points, _evenly_spaced(points.n_rows, n_sampled))
        request = nearest_request(Neighbors.empty(queries.n_rows, k))
        walker = Walker(tree, space, points, request)
        asked = np.unique(_evenly_spaced(queries.n_rows, _PROBE_QUERIES))
        n_leaves = walker.walk(queries, asked, request)
        return (n_leaves * tree.leaf_rows + _VISITS_PER_CONFIRMED_ROW * walker.n_confirmed) / len(asked)
