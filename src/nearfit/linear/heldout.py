"""Exact held-out predictions at every alpha, by leave-one-out or by folds, without refitting for each."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import chain
from typing import TypeVar

import numpy as np

from nearfit.linear.design import Design
from nearfit.linear.limits import require_factorable_design
from nearfit.linear.path import RidgePath, path_from_gram, path_from_triangle
from nearfit.linear.residuals import FoldResiduals, LeaveOneOutResiduals, Reducer
from nearfit.linear.solve import Solution, solve
from nearfit.linear.summaries import Summary, choose_shift, triangle_of
from nearfit.linear.wide import Reduction, RowProducts
from nearfit.runtime.arrays import Floats, Ints
from nearfit.selection.folds import Fold

Result = TypeVar("Result")

# With more folds than this, their paths are found again for each pass, to bound the memory.
_MOST_PATHS_KEPT = 20


class HeldOutRidge:
    """Ridge on one design at many alphas, with its held-out residuals.

    Parameters
    ----------
    design : Design
    alphas : array of shape (n_alphas,), largest first, or None
        None takes a grid that spans the design's spectrum.
    folds : list of (training rows, held-out rows), or None
        None leaves out one row at a time.
    path_on_axes : RidgePath, default=None
        The path, if the design is already on its principal axes.

    Attributes
    ----------
    design, alphas, folds
        As given, or as chosen.
    path : RidgePath
        The fit to all rows. For a wide design it is on the principal axes; `coefficients` gives the columns'.
    """

    def __init__(
        self, design: Design, alphas: Floats | None, folds: list[Fold] | None, path_on_axes: RidgePath | None = None
    ) -> None:
        require_factorable_design(design)
        self.design = design.compacted()
        self.n_rows = design.n_rows
        self.folds = folds
        least_alpha = None if alphas is None else float(alphas.min())

        self._reduction: Reduction | None = None
        self._gram: Summary | None = None
        if path_on_axes is None and design.is_wide:
            self._reduction = RowProducts(self.design).reduced(least_alpha)
            path_on_axes = None if self._reduction is None else self._reduction.path
        elif path_on_axes is None:
            self._gram = Summary.of(self.design, choose_shift(self.design), gram=True)
        # The design that the paths are fitted to.
        self._working = self.design if self._reduction is None else self._reduction.design

        self._is_on_axes = path_on_axes is not None
        if path_on_axes is not None:
            self.path = path_on_axes
        elif self._gram is not None:
            self.path = _path_of(self.design, self._gram, least_alpha)
        else:
            self.path = path_from_triangle(triangle_of(self.design)[1])
        self.alphas = self.path.default_alphas() if alphas is None else alphas

    def map(self, reducer: Reducer[Result], alphas: Floats, only: Ints | None = None) -> list[list[Result]]:
        """For each fold, the reducer's results for its blocks. Leave-one-out is one fold, in no set order.

        No alpha may be less than the least of `self.alphas`. `only` lists the rows to take; all by default.
        """
        if self.folds is None:
            return [self._map_leaving_one_out(reducer, alphas, only)]
        results = []
        for path, (_, test) in zip(self.fold_paths(), self.folds, strict=True):
            rows = test if only is None else test[np.isin(test, only)]
            results.append(self._map_fold(reducer, alphas, path, rows))
        return results

    def _map_fold(self, reducer: Reducer[Result], alphas: Floats, path: RidgePath, rows: Ints) -> list[Result]:
        work = partial(FoldResiduals(path, alphas).reduce, reducer)
        return list(chain.from_iterable(self._working.subset(rows).map(work, light=True)))

    def _map_leaving_one_out(self, reducer: Reducer[Result], alphas: Floats, only: Ints | None) -> list[Result]:
        formula = LeaveOneOutResiduals(self._working, self.path, alphas, is_reduced=self._is_on_axes)
        chosen = self._working if only is None else self._working.subset(only)
        results: list[Result] = []
        left_out: list[Ints] = []
        for part_results, part_left_out in chosen.map(partial(formula.reduce, reducer), light=True):
            results += part_results
            left_out += part_left_out
        if left_out:
            results += self._map_by_refitting(reducer, alphas, np.concatenate(left_out))
        return results

    def _map_by_refitting(self, reducer: Reducer[Result], alphas: Floats, rows: Ints) -> list[Result]:
        """Leave out each of the rows in turn, for real."""
        others = self._without(rows)
        shift = choose_shift(others if others.n_rows else self._working)
        always_kept = Summary.of(others, shift, gram=False) if others.n_rows else None
        tests = list(rows[:, None])
        results = []
        for path, test in zip(self._paths_without(tests, always_kept, shift, gram=False), tests, strict=True):
            results += self._map_fold(reducer, alphas, path, test)
        return results

    def fold_paths(self) -> Iterable[RidgePath]:
        """The path on each fold's training rows."""
        return self._kept_fold_paths if len(self.folds or []) <= _MOST_PATHS_KEPT else self._find_fold_paths()

    @cached_property
    def _kept_fold_paths(self) -> list[RidgePath]:
        return list(self._find_fold_paths())

    def _find_fold_paths(self) -> Iterator[RidgePath]:
        folds = self.folds or []
        shift = choose_shift(self._working) if self._gram is None else self._gram.shift
        gram = not self._working.is_wide
        if _is_partition(folds, self.n_rows):
            yield from self._paths_without([test for _, test in folds], None, shift, gram=gram)
            return
        for train, _ in folds:
            training = self._working.subset(train)
            yield _path_of(training, Summary.of(training, shift, gram=gram), float(self.alphas.min()))

    def _paths_without(
        self, tests: list[Ints], outside: Summary | None, shift: Floats, *, gram: bool
    ) -> Iterator[RidgePath]:
        """The path without each of some disjoint sets of rows. `outside` summarises the rows in none of them.

        Halving the list shares the passes over the rows, and no summary is ever subtracted from another.
        """
        if len(tests) == 1:
            assert outside is not None
            yield _path_of(self._without(tests[0]), outside, float(self.alphas.min()))
            return
        middle = len(tests) // 2
        halves = tests[:middle], tests[middle:]
        for half, other_half in (halves, halves[::-1]):
            other_rows = self._working.subset(np.sort(np.concatenate(other_half)))
            outside_half = Summary.of(other_rows, shift, gram=gram).joined(outside)
            yield from self._paths_without(half, outside_half, shift, gram=gram)

    def _without(self, rows: Ints) -> Design:
        is_kept = np.ones(self.n_rows, np.bool_)
        is_kept[rows] = False
        return self._working.subset(is_kept.nonzero()[0])

    def coefficients(self, alphas: Floats, most_targets: int | None = None) -> Floats:
        """The (width, n_alphas, n_targets) coefficients of the fit to all rows, for the first `most_targets`."""
        path = self.path._replace(coordinates=self.path.coordinates[:, :most_targets])
        coefficients = path.coefficients(alphas)
        if self._reduction is None:
            return coefficients
        rank, n_alphas, n_targets = coefficients.shape
        return self._reduction.lift(coefficients.reshape(rank, n_alphas * n_targets)).reshape(-1, n_alphas, n_targets)

    def solution_on(self, path: RidgePath, alpha: float) -> Solution:
        """The model at one alpha on `self.path` or a fold's path, in the design's own columns."""
        alphas = np.array([alpha])
        coefficients = path.coefficients(alphas)[:, 0]
        intercepts = path.y_means - path.x_means @ coefficients
        if self._reduction is not None:
            coefficients = self._reduction.lift(coefficients)
            intercepts -= self._reduction.products.x_means @ coefficients
        return Solution(coefficients, intercepts, float(path.dof(alphas)[0]))

    def solve(self, alpha: float) -> Solution:
        """The fit to all rows at one alpha, to full accuracy."""
        if self._reduction is None:
            return solve(self.design, alpha, self._gram)
        return self.solution_on(self.path, alpha)


def _path_of(design: Design, summary: Summary, least_alpha: float | None) -> RidgePath:
    """A design's path from its summary. If that is a Gram matrix and not accurate enough, the rows are read again."""
    centred = summary.centred(design)
    if centred is not None:
        path = path_from_gram(centred, least_alpha) if summary.is_gram else path_from_triangle(centred)
        if path is not None:
            return path
    return path_from_triangle(triangle_of(design)[1])


def _is_partition(folds: list[Fold], n_rows: int) -> bool:
    """Whether each row is held out once, and each fold trains on all the rows that it does not hold out."""

    def holds_each_row_once(pieces: Iterable[Ints]) -> bool:
        rows = np.concatenate(list(pieces))
        return bool(len(rows) == n_rows and np.bincount(rows).max() == 1)

    return len(folds) > 1 and holds_each_row_once(test for _, test in folds) and all(map(holds_each_row_once, folds))
