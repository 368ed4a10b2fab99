"""What is predicted, classes or numbers, and everything that follows from which it is.

Members give *scores*, of shape (n_rows, n_scores): the predicted number, or each class's log-probability up to a
constant in each row. Scores are what is blended. `Target.outputs` turns them into numbers or probabilities.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from nearfit.auto.weights import Mix, average, pool
from nearfit.encoding.targets import commonest_classes, standardised
from nearfit.estimators.neighbors import KNeighborsClassifier, KNeighborsRegressor
from nearfit.runtime.arrays import Array, Floats, Ints, Sparse, UserData
from nearfit.runtime.stored import require
from nearfit.selection.losses import LEAST_PROBABILITY, class_losses
from nearfit.selection.softmax import softmax
from nearfit.tables.labels import CLASSIFICATION, REGRESSION
from nearfit.tuning.ridge import class_columns, class_scores
from nearfit.voting.sites import Targets

_TOP = 5
_LEAST_FITTED_SHARE = 0.03
# Sorted rows have at most this many runs for each class. Ragged steps change by this share of their size.
_MOST_RUNS = 3
_RAGGED = 0.5
# Taking logarithms would round away the last-place lift that settles a tied vote.
_WINNERS_LIFT = 1e-9


class Target(ABC):
    """The kind of target. Its methods take `y` as class codes, with -1 for a class never seen, or as numbers."""

    task: ClassVar[str]
    # The loss that is reported first, and the smooth one by which choices are made.
    headline_loss: ClassVar[str]
    choosing_loss: ClassVar[str]
    # The loss that shows best how bad a single mistake was.
    mistake_loss: ClassVar[str]
    has_intervals: ClassVar[bool]
    # The estimator that holds a vote.
    voter: ClassVar[type[Any]]

    @property
    @abstractmethod
    def n_classes(self) -> int:
        """The number of classes, or 0 for numbers."""

    @property
    def n_scores(self) -> int:
        """The width of a member's scores."""
        return self.n_classes or 1

    @abstractmethod
    def labels(self, y: Array) -> Array:
        """Targets as the user gave them."""

    @abstractmethod
    def strata(self, y: Array) -> Ints | None:
        """What every fold should have its share of."""

    @abstractmethod
    def for_means(self, y: Array) -> Floats:
        """What categories take the means of, of shape (n_rows, n_means)."""

    @abstractmethod
    def for_vote(self, y: Array) -> Targets:
        """What the rows vote for."""

    @abstractmethod
    def scores_of_voter(self, model: Any, queries: UserData) -> Floats:
        """The scores that a fitted `voter` gives."""

    @abstractmethod
    def regressands(self, y: Array) -> Floats:
        """What a least-squares member fits, of shape (n_rows, n_regressands)."""

    @abstractmethod
    def scores_of_regression(self, fitted: Floats) -> Floats:
        """Readings of shape (n_readings, n_rows, n_scores), from predictions of the regressands."""

    @abstractmethod
    def scores_of_outputs(self, outputs: Floats) -> Floats:
        """Scores from probabilities or numbers."""

    @abstractmethod
    def outputs(self, scores: Floats) -> Floats:
        """(n_rows, n_classes) probabilities or (n_rows, 1) numbers."""

    def within_limits(self, outputs: Floats) -> Floats:
        """Outputs or bounds, kept to the values that the target can take."""
        return outputs

    @abstractmethod
    def certain_outputs(self, y: Array) -> Sparse:
        """The outputs, of shape (n_rows, n_scores), that are certain of these targets."""

    @abstractmethod
    def most_trust(self, n_rows: int) -> float:
        """The largest share of an output that a rule may give, once it has held for this many rows."""

    @abstractmethod
    def looks_sorted(self, y: Array) -> bool:
        """Whether rows in this order seem to have been sorted by their targets."""

    def mean_loss(self, outputs: Floats, y: Array) -> float:
        """The mean of the loss by which choices are made."""
        return float(self.losses(outputs, y)[self.choosing_loss].mean())

    @abstractmethod
    def answers(self, outputs: Floats) -> Array:
        """Each row's likeliest class code, or its number."""

    @property
    def subject(self) -> int | None:
        """The one output that speaks for a prediction: the number, or the chance of the positive class of two."""
        return 0

    def chances(self, outputs: Floats) -> Floats:
        """Each row's output for the `subject` or, if there is none, its greatest."""
        return outputs.max(axis=1) if self.subject is None else outputs[:, self.subject]

    @abstractmethod
    def baseline(self, y: Array, weights: Floats | None) -> Floats:
        """The outputs, of shape (n_scores,), of a model that ignores the features."""

    @abstractmethod
    def losses(self, outputs: Floats, y: Array) -> dict[str, Floats]:
        """Each loss of each row."""

    @abstractmethod
    def differences(self, y: Array, other: Array) -> Floats:
        """The headline loss of giving `other` as each row's answer."""

    @abstractmethod
    def fit_mix(self, scores: Floats, y: Array, weights: Floats | None, pull: float, *, with_offsets: bool) -> Mix:
        """The best way to add up held-out scores of shape (n_models, n_rows, n_scores)."""

    @abstractmethod
    def holds(self, y: Array) -> bool:
        """Whether stored targets are valid."""


