"""From the members' readings of held-out rows to their calibrations and weights."""

from typing import NamedTuple, Self

import numpy as np

from nearfit.auto.target import Target
from nearfit.auto.weights import PULL, Mix
from nearfit.runtime.arrays import Array, Floats, Ints

# A member with less than this share of the weight is not worth its time and room.
_LEAST_SHARE = 0.02
# A member's readings are alike, so a slight pull is enough to settle their weights.
_PULL_WITHIN_A_MEMBER = 0.5

# Each member's (n_readings, n_rows, n_scores) readings, by its label.
Readings = dict[str, Floats]


def rows_of(readings: Readings, rows: Ints) -> Readings:
    """The readings of just some of the rows."""
    return {label: own[:, rows] for label, own in readings.items()}


class Recipe(NamedTuple):
    """How to blend: every member's calibration, the labels of those that earn a weight, and their mix."""

    calibrations: dict[str, Mix]
    kept: list[str]
    mix: Mix

    @classmethod
    def fit(cls, target: Target, readings: Readings, y: Array, weights: Floats | None, *, plain: bool) -> Self:
        """The recipe for held-out rows. A `plain` model keeps its own likeliest class, so it gets no offsets."""
        calibrations = {
            label: target.fit_mix(own, y, weights, _PULL_WITHIN_A_MEMBER, with_offsets=not plain)
            for label, own in readings.items()
        }
        labels = list(readings)
        if len(labels) == 1:
            return cls(calibrations, labels, Mix(np.ones(1), np.zeros(target.n_scores)))
        scores = np.array([calibrations[label].of(readings[label]) for label in labels])
        mix = target.fit_mix(scores, y, weights, PULL, with_offsets=True)
        earns = mix.weights >= _LEAST_SHARE * mix.weights.sum()
        if not earns.all():
            mix = target.fit_mix(scores[earns], y, weights, PULL, with_offsets=True)
        kept = [label for label, earned in zip(labels, earns, strict=True) if earned]
        weighted = [label for label, weight in zip(kept, mix.weights, strict=True) if weight]
        return cls(calibrations, weighted, Mix(mix.weights[mix.weights > 0], mix.offsets))

    def member_scores(self, readings: Readings) -> dict[str, Floats]:
        """Each member's own (n_rows, n_scores) scores."""
        return {label: self.calibrations[label].of(own) for label, own in readings.items()}

    def blended(self, member_scores: dict[str, Floats]) -> Floats:
        """The blend's scores."""
        return self.mix.of(np.array([member_scores[label] for label in self.kept]))

    def scores(self, readings: Readings) -> Floats:
        """The blend's (n_rows, n_scores) scores. Only the members that were kept need have readings."""
        return self.blended(self.member_scores({label: readings[label] for label in self.kept}))
