"""From raw columns to a typed table, settling the decimal mark and the order of dates by what the cells prove."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nearfit.runtime.arrays import Bools, Floats, Ints
from nearfit.runtime.text import abridged
from nearfit.tables.columns import Column, learn_column
from nearfit.tables.dates import DAY_FIRST, MONTH_FIRST
from nearfit.tables.misfits import LONGEST_QUOTE, Misfits
from nearfit.tables.notes import Note, ReadError, Setting
from nearfit.tables.numbers import MISSING_MARKS, NumberReadings, read_number
from nearfit.tables.options import TypingOptions
from nearfit.tables.raw import Quantities, RawColumn, Written, as_text
from nearfit.tables.table import Cells, Dates, Table, Text
from nearfit.tables.zones import in_zone

# Where these signs lead a price, a comma in it marks thousands.
_PRICE_WITH_THOUSANDS = re.compile(r"[-(]?[$£¥₹]\s*-?[0-9]+,[0-9]{3}\)?")


@dataclass(frozen=True)
class RawTable:
    """Named raw columns in the source's order, and the number by which messages name each row, (n_rows,)."""

    columns: Mapping[str, RawColumn]
    row_numbers: Ints


class Typist:
    """Types the tables of one source, such as the chunks of a file. What one proves holds for those after it.

    Parameters
    ----------
    options : TypingOptions
    separator : str or None
        The character between cells, if the source is delimited text.
    row_word : str
        What messages call a row: "Line" or "Row".
    refuses_new_words : bool
        Whether a word that training did not read as a gap is an error, in a column that is not text.
    """

    def __init__(
        self,
        options: TypingOptions,
        *,
        separator: str | None = None,
        row_word: str = "Row",
        refuses_new_words: bool = False,
    ) -> None:
        self.options = options
        self._separator = separator
        self._row_word = row_word
        self._refuses_new_words = refuses_new_words
        self._proven_marks: set[str] = set()
        self._date_orders: dict[str, str] = {}
        self._unread: dict[str, Counter[str]] = {}

    def learn(self, raw: RawTable) -> tuple[Table, list[Column]]:
        """The typed table, and how each of its columns was read."""
        columns = [
            Column(name, "text") if name in self.options.categorical else learn_column(name, cells, self.options.marks)
            for name, cells in raw.columns.items()
        ]
        table = self._typed(raw, columns, learning=True)
        return table, [self._as_shown(column) for column in columns]

    def apply(self, raw: RawTable, columns: list[Column]) -> Table:
        """The typed table of these known columns, in their order."""
        return self._typed(raw, columns, learning=False)

    def notes(self) -> list[Note]:
        """What has been read as missing so far."""
        counted = []
        for name, counts in self._unread.items():
            examples = ", ".join(repr(cell[:20]) for cell, _ in counts.most_common(3))
            counted.append(f"{name} ({counts.total():,}: {examples})")
        return [Note(f"Read as missing: {abridged(counted)}.")] if counted else []

    def _as_shown(self, column: Column) -> Column:
        """A column with the spellings that this source showed."""
        if column.kind == "text":
            return column
        style = self._date_orders.get(column.name)
        if column.kind == "number":
            style = self.options.decimal or _only(self._proven_marks)
        unread = {cell.casefold() for cell in self._unread.get(column.name, ())}
        return replace(column, style=style, missing_words=tuple(sorted(unread - MISSING_MARKS)))

    def _typed(self, raw: RawTable, columns: list[Column], *, learning: bool) -> Table:
        # Every column's evidence of the decimal mark is gathered before any column needs it.
        numbers = {}
        for column in columns:
            cells = raw.columns[column.name]
            if column.kind == "number" and isinstance(cells, Written):
                numbers[column.name] = cells.numbers(column.unit)
                self._proven_marks |= numbers[column.name].proven_marks()

        typed: dict[str, Cells] = {}
        misfits: dict[Column, dict[int, str]] = {}
        for column in columns:
            cells = raw.columns[column.name]
            if column.kind == "text":
                typed[column.name] = self._text(cells)
            elif isinstance(cells, Written):
                values = self._read(raw, column, cells, numbers.pop(column.name, None))
                gaps = np.isnat(values.clock) if isinstance(values, Dates) else np.isnan(values)
                unread = gaps & cells.filled()
                if unread.any():
                    misfits[column] = self._count_unread(column, cells, unread)
                typed[column.name] = values if isinstance(values, Dates) else self._without_codes(column, values)
            else:
                typed[column.name] = self._converted(raw, column, cells)

        if misfits:
            in_source_order = {name: typed[name] for name in raw.columns if name in typed}
            Misfits(misfits, in_source_order, learning).refuse(
                lambda row: self._describe_row(raw, row), new_words_too=self._refuses_new_words
            )
        return Table(len(raw.row_numbers), typed)

    def _text(self, cells: RawColumn) -> Text:
        text = as_text(cells)
        marks = self.options.marks
        if not marks:
            return text
        return Text.from_codes(text.codes, [None if cell in marks else cell for cell in text.distinct])

    def _read(self, raw: RawTable, column: Column, cells: Written, numbers: NumberReadings | None) -> Floats | Dates:
        if numbers is not None:
            return numbers.with_mark(self._decimal_mark(raw, column, cells, numbers))
        if column.kind == "date":
            return self._dates(raw, column, cells)
        return cells.times()

    def _converted(self, raw: RawTable, column: Column, cells: Quantities | Dates) -> Floats | Dates:
        """Values that already have a type, as the column's kind."""
        if isinstance(cells, Dates):
            if column.kind == "date":
                return in_zone(cells, column.zone)
            if np.isnat(cells.clock).all():
                return np.full(len(cells), np.nan)
            raise ValueError(f"Column {column.name!r} held numbers in training, but now holds dates.")
        if column.kind != "date":
            return self._without_codes(column, cells.values.astype(np.float64, copy=cells.is_shared))
        written = Written(cells.text())
        dates = self._dates(raw, column, written)
        unread = np.flatnonzero(np.isnat(dates.clock) & written.filled())
        if len(unread):
            (number,) = written.cells_at(unread[:1])
            raise ValueError(
                f"Column {column.name!r} held dates in training, but now holds {number}, which is no date."
            )
        return dates

    def _without_codes(self, column: Column, values: Floats) -> Floats:
        """With a gap for each infinity and each number that the user said is missing. Changes `values`."""
        lost = np.isinf(values)
        for mark in self.options.marks:
            with_point, with_comma = read_number(mark)
            lost |= values == (with_comma if math.isnan(with_point) else with_point)
        if lost.any():
            counts = self._unread.setdefault(column.name, Counter())
            counts.update(str(value).removesuffix(".0") for value in values[lost].tolist())
            values[lost] = np.nan
        return values

    def _count_unread(self, column: Column, cells: Written, unread: Bools) -> dict[int, str]:
        """Count the cells that became gaps, and return by row those that are not marks for one."""
        rows = np.flatnonzero(unread)
        written = cells.cells_at(rows)
        counts = Counter(written)
        self._unread.setdefault(column.name, Counter()).update(counts)
        marks = MISSING_MARKS.union(mark.casefold() for mark in self.options.marks)
        words = {cell for cell in counts if cell.casefold() not in marks}
        if not words:
            return {}
        return {row: cell for row, cell in zip(rows.tolist(), written, strict=True) if cell in words}

    def _decimal_mark(self, raw: RawTable, column: Column, cells: Written, numbers: NumberReadings) -> str:
        """The mark for a column's ambiguous cells, from the strongest evidence that there is."""
        ambiguous = np.flatnonzero(numbers.ambiguous())
        if not len(ambiguous):
            return "."
        own_marks = numbers.proven_marks()
        mark = self.options.decimal or _only(own_marks) or _only(self._proven_marks)
        if mark:
            return mark
        if not own_marks:
            has_commas = (np.abs(numbers.with_point) > np.abs(numbers.with_comma)).any()
            # Files with decimal commas are separated by semicolons, so in others a point is a decimal point.
            looks_plain = not has_commas and self._separator != ";"
            if looks_plain and (self._separator or not column.style):
                return "."
            if column.style:
                return column.style
            if all(map(_PRICE_WITH_THOUSANDS.fullmatch, cells.cells_at(ambiguous))):
                return "."
        where = self._describe_cell(raw, int(ambiguous[0]), column, cells)
        raise ReadError(
            Note(
                f"{where} could be read as a decimal or as thousands, and no other cell settles it.",
                "Name the decimal mark with {} or {}",
                (Setting("decimal", "."), Setting("decimal", ",")),
                "Convert the column to numbers first.",
            )
        )

    def _dates(self, raw: RawTable, column: Column, cells: Written) -> Dates:
        readings = cells.dates()
        proven = readings.proven_orders()
        proven_first = min(proven, key=proven.__getitem__, default=None)
        order = self.options.dates or self._date_orders.get(column.name) or proven_first
        for other, row in proven.items():
            if other != order:
                where = self._describe_cell(raw, row, column, cells)
                raise ValueError(f"{where} is not {order}, as the column's other dates are.")
        order = order or column.style or _only(set(self._date_orders.values()))
        if order:
            self._date_orders[column.name] = order
            return readings.in_order(order, column.zone)
        ambiguous = readings.ambiguous()
        if not ambiguous.any():
            return readings.in_order(DAY_FIRST, column.zone)
        where = self._describe_cell(raw, int(ambiguous.argmax()), column, cells)
        raise ReadError(
            Note(
                f"{where} could be day/month or month/day, and no other date settles it.",
                "Use {} or {}.",
                (Setting("dates", DAY_FIRST), Setting("dates", MONTH_FIRST)),
                "Convert the column to dates first, or write them as 2020-01-31.",
            )
        )

    def _describe_row(self, raw: RawTable, row: int) -> str:
        return f"{self._row_word} {raw.row_numbers[row]}"

    def _describe_cell(self, raw: RawTable, row: int, column: Column, cells: Written) -> str:
        (cell,) = cells.cells_at(np.array([row]))
        return f"{self._describe_row(raw, row)}, column {column.name!r}: {cell[:LONGEST_QUOTE]!r}"


def _only(values: set[str]) -> str | None:
    """The value, if there is exactly one."""
    return next(iter(values)) if len(values) == 1 else None
