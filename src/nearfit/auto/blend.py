"""The weights of the members, fitted on their held-out predictions."""

import numpy as np
from scipy.optimize import minimize, nnls

from nearfit.runtime.arrays import Array
from nearfit.selection.softmax import softmax

# In rows' worth of evidence: how hard the weights are pulled towards being equal.
_PULL = 2.0


def blend_weights(predictions: Array, y: Array, n_classes: int) -> Array:
    """Weights that are not negative, for (n_members, n_rows, n_columns) predictions.

    Numbers are averaged, so their weights sum to 1. Log-probabilities are added, so that members which see
    different evidence reinforce each other.
    """
    n_members, equal = len(predictions), np.full(len(predictions), 1 / len(predictions))
    if n_members == 1 and not n_classes:
        return equal
    if not n_classes:
        errors = predictions[:, :, 0].T - y[:, None]
        errors = np.vstack(
            [
                errors / (np.sqrt(np.square(errors).mean(axis=0).min()) or 1),
                np.sqrt(_PULL) * (np.eye(n_members) - equal),
            ]
        )
        # The smallest error for a given sum of weights: scaling the answer gives the one for a sum of 1.
        weights: Array = nnls(
            np.vstack([errors / np.sqrt(len(y)), np.ones(n_members)]), np.append(np.zeros(len(errors)), 1)
        )[0]
        return weights / weights.sum()  # type: ignore[no-any-return]
    of_truth = predictions[:, np.arange(len(y)), y].sum(axis=1)

    def objective(weights: Array) -> tuple[float, Array]:
        probabilities, gaps = softmax(np.einsum("m,mij->ij", weights, predictions)), weights - equal
        value = -np.log(probabilities[np.arange(len(y)), y]).sum() + _PULL * gaps @ gaps
        return value / len(y), (np.einsum("mij,ij->m", predictions, probabilities) - of_truth + 2 * _PULL * gaps) / len(
            y
        )

    bounds = [(0.01 * (n_members == 1), None)] * n_members
    return np.asarray(minimize(objective, equal, jac=True, method="L-BFGS-B", bounds=bounds).x)
