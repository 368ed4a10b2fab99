"""The vote as a classifier and as a regressor, whether k is given or tuned."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from nearfit.estimators.base import predicting
from nearfit.estimators.scoring import Classifier, Regressor
from nearfit.estimators.targets import encode_outputs, label_targets, number_targets
from nearfit.estimators.voting import VOTE_CONSTRAINTS, VotingEstimator
from nearfit.runtime.arrays import Array, Floats, RowChoice, UserData
from nearfit.voting.neighbourhoods import Neighbourhood
from nearfit.voting.sites import Targets
from nearfit.voting.smoothing import Smoothing, Tally
from nearfit.voting.vote import averages, tie_draws, winners

CLASSIFIER_CONSTRAINTS: dict[str, Any] = {
    **VOTE_CONSTRAINTS,
    "pseudo_count": [Interval(Real, 0, None, closed="left"), None],
    "beta": [Interval(Real, 0, None, closed="left"), None],
    "tie_break": [StrOptions({"nearest", "random"})],
    "random_state": ["random_state"],
}


class VotingClassifier(Classifier, VotingEstimator):
    """Predicts labels and their probabilities, with one vote for each output."""

    pseudo_count: float | None
    beta: float | None
    tie_break: str
    random_state: UserData

    classes_: Array | list[Array]
    outputs_2d_: bool
    _tie_seed: int | None  # drawn once, so that `predict` and `predict_proba` break ties alike

    def _store_targets(self, y: UserData, n_rows: int, kept: RowChoice) -> None:
        self._given_smoothing()  # Raises if both kinds are given.
        self.outputs_2d_, self.classes_, self._y = encode_outputs(
            label_targets(self, y, n_rows, many_outputs=True)[kept]
        )
        self._tie_seed = None
        if self.tie_break == "random":
            self._tie_seed = int(check_random_state(self.random_state).randint(2**31))

    def _given_smoothing(self) -> Smoothing:
        if self.pseudo_count is not None and self.beta is not None:
            raise ValueError("Give pseudo_count or beta, not both: they are two ways to smooth the same vote.")
        return Smoothing(self.pseudo_count, self.beta)

    @property
    def _classes(self) -> list[Array]:
        """The classes of each output."""
        return list(self.classes_) if self.outputs_2d_ else [np.asarray(self.classes_)]

    def _smoothings(self) -> list[Smoothing]:
        """One for each output."""
        return [self._given_smoothing()] * len(self._counters)

    def _targets(self) -> list[Targets]:
        outputs = zip(self._y.T, self._classes, strict=True)
        return [Targets.of_classes(codes, len(classes)) for codes, classes in outputs]

    @predicting
    def predict(self, X: UserData) -> Array:
        """Predict the class with the largest share of each query's vote.

        Parameters
        ----------
        X : array-like of n_queries rows, or None
            The queries, in the same form as the training rows. None predicts every training row from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The labels. Each is the most probable class by `predict_proba`.
        """
        if X is None and self._has_parts:
            return self._as_one().predict(X)
        queries = self._queries(X)
        draws = tie_draws(self._tie_seed, queries.n_rows)
        codes = [np.empty(queries.n_rows, np.int64) for _ in self._counters]

        def vote(near: Neighbourhood) -> None:
            """Fill in the answers for one batch of queries."""
            own_draws = None if draws is None else draws[near.queries]
            for output, counter in enumerate(self._counters):
                votes = counter.count(near, [self._k], self._weighting)
                codes[output][near.queries] = winners(votes, own_draws)[:, 0]

        queries.for_each_batch(self._counters[0], vote)
        labels = [classes[own_codes] for classes, own_codes in zip(self._classes, codes, strict=True)]
        return np.column_stack(labels) if self.outputs_2d_ else labels[0]

    @predicting
    def predict_proba(self, X: UserData) -> Floats | list[Floats]:
        """Estimate the probability of each class: its share of the vote, after any smoothing.

        Parameters
        ----------
        X : array-like of n_queries rows, or None
            The queries, in the same form as the training rows. None predicts every training row from the others.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list of them with one for each output
            Probabilities in the order of `classes_`. Each row adds up to 1.
        """
        if X is None and self._has_parts:
            return self._as_one().predict_proba(X)
        queries = self._queries(X)
        draws = tie_draws(self._tie_seed, queries.n_rows)
        smoothings = self._smoothings()
        probabilities: list[Floats] = [np.empty((queries.n_rows, counter.n_columns)) for counter in self._counters]

        def vote(near: Neighbourhood) -> None:
            """Fill in the answers for one batch of queries."""
            own_draws = None if draws is None else draws[near.queries]
            for output, counter in enumerate(self._counters):
                votes = counter.count(near, [self._k], self._weighting)
                tally = Tally.of(votes, counter.n_columns)
                winning = winners(votes, own_draws)[:, 0]
                probabilities[output][near.queries] = smoothings[output].probabilities(tally, winning)

        queries.for_each_batch(self._counters[0], vote)
        return probabilities if self.outputs_2d_ else probabilities[0]

    def _check_state(self) -> None:
        super()._check_state()
        if len(self._smoothings()) != len(self._counters):
            raise ValueError("its smoothing does not match its outputs")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class VotingRegressor(Regressor, VotingEstimator):
    """Predicts numbers, with one vote for all the outputs."""

    def _store_targets(self, y: UserData, n_rows: int, kept: RowChoice) -> None:
        self._y = number_targets(self, y, n_rows)[kept].copy()

    @property
    def _values(self) -> Floats:
        """The targets, of shape (n_rows, n_outputs) even for one output."""
        return self._y.reshape(len(self._y), -1)

    def _targets(self) -> list[Targets]:
        return [Targets.of_numbers(self._values)]

    def _shaped_like_y(self, predictions: Floats) -> Floats:
        return predictions[:, 0] if self._y.ndim == 1 else predictions

    @predicting
    def predict(self, X: UserData) -> Floats:
        """Predict the weighted mean of the targets of each query's neighbours.

        Parameters
        ----------
        X : array-like of n_queries rows, or None
            The queries, in the same form as the training rows. None predicts every training row from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The predictions, in float64.
        """
        if X is None and self._has_parts:
            return self._as_one().predict(X)
        queries = self._queries(X)
        (counter,) = self._counters
        predictions = np.empty((queries.n_rows, counter.n_columns))

        def vote(near: Neighbourhood) -> None:
            """Fill in the answers for one batch of queries."""
            votes = counter.count(near, [self._k], self._weighting)
            predictions[near.queries] = averages(votes, counter.n_columns)[:, 0]

        queries.for_each_batch(counter, vote)
        return self._shaped_like_y(predictions)
