"""Levenshtein distances by Myers's bit-parallel method, with one query in each lane of a vector.

A column of the dynamic program is held as two sets of bits: where it rises by one going down, and where it falls.
"""

from typing import Any

import numpy as np
from rapidfuzz import distance, process

from nearfit.runtime.arrays import Array
from nearfit.runtime.jit import inlined, lean_kernel
from nearfit.runtime.lanes import LANES, bit_counts, load, store

# The table of matches grows with length times alphabet. Longer strings, and lone queries, go to RapidFuzz.
_LONGEST = 1024


def lengths_of(strings: Array) -> Array:
    return np.fromiter(map(len, strings), np.int64, len(strings))


def _code_points(strings: Array) -> Array:
    return np.frombuffer("".join(strings.tolist()).encode("utf-32-le", "surrogatepass"), np.uint32)


@inlined
def _last_column(matches: Array, word: int, symbols: Array, carries: Array, chained: bool) -> tuple[Any, Any]:
    """Run one word of the queries along a row. If `chained`, the carries join it to the words above and below."""
    falls = load(matches, 0) & 0
    rises, top = falls - 1, 8 * matches.itemsize - 1
    for place in range(len(symbols)):
        gain_in, loss_in = falls & 0 | 1, falls & 0
        if chained and word:
            gain_in, loss_in = load(carries, 2 * place * LANES), load(carries, (2 * place + 1) * LANES)
        equal = load(matches, (word * matches.shape[1] + symbols[place]) * LANES) | loss_in
        unchanged = (((equal & rises) + rises) ^ rises) | equal | falls
        gains, losses = falls | (unchanged | rises) ^ -1, unchanged & rises
        if chained:
            store(carries, 2 * place * LANES, gains >> top)
            store(carries, (2 * place + 1) * LANES, losses >> top)
        gains, losses = gains << 1 | gain_in, losses << 1 | loss_in
        rises, falls = losses | (unchanged | gains) ^ -1, gains & unchanged
    return rises, falls


@inlined
def _mark(matches: Array, symbols: Array, lane: int) -> None:
    """Flip the bit for each place of a query, under its symbol there and under the last symbol, which has them all."""
    bits = 8 * matches.itemsize
    for place in range(len(symbols)):
        for symbol in (np.int64(symbols[place]), matches.shape[1] - 1):
            matches[place // bits, symbol, lane] ^= 1 << place % bits


@lean_kernel
def _fill(
    queries: Array, query_ends: Array, rows: Array, row_ends: Array, scratch: tuple[Array, ...], out: Array
) -> None:
    matches, carries, changes = scratch
    bits, n_symbols = 8 * matches.itemsize, matches.shape[1]
    for first in range(0, len(out), LANES):
        n_lanes, n_words = min(LANES, len(out) - first), 1
        for lane in range(n_lanes):
            query = queries[query_ends[first + lane] : query_ends[first + lane + 1]]
            n_words = max(n_words, (len(query) + bits - 1) // bits)
            _mark(matches, query, lane)
        for row in range(out.shape[1]):
            symbols, change = rows[row_ends[row] : row_ends[row + 1]], load(matches, 0) & 0
            for word in range(n_words):
                if n_words == 1:
                    rises, falls = _last_column(matches, 0, symbols, carries, False)
                else:
                    rises, falls = _last_column(matches, word, symbols, carries, True)
                real = load(matches, ((word + 1) * n_symbols - 1) * LANES)
                change += bit_counts(rises & real) - bit_counts(falls & real)
            store(changes, 0, change)
            for lane in range(n_lanes):
                out[first + lane, row] = len(symbols) + changes[lane]
        for lane in range(n_lanes):
            _mark(matches, queries[query_ends[first + lane] : query_ends[first + lane + 1]], lane)


def levenshtein_matrix(queries: Array, rows: Array) -> Array:
    query_lengths, row_lengths = lengths_of(queries), lengths_of(rows)
    longest = int(query_lengths.max())
    if len(queries) < LANES // 2 or max(longest, row_lengths.max()) > _LONGEST:
        return process.cdist(queries, rows, scorer=distance.Levenshtein.distance, dtype=np.int32)
    # Characters are numbered from 1 as the queries use them. 0 is any other.
    alphabet, query_symbols = np.unique(_code_points(queries), return_inverse=True)
    numbers = np.zeros(int(alphabet.max(initial=0)) + 2, np.uint32)
    numbers[alphabet] = np.arange(1, len(alphabet) + 1)
    word = np.dtype(np.int16 if longest <= 16 else np.int64)
    shapes = (1 + longest // 64, len(alphabet) + 2, LANES), 2 * LANES * row_lengths.max(), LANES
    out = np.empty((len(queries), len(rows)), np.int32)
    _fill(
        (query_symbols + 1).astype(np.uint32),
        np.append(0, query_lengths.cumsum()),
        numbers.take(_code_points(rows), mode="clip"),
        np.append(0, row_lengths.cumsum()),
        tuple(np.zeros(shape, word) for shape in shapes),
        out,
    )
    return out
