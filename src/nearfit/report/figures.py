"""The report's charts, each drawn on given axes, and their conversion to the address of an inline image."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from nearfit.encoding.pixels import open_image
from nearfit.runtime.arrays import Array, Bools, Floats, Ints
from nearfit.runtime.text import rounded
from nearfit.selection.folds import sample_rows
from nearfit.selection.plot import plain
from nearfit.selection.ranking import Tally

_MOST_LABELLED_CLASSES = 15
_MOST_DRAWN_CLASSES = 200
_MOST_LINES = 6
_POINTS = 2000
_LETTERS_ACROSS = 36
_BINS = 10
_FEWEST_IN_A_BIN = 3
_ROWS_PER_BAND = 40
_PERIODS = 12
# As shares of the span of the effects.
_MARGIN = 0.06
_ROOM_BELOW_NO_CHANCE = 0.05
_GUIDE: dict[str, Any] = {"color": "grey", "linestyle": "--", "linewidth": 1}


def _inline(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _tick_text(value: float, _place: float) -> str:
    text = rounded(round(value, 12), 6)
    may_be_a_year = abs(value) < 10_000
    return text.replace(",", "") if may_be_a_year else text


def _percent_text(value: float, _place: float) -> str:
    return f"{rounded(round(100 * value, 9), 4)}%"


def chart(draw: Callable[[Axes], object], height: float = 3.5) -> str:
    """The picture that `draw` makes on fresh axes."""
    figure = Figure(figsize=(4.8, height), layout="constrained")
    ax = figure.subplots()
    ax.spines[["top", "right"]].set_visible(False)
    draw(ax)
    for axis in (ax.xaxis, ax.yaxis):
        if type(axis.get_major_formatter()) is ScalarFormatter:
            axis.set_major_formatter(_tick_text)
    with io.BytesIO() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # Labels in scripts that the font lacks are in the tables too.
        figure.savefig(file, format="png", dpi=130)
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


def _in_percent(ax: Axes) -> None:
    ax.locator_params(nbins=6)
    ax.xaxis.set_major_formatter(_percent_text)
    ax.yaxis.set_major_formatter(_percent_text)


def _along(ax: Axes, values: Array) -> None:
    """Mark the horizontal axis for some numbers or dates."""
    if values.dtype.kind == "M":
        locator = AutoDateLocator(maxticks=7)  # type: ignore[no-untyped-call]
        ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    else:
        ax.locator_params(axis="x", nbins=5)


def gains(ax: Axes, tally: Tally, label: object) -> None:
    """Draw the share of a class that is found by taking the rows likeliest to be of it."""
    ax.plot([0, 1], [0, 1], label="at random", **_GUIDE)
    ax.plot(tally.flagged / tally.flagged[-1], tally.recalls, label="by the model")
    ax.set(xlabel="rows taken, likeliest first", ylabel=f"share of “{plain(label, 16)}” found")
    ax.legend(frameon=False, loc="lower right")
    _in_percent(ax)


def precision_recall(ax: Axes, tally: Tally, label: object) -> None:
    """Draw precision against recall, above the precision of flagging at random."""
    ax.axhline(tally.precisions[-1], label="at random", **_GUIDE)
    ax.step(tally.recalls[1:], tally.precisions[1:], label="by the model")
    ax.set(xlabel=f"recall: share of “{plain(label, 16)}” flagged", ylabel="precision: flags that are right")
    ax.set_ylim(0, 1.03)
    ax.legend(frameon=False)
    _in_percent(ax)


def reliability(ax: Axes, chances: Floats, came_true: Bools, weights: Floats, outcome: str) -> None:
    """Draw how often (n_rows,) chances came true, in ten bins that are equally full."""
    bin_of = np.searchsorted(np.quantile(chances, np.arange(1, _BINS) / _BINS), chances)
    counts, totals, n_true, expected = (
        np.bincount(bin_of, own)[np.bincount(bin_of) >= _FEWEST_IN_A_BIN]
        for own in (None, weights, weights * came_true, weights * chances)
    )
    given, found = expected / totals, n_true / totals
    # One imagined row each way gives a bin that was always right an error bar too.
    smoothed = (found * counts + 1) / (counts + 2)
    ax.axline((0, 0), slope=1, **_GUIDE)
    ax.errorbar(given, found, np.sqrt(smoothed * (1 - smoothed) / counts), marker="o", capsize=2)
    ax.set(xlabel="chance that the model gave", ylabel=f"share that were {plain(outcome, 20)}")
    _in_percent(ax)


def truth_against_predictions(ax: Axes, predicted: Floats, truth: Floats) -> None:
    """Draw a sample of the true values against the predictions, and the band that held 90% of them."""
    bands = np.array_split(np.argsort(predicted), min(_BINS, len(truth) // _ROWS_PER_BAND) or 1)
    middles = [np.median(predicted[rows]) for rows in bands]
    misses = np.array([np.quantile(truth[rows] - predicted[rows], [0.05, 0.95]) for rows in bands])
    line = np.array([predicted.min(), *middles, predicted.max()])
    lower, upper = (line + np.interp(line, middles, side) for side in misses.T)
    ax.fill_between(line, lower, upper, alpha=0.18, linewidth=0, label="holds 90%")
    shown = sample_rows(len(truth), _POINTS)
    ax.scatter(predicted[shown], truth[shown], s=9, alpha=0.4, linewidths=0, color="C0")
    ax.plot(line, line, **_GUIDE)
    ax.locator_params(nbins=5)
    ax.set(xlabel="predicted", ylabel="true")
    ax.legend(frameon=False, loc="upper left")


def residuals(ax: Axes, predicted: Floats, truth: Floats) -> None:
    """Draw a sample of the errors against the predictions."""
    shown = sample_rows(len(truth), _POINTS)
    ax.scatter(predicted[shown], (truth - predicted)[shown], s=9, alpha=0.4, linewidths=0)
    ax.axhline(0, **_GUIDE)
    ax.locator_params(nbins=5)
    ax.set(xlabel="predicted", ylabel="true − predicted")


def error_over_time(ax: Axes, times: Array, errors: Floats, weights: Floats, title: str) -> None:
    """Draw the mean of (n_rows,) errors in each of twelve equally full periods."""
    periods = np.array_split(np.argsort(times, kind="stable"), min(_PERIODS, len(times)))
    means = [np.average(errors[rows], weights=weights[rows]) for rows in periods]
    ax.plot(times[[rows[len(rows) // 2] for rows in periods]], means, marker="o")
    ax.set(ylabel=title)
    ax.set_ylim(bottom=0)
    _along(ax, times)


def _effect_limits(outputs: list[pl.Series], span: float, *, are_chances: bool) -> tuple[float, float]:
    """The ends of an axis that holds the outputs and covers at least `span`."""
    low, high = np.min(outputs), np.max(outputs)
    unused_span = max(span - (high - low), 0)
    margin = (unused_span / 2 + _MARGIN * span) or 1
    least = -_ROOM_BELOW_NO_CHANCE * span if are_chances else -np.inf
    return max(low - margin, least), high + margin


def effect(ax: Axes, frame: pl.DataFrame, span: float) -> None:
    """Draw a column's effect, from `model.effect`, over at least `span` of the output so that small ones look small."""
    values = frame["value"].to_numpy()
    are_categories = frame["value"].dtype == pl.String
    are_chances = "prediction" not in frame
    outputs = sorted(frame.drop("value"), key=lambda own: -np.ptp(own.to_numpy()))[:_MOST_LINES]
    labels = [plain(output.name.removeprefix("p_"), 14) for output in outputs]
    for output, label in zip(outputs, labels, strict=True):
        colour = f"C{frame.get_column_index(output.name) - 1}"  # A class keeps its colour in every chart.
        if are_categories:
            ax.plot(output, range(len(values)), "o", label=label, color=colour)
        else:
            ax.plot(values, output, marker="." if len(values) < _BINS else "", label=label, color=colour)

    limits = _effect_limits(outputs, span, are_chances=are_chances)
    if are_categories:
        output_axis: Axis = ax.xaxis
        ax.set_xlim(limits)
        ax.set_yticks(range(len(values)), [plain(value, 18) for value in values])
        ax.set_ylim(len(values) - 0.5, -0.5)
        ax.grid(axis="y", alpha=0.3)
        ax.locator_params(axis="x", nbins=4)
    else:
        output_axis = ax.yaxis
        ax.set_ylim(limits)
        _along(ax, values)

    if are_chances:
        output_axis.set_label_text(f"chance of “{labels[0]}”" if len(labels) == 1 else "chance")
        output_axis.set_major_formatter(_percent_text)
    else:
        output_axis.set_label_text("prediction")
    if len(outputs) > 1:
        ax.legend(frameon=False, fontsize="small")
