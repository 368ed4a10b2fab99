"""From shares of the vote to probabilities that leave room for doubt, and the fit of how much."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from nearfit.runtime.arrays import Floats, Ints
from nearfit.runtime.jit import lean_kernel
from nearfit.selection.losses import probability_losses
from nearfit.selection.softmax import WIDEST_LOGIT, fit_beta, lift_winners
from nearfit.voting.counting import Votes
from nearfit.voting.vote import spread

# Inverse distances can be enormous; this keeps their product with beta finite.
_LARGEST_TOTAL = 1e150
# The most of each probability that a pseudo count may make up.
_LARGEST_MIXTURE = 0.999
# Beta must beat the pseudo count by more than rounding.
_ROUNDING = 1e-9


class Tally(NamedTuple):
    """The votes on classes at one k. The fields are those of `Votes`."""

    columns: Ints  # (n_queries, n_slots)
    shares: Floats  # (n_queries, n_slots)
    totals: Floats  # (n_queries,), contiguous
    ks: Floats  # (n_queries,), contiguous
    n_classes: int

    @classmethod
    def of(cls, votes: Votes, n_classes: int, place: int = 0) -> "Tally":
        """The votes at the k that stands at `place` among those counted."""
        totals = votes.totals[:, place].copy()
        ks = votes.ks[:, place].copy()
        return cls(votes.columns, votes.shares[:, place], totals, ks, n_classes)

    @classmethod
    def joined(cls, parts: "Sequence[Tally]") -> "Tally":
        """The queries of all the parts, less the last slots if nobody votes for them."""
        n_slots = max(int(np.flatnonzero(part.shares.any(axis=0))[-1]) + 1 for part in parts)
        totals = np.concatenate([part.totals for part in parts])
        columns = np.full((len(totals), n_slots), -1)
        shares = np.zeros((len(totals), n_slots))
        start = 0
        for part in parts:
            queries = slice(start, start + len(part.totals))
            slots = slice(min(n_slots, part.shares.shape[1]))
            columns[queries, slots] = part.columns[:, slots]
            shares[queries, slots] = part.shares[:, slots]
            start = queries.stop
        return cls(columns, shares, totals, np.concatenate([part.ks for part in parts]), parts[0].n_classes)

    @property
    def counts_over_k(self) -> Floats:
        """Each slot's Σ m w over k, of shape (n_queries, n_slots)."""
        return self.shares * (np.minimum(self.totals, _LARGEST_TOTAL) / self.ks)[:, None]

    @property
    def n_unlisted(self) -> int:
        """How many more classes there are than slots."""
        return self.n_classes - int(self.shares.shape[1])

    def of_truth(self, values: Floats, codes: Ints, otherwise: Floats | float = 0.0) -> Floats:
        """From (n_queries, n_slots) values, those of the true classes `codes`; `otherwise` where one has no slot."""
        is_truth = self.columns == codes[:, None]
        return np.where(is_truth.any(axis=1), np.einsum("ij,ij->i", values, is_truth), otherwise)


@lean_kernel
def _smooth(
    totals: Floats, ks: Floats, n_classes: int, strength: float, is_softmax: bool, listed: Floats, unlisted: Floats
) -> None:
    """Turn the shares in `listed` into probabilities, and fill in `unlisted`. `strength` is beta or a pseudo count."""
    for query in range(len(listed)):
        shares = listed[query]
        if not is_softmax:
            doubt = strength / (ks[query] + strength * n_classes)
            for slot in range(len(shares)):
                shares[slot] = shares[slot] * (1 - doubt * n_classes) + doubt
            unlisted[query] = doubt
            continue
        scale = strength * (min(totals[query], _LARGEST_TOTAL) / ks[query])
        top = 0.0
        for slot in range(len(shares)):
            top = max(top, shares[slot])
        least_power = math.exp(max(-scale * top, -WIDEST_LOGIT))
        # Slots without votes add exactly 0. Their number depends on the batch, and must change no digit.
        total = n_classes * least_power
        for slot in range(len(shares)):
            shares[slot] = math.exp(max(scale * (shares[slot] - top), -WIDEST_LOGIT))
            total += shares[slot] - least_power
        for slot in range(len(shares)):
            shares[slot] /= total
        unlisted[query] = least_power / total


