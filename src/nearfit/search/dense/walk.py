"""Searching a kd-tree. Like any screen, it only proposes rows for confirming."""

from collections.abc import Callable
from functools import cache

import numpy as np

from nearfit.runtime.arrays import Floats, Ints, spans, unshared
from nearfit.runtime.calls import reference
from nearfit.runtime.jit import inlined, kernel, variant
from nearfit.runtime.lanes import (
    LANES,
    Lanes,
    branchless,
    filled,
    first_lanes,
    float_bits,
    greatest,
    larger,
    least,
    load,
    lowest_bit,
    prefetch,
    smaller,
    total,
    where,
)
from nearfit.runtime.threads import thread_map
from nearfit.search.best import Request, new_best
from nearfit.search.dense.distances import distance
from nearfit.search.dense.gaps import Margins, add_gaps, admit_reduced, gap_kind, margins_for, reduced_limit
from nearfit.search.dense.points import CHEBYSHEV, Points, read_one, row_factor
from nearfit.search.dense.shortlist import Search, conclude, new_search, tighten
from nearfit.search.dense.space import Space, in_space, place_row
from nearfit.search.dense.tree import MAX_DEPTH, ROOT, Tree
from nearfit.search.index import MAX_ROWS
from nearfit.search.neighbors import Neighbors

_QUERIES_PER_TASK = 1 << 15
_QUERIES_SORTED_TOGETHER = 1 << 18
_PREFETCH_AHEAD = 4
# Queries are sorted by a node this many levels short of the tree's height, whose number must fit 16 bits.
_LEVELS_UNSORTED = 3
_DEEPEST_SORT = 15
# A walk answers one query at a time.
_SLOT = 0
# With fewer queries than this, a kernel for k = 1 would not repay compiling.
_FEWEST_FOR_OWN_KERNEL = 50_000


@inlined
def _gap_from_split(tree: Tree, node: int, placed: Floats) -> float:
    """How far a placed query lies to the right of a node's split."""
    # Each step of a descent waits for this, and numba tests every signed index for being negative.
    unsigned_node = np.uint64(node)
    gap: float = placed[tree.split_columns[unsigned_node]] - tree.split_values[unsigned_node]
    return gap


@kernel
def _find_nodes(tree: Tree, space: Space, queries: Points, start: int, stop: int, depth: int, nodes: Ints) -> None:
    placed = np.empty((LANES, len(space.centre)), np.float32)
    for first in range(start, stop, LANES):
        # Several descend together, since each step waits for the one before.
        group = range(first, min(first + LANES, stop))
        for query in group:
            place_row(space, queries, query, placed, (query - first) * placed.shape[1])
            nodes[query] = ROOT
        for _ in range(depth):
            for query in group:
                node = nodes[query]
                goes_right = _gap_from_split(tree, node, placed[query - first]) > 0
                nodes[query] = 2 * node + goes_right


def nearby_order(tree: Tree, space: Space, queries: Points) -> Ints:
    """The queries by the node that they fall in. Taken in this order, they find their rows in the cache."""
    depth = min(tree.n_leaves.bit_length() - _LEVELS_UNSORTED, _DEEPEST_SORT)
    nodes = np.empty(queries.n_rows, np.uint16)
    parts = spans(queries.n_rows, _QUERIES_PER_TASK)
    thread_map(lambda part: _find_nodes(tree, space, queries, part.start, part.stop, depth, nodes), parts)
    runs = spans(queries.n_rows, max(_QUERIES_SORTED_TOGETHER, tree.n_leaves * tree.leaf_rows))
    return np.concatenate(thread_map(lambda run: run.start + np.argsort(nodes[run], kind="stable"), runs))


