"""Searching by cells. Each cell is multiplied with just those queries of a batch whose limits reach it."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, Floats, Ints, round_up, spans
from nearfit.runtime.calls import reference
from nearfit.runtime.jit import inlined, variant
from nearfit.runtime.lanes import LANES, Lanes, bit_count, counting_from, larger, load, store, store_chosen, where
from nearfit.runtime.threads import stop_if_cancelled
from nearfit.search.dense.codes import encode_queries, new_query_terms
from nearfit.search.dense.points import in_place
from nearfit.search.dense.shortlist import Search, admit, is_too_coarse
from nearfit.search.dense.sifting import SLACK, Operands, complete_terms, new_scratch, tile_loop, update_threshold
from nearfit.search.dense.skipping.layout import Layout
from nearfit.search.dense.skipping.prefix import short_rows
from nearfit.search.dense.skipping.whole_codes import WholeCodes, WholeQueries, encode_whole_queries, whole_bounder
from nearfit.search.dense.tiles import CEILING, ERROR, QUERY_TERMS, STRIP, THRESHOLD, InstructionSet, set_up_step

# In each round a query visits the cells whose bounds are within this share of its limit. The first round takes only its
# own cell, and the near ones come next, so that the limit is low before most cells are judged.
_SHARES = (-1.0, 0.4, 1.0)
# One call takes cells that make about this many products of codes, so that Ctrl-C is prompt.
_CODES_PER_CALL = 1 << 33


class _Stored(NamedTuple):
    """What admitting a panel needs."""

    row_numbers: Ints
    whole: WholeCodes
    whole_queries: WholeQueries


class _Batch(NamedTuple):
    """A batch's short queries, from which those that visit a cell are gathered."""

    codes: Array  # flat (n_slots, stride)
    terms: Floats  # (n_slots, QUERY_TERMS)
    bounds: Floats  # (n_cells, n_slots), padded to whole vectors. NaN once a cell is visited, and in the padding.
    first_tiles: Ints  # (n_cells + 1,)
    cells: Ints  # (n_cells,) from the nearest to the batch as a whole. A *turn* is one of them in one round.


def _admit_step(instruction_set: InstructionSet) -> Callable[..., bool]:
    whole_bounds = whole_bounder(instruction_set)

    @inlined
    def admit_stored(
        search: Search, stored: _Stored, slot: int, first_place: int, lower: Lanes, upper: Lanes, ceiling: float
    ) -> bool:
        """`admit` a panel of stored rows. Short rows give no upper bound, so those that pass are bounded whole."""
        rows = load(stored.row_numbers, first_place)
        wanted = (rows >= 0) & (lower <= search.shortlist.limits[slot])
        if stored.whole.stride:
            whole_lower, upper = whole_bounds(stored.whole, stored.whole_queries, slot, first_place, wanted)
            lower = larger(lower, whole_lower)
            ceiling = stored.whole_queries.terms[slot, CEILING]
        return admit(search.shortlist, slot, lower, upper, ceiling, rows, wanted)

    return admit_stored


@inlined
def _gather_visitors(limits: Floats, batch: _Batch, cell: int, share: float, operands: Operands) -> int:
    """Give a line of the operands to each query that visits a cell in this round. Returns how many do."""
    n_lines = 0
    for first in range(0, batch.bounds.shape[1], LANES):
        at = cell * batch.bounds.shape[1] + first
        bounds = load(batch.bounds, at)
        visits = bounds <= load(limits, first) * share
        if visits:
            store(batch.bounds, at, where(visits, np.nan, bounds))
            store_chosen(operands.slots, n_lines, counting_from(first), visits)
            n_lines += bit_count(visits)
    for line in range(n_lines):
        slot = operands.slots[line]
        # The last vector spoils the start of the next line, which is written afterwards or is padding.
        for column in range(0, operands.stride, LANES):
            store(operands.source, line * operands.stride + column, load(batch.codes, slot * operands.stride + column))
        for term in range(QUERY_TERMS):
            operands.query_terms[line, term] = batch.terms[slot, term]
        update_threshold(limits[slot], operands.query_terms, line, SLACK)
    for line in range(n_lines, (n_lines + STRIP - 1) // STRIP * STRIP):
        operands.query_terms[line, THRESHOLD] = -np.inf
    return n_lines


@cache
def _visit_kernel(instruction_set: InstructionSet) -> Callable[[Search, Operands, _Stored, _Batch, int, int], bool]:
    set_up = set_up_step(instruction_set.set_up)
    sift_tiles = tile_loop(instruction_set, _admit_step(instruction_set))

    @variant(instruction_set.name)
    def visit(
        search: Search, operands: Operands, stored: _Stored, batch: _Batch, first_turn: int, end_turn: int
    ) -> bool:
        for slot in range(len(search.best.asked)):
            complete_terms(search, slot, batch.terms, slot)
            if stored.whole.stride:
                complete_terms(search, slot, stored.whole_queries.terms, slot)
        pointer = reference(search)
        set_up()
        for turn in range(first_turn, end_turn):
            cell = batch.cells[turn % len(batch.cells)]
            share = _SHARES[turn // len(batch.cells)] if search.best.k else 1.0  # A radius never shrinks.
            n_lines = _gather_visitors(search.shortlist.limits, batch, cell, share, operands)
            if n_lines:
                first_tile = batch.first_tiles[cell]
                sift_tiles(search, pointer, operands, stored, n_lines, first_tile, batch.first_tiles[cell + 1])
                if is_too_coarse(search, len(stored.row_numbers)):
                    return False
        return True

    return visit


def _batch_of(layout: Layout, instruction_set: InstructionSet, search: Search) -> _Batch:
    assert instruction_set.packing is not None
    asked = search.best.asked
    n_slots = len(asked)
    short = short_rows(layout.prefix, search.space, search.queries, asked)
    source, rows = (search.queries, asked) if layout.prefix is None else (in_place(short.values), np.arange(n_slots))
    codes, terms = encode_queries(layout.short_space, source, rows, instruction_set.packing, layout.packed.stride)
    terms[:n_slots, ERROR] += short.errors
    by_query = layout.walls.bounds(short)
    bounds = np.full((by_query.shape[1], round_up(n_slots, LANES)), np.nan, np.float32)
    bounds[:, :n_slots] = by_query.T
    totals = np.maximum(by_query, 0).sum(axis=0, dtype=np.float64)
    return _Batch(codes, terms, bounds, layout.first_tiles, totals.argsort())


def visit_cells(layout: Layout, instruction_set: InstructionSet, search: Search) -> bool:
    """Admit to a search every row that may be wanted. Returns False, unfinished, if the codes prove too coarse."""
    packed = layout.packed
    batch = _batch_of(layout, instruction_set, search)
    n_slots = len(search.best.asked)
    operands = Operands(
        source=np.zeros(batch.codes.shape, np.uint8),
        stride=packed.stride,
        panels=packed.panels,
        terms=packed.terms,
        query_terms=new_query_terms(n_slots),
        slots=np.empty(round_up(n_slots, LANES) + LANES, np.int32),
        slack=SLACK,
        scratch=new_scratch(),
    )
    stored = _Stored(layout.row_numbers, layout.whole, encode_whole_queries(layout.whole, search))
    visit = _visit_kernel(instruction_set)
    n_cells = len(batch.cells)
    turns_per_call = n_cells * _CODES_PER_CALL // (packed.panels.nbytes * n_slots)
    for turns in spans(len(_SHARES) * n_cells, turns_per_call):
        stop_if_cancelled()
        if not visit(search, operands, stored, batch, turns.start, turns.stop):
            return False
    return True
