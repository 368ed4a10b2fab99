"""What every member of the blend offers."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Self

import numpy as np

from nearfit.auto.preparation import Prepared
from nearfit.auto.target import Target
from nearfit.auto.task import Task
from nearfit.encoding.columns import TableColumns
from nearfit.runtime.arrays import Floats, Ints
from nearfit.search.metrics import RowKind
from nearfit.selection.curve import Selection

COMPARABLE_ROWS = 10


class Whole(NamedTuple):
    """What all the members of one model must agree with."""

    columns: TableColumns
    block_names: set[str]
    target: Target
    n_rows: int
    row_kind: RowKind | None  # that the user's metric compares


class Comparable(NamedTuple):
    """The training rows that are most like a query, nearest first, with their distances and shares of the say."""

    rows: Ints
    distances: Floats
    shares: Floats

    @classmethod
    def of(cls, rows: Ints, distances: Floats, weights: Floats) -> Self:
        """From weights of any size. If all are 0, the rows have equal shares."""
        weights = weights.astype(np.float64) if weights.any() else np.ones(len(rows))
        return cls(rows, distances, weights / weights.sum())


class Member(ABC):
    """A fitted model in the blend. Subclasses are dataclasses, whose annotated fields are what a model file stores."""

    # The key in `members=` and `estimate_.scores`, and its words for a reader. Kinds that share them have own labels.
    name: ClassVar[str]
    title: ClassVar[str]
    own_label: ClassVar[str] = ""
    # Kinds of one team share their tuning, so they are tuned on one thread. Slower teams are started first.
    team: ClassVar[str] = ""
    slowness: ClassVar[int] = 0

    @classmethod
    @abstractmethod
    def tune(cls, task: Task) -> list[Self]:
        """Choose settings on the task's folds, and fit. There may be one for each block of input, or none."""

    @abstractmethod
    def refit(self, task: Task) -> Self:
        """The same settings, fitted on a task that has more rows."""

    @abstractmethod
    def predict(self, rows: Prepared) -> Floats:
        """One or more readings of the rows' scores, of shape (n_readings, n_rows, n_scores).

        Held-out rows decide how the readings are combined and calibrated. A row's must not depend on the other rows.
        """

    def comparable(self, row: Prepared, training: Prepared) -> Comparable | None:
        """The training rows behind one row's scores, or None if no rows are more so than others."""
        return None

    @property
    def n_neighbours(self) -> int:
        """How many nearest rows it needs. Members on one view share a search."""
        return 0

    @abstractmethod
    def require_part_of(self, whole: Whole) -> None:
        """Refuse a member from a file that does not fit the rest of its model."""

    def describe(self) -> dict[str, str]:
        """What was chosen, by subject."""
        return {}

    def curves(self) -> dict[str, Selection]:
        """The tuning curves behind those choices, by title."""
        return {}

    @property
    def label(self) -> str:
        """Words that tell it from other members of its kind."""
        return self.own_label or self.title
