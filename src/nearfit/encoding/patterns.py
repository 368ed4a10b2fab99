"""Strings and graphs as counts of the small patterns in them. A pattern is known by a hash that never changes."""

import zlib
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import sparse

from nearfit.runtime.arrays import Array, Floats, Ints, Sparse
from nearfit.runtime.stored import Shape, require
from nearfit.search.objects.subtrees import subtree_numbers

_LONGEST_RUN = 4
_LONGEST_PLACED_RUN = 3
# No character has this code, so it can mark both ends of a string.
_END = 0x110000
# Odd, with bits that look random. Products wrap round.
_MULTIPLIER = np.int64(0x2545F4914F6CDD1D)


class Patterns(NamedTuple):
    """Every occurrence of a pattern in some rows."""

    n_rows: int
    rows: Ints
    hashes: Ints


def _runs(strings: Array, longest: int, *, by_place: bool) -> Patterns:
    sizes = np.array([len(string) + 2 for string in strings])
    starts = np.cumsum(sizes) - sizes
    padded = "".join(f"  {string}" for string in strings).encode("utf-32-le", "surrogatepass")
    # Each string follows two marks, of which the first ends the string before it.
    codes = np.roll(np.frombuffer(padded, "<u4").astype(np.int64), -1)
    codes[starts] = codes[starts + sizes - 1] = _END
    rows = np.repeat(np.arange(len(strings)), sizes)
    hashes = (1 + np.arange(len(codes)) - starts[rows]) * _MULTIPLIER if by_place else np.ones(len(codes), np.int64)
    found = []
    for length in range(1, min(longest, len(codes)) + 1):
        count = len(codes) - length + 1
        hashes = (hashes[:count] + codes[length - 1 :]) * _MULTIPLIER
        is_in_one_string = rows[:count] == rows[length - 1 :]
        found.append((rows[:count][is_in_one_string], hashes[is_in_one_string]))
    return Patterns(len(strings), *map(np.concatenate, zip(*found, strict=True)))


def character_runs(strings: Array) -> Patterns:
    """Runs of one to four characters. Those at a string's start or end differ from the same run within it."""
    return _runs(strings, _LONGEST_RUN, by_place=False)


def placed_letters(strings: Array) -> Patterns:
    """Each letter, pair and triple, with its position."""
    return _runs(strings, _LONGEST_PLACED_RUN, by_place=True)


class _Hashes(dict[Hashable, int]):
    """Has every pattern, so that the numbers need not be stored."""

    def __contains__(self, pattern: object) -> bool:
        return True

    def __missing__(self, pattern: Hashable) -> int:
        self[pattern] = zlib.crc32(ascii(pattern).encode())
        return self[pattern]


def subtrees(graphs: Array, depth: int) -> Patterns:
    """Each node's Weisfeiler-Lehman pattern at every depth up to this."""
    hashes = _Hashes()
    of_graphs = [np.array(subtree_numbers(graph, depth, hashes, 0), np.int64).ravel() for graph in graphs]
    return Patterns(
        len(graphs), np.repeat(np.arange(len(graphs)), list(map(len, of_graphs))), np.concatenate(of_graphs)
    )


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The patterns of some training rows, in sorted order."""

    hashes: Annotated[Ints, Shape("n_patterns")]

    @classmethod
    def learn(cls, patterns: Patterns) -> Self:
        """If the rows have no pattern, one that nothing has stands in."""
        return cls(np.unique(patterns.hashes) if len(patterns.hashes) else np.array([-1]))

    def _check_state(self) -> None:
        require(len(self.hashes), "its vocabulary is empty")

    def counts(self, patterns: Patterns) -> Sparse:
        """Of shape (n_rows, n_patterns). Patterns that training never saw are left out."""
        places = np.searchsorted(self.hashes, patterns.hashes).clip(max=len(self.hashes) - 1)
        is_known = self.hashes[places] == patterns.hashes
        cells = patterns.rows[is_known], places[is_known]
        return sparse.csr_array((np.ones(len(cells[0])), cells), (patterns.n_rows, len(self.hashes)))


def inverse_frequencies(counts: Sparse) -> Floats:
    """How rare each column is among the rows, as in TF-IDF."""
    n_rows, n_columns = counts.shape
    rarities: Floats = 1 + np.log((1 + n_rows) / (1 + np.bincount(counts.indices, minlength=n_columns)))
    return rarities
