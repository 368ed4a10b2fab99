"""The four ways in which a feature follows from a column's readings, and their evaluation for many features at once.

A table is first turned into *readings*, of shape (n_channels, n_rows): each number, each part of a date and each
category's code is one channel. NumPy is then called once for each kind of formula and not once for each feature,
which is what makes a single row quick.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nearfit.runtime.arrays import Floats, Ints


class Ramp(NamedTuple):
    """(reading - start) / length, kept between low and high."""

    channel: int
    start: float
    length: float
    low: float
    high: float


class Curve(NamedTuple):
    """The broken line through the points (knots, heights), flat beyond its ends."""

    channel: int
    knots: Floats
    heights: Floats


class Gap(NamedTuple):
    """1 where the cell was empty."""

    channel: int


class Match(NamedTuple):
    """1 where the reading is this code."""

    channel: int
    code: int


Formula: TypeAlias = Ramp | Curve | Gap | Match


class Formulas:
    """Formulas grouped by kind. `fills`, of shape (n_channels,), stand in for the gaps in each channel."""

    def __init__(self, formulas: Sequence[Formula], fills: Floats) -> None:
        self._width = len(formulas)
        self._fills = fills[:, None]
        self._curves = [(place, formula) for place, formula in enumerate(formulas) if isinstance(formula, Curve)]
        self._ramp_places, self._ramp_channels, self._ramp_terms = _gathered(formulas, Ramp)
        self._gap_places, self._gap_channels, _ = _gathered(formulas, Gap)
        self._match_places, self._match_channels, (self._match_codes,) = _gathered(formulas, Match)

    def evaluate(self, readings: Floats) -> Floats:
        """The features, of shape (n_features, n_rows), for readings of shape (n_channels, n_rows)."""
        is_gap = np.isnan(readings)
        filled = np.where(is_gap, self._fills, readings)
        features = np.empty((self._width, readings.shape[1]))

        starts, lengths, lows, highs = self._ramp_terms
        ramps = filled[self._ramp_channels]
        ramps -= starts
        ramps /= lengths
        np.maximum(ramps, lows, out=ramps)
        np.minimum(ramps, highs, out=ramps)
        features[self._ramp_places] = ramps

        for place, curve in self._curves:
            features[place] = np.interp(filled[curve.channel], curve.knots, curve.heights)
        if len(self._gap_places):
            features[self._gap_places] = is_gap[self._gap_channels]
        if len(self._match_places):
            features[self._match_places] = filled[self._match_channels] == self._match_codes
        return features


def _gathered(formulas: Sequence[Formula], kind: type[Ramp | Gap | Match]) -> tuple[Ints, Ints, tuple[Floats, ...]]:
    """For the formulas of one kind: their places, their channels, and each other field as a column."""
    places = [place for place, formula in enumerate(formulas) if isinstance(formula, kind)]
    fields = np.array([formulas[place] for place in places], np.float64).reshape(len(places), len(kind._fields))
    channels = fields[:, 0].astype(np.int64)
    return np.array(places, np.int64), channels, tuple(field[:, None].copy() for field in fields.T[1:])
