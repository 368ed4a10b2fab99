"""The k-th smallest of some floats, found by counting with vector compares and moving nothing."""

import numpy as np

from nearfit.runtime.arrays import Floats
from nearfit.runtime.jit import inlined, subroutine
from nearfit.runtime.lanes import (
    LANES,
    as_floats,
    bit_count,
    counting_from,
    filled,
    first_lanes,
    greatest,
    larger,
    least,
    load,
    smaller,
    where,
)
from nearfit.search.dense.space import FAR

_MOST_INTERPOLATIONS = 6
_MOST_PASSES = 4
# A loose rank is close enough if it lets through one extra value for each this many.
_VALUES_PER_EXTRA = 6


@inlined
def loose_rank(bounds: Floats, slot: int, count: int, k: int) -> float:
    """A little over the k-th smallest of bounds[slot, :count], or FAR if fewer than k are nearer than that.

    Each pass counts against 16 evenly spaced guesses at once, and keeps the gap that holds the k-th.
    """
    start = slot * bounds.shape[1]
    lows = filled(np.float32(FAR))
    highs = filled(np.float32(-FAR))
    n_near = 0
    for at in range(0, count, LANES):
        values = load(bounds, start + at)
        near = first_lanes(count - at) & (values < FAR)
        lows = where(near, smaller(lows, values), lows)
        highs = where(near, larger(highs, values), highs)
        n_near += bit_count(near)
    if n_near < k:
        return FAR
    low: float = least(lows)
    high: float = greatest(highs)
    if k == 1:
        return low
    for _ in range(_MOST_PASSES):
        spacing = (high - low) * np.float32(1 / LANES)
        guesses = smaller(as_floats(counting_from(1)) * spacing + low, high)
        # Two sets of counts, so that each addition need not wait for the last.
        counts = odd_counts = counting_from(0) * 0
        for entry in range(0, count - 1, 2):
            counts = where(guesses >= bounds[slot, entry], counts + 1, counts)
            odd_counts = where(guesses >= bounds[slot, entry + 1], odd_counts + 1, odd_counts)
        if count % 2:
            counts = where(guesses >= bounds[slot, count - 1], counts + 1, counts)
        counts += odd_counts
        enough = counts >= k
        high = least(where(enough, guesses, high))
        if enough & (counts <= k + k // _VALUES_PER_EXTRA):
            break
        low = greatest(where(enough, low, guesses))
    return high


@subroutine
def exact_rank(values: Floats, start: int, stop: int, k: int, low: np.float32, high: np.float32) -> np.float32:
    """A value that exactly k of values[start:stop] do not exceed, or the k-th itself if ties forbid that.

    The range holds whole vectors, whose least and greatest values are given.
    """
    count_at_low = 0
    count_at_high = stop - start
    attempt = 0
    while low < high:
        # Interpolation is quick on smooth data. Halving, with the ends snapped to real values, always finishes.
        interpolates = attempt < _MOST_INTERPOLATIONS
        share = (k + 0.5 - count_at_low) / (count_at_high - count_at_low + 1) if interpolates else 0.5
        guess = np.float32(low + (high - low) * share)
        if not low <= guess < high:
            guess = np.float32(low)
        count = 0
        for at in range(start, stop, LANES):
            count += bit_count(load(values, at) <= guess)
        if count == k:
            return guess
        if not interpolates:
            next_below = filled(np.float32(low))
            next_above = filled(np.float32(high))
            for at in range(start, stop, LANES):
                some = load(values, at)
                next_below = larger(next_below, where(some <= guess, some, next_below))
                next_above = smaller(next_above, where(some <= guess, next_above, some))
            guess = least(next_above) if count < k else greatest(next_below)
        if count < k:
            low = guess
            count_at_low = count
        else:
            high = guess
            count_at_high = count
        attempt += 1
    return high
