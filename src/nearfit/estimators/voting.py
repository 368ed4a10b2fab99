"""What the neighbour classifiers and regressors share: storing rows, and putting queries to the vote."""

from collections.abc import Callable
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from nearfit.estimators.base import fitting, predicting
from nearfit.estimators.scoring import Classifier, Regressor
from nearfit.estimators.search import SEARCH_CONSTRAINTS, SearchEstimator
from nearfit.estimators.targets import encode_labels, label_targets, number_targets, row_weights
from nearfit.runtime.arrays import Array
from nearfit.runtime.threads import thread_map, using_threads
from nearfit.search.index import count_rows
from nearfit.search.metrics import Metric
from nearfit.selection.softmax import lift_winners
from nearfit.tuning.neighbors import tie_draws
from nearfit.voting.electorate import Electorate, Neighbourhood, Targets, require_enough_weight
from nearfit.voting.kernels import KERNELS
from nearfit.voting.smoothing import Smoothing, Tally
from nearfit.voting.vote import Poll, Votes, Weighting, averages, spread, winners

VOTE_CONSTRAINTS: dict[str, Any] = {
    **SEARCH_CONSTRAINTS,
    "weights": [StrOptions(set(KERNELS)), callable, None],
    "bandwidth": [Interval(Real, 0, None, closed="neither"), None],
}


CLASSIFIER_CONSTRAINTS: dict[str, Any] = {
    **VOTE_CONSTRAINTS,
    "pseudo_count": [Interval(Real, 0, None, closed="left"), None],
    "beta": [Interval(Real, 0, None, closed="left"), None],
    "tie_break": [StrOptions({"nearest", "random"})],
    "random_state": ["random_state"],
}


