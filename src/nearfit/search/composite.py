"""Indexes that copy no rows: several others end to end, or a part of another."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nearfit.runtime.arrays import Ints, spans
from nearfit.search.answers import Answers
from nearfit.search.index import ENTRIES_AT_ONCE, MAX_ROWS, Index, Searchable
from nearfit.search.neighbors import Neighbors

# A part of an index is first searched for this many times the neighbours that it needs on average, and a few more.
_MARGIN = 1.25
_EXTRA_NEIGHBOURS = 4
_GROWTH = 3


class JoinedIndex(Index):
    """The rows of some indexes, numbered on from one to the next. It has no `data` of its own.

    Attributes
    ----------
    starts : ndarray of shape (n_parts + 1,)
        The number of each part's first row.
    """

    def __init__(self, parts: Sequence[Index]) -> None:
        super().__init__(())
        self._parts = parts
        self.starts = np.cumsum([0, *(part.n_rows for part in parts)])
        self.n_rows = int(self.starts[-1])
        if self.n_rows > MAX_ROWS:
            raise ValueError(f"An index holds at most {MAX_ROWS:,} rows, not {self.n_rows:,}.")

    def fill(self, X: Searchable, answers: Answers) -> None:
        """Ask every part."""
        of_parts = [answers.among(part.n_rows) for part in self._parts]
        for part, start, own in zip(self._parts, self.starts, of_parts, strict=False):
            part.fill(X, own)
            own.renumber(partial(np.add, start))
        answers.merge(of_parts)


class SubsetIndex(Index):
    """Some distinct rows of another index, numbered by their places in `rows`. It has no `data` of its own."""

    def __init__(self, whole: Index, rows: Ints) -> None:
        super().__init__(())
        self.n_rows = len(rows)
        self._whole = whole
        self._place_of = np.full(whole.n_rows, -1)
        self._place_of[rows] = np.arange(len(rows))

    def fill(self, X: Searchable, answers: Answers) -> None:
        """Search the whole, and leave out the other rows. A query that is left with too few asks for more."""
        if not answers.k:
            self._whole.fill(X, answers)
            answers.renumber(self._place_of.take)
            answers.pairs = [pairs[pairs["row"] >= 0] for pairs in answers.pairs]
            return
        k = answers.k
        width = int(_MARGIN * k * self._whole.n_rows / self.n_rows) + _EXTRA_NEIGHBOURS
        waiting = np.arange(answers.n_queries)
        while len(waiting):
            width = min(width, self._whole.n_rows)
            unfinished = []
            for some in spans(len(waiting), ENTRIES_AT_ONCE // width):
                queries = waiting[some]
                distances, rows = self._whole.query(X[queries], width)
                places = self._place_of[rows]
                counts = (places >= 0).cumsum(axis=1)
                has_enough = counts[:, -1] >= k
                is_taken = (places >= 0) & (counts <= k) & has_enough[:, None]
                found = Neighbors(distances[is_taken].reshape(-1, k), places[is_taken].reshape(-1, k))
                answers.found.put(queries[has_enough], found)
                unfinished.append(queries[~has_enough])
            waiting = np.concatenate(unfinished)
            width *= _GROWTH
