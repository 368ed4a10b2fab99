"""A kd-tree over placed float32 rows. Like any screen, it only proposes rows for confirming.

The tree is balanced and implicit: node i has children 2i and 2i + 1, and splits its run of leaves in half.
A node's rows form one (width + 1, n_rows) matrix in a flat array, whose last line holds their row numbers.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, aligned_zeros, round_up, spans, unshared
from nearfit.runtime.calls import reference
from nearfit.runtime.jit import inlined, kernel, variant
from nearfit.runtime.lanes import (
    ALL_LANES,
    LANES,
    bit_count,
    filled,
    float_bits,
    greatest,
    larger,
    least,
    load,
    lowest_bit,
    prefetch,
    smaller,
    store,
    store_chosen,
    total,
    where,
)
from nearfit.runtime.threads import thread_map
from nearfit.search.dense.gaps import admit_folded, fold, folded_limit, folding_kind, margins_for
from nearfit.search.dense.points import CHEBYSHEV, Points
from nearfit.search.dense.ranks import exact_rank
from nearfit.search.dense.shortlist import Search, conclude, tighten
from nearfit.search.dense.space import Space, place_row
from nearfit.search.index import Neighbors

_DEPTH = 64
_ROWS_PER_TASK = 1 << 16


class Tree(NamedTuple):
    width: int
    leaf_rows: int
    n_leaves: int
    cells: Array
    boxes: Array  # flat (n_nodes, 2, width): each node's lowest and highest coordinates
    split_columns: Array
    split_values: Array


@kernel
def _fill(space: Space, points: Points, rows: Array, start: int, stop: int, matrix: Array) -> None:
    """Lay rows out as the root's matrix. The last leaf is padded with copies that have row number -1."""
    placed, numbers = np.empty(len(space.centre), np.float32), matrix[points.width].view(np.int32)
    for place in range(start, stop):
        row = rows[min(place, len(rows) - 1)]
        place_row(space, points, row, placed, 0)
        for column in range(points.width):
            matrix[column, place] = placed[column]
        numbers[place] = row if place < len(rows) else -1


@inlined
def _measure_box(tree: Tree, node: int, cells: Array, start: int, count: int) -> int:
    """Record a node's box and return its widest column."""
    widest, span = 0, -1.0
    for column in range(tree.width):
        first = start + column * count
        lows = highs = load(cells, first)
        for at in range(first + LANES, first + count, LANES):
            lows, highs = smaller(lows, load(cells, at)), larger(highs, load(cells, at))
        low, high = least(lows), greatest(highs)
        tree.boxes[2 * node * tree.width + column], tree.boxes[(2 * node + 1) * tree.width + column] = low, high
        if high - low > span:
            widest, span = column, high - low
    return widest


