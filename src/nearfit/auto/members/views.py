"""How a member that measures distances sees the rows: as the table's weighted features, or as one block."""

from dataclasses import dataclass, replace
from typing import Annotated, Self, TypeAlias

import numpy as np

from nearfit.auto.members.base import Whole
from nearfit.auto.preparation import Prepared
from nearfit.auto.task import Task
from nearfit.encoding.categories import CategoryColumn
from nearfit.encoding.columns import Encoding, TableColumns
from nearfit.encoding.numbers import NumberColumn
from nearfit.encoding.styles import WEIGHTED, Style
from nearfit.encoding.targets import standardised
from nearfit.estimators.voting import Queries, VotingEstimator, shared_search
from nearfit.runtime.arrays import Floats, Matrix
from nearfit.runtime.stored import Shape, require
from nearfit.selection.folds import sample_rows
from nearfit.tuning.columns import learn_weights

_MOST_FEATURES = 256
_MORE_IF_BENT = 8
_ROWS_FOR_SCREENING = 5000


@dataclass(frozen=True, eq=False)
class TableView:
    """The table's features, each multiplied by its weight if weights were learned."""

    encoding: Encoding
    weights: Annotated[Floats, Shape("n_features")] | None

    def _check_state(self) -> None:
        n_features = len(self.encoding.features)
        require(self.weights is None or len(self.weights) == n_features, "its column weights are cut short")

    def is_part_of(self, whole: Whole) -> bool:
        """Whether it sees the rows that the model prepares."""
        return self.encoding.columns is whole.columns

    def matrix(self, rows: Prepared) -> Floats:
        """The rows, of shape (n_rows, n_features)."""
        return rows.once(self, lambda: self._weighted(rows))

    def _weighted(self, rows: Prepared) -> Floats:
        if not self.encoding.features:  # In a small fold, every column can be constant.
            return np.zeros((rows.n_rows, 1), np.float32)
        features = self.encoding.matrix(rows.readings)
        if self.weights is not None:
            features *= self.weights
        return features

    def following(self, task: Task) -> Self:
        """The same features and weights for a task that has more rows. Members that shared this view share that one."""
        encoding = replace(self.encoding, columns=task.preparation.columns)
        return task.rows.once((self, "following"), lambda: replace(self, encoding=encoding))


@dataclass(frozen=True, eq=False)
class BlockView:
    """Vectors, objects, or one column of text or images."""

    name: str

    def is_part_of(self, whole: Whole) -> bool:
        """Whether it sees the rows that the model prepares."""
        return self.name in whole.block_names

    def matrix(self, rows: Prepared) -> Matrix:
        """The rows, of shape (n_rows, width), or (n_rows,) objects."""
        return rows.blocks[self.name]

    def following(self, task: Task) -> Self:
        """A block does not depend on the table's summaries."""
        return self


@dataclass(frozen=True, eq=False)
class GowerView:
    """The table's numbers, dates and codes of categories as they are, with NaN in the gaps.

    `places` are those of the columns that it takes: all but the parts of a date that come round again.
    """

    columns: TableColumns
    places: list[int]

    @classmethod
    def of(cls, columns: TableColumns) -> Self:
        """The view of a training set's columns."""
        parts = [column.part if isinstance(column, NumberColumn) else None for column in columns.columns]
        return cls(columns, [place for place, part in enumerate(parts) if part in (None, "days")])

    def _check_state(self) -> None:
        require(all(0 <= place < len(self.columns.columns) for place in self.places), "a feature has no column")

    @property
    def categories(self) -> dict[int, CategoryColumn]:
        """The columns of categories, by their place in the matrix."""
        columns = [self.columns.columns[place] for place in self.places]
        return {place: column for place, column in enumerate(columns) if isinstance(column, CategoryColumn)}

    def is_part_of(self, whole: Whole) -> bool:
        """Whether it sees the rows that the model prepares."""
        return self.columns is whole.columns

    def matrix(self, rows: Prepared) -> Floats:
        """The rows, of shape (n_rows, n_places)."""
        if not self.places:  # In a small fold, every column can be constant.
            return np.zeros((rows.n_rows, 1))
        matrix: Floats = rows.readings[[self.columns.channels[place].start for place in self.places]].T
        for place, column in self.categories.items():
            if column.has_gaps:
                matrix[matrix[:, place] == column.levels.index(""), place] = np.nan
        return matrix

    def following(self, task: Task) -> Self:
        """The same columns for a task that has more rows."""
        return replace(self, columns=task.preparation.columns)


View: TypeAlias = TableView | BlockView | GowerView


def links_to_target(task: Task, encoding: Encoding) -> Floats:
    """How closely each feature alone follows the target, of shape (n_features,)."""
    rows = sample_rows(task.n_rows, _ROWS_FOR_SCREENING)
    features = encoding.matrix(task.rows.readings[:, rows])
    features -= features.mean(axis=0)
    lengths = np.linalg.norm(features, axis=0)
    regressands = standardised(task.regressands[rows]).astype(np.float32)
    links: Floats = np.linalg.norm(regressands.T @ features, axis=0) / np.where(lengths > 0, lengths, np.inf)
    return links


def leading_features(task: Task, style: Style) -> Encoding:
    """The table's features in a style. Of a very wide table, just those that each say most about the target."""
    encoding = Encoding.in_style(task.preparation.columns, style)
    if len(encoding.features) <= _MOST_FEATURES * (_MORE_IF_BENT if style.bends else 1):
        return encoding
    kept = np.sort(np.argsort(-links_to_target(task, encoding), kind="stable")[:_MOST_FEATURES])
    return replace(encoding, features=[encoding.features[place] for place in kept])


def weighted_view(task: Task) -> TableView:
    """The table with one learned weight for each feature of a Manhattan distance."""
    encoding = leading_features(task, WEIGHTED)
    if not encoding.features:
        return TableView(encoding, None)
    features = encoding.matrix(task.rows.readings)
    return TableView(encoding, learn_weights(features, task.y, task.target.n_classes, task.folds, task.settings.seed))


def neighbourhoods(view: View, rows: Prepared, model: VotingEstimator) -> Queries:
    """The rows with their neighbours in a view. The first model to ask searches for all, so it must need the most."""
    return rows.once((view, "neighbourhoods"), lambda: shared_search([model], view.matrix(rows)))
