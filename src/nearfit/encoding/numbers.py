"""What is learned about a column of numbers, or about one part of a date, and the features that it gives."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self, TypeAlias

import numpy as np

from nearfit.encoding.constants import is_constant
from nearfit.encoding.formulas import Curve, Formula, Gap, Ramp
from nearfit.encoding.styles import Style
from nearfit.runtime.arrays import Array, Floats
from nearfit.runtime.stored import Finite, Shape, require
from nearfit.tables.table import Cells, Dates

DatePart: TypeAlias = Literal["days", "month", "weekday", "hour"]
DATE_PARTS: tuple[DatePart, ...] = ("days", "month", "weekday", "hour")

_QUANTILES = 65
_SAMPLES_PER_QUANTILE = 16
_DISTINCT_KNOTS = 16
# Values beyond this many standard deviations do not widen the scale, and those beyond twice as many are clipped.
_OUTLYING = 5.0
# Leaves room to square a feature in float64.
_LARGEST_FEATURE = 1e30
# A number whose correlation with its own rank is below this is skewed.
_LEAST_STRAIGHTNESS = 0.96
_ROWS_PER_BEND = 50
_FEW_BENDS = 8
_MANY_BENDS = 16
_ROWS_FOR_MANY_BENDS = 5000

_MICROSECONDS_PER_HOUR = 3_600_000_000
_MILLISECONDS_PER_DAY = 86_400_000
_DAYS_SINCE_MONDAY_IN_1970 = 3


def numbers_in(cells: Cells, part: DatePart | None) -> Floats:
    """A column of numbers as it is, or one part of a column of dates, with NaN in the gaps."""
    if not isinstance(cells, Dates):
        assert isinstance(cells, np.ndarray)
        return cells
    values: Array
    if part == "days":
        values = cells.instants.view(np.int64) // 1000 / _MILLISECONDS_PER_DAY
    elif part == "month":
        values = cells.clock.astype("M8[M]").view(np.int64) % 12 + 1
    elif part == "weekday":
        values = (cells.clock.view(np.int64) // (24 * _MICROSECONDS_PER_HOUR) + _DAYS_SINCE_MONDAY_IN_1970) % 7 + 1
    else:
        values = cells.clock.view(np.int64) // _MICROSECONDS_PER_HOUR % 24
    return np.where(np.isnat(cells.instants), np.nan, values)


def _spread(values: Floats) -> float:
    """The standard deviation, without overflow, or 1 if there is none."""
    peak = float(np.abs(values).max(initial=0)) or 1.0
    return peak * float((values / peak).std()) or 1.0


def _knots_of(sample: Floats) -> Floats:
    """Quantiles of a sorted sample, and of its distinct values, which keeps detail beside one very common value."""
    distinct = np.unique(sample)
    step = max(1, len(distinct) // _DISTINCT_KNOTS)
    return np.unique(np.concatenate([sample[::_SAMPLES_PER_QUANTILE], distinct[::step], sample[-1:]]))


@dataclass(frozen=True, eq=False)
class NumberColumn:
    """A column of numbers, or one `part` of a date. Gaps take the median, and a flag marks them.

    Attributes
    ----------
    centre, scale : float
        The median, and the standard deviation with outliers clipped.
    knots, ranks : ndarray of shape (n_knots,)
        Values from the least to the greatest, and their standardised ranks.
    has_gaps : bool
        Whether a training cell was empty.
    """

    n_channels: ClassVar[int] = 1

    name: str
    part: DatePart | None
    centre: Finite
    scale: Finite
    knots: Annotated[Floats, Shape("n_knots")]
    ranks: Annotated[Floats, Shape("n_knots")]
    skewed: bool
    has_gaps: bool
    n_bends: int

    @property
    def is_a_measure(self) -> bool:
        """Whether it is a number or a date's count of days, and not a part of a date that comes round again."""
        return self.part in (None, "days")

    @classmethod
    def learn(cls, name: str, cells: Cells, part: DatePart | None) -> Self | None:
        """Summarise the training cells. None if they are all the same."""
        values = numbers_in(cells, part)
        known = np.sort(values[~np.isnan(values)])
        if not len(known):
            return None
        has_gaps = len(known) < len(values)
        if is_constant(known):
            gaps_tell_rows_apart = has_gaps and part in (None, "days")
            if not gaps_tell_rows_apart:
                return None
            known = np.full_like(known, known[len(known) // 2])

        n_sampled = min(len(known), _SAMPLES_PER_QUANTILE * _QUANTILES)
        sample = known[np.linspace(0, len(known) - 1, n_sampled).round().astype(np.int64)]
        knots = _knots_of(sample)
        ranks = (np.searchsorted(known, knots, "left") + np.searchsorted(known, knots, "right")) / (2 * len(known))
        sample_ranks = np.interp(sample, knots, ranks)

        centre = float(known[len(known) // 2])
        reach = _OUTLYING * _spread(known)
        # Outliers would otherwise squeeze all other values together.
        scale = _spread(np.clip(known - centre, -reach, reach))
        skewed = len(knots) > 2 and np.corrcoef(sample_ranks, (sample - centre) / scale)[0, 1] < _LEAST_STRAIGHTNESS
        most_bends = _FEW_BENDS if len(known) < _ROWS_FOR_MANY_BENDS else _MANY_BENDS
        return cls(
            name=name,
            part=part,
            centre=centre,
            scale=scale,
            knots=knots,
            ranks=(ranks - sample_ranks.mean()) / _spread(sample_ranks),
            skewed=bool(skewed),
            has_gaps=has_gaps,
            n_bends=max(0, min(most_bends, len(knots) - 2, len(known) // _ROWS_PER_BEND)),
        )

    def relearn(self, cells: Cells) -> Self:
        """The summary of more cells."""
        return self.learn(self.name, cells, self.part) or self

    def _check_state(self) -> None:
        require(self.scale > 0, "a column's scale is not positive")
        require(len(self.knots) and (np.diff(self.knots) > 0).all(), "a column's quantiles are out of order")
        require(0 <= self.n_bends <= max(0, len(self.knots) - 2), "a column has more bends than quantiles")

    @property
    def title(self) -> str:
        """The column's name, with the part if it holds dates."""
        if self.part is None:
            return self.name
        return f"{self.name} ({'days since 1970' if self.part == 'days' else self.part})"

    @property
    def flags_gaps(self) -> bool:
        """Whether a feature marks the gaps. One part of a date does so for all of them."""
        return self.has_gaps and self.part in (None, "days")

    def describe(self) -> str:
        """The treatment in words."""
        if self.part not in (None, "days"):
            return str(self.part)
        words = ["date, as days" if self.part else "number"]
        if self.skewed and not self.part:
            words.append("skewed, so also ranked")
        if self.flags_gaps:
            words.append("gaps flagged")
        return ", ".join(words)

    @property
    def fills(self) -> list[float]:
        """What stands in for a gap in each channel."""
        return [self.centre]

    def read(self, cells: Cells) -> Floats:
        """The column's one channel, of shape (n_rows,)."""
        return numbers_in(cells, self.part)

    def features(self, style: Style) -> list[tuple[str, int]]:
        """The kind and the number of each feature."""
        features = [("value", 0)]
        if style.ranks and self.skewed:
            features.append(("rank", 0))
        if style.bends and self.n_bends:
            features += [("bend", number) for number in range(self.n_bends + 1)]
        if self.flags_gaps:
            features.append(("gap", 0))
        return features

    def formula(self, kind: str, number: int, channel: int, *, bounded: bool) -> tuple[str, Formula]:
        """A feature's label and formula."""
        if kind == "value":
            limit = 2 * _OUTLYING if bounded else _LARGEST_FEATURE
            return self.title, Ramp(channel, self.centre, self.scale, -limit, limit)
        if kind == "rank":
            return f"{self.title} (rank)", Curve(channel, self.knots, self.ranks)
        if kind == "gap":
            return f"{self.title} is missing", Gap(channel)
        require(kind == "bend" and 0 <= number <= self.n_bends > 0, "a column lacks one of its features")
        edges = self.knots[np.linspace(0, len(self.knots) - 1, self.n_bends + 2).round().astype(np.int64)]
        start, stop = edges[number : number + 2].tolist()
        return f"{self.title} from {start:g}", Ramp(channel, start, stop - start, 0.0, 1.0)
