"""Rows that a screen could not rule out, with bounds on their distances, waiting to be confirmed.

A query's limit is the k-th smallest upper bound so far. A row is dropped only when its lower bound
exceeds that, so the answer is exact whatever the screen: a poor one only makes the list longer.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, round_up, unshared
from nearfit.runtime.calls import address_of, call_at, reference
from nearfit.runtime.jit import inlined, lean_kernel, pasted, subroutine
from nearfit.runtime.lanes import (
    ALL_LANES,
    LANES,
    bit_count,
    load,
    prefetch,
    store_chosen,
    where,
)
from nearfit.search.best import Best, hand_over, new_best, offer, trim
from nearfit.search.dense.points import EUCLIDEAN, Points, distance, points_of, row_buffer, row_factor, widen_row
from nearfit.search.dense.ranks import loose_rank
from nearfit.search.dense.space import FAR, Space, in_space, plain_space
from nearfit.search.index import Neighbors

# The most rows admitted between two chances to tighten, a leaf of the tree, and a vector for `store_chosen` to spoil.
_HEADROOM = 9 * LANES
_PREFETCH_BYTES = 1024
_PREFETCH_AHEAD = 8


class Shortlist(NamedTuple):
    k: int
    lower: Array  # (n_slots, capacity)
    upper: Array
    rows: Array
    counts: Array
    due: Array  # the count at which a slot is next tightened
    limits: Array


class Search(NamedTuple):
    """One thread's work in progress: each slot serves the query that `asked` names."""

    space: Space
    points: Points
    queries: Points
    asked: Array
    shortlist: Shortlist
    best: Best
    query: Array  # the query being confirmed, widened
    confirmed: Array  # one counter of exact distances computed
    tidy: int  # the address of `_tidy`, which is too large to compile into every screen


# A `reference` to a search.
Held = Sequence[Search]


def _search(space: Space, points: Points, queries: Points, asked: Array, k: int, tidy: int) -> Search:
    n_slots, capacity = len(asked), round_up(3 * k + 384, LANES) + _HEADROOM
    lower, upper = np.empty((2, n_slots, capacity), np.float32)
    counts, due = unshared(n_slots, 0, np.int64), unshared(n_slots, k, np.int64)
    limits = unshared(n_slots, np.inf, np.float32)
    shortlist = Shortlist(k, lower, upper, np.empty(lower.shape, np.int32), counts, due, limits)
    query, confirmed = row_buffer(points.width), unshared(1, 0, np.int64)
    return Search(space, points, queries, asked, shortlist, new_best(n_slots, k), query, confirmed, tidy)


@inlined
def query_ceiling(space: Space, queries: Points, query: int, length: float) -> float:
    """The largest upper bound to trust for a query of this length: none if it is clipped or has no direction."""
    return space.ceiling if length < space.ceiling and row_factor(queries, query) != 0 else -1.0


@inlined
def admit(shortlist: Shortlist, slot: int, lower: Any, upper: Any, ceiling: float, rows: Any, real: int) -> bool:
    """Add those of a vector of rows that are `real` and within the limit. True if it is time to `tighten`."""
    chosen = (lower <= shortlist.limits[slot]) & real
    at = slot * shortlist.lower.shape[1] + shortlist.counts[slot]
    store_chosen(shortlist.lower, at, lower, chosen)
    store_chosen(shortlist.upper, at, where(upper <= ceiling, upper, FAR), chosen)
    store_chosen(shortlist.rows, at, rows, chosen)
    shortlist.counts[slot] += bit_count(chosen)
    return bool(shortlist.counts[slot] >= shortlist.due[slot])


