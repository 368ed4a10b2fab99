"""The softmax, and the fit of its inverse temperature to held-out scores."""

import numpy as np
from numpy.typing import ArrayLike

from nearfit.runtime.arrays import Floats, Ints

# exp(-700) is still a normal float64, so no class becomes impossible.
WIDEST_LOGIT = 700.0
_WIDEST_RATIO = 1e100
# Newton's method, for beta in units of one over the typical gap between scores.
_LEAST_BETA = 1e-6
_FIRST_BETA = 2.0
_MOST_STEPS = 50
_TOLERANCE = 1e-5


def softmax(scores: ArrayLike, beta: float = 1.0, axis: int = -1) -> Floats:
    """Turn scores into probabilities: exp(beta · scores), divided by its sum, without overflow.

    Parameters
    ----------
    scores : array-like of shape (..., n_classes)
        Finite numbers of any size. Adding a constant to them all changes nothing.
    beta : float, default=1.0
        The inverse temperature. 0 makes all classes equally likely, and a large one approaches the argmax.
    axis : int, default=-1
        The axis that holds the classes.

    Returns
    -------
    ndarray of the same shape as `scores`
        float64 probabilities that add up to 1 along `axis`. None is exactly 0, so each has a finite logarithm.

    Examples
    --------
    >>> from nearfit import softmax
    >>> softmax([3, 0, 1]).round(4)
    array([0.8438, 0.042 , 0.1142])
    >>> softmax([[3, 0], [1, 1]], beta=0.5).round(2)
    array([[0.82, 0.18],
           [0.5 , 0.5 ]])
    """
    logits = beta * np.asarray(scores, dtype=np.float64)
    powers = np.exp(np.maximum(logits - logits.max(axis=axis, keepdims=True), -WIDEST_LOGIT))
    probabilities: Floats = powers / powers.sum(axis=axis, keepdims=True)
    return probabilities


def _in_units(values: Floats, unit: float) -> Floats:
    ratios: Floats = np.clip(values / unit, -_WIDEST_RATIO, _WIDEST_RATIO)
    return ratios


def _gap_moments(beta: float, gaps: Floats, top: Floats, n_zeros: int) -> tuple[Floats, Floats]:
    """Each row's mean and variance of the gap under the softmax. `gaps` is (n_listed, n_rows); a zero's is -top."""
    powers = np.exp(beta * gaps)
    power_of_zeros = n_zeros * np.exp(-beta * np.maximum(top, 0))
    total = powers.sum(axis=0) + power_of_zeros
    powers *= gaps
    mean = (powers.sum(axis=0) - power_of_zeros * top) / total
    mean_square = (np.einsum("ij,ij->j", powers, gaps) + power_of_zeros * top * top) / total
    return mean, mean_square - mean * mean


def fit_beta(scores: Floats, true_scores: Floats, weights: Floats, n_zeros: int = 0) -> float:
    """The beta that minimises the log loss of softmax(beta · scores).

    `scores` is (n_rows, n_listed), and every row has `n_zeros` more classes that score 0. `true_scores` and `weights`
    are (n_rows,). As in Platt scaling, the truth is softened by one row's worth of doubt, which keeps beta finite on
    separable data.
    """
    # A class's gap is its score less the row's top score.
    top = scores.max(axis=1, initial=0.0 if n_zeros else -np.inf)
    gaps = np.ascontiguousarray((scores - top[:, None]).T)
    mean_gaps = (gaps.sum(axis=0) - n_zeros * top) / (len(gaps) + n_zeros)
    shares = weights / weights.sum()
    typical_gap = -float(np.median(mean_gaps)) or -float(shares @ mean_gaps)
    if not typical_gap > 1 / _WIDEST_RATIO:
        return 1.0

    # In units of the typical gap, so that kernel weights of any size leave the arithmetic in range.
    true_gaps = _in_units(true_scores - top, typical_gap)
    gaps = _in_units(gaps, typical_gap)
    mean_gaps = _in_units(mean_gaps, typical_gap)
    top = _in_units(top, typical_gap)
    doubt = 1 / (weights.sum() + 2)
    observed_gap = float(shares @ ((1 - doubt) * true_gaps + doubt * mean_gaps))

    # The loss is convex in beta: Newton's method, kept inside a bracket on the slope's sign.
    low, high = _LEAST_BETA, WIDEST_LOGIT
    beta = _FIRST_BETA
    for _ in range(_MOST_STEPS):
        expected_gaps, variances = _gap_moments(beta, gaps, top, n_zeros)
        slope = float(shares @ expected_gaps) - observed_gap
        curvature = float(shares @ variances)
        if slope > 0:
            high = beta
        else:
            low = beta
        previous = beta
        beta = beta - slope / curvature if curvature > 0 else np.inf
        if not low <= beta <= high:
            beta = float(np.sqrt(low * high))
        if abs(beta - previous) <= _TOLERANCE * beta:
            break
    return beta / typical_gap


def lift_winners(probabilities: Floats, winners: Ints) -> None:
    """Raise each of the (n_rows,) winners of a tie by one unit in the last place, so that it is its row's argmax."""
    (behind,) = (probabilities.argmax(axis=1) != winners).nonzero()
    if len(behind):
        probabilities[behind, winners[behind]] = np.nextafter(probabilities[behind].max(axis=1), 2)
