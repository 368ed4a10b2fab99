"""What every member of the blend offers."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Self

from nearfit.auto.preparation import Prepared
from nearfit.auto.target import Target
from nearfit.auto.task import Task
from nearfit.encoding.columns import TableColumns
from nearfit.runtime.arrays import Floats
from nearfit.selection.curve import Selection


class Whole(NamedTuple):
    """What all the members of one model must agree with."""

    columns: TableColumns
    block_names: set[str]
    target: Target
    n_rows: int


class Member(ABC):
    """A fitted model in the blend. Subclasses are dataclasses, whose annotated fields are what a model file stores."""

    # The key in `estimate_.scores`, and the words for a reader.
    name: ClassVar[str]
    title: ClassVar[str]

    @classmethod
    @abstractmethod
    def tune(cls, task: Task) -> list[Self]:
        """Choose settings on the task's folds, and fit. There may be one for each block of input, or none."""

    @abstractmethod
    def refit(self, task: Task) -> Self:
        """The same settings, fitted on a task that has more rows."""

    @abstractmethod
    def predict(self, rows: Prepared) -> Floats:
        """Scores of shape (n_rows, n_scores). A row's scores must not depend on the other rows."""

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
        return self.title
