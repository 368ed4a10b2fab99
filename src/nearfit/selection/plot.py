"""Pictures of a tuning curve and of the coefficients along it."""

from typing import TYPE_CHECKING

import numpy as np

from nearfit.runtime.arrays import Array, Floats
from nearfit.selection.losses import LOSS_TITLES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from nearfit.selection.curve import Selection

# An axis is logarithmic if its ends differ by more than this factor.
_WIDEST_LINEAR_RATIO = 20
_NAMED_COEFFICIENTS = 10
_DRAWN_COEFFICIENTS = 200
# Each rule's title, marker and colour.
_PICK_STYLES = {"best": ("best", "*", "C3"), "one_se": ("one-SE", "s", "C2")}


def plain(text: object, longest: int = 40) -> str:
    """Users' text as Matplotlib must get it to draw it as written, and not as mathematics."""
    shown = " ".join(str(text).split())
    if len(shown) > longest:
        shown = shown[: longest - 1] + "…"
    return shown.replace("$", r"\$")


def axes_or_new(ax: "Axes | None") -> "Axes":
    """The axes given, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    _, new_axes = plt.subplots(layout="constrained")
    return new_axes


def _set_up_axis(selection: "Selection", ax: "Axes", x: str) -> Array:
    """Set up the horizontal axis, and return the (n_candidates,) places of the candidates on it."""
    if x not in ("candidates", "dof"):
        raise ValueError(f"x must be 'candidates' or 'dof', not {x!r}.")
    places = selection.dof if x == "dof" else selection.candidates
    spans_decades = np.min(places) > 0 and np.max(places) > _WIDEST_LINEAR_RATIO * np.min(places)
    # Ridge's degrees of freedom come close to 0, and that end would fill a logarithmic axis.
    is_ridge_dof = x == "dof" and selection.parameter == "alpha"
    if spans_decades and not is_ridge_dof:
        ax.set_xscale("log")
        if selection.parameter == "k":
            ax.xaxis.set_major_formatter("{x:g}")
    ax.set_xlabel("degrees of freedom" if x == "dof" else selection.parameter)
    return places


def plot_path(selection: "Selection", path: Floats, names: list[str], rule: str, ax: "Axes | None", x: str) -> "Axes":
    """Draw the largest of the (n_candidates, n_features) coefficients, and mark the rule's pick."""
    ax = axes_or_new(ax)
    places = _set_up_axis(selection, ax, x)
    by_size = np.argsort(-np.abs(path).max(axis=0))
    named = by_size[:_NAMED_COEFFICIENTS]
    unnamed = by_size[_NAMED_COEFFICIENTS:_DRAWN_COEFFICIENTS]
    if len(unnamed):
        ax.plot(places, path[:, unnamed], color="lightgrey", linewidth=0.6)
    lines = ax.plot(places, path[:, named])
    ax.axvline(places[selection.position(rule)], color="grey", linestyle="--", linewidth=1)
    ax.set_ylabel("coefficient")
    ax.legend(lines, [plain(names[column]) for column in named], frameon=False, fontsize="small")
    return ax


def plot_selection(selection: "Selection", ax: "Axes | None", x: str) -> "Axes":
    """Draw the mean loss with its error bars, the one-standard-error ceiling, and both picks."""
    ax = axes_or_new(ax)
    places = _set_up_axis(selection, ax, x)
    ax.errorbar(places, selection.mean, selection.se, marker="o", markersize=3, capsize=2, elinewidth=0.6)
    best = selection.position("best")
    ceiling = selection.mean[best] + selection.se[best]
    ax.axhline(ceiling, color="grey", linestyle="--", linewidth=1, label="lowest + 1 standard error")
    for rule, (title, marker, colour) in _PICK_STYLES.items():
        position = selection.position(rule)
        ax.plot(
            places[position],
            selection.mean[position],
            marker,
            color=colour,
            label=f"{title}: {selection.parameter} = {selection.pick(rule):.4g}",
            markersize=12,
            fillstyle="none",
            markeredgewidth=1.5,
            zorder=3,
        )
    ax.set_ylabel(f"held-out {LOSS_TITLES.get(selection.loss, selection.loss)}")
    ax.legend(frameon=False)
    return ax
