"""From a solved fit to its standard errors, tests and statistics."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearfit.linear.design import Design
from nearfit.linear.factors import EPSILON
from nearfit.linear.inverse import Inverse
from nearfit.linear.rounding import varies_only_by_rounding
from nearfit.linear.running import RunningSums
from nearfit.linear.solve import Solution
from nearfit.linear.summaries import Moments
from nearfit.regression.covariance import Covariance, Whitening
from nearfit.regression.robust import CLASSICAL, count_clusters, has_a_level_in_one_cluster, sandwich
from nearfit.regression.statistics import FTests, Statistics
from nearfit.runtime.arrays import Bools, Floats, Ints

# Residuals are rounding if they are under this share of the values that were added up to make the fit.
_ROUNDING_OF_A_FIT = 16 * EPSILON
# The columns add up to a constant if they miss its square by under this share, times their condition number.
_ROUNDING_OF_A_CONSTANT = 1e-13
_MOST_MISSED_OF_A_CONSTANT = 1e-9
# A term takes part in that sum if it gives more than this share of it.
_LEAST_PART_OF_A_CONSTANT = 1e-6


class Inference(NamedTuple):
    """All that is inferred from one fit."""

    noise_sds: Floats  # (n_targets,)
    errors: Floats  # (n_targets, width + 1): the coefficients' standard errors, and then the intercept's
    statistics: Statistics
    covariance: Covariance | None


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def _parts_of_a_constant(moments: Moments, inverse: Inverse) -> Floats | None:
    """Without an intercept, the (width,) coefficients that make 1 in every row, if there are any."""
    width = len(inverse.root)
    whitened = moments.means[:width] @ inverse.root * math.sqrt(moments.weight)
    tolerance = min(_ROUNDING_OF_A_CONSTANT * inverse.condition, _MOST_MISSED_OF_A_CONSTANT)
    if not 1 - whitened @ whitened < tolerance:
        return None
    parts: Floats = inverse.root @ whitened * math.sqrt(moments.weight)
    parts[np.abs(parts) * moments.lengths[:width] < _LEAST_PART_OF_A_CONSTANT * math.sqrt(moments.weight)] = 0
    return parts


def _is_perfect(solution: Solution, moments: Moments, *, is_from_squares: bool) -> Bools:
    """Whether each target's residuals are no more than rounding."""
    assert solution.residual_squares is not None
    x_lengths, y_lengths = np.split(moments.lengths, [len(solution.coefficients)])
    rounding = _ROUNDING_OF_A_FIT * (y_lengths + x_lengths @ np.abs(solution.coefficients))
    if is_from_squares:
        x_spreads, y_spreads = np.split(moments.spreads, [len(solution.coefficients)])
        rounding += math.sqrt(_ROUNDING_OF_A_FIT) * (y_spreads + x_spreads @ np.abs(solution.coefficients))
    return np.sqrt(solution.residual_squares) <= rounding


def _is_aliased(whitening: Whitening) -> Bools:
    """For each coefficient and then the intercept, which takes in any constant column."""
    ties = whitening.dependencies.without_constants()
    origin = np.zeros((1, len(whitening.means)))
    return np.append(whitening.dependencies.is_aliased(), ~ties.are_kept_by(origin, whitening.means))


def _total_squares(moments: Moments, width: int, *, has_constant: bool) -> Floats:
    if not has_constant:
        return np.square(moments.lengths[width:])
    means, spreads = moments.means[width:], moments.spreads[width:]
    deviations = spreads / math.sqrt(moments.weight)
    return np.where(varies_only_by_rounding(means - deviations, means + deviations), 0, np.square(spreads))


def _apart_from_a_constant(combinations: Floats, parts: Floats, lengths: Floats) -> Floats:
    """One combination fewer: those that are 0 whenever the fit is constant."""
    shares = combinations @ parts
    pivot = int(np.abs(shares * (np.abs(combinations) @ lengths)).argmax())
    apart: Floats = combinations - np.outer(shares / shares[pivot], combinations[pivot])
    return np.delete(apart, pivot, axis=0)