@inlined
def _box_distance(tree: Tree, node: int, kind: int, p: float, placed: Floats) -> float:
    """The reduced distance from a placed query to a node's box."""
    reduced = filled(np.float32(0))
    for column in range(0, tree.width, LANES):
        at = 2 * node * tree.width + column
        coordinates = load(placed, column)
        below_box = load(tree.boxes, at) - coordinates
        above_box = coordinates - load(tree.boxes, at + tree.width)
        gaps = larger(larger(below_box, above_box), 0.0)
        reduced = where(first_lanes(tree.width - column), add_gaps(kind, p, reduced, gaps), reduced)
    result: float = greatest(reduced) if kind == CHEBYSHEV else total(reduced)
    return result


@inlined
def _confirm_nearest(
    search: Search,
    kind: int,
    margins: Margins,
    front: Lanes,
    back: Lanes,
    cells: Floats,
    rows_at: int,
    found: Neighbors,
) -> float:
    """For k = 1, which needs no shortlist: keep the nearest of 32 rows if it is the nearest yet. Returns the limit.

    The row that looks nearest is confirmed first, and its distance nearly always rules out the rest.
    """
    space = search.space
    query = search.best.asked[_SLOT]
    factor = row_factor(search.queries, query)
    cut = least(smaller(front, back))
    limit = np.inf
    confirmed = 0
    while True:
        waiting = ((front <= cut) | (back <= cut) << LANES) & ~confirmed
        if not waiting:
            return limit
        lane = lowest_bit(waiting)
        confirmed |= 1 << lane
        row = int(np.int64(np.float32(cells[rows_at + lane]).view(np.int32)))
        if row >= 0:
            exact = distance(search.points, row, search.query, factor, space.kind, space.p)
            if (exact, row) < (found.distances[query, 0], found.rows[query, 0]):
                found.distances[query, 0] = exact
                found.rows[query, 0] = row
        limit = in_space(space, found.distances[query, 0], search.points.width)
        cut = reduced_limit(kind, space.p, limit, margins)


