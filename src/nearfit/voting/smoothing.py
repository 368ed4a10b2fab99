"""From shares of the vote to probabilities that leave room for doubt, and the fit of how much."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from nearfit.runtime.arrays import Array
from nearfit.selection.losses import probability_losses
from nearfit.selection.softmax import fit_beta, softmax

# Inverse distances can be enormous; this keeps their product with beta finite.
_LARGEST_TOTAL = 1e150


class Tally(NamedTuple):
    """The votes at one k."""

    columns: Array
    shares: Array
    totals: Array
    k: int
    n_classes: int

    @property
    def counts_over_k(self) -> Array:
        return self.shares * (np.minimum(self.totals, _LARGEST_TOTAL) / self.k)[:, None]

    @property
    def n_unlisted(self) -> int:
        return self.n_classes - int(self.shares.shape[1])

    def of_truth(self, values: Array, codes: Array, otherwise: Array | float = 0.0) -> Array:
        """From one value for each slot, the true class's."""
        is_truth = self.columns == codes[:, None]
        return np.where(is_truth.any(axis=1), np.einsum("ij,ij->i", values, is_truth), otherwise)


class Smoothing(NamedTuple):
    """At most one of the two is set."""

    pseudo_count: float | None = None
    beta: float | None = None

    def probabilities(self, tally: Tally) -> tuple[Array, Array]:
        """The probability of each slot's class, and (as one column) of every class without a slot."""
        if self.beta is None:
            count = self.pseudo_count or 0.0
            doubt = count / (tally.k + count * tally.n_classes)
            return tally.shares * (1 - doubt * tally.n_classes) + doubt, np.full((len(tally.shares), 1), doubt)
        with_one_more = softmax(np.pad(tally.counts_over_k, ((0, 0), (0, 1))), self.beta)
        listed, unlisted = with_one_more[:, :-1], with_one_more[:, -1:]
        total = listed.sum(axis=1, keepdims=True) + tally.n_unlisted * unlisted
        return listed / total, unlisted / total

    def losses(self, loss: str, tally: Tally, codes: Array) -> Array:
        listed, unlisted = self.probabilities(tally)
        squares = np.einsum("ij,ij->i", listed, listed) + tally.n_unlisted * unlisted[:, 0] ** 2
        return probability_losses(loss, tally.of_truth(listed, codes, unlisted[:, 0]), squares)


def _fit_pseudo_count(tally: Tally, codes: Array, weights: Array) -> float:
    """A pseudo count mixes the shares with the uniform distribution, and the log loss is convex in the mixture."""
    # One imagined row that the vote gets wholly wrong, and one wholly right, keep the count positive and finite.
    shares, weights = np.append(tally.of_truth(tally.shares, codes), [0, 1]), np.append(weights, [1, 1])
    gaps, most = 1 / tally.n_classes - shares, 0.999

    def slope(mixture: float) -> float:
        return float(weights @ (gaps / (shares + mixture * gaps)))

    mixture = most if slope(most) >= 0 else brentq(slope, 0.1 / weights.sum(), most, rtol=1e-9)
    return float(tally.k * mixture / (1 - mixture) / tally.n_classes)


def fit_smoothing(tally: Tally, codes: Array, weights: Array, *, bounded: bool) -> Smoothing:
    """The pseudo count or the beta with the lowest log loss on held-out votes.

    Beta needs a `bounded` kernel. Under 1 / distance, one row that happened to lie close would bring certainty.
    """
    counted = Smoothing(pseudo_count=_fit_pseudo_count(tally, codes, weights))
    if not bounded:
        return counted
    scores = tally.counts_over_k
    softened = Smoothing(beta=fit_beta(scores, tally.of_truth(scores, codes), weights, tally.n_unlisted))
    losses = [weights @ smoothing.losses("log_loss", tally, codes) for smoothing in (counted, softened)]
    return softened if losses[1] < losses[0] * (1 - 1e-9) else counted
