"""Trees on the table, for the sharp thresholds that distances blur."""

from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Annotated, ClassVar, Self

import numpy as np

from nearfit.auto.members.base import COMPARABLE_ROWS, Comparable, Member, Whole
from nearfit.auto.members.views import TableView, leading_features
from nearfit.auto.preparation import Prepared
from nearfit.auto.target import Target
from nearfit.auto.task import Task
from nearfit.encoding.styles import FOR_TREES, WEIGHTED
from nearfit.runtime.arrays import Floats
from nearfit.runtime.stored import Finite, Shape, require
from nearfit.selection.folds import sample_rows
from nearfit.trees.boosted import boost
from nearfit.trees.forest import Forest
from nearfit.trees.randomised import randomised_trees

_FEWEST_BOOSTED_ROWS = 20
# Boosting grows a tree for each class in each round, so with many classes it takes fewer, larger steps.
_MOST_BOOSTED_CLASSES = 30
_CLASSES_AT_FULL_LENGTH = 3
_FEWEST_ROUNDS = 40
_MOST_ROUNDS = 400
_ROUNDS_PER_ROOT_OF_ROWS = 2.6
_RATE = 0.15
_MOST_RATE = 0.25
# The blend chooses among the sums of these shares of the rounds, in place of stopping early.
_STAGES = (0, 1 / 8, 1 / 4, 1 / 2, 1)
# The logit of a class that a training fold lacks, below that of the least likely one that it has.
_ABSENT = -2.0
_RANDOM_TREES = 32
_MOST_RANDOM_ROWS = 60_000
_MOST_LEAF_VALUES = 100_000
# A node takes as much room as this many values.
_VALUES_PER_NODE = 8


@dataclass(frozen=True, eq=False)
class Trees(Member):
    """What both kinds share. Numbers are fitted as (y - centre) / spread, which float32 leaves can hold."""

    name: ClassVar[str] = "trees"
    title: ClassVar[str] = "trees"

    target: Target
    view: TableView
    forest: Forest
    centre: Finite
    spread: Finite

    def refit(self, task: Task) -> Self:
        if task.preparation.columns is self.view.encoding.columns:  # The rows have grown by only a sliver.
            return self
        return self.tune(task)[0]

    def comparable(self, row: Prepared, training: Prepared) -> Comparable:
        """The rows that share a leaf with this one in the most trees."""
        closeness = self.forest.closeness(self.view.matrix(training), self.view.matrix(row))
        rows = np.argsort(-closeness, kind="stable")[:COMPARABLE_ROWS]
        return Comparable.of(rows, 1 - closeness[rows], closeness[rows])

    def require_part_of(self, whole: Whole) -> None:
        require(self.target is whole.target and self.view.is_part_of(whole), "its trees do not fit the rest")

    def describe(self) -> dict[str, str]:
        n_trees = len(self.forest.trees)
        return {self.label: f"{n_trees:,}, of {len(self.forest.values) / n_trees:,.0f} leaves on average"}


def _scale_of(task: Task) -> tuple[float, float]:
    return float(task.regressands.mean()), float(task.regressands.std()) or 1.0


@dataclass(frozen=True, eq=False)
class BoostedTrees(Trees):
    """Gradient boosting. Its forest has `n_scores` outputs for each stage, which hold that stage's own rounds."""

    own_label: ClassVar[str] = "boosted trees"
    slowness: ClassVar[int] = 3

    start: Annotated[Floats, Shape("n_scores")]

    @classmethod
    def tune(cls, task: Task) -> list[Self]:
        target, n_rows = task.target, task.n_rows
        view = TableView(leading_features(task, FOR_TREES), None)
        present = np.unique(task.y)
        is_learnable = view.encoding.features and n_rows >= _FEWEST_BOOSTED_ROWS and len(present) > 1
        if not is_learnable or target.n_classes > _MOST_BOOSTED_CLASSES:
            return []
        root = n_rows**0.5
        full_length = int(np.clip(_ROUNDS_PER_ROOT_OF_ROWS * root, _FEWEST_ROUNDS, _MOST_ROUNDS))
        n_rounds = max(
            _FEWEST_ROUNDS, full_length * _CLASSES_AT_FULL_LENGTH // max(target.n_classes, _CLASSES_AT_FULL_LENGTH)
        )
        centre, spread = (0.0, 1.0) if target.n_classes else _scale_of(task)
        boosted = boost(
            view.matrix(task.rows),
            task.y if target.n_classes else (task.y - centre) / spread,
            task.weights,
            classes=bool(target.n_classes),
            n_rounds=n_rounds,
            rate=min(_MOST_RATE, _RATE * (full_length / n_rounds) ** 0.5),
            leaves=int(np.clip(root / 4, 6, 36)),
            leaf_rows=int(np.clip(root / 6, 3, 20)),
            seed=task.settings.seed,
        )

        # Which score each of the booster's outputs is. Of two classes it gives only the second's.
        score_of = present[-len(boosted.start) :] if target.n_classes else np.zeros(1, np.int64)
        start = np.full(target.n_scores, min(0.0, boosted.start.min()) + _ABSENT)
        start[present if target.n_classes else 0] = 0
        start[score_of] = boosted.start
        trees = [
            tree._replace(first_output=stage * target.n_scores + int(score_of[tree.first_output]))
            for stage, (first, last) in enumerate(pairwise(_STAGES))
            for tree in chain.from_iterable(boosted.rounds[round(first * n_rounds) : round(last * n_rounds)])
        ]
        forest = Forest.of(trees, len(view.encoding.features), (len(_STAGES) - 1) * target.n_scores)
        return [cls(target, view, forest, centre, spread, start)]

    def predict(self, rows: Prepared) -> Floats:
        by_stage = self.forest.predict(self.view.matrix(rows)).reshape(rows.n_rows, -1, len(self.start))
        sums: Floats = self.centre + self.spread * (self.start + by_stage.cumsum(axis=1))
        return sums.swapaxes(0, 1)


@dataclass(frozen=True, eq=False)
class RandomTrees(Trees):
    """The mean of extremely randomised trees, which errs differently from boosting."""

    own_label: ClassVar[str] = "random trees"
    slowness: ClassVar[int] = 1

    @classmethod
    def tune(cls, task: Task) -> list[Self]:
        view = TableView(leading_features(task, WEIGHTED), None)
        if not view.encoding.features:
            return []
        rows = sample_rows(task.n_rows, _MOST_RANDOM_ROWS, task.settings.seed)
        centre, spread = _scale_of(task)
        Y = (task.regressands[rows] - centre) / spread
        room_per_leaf = Y.shape[1] + _VALUES_PER_NODE
        # A leaf holds about twice its least number of rows.
        leaf_rows = 1 + len(rows) * room_per_leaf // (2 * _MOST_LEAF_VALUES)
        X = view.matrix(task.rows)[rows]
        trees = randomised_trees(
            X,
            Y,
            n_trees=_RANDOM_TREES,
            leaf_rows=leaf_rows,
            feature_share=0.5,
            seed=task.settings.seed,
            weights=task.weights_of(rows),
        )
        return [cls(task.target, view, Forest.of(trees, X.shape[1], Y.shape[1], 1 / len(trees)), centre, spread)]

    def predict(self, rows: Prepared) -> Floats:
        return self.target.scores_of_regression(self.centre + self.spread * self.forest.predict(self.view.matrix(rows)))
