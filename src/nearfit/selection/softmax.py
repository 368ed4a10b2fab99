"""The softmax, and the fit of its inverse temperature to held-out scores."""

import numpy as np
from numpy.typing import ArrayLike

from nearfit.runtime.arrays import Array

# exp(-700) is still a normal float64, so no class becomes impossible.
_WIDEST_LOGIT = 700.0
_WIDEST_RATIO = 1e100


def softmax(scores: ArrayLike, beta: float = 1.0, axis: int = -1) -> Array:
    """exp(beta · scores), normalised to sum to 1 along `axis`, without overflow.

    beta = 0 is uniform; a large beta approaches the argmax.

    >>> softmax([3, 0, 1]).round(4)
    array([0.8438, 0.042 , 0.1142])
    """
    logits = beta * np.asarray(scores, dtype=np.float64)
    powers = np.exp(np.maximum(logits - logits.max(axis=axis, keepdims=True), -_WIDEST_LOGIT))
    probabilities: Array = powers / powers.sum(axis=axis, keepdims=True)
    return probabilities


def fit_beta(scores: Array, true_scores: Array, weights: Array, n_zeros: int = 0) -> float:
    """The beta that minimises the log loss of softmax(beta · scores).

    `scores` is (n_rows, n_listed), and every row has `n_zeros` more classes that score 0. As in Platt
    scaling, the truth is softened by one row's worth of doubt, which keeps beta finite on separable data.
    """
    top = scores.max(axis=1, initial=0.0 if n_zeros else -np.inf)
    gaps = np.ascontiguousarray((scores - top[:, None]).T)
    shares = weights / weights.sum()
    mean_gap = (gaps.sum(axis=0) - n_zeros * top) / (len(gaps) + n_zeros)
    doubt = 1 / (weights.sum() + 2)
    spread = -float(np.median(mean_gap)) or -float(shares @ mean_gap)
    if not spread > 1 / _WIDEST_RATIO:
        return 1.0
    # In units of the typical gap, so that kernel weights of any size leave the arithmetic in range.
    gaps, true_gaps, mean_gap, top = (
        np.clip(values / spread, -_WIDEST_RATIO, _WIDEST_RATIO) for values in (gaps, true_scores - top, mean_gap, top)
    )
    wanted = float(shares @ ((1 - doubt) * true_gaps + doubt * mean_gap))
    # The loss is convex in beta: Newton's method, kept inside a bracket on the slope's sign.
    low, high, beta = 1e-6, _WIDEST_LOGIT, 2.0
    for _ in range(50):
        powers, rest = np.exp(beta * gaps), n_zeros * np.exp(-beta * np.maximum(top, 0))
        total = powers.sum(axis=0) + rest
        powers *= gaps
        first = (powers.sum(axis=0) - rest * top) / total
        second = (np.einsum("ij,ij->j", powers, gaps) + rest * top * top) / total
        slope, curvature = float(shares @ first) - wanted, float(shares @ (second - first * first))
        low, high = (low, beta) if slope > 0 else (beta, high)
        step = beta - slope / curvature if curvature > 0 else np.inf
        previous, beta = beta, step if low <= step <= high else float(np.sqrt(low * high))
        if abs(beta - previous) <= 1e-5 * beta:
            break
    return beta / spread


def lift_winners(probabilities: Array, winners: Array) -> None:
    """Raise each winner of a tie by one unit in the last place, so that it is the argmax."""
    behind = np.flatnonzero(probabilities.argmax(axis=1) != winners)
    probabilities[behind, winners[behind]] = np.nextafter(probabilities[behind].max(axis=1), 2)
