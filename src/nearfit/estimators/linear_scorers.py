"""Choosing alpha with any scikit-learn scorer, shown what scikit-learn's own `RidgeCV` would show it.

Under folds that is a fitted model with one fold's held-out rows. Under leave-one-out, where each row has a model of
its own, it is all the held-out predictions in place of X, with a model that passes them on.
"""

import inspect
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import _safe_indexing

from nearfit.linear.heldout import HeldOutRidge
from nearfit.linear.path import RidgePath
from nearfit.linear.solve import Solution
from nearfit.runtime.arrays import Array, Floats, Ints, UserData, spans
from nearfit.runtime.shards import Shards
from nearfit.selection.curve import Selection
from nearfit.selection.softmax import lift_winners, softmax
from nearfit.tuning.ridge import class_scores, fit_temperatures, held_out_residuals
from nearfit.tuning.ridge_scores import score_curve

# Called as scorer(model, X, y), with sample_weight if it takes that.
Scorer = Callable[..., float]

_PREDICTIONS_AT_ONCE = 1 << 24
_JACKKNIFE_GROUPS = 10


class ModelMaker(Protocol):
    """Makes a fitted estimator from a fold's solution."""

    def __call__(self, solution: Solution, *, alpha: float, beta: float, n_rows: int) -> BaseEstimator: ...


def class_probabilities(scores: Floats, beta: float) -> Floats:
    """From the (n_rows, n_targets) fitted columns to (n_rows, n_classes) probabilities with the same argmax."""
    scores = class_scores(scores)
    probabilities = softmax(scores, beta)
    lift_winners(probabilities, scores.argmax(axis=1))
    return probabilities


class _GivenNumbers(RegressorMixin, BaseEstimator):
    """A regressor whose X is its own predictions."""

    def predict(self, X: Floats) -> Floats:
        """X itself."""
        return X

    def decision_function(self, X: Floats) -> Floats:
        """X itself."""
        return X


class _GivenClassScores(ClassifierMixin, BaseEstimator):
    """A classifier whose X is its own decision function: (n_rows, n_classes), or (n_rows,) for two classes."""

    def __init__(self, classes: Array, beta: float) -> None:
        self.classes = self.classes_ = classes
        self.beta = beta

    def decision_function(self, X: Floats) -> Floats:
        """X itself."""
        return X

    def predict(self, X: Floats) -> Array:
        """The (n_rows,) classes with the greatest scores."""
        labels: Array = self.classes_[class_scores(X.reshape(len(X), -1)).argmax(axis=1)]
        return labels

    def predict_proba(self, X: Floats) -> Floats:
        """The (n_rows, n_classes) probabilities."""
        return class_probabilities(X.reshape(len(X), -1), self.beta)


def _rows_of(X: UserData, rows: Ints) -> UserData:
    return X[rows] if isinstance(X, Shards) else _safe_indexing(X, rows)


class _Trial(NamedTuple):
    """The arguments of one call of the scorer."""

    model: BaseEstimator
    X: UserData
    y: Array
    weights: Floats | None

    def on_rows(self, rows: Ints) -> "_Trial":
        """The same model, with some of the rows."""
        weights = None if self.weights is None else self.weights[rows]
        return _Trial(self.model, _rows_of(self.X, rows), self.y[rows], weights)


def _takes_weights(scorer: Scorer) -> bool:
    if hasattr(scorer, "_accept_sample_weight"):  # Made by scikit-learn, which knows the metric behind it.
        return bool(scorer._accept_sample_weight())
    parameters = inspect.signature(scorer).parameters
    takes_any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return "sample_weight" in parameters or takes_any_keyword


