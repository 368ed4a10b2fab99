"""Pictures of a classifier that has two features."""

from typing import TYPE_CHECKING, Any

import numpy as np

from nearfit.runtime.arrays import Array
from nearfit.selection.plot import axes_or_new, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _probabilities(model: Any, X: Any, resolution: int) -> tuple[Array, Array, Array]:
    """Class probabilities on a grid that covers X, with the grid's two axes."""
    points = np.asarray(X, np.float64)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"These plots need exactly two features, but X has shape {points.shape}.")
    margins = 0.05 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
    across, up = np.linspace(points.min(axis=0) - margins, points.max(axis=0) + margins, resolution).T
    grid = [axis.ravel() for axis in np.meshgrid(across, up)]
    queries = type(X)(dict(zip(X.columns, grid, strict=True))) if hasattr(X, "columns") else np.column_stack(grid)
    return across, up, model.predict_proba(queries).reshape(resolution, resolution, -1)


def _colours(n_classes: int) -> Array:
    from matplotlib import colormaps

    return (
        colormaps["tab10"](np.arange(n_classes))
        if n_classes <= 10
        else colormaps["turbo"](np.linspace(0, 1, n_classes))
    )


def _draw_rows(ax: "Axes", model: Any, X: Any, y: Any) -> None:
    if hasattr(X, "columns"):
        ax.set(xlabel=plain(X.columns[0]), ylabel=plain(X.columns[1]))
    if y is not None:
        points, labels = np.asarray(X, np.float64), np.asarray(y)
        pairs = zip(model.classes_, _colours(len(model.classes_)), strict=True)
        dots = [
            ax.scatter(
                points[labels == label, 0],
                points[labels == label, 1],
                16,
                color=colour,
                edgecolors="white",
                linewidths=0.5,
            )
            for label, colour in pairs
        ]
        if len(dots) <= 10:
            ax.legend(dots, map(plain, model.classes_), fontsize="small")


def plot_decision_regions(
    model: Any, X: Any, y: Any = None, *, ax: "Axes | None" = None, resolution: int = 200
) -> "Axes":
    """Colour the plane around X by the predicted class. With y, draw the rows too."""
    across, up, probabilities = _probabilities(model, X, resolution)
    ax, colours = axes_or_new(ax), _colours(probabilities.shape[2])[probabilities.argmax(axis=2)]
    ax.imshow(colours, extent=(across[0], across[-1], up[0], up[-1]), origin="lower", aspect="auto", alpha=0.25)
    _draw_rows(ax, model, X, y)
    return ax


def plot_probability_map(
    model: Any, X: Any, y: Any = None, *, label: Any = None, ax: "Axes | None" = None, resolution: int = 200
) -> "Axes":
    """Shade the plane around X by the probability of one class, by default the last."""
    classes = list(model.classes_)
    if label is not None and label not in classes:
        raise ValueError(f"The model has no class {label!r}.")
    place = -1 if label is None else classes.index(label)
    across, up, probabilities = _probabilities(model, X, resolution)
    ax, extent = axes_or_new(ax), (across[0], across[-1], up[0], up[-1])
    image = ax.imshow(
        probabilities[:, :, place], extent=extent, origin="lower", aspect="auto", cmap="Greys", vmin=0, vmax=1
    )
    ax.figure.colorbar(image, ax=ax, label=f"probability of {plain(classes[place])}")
    _draw_rows(ax, model, X, y)
    return ax
