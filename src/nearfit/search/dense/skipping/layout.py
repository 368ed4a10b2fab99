"""The rows' codes, stored cell by cell."""

from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Floats, Ints, divide_up, runs, spans
from nearfit.runtime.threads import stop_if_cancelled, thread_count, thread_map
from nearfit.search.dense.codes import PackedRows, pack_rows
from nearfit.search.dense.points import EUCLIDEAN, Points, in_place
from nearfit.search.dense.skipping.cells import Census, Centres, Walls
from nearfit.search.dense.skipping.prefix import Prefix, short_rows
from nearfit.search.dense.skipping.whole_codes import NO_WHOLE_CODES, WholeCodes, encode_whole_rows
from nearfit.search.dense.space import Space, plain_space
from nearfit.search.dense.tiles import ERROR, TILE, Packing

# A block of rows and its scores stay in the cache.
_CELLS_PER_BLOCK = 1 << 18
# Each thread's census is as large as the walls.
_MOST_CENSUSES = 8
_PADDING = -1


class Layout(NamedTuple):
    """Everything that a search by cells reads. A *place* is a row's position in storage."""

    prefix: Prefix | None
    short_space: Space  # in which short rows become codes
    walls: Walls
    first_tiles: Ints  # (n_cells + 1,)
    row_numbers: Ints  # (n_places,) with -1 where a cell is padded to whole tiles
    packed: PackedRows  # of the short rows
    whole: WholeCodes


def _blocks(n_rows: int, width: int, centres: Centres) -> list[slice]:
    return spans(n_rows, _CELLS_PER_BLOCK // max(width, len(centres.values)) + 1)


def _places(cell_of: Ints, n_cells: int) -> tuple[Ints, Ints]:
    """Each cell's first tile, and the row at each place."""
    sizes = np.bincount(cell_of, minlength=n_cells)
    first_tiles = np.append(0, np.cumsum((sizes + TILE - 1) // TILE))
    row_numbers = np.full(first_tiles[-1] * TILE, _PADDING, np.int32)
    row_numbers[runs(first_tiles[:-1] * TILE, sizes)] = np.argsort(cell_of, kind="stable")
    return first_tiles, row_numbers


def _take_census(
    space: Space, points: Points, prefix: Prefix | None, centres: Centres
) -> tuple[Walls, Ints, Floats, Floats]:
    """The walls, each row's cell and, if there is a prefix, the short rows and their errors."""
    cell_of = np.empty(points.n_rows, np.uint16)
    n_kept = 0 if prefix is None else points.n_rows
    values = np.empty((n_kept, centres.values.shape[1]), np.float32)
    errors = np.empty(n_kept, np.float32)

    def count(blocks: list[slice]) -> Census:
        census = Census(centres)
        for block in blocks:
            stop_if_cancelled()
            short = short_rows(prefix, space, points, np.arange(block.start, block.stop))
            cell_of[block] = census.add(short)
            if prefix is not None:
                values[block], errors[block] = short
        return census

    blocks = _blocks(points.n_rows, points.width, centres)
    blocks_per_thread = divide_up(len(blocks), min(thread_count(), _MOST_CENSUSES))
    censuses = thread_map(count, [blocks[some] for some in spans(len(blocks), blocks_per_thread)])
    return Walls.of(centres, censuses), cell_of, values, errors


def lay_out(space: Space, points: Points, prefix: Prefix | None, centres: Centres, packing: Packing) -> Layout:
    """Put every row in its nearest cell, and store its codes there."""
    walls, cell_of, values, errors = _take_census(space, points, prefix, centres)
    first_tiles, row_numbers = _places(cell_of, len(centres.values))
    order = np.maximum(row_numbers, 0)  # Padding is given the first row's codes, and is never admitted.
    if prefix is None:
        packed = pack_rows(space, points, packing, order)
        return Layout(None, space, walls, first_tiles, row_numbers, packed, NO_WHOLE_CODES)
    short_space = plain_space(EUCLIDEAN, 2.0, values.shape[1])
    packed = pack_rows(short_space, in_place(values), packing, order)
    packed.terms[:, ERROR] += errors[order].reshape(-1, TILE)
    del values  # before the whole codes take their room
    return Layout(prefix, short_space, walls, first_tiles, row_numbers, packed, encode_whole_rows(space, points, order))


def order_by_cell(layout: Layout, space: Space, points: Points, queries: Points) -> Ints:
    """The queries by their nearest cell. Taken in this order, a batch's queries visit the same cells."""
    if queries is points:
        return np.array(layout.row_numbers[layout.row_numbers != _PADDING], np.int64)
    centres = layout.walls.centres

    def nearest(block: slice) -> Ints:
        short = short_rows(layout.prefix, space, queries, np.arange(block.start, block.stop))
        return centres.nearest(short.values).astype(np.uint16)

    return np.argsort(
        np.concatenate(thread_map(nearest, _blocks(queries.n_rows, queries.width, centres))), kind="stable"
    )
