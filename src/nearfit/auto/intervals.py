"""Prediction intervals whose width follows the row.

Trees forecast how far each row's truth may lie above and below its prediction. Held-out errors, as multiples of those
forecasts, then give the conformal quantiles.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, NamedTuple, Self

import numpy as np

from nearfit.auto.blend import Blend
from nearfit.auto.preparation import Prepared
from nearfit.encoding.columns import Encoding, TableColumns
from nearfit.encoding.numbers import NumberColumn
from nearfit.encoding.styles import BRIEF
from nearfit.runtime.arrays import Floats, Ints
from nearfit.runtime.stored import Finite, Shape, require
from nearfit.trees.forest import Forest, Tree
from nearfit.trees.randomised import randomised_trees

_FEWEST_FOR_TREES = 100
_FEWEST_FOR_TWO_SIDES = 50
_TREES_PER_PART = 12
_MOST_FEATURES = 24
# A leaf holds at least the number of held-out rows to this power.
_LEAF_POWER = 0.35
# A band has enough rows for this many to fall outside each bound. Its quantile is shrunk towards that of all rows.
_MOST_BANDS = 10
_MISSES_PER_BAND = 12
_OWN_SHARE = 0.75
# Each side's forecast takes this share from the other's, since either alone is noisy.
_SHARED = 0.3
# No forecast is below this share of the typical error.
_LEAST_SCALE = 0.01
# The slope beyond the training range is read over this share of the range, and may be up to this many times steeper.
_INWARDS = 0.25
_STEEPEST = 2.0


def conformal_quantile(values: Floats, level: float) -> float:
    """The bound that a new value stays within at this rate, or infinity if the `values` are too few."""
    place = math.ceil(level * (len(values) + 1) - 1e-9) - 1
    return float(np.partition(values, place)[place]) if place < len(values) else math.inf


def _telling_features(encoding: Encoding, readings: Floats, sizes: Floats) -> Encoding:
    """The features that go most with the size of the errors."""
    if len(encoding.features) <= _MOST_FEATURES:
        return encoding
    features = encoding.matrix(readings).astype(np.float64)
    spreads = features.std(axis=0)
    links = np.abs((sizes - sizes.mean()) @ features) / np.where(spreads > 0, spreads, np.inf)
    kept = np.sort(np.argsort(-links, kind="stable")[:_MOST_FEATURES])
    return replace(encoding, features=[encoding.features[place] for place in kept])


def _signals(encoding: Encoding, readings: Floats, predictions: Floats, surroundings: Floats, unit: float) -> Floats:
    """What the trees see, of shape (n_rows, n_signals)."""
    signals = np.column_stack([predictions / unit, surroundings, encoding.matrix(readings)])
    largest = np.finfo(np.float32).max
    return signals.clip(-largest, largest).astype(np.float32)


def _scales(sides: Floats) -> Floats:
    """From the trees' mean errors below and above, of shape (n_rows, 2), to the scale of each side."""
    scales: Floats = np.maximum((1 - _SHARED) * sides + _SHARED * sides[:, ::-1], _LEAST_SCALE)
    return scales


@dataclass(frozen=True, eq=False)
class Widths:
    """Trees that forecast the errors below and above a prediction, in multiples of `unit`."""

    encoding: Encoding
    forest: Forest
    unit: Finite

    def _check_state(self) -> None:
        require(self.unit > 0 and self.forest.n_outputs == 2, "its intervals have no widths")

    def scales(self, blend: Blend, rows: Prepared, predictions: Floats) -> Floats:
        """The scale of each row's errors below and above, of shape (n_rows, 2)."""
        signals = _signals(self.encoding, rows.readings, predictions, blend.surroundings(rows), self.unit)
        return self.unit * _scales(self.forest.predict(signals))


class Errors(NamedTuple):
    """Held-out rows, as the intervals learn from them."""

    readings: Floats  # (n_channels, n_rows), by the final preparation
    predictions: Floats  # (n_rows,)
    surroundings: Floats  # (n_rows, n_signals)
    errors: Floats  # (n_rows,): the truth less the prediction
    parts: list[Ints]


def _fit_widths(columns: TableColumns, held_out: Errors, seed: int) -> tuple[Widths, Floats]:
    """The trees, and the (n_rows, 2) scales that each part of the rows gets from those grown on the other parts."""
    readings, predictions, surroundings, errors, parts = held_out
    unit = float(np.abs(errors).mean())
    sides = np.maximum(np.column_stack([-errors, errors]) / unit, 0)
    encoding = _telling_features(Encoding.in_style(columns, BRIEF), readings, np.abs(errors))
    signals = _signals(encoding, readings, predictions, surroundings, unit)
    grow = partial(
        randomised_trees, n_trees=_TREES_PER_PART, leaf_rows=round(len(errors) ** _LEAF_POWER), feature_share=0.5
    )

    def averaged(trees: list[Tree]) -> Forest:
        return Forest.of(trees, signals.shape[1], 2, scale=1 / len(trees))

    all_trees: list[Tree] = []
    scales = np.empty_like(sides)
    for part in parts:
        others = np.delete(np.arange(len(errors)), part)
        trees = grow(signals[others], sides[others], seed=seed + len(all_trees))
        scales[part] = unit * _scales(averaged(trees).predict(signals[part]))
        all_trees += trees
    return Widths(encoding, averaged(all_trees), unit), scales


