"""Neighbour estimators that choose k, the kernel and the smoothing on held-out rows."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import StrOptions

from nearfit.estimators.base import fitting, keep_arguments
from nearfit.estimators.targets import gathered
from nearfit.estimators.voting import (
    CLASSIFIER_CONSTRAINTS,
    VOTE_CONSTRAINTS,
    VotingClassifier,
    VotingEstimator,
    VotingRegressor,
)
from nearfit.runtime.arrays import Array
from nearfit.search.index import count_rows
from nearfit.search.metrics import Metric
from nearfit.selection.curve import RULES, GridEdgeWarning
from nearfit.selection.folds import Fold, make_folds
from nearfit.selection.losses import CLASS_LOSSES, NUMBER_LOSSES
from nearfit.tuning.neighbors import Problem, Tuned, default_ks, tune
from nearfit.voting.kernels import KERNELS
from nearfit.voting.smoothing import Smoothing
from nearfit.voting.vote import Weighting

_CV_CONSTRAINTS = {"n_neighbors": "no_validation", "weights": "no_validation", "rule": [StrOptions(set(RULES))]}


def _listed(candidates: Any) -> list[Any]:
    return list(candidates) if np.iterable(candidates) and not isinstance(candidates, str) else [candidates]


def _among(folds: list[Fold] | None, kept: Array | None, n_rows: int) -> list[Fold] | None:
    """Folds renumbered for the rows that have weight."""
    if folds is None or kept is None:
        return folds
    numbers = np.full(n_rows, -1)
    numbers[kept] = np.arange(len(kept))
    renumbered = [(numbers[train][numbers[train] >= 0], numbers[test][numbers[test] >= 0]) for train, test in folds]
    return [(train, test) for train, test in renumbered if len(test)]


def candidate_ks(n_neighbors: Any) -> Array:
    ks = _listed(n_neighbors)
    if not ks or not all(isinstance(k, Integral) and int(k) > 0 for k in ks):
        raise ValueError(f"n_neighbors must list positive whole numbers, not {n_neighbors!r}.")
    return np.unique(np.array(ks, np.int64))


def candidate_weightings(weights: Any, bandwidth: float | None) -> list[Weighting]:
    kernels = _listed(weights)
    if not kernels or not all(callable(kernel) or kernel in KERNELS for kernel in kernels):
        raise ValueError(f"weights must list functions or names among {KERNELS}, not {weights!r}.")
    return [Weighting(kernel, bandwidth) for kernel in kernels]


def candidate_metrics(metric: Any, p: float, params: dict[str, Any] | None, device: Any) -> list[Metric]:
    """One metric, or one for each listed DTW window."""
    windows = _listed(params["window"]) if metric == "dtw" and params and "window" in params else []
    each = [{**(params or {}), "window": window} for window in windows] or [params or {}]
    return [Metric.parse(metric, p, own, device) for own in each]


class TunedVoting(VotingEstimator):
    cv: Any
    loss: str
    rule: str

    def _problem(self, X: Any, folds: list[Fold] | None) -> Problem:
        return Problem(X, self._targets(), self._sample_weight, folds, self.loss)

    def _strata(self, n_rows: int, kept: Array | None) -> Array | None:
        return None

    def _adopt(self, tuned: Tuned) -> None:
        self.selection_, self.weights_ = tuned.selection, tuned.weighting.weights
        self.n_neighbors_, self.metric_params_ = tuned.selection.pick(self.rule), dict(tuned.metric.params)

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose on held-out rows, then store them all. Rows of one group are never split across folds."""
        metrics = candidate_metrics(self.metric, self.p, self.metric_params, self.device)
        # A smooth kernel costs more to score, and seldom changes a label.
        default = ["uniform", "distance", *["tricube", "sharp"] * (self.loss != "error")]
        weightings = candidate_weightings(default if self.weights is None else self.weights, self.bandwidth)
        X, kept = self._read(X, y, sample_weight, metrics[0])
        n_rows, cv = count_rows(X), 5 if self.cv is None else self.cv
        folds = make_folds(cv, n_rows, classes=self._strata(n_rows, kept), groups=gathered(groups), y=gathered(y))
        scored = X if kept is None else X[kept][:, kept] if metrics[0].name == "precomputed" else X[kept]
        problem = self._problem(scored, _among(folds, kept, n_rows))
        given = self.n_neighbors
        ks = default_ks(problem.row_weights.sum(), problem.largest_k()) if given is None else candidate_ks(given)
        self._store(X, metrics[0], kept)  # before tuning, so that a bad row is named by its own number
        tuned = tune(problem, metrics, ks, weightings, self.rule)
        if tuned.metric is not metrics[0]:
            del self._metric, self._index, self._electorate, self._polls
            self._store(X, tuned.metric, kept)
        self._adopt(tuned)
        if self.n_neighbors is None and tuned.selection.best == ks[-1] < problem.largest_k():
            message = (
                f"The best k, {ks[-1]}, is the largest of the default grid. Pass larger n_neighbors to look further."
            )
            warnings.warn(message, GridEdgeWarning, stacklevel=3)
        return self

    @property
    def _k(self) -> int:
        return self.n_neighbors_  # type: ignore[no-any-return]

    @property
    def _weighting(self) -> Weighting:
        return Weighting(self.weights_, self.bandwidth)