@cache
def _walk_kernel(kind: int, nearest_only: bool) -> Callable[[Tree, Search, Ints, Request, Floats, Ints, Floats], int]:
    @variant(f"{kind}_{nearest_only}")
    def walk(
        tree: Tree, search: Search, asked: Ints, request: Request, placed: Floats, stack: Ints, split_gaps: Floats
    ) -> int:
        """Each level of `stack` holds a node still to visit, its first leaf and its end leaf.

        `split_gaps` holds how far the query is from the split that set each one aside.
        """
        space = search.space
        found = request.found
        p = space.p
        pointer = reference(search)
        n_leaves_visited = 0
        for turn in range(len(asked)):
            query = asked[turn]
            search.best.asked[_SLOT] = query
            upcoming = asked[min(turn + _PREFETCH_AHEAD, len(asked) - 1)]
            prefetch(search.queries.address + upcoming * search.queries.row_bytes)
            for answers in (found.distances.ctypes.data, found.rows.ctypes.data):
                prefetch(answers + upcoming * found.rows.strides[0])
                prefetch(answers + (upcoming + 1) * found.rows.strides[0] - 1)
            _, square = place_row(space, search.queries, query, placed, 0)
            margins = margins_for(space, search.queries, query, square)
            # The limit as a reduced distance, and as a gap in any one column.
            cut = widest_gap = np.inf
            if nearest_only:
                for column in range(tree.width):
                    search.query[column] = read_one(search.queries, query, column)
                found.distances[query, 0] = np.inf
                found.rows[query, 0] = MAX_ROWS
            elif len(request.cutoffs):
                search.best.worst[_SLOT] = request.cutoffs[query]
                search.shortlist.limits[_SLOT] = in_space(space, request.cutoffs[query], tree.width)
                cut = reduced_limit(kind, p, search.shortlist.limits[_SLOT], margins)
                widest_gap = reduced_limit(CHEBYSHEV, p, search.shortlist.limits[_SLOT], margins)
            stack[0, 0] = ROOT
            stack[0, 1] = 0
            stack[0, 2] = tree.n_leaves
            split_gaps[0] = 0.0
            height = 1
            while height:
                height -= 1
                node = stack[height, 0]
                first_leaf = stack[height, 1]
                end_leaf = stack[height, 2]
                if split_gaps[height] > widest_gap:
                    continue
                if cut < np.inf and _box_distance(tree, node, kind, p, placed) > cut:
                    continue

                # Descend to the nearest leaf, and set aside the far child of each node on the way.
                while end_leaf - first_leaf > 1:
                    gap = _gap_from_split(tree, node, placed)
                    goes_right = gap > 0
                    middle_leaf = (first_leaf + end_leaf) // 2
                    stack[height, 0] = 2 * node + 1 - goes_right
                    stack[height, 1] = branchless(goes_right, first_leaf, middle_leaf)
                    stack[height, 2] = branchless(goes_right, middle_leaf, end_leaf)
                    split_gaps[height] = abs(gap)
                    height += 1
                    node = 2 * node + goes_right
                    first_leaf = branchless(goes_right, middle_leaf, first_leaf)
                    end_leaf = branchless(goes_right, end_leaf, middle_leaf)

                n_leaves_visited += 1
                leaf_start = first_leaf * tree.leaf_rows * (tree.width + 1)
                is_due = False
                for at in range(leaf_start, leaf_start + tree.leaf_rows, 2 * LANES):
                    front = back = filled(np.float32(0))
                    for column in range(tree.width):
                        cell = at + column * tree.leaf_rows
                        front = add_gaps(kind, p, front, load(tree.cells, cell) - placed[column])
                        back = add_gaps(kind, p, back, load(tree.cells, cell + LANES) - placed[column])
                    if not smaller(front, back) <= cut:
                        continue
                    rows_at = at + tree.width * tree.leaf_rows
                    if nearest_only:
                        limit = _confirm_nearest(search, kind, margins, front, back, tree.cells, rows_at, found)
                        cut = reduced_limit(kind, p, limit, margins)
                        widest_gap = reduced_limit(CHEBYSHEV, p, limit, margins)
                    else:
                        for half, reduced in enumerate((front, back)):
                            rows = float_bits(load(tree.cells, rows_at + half * LANES))
                            is_due = admit_reduced(search, _SLOT, kind, reduced, margins, rows, rows >= 0)
                if not nearest_only and is_due:
                    tighten(pointer, _SLOT)
                    limit = search.shortlist.limits[_SLOT]
                    cut = reduced_limit(kind, p, limit, margins)
                    widest_gap = reduced_limit(CHEBYSHEV, p, limit, margins)
            if not nearest_only:
                conclude(pointer, _SLOT, found)
        return n_leaves_visited

    return walk


class Walker:
    """One thread's means of searching a tree. A walk leaves it ready for another request with the same k, if not 0."""

    def __init__(self, tree: Tree, space: Space, points: Points, request: Request) -> None:
        self._kind = gap_kind(space)
        self._tree = tree
        self._search = new_search(space, points, points, new_best(unshared(1, 0, np.int64), request))
        self._placed = unshared(len(space.centre), 0, np.float32)
        self._stack = unshared(3 * MAX_DEPTH, 0, np.int64).reshape(MAX_DEPTH, 3)
        self._split_gaps = unshared(MAX_DEPTH, 0, np.float32)

    @property
    def n_confirmed(self) -> int:
        """The exact distances that it has computed."""
        return int(self._search.n_confirmed[0])

    def walk(self, queries: Points, asked: Ints, request: Request) -> int:
        """Answer the queries numbered in `asked`. Returns the leaves visited."""
        search = self._search._replace(queries=queries)
        nearest_only = search.best.k == 1 and queries.n_rows >= _FEWEST_FOR_OWN_KERNEL
        walk = _walk_kernel(self._kind, nearest_only)
        return walk(self._tree, search, asked, request, self._placed, self._stack, self._split_gaps)
