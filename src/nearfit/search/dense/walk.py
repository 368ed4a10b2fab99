"""Searching a kd-tree. Like any screen, it only proposes rows for confirming."""

from collections.abc import Callable
from functools import cache

import numpy as np

from nearfit.runtime.arrays import Floats, Ints, spans, unshared
from nearfit.runtime.calls import reference
from nearfit.runtime.jit import inlined, kernel, variant
from nearfit.runtime.lanes import (
    LANES,
    branchless,
    filled,
    first_lanes,
    float_bits,
    greatest,
    larger,
    load,
    prefetch,
    smaller,
    total,
    where,
)
from nearfit.runtime.threads import thread_map
from nearfit.search.dense.gaps import add_gaps, admit_reduced, gap_kind, margins_for, reduced_limit
from nearfit.search.dense.points import CHEBYSHEV, Points
from nearfit.search.dense.shortlist import Search, conclude, new_search, tighten
from nearfit.search.dense.space import Space, place_row
from nearfit.search.dense.tree import MAX_DEPTH, ROOT, Tree
from nearfit.search.index import Neighbors

_QUERIES_PER_TASK = 1 << 15
_PREFETCH_AHEAD = 4
# Queries are sorted by a node this many levels short of the tree's height, whose number must fit 16 bits.
_LEVELS_UNSORTED = 3
_DEEPEST_SORT = 15
# A walk answers one query at a time.
_SLOT = 0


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
                goes_right = placed[query - first, tree.split_columns[node]] > tree.split_values[node]
                nodes[query] = 2 * node + goes_right


def nearby_order(tree: Tree, space: Space, queries: Points) -> Ints:
    """The queries by the node that they fall in. Taken in this order, they find their rows in the cache."""
    depth = min(tree.n_leaves.bit_length() - _LEVELS_UNSORTED, _DEEPEST_SORT)
    nodes = np.empty(queries.n_rows, np.uint16)
    parts = spans(queries.n_rows, _QUERIES_PER_TASK)
    thread_map(lambda part: _find_nodes(tree, space, queries, part.start, part.stop, depth, nodes), parts)
    return np.argsort(nodes, kind="stable")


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


@cache
def _walk_kernel(kind: int) -> Callable[[Tree, Search, Ints, Neighbors, Floats, Ints, Floats], int]:
    @variant(kind)
    def walk(
        tree: Tree, search: Search, asked: Ints, found: Neighbors, placed: Floats, stack: Ints, split_gaps: Floats
    ) -> int:
        """Each level of `stack` holds a node still to visit, its first leaf and its end leaf.

        `split_gaps` holds how far the query is from the split that set each one aside.
        """
        space = search.space
        p = space.p
        pointer = reference(search)
        n_leaves_visited = 0
        for turn in range(len(asked)):
            query = asked[turn]
            search.asked[_SLOT] = query
            upcoming = asked[min(turn + _PREFETCH_AHEAD, len(asked) - 1)]
            prefetch(search.queries.address + upcoming * search.queries.row_bytes)
            for answers in (found.distances.ctypes.data, found.rows.ctypes.data):
                prefetch(answers + upcoming * found.rows.strides[0])
                prefetch(answers + (upcoming + 1) * found.rows.strides[0] - 1)
            _, square = place_row(space, search.queries, query, placed, 0)
            margins = margins_for(space, search.queries, query, square)
            # The limit as a reduced distance, and as a gap in any one column.
            cut = widest_gap = np.inf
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
                    gap = placed[tree.split_columns[node]] - tree.split_values[node]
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
                    if smaller(front, back) <= cut:
                        for half, reduced in enumerate((front, back)):
                            rows = float_bits(load(tree.cells, at + tree.width * tree.leaf_rows + half * LANES))
                            is_due = admit_reduced(search, _SLOT, kind, reduced, margins, rows, rows >= 0)
                if is_due:
                    tighten(pointer, _SLOT)
                    limit = search.shortlist.limits[_SLOT]
                    cut = reduced_limit(kind, p, limit, margins)
                    widest_gap = reduced_limit(CHEBYSHEV, p, limit, margins)
            conclude(pointer, _SLOT, found, query)
        return n_leaves_visited

    return walk


class Walker:
    """One thread's means of searching a tree for k neighbours. A walk that returns leaves it ready for another."""

    def __init__(self, tree: Tree, space: Space, points: Points, k: int) -> None:
        self._kernel = _walk_kernel(gap_kind(space))
        self._tree = tree
        self._search = new_search(space, points, points, unshared(1, 0, np.int64), k)
        self._placed = unshared(len(space.centre), 0, np.float32)
        self._stack = unshared(3 * MAX_DEPTH, 0, np.int64).reshape(MAX_DEPTH, 3)
        self._split_gaps = unshared(MAX_DEPTH, 0, np.float32)

    @property
    def n_confirmed(self) -> int:
        """The exact distances that it has computed."""
        return int(self._search.n_confirmed[0])

    def walk(self, queries: Points, asked: Ints, found: Neighbors) -> int:
        """Answer the queries numbered in `asked`, each on its own line of `found`. Returns the leaves visited."""
        search = self._search._replace(queries=queries)
        return self._kernel(self._tree, search, asked, found, self._placed, self._stack, self._split_gaps)
