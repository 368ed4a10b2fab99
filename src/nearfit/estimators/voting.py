"""What the neighbour classifiers and regressors share: storing targets, and finding each query's voters."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils._param_validation import Interval, StrOptions

from nearfit.estimators.base import fitting
from nearfit.estimators.search_base import SEARCH_CONSTRAINTS, SearchEstimator
from nearfit.estimators.targets import row_weights
from nearfit.runtime.arrays import Array, Floats, Ints, Matrix, RowChoice, UserData
from nearfit.runtime.shards import Shards
from nearfit.runtime.threads import thread_map, using_threads
from nearfit.search.index import count_rows
from nearfit.search.metrics import Metric
from nearfit.voting.kernels import KERNELS
from nearfit.voting.neighbourhoods import NeighbourFinder, Neighbourhood, require_enough_weight
from nearfit.voting.sites import Targets
from nearfit.voting.vote import VoteCounter, Weighting

VOTE_CONSTRAINTS: dict[str, Any] = {
    **SEARCH_CONSTRAINTS,
    "weights": [StrOptions(set(KERNELS)), callable, None],
    "bandwidth": [Interval(Real, 0, None, closed="neither"), None],
}


class Queries(NamedTuple):
    """Checked queries, and their neighbourhoods among a model's training rows."""

    rows: Matrix | Shards | None  # None stands for the training rows, each left out of its own vote
    n_rows: int
    neighbourhoods: Iterable[Neighbourhood]
    finder: NeighbourFinder
    k: int  # the largest that the neighbourhoods serve

    def for_each_batch(self, counter: VoteCounter, work: Callable[[Neighbourhood], None]) -> None:
        """Call `work` on all the neighbourhoods, on several threads and in batches that suit the counter."""
        for near in self.neighbourhoods:
            thread_map(work, counter.batches(near, n_ks=1))


