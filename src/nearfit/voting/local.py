"""Ridge regression on each query's weighted neighbours."""

from collections.abc import Sequence

import numpy as np

from nearfit.runtime.arrays import Array, spans
from nearfit.voting.electorate import Neighbourhood, Roll, Targets
from nearfit.voting.vote import Poll, Weighting

_CELLS_AT_ONCE = 1 << 18


class LocalFits:
    """A poll in which each site votes for itself gives the weights, ties and kernels included."""

    def __init__(self, roll: Roll, X: Array, values: Array) -> None:
        self.poll = Poll(roll, Targets.of_classes(roll.site_of, len(roll.site_weights)))
        self._X, self._values, self._roll = X, values, roll
        self._rows = np.unique(roll.site_of, return_index=True)[1]
        self._sums = np.column_stack([np.bincount(roll.site_of, roll.row_weights * column) for column in values.T])

    def predict(
        self, queries: Array, near: Neighbourhood, k: int, weighting: Weighting, alphas: Sequence[float]
    ) -> Array:
        """(n_queries, n_alphas, n_outputs) predictions at the rows `queries`, with weights that add up to k."""
        votes = self.poll.vote(near, np.array([k]), weighting)
        used = int(np.flatnonzero(votes.shares[:, 0].any(axis=0))[-1]) + 1
        sites, shares = votes.columns[:, :used], votes.shares[:, 0, :used]
        sums, masses = self._sums[sites], self._roll.site_weights[sites]
        if len(near.own):
            withheld = (sites == self._roll.site_of[near.own, None]) * self._roll.row_weights[near.own, None]
            sums, masses = sums - withheld[:, :, None] * self._values[near.own, None], masses - withheld
        values = sums / np.where(masses > 0, masses, 1)[:, :, None]
        predictions = np.empty((len(sites), len(alphas), values.shape[2]))
        for some in spans(len(sites), _CELLS_AT_ONCE // (used * self._X.shape[1])):
            offsets = self._X[self._rows[sites[some]]] - queries[some, None].astype(np.float64)
            predictions[some] = _ridge_at_origin(offsets, values[some], shares[some], k, alphas)
        return predictions


def _ridge_at_origin(offsets: Array, values: Array, shares: Array, k: int, alphas: Sequence[float]) -> Array:
    """The value at the origin of one weighted ridge fit for each query, solved in the smaller dimension."""
    centre, level = shares[:, None] @ offsets, shares[:, None] @ values
    roots = np.sqrt(k * shares)[:, :, None]
    design, residuals = (offsets - centre) * roots, (values - level) * roots
    across = design.swapaxes(1, 2)
    wide = design.shape[2] > design.shape[1]
    gram, left, right = (
        (design @ across, centre @ across, residuals) if wide else (across @ design, centre, across @ residuals)
    )
    size, predictions = np.einsum("ijj->i", gram).max(), []
    for alpha in alphas:
        if alpha > 1e-8 * size:
            shift = left @ np.linalg.solve(gram + alpha * np.eye(gram.shape[1]), right)
        else:  # The Gram matrix has lost the digits that so small a penalty needs.
            u, s, vt = np.linalg.svd(design, full_matrices=False)
            real = s > 1e-13 * np.maximum(s[:, :1], np.abs(centre).max(axis=2))
            gains = np.divide(s, s * s + alpha, out=np.zeros_like(s), where=real)
            shift = (centre @ vt.swapaxes(1, 2)) * gains[:, None] @ (u.swapaxes(1, 2) @ residuals)
        predictions.append(level - shift)
    return np.concatenate(predictions, axis=1)