class KNeighborsClassifierCV(TunedVoting, VotingClassifier):
    """`KNeighborsClassifier` that tunes itself from one search per fold.

    Parameters
    ----------
    n_neighbors : candidate values of k. None adapts the grid to the number of rows.
    weights : candidate kernels. None tries "uniform" and "distance", and unless the loss is "error", "tricube"
        and "sharp".
    cv : a number of folds, "loo", a scikit-learn splitter, or a list of (train, test) index pairs.
    loss : "error", "log_loss" or "brier".
    rule : "best" or "one_se".
    pseudo_count, beta : give one to fix the smoothing. By default it is fitted by log loss.
    metric_params : for "dtw", "window" may list candidates.

    Attributes
    ----------
    n_neighbors_, weights_, metric_params_ : the choices.
    pseudo_count_, beta_ : the smoothing; one is None. Lists, if there are several outputs.
    selection_ : the winning kernel's `Selection`.
    """

    _parameter_constraints: ClassVar = {
        **CLASSIFIER_CONSTRAINTS,
        **_CV_CONSTRAINTS,
        "loss": [StrOptions(set(CLASS_LOSSES))],
    }

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = None,
        cv: Any = 5,
        loss: str = "error",
        rule: str = "best",
        bandwidth: float | None = None,
        pseudo_count: float | None = None,
        beta: float | None = None,
        tie_break: str = "nearest",
        random_state: Any = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Any = None,
    ) -> None:
        keep_arguments(self, locals())

    def _problem(self, X: Any, folds: list[Fold] | None) -> Problem:
        fixed = None if self.pseudo_count is None and self.beta is None else self._given_smoothing()
        return Problem(X, self._targets(), self._sample_weight, folds, self.loss, fixed, self._tie_seed)

    def _strata(self, n_rows: int, kept: Array | None) -> Array | None:
        strata = np.full(n_rows, -1)
        strata[slice(None) if kept is None else kept] = self._y[:, 0]
        return strata

    def _adopt(self, tuned: Tuned) -> None:
        super()._adopt(tuned)
        counts, betas = map(list, zip(*tuned.smoothings, strict=True))
        self.pseudo_count_: Any = counts if self.outputs_2d_ else counts[0]
        self.beta_: Any = betas if self.outputs_2d_ else betas[0]

    def _smoothings(self) -> list[Smoothing]:
        return list(map(Smoothing, _listed(self.pseudo_count_), _listed(self.beta_)))


class KNeighborsRegressorCV(TunedVoting, VotingRegressor):
    """`KNeighborsRegressor` that tunes itself. As `KNeighborsClassifierCV`, with `loss` "mse" or "mae"."""

    _parameter_constraints: ClassVar = {**VOTE_CONSTRAINTS, **_CV_CONSTRAINTS, "loss": [StrOptions(set(NUMBER_LOSSES))]}

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = None,
        cv: Any = 5,
        loss: str = "mse",
        rule: str = "best",
        bandwidth: float | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Any = None,
    ) -> None:
        keep_arguments(self, locals())
