"""Per-row losses, and their mean and standard error over rows or folds."""

import numpy as np

from nearfit.runtime.arrays import Array

LOSS_TITLES = {
    "error": "error rate",
    "log_loss": "log loss",
    "brier": "Brier score",
    "mse": "mean squared error",
    "mae": "mean absolute error",
}
CLASS_LOSSES = ("error", "log_loss", "brier")
NUMBER_LOSSES = ("mse", "mae")
# scikit-learn's floor, so that an impossible class costs much and not infinitely much.
LEAST_PROBABILITY = float(np.finfo(np.float64).eps)


def residual_losses(loss: str, residuals: Array) -> Array:
    """Squared or absolute residuals, averaged over the last axis, which holds the outputs."""
    if residuals.shape[-1] == 1:
        return np.square(residuals[..., 0]) if loss == "mse" else np.abs(residuals[..., 0])
    sums: Array = np.vecdot(residuals, residuals) if loss == "mse" else np.abs(residuals).sum(axis=-1)
    return sums / residuals.shape[-1]  # type: ignore[no-any-return]


def probability_losses(loss: str, of_truth: Array, sum_of_squares: Array) -> Array:
    """Log loss or Brier score, from the probability of the true class and the sum of all squared ones."""
    log_loss = loss == "log_loss"
    losses: Array = -np.log(np.maximum(of_truth, LEAST_PROBABILITY)) if log_loss else sum_of_squares - 2 * of_truth + 1
    return losses


def class_losses(loss: str, probabilities: Array, codes: Array) -> Array:
    """One loss for each row of (n_rows, n_classes) probabilities. A code of -1 is a class never seen."""
    if loss == "error":
        return np.where(probabilities.argmax(axis=1) == codes, 0.0, 1.0)
    of_truth = np.where(codes >= 0, probabilities[np.arange(len(codes)), codes], 0.0)
    return probability_losses(loss, of_truth, np.square(probabilities).sum(axis=1))


class Moments:
    """The weighted mean and standard error of each column, gathered a block of rows at a time."""

    def __init__(self, n_columns: int) -> None:
        self.count, self.weight, self._squared_weight = 0, 0.0, 0.0
        self.mean, self._scatter = np.zeros(n_columns), np.zeros(n_columns)

    @classmethod
    def of(cls, values: Array, weights: Array | None = None) -> "Moments":
        """The moments of (n_rows, n_columns) values."""
        weights = np.ones(len(values)) if weights is None else weights
        moments = cls(values.shape[1])
        if weights.sum() > 0:
            moments.count, moments.weight = int(np.count_nonzero(weights)), float(weights.sum())
            moments._squared_weight = float(np.square(weights).sum())
            moments.mean = np.einsum("i,ij->j", weights, values) / moments.weight
            gaps = values - moments.mean
            moments._scatter = np.einsum("i,ij,ij->j", weights, gaps, gaps)
        return moments

    @classmethod
    def merged(cls, parts: "list[Moments]", n_columns: int) -> "Moments":
        total = cls(n_columns)
        for part in parts:
            total.merge(part)
        return total

    def merge(self, other: "Moments") -> None:
        if not other.weight:
            return
        total, gap = self.weight + other.weight, other.mean - self.mean
        self._scatter = self._scatter + other._scatter + gap * gap * (self.weight * other.weight / total)
        self.mean = self.mean + gap * (other.weight / total)
        self.count, self.weight = self.count + other.count, total
        self._squared_weight += other._squared_weight

    @property
    def se(self) -> Array:
        """The sample standard deviation over √n, with Kish's effective n under weights. NaN for one row."""
        if self.count < 2:
            return np.full_like(self.mean, np.nan)
        effective = self.weight**2 / self._squared_weight
        se: Array = np.sqrt(self._scatter / self.weight / (effective - 1))
        return se


def summarise(folds: list[Moments], *, leave_one_out: bool) -> tuple[Array, Array, Array | None]:
    """Each candidate's mean, standard error and fold losses.

    Leave-one-out passes all its rows as one fold. It and a single split take the error across rows.
    """
    folds = [fold for fold in folds if fold.weight]
    if not folds:
        raise ValueError("No held-out row has a positive weight, so nothing can be scored.")
    fold_losses = np.array([fold.mean for fold in folds])
    across = folds[0] if len(folds) == 1 else Moments.of(fold_losses)
    return across.mean, across.se, None if leave_one_out else fold_losses
