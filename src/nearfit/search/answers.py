"""What a search asks for, and the sharing out of its queries among threads."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from nearfit.runtime import progress
from nearfit.runtime.arrays import Array, Floats, Ints, divide_up, round_up, spans, unshared
from nearfit.runtime.threads import serial_map, thread_count, thread_map
from nearfit.search.best import NO_CUTOFFS, PAIR, Request, nearest_request
from nearfit.search.neighbors import Neighbors, merge

# Answers the queries with some numbers.
BatchSearch = Callable[[Ints, Request], object]

# Neighbours held at once by one thread, which bounds its scratch memory.
_BATCH_ENTRIES = 1 << 17
# A batch has room for this many pairs at first. Memory that is never written costs nothing.
_USUAL_PAIRS = 1 << 20


def _even_batches(n_queries: int, most: int, n_threads: int) -> list[slice]:
    """Batches of about one size, as many for each thread."""
    n_batches = round_up(max(1, divide_up(n_queries, most)), n_threads)
    return spans(n_queries, divide_up(n_queries, n_batches))


class Answers:
    """Either the k nearest rows to each query or, if k is 0, all those nearer than its cutoff.

    Attributes
    ----------
    cutoffs : ndarray of shape (n_queries,), or empty
    found : Neighbors of shape (n_queries, k)
    pairs : list of ndarray of PAIR
        The rows that are nearer than the cutoffs, in no order.
    """

    def __init__(self, n_queries: int, k: int, cutoffs: Floats = NO_CUTOFFS) -> None:
        self.n_queries = n_queries
        self.k = k
        self.cutoffs = cutoffs
        self.found = Neighbors.empty(n_queries, k)
        self.pairs: list[Array] = []
        self._room_for_pairs = _USUAL_PAIRS

    @classmethod
    def within(cls, radii: Floats) -> Self:
        """Ask for the rows at a finite distance of at most each of the (n_queries,) radii."""
        with np.errstate(over="ignore"):
            return cls(len(radii), 0, np.where(radii >= 0, np.nextafter(radii, np.inf), 0.0))

    def among(self, n_rows: int, queries: slice = slice(None)) -> Self:
        """The same question for some of the queries, to be put to this many rows."""
        return type(self)(len(range(self.n_queries)[queries]), min(self.k, n_rows), self.cutoffs[queries])

    def merge(self, parts: Sequence[Self]) -> None:
        """Take the answers to the same queries from among different rows."""
        self.found = merge([part.found for part in parts], self.k)
        self.pairs = [pairs for part in parts for pairs in part.pairs]

    def put(self, queries: Ints, part: Self) -> None:
        """Take the answers for the queries with these numbers."""
        self.found.put(queries, part.found)
        for pairs in part.pairs:
            renumbered = pairs.copy()
            renumbered["query"] = queries[pairs["query"]]
            self.pairs.append(renumbered)

    def renumber(self, numbers_of: Callable[[Ints], Ints]) -> None:
        """Give the rows that were found other numbers, in the same order."""
        self.found = self.found._replace(rows=numbers_of(self.found.rows))
        for pairs in self.pairs:
            pairs["row"] = numbers_of(pairs["row"])

    def run(self, asked: Ints, search: BatchSearch) -> None:
        """Search for one batch on this thread. If its pairs overflow, the count shows what room a second try needs."""
        if self.k:
            search(asked, nearest_request(self.found))
            return
        while True:
            request = Request(self.found, self.cutoffs, np.empty(self._room_for_pairs, PAIR), unshared(1, 0, np.int64))
            search(asked, request)
            n_pairs = int(request.n_pairs[0])
            self._room_for_pairs = max(self._room_for_pairs, 2 * n_pairs)
            if n_pairs <= len(request.pairs):
                self.pairs.append(request.pairs[:n_pairs].copy())
                return

    def in_batches(self, most: int, search: BatchSearch, *, order: Ints | None = None, threaded: bool = True) -> None:
        """Search for batches of at most `most` queries, which are consecutive in the given order."""
        if self.n_queries == 1:
            self.run(np.zeros(1, np.int64), search)
            return
        most = max(1, min(most, _BATCH_ENTRIES // max(1, self.k)))
        with progress.task("Searching", self.n_queries) as advance:

            def run(batch: slice) -> None:
                self.run(np.arange(batch.start, batch.stop) if order is None else order[batch], search)
                advance(batch.stop - batch.start)

            if threaded:
                thread_map(run, _even_batches(self.n_queries, most, thread_count()))
            else:
                serial_map(run, _even_batches(self.n_queries, most, 1))
