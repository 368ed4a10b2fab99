"""An index made of other indexes, each on the Dask worker that holds its rows."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nearfit.runtime.arrays import Array, Floats, Ints, Matrix, spans
from nearfit.runtime.shards import Delayed, Shards, remote
from nearfit.search.answers import Answers
from nearfit.search.index import Index, count_rows

_QUERIES_PER_TASK = 8192
_MERGED_AT_ONCE = 16


def _query_shard(k: int, cutoffs: Floats, index: Index, row_numbers: Ints, queries: Matrix) -> Answers:
    answers = Answers(count_rows(queries), min(k, index.n_rows), cutoffs)
    index.fill(queries, answers)
    answers.renumber(row_numbers.take)
    return answers


def _merge(k: int, *parts: Answers) -> Answers:
    merged = Answers(parts[0].n_queries, k)
    merged.merge(parts)
    return merged


def _delayed_numbers(rows: Ints) -> Delayed:
    """Most shards hold a run of rows, which a range describes without sending it."""
    is_run = rows[-1] - rows[0] == len(rows) - 1
    return remote(np.arange, rows[0], rows[-1] + 1) if is_run else remote(np.array, rows)


def _delayed_batches(X: Matrix | Shards) -> Iterator[tuple[Ints, Delayed]]:
    """The numbers of some queries, and those queries."""
    import dask

    for batch in spans(count_rows(X), _QUERIES_PER_TASK):
        if isinstance(X, Shards):
            for places, queries in X[batch].pieces():
                yield batch.start + places, queries
        else:
            yield np.arange(batch.start, batch.stop), dask.delayed(X[batch], pure=False)


class ShardedIndex(Index):
    """Queries go to every shard, and the lists merge by (distance, row), so ties fall as they would locally."""

    def __init__(self, X: Shards, build: Callable[[Array], Index]) -> None:
        import dask

        super().__init__(X)
        pieces = X.pieces()
        self._indexes = dask.persist(*(remote(build, block) for _, block in pieces))
        self._row_numbers = dask.persist(*(_delayed_numbers(rows) for rows, _ in pieces))
        dask.compute(*(remote(bool, index) for index in self._indexes))  # Bad rows fail here, at fit.

    def _delayed_answer(self, queries: Delayed, k: int, cutoffs: Floats) -> Delayed:
        shards = zip(self._indexes, self._row_numbers, strict=True)
        search = partial(_query_shard, k, cutoffs)
        lists = [remote(search, index, row_numbers, queries) for index, row_numbers in shards]
        while len(lists) > 1:
            lists = [remote(partial(_merge, k), *lists[some]) for some in spans(len(lists), _MERGED_AT_ONCE)]
        return lists[0]

    def fill(self, X: Matrix | Shards, answers: Answers) -> None:
        """Ask every shard."""
        import dask

        batches = list(_delayed_batches(X))
        delayed = [
            self._delayed_answer(queries, answers.k, answers.cutoffs if answers.k else answers.cutoffs[numbers])
            for numbers, queries in batches
        ]
        for (numbers, _), part in zip(batches, dask.compute(*delayed), strict=True):
            answers.put(numbers, part)
