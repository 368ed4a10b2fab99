"""Rows that a screen could not rule out, with bounds on their distances, waiting to be confirmed.

A query's limit is the k-th smallest upper bound so far. A row is dropped only when its lower bound
exceeds that, so the answer is exact whatever the screen: a poor one only makes the list longer.
In a search within a radius, the limit is the radius throughout.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import CACHE_LINE, Floats, Ints, round_up, unshared
from nearfit.runtime.calls import address_of, call_at, reference
from nearfit.runtime.jit import inlined, lean_kernel, pasted, subroutine
from nearfit.runtime.lanes import LANES, Lanes, bit_count, first_lanes, load, prefetch, store_chosen, where
from nearfit.search.best import Best, offer, scratch_best, trim, write_answer
from nearfit.search.dense.distances import distance
from nearfit.search.dense.points import EUCLIDEAN, Points, in_place, row_buffer, row_factor, widen_row
from nearfit.search.dense.ranks import loose_rank
from nearfit.search.dense.space import FAR, TRUST_NOTHING, Space, in_space, plain_space
from nearfit.search.neighbors import Neighbors

# A list has room for this many rows for each neighbour, and this many more.
_ROWS_PER_NEIGHBOUR = 3
_EXTRA_ROWS = 384
# The most rows admitted between two chances to tighten, a leaf of the tree, and a vector for `store_chosen` to spoil.
_HEADROOM = 9 * LANES
_PREFETCH_BYTES = 1024
_PREFETCH_AHEAD = 8
# A screen is too coarse if a query confirms more than this many rows for each neighbour, plus this many more,
# plus this share of the rows screened.
_MOST_CONFIRMED_PER_NEIGHBOUR = 8
_MOST_CONFIRMED_EXTRA = 200
_MOST_CONFIRMED_SHARE = 0.04


class Shortlist(NamedTuple):
    """One list for each slot. Bounds and limits are float32, in the units of the `Space`."""

    k: int
    lower: Floats  # (n_slots, capacity)
    upper: Floats  # (n_slots, capacity)
    rows: Ints  # (n_slots, capacity)
    counts: Ints  # (n_slots,) entries in use
    tighten_at: Ints  # (n_slots,) the count at which a slot is next tightened
    limits: Floats  # (n_slots,) padded to whole vectors


class Search(NamedTuple):
    """One thread's work in progress."""

    space: Space
    points: Points
    queries: Points
    shortlist: Shortlist
    best: Best
    query: Floats  # the query being confirmed, widened
    n_confirmed: Ints  # (1,) a count of the exact distances computed
    shorten: int  # the address of `_shorten`, which is too large to compile into every screen


# A `reference` to a search, which is read as `pointer[0]`.
SearchPointer = Sequence[Search]


def _new_shortlist(n_slots: int, k: int) -> Shortlist:
    shape = n_slots, round_up(_ROWS_PER_NEIGHBOUR * k + _EXTRA_ROWS, LANES) + _HEADROOM
    return Shortlist(
        k,
        lower=np.empty(shape, np.float32),
        upper=np.empty(shape, np.float32),
        rows=np.empty(shape, np.int32),
        counts=unshared(n_slots, 0, np.int64),
        tighten_at=unshared(n_slots, k or _EXTRA_ROWS, np.int64),
        limits=unshared(round_up(n_slots, LANES), np.inf, np.float32),
    )


def _new_search(space: Space, points: Points, queries: Points, best: Best, shorten: int) -> Search:
    shortlist = _new_shortlist(len(best.asked), best.k)
    n_confirmed = unshared(1, 0, np.int64)
    return Search(space, points, queries, shortlist, best, row_buffer(points.width), n_confirmed, shorten)


@inlined
def query_ceiling(space: Space, queries: Points, query: int, length: float) -> float:
    """The largest upper bound to trust for a query of this length: none if it is clipped or has no direction."""
    return space.ceiling if length < space.ceiling and row_factor(queries, query) != 0 else TRUST_NOTHING


@inlined
def admit(shortlist: Shortlist, slot: int, lower: Lanes, upper: Lanes, ceiling: float, rows: Lanes, real: int) -> bool:
    """Add those of a vector of rows that are in the mask `real` and within the limit. True if it is time to tighten."""
    chosen = (lower <= shortlist.limits[slot]) & real
    end = slot * shortlist.lower.shape[1] + shortlist.counts[slot]
    store_chosen(shortlist.lower, end, lower, chosen)
    store_chosen(shortlist.upper, end, where(upper <= ceiling, upper, FAR), chosen)
    store_chosen(shortlist.rows, end, rows, chosen)
    shortlist.counts[slot] += bit_count(chosen)
    return bool(shortlist.counts[slot] >= shortlist.tighten_at[slot])


