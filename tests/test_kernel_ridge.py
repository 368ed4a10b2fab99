"""Kernel ridge against scikit-learn and against refitting."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import kernel_ridge
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.model_selection import KFold, LeaveOneOut

import nearfit
from nearfit import KernelRidge, KernelRidgeCV
from nearfit.kernel_ridge import cells
from nearfit.kernel_ridge.cells import CellRidge
from nearfit.kernel_ridge.matrices import by_column, similarities
from nearfit.kernel_ridge.metric import learn_metric

RNG = np.random.default_rng(0)
X, QUERIES = RNG.random((60, 5)), RNG.random((9, 5))
Y = np.column_stack([np.sin(4 * X[:, 0]), X[:, 1] * X[:, 2]]) + 0.1 * RNG.normal(size=(60, 2))
WEIGHTS = np.arange(60) % 4 * 1.0
ALPHAS = [10, 1, 0.1, 0.001]


def overlap(a, b, scale):
    return scale * np.minimum(a, b).sum()


@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplacian", "poly", "cosine", "chi2", overlap])
@pytest.mark.parametrize(("alpha", "y", "weights"), [(0.1, Y[:, 0], None), ([0.1, 2], Y, WEIGHTS), (5, Y[:, :1], 3.0)])
def test_answers_are_scikit_learns(kernel, alpha, y, weights):
    options = {"kernel": kernel, "gamma": 0.7, "degree": 2, "kernel_params": {"scale": 2}}
    ours = KernelRidge(alpha, **options).fit(X, y, weights)
    theirs = kernel_ridge.KernelRidge(alpha, **options).fit(X, y, weights)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-8)
    assert_allclose(ours.predict(QUERIES), theirs.predict(QUERIES), atol=1e-9)


def test_an_indefinite_kernel_is_solved():
    system = pairwise_kernels(X, metric="sigmoid", gamma=0.7) + 0.1 * np.eye(60)
    assert np.linalg.eigvalsh(system)[0] < 0
    assert_allclose(KernelRidge(0.1, kernel="sigmoid", gamma=0.7).fit(X, Y).dual_coef_, np.linalg.solve(system, Y))


@given(st.sampled_from(["rbf", "laplacian"]), st.integers(1, 700), st.integers(1, 9), st.integers(0, 99))
def test_the_fast_kernels_are_right_at_any_shape(kernel, n_rows, width, seed):
    rows = np.random.default_rng(seed).normal(size=(n_rows, width))
    expected = kernel_ridge.KernelRidge(kernel=kernel).fit(rows, rows[:, 0]).predict(rows[::3])
    far_away = rows + 1e5
    assert_allclose(KernelRidge(kernel=kernel).fit(far_away, rows[:, 0]).predict(far_away[::3]), expected, atol=1e-8)


@pytest.mark.parametrize("kind", [KernelRidge, KernelRidgeCV])
def test_sparse_precomputed_and_saved_models_agree(kind, tmp_path):
    expected = kind(kernel="rbf").fit(X, Y, WEIGHTS).predict(QUERIES)
    for kernel, rows, queries in [
        ("rbf", X.copy(), QUERIES),
        ("rbf", sparse.csr_array(X), sparse.csr_array(QUERIES)),
        ("precomputed", rbf_kernel(X), rbf_kernel(QUERIES, X)),
    ]:
        before = rows.sum()
        model = kind(kernel=kernel).fit(rows, Y, WEIGHTS)
        assert rows.sum() == before
        rows *= 0
        assert_allclose(model.predict(queries), expected, atol=1e-8)
        nearfit.save(model, tmp_path / "model")
        assert_array_equal(nearfit.load(tmp_path / "model").predict(queries), model.predict(queries))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_singular_system_gets_the_shortest_solution(kernel):
    rows, y = np.repeat(X[:12], 2, axis=0), Y[:24, 0]
    expected = np.linalg.pinv(pairwise_kernels(rows, metric=kernel), rcond=1e-12) @ y
    assert_allclose(KernelRidge(0, kernel=kernel).fit(rows, y).dual_coef_, expected, rtol=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplacian"])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("cv", ["loo", KFold(3)])
def test_the_curve_is_that_of_refitting(kernel, weights, cv):
    rows = np.vstack([X[:55], X[:5]])
    model = KernelRidgeCV(ALPHAS, kernel=kernel, cv=cv).fit(rows, Y, weights)
    counts = np.ones(60) if weights is None else weights
    errors = np.empty((60, len(ALPHAS)))
    for train, test in (LeaveOneOut() if cv == "loo" else cv).split(rows):
        for place, alpha in enumerate(ALPHAS):
            refitted = KernelRidge(alpha, kernel=kernel).fit(rows[train], Y[train], counts[train])
            errors[test, place] = np.square(refitted.predict(rows[test]) - Y[test]).mean(axis=1)
    assert_allclose(model.selection_.mean, counts @ errors / counts.sum(), rtol=1e-7)
    assert_allclose(model.dual_coef_, KernelRidge(model.alpha_, kernel=kernel).fit(rows, Y, weights).dual_coef_)


def test_landmarks_minimise_the_loss_over_all_rows():
    model = KernelRidge(0.1, kernel="rbf", gamma=2, n_landmarks=15).fit(X, Y, WEIGHTS)
    across, within = rbf_kernel(X, model.X_fit_, gamma=2), rbf_kernel(model.X_fit_, gamma=2)
    weighted = across.T * WEIGHTS
    assert len(within) == 15
    assert_allclose(model.dual_coef_, np.linalg.solve(weighted @ across + 0.1 * within, weighted @ Y), atol=1e-8)


def test_landmarks_that_span_the_rows_lose_nothing():
    exact, on_landmarks = (KernelRidgeCV(ALPHAS, n_landmarks=count).fit(X, Y) for count in (None, 10))
    assert_allclose(on_landmarks.selection_.mean, exact.selection_.mean)
    assert_allclose(on_landmarks.predict(QUERIES), exact.predict(QUERIES))


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (KernelRidge([1, 2, 3]), X, "3 alphas, but 2 targets"),
        (KernelRidge(kernel="precomputed"), X, "must be square"),
        (KernelRidgeCV(kernel="sigmoid", gamma=3, coef0=-2), X, "positive semi-definite"),
        (KernelRidgeCV(), 0 * X, "kernel is 0"),
    ],
)
def test_refusals(model, rows, message):
    with pytest.raises(ValueError, match=message):
        model.fit(rows, Y)


def naive_kernel(family, rows, centres):
    distances = cdist(rows, centres, "cityblock" if family == "laplace" else "euclidean")
    return np.exp(-distances) * (1 if family == "laplace" else 1 + distances)


@given(st.sampled_from(["laplace", "matern"]), st.integers(1, 1100), st.integers(1, 7))
def test_the_members_kernels_are_right_at_any_shape(family, n_centres, width):
    rows = np.random.default_rng(width).normal(size=(n_centres + 3, width)).astype(np.float32)
    found = similarities(family, rows[:3], by_column(rows[3:]))
    assert_allclose(found, naive_kernel(family, rows[:3], rows[3:]), atol=1e-6)


@pytest.mark.parametrize("family", ["laplace", "matern"])
def test_one_cell_is_an_exact_fit_and_many_are_near_it(family, monkeypatch):
    rows = np.random.default_rng(1).uniform(0, 6, (1300, 2)).astype(np.float32)
    train, queries = rows[:1200], rows[1200:]
    y = np.sin(train).sum(axis=1, keepdims=True).astype(np.float64)
    duals = np.linalg.solve(1 + naive_kernel(family, train, train) + 0.1 * np.eye(1200), y - y.mean())
    expected = y.mean() + (1 + naive_kernel(family, queries, train)) @ duals
    assert_allclose(CellRidge.fit(family, train, y, np.full(1200, 0.1), 0).predict(queries), expected, atol=1e-3)

    monkeypatch.setattr(cells, "_MOST_EXACT_ROWS", 100)
    monkeypatch.setattr(cells, "_MOST_CELL_ROWS", 400)
    in_cells = CellRidge.fit(family, train, y, np.full(1200, 0.1), 0)
    assert len(in_cells.sizes) > 5
    assert np.abs(in_cells.predict(queries) - expected).mean() < 0.01
    assert_array_equal(in_cells.predict(queries[:1]), in_cells.predict(queries)[:1])


@pytest.mark.parametrize("family", ["laplace", "matern"])
def test_the_metric_finds_the_columns_that_matter(family):
    rows = np.random.default_rng(0).normal(size=(500, 8)).astype(np.float32)
    weights = learn_metric(family, rows, np.sin(2 * rows[:, :1]) * rows[:, 1:2], 0).weights
    assert weights[:2].min() > 5 * weights[2:].max()
