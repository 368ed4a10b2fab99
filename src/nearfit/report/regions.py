"""Pictures of a classifier that has two features."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from nearfit.runtime.arrays import Floats, UserData
from nearfit.selection.plot import axes_or_new, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARGIN = 0.05
_MOST_DISTINCT_COLOURS = 10


class _Plane(NamedTuple):
    probabilities: Floats  # (resolution, resolution, n_classes), from the bottom left
    extent: tuple[float, float, float, float]  # left, right, bottom, top


def _plane(model: BaseEstimator, X: UserData, resolution: int) -> _Plane:
    """Class probabilities on a grid that covers X."""
    points = np.asarray(X, np.float64)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"These plots need exactly two features, but X has shape {points.shape}.")
    ranges = np.ptp(points, axis=0)
    margins = _MARGIN * np.where(ranges > 0, ranges, 1)
    across, up = np.linspace(points.min(axis=0) - margins, points.max(axis=0) + margins, resolution).T
    grid = [axis.ravel() for axis in np.meshgrid(across, up)]
    queries = type(X)(dict(zip(X.columns, grid, strict=True))) if hasattr(X, "columns") else np.column_stack(grid)
    probabilities = model.predict_proba(queries).reshape(resolution, resolution, -1)
    return _Plane(probabilities, (across[0], across[-1], up[0], up[-1]))


def _colours(n_classes: int) -> Floats:
    """RGBA, of shape (n_classes, 4)."""
    from matplotlib import colormaps

    if n_classes <= _MOST_DISTINCT_COLOURS:
        return np.asarray(colormaps["tab10"](np.arange(n_classes)))
    return np.asarray(colormaps["turbo"](np.linspace(0, 1, n_classes)))


def _draw_rows(ax: "Axes", model: BaseEstimator, X: UserData, y: UserData) -> None:
    if hasattr(X, "columns"):
        ax.set(xlabel=plain(X.columns[0]), ylabel=plain(X.columns[1]))
    if y is None:
        return
    points = np.asarray(X, np.float64)
    dots = []
    for label, colour in zip(model.classes_, _colours(len(model.classes_)), strict=True):
        across, up = points[np.asarray(y) == label].T
        dots.append(ax.scatter(across, up, s=16, color=colour, edgecolors="white", linewidths=0.5))
    if len(dots) <= _MOST_DISTINCT_COLOURS:
        ax.legend(dots, map(plain, model.classes_), fontsize="small")


def plot_decision_regions(
    model: BaseEstimator, X: UserData, y: UserData = None, *, ax: "Axes | None" = None, resolution: int = 200
) -> "Axes":
    """Colour the plane around X by the predicted class.

    Parameters
    ----------
    model : classifier
        Any fitted one that has `predict_proba` and two features.
    X : array-like of shape (n_rows, 2)
        The rows that the picture must cover.
    y : array-like of shape (n_rows,), default=None
        Their labels. If given, the rows are drawn too.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.
    resolution : int, default=200
        The number of points predicted along each side.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import nearfit
    >>> X, y = [[0, 0], [0, 1], [2, 0], [2, 1]], ["a", "a", "b", "b"]
    >>> ax = nearfit.plot_decision_regions(nearfit.KNeighborsClassifier(1).fit(X, y), X, y)
    """
    probabilities, extent = _plane(model, X, resolution)
    colours = _colours(probabilities.shape[2])[probabilities.argmax(axis=2)]
    ax = axes_or_new(ax)
    ax.imshow(colours, extent=extent, origin="lower", aspect="auto", alpha=0.25)
    _draw_rows(ax, model, X, y)
    return ax


def plot_probability_map(
    model: BaseEstimator,
    X: UserData,
    y: UserData = None,
    *,
    label: object = None,
    ax: "Axes | None" = None,
    resolution: int = 200,
) -> "Axes":
    """Shade the plane around X by the probability of one class.

    Parameters
    ----------
    model : classifier
        Any fitted one that has `predict_proba` and two features.
    X : array-like of shape (n_rows, 2)
        The rows that the picture must cover.
    y : array-like of shape (n_rows,), default=None
        Their labels. If given, the rows are drawn too.
    label : label, default=None
        The class to show. None shows the last of `model.classes_`.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.
    resolution : int, default=200
        The number of points predicted along each side.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import nearfit
    >>> X, y = [[0, 0], [0, 1], [2, 0], [2, 1]], ["a", "a", "b", "b"]
    >>> ax = nearfit.plot_probability_map(nearfit.KNeighborsClassifier(3).fit(X, y), X, y, label="a")
    """
    classes = list(model.classes_)
    if label is not None and label not in classes:
        raise ValueError(f"The model has no class {label!r}.")
    place = -1 if label is None else classes.index(label)
    probabilities, extent = _plane(model, X, resolution)
    ax = axes_or_new(ax)
    image = ax.imshow(
        probabilities[:, :, place], extent=extent, origin="lower", aspect="auto", cmap="Greys", vmin=0, vmax=1
    )
    ax.figure.colorbar(image, ax=ax, label=f"probability of {plain(classes[place])}")
    _draw_rows(ax, model, X, y)
    return ax