@subroutine
def _drop_beyond_limit(pointer: SearchPointer, slot: int) -> bool:
    """Lower a slot's limit and drop the rows beyond it. True if bounds alone do not make room."""
    shortlist = pointer[0].shortlist
    count = shortlist.counts[slot]
    capacity = shortlist.lower.shape[1]
    kth_upper = loose_rank(shortlist.upper, slot, count, shortlist.k)
    is_bounded = kth_upper < FAR / 2
    if is_bounded:
        shortlist.limits[slot] = min(shortlist.limits[slot], kth_upper)
    start = end = slot * capacity
    for at in range(start, start + count, LANES):
        lower = load(shortlist.lower, at)
        upper = load(shortlist.upper, at)
        rows = load(shortlist.rows, at)
        kept = (lower <= shortlist.limits[slot]) & first_lanes(start + count - at)
        store_chosen(shortlist.lower, end, lower, kept)
        store_chosen(shortlist.upper, end, upper, kept)
        store_chosen(shortlist.rows, end, rows, kept)
        end += bit_count(kept)
    n_kept = end - start
    room = capacity - _HEADROOM
    shortlist.counts[slot] = n_kept
    # Tightening again after a fixed rate of growth keeps its cost for each row constant.
    shortlist.tighten_at[slot] = min(n_kept + 3 * n_kept // 4 + 2, room)
    is_nearly_full = n_kept > 3 * room // 4
    return is_nearly_full or not is_bounded


@pasted
def _confirm_between(search: Search, slot: int, above: float, up_to: float) -> None:
    """Compute exactly the listed rows whose lower bounds lie in (above, up_to], and lower the limit to match."""
    space = search.space
    points = search.points
    shortlist = search.shortlist
    best = search.best
    # The upper bounds are finished with, so their line holds the numbers of the rows to confirm.
    waiting = shortlist.upper[slot].view(np.int32)
    n_waiting = 0
    for entry in range(shortlist.counts[slot]):
        # Every row is written, and stays only if the count moves on, so that there is no branch.
        waiting[n_waiting] = shortlist.rows[slot, entry]
        lower = shortlist.lower[slot, entry]
        n_waiting += (above < lower) & (lower <= up_to)
    factor = row_factor(search.queries, best.asked[slot])
    count_before = best.counts[slot]
    bytes_to_prefetch = min(points.width * points.item_bytes, _PREFETCH_BYTES)
    for entry in range(-_PREFETCH_AHEAD, n_waiting):
        if entry + _PREFETCH_AHEAD < n_waiting:
            upcoming = points.address + waiting[entry + _PREFETCH_AHEAD] * points.row_bytes
            for offset in range(0, bytes_to_prefetch, CACHE_LINE):
                prefetch(upcoming + offset)
        if entry >= 0:
            row: int = np.int64(waiting[entry])  # type: ignore[assignment]
            offer(best, slot, distance(points, row, search.query, factor, space.kind, space.p), row)
    if best.counts[slot] != count_before:
        trim(best, slot)
    search.n_confirmed[0] += n_waiting
    shortlist.limits[slot] = min(shortlist.limits[slot], in_space(space, best.worst[slot], points.width))


@pasted
def _confirm_all(pointer: SearchPointer, slot: int) -> None:
    """Empty a slot's list into its best rows. The likeliest go first, since their distances rule others out."""
    search = pointer[0]
    shortlist = search.shortlist
    count = shortlist.counts[slot]
    k = shortlist.k
    widen_row(search.queries, search.best.asked[slot], search.query)
    is_worth_ranking = k > 0 and count > k + k // 4 + 4
    confirmed_to = -np.inf
    up_to = loose_rank(shortlist.lower, slot, count, k) if is_worth_ranking else np.inf
    while confirmed_to < up_to:
        _confirm_between(search, slot, confirmed_to, up_to)
        confirmed_to = up_to
        up_to = shortlist.limits[slot]
    shortlist.counts[slot] = 0
    shortlist.tighten_at[slot] = k if k else _EXTRA_ROWS


@lean_kernel
def _shorten(pointer: SearchPointer, slot: int, must_empty: int) -> None:
    if must_empty or not pointer[0].shortlist.k or _drop_beyond_limit(pointer, slot):
        _confirm_all(pointer, slot)


@cache
def _shorten_address() -> int:
    points = in_place(np.empty((0, 1)))
    example = _new_search(plain_space(EUCLIDEAN, 2.0, 1), points, points, scratch_best(1), shorten=0)
    return address_of(_shorten, example, n_integers=2)


@lean_kernel
def _limit_to_cutoffs(space: Space, cutoffs: Floats, width: int, limits: Floats) -> None:
    for slot, cutoff in enumerate(cutoffs):
        limits[slot] = in_space(space, cutoff, width)


def new_search(space: Space, points: Points, queries: Points, best: Best) -> Search:
    """An empty shortlist for each of the empty slots in `best`.

    Every search must have the same field types, since one compiled `_shorten` serves them all.
    """
    search = _new_search(space, points, queries, best, _shorten_address())
    if not best.k:
        _limit_to_cutoffs(space, best.worst, points.width, search.shortlist.limits)
    return search


@pasted
def tighten(pointer: SearchPointer, slot: int) -> None:
    """Lower a slot's limit and make room in its list."""
    call_at(pointer[0].shorten, pointer, (slot, 0))


@pasted
def conclude(pointer: SearchPointer, slot: int, found: Neighbors) -> None:
    """Write out a slot's answer and clear it for another query."""
    call_at(pointer[0].shorten, pointer, (slot, 1))
    write_answer(pointer[0].best, slot, found)
    pointer[0].shortlist.limits[slot] = np.inf


@lean_kernel
def is_too_coarse(search: Search, n_screened: int) -> bool:
    """Whether a search has confirmed far more rows than it needs, out of this many for each query."""
    n_slots = len(search.best.asked)
    n_needed = n_slots * search.best.k + search.best.n_pairs[0]
    n_extra = n_slots * (_MOST_CONFIRMED_EXTRA + _MOST_CONFIRMED_SHARE * n_screened)
    return bool(search.n_confirmed[0] > _MOST_CONFIRMED_PER_NEIGHBOUR * n_needed + n_extra)


@lean_kernel
def conclude_all(search: Search, found: Neighbors) -> None:
    """Write out every slot's answer."""
    pointer = reference(search)
    for slot in range(len(search.best.asked)):
        conclude(pointer, slot, found)
