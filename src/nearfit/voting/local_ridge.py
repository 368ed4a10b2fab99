"""Many small weighted ridge fits, each wanted only at one point.

How a fit is solved, and over how many rows, depends on that fit alone, so it has the same digits in any batch.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, Bools, Floats
from nearfit.runtime.blas import serial_blas
from nearfit.runtime.jit import lean_kernel, subroutine

# Below this share of its trace, a penalty needs digits that the Gram matrix has lost.
_LEAST_PENALTY = 1e-8
# Singular values below this share of the data's size are rounding.
_RANK_TOLERANCE = 1e-13
# The compiled loop beats LAPACK on narrow rows, unless a fit has many more columns than rows.
_MOST_COMPILED_COLUMNS = 64
_MOST_EXTRA_COLUMNS = 10


class LocalProblems(NamedTuple):
    """One fit for each query. A row's weight is k times its share. All but the rows are C-ordered float64."""

    queries: Floats  # (n_queries, n_features)
    rows: Array  # (n_queries, n_slots, n_features)
    values: Floats  # (n_queries, n_slots, n_outputs)
    shares: Floats  # (n_queries, n_slots), which add up to 1; the last slots may have none
    ks: Floats  # (n_queries,)


def _sum_of_products(left: Floats, right: Floats, count: int) -> float:
    total = 0.0
    for place in range(count):
        total += left[place] * right[place]
    return total


# Reordering lets the sum vectorise. The order still depends only on `count`.
_dot = subroutine(_sum_of_products, fastmath={"reassoc", "contract"})


@lean_kernel
def _solve_by_cholesky(
    problems: LocalProblems, alphas: Floats, centred: Floats, squares: Floats, predictions: Floats, is_solved: Bools
) -> int:
    """Make the fits whose penalty is large enough, mark them in `is_solved`, and return their number.

    With Gram matrix G = L Lᵀ, mean offset c from the query, and products b of the features with an output, that
    output's prediction is its mean less (L⁻¹c)·(L⁻¹b). Factoring G with each b, and c, as further rows yields both.

    `centred` is (n_columns + 1, n_slots) working space and `squares` is (2, n_columns + 1, n_columns), where the
    columns are the features and then the outputs.
    """
    n_features = problems.rows.shape[2]
    n_columns = n_features + problems.values.shape[2]
    roots = centred[n_columns]
    products = squares[0]
    factor = squares[1]
    means = products[n_columns]
    n_solved = 0
    for query in range(len(predictions)):
        shares = problems.shares[query]
        n_rows = 0
        for row in range(len(shares)):
            roots[row] = math.sqrt(problems.ks[query] * shares[row])
            if shares[row] > 0:
                n_rows = row + 1

        trace = 0.0
        for column in range(n_columns):
            cells = centred[column]
            for row in range(n_rows):
                if column < n_features:
                    cells[row] = problems.rows[query, row, column] - problems.queries[query, column]
                else:
                    cells[row] = problems.values[query, row, column - n_features]
            mean = _dot(cells, shares, n_rows)
            means[column] = mean
            for row in range(n_rows):
                cells[row] = (cells[row] - mean) * roots[row]
            for feature in range(min(column + 1, n_features)):
                products[column, feature] = _dot(cells, centred[feature], n_rows)
            if column < n_features:
                trace += products[column, column]

        for place in range(len(alphas)):
            is_solved[query, place] = alphas[place] > _LEAST_PENALTY * trace
            if not is_solved[query, place]:
                continue
            n_solved += 1
            for feature in range(n_features):
                pivot_row = factor[feature]
                pivot = math.sqrt(products[feature, feature] + alphas[place] - _dot(pivot_row, pivot_row, feature))
                for below in range(feature + 1, n_columns + 1):
                    factor[below, feature] = (
                        products[below, feature] - _dot(factor[below], pivot_row, feature)
                    ) / pivot
            for column in range(n_features, n_columns):
                shift = _dot(factor[n_columns], factor[column], n_features)
                predictions[query, place, column - n_features] = means[column] - shift
    return n_solved


