"""What is learned about a column of categories, and the features that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from nearfit.encoding.formulas import Formula, Match, Ramp
from nearfit.encoding.styles import Style
from nearfit.runtime.arrays import Floats, Ints
from nearfit.runtime.stored import Shape, require
from nearfit.tables.spelling import case_matters, category_key, with_synonyms
from nearfit.tables.table import EMPTY, Cells, Text

_FEWEST_PRIOR_ROWS = 0.01
_MOST_PRIOR_ROWS = 20.0
# Makes a mean target about as wide as a standardised number.
_MEAN_SCALE = 0.5
# The channels. The mean targets take the rest.
_CODE, _WHICH_OF_TWO, _FIRST_MEAN = range(3)


def _used(cells: Cells) -> tuple[list[str], Ints]:
    """Texts that cover the cells, with "" for an empty one, and each cell's place among them."""
    assert isinstance(cells, Text)
    if len(cells.distinct) <= len(cells):
        return [*cells.distinct, ""], cells.codes  # EMPTY, being -1, picks the last.
    codes, places = np.unique(cells.codes, return_inverse=True)
    return ["" if code == EMPTY else cells.distinct[code] for code in codes.tolist()], places


def _count_levels(cells: Cells, keep_case: bool) -> dict[str, int]:
    """Each level's number of rows, from the most common.

    Equally common levels keep their order of appearance, so that renaming them changes nothing.
    """
    texts, places = _used(cells)
    present, first_rows, counts = np.unique(places, return_index=True, return_counts=True)
    totals: dict[str, int] = {}
    for turn in np.argsort(first_rows).tolist():
        key = category_key(texts[present[turn]], keep_case)
        totals[key] = totals.get(key, 0) + int(counts[turn])
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def _level_means(codes: Ints, n_levels: int, targets: Floats) -> Floats:
    """Shrunk means, of shape (n_levels + 1, n_means), of centred targets. The last row is for unseen levels.

    A mean is shrunk as if the level had some more rows at 0: as many as the variance within levels is times that
    between them, which gives the best guess at its true mean.
    """
    sums = np.column_stack([np.bincount(codes, column, n_levels + 1) for column in targets.T])
    counts = np.bincount(codes, minlength=n_levels + 1)[:, None]
    n_used = np.count_nonzero(counts)
    squares = np.square(targets).sum(axis=0)
    within = (squares - (np.square(sums) / np.maximum(counts, 1)).sum(axis=0)) / max(1, len(codes) - n_used)
    between = squares / max(1, len(codes)) - within
    prior_rows = np.clip(within / np.maximum(between, 1e-9), _FEWEST_PRIOR_ROWS, _MOST_PRIOR_ROWS)
    means: Floats = sums / (counts + prior_rows)
    return means


