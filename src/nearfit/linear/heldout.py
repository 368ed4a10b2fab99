"""Exact held-out predictions at every alpha, by leave-one-out or by folds, without refitting for each."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from nearfit.linear.design import Design, DesignBlock, DesignPart
from nearfit.linear.factors import RidgePath, path_from_gram, path_from_triangle
from nearfit.linear.limits import require_factorable
from nearfit.linear.solve import Solution, solve, triangle_of
from nearfit.linear.summaries import Summary, choose_shift
from nearfit.linear.wide import RowProducts
from nearfit.runtime.arrays import Array
from nearfit.selection.folds import Fold

Result = TypeVar("Result")
# Given a block and its (n_rows, n_alphas, n_targets) held-out residuals, which it may overwrite.
Scorer = Callable[[DesignBlock, Array], Result]

N_DEFAULT_ALPHAS = 50
# A row whose leverage is this near 1 is refitted without itself, as the formula would divide noise by noise.
_SHAKY = 1e-6
_PATHS_KEPT = 20


def _centred_product(block: DesignBlock, means: Array, matrix: Array) -> Array:
    if hasattr(block.X, "toarray"):
        return block.X @ matrix - means @ matrix  # type: ignore[no-any-return]
    return (block.X - means) @ matrix  # type: ignore[no-any-return]


def _score_fold(path: RidgePath, alphas: Array, score: Scorer[Result], part: DesignPart) -> list[Result]:
    coefficients, width = path.coefficients(alphas), len(path.basis)
    flat, results = coefficients.reshape(width, -1), []
    for block in part.blocks(width + flat.shape[1], 64):
        fitted = _centred_product(block, path.means[:width], flat).reshape(-1, *coefficients.shape[1:])
        results.append(score(block, np.subtract((block.Y - path.means[width:])[:, None], fitted, out=fitted)))
    return results


def _score_leaving_one_out(
    path: RidgePath, alphas: Array, design_facts: tuple[bool, ...], score: Scorer[Result], part: DesignPart
) -> tuple[list[Result], list[Array]]:
    """The residual of the full fit over one minus the leverage. Returns the scores, and the rows too shaky for that.

    Both are written as what least squares leaves plus what the penalty gives back, so that they stay
    accurate when least squares fits exactly.
    """
    (intercept, interpolates, reduced), (width, rank), n_targets = (
        design_facts,
        path.basis.shape,
        path.coordinates.shape[1],
    )
    # At alpha 0 this takes the limit from above, which is the minimum-norm fit.
    ratios = alphas / path.singular[:, None] / path.singular[:, None]
    if interpolates and rank:
        ratios[:, alphas == 0] = 1e-100 * (path.singular[-1] / path.singular[:, None]) ** 2
    given_back = ratios / (1 + ratios)
    returned = (given_back[:, :, None] * path.coordinates[:, None]).reshape(rank, len(alphas) * n_targets)
    whitening, results, shaky = np.ascontiguousarray(path.basis / path.singular), [], []
    for block in part.blocks(width + returned.shape[1], 128):
        # A reduced design is already centred, and its basis is the identity.
        u = block.X / path.singular if reduced else _centred_product(block, path.means[:width], whitening)
        residuals = (u @ returned).reshape(len(u), len(alphas), n_targets)
        if not interpolates:
            residuals += (block.Y - path.means[width:] - u @ path.coordinates)[:, None]
        weights = np.ones(len(u)) if block.weights is None else block.weights
        u *= u if block.weights is None else u * weights[:, None]
        room = u @ given_back
        if not interpolates:
            room += (1 - intercept * weights / path.weight - u.sum(axis=1))[:, None]
            if room.min() < _SHAKY:
                doubtful, rows = room.min(axis=1) < _SHAKY, np.r_[block.rows]
                shaky.append(rows[doubtful])
                block = DesignBlock(None, block.Y[~doubtful], weights[~doubtful], rows[~doubtful])
                residuals, room = residuals[~doubtful], room[~doubtful]
        residuals *= np.reciprocal(room, out=room)[:, :, None]
        if len(residuals):
            results.append(score(block, residuals))
    return results, shaky


class _Reduction(NamedTuple):
    rows: RowProducts
    duals: Array


class HeldOutRidge:
    """One design's path, and its held-out residuals. `alphas=None` takes a grid from the spectrum."""

    def __init__(self, design: Design, alphas: Array | None, folds: list[Fold] | None) -> None:
        require_factorable(design.n_rows, design.width)
        self.n_rows = design.n_rows
        self._original, self._design, self._folds = design, design, folds
        self._reduction: _Reduction | None = None
        self._gram: Summary | None = None
        self.path = self._factorise(None if alphas is None else float(alphas.min()))
        self.alphas = _default_alphas(self.path) if alphas is None else alphas

    def _factorise(self, least_alpha: float | None) -> RidgePath:
        design = self._design
        if design.is_wide:
            rows = RowProducts(design)
            if found := rows.reduced(least_alpha):
                self._design, path, duals = found
                self._reduction = _Reduction(rows, duals)
                return path
        else:
            self._gram = Summary.of(design, self._shift, gram=True)
            if (centred := self._gram.centred(design)) and (fast := path_from_gram(centred, least_alpha)):
                return fast
        return path_from_triangle(triangle_of(design))

    @cached_property
    def _shift(self) -> Array:
        return choose_shift(self._design)

    def _path_for(self, summary: Summary, train: Callable[[], Array]) -> RidgePath:
        centred = summary.centred(self._design)
        if centred and not summary.is_gram:
            return path_from_triangle(centred)
        fast = centred and path_from_gram(centred, float(self.alphas.min()))
        return fast or path_from_triangle(triangle_of(self._design.subset(train())))

    def _paths_without(self, tests: list[Array], outside: Summary | None, *, gram: bool) -> Iterator[RidgePath]:
        """The path without each of some disjoint sets of rows. Halving shares the passes, and nothing is subtracted."""
        if len(tests) == 1:
            assert outside is not None
            yield self._path_for(outside, lambda: np.delete(np.arange(self._design.n_rows), tests[0]))
            return
        halves = tests[: len(tests) // 2], tests[len(tests) // 2 :]
        for own, other in (halves, halves[::-1]):
            summary = Summary.of(self._design.subset(np.sort(np.concatenate(other))), self._shift, gram=gram)
            yield from self._paths_without(own, summary.joined(outside), gram=gram)

    def _fold_paths(self, folds: list[Fold]) -> Iterator[RidgePath]:
        n_rows, gram = self._design.n_rows, not self._design.is_wide
        tests = np.concatenate([test for _, test in folds])
        partition = len(folds) > 1 and len(tests) == n_rows and np.bincount(tests).max() == 1
        if partition and all(
            len(train) + len(test) == n_rows and np.bincount(np.append(train, test)).max() == 1 for train, test in folds
        ):
            return self._paths_without([test for _, test in folds], None, gram=gram)
        return (
            self._path_for(Summary.of(self._design.subset(train), self._shift, gram=gram), train.copy)
            for train, _ in folds
        )

    @cached_property
    def _kept_paths(self) -> list[RidgePath]:
        return list(self._fold_paths(self._folds or []))

    def map(self, score: Scorer[Result], alphas: Array, only: Array | None = None) -> list[list[Result]]:
        """For each fold, the scores of its blocks; leave-one-out is one fold. `only` lists the rows to score."""
        design, n_rows = self._design, self._design.n_rows

        def sampled(rows: Array) -> Design:
            return design.subset(rows if only is None else rows[np.isin(rows, only)])

        if self._folds is not None:
            paths = self._kept_paths if len(self._folds) <= _PATHS_KEPT else self._fold_paths(self._folds)
            scored = (
                sampled(test).map(partial(_score_fold, path, alphas, score), light=True)
                for path, (_, test) in zip(paths, self._folds, strict=True)
            )
            return [[result for part in parts for result in part] for parts in scored]
        weighted = n_rows if design.weights is None else np.count_nonzero(design.weights)
        interpolates = len(self.path.singular) + design.intercept >= n_rows == weighted
        facts = design.intercept, interpolates, self._reduction is not None
        parts = (design if only is None else design.subset(only)).map(
            partial(_score_leaving_one_out, self.path, alphas, facts, score), light=True
        )
        results = [result for scores, _ in parts for result in scores]
        if shaky := [rows for _, some in parts for rows in some]:
            alone = list(np.concatenate(shaky)[:, None])
            steady = np.delete(np.arange(n_rows), np.concatenate(shaky))
            outside = (
                Summary.of(design.subset(steady), choose_shift(design.subset(steady)), gram=False)
                if len(steady)
                else None
            )
            self._shift = outside.shift if outside else self._shift
            for path, row in zip(self._paths_without(alone, outside, gram=False), alone, strict=True):
                results += design.subset(row).map(partial(_score_fold, path, alphas, score))[0]
        return [results]

    def coefficients(self, alphas: Array, most_targets: int | None = None) -> Array:
        """(width, n_alphas, n_targets), in the original columns."""
        coefficients = self.path._replace(coordinates=self.path.coordinates[:, :most_targets]).coefficients(alphas)
        if self._reduction is None:
            return coefficients
        rows, duals = self._reduction
        return rows.lift_reduced(duals, coefficients.reshape(len(coefficients), -1)).reshape(
            -1, *coefficients.shape[1:]
        )

    def solve(self, alpha: float) -> Solution:
        if self._reduction is None:
            return solve(self._original, alpha, self._gram)
        rows, alphas = self._reduction.rows, np.array([alpha])
        coefficients = self.coefficients(alphas)[:, 0]
        return Solution(coefficients, rows.y_means - rows.x_means @ coefficients, float(self.path.dof(alphas)[0]))


def _default_alphas(path: RidgePath) -> Array:
    """From a penalty that leaves almost no degrees of freedom to one that leaves almost all, largest first."""
    if not len(path.singular):
        return np.ones(1)
    largest, smallest = np.clip(path.singular[[0, -1]], 1e-150, 1e150) ** 2
    return np.geomspace(100 * largest, 1e-3 * smallest, N_DEFAULT_ALPHAS)
