"""The models that are blended. Each is tuned on a task, and returns its held-out predictions for `task.scored`.

Predictions are (n_rows, n_classes) log-probabilities, up to a constant in each row, or (n_rows, 1) numbers.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearfit.auto.task import Task
from nearfit.estimators.local import LocalLinearRegressor
from nearfit.estimators.neighbors import KNeighborsClassifier, KNeighborsRegressor
from nearfit.linear.design import Design, dense
from nearfit.linear.heldout import HeldOutRidge
from nearfit.linear.scores import linear_scores
from nearfit.linear.solve import solve
from nearfit.runtime.arrays import Array
from nearfit.search.metrics import Metric
from nearfit.selection.curve import Selection
from nearfit.selection.folds import sample_rows
from nearfit.selection.losses import LEAST_PROBABILITY
from nearfit.selection.softmax import fit_beta
from nearfit.tuning.candidates import candidate_ks, candidate_weightings
from nearfit.tuning.local import tune_local
from nearfit.tuning.neighbors import TunedVote, tune
from nearfit.tuning.problem import Problem
from nearfit.tuning.ridge import class_columns, class_scores, held_out_residuals, select_alpha
from nearfit.voting.sites import Targets
from nearfit.voting.vote import Weighting

_KS = np.array([1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 70, 100])
_KERNELS = ("distance", "tricube")
# Values of k and alpha for the local linear model. Numbers can be far less noisy than class indicators.
_LOCAL_FOR_CLASSES, _LOCAL_FOR_NUMBERS = ((30, 100), (0.3, 3.0, 30.0)), ((15, 40, 100), (0.03, 0.3, 3.0, 30.0))
_ALPHA_TUNING_CELLS = 1 << 28


def _alphas(X: Any) -> Array:
    """A short grid that suits evenly scaled features, and stops before it would need the slow factorisation."""
    sample = dense(X[:: X.shape[0] // 500 + 1]).astype(np.float64)
    return float(X.shape[0] * sample.var(axis=0).mean() or 1) * np.geomspace(1e3, 3e-5, 24)


def _means(X: Any) -> Array:
    return np.asarray(X[:: X.shape[0] // 20_000 + 1].mean(axis=0, dtype=np.float64)).ravel()


@dataclass(frozen=True)
class Linear:
    coefficients: Array  # (width, n_targets)
    intercepts: Array
    means: Array  # of the features
    alpha: float
    beta: float | None  # the inverse temperature, for classes
    selection: Selection

    @classmethod
    def tuned(cls, X: Any, task: Task) -> tuple["Linear", Array]:
        design = Design(X, _columns(task), None, True)
        held_out = HeldOutRidge(design, None if task.settings.model == "linear" else _alphas(X), task.folds)
        most = max(1000, _ALPHA_TUNING_CELLS // (design.width * design.Y.shape[1]))
        only = None if len(task.y) <= min(most, 20_000) else task.scored[sample_rows(len(task.scored), most)]
        selection = select_alpha(held_out, "mse", leave_one_out=task.folds is None, only=only)
        alpha = selection.pick(task.settings.rule)
        rows, Y, _, residuals = held_out_residuals(held_out, np.array([alpha]), task.scored)
        scores = np.empty((len(task.scored), Y.shape[1]))
        scores[np.searchsorted(task.scored, rows)] = Y - residuals[:, 0]
        solution, beta = held_out.solve(alpha), _temperature(scores, task)
        linear = cls(solution.coefficients, solution.intercepts, _means(X), alpha, beta, selection)
        return linear, _calibrated(scores, beta)

    def refitted(self, X: Any, task: Task) -> "Linear":
        solution = solve(Design(X, _columns(task), None, True), self.alpha)
        return replace(self, coefficients=solution.coefficients, intercepts=solution.intercepts, means=_means(X))

    def predict(self, X: Any) -> Array:
        scores = linear_scores(X, self.coefficients, self.intercepts, same_in_any_batch=True)
        return _calibrated(scores, self.beta)


def _refitted(model: Any, X: Any, y: Array) -> Any:
    return type(model)(**model.get_params() | {"n_neighbors": min(model.n_neighbors, len(y))}).fit(X, y)


def _logarithms(probabilities: Array) -> Array:
    return np.log(np.maximum(probabilities, LEAST_PROBABILITY))


@dataclass(frozen=True)
class Vote:
    model: Any  # a fitted KNeighborsClassifier or KNeighborsRegressor
    n_classes: int
    selection: Selection

    @classmethod
    def tuned(
        cls, X: Any, task: Task, metrics: list[Metric], *, learned_scale: bool
    ) -> tuple["Vote", Array, TunedVote]:
        settings, n_classes = task.settings, task.n_classes
        targets = Targets.of_classes(task.y, n_classes) if n_classes else Targets.of_numbers(task.y[:, None])
        loss = "mse" if not n_classes else "error" if settings.model == "knn" else "log_loss"
        problem = Problem(X, [targets], None, task.scored_folds, loss, scored=task.scored)
        ks = _KS[_KS <= problem.largest_k()] if settings.n_neighbors is None else candidate_ks(settings.n_neighbors)
        weightings = candidate_weightings(
            settings.weights or ("uniform",) * (settings.model == "knn") + _KERNELS, settings.bandwidth
        )
        if not settings.weights:
            weightings += [Weighting("exponential", 1.0)] * learned_scale + [Weighting("exponential", 0.05)] * (
                metrics[0].name == "cosine"
            )
        tuned = tune(problem, metrics, ks, weightings, settings.rule)
        k = tuned.k
        predictions = tuned.held_out_predictions().values
        if n_classes:
            predictions = _logarithms(predictions)
        options = {
            "metric": tuned.metric.name,
            "metric_params": tuned.metric.params or None,
            **tuned.weighting._asdict(),
        }
        model = (
            KNeighborsClassifier(k, **options, **tuned.smoothings[0]._asdict())
            if n_classes
            else KNeighborsRegressor(k, **options)
        )
        return cls(model.fit(X, task.y), n_classes, tuned.selection), predictions, tuned

    def refitted(self, X: Any, task: Task) -> "Vote":
        return replace(self, model=_refitted(self.model, X, task.y))

    def predict(self, X: Any) -> Array:
        if not self.n_classes:
            return self.model.predict(X)[:, None]  # type: ignore[no-any-return]
        probabilities = self.model.predict_proba(X)
        # A class that a training fold lacks is as unlikely as the least likely one it has.
        full = np.repeat(probabilities.min(axis=1, keepdims=True) / 2, self.n_classes, axis=1)
        full[:, self.model.classes_] = probabilities
        logarithms = _logarithms(full)
        # The logarithm would round away the last-place lift that settles a tied vote.
        logarithms[np.arange(len(full)), full.argmax(axis=1)] += 1e-9
        return logarithms


def _columns(task: Task) -> Array:
    """What the linear members regress onto."""
    return class_columns(task.y, task.n_classes) if task.n_classes else task.y[:, None]


def _temperature(scores: Array, task: Task) -> float | None:
    if not task.n_classes:
        return None
    each = class_scores(scores)
    return fit_beta(each, each[np.arange(len(each)), task.y[task.scored]], np.ones(len(each)))


def _calibrated(scores: Array, beta: float | None) -> Array:
    return scores if beta is None else beta * class_scores(scores)


@dataclass(frozen=True)
class Local:
    model: LocalLinearRegressor
    beta: float | None

    @classmethod
    def tuned(cls, X: Array, task: Task, tuned: TunedVote) -> tuple["Local", Array]:
        """Tuned on the neighbourhoods that tuning the vote has already found."""
        sizes, penalties = _LOCAL_FOR_CLASSES if task.n_classes else _LOCAL_FOR_NUMBERS
        Y = _columns(task)
        k, alpha, (_, scores) = tune_local(tuned, Y, sizes, penalties)
        local = cls(LocalLinearRegressor(k, alpha=alpha, metric="manhattan").fit(X, Y), _temperature(scores, task))
        return local, _calibrated(scores, local.beta)

    def refitted(self, X: Array, task: Task) -> "Local":
        return replace(self, model=_refitted(self.model, X, _columns(task)))

    def predict(self, X: Array | None) -> Array:
        return _calibrated(self.model.predict(X), self.beta)