class VotingEstimator(MultiOutputMixin, SearchEstimator):
    """The base of the estimators that predict from neighbours. Subclasses say what the rows vote for."""

    weights: UserData
    bandwidth: float | None

    _y: Array  # for the rows that have weight: (n_rows, n_outputs) class codes, or numbers in the shape of y
    _sample_weight: Floats | None  # of those rows

    def _store_targets(self, y: UserData, n_rows: int, kept: RowChoice) -> None:
        """Check y, and store a copy of its `kept` rows."""
        raise NotImplementedError

    def _targets(self) -> list[Targets]:
        """What the rows that have weight vote for."""
        raise NotImplementedError

    def _read(
        self, X: UserData, y: UserData, sample_weight: UserData, metric: Metric
    ) -> tuple[Matrix | Shards, Ints | None]:
        """Check the training data, and store its targets and weights.

        Returns all the rows, and the numbers of those that have weight unless all do.
        """
        rows = self._rows(X, metric, reset=True)
        n_rows = count_rows(rows)
        kept = self._store_weights(row_weights(sample_weight, n_rows))
        self._store_targets(y, n_rows, slice(None) if kept is None else kept)
        return rows, kept

    def _store_weights(self, weights: Floats | None) -> Ints | None:
        """Store the positive weights. Returns the numbers of their rows, unless that is all of them."""
        if weights is None or weights.all():
            self._sample_weight = weights
            return None
        kept = np.flatnonzero(weights)
        self._sample_weight = weights[kept]
        return kept

    @fitting
    def fit(self, X: UserData, y: UserData, sample_weight: UserData = None) -> Self:
        """Store the training rows and their targets.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or a list of n_samples objects
            The rows, in a form that `metric` takes; (n_samples, n_samples) distances if it is "precomputed".
            An array of over 4 MiB is not copied, so it must not be changed while the model is in use.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Labels of any type for a classifier, and numbers for a regressor.
        sample_weight : array-like of shape (n_samples,), default=None
            Counts, which need not be whole: a row of weight 2 is two neighbours, and one of weight 0 never votes.
            None counts each row once.

        Returns
        -------
        self
            The fitted estimator.
        """
        metric = self._given_metric()
        rows, kept = self._read(X, y, sample_weight, metric)
        # Too few rows are refused only on predicting, as in scikit-learn. Too little weight is refused at once.
        has_enough_rows = self.n_neighbors is not None and self.n_neighbors <= count_rows(rows)
        if self._sample_weight is not None and has_enough_rows:
            require_enough_weight(float(self._sample_weight.sum()), self.n_neighbors, weighted=True)
        self._store(rows, metric, kept)
        return self

    def _prepare(self) -> None:
        super()._prepare()
        _ = self._counters

    def _check_state(self) -> None:
        super()._check_state()
        if not (isinstance(self._k, int) and self._k > 0 and self._weighting.weights in KERNELS):
            raise ValueError("its k or its kernel is not valid")
        for values in (self._y, self._sample_weight):
            if values is not None and not np.isfinite(values).all():
                raise ValueError("a target or a weight is not finite")

    @cached_property
    def _finder(self) -> NeighbourFinder:
        return NeighbourFinder(self._index, self._sample_weight)

    @cached_property
    def _counters(self) -> list[VoteCounter]:
        return [VoteCounter(self._finder.sites, targets) for targets in self._targets()]

    @property
    def _weighting(self) -> Weighting:
        return Weighting(self.weights or "uniform", self.bandwidth)

    def _around_training_rows(self, k: int) -> Iterator[Neighbourhood]:
        """The neighbourhoods of every training row, each without itself."""
        of_kept = self._finder.find(self._index.data, k, rows=np.arange(self._index.n_rows), own=True)
        if self._kept is None:
            yield from of_kept
            return
        numbers, rows = self._weightless(self._kept)
        for near in of_kept:
            yield near._replace(queries=self._kept[near.queries])
        for near in self._finder.find(rows, k):
            yield near._replace(queries=numbers[near.queries])

    def _search(self, X: UserData, k: int) -> Queries:
        """Check the queries. Their neighbourhoods are found as they are read."""
        if X is None:
            return Queries(None, self.n_samples_fit_, self._around_training_rows(k), self._finder, k)
        rows = self._rows(X, self._metric, reset=False)
        return Queries(rows, count_rows(rows), self._finder.find(rows, k), self._finder, k)

    def _queries(self, X: UserData) -> Queries:
        """The queries X with their neighbourhoods, which `shared_search` may have found already."""
        if not isinstance(X, Queries):
            return self._search(X, self._k)
        # Kernels do not check the bounds of site numbers.
        if X.k < self._k or X.finder.shape != self._finder.shape:
            raise ValueError("These neighbours were found among other rows, or for a smaller k.")
        return X

    def voters(self, X: UserData) -> list[tuple[Ints, Floats, Floats]]:
        """List the training rows behind each prediction.

        Parameters
        ----------
        X : array-like of n_queries rows, or None
            The queries, in the same form as the training rows. None queries every training row, and leaves each out
            of its own vote.

        Returns
        -------
        list of n_queries tuples (rows, distances, shares)
            Three arrays of shape (n_voters,), nearest first: the voters' positions among the training rows, their
            distances, and their shares of the vote, which add up to 1. A tie can make more than k voters.

        Examples
        --------
        >>> from nearfit import KNeighborsRegressor
        >>> model = KNeighborsRegressor(n_neighbors=2, weights="distance").fit([[0], [4], [9]], [10, 20, 30])
        >>> model.voters([[1]])
        [(array([0, 1]), array([1., 3.]), array([0.75, 0.25]))]
        """
        self._require_fitted()
        if self._has_parts:
            return self._as_one().voters(X)
        queries = self._queries(X)
        # Each row votes for itself.
        n_kept = self._index.n_rows
        counter = VoteCounter(self._finder.sites, Targets.of_classes(np.arange(n_kept), n_kept))
        voters_of = {}

        def list_voters(near: Neighbourhood) -> None:
            """Fill in the lists for one batch of queries."""
            votes = counter.count(near, [self._k], self._weighting)
            rows = votes.columns if self._kept is None else self._kept[votes.columns]
            for line, query in enumerate(near.queries.tolist()):
                shares = votes.shares[line, 0]
                has_share = shares > 0
                voters_of[query] = rows[line][has_share], votes.nearest[line][has_share], shares[has_share]

        with using_threads(self.n_jobs):
            queries.for_each_batch(counter, list_voters)
        return [voters_of[query] for query in range(queries.n_rows)]


def shared_search(models: Sequence[VotingEstimator], X: UserData) -> Queries:
    """One search that serves several models: pass the result in place of X to `predict`, `predict_proba` or `voters`.

    The models must be fitted on the same rows, with the same metric and sample weights. Each then gives exactly the
    answers that it would give alone. All the neighbourhoods are held at once, at 24 bytes for each neighbour.
    """
    searcher = models[0]
    searcher._require_fitted()
    with using_threads(searcher.n_jobs):
        queries = searcher._search(X, max(model._k for model in models))
        return queries._replace(neighbourhoods=list(queries.neighbourhoods))