class Smoothing(NamedTuple):
    """A pseudo count, or a softmax's inverse temperature. With neither, probabilities are the shares of the vote."""

    pseudo_count: float | None = None
    beta: float | None = None

    def _by_slot(self, tally: Tally) -> tuple[Floats, Floats]:
        """The (n_queries, n_slots) probabilities, and the (n_queries,) probability of each class without a slot."""
        unlisted = np.zeros(len(tally.shares))
        is_softmax = self.beta is not None
        if not (is_softmax or self.pseudo_count):
            return tally.shares, unlisted
        listed = tally.shares.copy()
        strength = float(self.beta or self.pseudo_count or 0)
        _smooth(tally.totals, tally.ks, tally.n_classes, strength, is_softmax, listed, unlisted)
        return listed, unlisted

    def probabilities(self, tally: Tally, winners: Ints | None = None) -> Floats:
        """The (n_queries, n_classes) probabilities. Any (n_queries,) `winners` of tied votes are made the argmax."""
        listed, unlisted = self._by_slot(tally)
        probabilities = spread(listed, tally.columns, tally.n_classes, unlisted[:, None])
        if winners is not None:
            lift_winners(probabilities, winners)
        return probabilities

    def losses(self, loss: str, tally: Tally, codes: Ints) -> Floats:
        """Each query's "log_loss" or "brier" score, given the (n_queries,) true classes."""
        listed, unlisted = self._by_slot(tally)
        sum_of_squares = np.einsum("ij,ij->i", listed, listed) + tally.n_unlisted * unlisted**2
        return probability_losses(loss, tally.of_truth(listed, codes, unlisted), sum_of_squares)


def _fit_pseudo_count(tally: Tally, codes: Ints, weights: Floats) -> float:
    """A pseudo count mixes the shares with the uniform distribution, and the log loss is convex in the mixture."""
    # One imagined row that the vote gets wholly wrong, and one wholly right, keep the count positive and finite.
    shares = np.append(tally.of_truth(tally.shares, codes), [0, 1])
    weights = np.append(weights, [1, 1])
    gaps = 1 / tally.n_classes - shares

    def likelihood_slope(mixture: float) -> float:
        """The derivative of the log likelihood, which falls as the mixture grows."""
        return float(weights @ (gaps / (shares + mixture * gaps)))

    if likelihood_slope(_LARGEST_MIXTURE) >= 0:
        mixture = _LARGEST_MIXTURE
    else:
        mixture = brentq(likelihood_slope, 0.1 / weights.sum(), _LARGEST_MIXTURE, rtol=1e-9)
    return float(tally.ks.max() * mixture / (1 - mixture) / tally.n_classes)


def fit_smoothing(tally: Tally, codes: Ints, weights: Floats, *, bounded: bool) -> Smoothing:
    """The pseudo count or the beta with the lowest log loss on held-out votes, given (n_queries,) classes and weights.

    Beta needs a `bounded` kernel. Under 1 / distance, one row that happened to lie close would bring certainty.
    """
    by_count = Smoothing(pseudo_count=_fit_pseudo_count(tally, codes, weights))
    if not bounded:
        return by_count
    scores = tally.counts_over_k
    by_softmax = Smoothing(beta=fit_beta(scores, tally.of_truth(scores, codes), weights, tally.n_unlisted))
    count_loss = weights @ by_count.losses("log_loss", tally, codes)
    softmax_loss = weights @ by_softmax.losses("log_loss", tally, codes)
    return by_softmax if softmax_loss < count_loss * (1 - _ROUNDING) else by_count
