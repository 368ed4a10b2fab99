"""The report's charts, each as the address of an inline image."""

import base64
import io
import warnings
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearfit.encoding.pixels import open_image
from nearfit.runtime.arrays import Array, Bools, Floats, Ints
from nearfit.selection.folds import sample_rows
from nearfit.selection.plot import plain

_MOST_LABELLED_CLASSES = 15
_MOST_DRAWN_CLASSES = 200
_POINTS = 2000
_LETTERS_ACROSS = 36
_BINS, _FEWEST_IN_A_BIN = 10, 3


def _inline(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def chart(draw: Callable[[Axes], object]) -> str:
    """The picture that `draw` makes on fresh axes."""
    figure = Figure(figsize=(4.8, 3.7), layout="constrained")
    ax = figure.subplots()
    ax.spines[["top", "right"]].set_visible(False)
    draw(ax)
    with io.BytesIO() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # Labels in scripts that the font lacks are in the tables too.
        figure.savefig(file, format="png", dpi=150)
        return _inline("png", file.getvalue())


def thumbnail(path: str) -> str | None:
    """A small copy of an image, or None if it has moved or changed since the fit."""
    try:
        image = open_image(path, 64)
    except Exception:  # Its path is shown either way.
        return None
    image.thumbnail((112, 112))
    with io.BytesIO() as file:
        image.save(file, "JPEG", quality=75)
        return _inline("jpeg", file.getvalue())


def confusion(ax: Axes, truth: Ints, predicted: Ints, classes: Array) -> None:
    """Draw how many rows of each class were given each class. Both are (n_rows,) codes."""
    n_classes = min(len(classes), _MOST_DRAWN_CLASSES)
    is_drawn = (truth < n_classes) & (predicted < n_classes)
    counts = np.zeros((n_classes, n_classes), np.int64)
    np.add.at(counts, (truth[is_drawn], predicted[is_drawn]), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    # The root makes rare mistakes visible beside the diagonal.
    ax.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    if n_classes > _MOST_LABELLED_CLASSES:
        ax.set(xlabel="predicted class, in sorted order", ylabel="true class")
        return
    ax.set(xlabel="predicted", ylabel="true")
    names = [plain(label, 16) for label in classes]
    are_crowded = sum(map(len, names)) > _LETTERS_ACROSS
    ax.set_xticks(range(n_classes), names, rotation=40 if are_crowded else 0, ha="right" if are_crowded else "center")
    ax.set_yticks(range(n_classes), names)
    size = 10 if n_classes < 7 else 7
    for row, column in np.argwhere(counts):
        is_dark = shares[row, column] > 0.4
        colour = "white" if is_dark else "black"
        ax.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=size)


def reliability(ax: Axes, probabilities: Floats, came_true: Bools) -> None:
    """Draw how often (n_rows,) probabilities came true, in ten bins."""
    ax.plot([0, 1], [0, 1], color="grey", linestyle="--", linewidth=1)
    bin_of = np.minimum((_BINS * probabilities).astype(int), _BINS - 1)
    counts = np.bincount(bin_of, minlength=_BINS)
    is_used = counts >= _FEWEST_IN_A_BIN
    n_true = np.bincount(bin_of, came_true, _BINS)[is_used]
    totals = np.bincount(bin_of, probabilities, _BINS)[is_used]
    counts = counts[is_used]
    # One imagined row each way gives a bin that was always right an error bar too.
    smoothed = (n_true + 1) / (counts + 2)
    ax.errorbar(totals / counts, n_true / counts, np.sqrt(smoothed * (1 - smoothed) / counts), marker="o", capsize=2)
    ax.set(xlabel="probability given to the prediction", ylabel="share that were right", xlim=(0, 1.02), ylim=(0, 1.04))


def against_predictions(ax: Axes, predicted: Floats, values: Floats, *, residuals: bool) -> None:
    """Draw a sample of the true values, or of the residuals, against the predictions."""
    shown = sample_rows(len(values), _POINTS)
    ax.scatter(predicted[shown], values[shown], s=9, alpha=0.4, linewidths=0)
    ends = [predicted[shown].min(), predicted[shown].max()]
    ax.plot(ends, [0, 0] if residuals else ends, color="grey", linestyle="--", linewidth=1)
    ax.locator_params(nbins=5)
    ax.set(xlabel="predicted", ylabel="true − predicted" if residuals else "true")
