"""A table as the named terms of a regression: numbers as they are, dates as days, and categories as indicators."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from nearfit.runtime.arrays import Bools, Floats, Ints, Matrix, UserData
from nearfit.runtime.stored import require
from nearfit.runtime.text import abridged, cell_text
from nearfit.tables.columns import HOURS, Column
from nearfit.tables.levels import UNSEEN, Levels
from nearfit.tables.memory import declared_levels, has_names, learn_table, read_known
from nearfit.tables.numbers import GAP_LABELS, PLAIN
from nearfit.tables.spelling import case_matters, category_key
from nearfit.tables.table import Dates, Table, Text, gaps_in

MOST_TERMS = 10_000
# With more terms than this for each column, the matrix is sparse.
_MOST_DENSE_TERMS_PER_COLUMN = 8
_DAY = np.timedelta64(1, "D")


def gap_counts(table: Table) -> list[str]:
    """Each column that has gaps, with their number, in words. The emptiest comes first."""
    counts = Counter({name: int(gaps_in(cells).sum()) for name, cells in table.columns.items()})
    return [f"{cell_text(name)!r} ({count:,})" for name, count in counts.most_common() if count]


def refuse_gaps(table: Table) -> None:
    """Raise a ValueError that names the columns with gaps, if there are any."""
    counts = gap_counts(table)
    if counts:
        raise ValueError(
            f"X has gaps (NaN, null or infinity) in {abridged(counts, 20)}. Leave those rows out, or fill them."
        ) from None


def _in_order(labels: list[str], declared: Sequence[str] | None) -> list[str]:
    if declared is not None:
        return sorted(labels, key={label: place for place, label in enumerate(declared)}.__getitem__)
    marks = sorted(GAP_LABELS.intersection(labels))
    others = [label for label in labels if label not in marks]
    return sorted(others, key=float) + marks if all(map(PLAIN.fullmatch, others)) else sorted(labels)


@dataclass(frozen=True, eq=False)
class Category:
    """One column's levels in order, with the commonest spelling of each.

    Attributes
    ----------
    has_reference : bool
        Whether the first level has no term, so that the others are measured against it.
    n_lone_rows : int
        How many levels have just one training row.
    """

    levels: Levels
    labels: list[str]
    has_reference: bool
    n_lone_rows: int

    @classmethod
    def learn(cls, cells: Text, declared: Sequence[str] | None, *, has_reference: bool) -> Self:
        """From a column with no gaps. `declared` is the order that its owner gave the levels, if any."""
        counts = {text: count for text, count in zip(cells.distinct, cells.counts().tolist(), strict=True) if count}
        # In genotypes such as AA, Aa and aa, case is all that tells the levels apart.
        differ_only_in_case = len(counts) > 1 and len({text.lower() for text in counts}) == 1
        keep_case = declared is not None or differ_only_in_case or case_matters(list(counts))
        spellings = defaultdict(list)
        for text in sorted(counts):
            spellings[category_key(text, keep_case)].append(text)
        labels = _in_order([max(own, key=counts.__getitem__) for own in spellings.values()], declared)
        levels = Levels([category_key(label, keep_case) for label in labels], keep_case)
        n_lone_rows = sum(len(own) == counts[own[0]] == 1 for own in spellings.values())
        return cls(levels, labels, has_reference, n_lone_rows)

    def _check_state(self) -> None:
        require(0 < len(self.labels) == len(self.levels.keys), "a category's levels do not match their labels")

    @property
    def term_labels(self) -> list[str]:
        """The levels that have a term."""
        return self.labels[1:] if self.has_reference else self.labels


@dataclass(frozen=True, eq=False)
class Terms:
    """How a table's columns become the columns of a matrix.

    Attributes
    ----------
    first_days : dict of str to str
        For each column of dates, the day from which it is counted, as in 2020-01-31.
    """

    columns: list[Column]
    categories: dict[str, Category]
    first_days: dict[str, str]

    @classmethod
    def learn(cls, X: UserData, *, intercept: bool) -> tuple[Self, Table]:
        """The terms of some training rows, and their table. With no intercept, the first category stands in for it."""
        table, columns = learn_table(X)
        refuse_gaps(table)
        declared = declared_levels(X)
        categories: dict[str, Category] = {}
        first_days = {}
        for name, cells in table.columns.items():
            if isinstance(cells, Text):
                has_reference = intercept or bool(categories)
                categories[name] = Category.learn(cells, declared.get(name), has_reference=has_reference)
            elif isinstance(cells, Dates):
                first_days[name] = str(cells.instants.min().astype("M8[D]"))
        terms = cls(columns, categories, first_days)
        terms._require_usable_width()
        return terms, table

    def _require_usable_width(self) -> None:
        if not self.width:
            raise ValueError("There is no term to fit, since each column is a category with one level.")
        if self.width > MOST_TERMS:
            sizes = Counter({name: len(own.labels) for name, own in self.categories.items()})
            widest = "".join(f" {name!r} has {size:,} levels." for name, size in sizes.most_common(1))
            raise ValueError(f"A table may have at most {MOST_TERMS:,} terms, but this has {self.width:,}.{widest}")

    def _check_state(self) -> None:
        for kind, names in (("text", self.categories), ("date", self.first_days)):
            require([own.name for own in self.columns if own.kind == kind] == list(names), "its terms lack a column")
        require(len(self.places) == len(self.columns), "it has a column twice")
        require(not any(np.isnat(np.datetime64(day)) for day in self.first_days.values()), "a date has no origin")

    def _names_of(self, name: str) -> list[str]:
        if name in self.categories:
            return [f"{name} = {label}" for label in self.categories[name].term_labels]
        if name in self.first_days:
            return [f"{name} (days since {self.first_days[name]})"]
        return [f"{name} ({HOURS})" if name in self._in_hours else name]

    @cached_property
    def _in_hours(self) -> set[str]:
        return {column.name for column in self.columns if column.is_in_hours}

    @cached_property
    def names(self) -> list[str]:
        """The name of each term."""
        return [term for column in self.columns for term in self._names_of(column.name)]

    @property
    def width(self) -> int:
        """The number of terms."""
        return len(self.names)

    @cached_property
    def places(self) -> dict[str, range]:
        """The terms of each column."""
        places = {}
        start = 0
        for column in self.columns:
            places[column.name] = range(start, start + len(self._names_of(column.name)))
            start = places[column.name].stop
        return places

    def read(self, X: UserData, owner: str) -> Table:
        """Later rows as a table. `owner` is what a message calls the model."""
        return read_known(X, self.columns, has_names(X), owner=owner)

    def faults(self, table: Table) -> dict[int, str]:
        """The rows that have a gap or a level that training never saw, each with the reason."""
        faults: dict[int, str] = {}
        for name, cells in table.columns.items():
            faults |= dict.fromkeys(np.flatnonzero(gaps_in(cells)).tolist(), f"{name} is empty")
            if isinstance(cells, Text):
                for row in np.flatnonzero(self.categories[name].levels.codes(cells) == UNSEEN).tolist():
                    faults[row] = f"{name} = {cells.distinct[cells.codes[row]]} has no coefficient"
        return dict(sorted(faults.items()))

    def _indicators(self, name: str, cells: Text) -> tuple[Bools, Ints]:
        """Whether each row has a term of this category, and which."""
        category = self.categories[name]
        codes = category.levels.codes(cells).astype(np.int64)
        if (codes == UNSEEN).any():
            unseen = [repr(cell_text(cells.distinct[code])) for code in np.unique(cells.codes[codes == UNSEEN])]
            raise ValueError(
                f"The column {name!r} has levels that were not in the training rows, and so have no coefficient: "
                f"{abridged(unseen)}. Those were {abridged([repr(cell_text(label)) for label in category.labels])}."
            )
        codes -= category.has_reference
        return codes >= 0, self.places[name].start + codes

    def _numbers(self, name: str, cells: Floats | Dates) -> Floats:
        if isinstance(cells, Dates):
            days: Floats = (cells.instants - np.datetime64(self.first_days[name])) / _DAY
            return days
        return cells

    def matrix(self, table: Table) -> Matrix:
        """The (n_rows, width) terms. A gap, or a level that training never saw, is an error."""
        refuse_gaps(table)
        is_sparse = self.width > _MOST_DENSE_TERMS_PER_COLUMN * len(self.columns)
        return self._sparse_matrix(table) if is_sparse else self._dense_matrix(table)

    def _dense_matrix(self, table: Table) -> Floats:
        matrix = np.zeros((table.n_rows, self.width), order="F")
        for name, cells in table.columns.items():
            if isinstance(cells, Text):
                has_term, places = self._indicators(name, cells)
                matrix[has_term, places[has_term]] = 1
            else:
                matrix[:, self.places[name].start] = self._numbers(name, cells)
        return matrix

    def _sparse_matrix(self, table: Table) -> Matrix:
        # Each row has one entry for each column, until the zeros of the reference levels are taken out.
        values = np.empty((table.n_rows, len(self.columns)))
        places = np.empty(values.shape, np.int32)
        for entry, (name, cells) in enumerate(table.columns.items()):
            if isinstance(cells, Text):
                values[:, entry], places[:, entry] = self._indicators(name, cells)
            else:
                values[:, entry] = self._numbers(name, cells)
                places[:, entry] = self.places[name].start
        starts = np.arange(0, values.size + 1, len(self.columns))
        matrix = sparse.csr_array((values.ravel(), places.ravel().clip(0), starts), (table.n_rows, self.width))
        matrix.eliminate_zeros()
        return matrix
