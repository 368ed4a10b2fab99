"""How one column becomes features: for distances, for a straight linear model and for a curved one."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from nearfit.runtime.arrays import Array
from nearfit.tables.spelling import case_matters, category_key, with_synonyms

_KNOTS = 65
_BENDS = 8
_CLIP = 5.0
_ONE_HOT = {"distance": 12, "plain": 100, "straight": 100, "curved": 100}
_MOST_MEANS = 4
_PRIOR_ROWS = 10
_MEAN_FOLDS = 5
_DATE_PARTS = {
    "": lambda dates: dates.dt.epoch("ms") / 86_400_000,
    "month": lambda dates: dates.dt.month(),
    "weekday": lambda dates: dates.dt.weekday(),
    "hour": lambda dates: dates.dt.hour(),
}


class Feature(NamedTuple):
    label: str
    values: Array


def _spread(values: Array) -> float:
    peak = float(np.abs(values).max(initial=0)) or 1.0
    return peak * float((values / peak).std()) or 1.0


@dataclass(frozen=True)
class Numbers:
    """A numeric column, or one `part` of a date. Gaps take the median, and a flag marks them."""

    column: str
    part: str | None
    centre: float
    scale: float
    knots: Array
    ranks: Array
    skewed: bool
    has_gaps: bool
    n_bends: int

    @staticmethod
    def read(cells: pl.Series, part: str | None) -> Array:
        return (cells if part is None else _DATE_PARTS[part](cells)).cast(pl.Float64).to_numpy()

    @classmethod
    def learn(cls, frame: pl.DataFrame, column: str, part: str | None) -> "Numbers | None":
        values = cls.read(frame[column], part)
        known = np.sort(values[~np.isnan(values)])
        if not len(known) or (known[0] == known[-1] and (part or len(known) == len(values))):
            return None
        sample = known[np.linspace(0, len(known) - 1, min(len(known), 16 * _KNOTS)).round().astype(np.int64)]
        knots = np.unique(
            np.append(sample[::16], [*np.unique(sample)[:: max(1, len(np.unique(sample)) // 16)], known[-1]])
        )
        ranks = (np.searchsorted(known, knots, "left") + np.searchsorted(known, knots, "right")) / (2 * len(known))
        centre, scale, ranked = float(known[len(known) // 2]), _spread(known), np.interp(sample, knots, ranks)
        # Outliers would otherwise squeeze all other values together.
        scale = _spread(np.clip(known - centre, -_CLIP * scale, _CLIP * scale))
        skewed = len(knots) > 2 and np.corrcoef(ranked, (sample - centre) / scale)[0, 1] < 0.96
        n_bends = min(_BENDS if len(known) < 5000 else 2 * _BENDS, len(knots) - 2, len(known) // 50)
        return cls(
            column,
            part,
            centre,
            scale,
            knots,
            (ranks - ranked.mean()) / _spread(ranked),
            bool(skewed),
            len(known) < len(values) and not part,
            n_bends,
        )

    @property
    def label(self) -> str:
        return self.column if self.part is None else f"{self.column} ({self.part or 'days since 1970'})"

    def describe(self) -> str:
        if self.part is not None:
            return self.part or "date, as days"
        return "number" + ", skewed, so also ranked" * self.skewed + ", gaps flagged" * self.has_gaps

    def features(self, cells: pl.Series, purpose: str, targets: Array | None) -> list[Feature]:
        values, name = self.read(cells, self.part), self.label
        gaps = np.isnan(values)
        values = np.where(gaps, self.centre, values)
        scaled = np.clip((values - self.centre) / self.scale, -1e30, 1e30)
        features = [
            Feature(name, scaled if purpose in ("plain", "straight") else np.clip(scaled, -2 * _CLIP, 2 * _CLIP))
        ]
        if purpose == "distance" and self.skewed:
            features.append(Feature(f"{name} (rank)", np.interp(values, self.knots, self.ranks)))
        if purpose == "curved" and self.n_bends > 0:
            edges = self.knots[np.linspace(0, len(self.knots) - 1, self.n_bends + 2).round().astype(np.int64)]
            features += [
                Feature(f"{name} from {low:g}", np.clip((values - low) / (high - low), 0, 1))
                for low, high in pairwise(edges)
            ]
        return features + [Feature(f"{name} is missing", gaps)] * self.has_gaps


def _level_means(codes: Array, n_levels: int, targets: Array) -> Array:
    """Each level's mean target, shrunk towards the overall mean of 0. The last row is for unseen levels."""
    sums = np.column_stack([np.bincount(codes, column, n_levels + 1) for column in targets.T])
    return sums / (np.bincount(codes, minlength=n_levels + 1) + _PRIOR_ROWS)[:, None]


