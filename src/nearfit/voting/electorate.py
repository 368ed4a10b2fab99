"""Who may vote and what for, and the search that gathers every voter a query needs.

Identical rows are one *site* that carries their summed weight, so a huge group of copies costs one neighbour.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nearfit.runtime import progress
from nearfit.runtime.arrays import Array, read_only, spans
from nearfit.search.index import ENTRIES_AT_ONCE, Index, count_rows

# Distances this close, relative to their size, are tied; so are weights that nearly add up to k.
TIE = 1e-10
_NOBODY = np.empty(0, np.int64)


class Targets(NamedTuple):
    """What rows vote for: row i gives amounts[i] to consecutive columns, starting at first[i]."""

    first: Array
    amounts: Array
    n_columns: int

    @classmethod
    def of_classes(cls, codes: Array, n_classes: int) -> "Targets":
        return cls(read_only(codes, np.int64), read_only(np.ones((len(codes), 1))), n_classes)

    @classmethod
    def of_numbers(cls, values: Array) -> "Targets":
        return cls(read_only(np.zeros(len(values), np.int64)), read_only(values, np.float64), values.shape[1])

    def take(self, rows: Any) -> "Targets":
        return Targets(read_only(self.first[rows]), read_only(self.amounts[rows]), self.n_columns)


class Ballots(NamedTuple):
    """Each site's weighted targets, as a compressed sparse matrix of sites by columns."""

    starts: Array
    columns: Array
    amounts: Array
    n_columns: int
    longest: int


class Roll(NamedTuple):
    """All that counting needs to know of the training rows. It holds no features."""

    row_weights: Array
    site_of: Array
    site_weights: Array

    def ballots(self, targets: Targets) -> Ballots:
        n_rows, width = targets.amounts.shape
        columns = (targets.first[:, None] + np.arange(width)).ravel()
        # Kernels do not check bounds, and these may come from a file.
        if n_rows != len(self.site_of) or columns.min() < 0 or columns.max() >= targets.n_columns:
            raise ValueError("The targets do not match the training rows.")
        amounts, starts = (targets.amounts * self.row_weights[:, None]).ravel(), np.arange(n_rows + 1) * width
        if len(self.site_weights) < n_rows:
            shape = len(self.site_weights), targets.n_columns
            summed = sparse.csr_array((amounts, (np.repeat(self.site_of, width), columns)), shape)
            starts, columns, amounts = summed.indptr.astype(np.int64), summed.indices.astype(np.int64), summed.data
        return Ballots(starts, columns, amounts, targets.n_columns, int(np.diff(starts).max()))


class Neighbourhood(NamedTuple):
    """The nearest sites of some queries: every voter, and the next site beyond them if there is one."""

    queries: Array
    distances: Array
    sites: Array
    masses: Array  # each site's weight, less the query's own under leave-one-out
    own: Array  # the training row that each query is, or empty

    def of(self, some: Any) -> "Neighbourhood":
        own = self.own[some] if len(self.own) else self.own
        return Neighbourhood(self.queries[some], self.distances[some], self.sites[some], self.masses[some], own)

    def batches(self, size: int) -> "list[Neighbourhood]":
        return [self.of(some) for some in spans(len(self.queries), size)]

    def n_voters(self, k: float) -> Array:
        """How many of each query's sites vote, counting to the end of the tie at the k-th."""
        last = np.minimum((self.masses.cumsum(axis=1) < k * (1 - TIE)).sum(axis=1), self.sites.shape[1] - 1)
        edge = self.distances[np.arange(len(last)), last, None]
        counts: Array = (self.distances <= edge * (1 + TIE)).sum(axis=1)
        return counts


def require_enough_weight(total: float, k: float, *, weighted: bool) -> None:
    if total >= k * (1 - TIE):
        return
    if weighted:
        raise ValueError(
            f"The sample weights add up to {total:g}, which is less than n_neighbors = {k}. Weights are counts: "
            "a row of weight 2 is two neighbours. Scale them to average 1, or lower n_neighbors."
        )
    raise ValueError(f"Expected n_neighbors <= n_samples_fit, but n_neighbors = {k}, n_samples_fit = {total:.0f}.")


