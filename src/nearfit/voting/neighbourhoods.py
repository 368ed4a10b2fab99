"""The search that finds every site that a query's vote needs, however long the tie at the k-th distance.

A site at infinite distance cannot be compared with the query, and has no mass there. Only if no site can be compared
do they all keep theirs, so that the query gets the vote of the whole training set.
"""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from nearfit.runtime import progress
from nearfit.runtime.arrays import Bools, Floats, Ints, Matrix, RowChoice, spans
from nearfit.runtime.jit import lean_kernel
from nearfit.runtime.shards import Shards
from nearfit.search.index import ENTRIES_AT_ONCE, Index, count_rows
from nearfit.voting.sites import Sites

# Distances this close, relative to their size, are tied; so are weights that nearly add up to k.
TIE = 1e-10
# A difference this small, relative to its terms, is what rounding leaves of zero.
CANCELLED = 1e-14
# A long job starts with a small batch, which shows how long the ties are.
_LONG_JOB = 4096
_TRIAL_BATCH = 512
_MAPPED_BYTES_AT_ONCE = 16 << 20
_NO_ROWS: Ints = np.empty(0, np.int64)
_NO_WEIGHTS: Floats = np.empty(0)


class Neighbourhood(NamedTuple):
    """The nearest sites of some queries: every voter, and the next site beyond them if there is one."""

    queries: Ints  # (n_queries,): their numbers among all those asked
    distances: Floats  # (n_queries, width), ascending
    sites: Ints  # (n_queries, width)
    masses: Floats  # (n_queries, width): each site's weight, less the query's own under leave-one-out
    own: Ints  # (n_queries,): the training row that each query is; or empty, if they are new rows

    def take(self, some: RowChoice) -> "Neighbourhood":
        """The same for some of the queries."""
        own = self.own[some] if len(self.own) else self.own
        return Neighbourhood(self.queries[some], self.distances[some], self.sites[some], self.masses[some], own)

    def batches(self, size: int) -> "list[Neighbourhood]":
        """Consecutive parts of at most `size` queries."""
        if len(self.queries) <= size:
            return [self]
        return [self.take(some) for some in spans(len(self.queries), size)]


class _Asked(NamedTuple):
    """The arguments of `find` that say what the queries are."""

    X: Matrix | Shards
    rows: Ints | None
    own: bool


def require_enough_weight(total: float, k: float, *, weighted: bool) -> None:
    """Raise unless rows of this total weight make k neighbours."""
    if total >= k * (1 - TIE):
        return
    if weighted:
        raise ValueError(
            f"The sample weights add up to {total:g}, which is less than n_neighbors = {k}. Weights are counts: "
            "a row of weight 2 is two neighbours. Scale them to average 1, or lower n_neighbors."
        )
    raise ValueError(f"Expected n_neighbors <= n_samples_fit, but n_neighbors = {k}, n_samples_fit = {total:.0f}.")


@lean_kernel
def _weigh_sites(
    distances: Floats, sites: Ints, own_sites: Ints, own_weights: Floats, k: float, masses: Floats, is_complete: Bools
) -> int:
    """Turn the sites' weights into masses, and mark whether a query's sites hold its whole vote. Returns how many do.

    `own_sites` and `own_weights` are empty unless the queries are left out.
    """
    n_complete = 0
    for query in range(len(sites)):
        own_site = own_sites[query] if len(own_sites) else -1
        farthest = distances[query, -1]
        nearer_mass = 0.0  # of the sites that are clearly nearer than the last
        for place in range(sites.shape[1]):
            site = sites[query, place]
            mass = masses[query, place]
            if site == own_site:
                rest = mass - own_weights[query]
                mass = rest if rest > CANCELLED * mass else 0.0
            if distances[query, place] * (1 + TIE) < farthest:
                nearer_mass += mass
            elif farthest == np.inf and nearer_mass > 0:
                mass = 0.0
            masses[query, place] = mass
        if farthest == np.inf:
            is_complete[query] = nearer_mass > 0
        else:
            is_complete[query] = nearer_mass >= k * (1 - TIE) and masses[query, -1] > 0
        n_complete += is_complete[query]
    return n_complete


def _require_listed(near: Neighbourhood, k: int) -> None:
    """What a sparse precomputed matrix leaves out is unknown, not incomparable, so it must list k neighbours."""
    ran_out = near.distances[:, -1] == np.inf
    if not ran_out.any():
        return
    listed_mass = near.masses.sum(axis=1, where=near.distances < np.inf)
    short = near.queries[ran_out & (listed_mass < k * (1 - TIE))]
    if len(short):
        raise ValueError(f"{k} neighbors per samples are required, but query row {short[0]} has fewer.")


def _take_ascending(X: Matrix | Shards, rows: Ints) -> Matrix | Shards:
    """X[rows], without a copy where the rows are consecutive."""
    first = int(rows[0])
    stop = int(rows[-1]) + 1
    return X[first:stop] if stop - first == len(rows) else X[rows]