@dataclass(frozen=True, eq=False)
class Classes(Target):
    """Classes. `recorded` are the codes of those whose shares the categories record.

    Of two, `positive` is the code of the class of interest.
    """

    task: ClassVar[str] = CLASSIFICATION
    headline_loss: ClassVar[str] = "error"
    choosing_loss: ClassVar[str] = "log_loss"
    mistake_loss: ClassVar[str] = "log_loss"
    has_intervals: ClassVar[bool] = False
    voter: ClassVar[type[Any]] = KNeighborsClassifier

    classes: Array
    recorded: Ints
    positive: int = 1

    @classmethod
    def of(cls, classes: Array, codes: Ints, positive: int | None = None) -> "Classes":
        """The target for training rows with these codes. By default the rarer of two is positive."""
        if positive is None:
            positive = 0 if np.count_nonzero(codes == 0) < np.count_nonzero(codes == 1) else 1
        return cls(classes, commonest_classes(codes), positive)

    def _check_state(self) -> None:
        require(self.classes.ndim == 1 and len(self.classes) >= 2, "it has fewer than two classes")
        require(self.positive in (0, 1), "its positive class does not exist")

    @property
    def subject(self) -> int | None:
        return self.positive if self.n_classes == 2 else None

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    def labels(self, y: Array) -> Array:
        return self.classes[y]

    def strata(self, y: Array) -> Ints:
        return y

    def for_means(self, y: Array) -> Floats:
        return standardised((y[:, None] == self.recorded).astype(np.float64))

    def for_vote(self, y: Array) -> Targets:
        return Targets.of_classes(y, self.n_classes)

    def scores_of_voter(self, model: KNeighborsClassifier, queries: UserData) -> Floats:
        probabilities = np.asarray(model.predict_proba(queries))
        if len(model.classes_) == self.n_classes:
            return self.scores_of_outputs(probabilities)
        # A class that a training fold lacks is less likely than the least likely one that it has.
        of_all = np.repeat(probabilities.min(axis=1, keepdims=True) / 2, self.n_classes, axis=1)
        of_all[:, model.classes_] = probabilities
        return self.scores_of_outputs(of_all)

    def regressands(self, y: Array) -> Floats:
        return class_columns(y, self.n_classes)

    def scores_of_regression(self, fitted: Floats) -> Floats:
        # Where classes are apart, the scores act as logits. Where they overlap, as probabilities stretched to ±1.
        scores = class_scores(fitted)
        return np.array([scores, np.log(np.maximum(scores + 1, 0) / 2 + _LEAST_FITTED_SHARE)])

    def scores_of_outputs(self, outputs: Floats) -> Floats:
        scores: Floats = np.log(np.maximum(outputs, LEAST_PROBABILITY))
        scores[np.arange(len(scores)), outputs.argmax(axis=1)] += _WINNERS_LIFT
        return scores

    def outputs(self, scores: Floats) -> Floats:
        return softmax(scores)

    def certain_outputs(self, y: Array) -> Sparse:
        return sparse.csr_array((np.ones(len(y)), y, np.arange(len(y) + 1)), (len(y), self.n_classes))

    def most_trust(self, n_rows: int) -> float:
        return 1 - 1 / (n_rows + 2)

    def looks_sorted(self, y: Array) -> bool:
        n_runs = 1 + np.count_nonzero(np.diff(y))
        rarest_runs = len(y) - np.bincount(y).max()  # Unsorted, there would be about one run or two for each of these.
        return bool(n_runs == self.n_classes or n_runs <= min(_MOST_RUNS * self.n_classes, rarest_runs / 4))

    def answers(self, outputs: Floats) -> Ints:
        codes: Ints = outputs.argmax(axis=1)
        return codes

    def baseline(self, y: Array, weights: Floats | None) -> Floats:
        counts = np.bincount(y + 1, weights, self.n_classes + 1)[1:] + 0.5
        shares: Floats = counts / counts.sum()
        return shares

    def losses(self, outputs: Floats, y: Array) -> dict[str, Floats]:
        losses = {loss: class_losses(loss, outputs, y) for loss in ("error", "log_loss")}
        if self.n_classes > _TOP:
            # Classes with no votes all tie for last, so beating the sixth outright takes at least one vote.
            sixth = np.partition(outputs, -_TOP - 1, axis=1)[:, -_TOP - 1]
            is_in_top = (y >= 0) & (outputs[np.arange(len(y)), y] > sixth)
            losses["top5_error"] = np.where(is_in_top, 0.0, 1.0)
        return losses

    def differences(self, y: Array, other: Array) -> Floats:
        return np.where(y == other, 0.0, 1.0)

    def fit_mix(self, scores: Floats, y: Array, weights: Floats | None, pull: float, *, with_offsets: bool) -> Mix:
        return pool(scores, y, weights, pull, with_offsets=with_offsets)

    def holds(self, y: Array) -> bool:
        return y.dtype.kind in "iu" and bool(((y >= 0) & (y < self.n_classes)).all())