@inlined
def _mark_left(cells: Array, start: int, count: int, pivot: float, n_left: int, sides: Array) -> None:
    """One bit for each row that goes left: those below the pivot, and as many ties as it takes."""
    room = n_left
    for vector in range(count // LANES):
        sides[vector] = load(cells, start + vector * LANES) < pivot
        room -= bit_count(sides[vector])
    for vector in range(count // LANES):
        ties = load(cells, start + vector * LANES) == pivot
        while bit_count(ties) > room:
            ties &= ties - 1
        sides[vector] |= ties
        room -= bit_count(ties)


@inlined
def _copy_chosen(source: Array, at: int, bits: int, target: Array, place: int, end: int) -> int:
    """Append the chosen lanes of a vector, touching nothing from `end` on. Returns the next place."""
    if place + LANES <= end:
        store_chosen(target, place, load(source, at), bits)
        return place + bit_count(bits)  # type: ignore[no-any-return]
    while bits:
        target[place] = source[at + lowest_bit(bits)]
        place, bits = place + 1, bits & (bits - 1)
    return place


@inlined
def _partition(source: Array, target: Array, start: int, count: int, lines: int, n_left: int, sides: Array) -> None:
    """Copy a node's matrix as those of its two children."""
    left, right = start, start + n_left * lines
    left_end, right_end = right, start + count * lines
    for line in range(lines):
        for vector in range(count // LANES):
            at, bits = start + line * count + vector * LANES, int(np.int64(sides[vector]))
            left = _copy_chosen(source, at, bits, target, left, left_end)
            right = _copy_chosen(source, at, ALL_LANES ^ bits, target, right, right_end)


@kernel
def _grow(tree: Tree, spare: Array, root: tuple[int, int, int, int], levels: int) -> None:
    """Split `levels` levels below a root given as (node, first leaf, end leaf, depth).

    Each split copies a node's matrix between the tree's cells and the spare ones.
    """
    lines, stack, height = tree.width + 1, np.empty((_DEPTH, 4), np.int64), 1
    sides = np.empty((root[2] - root[1]) * tree.leaf_rows // LANES, np.uint16)
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = root
    while height:
        height -= 1
        node, first, end, depth = stack[height, 0], stack[height, 1], stack[height, 2], stack[height, 3]
        if depth == root[3] + levels:
            continue
        source, target = (spare, tree.cells) if depth % 2 else (tree.cells, spare)
        start, count, middle = first * tree.leaf_rows * lines, (end - first) * tree.leaf_rows, (first + end) // 2
        column = _measure_box(tree, node, source, start, count)
        if end - first == 1:
            for at in range(start, start + count * lines * (depth % 2), LANES):
                store(tree.cells, at, load(spare, at))
            continue
        n_left, keys, box = (middle - first) * tree.leaf_rows, start + column * count, 2 * node * tree.width + column
        pivot = exact_rank(source, keys, keys + count, n_left, tree.boxes[box], tree.boxes[box + tree.width])
        tree.split_columns[node], tree.split_values[node] = column, pivot
        _mark_left(source, keys, count, pivot, n_left, sides)
        _partition(source, target, start, count, lines, n_left, sides)
        for side in range(2):
            stack[height, 0], stack[height, 3] = 2 * node + side, depth + 1
            stack[height, 1], stack[height, 2] = (middle, end) if side else (first, middle)
            height += 1


def build_tree(space: Space, points: Points, rows: Array) -> Tree:
    width = points.width
    leaf_rows = 2 * LANES if width <= 4 else 4 * LANES if width <= 8 else 8 * LANES
    padded = round_up(len(rows), leaf_rows)
    n_leaves = padded // leaf_rows
    n_nodes = 2 << (n_leaves - 1).bit_length()
    cells, spare = (aligned_zeros(((width + 1) * padded,), np.float32) for _ in range(2))
    boxes = np.zeros(2 * n_nodes * width + LANES, np.float32)
    tree = Tree(width, leaf_rows, n_leaves, cells, boxes, np.zeros(n_nodes, np.int32), np.zeros(n_nodes, np.float32))
    matrix = cells.reshape(width + 1, padded)
    thread_map(lambda part: _fill(space, points, rows, part.start, part.stop, matrix), spans(padded, _ROWS_PER_TASK))
    roots = [(1, 0, n_leaves, 0)]
    while padded > _ROWS_PER_TASK * len(roots):
        thread_map(lambda root: _grow(tree, spare, root, 1), roots)
        roots = [
            child
            for node, first, end, depth in roots
            for child in (
                (2 * node, first, (first + end) // 2, depth + 1),
                (2 * node + 1, (first + end) // 2, end, depth + 1),
            )
        ]
    thread_map(lambda root: _grow(tree, spare, root, _DEPTH), roots)
    return tree


@kernel
def _find_nodes(tree: Tree, space: Space, queries: Points, start: int, stop: int, depth: int, nodes: Array) -> None:
    placed = np.empty((LANES, len(space.centre)), np.float32)
    for first in range(start, stop, LANES):
        # Several descend together, since each step waits for the one before.
        some = range(first, min(first + LANES, stop))
        for query in some:
            place_row(space, queries, query, placed, (query - first) * placed.shape[1])
            nodes[query] = 1
        for _ in range(depth):
            for query in some:
                node = nodes[query]
                nodes[query] = 2 * node + (placed[query - first, tree.split_columns[node]] > tree.split_values[node])


def nearby_order(tree: Tree, space: Space, queries: Points, n_queries: int) -> Array:
    """The queries by the node that they fall in. Taken in this order, they find their rows in the cache."""
    depth = min(tree.n_leaves.bit_length() - 3, 15)
    nodes = np.empty(n_queries, np.uint16)
    thread_map(
        lambda part: _find_nodes(tree, space, queries, part.start, part.stop, depth, nodes), spans(n_queries, 1 << 15)
    )
    return np.argsort(nodes, kind="stable")


@inlined
def _folded_box_distance(tree: Tree, node: int, kind: int, p: float, query: Array) -> float:
    folded = filled(np.float32(0))
    for column in range(0, tree.width, LANES):
        at, coordinates = 2 * node * tree.width + column, load(query, column)
        gaps = larger(larger(load(tree.boxes, at) - coordinates, coordinates - load(tree.boxes, at + tree.width)), 0.0)
        folded = where(ALL_LANES >> max(0, column + LANES - tree.width), fold(kind, p, folded, gaps), folded)
    return greatest(folded) if kind == CHEBYSHEV else total(folded)  # type: ignore[no-any-return]


@cache
def _walker(kind: int) -> Callable[..., int]:
    @variant(kind)
    def walk(
        tree: Tree, search: Search, asked: Array, found: Neighbors, query: Array, stack: Array, gaps: Array
    ) -> int:
        space, p, held, visited = search.space, search.space.p, reference(search), 0
        for turn in range(len(asked)):
            line = search.asked[0] = asked[turn]
            upcoming = asked[min(turn + 4, len(asked) - 1)]
            prefetch(search.queries.address + upcoming * search.queries.row_bytes)
            for array in (found.distances.ctypes.data, found.rows.ctypes.data):
                prefetch(array + upcoming * found.rows.strides[0])
                prefetch(array + (upcoming + 1) * found.rows.strides[0] - 1)
            margins = margins_for(space, search.queries, line, place_row(space, search.queries, line, query, 0)[1])
            cut = reach = np.inf
            stack[0, 0], stack[0, 1], stack[0, 2], gaps[0], height = 1, 0, tree.n_leaves, 0.0, 1
            while height:
                height -= 1
                node, first, end = stack[height, 0], stack[height, 1], stack[height, 2]
                if gaps[height] > reach or (cut < np.inf and _folded_box_distance(tree, node, kind, p, query) > cut):
                    continue
                while end - first > 1:
                    gap, middle = query[tree.split_columns[node]] - tree.split_values[node], (first + end) // 2
                    right = gap > 0
                    stack[height, 0], gaps[height] = 2 * node + 1 - right, abs(gap)
                    stack[height, 1], stack[height, 2] = middle - (middle - first) * right, end - (end - middle) * right
                    node, first, end = (
                        2 * node + right,
                        first + (middle - first) * right,
                        middle + (end - middle) * right,
                    )
                    height += 1
                visited += 1
                start, due = first * tree.leaf_rows * (tree.width + 1), False
                for at in range(start, start + tree.leaf_rows, 2 * LANES):
                    front = back = filled(np.float32(0))
                    for column in range(tree.width):
                        cell = at + column * tree.leaf_rows
                        front = fold(kind, p, front, load(tree.cells, cell) - query[column])
                        back = fold(kind, p, back, load(tree.cells, cell + LANES) - query[column])
                    if smaller(front, back) <= cut:
                        for half, folded in enumerate((front, back)):
                            rows = float_bits(load(tree.cells, at + tree.width * tree.leaf_rows + half * LANES))
                            due = admit_folded(search, 0, kind, folded, margins, rows, rows >= 0)
                if due:
                    tighten(held, 0)
                    cut = folded_limit(kind, p, search.shortlist.limits[0], margins)
                    reach = folded_limit(CHEBYSHEV, p, search.shortlist.limits[0], margins)
            conclude(held, 0, found, line)
        return visited

    return walk


def walk_tree(tree: Tree, search: Search, asked: Array, found: Neighbors) -> int:
    """Answer queries one after another in a search's single slot. Returns the leaves visited."""
    query, gaps = (unshared(size, 0, np.float32) for size in (len(search.space.centre), _DEPTH))
    stack = unshared(3 * _DEPTH, 0, np.int64).reshape(-1, 3)
    return _walker(folding_kind(search.space))(tree, search, asked, found, query, stack, gaps)