class NeighbourFinder:
    """Finds neighbourhoods among an index's rows. `row_weights` are positive, of shape (n_rows,), or None for ones.

    Attributes
    ----------
    site_index : the index over the distinct rows
    sites : where the rows lie, and what they weigh
    total_weight : the sum of their weights
    is_weighted : whether weights were given
    shape : (n_rows, n_sites)
    """

    def __init__(self, index: Index, row_weights: Floats | None) -> None:
        self.is_weighted = row_weights is not None
        weights = np.ones(index.n_rows) if row_weights is None else row_weights
        if weights.shape != (index.n_rows,) or not weights.min() > 0:
            raise ValueError("The sample weights do not match the training rows.")
        self.site_index, site_of = index.distinct()
        if site_of is None:
            site_of = np.arange(index.n_rows)
        self.sites = Sites(weights, site_of, np.asarray(np.bincount(site_of, weights), np.float64))
        self.total_weight = float(weights.sum())
        self.shape = index.n_rows, self.site_index.n_rows

    def weights_at(self, sites: Ints) -> Floats:
        """The weights of some sites, in a new array of the same shape."""
        n_rows, n_sites = self.shape
        weights: Floats = (
            self.sites.site_weights.take(sites) if self.is_weighted or n_sites < n_rows else np.ones(sites.shape)
        )
        return weights

    def find(
        self, X: Matrix | Shards, k: int, *, rows: Ints | None = None, own: bool = False
    ) -> Iterator[Neighbourhood]:
        """Neighbourhoods that cover the queries X, in no fixed order and in bounded memory. They serve any smaller k.

        With `rows`, the queries are just those rows of X. With `own` too, X is the training data, and each query is
        left out of its own vote.
        """
        # Sites enough for k, one beyond them, and one that shows where the tie ends.
        sites_for_k = k * self.site_index.n_rows / self.total_weight
        n_queries = count_rows(X) if rows is None else len(rows)
        usable_weight = self.total_weight - (self.sites.row_weights[rows].max() if own else 0)
        width = int(sites_for_k + 2) + own
        # Rows of a mapped file are read into memory a batch at a time.
        most_queries = _MAPPED_BYTES_AT_ONCE // X.strides[0] + 1 if isinstance(X, np.memmap) else n_queries
        require_enough_weight(usable_weight, k, weighted=self.is_weighted)
        with progress.task("Searching", n_queries) as advance:
            start = 0
            while start < n_queries:
                is_trial = start == 0 and n_queries > _LONG_JOB
                size = _TRIAL_BATCH if is_trial else max(1, min(ENTRIES_AT_ONCE // width, most_queries))
                queries = np.arange(start, min(start + size, n_queries))
                width = yield from self._find_batch(_Asked(X, rows, own), queries, k, width, advance)
                start += size

    def _find_batch(
        self, asked: _Asked, queries: Ints, k: int, usual_width: int, advance: progress.Advance
    ) -> Generator[Neighbourhood, None, int]:
        """Ask for ever more sites until each query is complete. Returns the width that most of them needed."""
        n_sites = self.site_index.n_rows
        width = min(usual_width, n_sites)
        waiting = queries
        while True:
            unfinished = []
            for some in spans(len(waiting), ENTRIES_AT_ONCE // width):
                near, incomplete = self._search(asked, waiting[some], k, width)
                if len(incomplete):
                    unfinished.append(incomplete)
                if len(near.queries):
                    yield near
                advance(len(near.queries))
            if not unfinished:
                return usual_width
            waiting = np.concatenate(unfinished)
            width = min(2 * width + 16, n_sites)
            long_ties_are_common = len(waiting) > len(queries) / 3
            if long_ties_are_common:
                usual_width = width

    def _search(self, asked: _Asked, queries: Ints, k: int, width: int) -> tuple[Neighbourhood, Ints]:
        """The neighbourhood of the queries whose vote lies within `width` sites, and the numbers of the others."""
        X, rows, own = asked
        own_rows = own_sites = _NO_ROWS
        own_weights = _NO_WEIGHTS
        if own and rows is not None:
            own_rows = rows[queries]
            own_sites = self.sites.site_of[own_rows]
            own_weights = self.sites.row_weights[own_rows]
        distances, sites = self.site_index.query(
            _take_ascending(X, queries) if rows is None else X[rows[queries]], width
        )
        masses = self.weights_at(sites)
        is_complete = np.empty(len(queries), np.bool_)
        n_complete = _weigh_sites(distances, sites, own_sites, own_weights, float(k), masses, is_complete)
        near = Neighbourhood(queries, distances, sites, masses, own_rows)
        if hasattr(X, "toarray"):
            _require_listed(near, k)
        if n_complete == len(queries):
            return near, _NO_ROWS
        if width == self.site_index.n_rows:
            # A row's own weight can be so great that rounding leaves nothing of its copies'.
            if own and not masses.any(axis=1).all():
                require_enough_weight(0.0, k, weighted=True)
            return near, _NO_ROWS
        return near.take(is_complete), queries[~is_complete]
