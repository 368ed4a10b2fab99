"""An index made of other indexes, each on the Dask worker that holds its rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nearfit.runtime.arrays import Array, spans
from nearfit.runtime.shards import Shards, remote
from nearfit.search.index import Index, Neighbors, count_rows, merge

_QUERIES_PER_TASK = 8192
_MERGED_AT_ONCE = 16


def _ask(k: int, index: Index, rows: Array, queries: Any) -> Neighbors:
    found = index.query(queries, min(k, index.n_rows))
    return Neighbors(found.distances, rows[found.rows])


def _merge(k: int, *parts: Neighbors) -> Neighbors:
    return merge(parts, k)


class ShardedIndex(Index):
    """Queries go to every shard, and the lists merge by (distance, row), so ties fall as they would locally."""

    def __init__(self, X: Shards, build: Callable[[Any], Index]) -> None:
        import dask

        super().__init__(X)
        pieces = X.pieces()
        self._indexes = dask.persist(*(remote(build, block) for _, block in pieces))
        # Most shards hold a run of rows, which a range describes without sending it.
        self._rows = dask.persist(*(
            remote(np.arange, rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else remote(np.array, rows)
            for rows, _ in pieces
        ))  # fmt: skip
        dask.compute(*(remote(bool, index) for index in self._indexes))  # Bad rows fail here, at fit.

    def _search(self, X: Any, k: int) -> Neighbors:
        import dask

        found, answers = Neighbors.empty(count_rows(X), k), []
        for batch in spans(count_rows(X), _QUERIES_PER_TASK):
            pieces = X[batch].pieces() if isinstance(X, Shards) else [(slice(None), dask.delayed(X[batch], pure=False))]
            for places, queries in pieces:
                lists = [
                    remote(partial(_ask, k), *shard, queries) for shard in zip(self._indexes, self._rows, strict=True)
                ]
                while len(lists) > 1:
                    lists = [remote(partial(_merge, k), *lists[some]) for some in spans(len(lists), _MERGED_AT_ONCE)]
                answers.append((np.arange(batch.start, batch.stop)[places], lists[0]))
        places, delayed = zip(*answers, strict=True)
        for own, answer in zip(places, dask.compute(*delayed), strict=True):
            found.distances[own], found.rows[own] = answer
        return found
