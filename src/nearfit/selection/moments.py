"""The mean of some losses and its standard error, over rows, groups of rows or folds."""

import math
from collections.abc import Iterable
from typing import Self

import numpy as np

from nearfit.runtime.arrays import Array, Floats


class Moments:
    """The weighted mean and standard error of each column, gathered a block of rows at a time.

    Attributes
    ----------
    count : the number of rows with a positive weight
    weight : the sum of their weights
    mean : array of shape (n_columns,)
    """

    def __init__(self, n_columns: int) -> None:
        self.count = 0
        self.weight = 0.0
        self.mean: Floats = np.zeros(n_columns)
        self._squared_weight = 0.0
        self._scatter: Floats = np.zeros(n_columns)  # Σ weight (value - mean)²

    @classmethod
    def of(cls, values: Floats, weights: Floats | None = None) -> Self:
        """The moments of (n_rows, n_columns) values under (n_rows,) weights."""
        if weights is None:
            weights = np.ones(len(values))
        moments = cls(values.shape[1])
        moments.weight = float(weights.sum())
        if moments.weight > 0:
            moments.count = int(np.count_nonzero(weights))
            moments._squared_weight = float(np.square(weights).sum())
            moments.mean = np.einsum("i,ij->j", weights, values) / moments.weight
            gaps = values - moments.mean
            moments._scatter = np.einsum("i,ij,ij->j", weights, gaps, gaps)
        return moments

    @classmethod
    def merged(cls, parts: "Iterable[Moments]", n_columns: int) -> Self:
        """The moments of all the rows behind `parts`."""
        total = cls(n_columns)
        for part in parts:
            total.merge(part)
        return total

    def merge(self, other: "Moments") -> None:
        """Take in the rows behind `other`."""
        if not other.weight:
            return
        total_weight = self.weight + other.weight
        gap = other.mean - self.mean
        self._scatter = self._scatter + other._scatter + gap * gap * (self.weight * other.weight / total_weight)
        self.mean = self.mean + gap * (other.weight / total_weight)
        self.count += other.count
        self.weight = total_weight
        self._squared_weight += other._squared_weight

    @property
    def se(self) -> Floats:
        """The sample standard deviation over √n, with Kish's effective n under weights. NaN for one row."""
        if self.count < 2:
            return np.full_like(self.mean, np.nan)
        effective_count = self.weight**2 / self._squared_weight
        se: Floats = np.sqrt(self._scatter / self.weight / (effective_count - 1))
        return se


def mean_and_se(losses: Floats, groups: Array | None = None, weights: Floats | None = None) -> tuple[float, float]:
    """The weighted mean of (n_rows,) losses, and its standard error, which is NaN for one row or one group.

    Rows of one group err together, so the groups are the independent units; without groups, the rows are.
    `groups` and `weights` have shape (n_rows,), and the scale of the weights does not matter.
    """
    mean = float(np.average(losses, weights=weights))
    if weights is None:
        weights = np.ones(len(losses))
    counted = weights > 0
    # How far each unit pulls the mean. These add up to zero.
    pulls = (losses[counted] - mean) * (weights[counted] / weights.sum())
    if groups is not None:
        _, group_of = np.unique(groups[counted], return_inverse=True)
        pulls = np.bincount(group_of, pulls)
    # In units of the largest, so that no square overflows.
    unit = float(np.abs(pulls).max()) or 1.0
    if not math.isfinite(unit):
        return mean, math.nan
    se_of_one_pull = float(Moments.of(pulls[:, None] / unit).se[0]) * unit
    return mean, len(pulls) * se_of_one_pull


def summarise(
    folds: list[Moments], *, leave_one_out: bool, repeats: float = 1.0
) -> tuple[Floats, Floats, Floats | None]:
    """The (n_candidates,) means and standard errors, and the (n_folds, n_candidates) fold losses.

    Leave-one-out passes all its rows as one fold, and gets no fold losses. It and a single split take the standard
    error across rows. If the folds hold each row out `repeats` times, they count as that many times fewer.
    """
    folds = [fold for fold in folds if fold.weight]
    if not folds:
        raise ValueError("No held-out row has a positive weight, so nothing can be scored.")
    fold_losses = np.array([fold.mean for fold in folds])
    overall = folds[0] if len(folds) == 1 else Moments.of(fold_losses)
    return overall.mean, overall.se * math.sqrt(repeats), None if leave_one_out else fold_losses
