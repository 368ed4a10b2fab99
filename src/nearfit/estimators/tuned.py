"""The `fit` of the neighbour estimators that tune themselves."""

import warnings
from typing import Any, Self

from sklearn.utils._param_validation import StrOptions

from nearfit.estimators.base import fitting
from nearfit.estimators.targets import gathered
from nearfit.estimators.voting import VotingEstimator
from nearfit.runtime.arrays import Ints, Matrix, UserData
from nearfit.runtime.shards import Shards
from nearfit.search.index import count_rows
from nearfit.search.metrics import Metric
from nearfit.selection.curve import RULES, GridEdgeWarning, Selection
from nearfit.selection.folds import Fold, folds_with_weight, make_folds
from nearfit.tuning.candidates import candidate_ks, candidate_metrics, candidate_weightings, default_ks
from nearfit.tuning.neighbors import TunedVote, tune
from nearfit.tuning.problem import Problem
from nearfit.voting.vote import WeightFunction, Weighting

TUNING_CONSTRAINTS: dict[str, Any] = {
    "n_neighbors": "no_validation",
    "weights": "no_validation",
    "rule": [StrOptions(set(RULES))],
}
_DEFAULT_FOLDS = 5


def _rows_with_weight(X: Matrix | Shards, kept: Ints, metric: Metric) -> Matrix | Shards:
    rows = X[kept]
    if metric.is_precomputed and not isinstance(rows, Shards):
        return rows[:, kept]
    return rows


class TunedVoting(VotingEstimator):
    """The base of the estimators that choose k and the kernel on held-out rows."""

    cv: UserData
    loss: str
    rule: str

    selection_: Selection
    n_neighbors_: int
    weights_: str | WeightFunction
    metric_params_: dict[str, Any]

    def _problem(self, X: Matrix | Shards, folds: list[Fold] | None) -> Problem:
        return Problem(X, self._targets(), self._sample_weight, folds, self.loss)

    def _strata(self, n_rows: int, kept: Ints | None) -> Ints | None:
        """The (n_rows,) classes to stratify the folds by, if there are any."""
        return None

    def _weightings(self) -> list[Weighting]:
        kernels = self.weights
        if kernels is None:
            kernels = ["uniform", "distance"]
            # A smooth kernel costs more to score, and seldom changes a label.
            if self.loss != "error":
                kernels += ["tricube", "sharp"]
        return candidate_weightings(kernels, self.bandwidth)

    def _adopt(self, tuned: TunedVote) -> None:
        self.selection_ = tuned.selection
        self.n_neighbors_ = tuned.k
        self.weights_ = tuned.weighting.weights
        self.metric_params_ = dict(tuned.metric.params)

    @fitting
    def fit(self, X: UserData, y: UserData, sample_weight: UserData = None, groups: UserData = None) -> Self:
        """Score every candidate on held-out rows, choose one, and store all the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or a list of n_samples objects
            The rows, in a form that `metric` takes; (n_samples, n_samples) distances if it is "precomputed".
            An array of over 4 MiB is not copied, so it must not be changed while the model is in use.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Labels of any type for a classifier, and numbers for a regressor.
        sample_weight : array-like of shape (n_samples,), default=None
            Counts, which need not be whole: a row of weight 2 is two neighbours, and its held-out loss counts twice.
            None counts each row once.
        groups : array-like of shape (n_samples,), default=None
            Rows with the same value, such as one patient's, are held out together.

        Returns
        -------
        self
            The fitted estimator.

        Warns
        -----
        GridEdgeWarning
            If the best k is the largest of the default grid.
        """
        metrics = candidate_metrics(self.metric, self.p, self.metric_params, self.device)
        weightings = self._weightings()
        rows, kept = self._read(X, y, sample_weight, metrics[0])
        metrics = list(map(self._for_these_rows, metrics))
        n_rows = count_rows(rows)
        cv = _DEFAULT_FOLDS if self.cv is None else self.cv
        folds = make_folds(cv, n_rows, classes=self._strata(n_rows, kept), groups=gathered(groups), y=gathered(y))
        if kept is None:
            problem = self._problem(rows, folds)
        else:
            folds = None if folds is None else folds_with_weight(folds, kept, n_rows)
            problem = self._problem(_rows_with_weight(rows, kept, metrics[0]), folds)
        if self.n_neighbors is None:
            ks = default_ks(float(problem.row_weights.sum()), problem.largest_k())
        else:
            ks = candidate_ks(self.n_neighbors)

        self._store(rows, metrics[0], kept)  # Before tuning, so that a bad row is named by its own number.
        tuned = tune(problem, metrics, ks, weightings, self.rule)
        if tuned.metric is not metrics[0]:
            self._forget_derived()
            self._store(rows, tuned.metric, kept)
        self._adopt(tuned)

        best_may_lie_beyond = tuned.selection.best == ks[-1] and ks[-1] < problem.largest_k()
        if self.n_neighbors is None and best_may_lie_beyond:
            warnings.warn(
                f"The best k, {ks[-1]}, is the largest of the default grid. Pass larger n_neighbors to look further.",
                GridEdgeWarning,
                stacklevel=3,
            )
        return self

    @property
    def _k(self) -> int:
        return self.n_neighbors_

    @property
    def _weighting(self) -> Weighting:
        return Weighting(self.weights_, self.bandwidth)
