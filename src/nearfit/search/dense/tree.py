"""Building a kd-tree over placed float32 rows.

The tree is balanced and implicit: node i has children 2i and 2i + 1, and splits its run of leaves in half.
A node's rows form one (width + 1, n_rows) matrix in a flat array, whose last line holds their row numbers.
"""

from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, Floats, Ints, aligned_zeros, round_up, spans
from nearfit.runtime.jit import inlined, kernel
from nearfit.runtime.lanes import (
    ALL_LANES,
    LANES,
    bit_count,
    greatest,
    larger,
    least,
    load,
    lowest_bit,
    smaller,
    store,
    store_chosen,
)
from nearfit.runtime.threads import thread_map
from nearfit.search.dense.points import Points
from nearfit.search.dense.ranks import exact_rank
from nearfit.search.dense.space import Space, place_row

MAX_DEPTH = 64
ROOT = 1
_ROWS_PER_TASK = 1 << 16


class Tree(NamedTuple):
    """A built tree. A row goes right if its coordinate exceeds the split's value, and either way on a tie."""

    width: int
    leaf_rows: int
    n_leaves: int
    cells: Floats  # flat (n_leaves, width + 1, leaf_rows)
    boxes: Floats  # flat (n_nodes, 2, width): each node's lowest and highest coordinates
    split_columns: Array  # (n_nodes,) unsigned
    split_values: Floats  # (n_nodes,)

    def rows_in_order(self) -> Ints:
        """The rows' numbers, leaf by leaf."""
        numbers = self.cells.reshape(self.n_leaves, self.width + 1, self.leaf_rows)[:, -1].view(np.int32)
        return numbers[numbers >= 0]


class _Subtree(NamedTuple):
    node: int
    first_leaf: int
    end_leaf: int
    depth: int


@kernel
def _fill_root(space: Space, points: Points, rows: Ints, start: int, stop: int, matrix: Floats) -> None:
    """Lay rows out as the root's matrix. The last leaf is padded with copies that have row number -1."""
    placed = np.empty((LANES, len(space.centre)), np.float32)
    row_numbers = matrix[points.width].view(np.int32)
    # Whole cache lines are written, since the columns of a wide matrix push one another out of the cache.
    for first in range(start, stop, LANES):
        for lane, place in enumerate(range(first, first + LANES)):
            row = rows[min(place, len(rows) - 1)]
            place_row(space, points, row, placed, lane * placed.shape[1])
            row_numbers[place] = row if place < len(rows) else -1
        for column in range(points.width):
            for lane in range(LANES):
                matrix[column, first + lane] = placed[lane, column]


@inlined
def _measure_box(tree: Tree, node: int, cells: Floats, start: int, n_rows: int) -> int:
    """Record a node's box and return its widest column."""
    widest_column = 0
    widest_span = -1.0
    for column in range(tree.width):
        first = start + column * n_rows
        lows = highs = load(cells, first)
        for at in range(first + LANES, first + n_rows, LANES):
            lows = smaller(lows, load(cells, at))
            highs = larger(highs, load(cells, at))
        low = least(lows)
        high = greatest(highs)
        tree.boxes[2 * node * tree.width + column] = low
        tree.boxes[(2 * node + 1) * tree.width + column] = high
        if high - low > widest_span:
            widest_column = column
            widest_span = high - low
    return widest_column