@subroutine
def _shrink(held: Held, slot: int) -> bool:
    """Lower a slot's limit and drop the rows beyond it. True if bounds alone no longer make room."""
    shortlist = held[0].shortlist
    count, k, capacity = shortlist.counts[slot], shortlist.k, shortlist.lower.shape[1]
    bound = loose_rank(shortlist.upper, slot, count, k)
    if bound < FAR / 2:
        shortlist.limits[slot] = min(shortlist.limits[slot], bound)
    start = kept = slot * capacity
    for at in range(start, start + count, LANES):
        lower, upper, rows = load(shortlist.lower, at), load(shortlist.upper, at), load(shortlist.rows, at)
        chosen = (lower <= shortlist.limits[slot]) & (ALL_LANES >> max(0, at + LANES - start - count))
        store_chosen(shortlist.lower, kept, lower, chosen)
        store_chosen(shortlist.upper, kept, upper, chosen)
        store_chosen(shortlist.rows, kept, rows, chosen)
        kept += bit_count(chosen)
    count = shortlist.counts[slot] = kept - start
    shortlist.due[slot] = min(count + 3 * count // 4 + 2, capacity - _HEADROOM)
    return bool(bound >= FAR / 2 or count > 3 * (capacity - _HEADROOM) // 4)


@pasted
def _confirm(search: Search, slot: int, above: float, upto: float) -> None:
    """Compute exactly the listed rows whose lower bounds lie in (above, upto], and lower the limit to match."""
    space, points, shortlist, best = search.space, search.points, search.shortlist, search.best
    # The upper bounds are finished with, so their line holds the numbers of the rows to confirm.
    waiting, count = shortlist.upper[slot].view(np.int32), 0
    for entry in range(shortlist.counts[slot]):
        waiting[count] = shortlist.rows[slot, entry]
        count += (above < shortlist.lower[slot, entry]) & (shortlist.lower[slot, entry] <= upto)
    factor, before = row_factor(search.queries, search.asked[slot]), best.counts[slot]
    row_bytes = min(points.width * points.item_bytes, _PREFETCH_BYTES)
    for entry in range(-_PREFETCH_AHEAD, count):
        if entry + _PREFETCH_AHEAD < count:
            for offset in range(0, row_bytes, 64):
                prefetch(points.address + waiting[entry + _PREFETCH_AHEAD] * points.row_bytes + offset)
        if entry >= 0:
            row = np.int64(waiting[entry])
            offer(best, slot, distance(points, row, search.query, factor, space.kind, space.p), row)  # type: ignore[arg-type]
    if best.counts[slot] != before:
        trim(best, slot)
    search.confirmed[0] += count
    shortlist.limits[slot] = min(shortlist.limits[slot], in_space(space, best.worst[slot], points.width))


@pasted
def _settle(held: Held, slot: int) -> None:
    """Empty a slot's list into its best rows. The likeliest go first, since their distances rule others out."""
    search, shortlist = held[0], held[0].shortlist
    count, k, done = shortlist.counts[slot], shortlist.k, -np.inf
    widen_row(search.queries, search.asked[slot], search.query)
    upto = loose_rank(shortlist.lower, slot, count, k) if count > k + k // 4 + 4 else np.inf
    while done < upto:
        _confirm(search, slot, done, upto)
        done, upto = upto, shortlist.limits[slot]
    shortlist.counts[slot], shortlist.due[slot] = 0, k


@lean_kernel
def _tidy(held: Held, slot: int, last: int) -> None:
    if last or _shrink(held, slot):
        _settle(held, slot)


@cache
def _tidy_address() -> int:
    points = points_of(np.empty((0, 1)), EUCLIDEAN)
    example = _search(plain_space(EUCLIDEAN, 2.0, 1), points, points, np.arange(1), 1, 0)
    return address_of(_tidy, example, 2)


def new_search(space: Space, points: Points, queries: Points, asked: Array, k: int) -> Search:
    """Every search must have the same field types, since one compiled `_tidy` serves them all."""
    return _search(space, points, queries, asked, int(k), _tidy_address())


@pasted
def tighten(held: Held, slot: int) -> None:
    call_at(held[0].tidy, held, (slot, 0))


@pasted
def conclude(held: Held, slot: int, found: Neighbors, line: int) -> None:
    """Write out a slot's answer and clear it for another query."""
    call_at(held[0].tidy, held, (slot, 1))
    hand_over(held[0].best, slot, found, line)
    held[0].shortlist.limits[slot] = np.inf


@lean_kernel
def conclude_all(search: Search, found: Neighbors) -> None:
    held = reference(search)
    for slot in range(len(search.asked)):
        conclude(held, slot, found, slot)