@dataclass(frozen=True, eq=False)
class Intervals:
    """Held-out errors, and what scales them.

    Attributes
    ----------
    predictions : ndarray of shape (n_held_out,)
        Ascending.
    misses : ndarray of shape (n_held_out, 2)
        How far the truth was below each prediction, and above it, in multiples of that side's scale.
    two_sided : bool
        Whether each side has its own quantile. If not, both hold the absolute errors.
    widths : Widths or None
        None gives every row the same width.
    bounded : list of str
        The columns whose values beyond the training range widen an interval.
    """

    predictions: Annotated[Floats, Shape("n_held_out")]
    misses: Annotated[Floats, Shape("n_held_out two")]
    two_sided: bool
    widths: Widths | None
    bounded: list[str]

    @classmethod
    def fit(cls, columns: TableColumns, held_out: Errors, time: str | None, seed: int) -> Self:
        """Learn from held-out rows. Those lay beyond the training times already, so `time` widens nothing."""
        numbers = [
            column.name for column in columns.columns if isinstance(column, NumberColumn) and column.is_a_measure
        ]
        errors = held_out.errors
        two_sided = len(errors) >= _FEWEST_FOR_TWO_SIDES
        misses = np.column_stack([-errors, errors])
        widths = None
        if len(errors) >= _FEWEST_FOR_TREES and len(held_out.parts) > 1 and errors.any():
            widths, scales = _fit_widths(columns, held_out, seed)
            misses /= scales
        ascending = np.argsort(held_out.predictions, kind="stable")
        return cls(
            predictions=held_out.predictions[ascending],
            misses=misses[ascending] if two_sided else np.abs(misses[ascending]),
            two_sided=two_sided,
            widths=widths,
            bounded=[name for name in numbers if name != time],
        )

    def _check_state(self) -> None:
        require(self.misses.shape[1] == 2, "its intervals do not have two sides")

    def _multiples(self, side: int, predictions: Floats, level: float) -> Floats:
        """How many scales each interval reaches on one side. Bands of similar predictions each have their own."""
        misses = self.misses[:, side]
        overall = conformal_quantile(misses, level)
        n_bands = min(_MOST_BANDS, int(len(misses) * (1 - level) / _MISSES_PER_BAND))
        if self.widths is None or n_bands < 2:
            return np.full(len(predictions), overall)
        middles = [band[len(band) // 2] for band in np.array_split(self.predictions, n_bands)]
        own = np.array([conformal_quantile(band, level) for band in np.array_split(misses, n_bands)])
        return np.asarray(np.interp(predictions, middles, _OWN_SHARE * own + (1 - _OWN_SHARE) * overall))

    def _beyond_the_range(self, blend: Blend, rows: Prepared, predictions: Floats) -> Floats:
        """The least and the most that each prediction could be, of shape (n_rows, 2), before any error.

        Past the training range, nothing shows whether the trend at its edge stops, goes on or steepens.
        """
        reach = np.column_stack([predictions, predictions])
        channels, lows, highs = blend.preparation.columns.ranges(self.bounded)
        excess = np.nan_to_num(rows.readings[channels] - rows.readings[channels].clip(lows, highs))
        share_beyond = np.abs(excess / (highs - lows)).max(axis=0, initial=0)
        beyond = np.flatnonzero(share_beyond)
        if not len(beyond):
            return reach
        at_edge, inside = rows.take(beyond), rows.take(beyond)
        stretch = share_beyond[beyond] / _INWARDS
        at_edge.readings[channels] = at_edge.readings[channels].clip(lows, highs)
        inside.readings[channels] = at_edge.readings[channels] - excess[:, beyond] / stretch
        if_it_stops = blend.outputs(at_edge)[:, 0]
        trend = (if_it_stops - blend.outputs(inside)[:, 0]) * stretch
        possible = np.column_stack([predictions[beyond], if_it_stops, if_it_stops + _STEEPEST * trend])
        reach[beyond] = np.column_stack([possible.min(axis=1), possible.max(axis=1)])
        return reach

    def bounds(self, blend: Blend, rows: Prepared, predictions: Floats, level: float) -> Floats:
        """Lower and upper bounds, of shape (n_rows, 2), around (n_rows,) predictions."""
        side_level = (1 + level) / 2 if self.two_sided else level
        multiples = np.column_stack([self._multiples(side, predictions, side_level) for side in range(2)])
        # An interval holds its own prediction, even if nearly all errors went one way.
        reaches = np.maximum(multiples, 0) * [-1, 1]
        scales = 1.0 if self.widths is None else self.widths.scales(blend, rows, predictions)
        bounds: Floats = self._beyond_the_range(blend, rows, predictions) + scales * reaches
        return bounds
