"""From columns of text to numbers, dates and text, learned once and then applied the same way."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

import polars as pl

from nearfit.inputs.tables.dates import in_zone, read_dates, read_durations, read_times, spelt_out
from nearfit.inputs.tables.numbers import CODE, MISSING_MARKS, read_numbers, spelling_of, unit_of
from nearfit.inputs.tables.options import LINE, ReadOptions
from nearfit.runtime.text import abridged as abridged
from nearfit.tables.columns import Column as Column

_SAMPLE = 2000
# A column with at most this share of cells that do not fit is still of its kind.
_FEW = 0.05
_FEW_LEVELS = 12
_PLAIN = r"^-?((0|[1-9][0-9]{0,14})|[0-9]+\.[0-9]+)([eE][-+]?[0-9]{1,2})?$"


def as_text(values: pl.Series) -> pl.Series:
    """Stripped text, null where empty. Whole numbers have no decimal point, however they were stored."""
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = values.cast(pl.String).str.strip_chars()
    return text.set(text == "", None) if (text == "").any() else text


def is_plain_number(cells: pl.Series) -> bool:
    """Whether every cell is a number that can be read only one way, or proves that the decimal mark is a point."""
    return cells.count() > 0 and bool(cells.str.contains(_PLAIN).all())


def _without_marks(cells: pl.Series, missing: tuple[str, ...]) -> pl.Series:
    marks = [*MISSING_MARKS, *(mark.casefold() for mark in missing)]
    return cells.set(cells.str.to_lowercase().is_in(marks).fill_null(False), None)


def _kind_of(values: pl.Series, missing: tuple[str, ...]) -> str:
    if values.dtype in (pl.Date, pl.Datetime, pl.Time):
        return "time" if values.dtype == pl.Time else "date"
    if values.dtype != pl.String:
        return "number" if values.dtype.is_numeric() or values.dtype == pl.Duration else "text"
    sample = values.drop_nulls()
    cells = _without_marks(as_text(sample.gather_every(len(sample) // _SAMPLE + 1)), missing).drop_nulls()
    if is_plain_number(cells) or 0 < len(cells) == read_durations(cells).count():
        return "number"
    if not len(cells) or cells.str.contains(CODE).any() or cells.str.contains("[0-9]").sum() < 0.2 * len(cells):
        return "text"
    allowed = max(_FEW * len(cells), len(cells) >= 8)
    odd = cells.filter(read_numbers(cells, ".").is_null())
    few_levels, has_digits = cells.n_unique() <= _FEW_LEVELS, odd.str.contains("[0-9]").any()
    # "3+" beside 0, 1 and 2 is a category. One or two words beside many numbers stand for missing.
    if (len(odd) <= allowed and not (few_levels and has_digits and len(odd) > 1)) or (
        odd.n_unique() <= 2 and not has_digits and not few_levels
    ):
        return "number"
    if read_dates(cells).unreadable().sum() <= allowed:
        return "date"
    return "time" if read_times(cells).null_count() <= allowed else "text"


def _without_unit(cells: pl.Series, unit: str | None) -> pl.Series:
    return cells.str.strip_suffix(unit).str.strip_chars_end() if unit else cells


def _zone_of(dates: pl.Series) -> str | None:
    if dates.dtype != pl.String:
        return getattr(dates.dtype, "time_zone", None)
    return "UTC" if read_dates(as_text(dates.drop_nulls().head(_SAMPLE))).offsets.count() else None


def learn_column(values: pl.Series, missing: tuple[str, ...]) -> Column:
    kind = _kind_of(values, missing)
    unit = unit_of(as_text(values.head(2000))) if kind == "text" and values.dtype == pl.String else None
    if unit and _kind_of(_without_unit(as_text(values), unit), missing) == "number":
        return Column(values.name, "number", unit=unit)
    return Column(values.name, kind, zone=_zone_of(values) if kind == "date" else None)


@dataclass
class Typist:
    """Types the frames of one source. What a frame proves about spelling holds for those after it."""

    options: ReadOptions = field(default_factory=ReadOptions)
    separator: str | None = None
    unit: str = "Line"
    marks: set[str] = field(default_factory=set)
    orders: dict[str, str] = field(default_factory=dict)
    unread: dict[str, Counter[str]] = field(default_factory=dict)
    learning: bool = False

    def learn(self, frame: pl.DataFrame) -> list[Column]:
        forced, missing, self.learning = self.options.categorical, self.options.missing, True
        return [Column(c.name, "text") if c.name in forced else learn_column(c, missing) for c in frame.drop(LINE)]

    def styled(self, column: Column) -> Column:
        """A column with the spelling that this source showed."""
        mark = self.options.decimal or (next(iter(self.marks)) if len(self.marks) == 1 else None)
        return replace(column, style=mark if column.kind == "number" else self.orders.get(column.name))

    def apply(self, frame: pl.DataFrame, columns: list[Column]) -> pl.DataFrame:
        """The columns as Float64, Datetime or String."""
        cells = {
            c.name: _without_unit(as_text(frame[c.name]), c.unit)
            for c in columns
            if frame[c.name].dtype == pl.String and c.kind != "text"
        }
        spellings = {c.name: spelling_of(cells[c.name]) for c in columns if c.kind == "number" and c.name in cells}
        self.marks.update(*(spelling.marks for spelling in spellings.values()))
        typed, misfits = [], {}
        for column in columns:
            if column.name not in cells:
                typed.append(self._converted(frame[column.name], column))
                continue
            written = cells[column.name]
            if column.kind == "number":
                own, ambiguous = spellings[column.name]
                values = read_numbers(written, "." if ambiguous is None else self._mark(frame, column, own, ambiguous))
                if values.null_count() > written.null_count():
                    values = values.fill_null(read_durations(written))
            else:
                values = self._dates(frame, column, written) if column.kind == "date" else read_times(written)
            if values.null_count() > written.null_count():
                failed = pl.DataFrame({"line": frame[LINE], "cell": written}).filter(
                    values.is_null() & written.is_not_null()
                )
                self.unread.setdefault(column.name, Counter()).update(
                    dict(failed["cell"].value_counts().head(100).rows())
                )
                misfits[column] = failed.filter(_without_marks(failed["cell"], self.options.missing).is_not_null())
            typed.append(self._converted(values, column))
        self._refuse_misfits(frame, columns, misfits)
        return pl.DataFrame([frame[LINE], *typed])

    def _converted(self, values: pl.Series, column: Column) -> pl.Series:
        """Values that already have a type, as the column's kind."""
        if column.kind == "text":
            text = as_text(values)
            marks = [mark for mark in self.options.missing if mark != "none"]
            return text.set(text.is_in(marks).fill_null(False), None) if marks else text
        if column.kind == "date":
            if values.dtype.is_numeric() and values.count():
                raise ValueError(f"Column {column.name!r} held dates in training, but now holds numbers.")
            values = values.cast(pl.Datetime("us")) if values.dtype != pl.Datetime else values
            return in_zone(values, column.zone).dt.cast_time_unit("us")
        if values.dtype in (pl.Date, pl.Datetime):
            raise ValueError(f"Column {column.name!r} held numbers in training, but now holds dates.")
        if values.dtype in (pl.Time, pl.Duration):
            values = values.cast(pl.Duration("us")).dt.total_microseconds() / 3.6e9
        values = values.cast(pl.Float64)
        codes = (
            read_numbers(pl.Series(self.options.missing, dtype=pl.String), ".").drop_nulls().to_list()
            if self.options.missing
            else []
        )
        if codes or not math.isfinite(values.sum()):
            lost = (~values.is_finite() | values.is_in(codes)).fill_null(False)
            self.unread.setdefault(column.name, Counter()).update(
                dict(values.filter(lost).cast(pl.String).str.strip_suffix(".0").value_counts().rows())
            )
            values = values.set(lost, None)
        return values

    def _where(self, frame: pl.DataFrame, row: int, column: Column) -> str:
        return f"{self.unit} {frame[LINE][row]}, column {column.name!r}: {frame[column.name][row].strip()[:60]!r}"

    def _mark(self, frame: pl.DataFrame, column: Column, own: frozenset[str], row: int) -> str:
        if self.options.decimal:
            return self.options.decimal
        for proven in (own, self.marks):
            if len(proven) == 1:
                return next(iter(proven))
        has_comma = frame[column.name].str.contains(",", literal=True).any()
        if not has_comma and not own and self.separator != ";":
            return "."
        if column.style and not own:
            return column.style
        raise ValueError(
            f"{self._where(frame, row, column)} could be read as a decimal or as thousands, and nothing in the file "
            "settles it. Name the decimal mark with --decimal . or --decimal ,"
        )

    def _dates(self, frame: pl.DataFrame, column: Column, cells: pl.Series) -> pl.Series:
        readings = read_dates(spelt_out(cells))
        proven, ambiguous = readings.proven_orders(), readings.first_ambiguous()
        order = self.options.dates or self.orders.get(column.name) or min(proven, key=proven.__getitem__, default=None)
        if order and (against := [row for other, row in proven.items() if other != order]):
            raise ValueError(
                f"{self._where(frame, against[0], column)} is not {order}, as the column's other dates are."
            )
        order = (
            order or column.style or (next(iter(self.orders.values())) if len(set(self.orders.values())) == 1 else None)
        )
        if order:
            self.orders[column.name] = order
        elif ambiguous is not None:
            raise ValueError(
                f"{self._where(frame, ambiguous, column)} could be day/month or month/day, and no other date "
                "settles it. Use --dates day-first or --dates month-first."
            )
        return readings.in_order(order or "day-first", column.zone)

    def _refuse_misfits(self, frame: pl.DataFrame, columns: list[Column], misfits: dict[Column, pl.DataFrame]) -> None:
        """A stray word counts as missing. A mangled number, or a cell that belongs next door, is refused."""
        faults, names = [], frame.columns
        for column, failed in misfits.items():
            at = names.index(column.name)
            texts = [c.name for c in columns if c.kind == "text" and abs(names.index(c.name) - at) <= 2]
            shifted = pl.repeat(False, failed.height, eager=True)
            for name in texts if failed.height else ():
                shifted |= failed["cell"].is_in(as_text(frame[name]).drop_nulls().unique().implode())
            for line, cell in failed.filter(shifted).head(1).rows():
                cause = f"{cell[:60]!r} belongs to another column, so the cells of this row have shifted."
                faults.append((line, 0, cause, column))
            for line, cell in failed.filter(pl.col("cell").str.contains("[0-9]")).head(1).rows():
                cause = f"{cell[:60]!r} is not a {column.kind}, as the column's other cells are."
                remedy = "use --missing with that value" + f", or --categorical {column.name!r}" * self.learning
                faults.append((line, 1, f"{cause} Correct it, or {remedy}.", column))
        lines = Counter(line for failed in misfits.values() for line in failed["line"].head(10_000))
        if crowded := [line for line, count in lines.items() if count > max(2, len(misfits) / 2)]:
            cause = "the row holds words where the others hold numbers. Delete or correct it."
            faults.append((min(crowded), 2, cause, next(iter(misfits))))
        if faults:
            line, _, cause, column = min(faults, key=lambda fault: fault[:2])
            raise ValueError(f"{self.unit} {line}, column {column.name!r}: {cause}")

    def notes(self) -> list[str]:
        counted = [
            f"{name} ({counts.total():,}: {', '.join(repr(cell[:20]) for cell, _ in counts.most_common(3))})"
            for name, counts in self.unread.items()
            if counts
        ]
        return [f"Read as missing: {abridged(counted)}."] if counted else []