@dataclass(frozen=True, eq=False)
class CategoryColumn:
    """A column of categories. An empty cell is a level of its own.

    Attributes
    ----------
    levels : list of str
        Their keys. A level's place here is its code, and never changes.
    n_repeated : int
        How many levels there are up to the last that occurred more than once.
    means : ndarray of shape (n_levels + 1, n_means)
        Each level's mean targets, and then zeros for unseen levels.
    """

    name: str
    levels: list[str]
    keep_case: bool
    n_repeated: int
    means: Annotated[Floats, Shape("n_codes n_means")]

    @classmethod
    def learn(cls, name: str, cells: Cells, targets: Floats | None) -> Self | None:
        """Summarise the training cells and their (n_rows, n_means) targets. None if there is only one level."""
        texts, places = _used(cells)
        keep_case = case_matters([texts[place] for place in np.unique(places).tolist() if texts[place]])
        counts = _count_levels(cells, keep_case)
        if len(counts) < 2:
            return None
        n_repeated = sum(count > 1 for count in counts.values())
        column = cls(name, list(counts), keep_case, n_repeated, np.empty((len(counts) + 1, 0)))
        # With two levels, a mean would only repeat the indicator.
        return column if targets is None or len(counts) == 2 else column._with_means(cells, targets)

    def relearn(self, cells: Cells, targets: Floats) -> Self:
        """The summary of more cells. The known levels keep their codes, and new ones follow."""
        counts = _count_levels(cells, self.keep_case)
        levels = list(dict.fromkeys([*self.levels, *counts]))
        n_repeated = max((code + 1 for code, level in enumerate(levels) if counts.get(level, 0) > 1), default=0)
        column = replace(self, levels=levels, n_repeated=n_repeated, means=np.empty((len(levels) + 1, 0)))
        return column if len(levels) == 2 else column._with_means(cells, targets)

    def _with_means(self, cells: Cells, targets: Floats) -> Self:
        return replace(self, means=_level_means(self.codes(cells), len(self.levels), targets))

    def _check_state(self) -> None:
        require(len(self.levels) >= 2 and len(self.means) == len(self.levels) + 1, "a category's levels are cut short")
        require(0 <= self.n_repeated <= len(self.levels), "a category has more repeated levels than levels")

    @cached_property
    def _places(self) -> dict[str, int]:
        return with_synonyms({level: place for place, level in enumerate(self.levels)})

    @cached_property
    def _channels(self) -> Floats:
        """The readings of each code, of shape (n_channels, n_levels + 1)."""
        codes = np.arange(len(self.levels) + 1)
        which_of_two = np.where(codes < 2, codes, 0.5)  # Any other level lies halfway.
        return np.vstack([codes, which_of_two, self.means.T])

    @property
    def has_gaps(self) -> bool:
        """Whether a training cell was empty."""
        return "" in self._places

    @property
    def n_channels(self) -> int:
        """How many readings a cell gives."""
        return _FIRST_MEAN + int(self.means.shape[1])

    @property
    def fills(self) -> list[float]:
        """What stands in for a gap in each channel. A category's readings have none."""
        return [0.0] * self.n_channels

    def describe(self) -> str:
        """The treatment in words."""
        words = f"category, {len(self.levels):,} levels"
        return f"{words}, also by their mean target" if self.means.size else words

    def codes(self, cells: Cells) -> Ints:
        """Each cell's place among the levels, or their number if it has none."""
        texts, places = _used(cells)
        unseen = len(self.levels)
        codes = np.array([self._places.get(category_key(text, self.keep_case), unseen) for text in texts])
        return codes[places]

    def read(self, cells: Cells) -> Floats:
        """The readings, of shape (n_channels, n_rows)."""
        return self._channels.take(self.codes(cells), axis=1)

    def hold_out_means(self, readings: Floats, targets: Floats, parts: Sequence[Ints]) -> None:
        """Give each part of the training rows the means of the other parts, so that no row sees its own target."""
        codes = readings[_CODE].astype(np.int64)
        for rows in parts:
            others = np.ones(len(codes), bool)
            others[rows] = False
            means = _level_means(codes[others], len(self.levels), targets[others])
            readings[_FIRST_MEAN:, rows] = means[codes[rows]].T

    def features(self, style: Style) -> list[tuple[str, int]]:
        """The kind and the number of each feature."""
        if style.codes:
            return [("code", 0)]
        if len(self.levels) == 2:
            return [("which of two", 0)]
        n_listed = min(style.most_levels, len(self.levels) if style.lone_levels else self.n_repeated)
        n_means = self.means.shape[1] if len(self.levels) > style.means_above else 0
        return [("level", code) for code in range(n_listed)] + [("mean", number) for number in range(n_means)]

    def formula(self, kind: str, number: int, channel: int, *, bounded: bool) -> tuple[str, Formula]:
        """A feature's label and formula. `channel` is the first of this column's."""
        if kind == "code":
            return self.name, Ramp(channel + _CODE, 0.0, 1.0, 0.0, np.inf)
        if kind == "which of two":
            return self._label(1), Ramp(channel + _WHICH_OF_TWO, 0.0, 1.0, 0.0, 1.0)
        if kind == "level" and 0 <= number < len(self.levels):
            return self._label(number), Match(channel + _CODE, number)
        require(kind == "mean" and 0 <= number < self.means.shape[1], "a category lacks one of its features")
        label = f"{self.name} (mean target {number + 1})"
        return label, Ramp(channel + _FIRST_MEAN + number, 0.0, _MEAN_SCALE, -np.inf, np.inf)

    def _label(self, code: int) -> str:
        return f"{self.name} = {self.levels[code] or '(empty)'}"
