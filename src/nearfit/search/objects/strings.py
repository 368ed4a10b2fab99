"""Edit distances, computed only between strings whose lengths allow a place in the k best."""

import math
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA, DamerauLevenshtein, JaroWinkler, LCSseq

from nearfit.runtime.arrays import Array, Floats, Ints, spans
from nearfit.runtime.threads import stop_if_cancelled
from nearfit.search.answers import Answers
from nearfit.search.best import Best, Request, finish, new_best, offer_pairs
from nearfit.search.index import Index
from nearfit.search.objects.levenshtein import lengths_of, levenshtein_matrix

# Lengths that are rarer than this share a block.
_FEWEST_ROWS_PER_BLOCK = 256
_MOST_ROWS_PER_BLOCK = 2048
_FEWEST_QUERIES_PER_BATCH = 32
_MOST_QUERIES_PER_BATCH = 512
_CHARACTERS_PER_WORD = 64


def _is_missing(item: object) -> bool:
    if isinstance(item, float):
        return math.isnan(item)
    return item is None or type(item).__name__ in ("NAType", "NaTType")


def as_string(item: object, row: int) -> str:
    """A string in Unicode's composed form, so that both spellings of an accent match."""
    if not isinstance(item, str):
        what = "missing" if _is_missing(item) else f"a {type(item).__name__}"
        raise ValueError(f"Row {row} is {what}, but this metric needs a string.")
    return unicodedata.normalize("NFC", str(item))


class StringDistance(NamedTuple):
    """One distance between strings."""

    # From queries, rows and each query's k-th distance so far, to distances of shape (n_queries, n_rows).
    # Those beyond the k-th may be too high.
    matrix: Callable[[Array, Array, Floats], Array]
    # From the lengths of the shorter and the longer string of each pair, to the least that their distance can be.
    lower_bound: Callable[[Ints, Ints], Array]


def _levenshtein(queries: Array, rows: Array, worst: Floats) -> Ints:
    return levenshtein_matrix(queries, rows)


def _normalized_levenshtein(queries: Array, rows: Array, worst: Floats) -> Array:
    longer = np.maximum.outer(np.maximum(lengths_of(queries), 1.0), lengths_of(rows))
    return np.divide(levenshtein_matrix(queries, rows), longer, out=longer)


def _jaro_winkler(queries: Array, rows: Array, worst: Floats) -> Floats:
    return process.cdist(queries, rows, scorer=JaroWinkler.distance, dtype=np.float64)


def _damerau(queries: Array, rows: Array, worst: Floats) -> Ints:
    """Two bit-parallel distances bracket the slow one, which is needed only where they differ within reach."""
    lower = process.cdist(queries, rows, scorer=LCSseq.distance, dtype=np.int32)
    upper = process.cdist(queries, rows, scorer=OSA.distance, dtype=np.int32)
    i, j = np.nonzero((lower < upper) & (lower <= worst[:, None]))
    upper[i, j] = process.cpdist(queries[i], rows[j], scorer=DamerauLevenshtein.distance, dtype=np.int32)
    return upper


def _length_gap(shorter: Ints, longer: Ints) -> Ints:
    return longer - shorter


def _relative_gap(shorter: Ints, longer: Ints) -> Floats:
    rounding = 1e-12
    gaps: Floats = (longer - shorter) / np.maximum(longer, 1)
    return gaps - rounding


def _jaro_winkler_bound(shorter: Ints, longer: Ints) -> Floats:
    """Jaro's distance is at least a third of the relative gap, and a common prefix takes off at most 40%."""
    return 0.2 * _relative_gap(shorter, longer)


LEVENSHTEIN = StringDistance(_levenshtein, _length_gap)
DAMERAU = StringDistance(_damerau, _length_gap)
NORMALIZED_LEVENSHTEIN = StringDistance(_normalized_levenshtein, _relative_gap)
JARO_WINKLER = StringDistance(_jaro_winkler, _jaro_winkler_bound)


class StringIndex(Index):
    """Holds an object array of strings in blocks: those of one length, or of a run of rare lengths."""

    def __init__(self, strings: Array, distance: StringDistance) -> None:
        super().__init__(strings)
        self._distance = distance
        lengths = lengths_of(strings)
        by_length = np.argsort(lengths, kind="stable")
        sorted_lengths = lengths[by_length]
        run_starts = np.unique(np.searchsorted(sorted_lengths, sorted_lengths[::_FEWEST_ROWS_PER_BLOCK]))
        runs = np.split(by_length, run_starts[1:])
        self._block_rows = [run[part] for run in runs for part in spans(len(run), _MOST_ROWS_PER_BLOCK)]
        self._block_strings = [strings[rows] for rows in self._block_rows]
        self._shortest = lengths[[rows[0] for rows in self._block_rows]]
        self._longest = lengths[[rows[-1] for rows in self._block_rows]]

    def fill(self, X: Array, answers: Answers) -> None:
        """Queries of about one length go together, since they rule out the same blocks."""
        lengths = lengths_of(X)

        def answer(asked: Ints, request: Request) -> None:
            best = new_best(asked, request)
            self._offer_blocks(X[asked], lengths[asked, None], best)
            finish(best, request.found)

        # A distance costs the product of the two strings' lengths in machine words.
        n_words = 1 + int(lengths.mean()) // _CHARACTERS_PER_WORD
        batch_size = max(_FEWEST_QUERIES_PER_BATCH, _MOST_QUERIES_PER_BATCH // n_words**2)
        answers.in_batches(batch_size, answer, order=np.argsort(lengths, kind="stable"))

    def _offer_blocks(self, queries: Array, lengths: Ints, best: Best) -> None:
        """Take the blocks from the nearest in length. `lengths` has shape (n_queries, 1)."""
        closest = np.clip(lengths, self._shortest, self._longest)  # (n_queries, n_blocks)
        bounds = self._distance.lower_bound(np.minimum(lengths, closest), np.maximum(lengths, closest))
        for block in np.argsort(bounds.mean(axis=0), kind="stable"):
            slots = np.flatnonzero(bounds[:, block] <= best.worst)
            if len(slots):
                stop_if_cancelled()
                distances = self._distance.matrix(queries[slots], self._block_strings[block], best.worst[slots])
                offer_pairs(best, distances, slots, self._block_rows[block])
