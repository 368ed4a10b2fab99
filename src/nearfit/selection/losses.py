"""The loss of each row."""

import numpy as np

from nearfit.runtime.arrays import Floats, Ints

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


def residual_losses(loss: str, residuals: Floats) -> Floats:
    """Squared ("mse") or absolute ("mae") residuals of shape (..., n_outputs), averaged over the outputs."""
    n_outputs = residuals.shape[-1]
    if n_outputs == 1:  # A sum over one element is slow.
        return np.square(residuals[..., 0]) if loss == "mse" else np.abs(residuals[..., 0])
    sums: Floats = np.vecdot(residuals, residuals) if loss == "mse" else np.abs(residuals).sum(axis=-1)
    means: Floats = sums / n_outputs
    return means


def probability_losses(loss: str, of_truth: Floats, sum_of_squares: Floats) -> Floats:
    """Log loss or Brier score, from each row's probability of the true class and sum of squared probabilities."""
    if loss == "log_loss":
        log_losses: Floats = -np.log(np.maximum(of_truth, LEAST_PROBABILITY))
        return log_losses
    return sum_of_squares - 2 * of_truth + 1


def class_losses(loss: str, probabilities: Floats, codes: Ints) -> Floats:
    """One loss for each row of (n_rows, n_classes) probabilities. A code of -1 is a class never seen."""
    if loss == "error":
        return np.where(probabilities.argmax(axis=1) == codes, 0.0, 1.0)
    of_truth = np.where(codes >= 0, probabilities[np.arange(len(codes)), codes], 0.0)
    return probability_losses(loss, of_truth, np.square(probabilities).sum(axis=1))
