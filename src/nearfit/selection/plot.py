"""The picture of a tuning curve."""

from typing import TYPE_CHECKING

import numpy as np

from nearfit.selection.losses import LOSS_TITLES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from nearfit.selection.curve import Selection


def axes_or_new(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def plot_selection(selection: "Selection", ax: "Axes | None", x: str) -> "Axes":
    if x not in ("candidates", "dof"):
        raise ValueError(f"x must be 'candidates' or 'dof', not {x!r}.")
    ax = axes_or_new(ax)
    places = selection.dof if x == "dof" else selection.candidates
    ax.errorbar(places, selection.mean, selection.se, marker="o", markersize=3, capsize=2, elinewidth=0.6)
    best = selection.position("best")
    ceiling = selection.mean[best] + selection.se[best]
    ax.axhline(ceiling, color="grey", linestyle="--", linewidth=1, label="lowest + 1 standard error")
    for rule, title, marker, colour in (("best", "best", "*", "C3"), ("one_se", "one-SE", "s", "C2")):
        at = selection.position(rule)
        label = f"{title}: {selection.parameter} = {selection.pick(rule):.4g}"
        style = {"markersize": 12, "fillstyle": "none", "markeredgewidth": 1.5, "zorder": 3}
        ax.plot(places[at], selection.mean[at], marker, color=colour, label=label, **style)  # type: ignore[arg-type]
    if np.min(places) > 0 and np.max(places) > 20 * np.min(places):
        ax.set_xscale("log")
    ax.set_xlabel("degrees of freedom" if x == "dof" else selection.parameter)
    ax.set_ylabel(f"held-out {LOSS_TITLES[selection.loss]}")
    ax.legend(frameon=False)
    return ax