class VotingEstimator(MultiOutputMixin, SearchEstimator):
    weights: Any
    bandwidth: float | None
    _y: Array
    _sample_weight: Array | None

    def _read_targets(self, y: Any, n_rows: int, kept: Any) -> None:
        raise NotImplementedError

    def _targets(self) -> list[Targets]:
        raise NotImplementedError

    def _read(self, X: Any, y: Any, sample_weight: Any, metric: Metric) -> tuple[Any, Array | None]:
        """Check the training data and store its targets and weights. Returns the rows, and which have weight."""
        X = self._rows(X, metric, reset=True)
        weights = row_weights(sample_weight, count_rows(X))
        kept = None if weights is None or weights.all() else np.flatnonzero(weights)
        self._sample_weight = weights if weights is None or kept is None else weights[kept]
        self._read_targets(y, count_rows(X), slice(None) if kept is None else kept)
        return X, kept

    def _store(self, X: Any, metric: Metric, kept: Array | None = None) -> None:
        super()._store(X, metric, kept)
        self._polls  # noqa: B018  (built now, so that predicting changes nothing)

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store the rows. A sample weight is a count: a weight of 2 is the row given twice."""
        metric = self._given_metric()
        X, kept = self._read(X, y, sample_weight, metric)
        if self._sample_weight is not None and self.n_neighbors and self.n_neighbors <= count_rows(X):
            require_enough_weight(self._sample_weight.sum(), self.n_neighbors, weighted=True)
        self._store(X, metric, kept)
        return self

    def _check_state(self) -> None:
        super()._check_state()
        self._polls  # noqa: B018
        if not (isinstance(self._k, int) and self._k > 0 and self._weighting.weights in KERNELS):
            raise ValueError("its k or its kernel is not valid")

    @cached_property
    def _electorate(self) -> Electorate:
        return Electorate(self._index, self._sample_weight)

    @cached_property
    def _polls(self) -> list[Poll]:
        return [Poll(self._electorate.roll, targets) for targets in self._targets()]

    @property
    def _weighting(self) -> Weighting:
        return Weighting(self.weights or "uniform", self.bandwidth)

    def _queries(self, X: Any) -> tuple[Any, Array | None]:
        """The checked queries. X=None gives the training rows and their numbers, to leave each out."""
        if X is None:
            return self._index.data, np.arange(self._index.n_rows)
        return self._rows(X, self._metric, reset=False), None

    def _canvass(self, queries: Any, own: Array | None, poll: Poll, count: Callable[[Neighbourhood], None]) -> None:
        for near in self._electorate.gather(queries, self._k, own=own):
            thread_map(count, poll.batches(near, 1))

    def _vote(self, poll: Poll, near: Neighbourhood) -> Votes:
        return poll.vote(near, np.array([self._k]), self._weighting)

    def voters(self, X: Any) -> list[tuple[Array, Array, Array]]:
        """For each query: the training rows that vote, their distances, and their shares of the vote."""
        self._require_fitted()
        n_rows, (queries, own) = self._index.n_rows, self._queries(X)
        poll = Poll(self._electorate.roll, Targets.of_classes(np.arange(n_rows), n_rows))
        found: list[Any] = [None] * count_rows(queries)

        def count(near: Neighbourhood) -> None:
            votes = self._vote(poll, near)
            for query, rows, distances, shares in zip(
                near.queries, votes.columns, votes.nearest, votes.shares[:, 0], strict=True
            ):
                rows = rows if self._kept is None else self._kept[rows]
                found[query] = rows[shares > 0], distances[shares > 0], shares[shares > 0]

        with using_threads(self.n_jobs):
            self._canvass(queries, own, poll, count)
        return found


class VotingClassifier(Classifier, VotingEstimator):
    pseudo_count: float | None
    beta: float | None
    tie_break: str
    random_state: Any

    def _read_targets(self, y: Any, n_rows: int, kept: Any) -> None:
        self._given_smoothing()
        labels = label_targets(self, y, n_rows, many_outputs=True)[kept]
        classes, codes = zip(*map(encode_labels, labels.reshape(len(labels), -1).T), strict=True)
        self.outputs_2d_ = labels.ndim == 2
        self.classes_, self._y = list(classes) if self.outputs_2d_ else classes[0], np.column_stack(codes)
        # Drawn once, so that predict and predict_proba break ties alike.
        self._tie_seed = (
            int(check_random_state(self.random_state).randint(2**31)) if self.tie_break == "random" else None
        )

    def _given_smoothing(self) -> Smoothing:
        if self.pseudo_count is not None and self.beta is not None:
            raise ValueError("Give pseudo_count or beta, not both: they are two ways to smooth the same vote.")
        return Smoothing(self.pseudo_count, self.beta)

    @property
    def _classes(self) -> list[Array]:
        return self.classes_ if self.outputs_2d_ else [self.classes_]  # type: ignore[list-item]

    def _smoothings(self) -> list[Smoothing]:
        return [self._given_smoothing()] * len(self._classes)

    def _targets(self) -> list[Targets]:
        return [
            Targets.of_classes(codes, len(classes)) for codes, classes in zip(self._y.T, self._classes, strict=True)
        ]

    def _elect(self, X: Any, *, probabilities: bool) -> list[Array]:
        """For each output, the winning codes or the probabilities."""
        queries, own = self._queries(X)
        n_queries, smoothings = count_rows(queries), self._smoothings()
        draws = tie_draws(self._tie_seed, n_queries)
        results = [
            np.empty((n_queries, poll.n_columns)) if probabilities else np.empty(n_queries, np.int64)
            for poll in self._polls
        ]

        def count(near: Neighbourhood) -> None:
            for poll, smoothing, result in zip(self._polls, smoothings, results, strict=True):
                votes = self._vote(poll, near)
                answer = won = winners(votes, None if draws is None else draws[near.queries])[:, 0]
                if probabilities:
                    tally = Tally(votes.columns, votes.shares[:, 0], votes.totals[:, 0], self._k, poll.n_columns)
                    listed, unlisted = smoothing.probabilities(tally)
                    answer = spread(listed, votes.columns, poll.n_columns, unlisted)
                    lift_winners(answer, won)
                result[near.queries] = answer

        self._canvass(queries, own, self._polls[0], count)
        return results

    @predicting
    def predict(self, X: Any) -> Array:
        """The winning classes. X=None predicts each training row from the others."""
        labels = [
            classes[codes] for classes, codes in zip(self._classes, self._elect(X, probabilities=False), strict=True)
        ]
        return np.column_stack(labels) if self.outputs_2d_ else labels[0]

    @predicting
    def predict_proba(self, X: Any) -> Any:
        """(n_queries, n_classes) probabilities in the order of `classes_`, or a list of them for several outputs."""
        probabilities = self._elect(X, probabilities=True)
        return probabilities if self.outputs_2d_ else probabilities[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class VotingRegressor(Regressor, VotingEstimator):
    def _read_targets(self, y: Any, n_rows: int, kept: Any) -> None:
        self._y = number_targets(self, y, n_rows)[kept].copy()

    def _targets(self) -> list[Targets]:
        return [Targets.of_numbers(self._y.reshape(len(self._y), -1))]

    @predicting
    def predict(self, X: Any) -> Array:
        """The weighted mean of the voters' targets. X=None predicts each training row from the others."""
        (queries, own), poll = self._queries(X), self._polls[0]
        predictions = np.empty((count_rows(queries), poll.n_columns))

        def count(near: Neighbourhood) -> None:
            predictions[near.queries] = averages(self._vote(poll, near), poll.n_columns)[:, 0]

        self._canvass(queries, own, poll, count)
        return predictions.reshape(-1, *self._y.shape[1:])