def _shifts_by_svd(design: Floats, residuals: Floats, centre: Floats, alpha: float) -> Floats:
    """centre @ slopes, of shape (n_queries, 1, n_outputs), for any penalty down to 0."""
    left, singular, right = np.linalg.svd(design, full_matrices=False)
    size = np.maximum(singular[:, :1], np.abs(centre).max(axis=2))
    is_real = singular > _RANK_TOLERANCE * size
    gains = np.divide(singular, singular * singular + alpha, out=np.zeros_like(singular), where=is_real)
    shifts: Floats = (centre @ right.mT) * gains[:, None] @ (left.mT @ residuals)
    return shifts


def _solve_by_lapack(problems: LocalProblems, alphas: Floats) -> Floats:
    """The predictions of fits that use all their slots, each solved in its smaller dimension."""
    design = problems.rows.astype(np.float64, order="C")  # (n_queries, n_rows, n_features)
    design -= problems.queries[:, None]
    shares = problems.shares[:, None]
    centre = shares @ design  # (n_queries, 1, n_features)
    level = shares @ problems.values  # (n_queries, 1, n_outputs)
    roots = np.sqrt(problems.ks[:, None, None] * shares.mT)
    design -= centre
    design *= roots
    residuals = (problems.values - level) * roots

    is_wide = design.shape[2] > design.shape[1]
    if is_wide:
        gram = design @ design.mT
        left = centre @ design.mT
        right = residuals
    else:
        gram = design.mT @ design
        left = centre
        right = design.mT @ residuals
    traces = np.einsum("ijj->i", gram)
    predictions = np.empty((len(design), len(alphas), level.shape[2]))
    for place, alpha in enumerate(alphas):
        is_stable = alpha > _LEAST_PENALTY * traces
        stable = slice(None) if is_stable.all() else is_stable
        shifts = np.empty(level.shape)
        shifts[stable] = left[stable] @ np.linalg.solve(gram[stable] + alpha * np.eye(gram.shape[1]), right[stable])
        if not is_stable.all():
            rest = ~is_stable
            shifts[rest] = _shifts_by_svd(design[rest], residuals[rest], centre[rest], alpha)
        predictions[:, place] = (level - shifts)[:, 0]
    return predictions


def _solve_the_rest(problems: LocalProblems, alphas: Floats, predictions: Floats, is_solved: Bools) -> None:
    """Fill in the predictions that are not yet solved, taking together the fits with equally many rows."""
    n_unused_slots = np.argmax(problems.shares[:, ::-1] > 0, axis=1)
    n_rows = problems.shares.shape[1] - n_unused_slots
    is_waiting = ~is_solved.all(axis=1)
    is_needed = ~is_solved.all(axis=0)
    for count in np.unique(n_rows[is_waiting]):
        chosen = np.flatnonzero(is_waiting & (n_rows == count))
        rows = problems.rows if len(chosen) == len(n_rows) else problems.rows[chosen]
        alike = LocalProblems(
            problems.queries[chosen],
            rows[:, :count],
            problems.values[chosen, :count],
            problems.shares[chosen, :count],
            problems.ks[chosen],
        )
        with serial_blas:
            found = _solve_by_lapack(alike, alphas[is_needed])
        cells = chosen[:, None], np.flatnonzero(is_needed)
        predictions[cells] = np.where(is_solved[cells][:, :, None], predictions[cells], found)


def solve_local(problems: LocalProblems, alphas: Sequence[float], k: int) -> Floats:
    """The (n_queries, n_alphas, n_outputs) values of the fits at their queries. Most fits have about k rows."""
    n_queries, n_slots, n_features = problems.rows.shape
    n_outputs = problems.values.shape[2]
    penalties = np.array(alphas, np.float64)
    predictions = np.empty((n_queries, len(alphas), n_outputs))
    is_solved = np.zeros((n_queries, len(alphas)), np.bool_)
    n_solved = 0
    suits_compiled_loop = n_features <= min(_MOST_COMPILED_COLUMNS, k + _MOST_EXTRA_COLUMNS)
    if suits_compiled_loop and any(alphas):
        n_columns = n_features + n_outputs
        centred = np.empty((n_columns + 1, n_slots))
        squares = np.empty((2, n_columns + 1, n_columns))
        widened = problems._replace(rows=np.ascontiguousarray(problems.rows, np.float64))
        n_solved = _solve_by_cholesky(widened, penalties, centred, squares, predictions, is_solved)
    if n_solved < is_solved.size:
        _solve_the_rest(problems, penalties, predictions, is_solved)
    return predictions
