"""All of a table's usable columns as one training set showed them, and the encodings made from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from nearfit.encoding.calendar import with_fractions_of_years
from nearfit.encoding.categories import CategoryColumn
from nearfit.encoding.formulas import Formula, Formulas
from nearfit.encoding.numbers import DATE_PARTS, NumberColumn
from nearfit.encoding.roles import Role
from nearfit.encoding.styles import Style
from nearfit.runtime.arrays import Floats, Ints, Sparse, spans
from nearfit.runtime.stored import require
from nearfit.runtime.threads import thread_map
from nearfit.tables.columns import Column
from nearfit.tables.table import Table

_CELLS_AT_ONCE = 1 << 17
_FEWEST_ROWS_AT_ONCE = 256
# With fewer rows than this to a level, a row's own target shows in the level's mean.
_THIN_LEVEL = 30


@dataclass(frozen=True, eq=False)
class TableColumns:
    """The summaries of the columns that vary. A date has one for each of its parts.

    Attributes
    ----------
    calendar : list of str
        A column of years and then finer ones, which are added to it as fractions so that time runs on smoothly.
    """

    columns: list[NumberColumn | CategoryColumn]
    calendar: list[str] = field(default_factory=list)

    @classmethod
    def learn(cls, table: Table, roles: dict[str, Role], targets: Floats | None, calendar: Sequence[str] = ()) -> Self:
        """Summarise training rows. `targets`, of shape (n_rows, n_means), are centred and of unit variance."""
        table = with_fractions_of_years(table, calendar)
        learned: list[NumberColumn | CategoryColumn | None] = []
        for name, role in roles.items():
            if role == "category":
                learned.append(CategoryColumn.learn(name, table.columns[name], targets))
            elif role == "number":
                learned.append(NumberColumn.learn(name, table.columns[name], None))
            elif role == "date":
                learned += [NumberColumn.learn(name, table.columns[name], part) for part in DATE_PARTS]
        return cls([column for column in learned if column is not None], list(calendar))

    def relearn(self, table: Table, roles: dict[str, Role], targets: Floats) -> Self:
        """Summarise more rows. Known columns and levels keep their places, so every `Feature` keeps its meaning."""
        table = with_fractions_of_years(table, self.calendar)
        columns: list[NumberColumn | CategoryColumn] = []
        for column in self.columns:
            cells = table.columns[column.name]
            columns.append(
                column.relearn(cells) if isinstance(column, NumberColumn) else column.relearn(cells, targets)
            )
        known = {column.name for column in self.columns}
        were_constant = {name: role for name, role in roles.items() if name not in known}
        return type(self)(columns + self.learn(table, were_constant, targets).columns, self.calendar)

    def require_among(self, known: list[Column]) -> None:
        """Refuse stored summaries that do not match the columns that a model reads."""
        kinds = {column.name: column.kind for column in known}
        require(all(name in kinds for name in self.calendar), "its calendar lacks a column")
        require(not self.calendar or kinds[self.calendar[0]] == "number", "its years are not numbers")
        fitting_kinds: tuple[str, ...]
        for column in self.columns:
            if isinstance(column, CategoryColumn):
                fitting_kinds = ("text",)
            else:
                fitting_kinds = ("date",) if column.part else ("number", "time")
            require(kinds.get(column.name) in fitting_kinds, "a column's summary does not match its kind")

    @cached_property
    def names_without_gaps(self) -> list[str]:
        """The columns in which every training cell was filled."""
        return list(dict.fromkeys(column.name for column in self.columns if not column.has_gaps))

    @cached_property
    def channels(self) -> list[slice]:
        """Where each column lies among the readings."""
        stops = list(accumulate(column.n_channels for column in self.columns))
        return [slice(stop - column.n_channels, stop) for column, stop in zip(self.columns, stops, strict=True)]

    def ranges(self, names: list[str]) -> tuple[Ints, Floats, Floats]:
        """The channels of these columns of numbers, and their least and greatest values, each as a column."""
        wanted = set(names)
        found = [
            (channels.start, *column.knots[[0, -1]])
            for column, channels in zip(self.columns, self.channels, strict=True)
            if isinstance(column, NumberColumn)
            and column.name in wanted
            and column.is_a_measure
            and len(column.knots) > 1
        ]
        channels, lows, highs = np.reshape(found, (-1, 3)).T
        return channels.astype(np.int64), lows[:, None], highs[:, None]

    def read(self, table: Table) -> Floats:
        """The readings, of shape (n_channels, n_rows), from which every encoding's features follow."""
        table = with_fractions_of_years(table, self.calendar)
        readings = np.empty((self.channels[-1].stop if self.columns else 0, table.n_rows))
        for column, channels in zip(self.columns, self.channels, strict=True):
            readings[channels] = column.read(table.columns[column.name])
        return readings

    def read_training(self, table: Table, targets: Floats, parts: Sequence[Ints], *, independent: bool) -> Floats:
        """The readings of the training rows, with mean targets taken from the other `parts` of the rows.

        If the rows are `independent`, that is needed only where levels are thin.
        """
        readings = self.read(table)
        for column, channels in zip(self.columns, self.channels, strict=True):
            if isinstance(column, CategoryColumn) and column.means.size:
                is_thin = table.n_rows < _THIN_LEVEL * len(column.levels)
                if is_thin or not independent:
                    column.hold_out_means(readings[channels], targets, parts)
        return readings

    def describe(self, roles: dict[str, Role]) -> dict[str, str]:
        """Each column's treatment in words. One that has no summary counts as dropped."""
        words: dict[str, list[str]] = {name: [] for name in roles}
        for column in self.columns:
            words[column.name].append(column.describe())
        reasons = {name: "constant" if role in ("number", "date", "category") else role for name, role in roles.items()}
        return {name: ", ".join(words[name]) or f"dropped: {reasons[name]}" for name in roles}


