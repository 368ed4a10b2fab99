"""Filling each gap with the vote of the nearest rows that have a value in its column.

One search among all the rows serves most of a query's gaps. The rest are searched for among just their donors.
"""

from collections.abc import Iterator

import numpy as np

from nearfit.runtime.arrays import Bools, Floats, Ints, spans
from nearfit.runtime.threads import stop_if_cancelled
from nearfit.search.index import ENTRIES_AT_ONCE, Index
from nearfit.search.metrics import Metric
from nearfit.search.neighbors import Neighbors
from nearfit.voting.neighbourhoods import TIE, NeighbourFinder, Neighbourhood
from nearfit.voting.sites import Sites, Targets
from nearfit.voting.vote import VoteCounter, Weighting

# The one search asks for this many times the rows that hold k donors on average, and a few more.
_MARGIN = 2
_EXTRA_ROWS = 6
# It does not allow for columns that are emptier than this.
_LEAST_SHARE_FILLED = 0.2
_NO_ROWS: Ints = np.empty(0, np.int64)


def _complete(found: Neighbors, queries: Ints, is_donor: Bools, k: int) -> Neighbourhood:
    """The neighbourhoods of those queries whose lists hold k donors and all that tie with them."""
    distances, rows = found.of(queries)
    can_vote = is_donor[rows] & (distances < np.inf)
    has_every_row = rows.shape[1] == len(is_donor)
    is_before_the_last = distances * (1 + TIE) < distances[:, -1:]
    is_complete = (can_vote & (is_before_the_last | has_every_row)).sum(axis=1) >= k
    return Neighbourhood(queries, distances, rows, can_vote.astype(np.float64), _NO_ROWS).take(is_complete)


class Donors:
    """Training rows of shape (n_rows, width), with NaN in their gaps, and their index."""

    def __init__(self, X: Floats, metric: Metric) -> None:
        self._X = X
        self._metric = metric
        self._index: Index = metric.index(X)
        self._is_filled = np.ascontiguousarray(~np.isnan(X).T)  # (width, n_rows)
        self._counts = self._is_filled.sum(axis=1)
        self._sites = Sites.of_single_rows(len(X))

    def _votes(
        self, queries: Floats, found: Neighbors, receivers: Ints, column: int, k: int
    ) -> Iterator[tuple[VoteCounter, Neighbourhood]]:
        """Neighbourhoods that cover the queries with a gap in one column, and what counts each."""
        is_donor = self._is_filled[column]
        values = np.where(is_donor, self._X[:, column], 0)[:, None]
        near = _complete(found, receivers, is_donor, k)
        if len(near.queries):
            yield VoteCounter(self._sites, Targets.of_numbers(values)), near
        if len(near.queries) < len(receivers):
            rest = np.setdiff1d(receivers, near.queries)
            finder = NeighbourFinder(self._metric.index(self._X[is_donor]), None)
            counter = VoteCounter(finder.sites, Targets.of_numbers(values[is_donor]))
            for near in finder.find(queries, k, rows=rest):
                yield counter, near._replace(queries=rest[near.queries])

    def fill(self, X: Floats, k: int, weighting: Weighting) -> None:
        """Fill the gaps of X in place, in every column that has a donor."""
        is_wanted = np.isnan(X) & (self._counts > 0)
        incomplete = np.flatnonzero(is_wanted.any(axis=1))
        n_rows = len(self._X)
        least_filled = max(_LEAST_SHARE_FILLED * n_rows, self._counts[is_wanted.any(axis=0)].min(initial=n_rows))
        width = min(n_rows, int(_MARGIN * k * n_rows / least_filled) + _EXTRA_ROWS)
        for batch in spans(len(incomplete), ENTRIES_AT_ONCE // width):
            rows = incomplete[batch]
            queries = X[rows]
            found = self._index.query(queries, width)
            for column in np.flatnonzero(is_wanted[rows].any(axis=0)).tolist():
                stop_if_cancelled()
                own_k = min(k, int(self._counts[column]))
                for counter, near in self._votes(
                    queries, found, np.flatnonzero(is_wanted[rows, column]), column, own_k
                ):
                    X[rows[near.queries], column] = counter.count(near, [own_k], weighting).shares[:, 0, 0]
