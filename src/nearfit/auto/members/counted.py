"""What the members share that fit ridge to counts of patterns."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np

from nearfit.auto.intake import WHOLE
from nearfit.auto.members.base import Member, Whole
from nearfit.auto.preparation import Prepared
from nearfit.auto.target import Target
from nearfit.auto.task import Task
from nearfit.encoding.patterns import Patterns, Vocabulary
from nearfit.linear.conjugate import rough_ridge
from nearfit.runtime.arrays import Array, Floats, Sparse
from nearfit.runtime.stored import Shape, require
from nearfit.search.metrics import RowKind

# Of patterns × regressands. Beyond this the rarest patterns are left out.
_MOST_COEFFICIENTS = 1 << 23


@dataclass(frozen=True, eq=False)
class CountRidge(Member):
    """One fit for each penalty, side by side. Subclasses say what is counted.

    Attributes
    ----------
    scales : ndarray of shape (n_patterns,)
        What each pattern's feature is multiplied by.
    """

    name: ClassVar[str] = "linear"
    title: ClassVar[str] = "linear"
    slowness: ClassVar[int] = 1
    row_kind: ClassVar[RowKind]
    # For features of about unit length, largest first. The blend chooses among them.
    penalties: ClassVar[list[float]]

    target: Target
    vocabulary: Vocabulary
    scales: Annotated[Floats, Shape("n_patterns")]
    coefficients: Annotated[Floats, Shape("n_patterns n_outputs")]
    intercepts: Annotated[Floats, Shape("n_outputs")]

    @classmethod
    def suits(cls, task: Task) -> bool:
        """Whether the task's rows are of the kind that this counts patterns in."""
        return task.intake.row_kind is cls.row_kind

    @classmethod
    @abstractmethod
    def patterns(cls, objects: Array) -> Patterns:
        """The patterns in some rows."""

    @classmethod
    @abstractmethod
    def learn_scales(cls, counts: Sparse) -> Floats:
        """The `scales`, from the training rows' counts."""

    @classmethod
    @abstractmethod
    def features(cls, counts: Sparse, scales: Floats) -> Sparse:
        """What ridge is fitted to, in the shape of the counts."""

    @classmethod
    def _fit(cls, task: Task) -> Self:
        patterns = cls.patterns(np.asarray(task.rows.blocks[WHOLE]))
        vocabulary = Vocabulary.learn(patterns)
        counts = vocabulary.counts(patterns)
        most = _MOST_COEFFICIENTS // task.regressands.shape[1]
        if counts.shape[1] > most:
            kept = np.sort(np.argsort(-np.bincount(counts.indices), kind="stable")[:most])
            vocabulary, counts = Vocabulary(vocabulary.hashes[kept]), counts[:, kept]
        scales = cls.learn_scales(counts)
        fitted = rough_ridge(cls.features(counts, scales), task.regressands, task.row_weights, cls.penalties)
        return cls(task.target, vocabulary, scales, *fitted)

    @classmethod
    def tune(cls, task: Task) -> list[Self]:
        return [cls._fit(task)] if cls.suits(task) else []

    def refit(self, task: Task) -> Self:
        return self._fit(task)

    def predict(self, rows: Prepared) -> Floats:
        counts = self.vocabulary.counts(self.patterns(np.asarray(rows.blocks[WHOLE])))
        fitted = self.features(counts, self.scales) @ self.coefficients + self.intercepts
        return np.concatenate(list(map(self.target.scores_of_regression, np.hsplit(fitted, len(self.penalties)))))

    def require_part_of(self, whole: Whole) -> None:
        has_every_pattern = len(self.vocabulary.hashes) == len(self.scales)
        fits = self.target is whole.target and whole.row_kind is self.row_kind and has_every_pattern
        require(fits, f"the {self.label} does not fit the rest")