class Feature(NamedTuple):
    """A feature's fixed identity: its column's place, its kind, and its number among those of that kind."""

    column: int
    kind: str
    number: int


@dataclass(frozen=True, eq=False)
class Encoding:
    """A fixed list of features of a table. Its labels are only for display."""

    columns: TableColumns
    features: list[Feature]
    bounded: bool

    @classmethod
    def in_style(cls, columns: TableColumns, style: Style) -> Self:
        """The features that a style asks for."""
        features = [
            Feature(place, kind, number)
            for place, column in enumerate(columns.columns)
            for kind, number in column.features(style)
        ]
        return cls(columns, features, style.bounded)

    def _check_state(self) -> None:
        n_columns = len(self.columns.columns)
        require(all(0 <= feature.column < n_columns for feature in self.features), "a feature has no column")
        require(len(self.labels) == len(self.features), "a feature has no formula")

    @cached_property
    def _labelled_formulas(self) -> list[tuple[str, Formula]]:
        columns, channels = self.columns.columns, self.columns.channels
        return [
            columns[place].formula(kind, number, channels[place].start, bounded=self.bounded)
            for place, kind, number in self.features
        ]

    @cached_property
    def _formulas(self) -> Formulas:
        fills = np.array([fill for column in self.columns.columns for fill in column.fills])
        return Formulas([formula for _, formula in self._labelled_formulas], fills)

    @property
    def labels(self) -> list[str]:
        """What each feature is, in words."""
        return [label for label, _ in self._labelled_formulas]

    @property
    def sources(self) -> list[NumberColumn | CategoryColumn]:
        """The column that each feature comes from."""
        return [self.columns.columns[feature.column] for feature in self.features]

    def _blocks(self, n_rows: int) -> list[slice]:
        return spans(n_rows, max(_FEWEST_ROWS_AT_ONCE, _CELLS_AT_ONCE // max(1, len(self.features))))

    def matrix(self, readings: Floats) -> Floats:
        """The features, of shape (n_rows, n_features): float32 if they are bounded, and otherwise float64."""
        n_rows = readings.shape[1]
        dtype = np.float32 if self.bounded else np.float64
        if n_rows <= _FEWEST_ROWS_AT_ONCE:
            return np.ascontiguousarray(self._formulas.evaluate(readings).T, dtype)
        matrix = np.empty((n_rows, len(self.features)), dtype)

        def fill(rows: slice) -> None:
            matrix[rows] = self._formulas.evaluate(readings[:, rows]).T

        thread_map(fill, self._blocks(n_rows))
        return matrix

    def sparse_matrix(self, readings: Floats) -> Sparse:
        """The same as sparse rows, for categories with an indicator for each of very many levels."""

        def sparse_rows(rows: slice) -> Sparse:
            return sparse.csr_array(self._formulas.evaluate(readings[:, rows]).T)

        return sparse.vstack(thread_map(sparse_rows, self._blocks(readings.shape[1])), format="csr")
