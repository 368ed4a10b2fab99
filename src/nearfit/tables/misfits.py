"""Cells that are not of their column's kind. A stray word may stand for a gap; anything else is refused by its row."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from nearfit.tables.columns import Column
from nearfit.tables.notes import Note, ReadError, Setting
from nearfit.tables.numbers import DIGIT
from nearfit.tables.table import Cells, Text

LONGEST_QUOTE = 60
# A cell is looked for in the columns of text that are at most this far from its own.
_FARTHEST_SHIFT = 2
_MOST_WORDS_IN_A_ROW = 2


@dataclass(frozen=True)
class _Fault:
    row: int
    column: str
    note: Note


@dataclass(frozen=True)
class Misfits:
    """The cells of one table that could not be read, and that are not marks for a gap.

    Attributes
    ----------
    cells : dict
        For each column with any unread cell, its misfits by row, in order.
    typed : mapping
        All the columns, in the source's order.
    learning : bool
        Whether these rows settled the columns' kinds.
    """

    cells: dict[Column, dict[int, str]]
    typed: Mapping[str, Cells]
    learning: bool

    def refuse(self, describe_row: Callable[[int], str], *, new_words_too: bool) -> None:
        """Raise an error for the first that is more than a stray word, or with `new_words_too` for those as well."""
        faults = [*self._shifted(), *self._mangled(), *self._rows_of_words()]
        if new_words_too:
            faults += self._new_words()
        if faults:
            first = min(faults, key=lambda fault: fault.row)
            note = first.note
            fact = f"{describe_row(first.row)}, column {first.column!r}: {note.fact}"
            raise ReadError(Note(fact, note.remedy, note.settings, note.plain_remedy))

    def _shifted(self) -> Iterator[_Fault]:
        names = list(self.typed)
        for column, misfits in self.cells.items():
            if not misfits:
                continue
            place = names.index(column.name)
            nearby = [self.typed[name] for name in names[max(0, place - _FARTHEST_SHIFT) : place + _FARTHEST_SHIFT + 1]]
            words = {word for cells in nearby if isinstance(cells, Text) for word in cells.distinct}
            for row, cell in misfits.items():
                if cell in words and cell.casefold() not in column.missing_words:
                    fact = f"{cell[:LONGEST_QUOTE]!r} belongs to another column, so the cells of this row have shifted."
                    yield _Fault(row, column.name, Note(fact))
                    break

    def _mangled(self) -> Iterator[_Fault]:
        for column, misfits in self.cells.items():
            for row, cell in misfits.items():
                if DIGIT.search(cell):
                    yield _Fault(row, column.name, self._not_of_its_kind(cell, column))
                    break

    def _new_words(self) -> Iterator[_Fault]:
        for column, misfits in self.cells.items():
            for row, cell in misfits.items():
                if cell.casefold() not in column.missing_words:
                    yield _Fault(row, column.name, self._not_of_its_kind(cell, column))
                    break

    def _rows_of_words(self) -> Iterator[_Fault]:
        n_words = Counter(
            row
            for column, misfits in self.cells.items()
            for row, cell in misfits.items()
            if cell.casefold() not in column.missing_words
        )
        most_words = max(_MOST_WORDS_IN_A_ROW, len(self.cells) / 2)
        crowded = [row for row, count in n_words.items() if count > most_words]
        if crowded:
            row = min(crowded)
            column = next(column for column, misfits in self.cells.items() if row in misfits)
            note = Note("the row holds words where the others hold numbers. Delete or correct it.")
            yield _Fault(row, column.name, note)

    def _not_of_its_kind(self, cell: str, column: Column) -> Note:
        fact = f"{cell[:LONGEST_QUOTE]!r} is not a {column.kind}, as the column's other cells are."
        missing = Setting("missing", cell[:LONGEST_QUOTE])
        plain_remedy = "Correct it, or put None in its place."
        if self.learning:
            settings = missing, Setting("categorical", column.name)
            return Note(fact, "Correct it, or use {} or {}.", settings, plain_remedy)
        return Note(fact, "Correct it, or use {}.", (missing,), plain_remedy)
