"""Ridge regression on each query's weighted neighbours."""

from collections.abc import Sequence

import numpy as np

from nearfit.runtime.arrays import Array, Floats, Ints, spans
from nearfit.voting.local_ridge import LocalProblems, solve_local
from nearfit.voting.neighbourhoods import Neighbourhood
from nearfit.voting.sites import Sites, Targets
from nearfit.voting.vote import VoteCounter, Weighting

_CELLS_AT_ONCE = 1 << 19


class LocalRidge:
    """Local fits to the (n_rows, n_features) training rows X and their (n_rows, n_outputs) values."""

    def __init__(self, sites: Sites, X: Array, values: Floats) -> None:
        # A vote in which each site votes for itself gives the weights, ties and kernels included.
        self.counter = VoteCounter(sites, Targets.of_classes(sites.site_of, len(sites.site_weights)))
        self.n_outputs = values.shape[1]
        self._sites = sites
        self._X = X
        self._values = values
        _, self._first_rows = np.unique(sites.site_of, return_index=True)
        sums = [np.bincount(sites.site_of, sites.row_weights * output) for output in values.T]
        self._site_sums = np.column_stack(sums)
        self._site_means = self._site_sums / sites.site_weights[:, None]

    def predict(
        self, queries: Array, near: Neighbourhood, k: int, weighting: Weighting, alphas: Sequence[float]
    ) -> Floats:
        """(n_queries, n_alphas, n_outputs) predictions at the (n_queries, n_features) rows that `near` surrounds."""
        votes = self.counter.count(near, [k], weighting)
        n_queries, n_slots = votes.columns.shape
        n_features = self._X.shape[1]
        # A neighbourhood found for a larger k has many slots that nobody uses.
        if n_slots > 2 * k:
            n_slots = int(np.flatnonzero(votes.shares[:, 0].any(axis=0))[-1]) + 1
        predictions = np.empty((n_queries, len(alphas), self.n_outputs))
        for some in spans(n_queries, _CELLS_AT_ONCE // (n_slots * n_features)):
            sites = votes.columns[some, :n_slots]
            problems = LocalProblems(
                queries=np.array(queries[some], np.float64, order="C"),
                rows=self._rows_at(sites),
                values=self._values_at(sites, near.own[some]),
                shares=np.ascontiguousarray(votes.shares[some, 0, :n_slots]),
                ks=np.ascontiguousarray(votes.ks[some, 0]),
            )
            predictions[some] = solve_local(problems, alphas, k)
        return predictions

    def _rows_at(self, sites: Ints) -> Array:
        """The (n_queries, n_slots, n_features) features of the sites."""
        rows = self._first_rows.take(sites)
        # `take` is the faster, but would first copy all of an array in any other order.
        return self._X.take(rows, axis=0) if self._X.flags.c_contiguous else self._X[rows]

    def _values_at(self, sites: Ints, own: Ints) -> Floats:
        """The (n_queries, n_slots, n_outputs) mean values on the sites, less each query's `own` row if it has one."""
        values: Floats = self._site_means.take(sites, axis=0)
        if not len(own):
            return values
        queries, slots = np.nonzero(sites == self._sites.site_of[own, None])
        own_sites = sites[queries, slots]
        own_weights = self._sites.row_weights[own[queries], None]
        other_sums = self._site_sums[own_sites] - own_weights * self._values[own[queries]]
        other_weights = self._sites.site_weights[own_sites, None] - own_weights
        values[queries, slots] = other_sums / np.where(other_weights > 0, other_weights, 1)
        return values
