"""Columns that vary only by rounding count as constant, and columns that vary in their last digits for real do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import KFold, LeaveOneOut

from nearfit import LinearRegression, Ridge, RidgeClassifierCV, RidgeCV
from nearfit.linear.rounding import varies_only_by_rounding

import naive

N_ROWS = 60
RNG = np.random.default_rng(0)
SHARES = RNG.dirichlet(np.ones(50), N_ROWS)
NEARLY_CONSTANT = {
    "sum": RNG.choice([0.3, 0.1 + 0.2], N_ROWS),
    "one row": np.append(np.full(N_ROWS - 1, 0.3), 0.1 + 0.2),
    "large": -1e20 * RNG.choice([0.3, 0.1 + 0.2], N_ROWS),
    "small": 1e-20 * RNG.choice([0.3, 0.1 + 0.2], N_ROWS),
    "total of shares": SHARES.cumsum(axis=1)[:, -1],
    "time step": np.diff(np.linspace(0, 100, 1001))[::16][:N_ROWS],
    "float32": RNG.choice([np.float32(0.3), np.nextafter(np.float32(0.3), 1)], N_ROWS),
}
MODELS = [
    LinearRegression(),
    LinearRegression(positive=True),
    Ridge(1e-40),
    Ridge(1e-3),
    RidgeCV(),
    RidgeCV([0]),
    RidgeCV([1e-40, 1], cv=4),
    RidgeClassifierCV(),
]


@pytest.mark.parametrize("name", NEARLY_CONSTANT)
@pytest.mark.parametrize("n_others", [0, 3, 70])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_nearly_constant_column_changes_no_prediction(name, n_others, kind):
    column = NEARLY_CONSTANT[name]
    assert np.ptp(column) > 0
    rng = np.random.default_rng(1)
    others = rng.normal(size=(N_ROWS, n_others)).astype(column.dtype)
    numbers = 10 + others[:, :1].sum(axis=1) + rng.normal(size=N_ROWS)
    X, constant = np.c_[column, others], np.c_[np.zeros_like(column), others]
    later = np.c_[column * 1.03, others]
    for model in MODELS:
        is_classifier = isinstance(model, RidgeClassifierCV)
        y, method = (numbers > 10, "decision_function") if is_classifier else (numbers, "predict")
        fitted, expected = clone(model).fit(kind(X), y), clone(model).fit(constant, y)
        assert_allclose(getattr(fitted, method)(later), getattr(expected, method)(constant), atol=1e-7)
        if hasattr(fitted, "selection_"):
            assert_allclose(fitted.selection_.mean, expected.selection_.mean, rtol=1e-6)


@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(3)])
def test_a_column_that_only_a_held_out_row_changes(cv):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, N_ROWS))
    noisy, exact = np.append(NEARLY_CONSTANT["sum"][1:], 0.31), np.append(np.full(N_ROWS - 1, 0.3), 0.31)
    found, expected = (RidgeCV([0], cv=cv).fit(np.c_[column, x], y) for column in (noisy, exact))
    assert found.best_score_ == pytest.approx(expected.best_score_)
    assert found.best_score_ > -2


def test_rows_without_weight_do_not_make_a_column_vary():
    X = np.append(NEARLY_CONSTANT["sum"][1:], 5)[:, None]
    y, weights = np.random.default_rng(0).normal(size=N_ROWS), np.append(np.ones(N_ROWS - 1), 0)
    for model in (LinearRegression(), RidgeCV()):
        assert model.fit(X, y, weights).predict([[0.31]]) == pytest.approx(y[:-1].mean())


@pytest.mark.parametrize(
    ("origin", "n_values", "step"),
    [(1e15, 2, 1), (1e15, 10, 1), (-8e15, 10, 1), (1.7e9, 999, 1e-3), (1.7e18, 99, 1024)],
)
@pytest.mark.parametrize("has_duplicate", [False, True])
def test_a_counter_far_from_the_origin_keeps_its_meaning(origin, n_values, step, has_duplicate):
    rng = np.random.default_rng(0)
    counts, other = rng.integers(n_values, size=N_ROWS), rng.normal(size=N_ROWS)
    X, y = np.c_[origin + step * counts, other], 2 * counts + other + 0.1 * rng.normal(size=N_ROWS)
    expected = naive.exact_ridge(X, y)[0]
    for model in (LinearRegression(), Ridge(1e-12), RidgeCV([1e-12])):
        model.fit(np.c_[X, other] if has_duplicate else X, y)
        assert model.coef_[0] == pytest.approx(expected, rel=1e-9)


def test_a_counter_far_from_the_origin_in_wide_data():
    rng = np.random.default_rng(0)
    X, y = np.c_[rng.integers(10, size=20), rng.normal(size=(20, 30))], rng.normal(size=20)
    assert_allclose(Ridge().fit(X + 1e15 * np.eye(31)[0], y).coef_, Ridge().fit(X, y).coef_, atol=1e-9)


@pytest.mark.parametrize(
    ("lowest", "highest", "dtype", "expected"),
    [
        (0.3, 0.1 + 0.2, np.float64, True),
        (0, 0, np.float64, True),
        (0, 1e-300, np.float64, False),
        (1, 1 + 1e-12, np.float64, False),
        (1, 1 + 2**-23, np.float64, False),
        (1, 1 + 2**-23, np.float32, True),
        (2**23, 2**23 + 1, np.float32, False),
        (2**53 - 1, 2**53, np.float64, False),
        (2**60, 2**60 + 256, np.float64, True),
        (2**60, 2**60 + 256, np.int64, False),
        (-1e308, 1e308, np.float64, False),
        (1, np.inf, np.float64, False),
        (np.nan, np.nan, np.float64, False),
    ],
)
def test_the_judgement(lowest, highest, dtype, expected):
    assert varies_only_by_rounding(lowest, highest, dtype) == expected
