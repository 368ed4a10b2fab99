"""The exact distances that each query in a batch keeps. Every index offers its rows to this one structure.

It is a buffer and not a binary heap: offers are appended, and sorted with vector compares when it fills. In a search
within a radius, k is 0, and a full buffer is emptied into a list of pairs instead.
"""

from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, Floats, Ints, round_up, unshared
from nearfit.runtime.jit import inlined, kernel, subroutine
from nearfit.runtime.lanes import LANES, branchless, filled, load, store, where
from nearfit.search.neighbors import Neighbors

# A row that lies within a query's radius.
PAIR = np.dtype([("query", np.int32), ("row", np.int32), ("distance", np.float64)])

_LARGEST_INT32 = np.iinfo(np.int32).max
# Runs of this length are sorted by counting, and then merged.
_SHORT_RUN = 2 * LANES


class Request(NamedTuple):
    """What is to be found for all the queries, and where one thread writes it."""

    found: Neighbors  # (n_queries, k)
    cutoffs: Floats  # (n_queries,) the least distance beyond each radius; empty if the k nearest are wanted
    pairs: Array  # (capacity,) of PAIR
    n_pairs: Ints  # (1,) which goes on counting once `pairs` is full


class Best(NamedTuple):
    """The rows offered so far. A *slot* is one query's place in its batch, and has one line of each array."""

    k: int
    asked: Ints  # (n_slots,) the query that each slot serves
    distances: Floats  # (n_slots + 1, capacity); the last line is the sort's spare
    rows: Ints  # (n_slots + 1, capacity)
    counts: Ints  # (n_slots,) entries in use
    worst: Floats  # (n_slots,) the k-th distance at the last `trim`, or infinity; or else the cutoff
    n_nearer: Ints  # (_SHORT_RUN,) the sort's scratch, by entry
    n_tied: Ints  # (_SHORT_RUN,) and by rank
    pairs: Array  # as in `Request`
    n_pairs: Ints


NO_CUTOFFS = np.empty(0)
_NO_PAIRS = np.empty(0, PAIR)
_NEVER_COUNTED = np.zeros(1, np.int64)


def nearest_request(found: Neighbors) -> Request:
    """A request for as many neighbours as `found` has room for."""
    return Request(found, NO_CUTOFFS, _NO_PAIRS, _NEVER_COUNTED)


def new_best(asked: Ints, request: Request) -> Best:
    """Empty slots for the queries numbered in `asked`."""
    k = request.found.rows.shape[1]
    n_slots = len(asked)
    n_lines = n_slots + 1
    capacity = round_up(2 * k + LANES, _SHORT_RUN)
    distances = unshared(n_lines * capacity, 0, np.float64).reshape(n_lines, capacity)
    rows = unshared(n_lines * capacity, 0, np.int32).reshape(n_lines, capacity)
    worst = unshared(n_slots, np.inf, np.float64)
    if len(request.cutoffs):
        worst[:] = request.cutoffs[asked]
    counts = unshared(n_slots, 0, np.int64)
    n_nearer, n_tied = unshared(2 * _SHORT_RUN, 0, np.int64).reshape(2, _SHORT_RUN)
    return Best(k, asked, distances, rows, counts, worst, n_nearer, n_tied, request.pairs, request.n_pairs)


def scratch_best(k: int) -> Best:
    """One slot that serves no query, for ranking or sorting."""
    return new_best(np.zeros(1, np.int64), nearest_request(Neighbors.empty(0, k)))


@inlined
def _count_nearer(distances: Floats, source: int, start: int, stop: int, n_nearer: Ints) -> None:
    """For each entry of a short run of one line, how many of the others are strictly nearer."""
    for first in range(start, stop, LANES):
        own = load(distances, source * distances.shape[1] + first)
        counts = filled(0)
        for other in range(start, stop):
            counts = where(own > distances[source, other], counts + 1, counts)
        store(n_nearer, first - start, counts)


@inlined
def _sort_short_runs(best: Best, source: int, target: int, count: int) -> None:
    """Sort each short run of one line into another, by counting the entries that precede each entry."""
    distances = best.distances
    rows = best.rows
    for start in range(0, count, _SHORT_RUN):
        stop = min(start + _SHORT_RUN, count)
        _count_nearer(distances, source, start, stop, best.n_nearer)
        for at in range(0, _SHORT_RUN, LANES):
            store(best.n_tied, at, filled(0))
        for entry in range(start, stop):
            rank = best.n_nearer[entry - start]
            row = rows[source, entry]
            # Tied entries have one rank. They fill the places from there on, in the order of their rows.
            place = start + rank + best.n_tied[rank]
            best.n_tied[rank] += 1
            distances[target, place] = distances[source, entry]
            while place > start + rank and rows[target, place - 1] > row:
                rows[target, place] = rows[target, place - 1]
                place -= 1
            rows[target, place] = row


