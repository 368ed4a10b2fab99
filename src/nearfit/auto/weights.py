"""Weights for adding up some models' scores, fitted on held-out rows. None is negative.

They are pulled towards each model's *merit*, which falls steeply with its own loss. Similar models then share the
weight where there is little evidence, and one that is far the best, or exact, keeps it all.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.optimize import minimize, nnls

from nearfit.runtime.arrays import Floats, Ints
from nearfit.runtime.stored import Shape

# In rows' worth of evidence: the pull towards the merits, and that of the classes' offsets towards 0.
PULL = 30.0
_OFFSET_PULL = 10.0
_MERIT_POWER = 3
# Log losses below this count as alike.
_SMALL_LOG_LOSS = 0.002
# This many rows' worth of doubt keeps the weights finite on classes that are perfectly separated.
_DOUBT = 0.3
# The best model keeps some weight, or a lone one's ranking of the classes would be lost.
_LEAST_BEST_WEIGHT = 0.01
_MOST_STEPS = 60


@dataclass(frozen=True, eq=False)
class Mix:
    """A weighted sum of scores, plus an offset for each score."""

    weights: Annotated[Floats, Shape("n_models")]
    offsets: Annotated[Floats, Shape("n_scores")]

    def of(self, scores: Floats) -> Floats:
        """The (n_rows, n_scores) sum of (n_models, n_rows, n_scores) scores."""
        if scores.shape[::2] != (len(self.weights), len(self.offsets)):
            raise ValueError("A member's scores do not match their weights.")
        total: Floats = self.offsets + self.weights[0] * scores[0]
        for weight, own in zip(self.weights[1:].tolist(), scores[1:], strict=True):
            total += weight * own
        return total


def _merits(losses: Floats) -> Floats:
    merits: Floats = (losses.min() / losses) ** _MERIT_POWER
    return merits / float(merits.sum())


def average(predictions: Floats, y: Floats, counts: Floats | None, pull: float) -> Mix:
    """Weights that sum to 1, for numbers of shape (n_models, n_rows). `counts` are the rows' own weights."""
    n_models, n_rows = predictions.shape
    errors = predictions.T - y[:, None]
    if counts is not None:
        errors *= np.sqrt(counts)[:, None]
    errors /= np.abs(errors).max() or 1
    mses = np.square(errors).mean(axis=0)
    if n_models == 1 or not mses.min():
        return Mix(np.eye(n_models)[mses.argmin()], np.zeros(1))
    pulls = np.sqrt(pull) * (np.eye(n_models) - _merits(mses)[:, None])
    misfits = np.vstack([errors / np.sqrt(mses.min()), pulls]) / np.sqrt(n_rows)
    # This gives the least error for some sum of weights. Scaling the answer gives the least for a sum of 1.
    system = np.vstack([misfits, np.ones(n_models)])
    weights: Floats = nnls(system, np.append(np.zeros(len(misfits)), 1))[0]
    return Mix(weights / float(weights.sum()), np.zeros(1))


def _log_probabilities(scores: Floats) -> Floats:
    """From scores of shape (..., n_classes, n_rows), in which sums over a few classes are quick."""
    shifted = scores - scores.max(axis=-2, keepdims=True)
    logarithms: Floats = shifted - np.log(np.exp(shifted).sum(axis=-2, keepdims=True))
    return logarithms


def pool(scores: Floats, codes: Ints, counts: Floats | None, pull: float, *, with_offsets: bool) -> Mix:
    """Weights for log-probabilities of shape (n_models, n_rows, n_classes).

    They are added and not averaged, so that models which see different evidence reinforce each other.
    """
    n_models, n_rows, n_classes = scores.shape
    by_class = np.ascontiguousarray(scores.swapaxes(1, 2))
    flat = by_class.reshape(n_models, -1)
    rows = np.arange(n_rows)
    doubt = _DOUBT / n_rows
    truth = np.full((n_classes, n_rows), doubt / n_classes)
    truth[codes, rows] += 1 - doubt
    counts = np.ones(n_rows) if counts is None else counts
    truth *= counts
    merits = _merits(_SMALL_LOG_LOSS - np.average(_log_probabilities(by_class)[:, codes, rows], 1, counts))

    # The truth meets the scores only through these sums.
    truth_by_model, truth_by_class = flat @ truth.ravel(), truth.sum(axis=1)

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        weights, offsets = parameters[:n_models], parameters[n_models:]
        blended = (weights @ flat).reshape(truth.shape)
        blended += offsets[:, None]
        peaks = blended.max(axis=0)
        blended -= peaks
        expected = np.exp(blended, out=blended)
        totals = expected.sum(axis=0)
        expected *= counts / totals
        log_loss = counts @ (peaks + np.log(totals)) - weights @ truth_by_model - offsets @ truth_by_class
        # Only the weights' proportions are pulled. Their sum is the temperature.
        strays = weights - merits * weights.sum()
        loss = log_loss + pull * strays @ strays + _OFFSET_PULL * offsets @ offsets
        in_weights = flat @ expected.ravel() - truth_by_model + 2 * pull * (strays - merits @ strays)
        in_offsets = expected.sum(axis=1) - truth_by_class + 2 * _OFFSET_PULL * offsets
        return loss / n_rows, np.append(in_weights, in_offsets) / n_rows

    bounds: list[tuple[float | None, float | None]] = [(0.0, None)] * n_models
    bounds[merits.argmax()] = _LEAST_BEST_WEIGHT, None
    bounds += [(None, None) if with_offsets else (0.0, 0.0)] * n_classes
    start = np.append(merits, np.zeros(n_classes))
    options = {"maxiter": _MOST_STEPS, "ftol": 1e-7}
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return Mix(found.x[:n_models], found.x[n_models:])
