"""The report's charts, each as the address of an inline image."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearfit.encoding.pixels import open_image
from nearfit.runtime.arrays import Array
from nearfit.selection.folds import sample_rows
from nearfit.selection.plot import plain

_MOST_LABELLED_CLASSES = 15
_MOST_DRAWN_CLASSES = 200
_POINTS = 2000


def _inline(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def chart(draw: Callable[[Axes], object]) -> str:
    figure = Figure(figsize=(4.8, 3.7), layout="constrained")
    ax = figure.subplots()
    ax.spines[["top", "right"]].set_visible(False)
    draw(ax)
    with io.BytesIO() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # Labels in scripts that the font lacks are in the tables too.
        figure.savefig(file, format="png", dpi=150)
        return _inline("png", file.getvalue())


def thumbnail(path: str) -> str | None:
    try:
        image = open_image(path, 64)
    except Exception:  # The file may have moved or changed since the fit; its path is shown either way.
        return None
    image.thumbnail((112, 112))
    with io.BytesIO() as file:
        image.save(file, "JPEG", quality=75)
        return _inline("jpeg", file.getvalue())


def confusion(ax: Axes, truth: Array, predicted: Array, classes: Any) -> None:
    n_classes = min(len(classes), _MOST_DRAWN_CLASSES)
    counts, drawn = np.zeros((n_classes, n_classes)), (truth < n_classes) & (predicted < n_classes)
    np.add.at(counts, (truth[drawn], predicted[drawn]), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    # The root makes rare mistakes visible beside the diagonal.
    ax.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    ax.set(xlabel="predicted", ylabel="true")
    if n_classes > _MOST_LABELLED_CLASSES:
        ax.set(xlabel="predicted class, in sorted order", ylabel="true class")
        return
    names = [plain(label, 16) for label in classes]
    slanted = sum(map(len, names)) > 36
    ax.set_xticks(range(n_classes), names, rotation=40 * slanted, ha="right" if slanted else "center")
    ax.set_yticks(range(n_classes), names)
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.4 else "black"
        ax.text(
            column,
            row,
            f"{counts[row, column]:.0f}",
            ha="center",
            va="center",
            color=colour,
            size=10 if n_classes < 7 else 7,
        )


def reliability(ax: Axes, confidences: Array, right: Array) -> None:
    ax.plot([0, 1], [0, 1], color="grey", linestyle="--", linewidth=1)
    bins = np.minimum((10 * confidences).astype(int), 9)
    used = [bins == number for number in range(10) if (bins == number).sum() >= 3]
    shares, counts = np.array([right[own].mean() for own in used]), np.array([own.sum() for own in used])
    smoothed = (shares * counts + 1) / (counts + 2)
    ax.errorbar(
        [confidences[own].mean() for own in used],
        shares,
        np.sqrt(smoothed * (1 - smoothed) / counts),
        marker="o",
        capsize=2,
    )
    ax.set(xlabel="probability given to the prediction", ylabel="share that were right", xlim=(0, 1.02), ylim=(0, 1.04))


def against_predictions(ax: Axes, predicted: Array, values: Array, *, residuals: bool) -> None:
    shown = sample_rows(len(values), _POINTS)
    ax.scatter(predicted[shown], values[shown], s=9, alpha=0.4, linewidths=0)
    ends = np.array([predicted[shown].min(), predicted[shown].max()])
    ax.plot(ends, ends * (not residuals), color="grey", linestyle="--", linewidth=1)
    ax.locator_params(nbins=5)
    ax.set(xlabel="predicted", ylabel="true − predicted" if residuals else "true")