@inlined
def _merge_runs(distances: Floats, rows: Ints, source: int, target: int, count: int, run: int) -> None:
    """Merge each pair of sorted runs of one line into another."""
    for start in range(0, count, 2 * run):
        middle = min(start + run, count)
        stop = min(start + 2 * run, count)
        left = start
        right = middle
        for place in range(start, stop):
            if left < middle and right < stop:
                left_distance = distances[source, left]
                right_distance = distances[source, right]
                tied_but_earlier = (right_distance == left_distance) & (rows[source, right] < rows[source, left])
                from_right = (right_distance < left_distance) | tied_but_earlier
            else:
                from_right = left == middle
            entry = branchless(from_right, right, left)
            distances[target, place] = distances[source, entry]
            rows[target, place] = rows[source, entry]
            left += 1 - from_right
            right += from_right


@inlined
def _move_to_pairs(best: Best, slot: int) -> None:
    n_pairs = best.n_pairs[0]
    for entry in range(best.counts[slot]):
        if n_pairs < len(best.pairs):
            pair = best.pairs[n_pairs]
            pair["query"] = best.asked[slot]
            pair["row"] = best.rows[slot, entry]
            pair["distance"] = best.distances[slot, entry]
        n_pairs += best.distances[slot, entry] < best.worst[slot]
    best.n_pairs[0] = n_pairs
    best.counts[slot] = 0


@subroutine
def trim(best: Best, slot: int) -> None:
    """Make room in a slot: sort its entries by (distance, row) and keep the first k, or list them as pairs."""
    if not best.k:
        _move_to_pairs(best, slot)
        return
    distances = best.distances
    rows = best.rows
    count = best.counts[slot]
    spare = len(distances) - 1
    _sort_short_runs(best, slot, spare, count)
    source, target = spare, slot
    run = _SHORT_RUN
    while run < count:
        _merge_runs(distances, rows, source, target, count, run)
        source, target = target, source
        run *= 2
    n_kept = min(count, best.k)
    best.counts[slot] = n_kept
    if source != slot:
        for entry in range(n_kept):
            distances[slot, entry] = distances[source, entry]
            rows[slot, entry] = rows[source, entry]
    if n_kept == best.k:
        best.worst[slot] = distances[slot, n_kept - 1]


@inlined
def offer(best: Best, slot: int, distance: float, row: int) -> None:
    """Consider a row, at most once for each query. A tie with the k-th goes to the earlier row."""
    worst = best.worst[slot]
    if distance < worst or (distance == worst and (worst == np.inf or row < best.rows[slot, best.k - 1])):
        count = best.counts[slot]
        best.distances[slot, count] = distance
        best.rows[slot, count] = row
        best.counts[slot] = count + 1
        if count + 1 == best.distances.shape[1]:
            trim(best, slot)


@inlined
def write_answer(best: Best, slot: int, found: Neighbors) -> None:
    """Write a trimmed slot out as its query's answer, and clear it for the next."""
    query = best.asked[slot]
    for entry in range(best.k):
        found.distances[query, entry] = best.distances[slot, entry]
        found.rows[query, entry] = best.rows[slot, entry]
    best.counts[slot] = 0
    best.worst[slot] = np.inf


@kernel
def finish(best: Best, found: Neighbors) -> None:
    """Write out every slot's answer."""
    for slot in range(len(best.asked)):
        trim(best, slot)
        write_answer(best, slot, found)


@kernel
def offer_pairs(best: Best, distances: Array, slots: Ints, rows: Ints) -> None:
    """Offer float64 or int32 distances of shape (len(slots), len(rows)), and bring those slots' `worst` up to date."""
    for line, slot in enumerate(slots):
        count_before = best.counts[slot]
        worst_before = best.worst[slot]
        for start in range(0, len(rows), LANES):
            limit = best.worst[slot]
            if distances.itemsize == 4:  # The limit is compared as an int32, which cannot be infinite.
                limit = min(limit, _LARGEST_INT32)
            is_partial_vector = start + LANES > len(rows)
            if is_partial_vector or load(distances, line * len(rows) + start) <= limit:
                for column in range(start, min(start + LANES, len(rows))):
                    offer(best, slot, float(distances[line, column]), rows[column])
        if best.counts[slot] != count_before or best.worst[slot] != worst_before:
            trim(best, slot)
