"""Search each distinct row once, so that a million copies of ten rows cost no more than ten rows."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, Ints, divide_up, read_only, runs
from nearfit.runtime.jit import kernel
from nearfit.search.answers import Answers
from nearfit.search.best import Best, Request, finish, new_best, offer
from nearfit.search.index import Index, count_rows
from nearfit.search.neighbors import Neighbors

_SAMPLE_ROWS = 1024
_SAMPLE_COLUMNS = 256
# Smaller groups of copies, and fewer queries, do not slow a search enough to repay finding the groups.
_HARMFUL_COPIES = 8
_FEW_QUERIES = 8
_QUERIES_PER_BATCH = 4096
# The hash's multipliers. Each column's is odd, and differs from the others'.
_FIRST_MULTIPLIER = 0x1E3779B97F4A7C15
_MULTIPLIER_STEP = 0x3C6EF372FE94F82
_FINAL_MULTIPLIER = 0x3F58476D1CE4E5B9


def has_many_copies(X: Array) -> bool:
    """Whether a sample suggests that the typical row of X, of shape (n_rows, width), has many copies."""
    if len(X) < 2 * _SAMPLE_ROWS:
        return False
    # A random sample, because evenly spaced rows miss copies that are stored side by side.
    rows = np.unique(np.random.default_rng(0).integers(len(X), size=_SAMPLE_ROWS))
    column_step = divide_up(X.shape[1], _SAMPLE_COLUMNS)
    sample = np.ascontiguousarray(X[rows, ::column_step] + 0)  # which turns -0.0 into 0.0
    as_bytes = sample.view(f"V{sample.strides[0]}").ravel().tolist()
    n_repeats = len(rows) - len(set(as_bytes))
    # If each row has c copies, about c times this many pairs in the sample are equal.
    repeats_per_copy = len(rows) ** 2 / (2 * len(X))
    harmful_repeats = _HARMFUL_COPIES * max(1, repeats_per_copy)
    return n_repeats >= min(len(rows) / 2, harmful_repeats)


@kernel
def _number_rows(words: Ints, first_rows: Ints, group_of: Ints) -> None:
    """Compare rows bit for bit. `first_rows` is an open-addressing hash table, full of -1, of 2^n entries."""
    width = words.shape[1]
    n_groups = 0
    for row in range(len(words)):
        mixed = 0
        for column in range(width):
            word = words[row, column]
            mixed += (word ^ (word >> 29)) * (_FIRST_MULTIPLIER + column * column * _MULTIPLIER_STEP)
        place = ((mixed ^ (mixed >> 32)) * _FINAL_MULTIPLIER) >> 24
        while True:
            place &= len(first_rows) - 1
            first_row = first_rows[place]
            if first_row < 0:
                first_rows[place] = row
                group_of[row] = n_groups
                n_groups += 1
                break
            differing_bits = 0
            for column in range(width):
                differing_bits |= words[first_row, column] ^ words[row, column]
            if not differing_bits:
                group_of[row] = group_of[first_row]
                break
            place += 1


def number_distinct(X: Array) -> Ints:
    """For each row, the number of its group of identical rows, in order of first appearance."""
    if X.dtype == object:
        numbers: dict[object, int] = {}
        return np.fromiter((numbers.setdefault(item, len(numbers)) for item in X), np.int64, len(X))
    sample = X[:: len(X) // _SAMPLE_ROWS + 1]
    if np.signbit(sample[sample == 0]).any():
        X = X + 0  # which turns -0.0 into 0.0
    row_bytes = X.shape[1] * X.itemsize
    word_bytes = next(size for size in (8, 4, 2, 1) if row_bytes % size == 0)
    first_rows = np.full(2 << len(X).bit_length(), -1, np.int32)
    group_of = np.empty(len(X), np.int64)
    _number_rows(read_only(X).view(f"i{word_bytes}"), first_rows, group_of)
    return group_of


class _Members(NamedTuple):
    """Group g holds rows[starts[g]:starts[g + 1]], in ascending order."""

    starts: Ints  # (n_groups + 1,)
    rows: Ints  # (n_rows,)


@kernel
def _list_members(group_of: Ints, next_places: Ints, rows: Ints) -> None:
    for row, group in enumerate(group_of):
        rows[next_places[group]] = row
        next_places[group] += 1


@kernel
def _offer_members(nearest_groups: Neighbors, members: _Members, best: Best) -> None:
    """Offer the first k rows of each group, until there are k and the ties with the last."""
    for slot, query in enumerate(best.asked):
        n_offered = 0
        for place in range(nearest_groups.rows.shape[1]):
            group = nearest_groups.rows[query, place]
            distance = nearest_groups.distances[query, place]
            if n_offered >= best.k and distance > nearest_groups.distances[query, place - 1]:
                break
            start = members.starts[group]
            for member in range(start, min(members.starts[group + 1], start + best.k)):
                offer(best, slot, distance, members.rows[member])
                n_offered += 1


class DistinctIndex(Index):
    """Groups are numbered by their first rows, so the k nearest rows always lie in the k nearest groups.

    `whole` indexes every row, and serves the first few queries. `build` makes an index of the same kind.
    """

    def __init__(self, whole: Index, build: Callable[[Array], Index]) -> None:
        super().__init__(whole.data)
        self._whole = whole
        self._build = build
        self._n_past_queries = 0

    @cached_property
    def group_of(self) -> Ints:
        """Each row's group, of shape (n_rows,)."""
        return number_distinct(self.data)

    @cached_property
    def _members(self) -> _Members:
        starts = np.append(0, np.bincount(self.group_of).cumsum())
        rows = np.empty(self.n_rows, np.int64)
        _list_members(self.group_of, starts.copy(), rows)
        return _Members(starts, rows)

    @cached_property
    def groups(self) -> Index:
        """The index over one row from each group."""
        first_rows = self._members.rows[self._members.starts[:-1]]
        return self._build(self.data[first_rows])

    def distinct(self) -> tuple[Index, Ints | None]:
        """The index over the groups, and each row's group."""
        return self.groups, self.group_of

    def route(self, X: Array, k: int) -> str:
        """The route among the groups, or among all the rows if the queries are few."""
        if count_rows(X) < _FEW_QUERIES:
            return self._whole.route(X, k)
        return f"distinct {self.groups.route(X, min(k, self.groups.n_rows))}"

    def fill(self, X: Array, answers: Answers) -> None:
        """Search among the groups, and list their rows."""
        self._n_past_queries += count_rows(X)
        if self._n_past_queries < _FEW_QUERIES:
            self._whole.fill(X, answers)
        elif answers.k:
            answers.found = self._nearest(X, answers.k)
        else:
            self.groups.fill(X, answers)
            answers.pairs = [self._expand_pairs(pairs) for pairs in answers.pairs]

    def _expand_pairs(self, pairs: Array) -> Array:
        """From a pair for each group to a pair for each of its rows."""
        starts = self._members.starts[pairs["row"]]
        sizes = self._members.starts[pairs["row"] + 1] - starts
        expanded = np.repeat(pairs, sizes)
        expanded["row"] = self._members.rows[runs(starts, sizes)]
        return expanded

    def _nearest(self, X: Array, k: int) -> Neighbors:
        # Most queries need far fewer than k groups. Those that may need more ask again.
        surely_enough = min(k, self.groups.n_rows)
        likely_enough = 2 + 2 * k * self.groups.n_rows // self.n_rows
        if likely_enough >= surely_enough:
            return self._expand(self.groups.query(X, surely_enough), k)
        nearest_groups = self.groups.query(X, likely_enough)
        found = self._expand(nearest_groups, k)
        # The last group may tie with others that were not returned, so only nearer ones count.
        is_nearer = nearest_groups.distances < nearest_groups.distances[:, -1:]
        sizes = self._members.starts[nearest_groups.rows + 1] - self._members.starts[nearest_groups.rows]
        unsure = np.flatnonzero(sizes.sum(axis=1, where=is_nearer) < k)
        if len(unsure):
            found.put(unsure, self._expand(self.groups.query(X[unsure], surely_enough), k))
        return found

    def _expand(self, nearest_groups: Neighbors, k: int) -> Neighbors:
        """The k nearest rows in these groups."""
        members = self._members

        def answer(asked: Ints, request: Request) -> None:
            best = new_best(asked, request)
            _offer_members(nearest_groups, members, best)
            finish(best, request.found)

        answers = Answers(len(nearest_groups.rows), k)
        answers.in_batches(_QUERIES_PER_BATCH, answer)
        return answers.found
