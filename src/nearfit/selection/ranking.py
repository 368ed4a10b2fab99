"""How well chances rank the rows of one class above the others, under any weights of the rows."""

from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Bools, Floats


class Tally(NamedTuple):
    """The weight of the rows, and of the positive ones, whose chance is at least each threshold.

    Each array has shape (n_thresholds + 1,), and starts with a threshold that no row reaches.
    """

    thresholds: Floats
    flagged: Floats
    hits: Floats

    @property
    def recalls(self) -> Floats:
        """The share of the positive rows that each threshold flags."""
        return self.hits / float(self.hits[-1])

    @property
    def precisions(self) -> Floats:
        """The share of the flagged rows that are positive, or 1 where none is flagged."""
        return np.divide(self.hits, self.flagged, out=np.ones(len(self.hits)), where=self.flagged > 0)

    def auc(self) -> float:
        """The chance that a positive row ranks above another, with ties counted as half."""
        false_alarms = self.flagged - self.hits
        return float(np.trapezoid(self.recalls, false_alarms) / false_alarms[-1])

    def average_precision(self) -> float:
        """The mean, over the positive rows, of the precision at each one's own chance."""
        return float(np.diff(self.recalls) @ self.precisions[1:])

    def lift(self, share: float) -> float:
        """How many times commoner positive rows are in the top `share` than in all. A tie counts in proportion."""
        return float(np.interp(share * self.flagged[-1], self.flagged, self.recalls) / share)


class Ranking:
    """Rows sorted once by their (n_rows,) chances, to be tallied under many weights."""

    def __init__(self, chances: Floats, is_positive: Bools) -> None:
        negated, self._places = np.unique(-chances, return_inverse=True)
        self._thresholds = np.append(np.inf, -negated)
        self._is_positive = is_positive

    def tally(self, weights: Floats) -> Tally:
        """The running totals under (n_rows,) weights."""
        flagged, hits = (
            np.bincount(self._places + 1, own, len(self._thresholds)).cumsum()
            for own in (weights, weights * self._is_positive)
        )
        return Tally(self._thresholds, flagged.astype(np.float64), hits.astype(np.float64))