@dataclass(frozen=True)
class Categories:
    """Levels run from the most common. An empty cell is a level of its own."""

    column: str
    levels: list[str]
    keep_case: bool
    n_repeated: int
    means: Array  # (n_levels + 1, n_means)

    @classmethod
    def learn(cls, frame: pl.DataFrame, column: str, targets: Array | None) -> "Categories | None":
        keep_case = case_matters(frame[column].drop_nulls().unique().to_list())
        keys = cls._keys(frame[column], keep_case).alias("key")
        # Equally common levels keep their order of appearance, so that renaming them changes nothing.
        levels, counts = (
            keys.to_frame().group_by("key", maintain_order=True).len().sort("len", descending=True, maintain_order=True)
        )
        if len(levels) < 2:
            return None
        plain = cls(column, levels.to_list(), keep_case, int((counts > 1).sum()), np.empty((len(levels) + 1, 0)))
        if targets is None or len(levels) < 3:
            return plain
        means = _level_means(plain.codes(frame[column]), len(levels), targets[:, :_MOST_MEANS])
        return cls(column, plain.levels, keep_case, plain.n_repeated, means)

    @staticmethod
    def _keys(cells: pl.Series, keep_case: bool) -> pl.Series:
        distinct = cells.drop_nulls().unique()
        return cells.replace(
            distinct, pl.Series([category_key(cell, keep_case) for cell in distinct], dtype=pl.String)
        ).fill_null("")

    def codes(self, cells: pl.Series) -> Array:
        """Each cell's place among the levels, or their number if it has none."""
        places = with_synonyms({level: place for place, level in enumerate(self.levels)})
        keys = self._keys(cells, self.keep_case)
        return keys.replace_strict(places, default=len(self.levels), return_dtype=pl.Int64).to_numpy()

    def describe(self) -> str:
        return f"category, {len(self.levels):,} levels" + ", also by their mean target" * bool(self.means.size)

    def features(self, cells: pl.Series, purpose: str, targets: Array | None) -> list[Feature]:
        """With `targets` these are the training rows, and where levels are thin none sees its own target."""
        codes, n_levels = self.codes(cells), len(self.levels)
        if n_levels == 2:  # An unseen level lies halfway.
            return [Feature(f"{self.column} = {self.levels[1] or '(empty)'}", np.array([0, 1, 0.5])[codes])]
        n_listed = min(self.n_repeated, _ONE_HOT[purpose])
        features = [
            Feature(f"{self.column} = {self.levels[code] or '(empty)'}", codes == code) for code in range(n_listed)
        ]
        if purpose == "plain" or (purpose != "distance" and n_levels <= _ONE_HOT[purpose]):
            return features
        means = self.means[codes]
        if targets is not None and self.means.size and len(codes) < 30 * n_levels:
            folds = np.random.default_rng(0).permutation(len(codes)) % _MEAN_FOLDS
            for held in (folds == fold for fold in range(_MEAN_FOLDS)):
                means[held] = _level_means(codes[~held], n_levels, targets[~held, :_MOST_MEANS])[codes[held]]
        return features + [
            Feature(f"{self.column} (mean target {place + 1})", 2 * own) for place, own in enumerate(means.T)
        ]


Treatment = Numbers | Categories


def learn_treatments(frame: pl.DataFrame, roles: dict[str, str], targets: Array | None) -> list[Treatment]:
    learned: list[Treatment | None] = []
    for column, role in roles.items():
        if role == "category":
            learned.append(Categories.learn(frame, column, targets))
        elif role in ("number", "date"):
            learned += [Numbers.learn(frame, column, part) for part in (_DATE_PARTS if role == "date" else [None])]
    return [treatment for treatment in learned if treatment]