@dataclass(frozen=True, eq=False)
class Numbers(Target):
    """Numbers. If none in training was below 0, as with counts and prices, no prediction or bound is."""

    task: ClassVar[str] = REGRESSION
    headline_loss: ClassVar[str] = "mse"
    choosing_loss: ClassVar[str] = "mse"
    mistake_loss: ClassVar[str] = "mae"
    has_intervals: ClassVar[bool] = True
    voter: ClassVar[type[Any]] = KNeighborsRegressor

    never_negative: bool = False

    @classmethod
    def of(cls, y: Floats) -> "Numbers":
        """The target for training rows with these numbers."""
        return cls(never_negative=bool(y.min() >= 0))

    @property
    def n_classes(self) -> int:
        return 0

    def labels(self, y: Array) -> Array:
        return y

    def strata(self, y: Array) -> None:
        return None

    def for_means(self, y: Array) -> Floats:
        return standardised(y[:, None])

    def for_vote(self, y: Array) -> Targets:
        return Targets.of_numbers(y[:, None])

    def scores_of_voter(self, model: KNeighborsRegressor, queries: UserData) -> Floats:
        predictions: Floats = model.predict(queries)
        return predictions[:, None]

    def regressands(self, y: Array) -> Floats:
        return y[:, None]

    def scores_of_regression(self, fitted: Floats) -> Floats:
        return fitted[None]

    def scores_of_outputs(self, outputs: Floats) -> Floats:
        return outputs

    def outputs(self, scores: Floats) -> Floats:
        return self.within_limits(scores)

    def within_limits(self, outputs: Floats) -> Floats:
        return np.maximum(outputs, 0) if self.never_negative else outputs

    def certain_outputs(self, y: Array) -> Sparse:
        return sparse.csr_array(y[:, None])

    def most_trust(self, n_rows: int) -> float:
        return 1.0

    def looks_sorted(self, y: Array) -> bool:
        steps = np.diff(y)
        if (steps > 0).any() and (steps < 0).any():
            return False
        # A smooth function of the order takes even steps. Sorted measurements take ragged ones.
        return bool(np.abs(np.diff(steps)).mean() > _RAGGED * np.abs(steps).mean())

    def answers(self, outputs: Floats) -> Floats:
        return outputs[:, 0]

    def baseline(self, y: Array, weights: Floats | None) -> Floats:
        mean: Floats = np.average(y, weights=weights, keepdims=True)
        return mean

    def losses(self, outputs: Floats, y: Array) -> dict[str, Floats]:
        errors = outputs[:, 0] - y
        return {"mse": np.square(errors), "mae": np.abs(errors)}

    def differences(self, y: Array, other: Array) -> Floats:
        squares: Floats = np.square(y - other)
        return squares

    def fit_mix(self, scores: Floats, y: Array, weights: Floats | None, pull: float, *, with_offsets: bool) -> Mix:
        return average(scores[:, :, 0], y, weights, pull)

    def holds(self, y: Array) -> bool:
        return y.dtype == np.float64
