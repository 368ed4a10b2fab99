"""Levenshtein distances by Myers's bit-parallel method, with one query in each lane of a vector.

The dynamic program has a line for each character of the query, and a column for each of the row. A column is held as
two sets of bits: where it *rises* by one going down, and where it *falls*. Its *gains* and *losses* are the same
going across. A long query takes several machine words, one below another.
"""

from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from nearfit.runtime.arrays import Array, Ints
from nearfit.runtime.jit import inlined, lean_kernel
from nearfit.runtime.lanes import LANES, Lanes, bit_counts, load, store

# The table of matches grows with length times alphabet. Longer strings, and lone queries, go to RapidFuzz.
_LONGEST = 1024
_FEWEST_QUERIES = LANES // 2
# `bits ^ _ALL_BITS` is their complement.
_ALL_BITS = -1


class _Encoded(NamedTuple):
    """String i is symbols[starts[i]:starts[i + 1]]."""

    symbols: Ints
    starts: Ints


class _Scratch(NamedTuple):
    """Machine words, all of one type."""

    # (n_words, n_symbols, LANES): where each query has each symbol. The last symbol matches every character.
    matches: Ints
    carries: Ints  # flat (longest row, 2, LANES): the gain and the loss at the bottom of the word above
    changes: Ints  # (LANES,)


def lengths_of(strings: Array) -> Ints:
    """The length of each string in an object array."""
    return np.fromiter(map(len, strings), np.int64, len(strings))


def _code_points(strings: Array) -> Ints:
    return np.frombuffer("".join(strings.tolist()).encode("utf-32-le", "surrogatepass"), np.uint32)


@inlined
def _last_column(matches: Ints, word: int, symbols: Ints, carries: Ints, chained: bool) -> tuple[Lanes, Lanes]:
    """Run one word of the queries along a row. If `chained`, the carries join it to the words above and below."""
    no_bits = load(matches, 0) & 0
    top_bit = 8 * matches.itemsize - 1
    rises = no_bits ^ _ALL_BITS
    falls = no_bits
    for place in range(len(symbols)):
        if chained and word > 0:
            gain_above = load(carries, 2 * place * LANES)
            loss_above = load(carries, (2 * place + 1) * LANES)
        else:  # The top line counts up.
            gain_above = no_bits | 1
            loss_above = no_bits
        equal = load(matches, (word * matches.shape[1] + symbols[place]) * LANES) | loss_above
        same_as_diagonal = (((equal & rises) + rises) ^ rises) | equal | falls
        gains = falls | ((same_as_diagonal | rises) ^ _ALL_BITS)
        losses = same_as_diagonal & rises
        if chained:
            store(carries, 2 * place * LANES, gains >> top_bit)
            store(carries, (2 * place + 1) * LANES, losses >> top_bit)
        gains = (gains << 1) | gain_above
        losses = (losses << 1) | loss_above
        rises = losses | ((same_as_diagonal | gains) ^ _ALL_BITS)
        falls = gains & same_as_diagonal
    return rises, falls


@inlined
def _flip_matches(matches: Ints, symbols: Ints, lane: int) -> None:
    """Enter a query in the table of matches or, called again, remove it."""
    word_bits = 8 * matches.itemsize
    any_symbol = matches.shape[1] - 1
    for place in range(len(symbols)):
        for symbol in (np.int64(symbols[place]), any_symbol):
            matches[place // word_bits, symbol, lane] ^= 1 << (place % word_bits)


@lean_kernel
def _fill_matrix(queries: _Encoded, rows: _Encoded, scratch: _Scratch, out: Ints) -> None:
    matches, carries, changes = scratch
    word_bits = 8 * matches.itemsize
    n_symbols = matches.shape[1]
    for first in range(0, len(out), LANES):
        n_lanes = min(LANES, len(out) - first)
        n_words = 1
        for lane in range(n_lanes):
            query = queries.symbols[queries.starts[first + lane] : queries.starts[first + lane + 1]]
            n_words = max(n_words, (len(query) + word_bits - 1) // word_bits)
            _flip_matches(matches, query, lane)
        for row in range(out.shape[1]):
            symbols = rows.symbols[rows.starts[row] : rows.starts[row + 1]]
            # The last column starts at the row's length, and ends at the distance.
            change = load(matches, 0) & 0
            for word in range(n_words):
                if n_words == 1:  # Two calls, so that each is compiled with `chained` fixed.
                    rises, falls = _last_column(matches, 0, symbols, carries, False)
                else:
                    rises, falls = _last_column(matches, word, symbols, carries, True)
                within_query = load(matches, ((word + 1) * n_symbols - 1) * LANES)
                change += bit_counts(rises & within_query) - bit_counts(falls & within_query)
            store(changes, 0, change)
            for lane in range(n_lanes):
                out[first + lane, row] = len(symbols) + changes[lane]
        for lane in range(n_lanes):
            query = queries.symbols[queries.starts[first + lane] : queries.starts[first + lane + 1]]
            _flip_matches(matches, query, lane)


def levenshtein_matrix(queries: Array, rows: Array) -> Ints:
    """The int32 distances between two object arrays of strings, of shape (n_queries, n_rows)."""
    query_lengths = lengths_of(queries)
    row_lengths = lengths_of(rows)
    longest_query = int(query_lengths.max())
    longest_row = int(row_lengths.max())
    if len(queries) < _FEWEST_QUERIES or max(longest_query, longest_row) > _LONGEST:
        return process.cdist(queries, rows, scorer=Levenshtein.distance, dtype=np.int32)

    # The characters that the queries use are symbols from 1 on. Symbol 0 is any other.
    alphabet, places_in_alphabet = np.unique(_code_points(queries), return_inverse=True)
    symbol_of = np.zeros(int(alphabet.max(initial=0)) + 2, np.uint32)
    symbol_of[alphabet] = np.arange(1, len(alphabet) + 1)
    encoded_queries = _Encoded((places_in_alphabet + 1).astype(np.uint32), np.append(0, query_lengths.cumsum()))
    encoded_rows = _Encoded(symbol_of.take(_code_points(rows), mode="clip"), np.append(0, row_lengths.cumsum()))

    word_type = np.dtype(np.int16 if longest_query <= 16 else np.int64)
    scratch = _Scratch(
        matches=np.zeros((1 + longest_query // 64, len(alphabet) + 2, LANES), word_type),
        carries=np.zeros(longest_row * 2 * LANES, word_type),
        changes=np.zeros(LANES, word_type),
    )
    out = np.empty((len(queries), len(rows)), np.int32)
    _fill_matrix(encoded_queries, encoded_rows, scratch, out)
    return out