class Electorate:
    def __init__(self, index: Index, row_weights: Array | None) -> None:
        self.sites, site_of = index.distinct()
        self._weighted = row_weights is not None
        weights = np.ones(index.n_rows) if row_weights is None else row_weights
        if weights.shape != (index.n_rows,) or not weights.min() > 0:
            raise ValueError("The sample weights do not match the training rows.")
        site_of = np.arange(index.n_rows) if site_of is None else site_of
        self.roll = Roll(weights, site_of, np.bincount(site_of, weights))
        self._total, self._plain = float(weights.sum()), not self._weighted and self.sites.n_rows == index.n_rows

    def gather(self, X: Any, k: int, *, own: Array | None = None) -> Iterator[Neighbourhood]:
        """Neighbourhoods that cover the queries, in no fixed order and in bounded memory.

        With `own`, the queries are those rows of the training data X, and each is left out of its own vote.
        """
        withheld = 0 if own is None else self.roll.row_weights[own].max()
        require_enough_weight(self._total - withheld, k, weighted=self._weighted)
        n_sites, n_queries = self.sites.n_rows, count_rows(X) if own is None else len(own)
        width = int(k * n_sites / self._total + 2 + (own is not None))
        with progress.task("Searching", n_queries) as advance:
            start = 0
            while start < n_queries:
                # A small first batch shows how long the ties are, and later ones allow for that.
                size = 512 if start == 0 and n_queries > 4096 else max(1, ENTRIES_AT_ONCE // width)
                waiting = np.arange(start, min(start + size, n_queries))
                asked, start, n_asked = min(width, n_sites), start + size, len(waiting)
                while len(waiting):
                    unfinished = []
                    for batch in spans(len(waiting), ENTRIES_AT_ONCE // asked):
                        found = self._search(X, waiting[batch], asked, own)
                        whole = self._complete(found, k) if asked < n_sites else np.ones(len(found.queries), bool)
                        unfinished.append(found.queries[~whole])
                        if whole.any():
                            yield found if whole.all() else found.of(whole)
                        advance(int(whole.sum()))
                    waiting, asked = np.concatenate(unfinished), min(2 * asked + 16, n_sites)
                    width = asked if len(waiting) > n_asked / 3 else width

    def _search(self, X: Any, queries: Array, width: int, own: Array | None) -> Neighbourhood:
        rows = queries if own is None else own[queries]
        run = own is None and rows[-1] - rows[0] == len(rows) - 1
        found = self.sites.query(X[rows[0] : rows[-1] + 1] if run else X[rows], width)
        masses = np.ones(found.rows.shape) if self._plain else self.roll.site_weights[found.rows]
        if own is not None:
            at_home = np.nonzero(found.rows == self.roll.site_of[rows, None])
            left = masses[at_home] - self.roll.row_weights[rows[at_home[0]]]
            masses[at_home] = np.where(left > 1e-14 * masses[at_home], left, 0.0)
        if found.distances[:, -1].max() == np.inf:  # Absent from a sparse precomputed matrix.
            masses[found.distances == np.inf] = 0
        return Neighbourhood(queries, found.distances, found.rows, masses, _NOBODY if own is None else rows)

    @staticmethod
    def _complete(found: Neighbourhood, k: int) -> Array:
        """Whether the sites that are clearly nearer than the last hold the whole vote."""
        distances, masses = found.distances, found.masses
        nearer = distances * (1 + TIE) < distances[:, -1:]
        enough = np.einsum("ij,ij->i", masses, nearer) >= k * (1 - TIE)
        complete: Array = (enough & (masses[:, -1] > 0)) | (distances[:, -1] == np.inf)
        return complete
