"""Search each distinct row once, so that a million copies of ten rows cost no more than ten rows."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from nearfit.runtime.arrays import Array, read_only
from nearfit.runtime.jit import kernel
from nearfit.search.best import Best, finish, in_batches, new_best, offer
from nearfit.search.index import Index, Neighbors, count_rows

_SAMPLE_ROWS = 1024
# Smaller groups of copies, and fewer queries, do not slow a search enough to repay finding the groups.
_HARMFUL_COPIES = 8
_FEW_QUERIES = 8


def has_many_copies(X: Array) -> bool:
    """Whether a sample suggests that the typical row has many copies."""
    if len(X) < 2 * _SAMPLE_ROWS:
        return False
    # A random sample, because evenly spaced rows miss copies that are stored side by side.
    rows = np.unique(np.random.default_rng(0).integers(len(X), size=_SAMPLE_ROWS))
    sample = np.ascontiguousarray(X[rows, :: -(-X.shape[1] // 256)] + 0)
    repeats = len(rows) - len(set(sample.view(f"V{sample.strides[0]}").ravel().tolist()))
    return repeats >= min(len(rows) / 2, max(_HARMFUL_COPIES, _HARMFUL_COPIES * len(rows) ** 2 / (2 * len(X))))


@kernel
def _number_rows(words: Array, table: Array, numbers: Array) -> None:
    """An open-addressing hash table of first occurrences, compared bit for bit."""
    count, width = 0, words.shape[1]
    for row in range(len(words)):
        mixed = 0
        for column in range(width):
            mixed += (words[row, column] ^ (words[row, column] >> 29)) * (
                0x1E3779B97F4A7C15 + column * column * 0x3C6EF372FE94F82
            )
        place = (mixed ^ (mixed >> 32)) * 0x3F58476D1CE4E5B9 >> 24
        while True:
            place &= len(table) - 1
            first = table[place]
            if first < 0:
                table[place], numbers[row] = row, count
                count += 1
                break
            unequal = 0
            for column in range(width):
                unequal |= words[first, column] ^ words[row, column]
            if not unequal:
                numbers[row] = numbers[first]
                break
            place += 1


def number_distinct(X: Array) -> Array:
    """For each row, the number of its group of identical rows, in order of first appearance."""
    if X.dtype == object:
        seen: dict[object, int] = {}
        return np.fromiter((seen.setdefault(item, len(seen)) for item in X), np.int64, len(X))
    sample = X[:: len(X) // _SAMPLE_ROWS + 1]
    if np.signbit(sample[sample == 0]).any():
        X = X + 0  # which turns -0.0 into 0.0
    word = next(f"i{size}" for size in (8, 4, 2, 1) if X.shape[1] * X.itemsize % size == 0)
    numbers = np.empty(len(X), np.int64)
    _number_rows(read_only(X).view(word), np.full(2 << len(X).bit_length(), -1, np.int32), numbers)
    return numbers


@kernel
def _list_members(group_of: Array, starts: Array, members: Array) -> None:
    places = starts.copy()
    for row, group in enumerate(group_of):
        members[places[group]] = row
        places[group] += 1


@kernel
def _offer_members(groups: Neighbors, starts: Array, members: Array, best: Best) -> None:
    for slot in range(len(groups.rows)):
        offered = 0
        for place in range(groups.rows.shape[1]):
            group, distance = groups.rows[slot, place], groups.distances[slot, place]
            if offered >= best.k and distance > groups.distances[slot, place - 1]:
                break
            for member in range(starts[group], min(starts[group + 1], starts[group] + best.k)):
                offer(best, slot, distance, members[member])
                offered += 1


class DistinctIndex(Index):
    """Groups are numbered by their first rows, so the k nearest rows always lie in the k nearest groups."""

    def __init__(self, whole: Index, build: Callable[[Any], Index]) -> None:
        super().__init__(whole.data)
        self._whole, self._build, self._queries_seen = whole, build, 0

    @cached_property
    def group_of(self) -> Array:
        return number_distinct(self.data)

    @cached_property
    def _members(self) -> tuple[Array, Array]:
        starts, members = np.append(0, np.bincount(self.group_of).cumsum()), np.empty(self.n_rows, np.int64)
        _list_members(self.group_of, starts, members)
        return starts, members

    @cached_property
    def groups(self) -> Index:
        """The index over one row from each group."""
        starts, members = self._members
        return self._build(self.data[members[starts[:-1]]])

    def distinct(self) -> tuple[Index, Array | None]:
        return self.groups, self.group_of

    def route(self, X: Any, k: int) -> str:
        if count_rows(X) < _FEW_QUERIES:
            return self._whole.route(X, k)
        return f"distinct {self.groups.route(X, min(k, self.groups.n_rows))}"

    def _search(self, X: Any, k: int) -> Neighbors:
        self._queries_seen += count_rows(X)
        if self._queries_seen < _FEW_QUERIES:
            return self._whole.query(X, k)
        # Most queries need far fewer than k groups. Those that may need more ask again.
        enough = min(k, self.groups.n_rows)
        groups = self.groups.query(X, min(enough, 2 + 2 * k * self.groups.n_rows // self.n_rows))
        found = self._expand(groups, k)
        if groups.rows.shape[1] < enough:
            sizes = np.diff(self._members[0])[groups.rows]
            short = np.flatnonzero((sizes * (groups.distances < groups.distances[:, -1:])).sum(axis=1) < k)
            if len(short):
                found.distances[short], found.rows[short] = self._expand(self.groups.query(X[short], enough), k)
        return found

    def _expand(self, groups: Neighbors, k: int) -> Neighbors:
        starts, members = self._members

        def expand(batch: slice, found: Neighbors) -> None:
            best = new_best(batch.stop - batch.start, k)
            _offer_members(groups.of(batch), starts, members, best)
            finish(best, found.of(batch))

        return in_batches(len(groups.rows), k, 4096, expand)
