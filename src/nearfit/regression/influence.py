"""How much each training row bears on a fit, and pictures of that."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from nearfit.regression.robust import LEAST_SLACK
from nearfit.runtime.arrays import Floats, Ints
from nearfit.selection.folds import sample_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 2000
_EXTREME_POINTS = 100
_NAMED_POINTS = 3
_BANDS = 10
_ROWS_PER_BAND = 15
_COOK_CONTOURS = (0.5, 1.0)


class Influence(NamedTuple):
    """One target's training rows. Each array is (n_rows,). A row of leverage 1 or weight 0 has NaN for a residual."""

    fitted: Floats
    residuals: Floats  # times the root of the weight, over the noise's standard deviation
    leverages: Floats
    residual_dof: int
    n_parameters: int

    @property
    def _slacks(self) -> Floats:
        return np.where(self.leverages < 1 - LEAST_SLACK, 1 - self.leverages, np.nan)

    @property
    def internal(self) -> Floats:
        """Each residual over its standard error."""
        return self.residuals / np.sqrt(self._slacks)

    @property
    def external(self) -> Floats:
        """The same with the noise estimated from the other rows."""
        if self.residual_dof < 2:
            return np.full(len(self.residuals), np.nan)
        internal = self.internal
        with np.errstate(divide="ignore"):
            external: Floats = internal * np.sqrt((self.residual_dof - 1) / (self.residual_dof - internal**2).clip(0))
        return external

    @property
    def cooks(self) -> Floats:
        """How far the fit moves if the row is left out."""
        return self.internal**2 * self.leverages / (self.n_parameters * self._slacks)


def _largest(values: Floats, count: int) -> Ints:
    """The rows of the largest magnitudes, largest first."""
    (known,) = np.isfinite(values).nonzero()
    return known[np.argsort(-np.abs(values[known]), kind="stable")[:count]]


def _scatter(ax: "Axes", x: Floats, y: Floats, concern: Floats, names: Ints) -> None:
    """Draw a sample of the rows and all those of most concern, and name the worst."""
    extremes = _largest(concern, _EXTREME_POINTS)
    shown = np.union1d(sample_rows(len(x), _POINTS), extremes)
    ax.scatter(x[shown], y[shown], s=10, alpha=0.45, linewidths=0)
    for row in extremes[:_NAMED_POINTS]:
        ax.annotate(str(names[row]), (x[row], y[row]), (3, 2), textcoords="offset points", size="small")
    ax.locator_params(nbins=5)


def _trend(ax: "Axes", x: Floats, y: Floats) -> None:
    """Draw the mean of y in equally full bands of x."""
    (known,) = np.isfinite(y).nonzero()
    n_bands = min(_BANDS, len(known) // _ROWS_PER_BAND)
    if n_bands > 1:
        bands = np.array_split(known[np.argsort(x[known])], n_bands)
        ax.plot([x[rows].mean() for rows in bands], [y[rows].mean() for rows in bands], color="C3")


def _residuals(ax: "Axes", influence: Influence, names: Ints) -> None:
    internal = influence.internal
    ax.axhline(0, color="grey", linestyle="--", linewidth=1)
    _scatter(ax, influence.fitted, internal, internal, names)
    _trend(ax, influence.fitted, internal)
    ax.set(xlabel="fitted value", ylabel="studentised residual")


def _quantiles(ax: "Axes", influence: Influence, names: Ints) -> None:
    internal = influence.internal
    ranks = np.argsort(np.argsort(internal))  # NaN sorts last.
    expected = special.ndtri((ranks + 0.5) / max(1, np.isfinite(internal).sum()))
    ax.axline((0, 0), slope=1, color="grey", linestyle="--", linewidth=1)
    _scatter(ax, expected, internal, internal, names)
    ax.set(xlabel="normal quantile", ylabel="studentised residual")


def _spread(ax: "Axes", influence: Influence, names: Ints) -> None:
    roots = np.sqrt(np.abs(influence.internal))
    _scatter(ax, influence.fitted, roots, roots, names)
    _trend(ax, influence.fitted, roots)
    ax.set(xlabel="fitted value", ylabel="√|studentised residual|")


def _leverage(ax: "Axes", influence: Influence, names: Ints) -> None:
    _scatter(ax, influence.leverages, influence.internal, influence.cooks, names)
    ax.set(xlabel="leverage", ylabel="studentised residual", xlim=(0, ax.get_xlim()[1]), ylim=ax.get_ylim())
    leverages = np.linspace(0, min(1, ax.get_xlim()[1]), 200)[1:]
    for distance in _COOK_CONTOURS:
        reach = np.sqrt(distance * influence.n_parameters * (1 - leverages) / leverages)
        ax.plot(leverages, np.column_stack([reach, -reach]), color="grey", linestyle=":", linewidth=1)


# Each plot by its title, which says what to look for. `names` holds the number that labels each row.
PLOTS = {
    "A curve means a missing term": _residuals,
    "Normal noise follows the line": _quantiles,
    "A slope means uneven noise": _spread,
    "Rows beyond a dotted line steer the fit": _leverage,
}
