"""Ridge and kernel ridge on how often each small subtree occurs in a graph."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from nearfit.auto.intake import WHOLE
from nearfit.auto.members.base import Whole
from nearfit.auto.members.counted import CountRidge
from nearfit.auto.members.vectors import VectorKernel
from nearfit.auto.members.views import BlockView
from nearfit.auto.preparation import Prepared
from nearfit.auto.task import Task
from nearfit.encoding.patterns import Patterns, Vocabulary, subtrees
from nearfit.runtime.arrays import Array, Floats, Sparse
from nearfit.search.metrics import RowKind

_DEPTH = 3
# Deeper patterns are mostly unique, and would put all graphs equally far apart.
_KERNEL_DEPTH = 2


@dataclass(frozen=True, eq=False)
class SubtreeRidge(CountRidge):
    """The counts are not scaled within a graph, so a target that adds up over its parts is linear in them."""

    own_label: ClassVar[str] = "ridge on subtrees"
    row_kind: ClassVar[RowKind] = RowKind.GRAPH
    penalties: ClassVar[list[float]] = [10.0, 1.0, 0.1]

    @classmethod
    def patterns(cls, objects: Array) -> Patterns:
        return subtrees(objects, _DEPTH)

    @classmethod
    def learn_scales(cls, counts: Sparse) -> Floats:
        mean_square = np.square(counts.data).sum() / counts.shape[0]
        variance = mean_square - np.square(counts.mean(axis=0)).sum()
        # Equal graphs have no variance but rounding.
        return np.full(counts.shape[1], max(variance, 1e-6 * mean_square, 1e-6) ** -0.5)

    @classmethod
    def features(cls, counts: Sparse, scales: Floats) -> Sparse:
        return counts * scales[0]


@dataclass(frozen=True, eq=False)
class SubtreeView(BlockView):
    """Graphs as their counts of the training graphs' subtrees."""

    vocabulary: Vocabulary

    def is_part_of(self, whole: Whole) -> bool:
        return whole.row_kind is RowKind.GRAPH

    def matrix(self, rows: Prepared) -> Sparse:
        return self.vocabulary.counts(subtrees(np.asarray(rows.blocks[WHOLE]), _KERNEL_DEPTH))


@dataclass(frozen=True, eq=False)
class SubtreeKernel(VectorKernel):
    """The kernel on the distance between the counts."""

    @classmethod
    def tune(cls, task: Task) -> list[Self]:
        if task.intake.row_kind is not RowKind.GRAPH:
            return []
        vocabulary = Vocabulary.learn(subtrees(np.asarray(task.rows.blocks[WHOLE]), _KERNEL_DEPTH))
        return [cls._fit(task, SubtreeView(WHOLE, vocabulary), by_direction=False)]

    def refit(self, task: Task) -> Self:
        return self.tune(task)[0]
