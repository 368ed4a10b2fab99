"""The held-out loss of each candidate, and the two rules that pick one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nearfit.runtime.arrays import Array
from nearfit.selection.plot import plot_selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RULES = ("best", "one_se")
# Means that differ only by the order of a sum count as equal.
_ROUNDING = 1e-12


class GridEdgeWarning(UserWarning):
    """The best candidate lies at the edge of a default grid, so a better one may lie beyond it."""


@dataclass(frozen=True, eq=False)
class Selection:
    """A tuning curve. Candidates run from the simplest (fewest degrees of freedom) to the most flexible.

    Attributes
    ----------
    parameter : "k" or "alpha"
    loss : the name of the loss
    candidates, mean, se, dof : arrays of shape (n_candidates,)
    fold_losses : array of shape (n_folds, n_candidates), or None for leave-one-out
    """

    parameter: str
    loss: str
    candidates: Array
    mean: Array
    se: Array
    dof: Array
    fold_losses: Array | None

    def position(self, rule: str) -> int:
        """Where the pick of "best" or "one_se" stands in `candidates`."""
        lowest = self._simplest_within(np.min(self.mean))
        if rule == "best":
            return lowest
        return self._simplest_within(self.mean[lowest] + np.nan_to_num(self.se[lowest]))

    def _simplest_within(self, limit: float) -> int:
        return int(np.argmax(self.mean <= limit + _ROUNDING * abs(limit)))

    def pick(self, rule: str) -> Any:
        return self.candidates[self.position(rule)].item()

    @property
    def best(self) -> Any:
        """The simplest candidate at the lowest mean."""
        return self.pick("best")

    @property
    def one_se(self) -> Any:
        """The simplest candidate within one standard error of the lowest mean."""
        return self.pick("one_se")

    def plot(self, ax: "Axes | None" = None, *, x: Literal["candidates", "dof"] = "candidates") -> "Axes":
        """Draw the loss against the candidates or their degrees of freedom, with error bars and both picks."""
        return plot_selection(self, ax, x)
