"""Pictures of a tuning curve and of the coefficients along it."""

from typing import TYPE_CHECKING

import numpy as np

from nearfit.runtime.arrays import Array
from nearfit.selection.losses import LOSS_TITLES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from nearfit.selection.curve import Selection


def plain(text: object, longest: int = 40) -> str:
    """Users' text as Matplotlib must get it to draw it as written, and not as mathematics."""
    shown = " ".join(str(text).split())
    return (shown if len(shown) <= longest else shown[: longest - 1] + "…").replace("$", r"\$")


def axes_or_new(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def _axis(selection: "Selection", ax: "Axes", x: str) -> Array:
    """Set up the horizontal axis, and return where the candidates stand on it."""
    if x not in ("candidates", "dof"):
        raise ValueError(f"x must be 'candidates' or 'dof', not {x!r}.")
    places = selection.dof if x == "dof" else selection.candidates
    if np.min(places) > 0 and np.max(places) > 20 * np.min(places) and (x, selection.parameter) != ("dof", "alpha"):
        ax.set_xscale("log")
        if selection.parameter == "k":
            ax.xaxis.set_major_formatter("{x:g}")
    ax.set_xlabel("degrees of freedom" if x == "dof" else selection.parameter)
    return places


def plot_path(selection: "Selection", path: Array, names: list[str], rule: str, ax: "Axes | None", x: str) -> "Axes":
    """The 10 largest coefficients are named; up to 200 are drawn."""
    ax = axes_or_new(ax)
    places, largest = _axis(selection, ax, x), np.argsort(-np.abs(path).max(axis=0))
    if len(largest) > 10:
        ax.plot(places, path[:, largest[10:200]], color="lightgrey", linewidth=0.6)
    lines = ax.plot(places, path[:, largest[:10]])
    ax.axvline(places[selection.position(rule)], color="grey", linestyle="--", linewidth=1)
    ax.set_ylabel("coefficient")
    ax.legend(lines, [plain(names[column]) for column in largest[:10]], frameon=False, fontsize="small")
    return ax


def plot_selection(selection: "Selection", ax: "Axes | None", x: str) -> "Axes":
    ax = axes_or_new(ax)
    places = _axis(selection, ax, x)
    ax.errorbar(places, selection.mean, selection.se, marker="o", markersize=3, capsize=2, elinewidth=0.6)
    best = selection.position("best")
    ceiling = selection.mean[best] + selection.se[best]
    ax.axhline(ceiling, color="grey", linestyle="--", linewidth=1, label="lowest + 1 standard error")
    for rule, title, marker, colour in (("best", "best", "*", "C3"), ("one_se", "one-SE", "s", "C2")):
        at = selection.position(rule)
        label = f"{title}: {selection.parameter} = {selection.pick(rule):.4g}"
        style = {"markersize": 12, "fillstyle": "none", "markeredgewidth": 1.5, "zorder": 3}
        ax.plot(places[at], selection.mean[at], marker, color=colour, label=label, **style)  # type: ignore[arg-type]
    ax.set_ylabel(f"held-out {LOSS_TITLES.get(selection.loss, selection.loss)}")
    ax.legend(frameon=False)
    return ax
