"""The figures that describe a whole fit. Each has an axis for the targets, and is NaN where it has no meaning."""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import special

from nearfit.regression.robust import CLASSICAL, COVARIANCE_TYPES
from nearfit.runtime.arrays import Bools, Floats
from nearfit.runtime.stored import Finite, Shape, require


class FTests(NamedTuple):
    """For each target, a test of the claim that `dof` combinations of the coefficients are all 0."""

    f: Annotated[Floats, Shape("n_targets", gaps=True)]
    dof: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Statistics:
    """What is kept of a fit's quality. None of it grows with the rows.

    Attributes
    ----------
    n_clusters : int
        0 unless the errors are cluster-robust.
    n_rows : int
        Those with a positive weight.
    has_constant : bool
        Whether there is an intercept, or the terms can add up to one. The total squares are then about the mean.
    is_aliased : ndarray of shape (n_terms + 1,)
        The last entry is the intercept's.
    inflations : ndarray of shape (n_terms,)
        Each coefficient's variance over what it would be if its term were unrelated to the others.
    nested : list of str
        The categories that have a level whose rows are all in one cluster.
    """

    cov_type: str
    n_clusters: int
    n_rows: int
    residual_dof: int
    has_constant: bool
    mean_log_weight: Finite | None
    target_means: Annotated[Floats, Shape("n_targets", gaps=True)]
    residual_squares: Annotated[Floats, Shape("n_targets", gaps=True)]
    total_squares: Annotated[Floats, Shape("n_targets", gaps=True)]
    is_perfect: Annotated[Bools, Shape("n_targets")]
    is_aliased: Annotated[Bools, Shape("n_terms_and_intercept")]
    inflations: Annotated[Floats, Shape("n_terms", gaps=True)]
    overall: FTests
    by_category: dict[str, FTests]
    nested: list[str]

    @classmethod
    def unknown(cls, width: int, n_targets: int, n_rows: int, residual_dof: int) -> Self:
        """For a fit that was found without factorising the columns."""
        unknown = np.full(n_targets, np.nan)
        return cls(
            cov_type=CLASSICAL,
            n_clusters=0,
            n_rows=n_rows,
            residual_dof=residual_dof,
            has_constant=True,
            mean_log_weight=None,
            target_means=unknown,
            residual_squares=unknown,
            total_squares=unknown,
            is_perfect=np.zeros(n_targets, bool),
            is_aliased=np.zeros(width + 1, bool),
            inflations=np.full(width, np.nan),
            overall=FTests(unknown, 0),
            by_category={},
            nested=[],
        )

    def _check_state(self) -> None:
        require(self.cov_type in COVARIANCE_TYPES and self.n_rows > 0, "its statistics are not those of a fit")
        require(len(self.is_aliased) == len(self.inflations) + 1, "its statistics do not match its terms")
        tests = [self.overall, *self.by_category.values()]
        require(all(len(test.f) == len(self.is_perfect) for test in tests), "its tests do not match its targets")

    @property
    def test_dof(self) -> int:
        """The degrees of freedom of Student's t, and of the denominator of F."""
        return self.n_clusters - 1 if self.n_clusters else self.residual_dof

    @property
    def r2(self) -> Floats:
        """The share of the total squares that the fit accounts for."""
        return 1 - self.residual_squares / np.where(self.total_squares > 0, self.total_squares, np.nan)

    @property
    def adjusted_r2(self) -> Floats:
        """The same with each sum of squares over its degrees of freedom."""
        ratio = (self.n_rows - self.has_constant) / self.residual_dof if self.residual_dof > 0 else math.nan
        return 1 - ratio * (1 - self.r2)

    @property
    def log_likelihood(self) -> Floats:
        """At its maximum, under normal noise. A perfect fit has no maximum."""
        has_maximum = ~self.is_perfect & (self.residual_squares > 0)
        variances = np.where(has_maximum, self.residual_squares / self.n_rows, np.nan)
        return self.n_rows / 2 * ((self.mean_log_weight or 0) - 1 - np.log(2 * math.pi * variances))

    def _criterion(self, cost_of_a_term: float) -> Floats:
        return cost_of_a_term * (self.n_rows - self.residual_dof) - 2 * self.log_likelihood

    @property
    def aic(self) -> Floats:
        """Akaike's criterion. As in statsmodels, the noise's variance does not count as a parameter."""
        return self._criterion(2)

    @property
    def bic(self) -> Floats:
        """Schwarz's criterion."""
        return self._criterion(math.log(self.n_rows))

    def p_of_f(self, tests: FTests) -> Floats:
        """The chance of so large an F if the claim is true."""
        p_values: Floats = special.fdtrc(tests.dof, self.test_dof, tests.f)
        return p_values

    def p_of_t(self, t_values: Floats | float) -> Floats:
        """The two-sided p values."""
        p_values: Floats = 2 * special.stdtr(self.test_dof, -np.abs(t_values))
        return p_values


def t_quantile(dof: int, level: float) -> float:
    """How many standard errors an interval of this level reaches each way."""
    if not 0 < level < 1:
        raise ValueError(f"The confidence level must lie between 0 and 1, not {level}.")
    return float(special.stdtrit(dof, (1 + level) / 2))
