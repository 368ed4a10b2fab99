"""What a search within a radius returns: lists of unequal length, end to end."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from nearfit.runtime.arrays import Array, Floats, Ints
from nearfit.runtime.jit import kernel
from nearfit.runtime.threads import stop_if_cancelled, thread_map
from nearfit.search.best import Best, scratch_best, trim

_PAIRS_PER_TASK = 1 << 18
_NO_ROWS = np.empty(0, np.int64)


class Matches(NamedTuple):
    """Query i has the rows at places starts[i]:starts[i + 1]."""

    starts: Ints  # (n_queries + 1,)
    distances: Floats  # (n_pairs,)
    rows: Ints  # (n_pairs,)

    @classmethod
    def of(cls, parts: list[Array], n_queries: int, own: Ints | None, *, by_distance: bool) -> Self:
        """Sort arrays of PAIR by query, and then by (distance, row) or by row. Each query's `own` row is left out.

        The list is emptied as it is read, so that the pairs are never held twice.
        """
        own = _NO_ROWS if own is None else np.array(own, np.int64)
        counts = np.zeros(n_queries, np.int64)
        for pairs in parts:
            _count(pairs, own, counts)
        starts = np.append(0, counts.cumsum())
        matches = cls(starts, np.empty(starts[-1]), np.empty(starts[-1], np.int64))
        next_places = starts.copy()
        while parts:
            stop_if_cancelled()
            _deal(parts.pop(), own, next_places, matches)

        def sort(queries: slice) -> None:
            longest = int(counts[queries].max())
            _sort(matches, queries.start, queries.stop, by_distance, scratch_best(max(1, longest)))

        thread_map(sort, matches.runs(_PAIRS_PER_TASK))
        return matches

    def runs(self, n_pairs: int) -> list[slice]:
        """Consecutive queries in runs that each have about this many pairs."""
        firsts = np.searchsorted(self.starts, np.arange(n_pairs, self.starts[-1], n_pairs))
        edges = np.unique([0, *firsts, len(self.starts) - 1]).tolist()
        return [slice(first, end) for first, end in pairwise(edges)]

    def split(self, values: Array) -> Array:
        """An object array of shape (n_queries,), with each query's part of some (n_pairs,) values."""
        edges = self.starts.tolist()
        return np.fromiter(map(values.__getitem__, map(slice, edges, edges[1:])), object, len(edges) - 1)


@kernel
def _count(pairs: Array, own: Ints, counts: Ints) -> None:
    for pair in pairs:
        if not (len(own) and pair["row"] == own[pair["query"]]):
            counts[pair["query"]] += 1


@kernel
def _deal(pairs: Array, own: Ints, next_places: Ints, matches: Matches) -> None:
    for pair in pairs:
        if not (len(own) and pair["row"] == own[pair["query"]]):
            place = next_places[pair["query"]]
            matches.distances[place] = pair["distance"]
            matches.rows[place] = pair["row"]
            next_places[pair["query"]] = place + 1


@kernel
def _sort(matches: Matches, first_query: int, end_query: int, by_distance: bool, sorter: Best) -> None:
    """To sort by row, the sorter is given each row as its distance, and each place in the list as its row."""
    unsorted = np.empty(sorter.k)
    for query in range(first_query, end_query):
        start = matches.starts[query]
        count = matches.starts[query + 1] - start
        for place in range(count):
            unsorted[place] = matches.distances[start + place]
            row = matches.rows[start + place]
            sorter.distances[0, place] = unsorted[place] if by_distance else row
            sorter.rows[0, place] = row if by_distance else place
        sorter.counts[0] = count
        trim(sorter, 0)
        for place in range(count):
            key = sorter.distances[0, place]
            payload = sorter.rows[0, place]
            matches.distances[start + place] = key if by_distance else unsorted[payload]
            matches.rows[start + place] = payload if by_distance else np.int64(key)
