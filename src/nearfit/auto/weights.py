"""The weights of a blend's members, fitted on their held-out scores. None is negative."""

import numpy as np
from scipy.optimize import minimize, nnls

from nearfit.runtime.arrays import Floats, Ints
from nearfit.selection.softmax import softmax

# In rows' worth of evidence: how hard the weights are pulled towards being equal.
_PULL = 2.0
# A lone member keeps some weight, or its ranking of the classes would be lost.
_LEAST_LONE_WEIGHT = 0.01


def averaging_weights(predictions: Floats, y: Floats) -> Floats:
    """Weights that sum to 1, for numbers of shape (n_members, n_rows)."""
    n_members, n_rows = predictions.shape
    equal = np.full(n_members, 1 / n_members)
    if n_members == 1:
        return equal
    errors = predictions.T - y[:, None]
    least_rmse = np.sqrt(np.square(errors).mean(axis=0).min()) or 1
    pulls = np.sqrt(_PULL) * (np.eye(n_members) - equal)
    misfits = np.vstack([errors / least_rmse, pulls]) / np.sqrt(n_rows)
    # This gives the least error for some sum of weights. Scaling the answer gives the least for a sum of 1.
    system = np.vstack([misfits, np.ones(n_members)])
    weights: Floats = nnls(system, np.append(np.zeros(len(misfits)), 1))[0]
    return weights / float(weights.sum())


def pooling_weights(scores: Floats, codes: Ints) -> Floats:
    """Weights for log-probabilities of shape (n_members, n_rows, n_classes).

    They are added and not averaged, so that members which see different evidence reinforce each other.
    """
    n_members, n_rows, _ = scores.shape
    equal = np.full(n_members, 1 / n_members)
    rows = np.arange(n_rows)
    scores_of_truth = scores[:, rows, codes].sum(axis=1)

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        probabilities = softmax(np.einsum("m,mij->ij", weights, scores))
        gaps = weights - equal
        loss = -np.log(probabilities[rows, codes]).sum() + _PULL * gaps @ gaps
        gradient = np.einsum("mij,ij->m", scores, probabilities) - scores_of_truth + 2 * _PULL * gaps
        return loss / n_rows, gradient / n_rows

    least = _LEAST_LONE_WEIGHT if n_members == 1 else 0.0
    found = minimize(loss_and_gradient, equal, jac=True, method="L-BFGS-B", bounds=[(least, None)] * n_members)
    return np.asarray(found.x)
