"""The k best exact distances for each query in a batch. Every index offers its rows to this one structure.

It is a buffer and not a binary heap: offers are appended, and sorted with vector compares when it fills.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearfit.runtime import progress
from nearfit.runtime.arrays import Array, round_up, spans, unshared
from nearfit.runtime.jit import inlined, kernel, subroutine
from nearfit.runtime.lanes import LANES, bit_count, load
from nearfit.runtime.threads import thread_count, thread_map
from nearfit.search.index import Neighbors

_LAST_ROW = np.iinfo(np.int32).max
_RUN = 2 * LANES
# Neighbours held at once by one thread, which bounds its scratch memory.
_BATCH_ENTRIES = 1 << 17


class Best(NamedTuple):
    k: int
    distances: Array  # (n_slots + 1, capacity); the last line is the sort's spare
    rows: Array
    counts: Array
    worst: Array  # the k-th distance so far, or infinity


def new_best(n_slots: int, k: int) -> Best:
    shape = n_slots + 1, round_up(2 * k + LANES, _RUN)
    distances, rows = (unshared(shape[0] * shape[1], 0, kind).reshape(shape) for kind in (np.float64, np.int32))
    return Best(k, distances, rows, unshared(n_slots, 0, np.int64), unshared(n_slots, np.inf, np.float64))


@inlined
def _rank_runs(distances: Array, rows: Array, source: int, target: int, count: int) -> None:
    """Sort each short run by counting, for every entry, the entries that precede it."""
    for entry in range(count, (count + LANES - 1) // LANES * LANES):
        distances[source, entry], rows[source, entry] = np.inf, _LAST_ROW
    line = source * distances.shape[1]
    for start in range(0, count, _RUN):
        stop = min(start + _RUN, count)
        for entry in range(start, stop):
            distance, row, place = distances[source, entry], rows[source, entry], start
            for at in range(line + start, line + stop, LANES):
                others = load(distances, at)
                place += bit_count((others < distance) | ((others == distance) & (load(rows, at) < row)))
            distances[target, place], rows[target, place] = distance, row


@inlined
def _merge_runs(distances: Array, rows: Array, source: int, target: int, count: int, run: int) -> None:
    for start in range(0, count, 2 * run):
        middle, stop = min(start + run, count), min(start + 2 * run, count)
        left, right = start, middle
        for place in range(start, stop):
            if left < middle and right < stop:
                a, b = distances[source, left], distances[source, right]
                from_right = (b < a) | ((b == a) & (rows[source, right] < rows[source, left]))
            else:
                from_right = left == middle
            entry = left + (right - left) * from_right
            distances[target, place], rows[target, place] = distances[source, entry], rows[source, entry]
            left, right = left + 1 - from_right, right + from_right


@subroutine
def trim(best: Best, slot: int) -> None:
    """Sort a slot's entries by (distance, row) and keep the first k."""
    distances, rows, count = best.distances, best.rows, best.counts[slot]
    source, target, run = len(distances) - 1, slot, _RUN
    _rank_runs(distances, rows, slot, source, count)
    while run < count:
        _merge_runs(distances, rows, source, target, count, run)
        source, target, run = target, source, 2 * run
    kept = best.counts[slot] = min(count, best.k)
    if source != slot:
        for entry in range(kept):
            distances[slot, entry], rows[slot, entry] = distances[source, entry], rows[source, entry]
    if kept == best.k:
        best.worst[slot] = distances[slot, kept - 1]


@inlined
def offer(best: Best, slot: int, distance: float, row: int) -> None:
    """Consider a row, at most once for each query."""
    worst = best.worst[slot]
    if distance < worst or (distance == worst and (worst == np.inf or row < best.rows[slot, best.k - 1])):
        count = best.counts[slot]
        best.distances[slot, count], best.rows[slot, count] = distance, row
        best.counts[slot] = count + 1
        if count + 1 == best.distances.shape[1]:
            trim(best, slot)


@inlined
def hand_over(best: Best, slot: int, found: Neighbors, query: int) -> None:
    """Write a trimmed slot out as one query's answer, and clear it for the next."""
    for entry in range(best.k):
        found.distances[query, entry], found.rows[query, entry] = best.distances[slot, entry], best.rows[slot, entry]
    best.counts[slot], best.worst[slot] = 0, np.inf


@kernel
def finish(best: Best, found: Neighbors) -> None:
    for slot in range(len(found.rows)):
        trim(best, slot)
        hand_over(best, slot, found, slot)


@kernel
def offer_pairs(best: Best, distances: Array, slots: Array, rows: Array) -> None:
    """Offer a (len(slots), len(rows)) block of distances, and bring those slots' `worst` up to date."""
    for line, slot in enumerate(slots):
        before, worst = best.counts[slot], best.worst[slot]
        for start in range(0, len(rows), LANES):
            # The cap keeps an infinite limit within reach of integer distances.
            limit = min(best.worst[slot], _LAST_ROW) if distances.itemsize == 4 else best.worst[slot]
            if start + LANES > len(rows) or load(distances, line * len(rows) + start) <= limit:
                for column in range(start, min(start + LANES, len(rows))):
                    offer(best, slot, float(distances[line, column]), rows[column])
        if best.counts[slot] != before or best.worst[slot] != worst:
            trim(best, slot)


def in_batches(
    n_queries: int, k: int, most: int, search: Callable[[slice, Neighbors], object], *, threaded: bool = True
) -> Neighbors:
    """Call `search(queries, all answers)` on batches of at most `most` queries, evenly over the threads."""
    found = Neighbors.empty(n_queries, k)
    most, threads = max(1, min(most, _BATCH_ENTRIES // k)), thread_count() if threaded else 1
    batches = spans(n_queries, -(-n_queries // round_up(max(1, -(-n_queries // most)), threads)))
    with progress.task("Searching", n_queries) as advance:

        def run(batch: slice) -> None:
            search(batch, found)
            advance(batch.stop - batch.start)

        if threaded:
            thread_map(run, batches)
        else:
            for batch in batches:
                run(batch)
    return found
