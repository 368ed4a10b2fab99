"""Kernel ridge on each block of vectors, text or images."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from scipy import sparse

from nearfit.auto.intake import WHOLE
from nearfit.auto.members.base import COMPARABLE_ROWS, Comparable, Member, Whole
from nearfit.auto.members.kernel import MOST_REGRESSANDS, standardised
from nearfit.auto.members.views import BlockView
from nearfit.auto.preparation import Prepared
from nearfit.auto.target import Target
from nearfit.auto.task import Task
from nearfit.kernel_ridge.cells import CellRidge
from nearfit.kernel_ridge.lattice import directions, on_lattice, squared_lengths
from nearfit.linear.design import dense
from nearfit.runtime.arrays import Floats, Matrix, spans
from nearfit.runtime.stored import Finite, Shape, require
from nearfit.selection.folds import sample_rows

_PENALTY = 0.01
# Beyond this many numbers the rows are sampled, so that a mapped file is never copied whole.
_MOST_CELLS = 1 << 27
_ROWS_FOR_SCALE = 2000
_CELLS_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class Placement:
    """Takes vectors to where they lie about 1 from their centre.

    Attributes
    ----------
    by_direction : bool
        Whether each is first scaled to unit length.
    centre : ndarray of shape (width,) or None
        None for sparse rows, which stay sparse.
    """

    by_direction: bool
    centre: Annotated[Floats, Shape("width")] | None
    radius: Finite

    @classmethod
    def learn(cls, block: Matrix, *, by_direction: bool) -> Self:
        """From a sample of the rows."""
        sample = block[sample_rows(block.shape[0], _ROWS_FOR_SCALE)].astype(np.float64)
        sample = directions(sample) if by_direction else sample
        centre = None if sparse.issparse(sample) else sample.mean(axis=0)
        radius = np.sqrt(squared_lengths(sample if centre is None else sample - centre).mean())
        return cls(by_direction, centre, float(radius) if 0 < radius < np.inf else 1.0)

    def _check_state(self) -> None:
        require(self.radius > 0, "its vectors have no scale")

    def _placed(self, rows: Matrix) -> Matrix:
        rows = directions(rows) if self.by_direction else rows
        with np.errstate(over="ignore"):
            return on_lattice((rows if self.centre is None else rows - self.centre) / self.radius)

    def points(self, block: Matrix) -> Matrix:
        """The rows on the kernel's lattice."""
        if self.centre is None:
            return self._placed(sparse.csr_array(block))
        parts = spans(block.shape[0], _CELLS_AT_ONCE // block.shape[1])
        return np.concatenate([self._placed(dense(block[some])) for some in parts])


@dataclass(frozen=True, eq=False)
class VectorKernel(Member):
    """exp(-d / 2) on the Euclidean distance between vectors, or between their directions."""

    name: ClassVar[str] = "kernel"
    title: ClassVar[str] = "kernel ridge"
    slowness: ClassVar[int] = 3

    target: Target
    view: BlockView
    placement: Placement
    ridge: CellRidge
    is_sampled: bool
    means: Annotated[Floats, Shape("n_regressands")]
    spread: Finite

    @classmethod
    def _fit(cls, task: Task, view: BlockView, *, by_direction: bool) -> Self:
        block = view.matrix(task.rows)
        cells_per_row = max(1, block.size // task.n_rows)
        most_rows = min(_MOST_CELLS // cells_per_row, MOST_REGRESSANDS // task.target.n_scores)
        rows = sample_rows(task.n_rows, most_rows, task.settings.seed)
        is_sampled = len(rows) < task.n_rows
        placement = Placement.learn(block, by_direction=by_direction)
        points = placement.points(block[rows] if is_sampled else block)
        Y, means, spread = standardised(task.target.regressands(task.y[rows]))
        ridge = CellRidge.fit("lattice", points, Y, _PENALTY / task.row_weights[rows], task.settings.seed)
        return cls(task.target, view, placement, ridge, is_sampled, means, spread)

    @classmethod
    def tune(cls, task: Task) -> list[Self]:
        members = []
        for name, block in task.rows.blocks.items():
            # Numbers that are also a table's columns have that table's kernels.
            if name == WHOLE and (task.intake.holds_objects or task.preparation.columns.columns):
                continue
            by_direction = name != WHOLE or task.settings.metric == "cosine" or sparse.issparse(block)
            members.append(cls._fit(task, BlockView(name), by_direction=by_direction))
        return members

    def refit(self, task: Task) -> Self:
        return self._fit(task, self.view, by_direction=self.placement.by_direction)

    def predict(self, rows: Prepared) -> Floats:
        fitted = self.ridge.predict(self.placement.points(self.view.matrix(rows)))
        return self.target.scores_of_regression(self.means + self.spread * fitted)

    def comparable(self, row: Prepared, training: Prepared) -> Comparable | None:
        if self.is_sampled:  # The vote has all the rows.
            return None
        return Comparable.of(*self.ridge.nearest(self.placement.points(self.view.matrix(row)), COMPARABLE_ROWS))

    def require_part_of(self, whole: Whole) -> None:
        has_its_rows = self.is_sampled or self.ridge.points.shape[0] == whole.n_rows
        fits = self.target is whole.target and self.view.is_part_of(whole) and self.ridge.family == "lattice"
        require(fits and has_its_rows, "a kernel does not fit the rest")

    @property
    def label(self) -> str:
        return self.title if self.view.name == WHOLE else f"kernel ridge on {self.view.name}"
