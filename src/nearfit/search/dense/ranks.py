"""The k-th smallest of some floats, found by counting with vector compares and moving nothing."""

import numpy as np

from nearfit.runtime.arrays import Array
from nearfit.runtime.jit import inlined, subroutine
from nearfit.runtime.lanes import (
    ALL_LANES,
    LANES,
    as_floats,
    bit_count,
    counting_from,
    filled,
    greatest,
    larger,
    least,
    load,
    smaller,
    where,
)
from nearfit.search.dense.space import FAR

_INTERPOLATIONS = 6
_COMBINGS = 4


@inlined
def loose_rank(bounds: Array, slot: int, count: int, k: int) -> float:
    """A little over the k-th smallest of bounds[slot, :count], or FAR if fewer than k are nearer than that.

    Each pass counts against 16 evenly spaced guesses at once, and keeps the gap that holds the k-th.
    """
    lows, highs, start = filled(np.float32(FAR)), filled(np.float32(-FAR)), slot * bounds.shape[1]
    n_near = 0
    for at in range(0, count, LANES):
        values = load(bounds, start + at)
        near = (ALL_LANES >> max(0, at + LANES - count)) & (values < FAR)
        lows, highs = where(near, smaller(lows, values), lows), where(near, larger(highs, values), highs)
        n_near += bit_count(near)
    low: float = least(lows)
    high: float = greatest(highs)
    if n_near < k or k == 1:
        return FAR if n_near < k else low
    for _ in range(_COMBINGS):
        guesses = smaller(as_floats(counting_from(1)) * ((high - low) * np.float32(1 / LANES)) + low, high)
        evens = odds = counting_from(0) * 0
        for entry in range(0, count - 1, 2):
            evens = where(guesses >= bounds[slot, entry], evens + 1, evens)
            odds = where(guesses >= bounds[slot, entry + 1], odds + 1, odds)
        counts = where((guesses >= bounds[slot, count - 1]) * (count % 2), evens + 1, evens) + odds
        enough = counts >= k
        high = least(where(enough, guesses, high))
        if enough & (counts <= k + k // 6):
            break
        low = greatest(where(enough, low, guesses))
    return high


@subroutine
def exact_rank(values: Array, start: int, stop: int, k: int, low: float, high: float) -> float:
    """A value that exactly k of values[start:stop] do not exceed, or the k-th itself if ties forbid that.

    The range holds whole vectors, whose least and greatest values are given.
    """
    below, within, attempt = 0, stop - start, 0
    while low < high:
        # Interpolation is quick on smooth data. Halving, with the ends snapped to real values, always finishes.
        smooth = attempt < _INTERPOLATIONS
        guess = np.float32(low + (high - low) * ((k + 0.5 - below) / (within - below + 1) if smooth else 0.5))
        if not low <= guess < high:
            guess = np.float32(low)
        count = 0
        for at in range(start, stop, LANES):
            count += bit_count(load(values, at) <= guess)
        if count == k:
            return guess  # type: ignore[return-value]
        if not smooth:
            under, over = filled(np.float32(low)), filled(np.float32(high))
            for at in range(start, stop, LANES):
                some = load(values, at)
                under = larger(under, where(some <= guess, some, under))
                over = smaller(over, where(some <= guess, over, some))
            guess = least(over) if count < k else greatest(under)
        if count < k:
            low, below = guess, count  # type: ignore[assignment]
        else:
            high, within = guess, count  # type: ignore[assignment]
        attempt += 1
    return high
