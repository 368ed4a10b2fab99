"""The held-out loss of each candidate, and the two rules that pick one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nearfit.runtime.arrays import Array, Floats
from nearfit.selection.plot import plot_selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RULES = ("best", "one_se")
# Means that differ only by the order of a sum count as equal.
_ROUNDING = 1e-12


class GridEdgeWarning(UserWarning):
    """The best candidate lies at the edge of a default grid, so a better one may lie beyond it.

    Pass your own candidates to look further. If the largest k wins, the features may also say little about the target.

    Examples
    --------
    >>> import warnings
    >>> from nearfit import GridEdgeWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", GridEdgeWarning)
    """


@dataclass(frozen=True, eq=False)
class Selection:
    """A tuning curve: the held-out loss of each candidate. The CV estimators keep theirs as `selection_`.

    Candidates run from the simplest, which has the fewest degrees of freedom, to the most flexible. So the largest k
    or alpha comes first. Each parameter is also an attribute.

    Parameters
    ----------
    parameter : {"k", "alpha"}
        What was tuned.
    loss : str
        The name of the loss, such as "error", "log_loss", "brier", "mse" or "mae". Lower is better, so a ridge
        estimator's `scoring` is negated.
    candidates : ndarray of shape (n_candidates,)
        The values that were tried.
    mean : ndarray of shape (n_candidates,)
        Each one's loss, averaged over the folds.
    se : ndarray of shape (n_candidates,)
        The standard error of that mean: across the folds or, for leave-one-out and a single split, across the rows.
    dof : ndarray of shape (n_candidates,)
        Each one's degrees of freedom: n_samples / k for neighbours, and Σ s² / (s² + alpha) for ridge.
    fold_losses : ndarray of shape (n_folds, n_candidates), or None
        The loss in each fold. None for leave-one-out.

    Attributes
    ----------
    best : int or float
        The simplest candidate at the lowest mean.
    one_se : int or float
        The simplest candidate whose mean is within one standard error of the lowest.

    Examples
    --------
    >>> from nearfit import KNeighborsRegressorCV
    >>> model = KNeighborsRegressorCV(n_neighbors=[1, 2, 3], weights="uniform", cv="loo")
    >>> selection = model.fit([[0], [1], [3], [7]], [0, 2, 4, 10]).selection_
    >>> selection.candidates
    array([3, 2, 1])
    >>> selection.mean.round(2)
    array([24.89, 16.75, 12.  ])
    >>> selection.se[-1].round(2).item()
    8.0
    >>> selection.best, selection.one_se
    (1, 2)
    """

    parameter: str
    loss: str
    candidates: Array
    mean: Floats
    se: Floats
    dof: Floats
    fold_losses: Floats | None

    def _simplest_within(self, limit: float) -> int:
        return int(np.argmax(self.mean <= limit + _ROUNDING * abs(limit)))

    def position(self, rule: str) -> int:
        """Find where a rule's pick stands among the candidates.

        Parameters
        ----------
        rule : {"best", "one_se"}
            The lowest mean, or the simplest candidate within one standard error of it.

        Returns
        -------
        int
            An index into `candidates`, `mean`, `se` and `dof`.
        """
        if rule not in RULES:
            raise ValueError(f"rule must be 'best' or 'one_se', not {rule!r}.")
        lowest = self._simplest_within(float(np.min(self.mean)))
        if rule == "best":
            return lowest
        return self._simplest_within(self.mean[lowest] + np.nan_to_num(self.se[lowest]))

    def pick(self, rule: str) -> Any:
        """Choose a candidate.

        Parameters
        ----------
        rule : {"best", "one_se"}
            The lowest mean, or the simplest candidate within one standard error of it.

        Returns
        -------
        int or float
            The k or the alpha.
        """
        return self.candidates[self.position(rule)].item()

    @property
    def best(self) -> Any:
        """The simplest candidate at the lowest mean."""
        return self.pick("best")

    @property
    def one_se(self) -> Any:
        """The simplest candidate whose mean is within one standard error of the lowest."""
        return self.pick("one_se")

    def plot(self, ax: "Axes | None" = None, *, x: Literal["candidates", "dof"] = "candidates") -> "Axes":
        """Draw the curve, with error bars and both picks.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.
        x : {"candidates", "dof"}, default="candidates"
            Whether the horizontal axis shows the candidates or their degrees of freedom.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        return plot_selection(self, ax, x)