@dataclass
class ScorerSearch:
    """Scores every alpha of a held-out ridge with a scorer.

    Parameters
    ----------
    held_out : HeldOutRidge
    scorer : callable
    X : the rows as the scorer should see them
    y : array of shape (n_rows,) or (n_rows, n_targets)
        The targets or labels, likewise.
    classes : array of shape (n_classes,), or None for a regression
    make_model : callable
    """

    held_out: HeldOutRidge
    scorer: Scorer
    X: UserData
    y: Array
    classes: Array | None
    make_model: ModelMaker

    def __post_init__(self) -> None:
        alphas = self.held_out.alphas
        self._betas = np.ones(len(alphas)) if self.classes is None else fit_temperatures(self.held_out, alphas)
        self._failures: list[ValueError] = []
        self._weights = self.held_out.design.weights
        if self._weights is not None and not _takes_weights(self.scorer):
            warnings.warn("The scorer takes no sample_weight, so it counts every row alike.", UserWarning, stacklevel=2)
            self._weights = None

    def select(self, name: str, *, needs_se: bool) -> Selection:
        """The curve of minus the score. With one set of held-out rows, it has standard errors only if `needs_se`."""
        scored_folds = self._count_scored_folds()
        fold_scores = np.empty((scored_folds, len(self.held_out.alphas)))
        se_of_one_fold = np.full(len(self.held_out.alphas), np.nan)
        for fold, trials in enumerate(self._trials_by_fold()):
            for place, trial in enumerate(trials):
                fold_scores[fold, place] = self._score(trial)
                if needs_se and scored_folds == 1:
                    se_of_one_fold[place] = self._jackknife_se(trial)
        selection = score_curve(self.held_out, name, fold_scores, se_of_one_fold)
        self._report_failures(n_unscored=int(np.isposinf(selection.mean).sum()))
        return selection

    def _has_weight(self, rows: Ints) -> bool:
        weights = self.held_out.design.weights
        return weights is None or bool(weights[rows].any())

    def _count_scored_folds(self) -> int:
        if self.held_out.folds is None:
            return 1
        count = sum(self._has_weight(test) for _, test in self.held_out.folds)
        if not count:
            raise ValueError("No held-out row has a positive weight, so nothing can be scored.")
        return count

    def _trials_by_fold(self) -> Iterator[Iterator[_Trial]]:
        """For each fold with any weight, a trial for each alpha."""
        if self.held_out.folds is None:
            yield self._leave_one_out_trials()
            return
        for path, (train, test) in zip(self.held_out.fold_paths(), self.held_out.folds, strict=True):
            if self._has_weight(test):
                yield self._fold_trials(path, train, test)

    def _fold_trials(self, path: RidgePath, train: Ints, test: Ints) -> Iterator[_Trial]:
        rows = _Trial(None, self.X, self.y, self._weights).on_rows(test)
        for alpha, beta in zip(self.held_out.alphas.tolist(), self._betas.tolist(), strict=True):
            solution = self.held_out.solution_on(path, alpha)
            yield rows._replace(model=self.make_model(solution, alpha=alpha, beta=beta, n_rows=len(train)))

    def _leave_one_out_trials(self) -> Iterator[_Trial]:
        alphas = self.held_out.alphas
        for some in spans(len(alphas), _PREDICTIONS_AT_ONCE // self.held_out.design.Y.size):
            predictions = held_out_residuals(self.held_out, alphas[some]).in_row_order().predictions()
            if self.held_out.design.n_targets == 1:
                predictions = predictions[:, :, 0]
            for place, beta in enumerate(self._betas[some]):
                model = _GivenNumbers() if self.classes is None else _GivenClassScores(self.classes, beta)
                yield _Trial(model, np.ascontiguousarray(predictions[:, place]), self.y, self._weights)

    def _score(self, trial: _Trial) -> float:
        """NaN if the scorer refuses, as a deviance does when one alpha predicts a negative count."""
        weights = {} if trial.weights is None else {"sample_weight": trial.weights}
        try:
            score = self.scorer(trial.model, trial.X, trial.y, **weights)
        except ValueError as failure:
            self._failures = self._failures or [failure]
            return np.nan
        if np.ndim(score) != 0 or isinstance(score, dict):
            raise ValueError(f"scoring must return one number, but returned {score!r}.")
        return float(score)

    def _jackknife_se(self, trial: _Trial) -> float:
        """The score's standard error, from how it moves as each of some random groups of rows is left out."""
        n_rows = len(trial.y)
        n_groups = min(_JACKKNIFE_GROUPS, n_rows)
        if n_groups < 2:
            return np.nan
        group_of = np.random.default_rng(0).permutation(n_rows) % n_groups
        scores = [self._score(trial.on_rows(np.flatnonzero(group_of != group))) for group in range(n_groups)]
        return float(np.sqrt((n_groups - 1) * np.var(scores)))

    def _report_failures(self, n_unscored: int) -> None:
        if not n_unscored:
            return
        cause = self._failures[0] if self._failures else None
        reason = "It returned NaN or minus infinity for some held-out rows." if cause is None else str(cause)
        if n_unscored == len(self.held_out.alphas):
            raise ValueError(f"The scorer gave no score at any alpha. {reason}") from cause
        message = f"The scorer gave no score at {n_unscored} of the alphas, which are passed over. {reason}"
        warnings.warn(message, UserWarning, stacklevel=2)