@inlined
def _mark_left(cells: Floats, start: int, n_rows: int, pivot: np.float32, n_left: int, left_masks: Ints) -> None:
    """One bit for each row that goes left: those below the pivot, and as many ties as it takes."""
    room = n_left
    for vector in range(n_rows // LANES):
        left_masks[vector] = load(cells, start + vector * LANES) < pivot
        room -= bit_count(left_masks[vector])
    for vector in range(n_rows // LANES):
        ties = load(cells, start + vector * LANES) == pivot
        while bit_count(ties) > room:
            ties &= ties - 1
        left_masks[vector] |= ties
        room -= bit_count(ties)


@inlined
def _copy_chosen(source: Floats, at: int, mask: int, target: Floats, place: int, end: int) -> int:
    """Append the chosen lanes of a vector, touching nothing from `end` on. Returns the next place."""
    if place + LANES <= end:
        store_chosen(target, place, load(source, at), mask)
        n_stored: int = bit_count(mask)
        return place + n_stored
    while mask:
        target[place] = source[at + lowest_bit(mask)]
        place += 1
        mask &= mask - 1
    return place


@inlined
def _partition(
    source: Floats, target: Floats, start: int, n_rows: int, n_lines: int, n_left: int, left_masks: Ints
) -> None:
    """Copy a node's matrix as those of its two children."""
    left_end = start + n_left * n_lines
    right_end = start + n_rows * n_lines
    left = start
    right = left_end
    for line in range(n_lines):
        for vector in range(n_rows // LANES):
            at = start + line * n_rows + vector * LANES
            mask = int(np.int64(left_masks[vector]))
            left = _copy_chosen(source, at, mask, target, left, left_end)
            right = _copy_chosen(source, at, ALL_LANES ^ mask, target, right, right_end)


@kernel
def _split(tree: Tree, spare: Floats, root: _Subtree, n_levels: int) -> None:
    """Split `n_levels` levels of a subtree. Each split copies a node's matrix between the cells and the spare ones."""
    n_lines = tree.width + 1
    left_masks = np.empty((root.end_leaf - root.first_leaf) * tree.leaf_rows // LANES, np.uint16)
    stack = np.empty((MAX_DEPTH, 4), np.int64)  # the fields of each subtree that waits
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = root
    height = 1
    while height:
        height -= 1
        node = stack[height, 0]
        first_leaf = stack[height, 1]
        end_leaf = stack[height, 2]
        depth = stack[height, 3]
        if depth == root.depth + n_levels:
            continue
        is_in_spare = depth % 2 == 1
        source, target = (spare, tree.cells) if is_in_spare else (tree.cells, spare)
        start = first_leaf * tree.leaf_rows * n_lines
        n_rows = (end_leaf - first_leaf) * tree.leaf_rows
        column = _measure_box(tree, node, source, start, n_rows)
        if end_leaf - first_leaf == 1:
            if is_in_spare:
                for at in range(start, start + n_rows * n_lines, LANES):
                    store(tree.cells, at, load(spare, at))
            continue
        middle_leaf = (first_leaf + end_leaf) // 2
        n_left = (middle_leaf - first_leaf) * tree.leaf_rows
        column_start = start + column * n_rows
        low = tree.boxes[2 * node * tree.width + column]
        high = tree.boxes[(2 * node + 1) * tree.width + column]
        pivot = exact_rank(source, column_start, column_start + n_rows, n_left, low, high)
        tree.split_columns[node] = column
        tree.split_values[node] = pivot
        _mark_left(source, column_start, n_rows, pivot, n_left, left_masks)
        _partition(source, target, start, n_rows, n_lines, n_left, left_masks)
        for side in range(2):
            stack[height, 0] = 2 * node + side
            stack[height, 1] = middle_leaf if side else first_leaf
            stack[height, 2] = end_leaf if side else middle_leaf
            stack[height, 3] = depth + 1
            height += 1


def _children(parent: _Subtree) -> tuple[_Subtree, _Subtree]:
    middle_leaf = (parent.first_leaf + parent.end_leaf) // 2
    left = _Subtree(2 * parent.node, parent.first_leaf, middle_leaf, parent.depth + 1)
    right = _Subtree(2 * parent.node + 1, middle_leaf, parent.end_leaf, parent.depth + 1)
    return left, right


def _leaf_rows(width: int) -> int:
    """A tree prunes less on wider rows, which therefore have larger leaves."""
    if width <= 3:
        return 2 * LANES
    if width <= 8:
        return 4 * LANES
    return 8 * LANES


def build_tree(space: Space, points: Points, rows: Ints) -> Tree:
    """A tree over the rows with these numbers."""
    width = points.width
    leaf_rows = _leaf_rows(width)
    n_padded = round_up(len(rows), leaf_rows)
    n_leaves = n_padded // leaf_rows
    n_nodes = 2 << (n_leaves - 1).bit_length()
    tree = Tree(
        width,
        leaf_rows,
        n_leaves,
        cells=aligned_zeros(((width + 1) * n_padded,), np.float32),
        boxes=np.zeros(2 * n_nodes * width + LANES, np.float32),
        split_columns=np.zeros(n_nodes, np.uint32),
        split_values=np.zeros(n_nodes, np.float32),
    )
    matrix = tree.cells.reshape(width + 1, n_padded)
    parts = spans(n_padded, _ROWS_PER_TASK)
    thread_map(lambda part: _fill_root(space, points, rows, part.start, part.stop, matrix), parts)

    # The top is split a level at a time, until each subtree is one short task.
    spare = aligned_zeros(tree.cells.shape, np.float32)
    subtrees = [_Subtree(ROOT, 0, n_leaves, 0)]
    while n_padded > _ROWS_PER_TASK * len(subtrees):
        thread_map(lambda subtree: _split(tree, spare, subtree, 1), subtrees)
        subtrees = [child for subtree in subtrees for child in _children(subtree)]
    thread_map(lambda subtree: _split(tree, spare, subtree, MAX_DEPTH), subtrees)
    return tree