class _Tester(NamedTuple):
    """Makes F tests. A target with no noise has NaN in `noise_variances`, and so gets none."""

    covariance: Covariance
    coefficients: Floats  # (width, n_targets)
    noise_variances: Floats  # (n_targets,)
    moments: Moments
    parts_of_a_constant: Floats | None

    def of_columns(self, columns: range) -> FTests:
        """Whether these columns add anything to the others, beyond a constant."""
        combinations = self.covariance.whitening.dependencies.testable(columns)
        parts = self.parts_of_a_constant
        if parts is not None and (combinations @ parts[columns]).any():
            combinations = _apart_from_a_constant(combinations, parts[columns], self.moments.lengths[columns])
        dof = len(combinations)
        if not dof:
            return FTests(np.full(len(self.noise_variances), np.nan), dof)
        squares = self.covariance.wald(combinations, columns, self.coefficients)
        return FTests(_finite(squares / dof / self.noise_variances), dof)


@np.errstate(all="ignore")
def infer(
    rows: Design | RunningSums,
    solution: Solution,
    categories: Mapping[str, range],
    cov_type: str = CLASSICAL,
    clusters: Ints | None = None,
) -> Inference:
    """The errors and tests of a least-squares fit. `categories` gives the columns that are tested together."""
    width, n_targets = solution.coefficients.shape
    n_rows = rows.n_weighted_rows
    residual_dof = n_rows - rows.intercept - (0 if math.isnan(solution.dof) else int(solution.dof))
    unknown = Statistics.unknown(width, n_targets, n_rows, residual_dof)
    inverse, summary, residual_squares = solution.inverse, solution.summary, solution.residual_squares
    if inverse is None or summary is None or residual_squares is None:
        return Inference(np.full(n_targets, np.nan), np.full((n_targets, width + 1), np.nan), unknown, None)

    moments = summary.moments()
    means = moments.means[:width] if rows.intercept else np.zeros(width)
    whitening = Whitening(inverse.root, means, rows.intercept / math.sqrt(moments.weight), inverse.dependencies)
    noise_sds = np.sqrt(residual_squares / residual_dof) if residual_dof > 0 else np.full(n_targets, np.nan)
    is_from_squares = isinstance(rows, RunningSums) and rows.was_squared
    is_perfect = _is_perfect(solution, moments, is_from_squares=is_from_squares) | (residual_dof <= 0)
    covariance = Covariance(whitening, None)
    is_robust = cov_type != CLASSICAL and not is_perfect.all()
    if is_robust:
        assert isinstance(rows, Design)
        covariance = Covariance(whitening, sandwich(rows, solution, whitening, cov_type, clusters, noise_sds))

    is_aliased = _is_aliased(whitening)
    errors = noise_sds[:, None] * np.sqrt(covariance.variances(whitening.of_terms()))
    errors[:, is_aliased] = np.nan

    parts_of_a_constant = None if rows.intercept else _parts_of_a_constant(moments, inverse)
    has_constant = rows.intercept or parts_of_a_constant is not None
    total_squares = _total_squares(moments, width, has_constant=has_constant)
    noise_variances = np.where(is_perfect, np.nan, np.square(noise_sds))
    tester = _Tester(covariance, solution.coefficients, noise_variances, moments, parts_of_a_constant)
    model_dof = n_rows - residual_dof - has_constant
    overall = FTests(_finite((total_squares - residual_squares).clip(0) / model_dof / noise_variances), model_dof)

    # A term is measured about its mean if the other terms can make a constant without it.
    is_centred = rows.intercept if parts_of_a_constant is None else parts_of_a_constant == 0
    lengths = np.where(is_centred, moments.spreads[:width], moments.lengths[:width])
    inflations = np.where(is_aliased[:-1], np.nan, np.square(inverse.root * lengths[:, None]).sum(axis=1))
    n_clusters = 0
    nested = []
    if clusters is not None and isinstance(rows, Design):
        n_clusters = count_clusters(clusters, rows.weights)
        nested = [name for name, columns in categories.items() if has_a_level_in_one_cluster(rows, columns, clusters)]
    statistics = replace(
        unknown,
        cov_type=cov_type,
        n_clusters=n_clusters,
        nested=nested,
        has_constant=has_constant,
        mean_log_weight=None if rows.log_weights is None else rows.log_weights / n_rows,
        target_means=_finite(moments.means[width:]),
        residual_squares=_finite(residual_squares),
        total_squares=_finite(total_squares),
        is_perfect=is_perfect,
        is_aliased=is_aliased,
        inflations=_finite(inflations),
        overall=tester.of_columns(range(width)) if is_robust else overall,
        by_category={name: tester.of_columns(columns) for name, columns in categories.items()},
    )
    return Inference(noise_sds, errors, statistics, covariance if residual_dof > 0 else None)
