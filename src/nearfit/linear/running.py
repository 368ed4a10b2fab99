"""What a linear model keeps of its rows so that it can take more: their summary, whose size does not grow with them."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
from scipy.linalg import lapack

from nearfit.linear.design import Design
from nearfit.linear.inverse import Inverse, inverse_from_gram, inverse_from_triangle
from nearfit.linear.limits import MOST_FACTORED
from nearfit.linear.rounding import varies_only_by_rounding
from nearfit.linear.solve import Solution, positive_from_triangle
from nearfit.linear.summaries import Centred, Summary, choose_shift, column_lengths
from nearfit.runtime.arrays import Floats
from nearfit.runtime.stored import Finite, Shape, require

# `fit` keeps a summary up to this many columns and targets. If it needed none itself, it makes one up to the second.
MOST_KEPT_COLUMNS = 2048
_MOST_COLUMNS_SUMMARISED_AFTER = 256
# Without the rows nothing can be refined, so this condition number of XᵀX leaves about six digits.
_CONDITION_LIMIT = 1e10


def _square_root(gram: Floats) -> Floats:
    """Rows R with RᵀR = gram, which may be singular."""
    units = np.sqrt(gram.diagonal())
    units[units == 0] = 1
    factor, order, rank, _ = lapack.dpstrf(gram / units / units[:, None])
    root = np.empty((rank, len(gram)))
    root[:, order - 1] = np.triu(factor[:rank])
    return root * units


@dataclass(frozen=True, eq=False)
class RunningSums:
    """A `Summary`, and what is needed to solve from it alone.

    Attributes
    ----------
    was_squared : bool
        Whether any of the rows came through a Gram matrix, which has already lost half of a weak direction's digits.
    log_weights : float or None
        The sum of the logarithms of the positive weights, if any were given.
    """

    matrix: Annotated[Floats, Shape("n_lines size")]
    shift: Annotated[Floats, Shape("n_columns")]
    is_gram: bool
    was_squared: bool
    width: int
    intercept: bool
    n_rows: int
    n_weighted_rows: int
    log_weights: Finite | None = None

    @classmethod
    def of(cls, design: Design, summary: Summary | None = None) -> Self:
        """The sums of a design's rows, from its summary if that is at hand."""
        if design.width > MOST_FACTORED:
            raise ValueError(f"partial_fit takes at most {MOST_FACTORED:,} columns, but X has {design.width:,}.")
        matrix, shift, is_gram = summary or Summary.of(design, choose_shift(design), gram=False)
        counts = design.n_rows, design.n_weighted_rows
        return cls(matrix, shift, is_gram, is_gram, design.width, design.intercept, *counts, design.log_weights)

    @classmethod
    def kept_by_fit(cls, design: Design, summary: Summary | None) -> Self | None:
        """The sums if they are cheap to keep."""
        most = _MOST_COLUMNS_SUMMARISED_AFTER if summary is None else MOST_KEPT_COLUMNS
        return cls.of(design, summary) if design.width + design.n_targets <= most else None

    def _check_state(self) -> None:
        n_lines, size = self.matrix.shape
        fits = size == len(self.shift) + 1 and 0 < self.width < len(self.shift) and 0 < n_lines <= size
        require(fits and (n_lines == size or not self.is_gram), "its sums have the wrong shape")
        require(0 < self.n_weighted_rows <= self.n_rows and self.matrix[0, 0], "its sums hold no rows")

    @property
    def n_targets(self) -> int:
        """The number of columns of Y."""
        return len(self.shift) - self.width

    def plus(self, design: Design) -> Self:
        """The sums of these rows and a design's, as a triangle."""
        earlier = Summary(_square_root(self.matrix) if self.is_gram else self.matrix, self.shift, is_gram=False)
        log_weights = [own for own in (self.log_weights, design.log_weights) if own is not None]
        return replace(
            self,
            log_weights=sum(log_weights) if log_weights else None,
            matrix=earlier.joined(Summary.of(design, self.shift, gram=False)).matrix,
            is_gram=False,
            n_rows=self.n_rows + design.n_rows,
            n_weighted_rows=self.n_weighted_rows + design.n_weighted_rows,
        )

    def centred(self, targets: slice = slice(None)) -> Centred:
        """The triangle about its means, for some of the targets."""
        assert not self.is_gram
        columns = np.append(np.arange(self.width), self.width + np.arange(self.n_targets)[targets])
        first_row = self.matrix[0]
        weight = float(first_row[0] ** 2)
        shift = self.shift[columns]
        if not self.intercept:
            return Centred(self.matrix[:, 1 + columns], shift, np.zeros(len(shift)), weight, self.n_rows, self.width)
        centred = Centred(
            self.matrix[1:, 1 + columns], shift, first_row[1 + columns] / first_row[0], weight, self.n_rows, self.width
        )
        means = centred.means[: self.width]
        deviations = column_lengths(centred.matrix[:, : self.width]) / math.sqrt(weight)
        centred.matrix[:, np.flatnonzero(varies_only_by_rounding(means - deviations, means + deviations))] = 0
        return centred

    def _inverse(self, centred: Centred, alpha: float) -> Inverse:
        with np.errstate(over="ignore"):
            gram = centred.matrix.T @ centred.matrix
        inverse = inverse_from_gram(centred._replace(matrix=gram), alpha) if alpha and np.isfinite(gram).all() else None
        if inverse is not None:
            return inverse
        inverse = inverse_from_triangle(centred, alpha)
        # A triangle that was never squared is accurate for any penalty above 0.
        if inverse.condition > _CONDITION_LIMIT and (self.was_squared or not alpha):
            raise ValueError(
                "These columns are too nearly dependent for partial_fit, which keeps only sums of the rows. "
                "Call fit on all the rows, or use a Ridge with a larger alpha. The model is as it was."
            )
        return inverse

    def solve(self, alpha: float, targets: slice = slice(None), *, positive: bool) -> Solution:
        """The fit to all the rows so far, for some of the targets."""
        centred = self.centred(targets)
        if positive:
            return positive_from_triangle(centred, alpha)
        inverse = self._inverse(centred, alpha)
        x_means, y_means = np.split(centred.means, [self.width])
        X, Y = np.hsplit(centred.matrix, [self.width])
        residual_squares = np.square(Y - X @ inverse.coefficients).sum(axis=0)
        intercepts = y_means - x_means @ inverse.coefficients
        summary = Summary(self.matrix, self.shift, is_gram=False)
        return Solution(inverse.coefficients, intercepts, inverse.dof, residual_squares, inverse, summary)
