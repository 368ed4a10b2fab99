import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import linear_model as peers
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit

from nearfit import LinearRegression, Ridge, RidgeClassifierCV, RidgeCV, load, save
from nearfit.linear.design import Design
from nearfit.linear.heldout import HeldOutRidge
from nearfit.linear.scores import linear_scores
from nearfit.linear.solve import solve
from nearfit.tuning.ridge import held_out_residuals

import naive
from support import public_data

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{i}" for i in range(1, 6))]


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_values(name):
    facts = json.loads(public_data("nist/certified.json").read_text("utf-8"))[name]
    table = np.loadtxt(public_data(f"nist/{facts['file']}"), delimiter=",", skiprows=1)
    X = table[:, 1:] if table.shape[1] > 2 else table[:, 1:] ** np.arange(1, facts["degree"] + 1)
    model, first = LinearRegression(fit_intercept=facts["intercept"]).fit(X, table[:, 0]), int(not facts["intercept"])
    assert_allclose(
        np.r_[model.intercept_, model.coef_][first:], facts["coef"], rtol=1e-7 if name == "Filip" else 1e-10
    )
    errors = np.r_[model.intercept_se_, model.coef_se_][first:]
    assert_allclose(errors, facts["se"], rtol=1e-6, atol=0 if any(facts["se"]) else 1e-6)


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n, width = draw(st.integers(4, 25)), draw(st.integers(1, 30))
    X = rng.normal(size=(n, width)) * (rng.random((n, width)) < draw(st.sampled_from([0.3, 1])))
    if draw(st.booleans()):
        X = np.column_stack([X, X[:, 0], np.full(n, 0.1)])
    weights = draw(st.sampled_from([None, 0.1 + rng.random(n), np.append(rng.integers(3, size=n - 3), [1.0, 1, 1])]))
    kind = draw(st.sampled_from([np.asarray, sparse.csr_array, np.asfortranarray]))
    return X, rng.normal(size=(n, 2)), weights, draw(st.booleans()), kind


@given(problems(), st.sampled_from([0, 1e-3, 5]))
def test_coefficients_match_the_pseudo_inverse(problem, alpha):
    X, Y, weights, intercept, kind = problem
    model = (Ridge(alpha, fit_intercept=intercept) if alpha else LinearRegression(fit_intercept=intercept)).fit(
        kind(X), Y, weights
    )
    coefficients, level = naive.ridge(X, Y, alpha, weights, intercept)
    assert_allclose(model.coef_.T, coefficients, atol=1e-8, rtol=1e-7)
    assert_allclose(model.intercept_, level, atol=1e-8, rtol=1e-7)


@given(problems(), st.sampled_from([LeaveOneOut(), KFold(3), TimeSeriesSplit(2)]), st.sampled_from([0, 1e-9, 0.01]))
def test_held_out_losses_equal_refits(problem, cv, least_alpha):
    X, Y, weights, intercept, kind = problem
    weights = weights if weights is None or isinstance(cv, LeaveOneOut) else weights + 0.5
    counts = np.ones(len(X)) if weights is None else weights
    model = RidgeCV([least_alpha, 1, 30], cv=cv, fit_intercept=intercept).fit(kind(X), Y, weights)
    for alpha, mean in zip(model.selection_.candidates, model.selection_.mean, strict=True):
        losses = []
        for train, test in cv.split(X):
            coefficients, level = naive.ridge(X[train], Y[train], alpha, counts[train], intercept)
            squares = ((X[test] @ coefficients + level - Y[test]) ** 2).mean(axis=1)
            losses.append(np.average(squares, weights=counts[test] if len(test) > 1 else None))
        assert mean == pytest.approx(
            np.average(losses, weights=counts if isinstance(cv, LeaveOneOut) else None), rel=1e-6
        )
    assert_allclose(model.coef_.T, naive.ridge(X, Y, model.alpha_, weights, intercept)[0], atol=1e-7, rtol=1e-6)


def test_leaving_one_out_when_every_weighted_row_has_leverage_one():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4, 8)), rng.normal(size=4)
    with_idle_row, without = RidgeCV([0, 1]).fit(X, y, [0, 1, 1, 1]), RidgeCV([0, 1]).fit(X[1:], y[1:])
    assert_allclose(with_idle_row.selection_.mean, without.selection_.mean)


@pytest.mark.parametrize("gap", [1e-1, 1e-3, 1e-5, 1e-8, 1e-11])
@pytest.mark.parametrize("alpha", [0, 1e-9])
def test_no_conditioning_gives_a_wrong_answer(gap, alpha):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 4)), rng.normal(size=60)
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    X = (X + np.array([0, 0, 1e6, 0])) * [1, 1e5, 1, 1e-7]
    model = Ridge(alpha).fit(X, y)
    assert_allclose(np.r_[model.coef_, model.intercept_], naive.exact_ridge(X, y, alpha), rtol=1e-8)


def test_a_small_column_beside_a_large_one():
    X = np.array([[1e7, 0], [2e7, 1], [3e7, 1], [4e7, 0]])
    assert_allclose(LinearRegression().fit(X, X[:, 1]).coef_, [0, 1], atol=1e-14)


@pytest.mark.parametrize("unit", [1e-200, 1e-12, 1e15, 1e200])
def test_units_change_no_prediction_and_no_rank(unit):
    rng = np.random.default_rng(0)
    X, y, units = rng.normal(size=(30, 3)), rng.normal(size=30), np.array([1, unit, 1])
    model = LinearRegression().fit(X * units, y)
    assert model.rank_ == 3
    assert_allclose(model.predict(X * units), LinearRegression().fit(X, y).predict(X))


def test_duplicates_share_a_coefficient_whatever_the_other_units():
    a, b = np.random.default_rng(0).normal(size=(2, 30))
    model = LinearRegression().fit(np.c_[1e7 * a, 1e-7 * b, 1e7 * a, np.full(30, 0.3), 2e-7 * b], 2 * a + 5 * b)
    assert model.rank_ == 2
    assert_allclose(model.coef_, [1e-7, 1e7, 1e-7, 0, 2e7], rtol=1e-9)


def test_ridge_by_hand():
    model = Ridge(2, fit_intercept=False).fit([[-1], [1]], [-3, 3])
    assert (model.coef_[0], model.dof_) == pytest.approx((1.5, 0.5))


@pytest.mark.parametrize("size", [1, 1e7])
def test_a_row_of_leverage_one_or_nearly(size):
    rng = np.random.default_rng(0)
    X, y = np.c_[rng.normal(size=(12, 2)), np.eye(12)[0] * size + (size > 1) * rng.normal(size=12)], rng.normal(size=12)
    fits = [naive.ridge(np.delete(X, row, 0), np.delete(y, row), 0) for row in range(12)]
    expected = np.mean([(X[row] @ w + b - y[row]) ** 2 for row, (w, b) in enumerate(fits)])
    assert RidgeCV([0]).fit(X, y).selection_.mean[0] == pytest.approx(expected, rel=1e-6)


def test_tall_float32_is_accumulated_accurately_and_not_copied():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400_000, 40), np.float32) + np.float32(1000)
    y = X[:, 0] - 1000 + rng.normal(size=len(X))
    expected = naive.ridge(X[:, :].astype(float), y, 0)[0]
    for model in (LinearRegression(), RidgeCV([1e-6, 1e-5])):
        model.fit(X[:999], y[:999])
        tracemalloc.start()
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < X.nbytes / 4
        assert_allclose(model.coef_, expected, atol=1e-10)


def test_large_sparse_data_stays_sparse():
    X = sparse.random_array((30_000, 40_000), density=3e-4, rng=0, format="csr")
    y = np.random.default_rng(0).normal(size=30_000)
    model = Ridge(0.5).fit(X, y)
    assert_allclose(X.T @ (y - model.predict(X)), 0.5 * model.coef_, atol=1e-9)


def test_inference_matches_the_textbook():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 20))
    model, expected = LinearRegression().fit(x[:, None], y), stats.linregress(x, y)
    assert (model.coef_se_[0], model.intercept_se_) == pytest.approx((expected.stderr, expected.intercept_stderr))
    assert_allclose(model.conf_int(0.9)[1], stats.t.interval(0.9, 18, expected.slope, expected.stderr))
    assert model.summary().splitlines()[-1].split()[:5] == [
        "x0", f"{expected.slope:.6g}", f"{expected.stderr:.4g}", f"{model.coef_t_[0]:.3g}", f"{expected.pvalue:.2g}"
    ]  # fmt: skip


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_classifier_leaves_one_out_exactly(n_classes):
    rng = np.random.default_rng(0)
    y = np.arange(40) % n_classes
    X = rng.normal(size=(40, 4)) + np.eye(4)[y]
    weights = {label: 1 + label for label in range(n_classes)}
    model = RidgeClassifierCV([3], loss="error", class_weight=weights).fit(X, y)
    peer = peers.RidgeClassifier(3, class_weight=weights)
    wrong = [peer.fit(X[train], y[train]).predict(X[test])[0] != y[test[0]] for train, test in LeaveOneOut().split(X)]
    assert model.selection_.mean[0] == pytest.approx(np.average(wrong, weights=1 + y))
    assert_allclose(model.decision_function(X), peer.fit(X, y).decision_function(X))
    assert_array_equal(model.predict_proba(X).argmax(axis=1), model.predict(X))


@pytest.mark.parametrize("loss", ["mse", "log_loss", "brier"])
def test_the_classifier_is_calibrated(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 3))
    truth = 1 / (1 + np.exp(-2 * X[:, 0]))
    model = RidgeClassifierCV(loss=loss).fit(X, rng.random(8000) < truth)
    assert np.abs(model.predict_proba(X)[:, 1] - truth).mean() < 0.02


def test_the_default_grid_follows_the_spectrum():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 6)), rng.normal(size=50)
    small, large = RidgeCV().fit(X, X[:, 0] + y), RidgeCV().fit(1e6 * X, X[:, 0] + y)
    assert large.alpha_ == pytest.approx(1e12 * small.alpha_)
    assert small.selection_.dof[0] < 0.1
    assert small.selection_.dof[-1] > 5.99
    assert small.selection_.one_se >= small.selection_.best
    assert len(small.plot_path(x="dof").get_lines()) == 6 + 1


def test_the_arguments_of_scikit_learn_mean_the_same():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 5))
    Y = X[:, :2] + rng.normal(size=(40, 2)) * [0.1, 3]
    for name, options, attribute in [
        ("LinearRegression", {"positive": True}, "coef_"),
        ("Ridge", {"alpha": np.array([1, 50])}, "coef_"),
        ("RidgeCV", {"alphas": [1, 0.1, 30], "alpha_per_target": True}, "coef_"),
        ("RidgeCV", {"alphas": [1, 0.1, 30], "store_cv_results": True}, "cv_results_"),
    ]:
        ours, theirs = globals()[name](**options).fit(X, Y), getattr(peers, name)(**options).fit(X, Y)
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=1e-9)


@pytest.mark.parametrize(
    ("model", "X", "y", "weights", "message"),
    [
        (Ridge(), [[1], [np.nan], [2]], [1, 2, 3], None, "NaN in row 1, column 0"),
        (RidgeCV(), [[1, 2, np.inf], [1, 2, 3]], [1, 2], None, "infinity in row 0, column 2"),
        (Ridge(), [[1], [2]], [1, np.nan], None, "NaN"),
        (Ridge(-1), [[1], [2]], [1, 2], None, "alpha"),
        (RidgeCV([1, -1]), [[1], [2]], [1, 2], None, "not negative"),
        (LinearRegression(), [[1], [2]], [1], None, "inconsistent numbers"),
        (LinearRegression(), [[1], [2]], [1, 2], [0, 0], "all zero"),
    ],
)
def test_bad_input_gets_a_clear_error(model, X, y, weights, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, weights)


def test_the_reference_gives_a_lone_constant_column_no_slope():
    coefficients, level = naive.ridge(np.full((7, 1), 0.1), np.arange(7.0) ** 0.5, 0, 0.3 + np.arange(7.0))
    assert coefficients[0] == 0
    assert level == pytest.approx(np.average(np.arange(7.0) ** 0.5, weights=0.3 + np.arange(7.0)))


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), Ridge(positive=True), RidgeCV(), RidgeClassifierCV()])
@pytest.mark.parametrize("kind", ["array", "unreadable"])
def test_too_large_a_problem_is_refused_from_its_shape(model, kind):
    class Unreadable:
        shape = (30_001, 30_001)

        def __array__(self, *arguments, **options):
            pytest.fail("the rows were read")

    X = Unreadable() if kind == "unreadable" else np.broadcast_to(np.float32(np.nan), Unreadable.shape)
    with pytest.raises(ValueError, match="at most 30,000, but X is 30,001 by 30,001"):
        model.fit(X, np.arange(30_001) % 2)


@pytest.mark.parametrize("kind", [np.asarray, np.asfortranarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("targets", [(), (1,), (5,)])
def test_a_row_scores_the_same_alone_as_in_a_batch(kind, targets):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(9000, 131)).astype(np.float32).astype(np.float64)
    X, coefficients, intercepts = kind(values), rng.normal(size=(131, *targets)), rng.normal(size=targets)
    batch = linear_scores(X, coefficients, intercepts, same_in_any_batch=True)
    for row in (0, 1, 4321, 8999):
        alone = linear_scores(X[row : row + 1], coefficients, intercepts, same_in_any_batch=True)
        assert_array_equal(alone[0], batch[row])
    assert_allclose(batch, values @ coefficients + intercepts, atol=1e-12)
    assert_allclose(linear_scores(X, coefficients, intercepts), batch, atol=1e-12)


@pytest.mark.parametrize("folds", [None, list(KFold(3).split(range(90)))], ids=["leave-one-out", "folds"])
@pytest.mark.parametrize("n_levels", [25, 95], ids=["tall", "wide"])
def test_an_indicator_for_every_level(folds, n_levels):
    rng = np.random.default_rng(0)
    levels = np.minimum(rng.geometric(4 / n_levels, 90), n_levels) - 1  # Some levels have one row, and some none.
    X = np.hstack([rng.normal(size=(90, 3)), np.eye(n_levels)[levels]])
    Y, weights, alphas = rng.normal(size=(90, 2)), 0.5 + rng.random(90), np.array([10, 0.1, 1e-3])
    held_out = HeldOutRidge(Design(sparse.csr_array(X), Y, weights, True), alphas, folds)
    only = np.arange(0, 90, 11)
    found = held_out_residuals(held_out, alphas, only).in_row_order()
    assert_array_equal(found.rows, only)
    for row, predictions in zip(only, found.predictions(), strict=True):
        train = np.delete(np.arange(90), row) if folds is None else folds[row // 30][0]
        for alpha, prediction in zip(alphas, predictions, strict=True):
            coefficients, level = naive.ridge(X[train], Y[train], alpha, weights[train])
            assert_allclose(prediction, X[row] @ coefficients + level, atol=1e-8)


@pytest.mark.parametrize("shape", [(40, 3), (20, 50), (4400, 2100)], ids=["tall", "wide", "iterated"])
def test_a_subset_is_fitted_as_its_rows_alone(shape):
    X = sparse.random_array(shape, density=min(1, 10 / shape[1]), rng=0, format="csr")
    Y, rows = np.random.default_rng(0).normal(size=(shape[0], 1)), np.arange(1, shape[0], 2)
    solution = solve(Design(X, Y, None, True).subset(rows), 1.0)
    assert_allclose(solution.coefficients[:, 0], Ridge().fit(X[rows], Y[rows]).coef_, atol=1e-10)


def test_a_nan_in_large_sparse_rows_is_named():
    X = sparse.random_array((3000, 100_000), density=1e-4, rng=0, format="lil")
    X[2345, 67_890] = np.nan
    with pytest.raises(ValueError, match="NaN in row 2345, column 67890"):
        Ridge().fit(X.tocsr(), np.arange(3000.0))


DAMAGE = [
    *(
        (name, attribute, change)
        for name in ("LinearRegression", "Ridge", "RidgeCV", "RidgeClassifierCV")
        for attribute, change in [
            ("coef_", lambda coef: coef * np.nan),
            ("coef_", lambda coef: coef[:, 1:]),
            ("coef_", lambda coef: coef[None]),
            ("coef_", lambda coef: coef.astype(complex)),
            ("intercept_", lambda intercept: intercept + np.inf),
            ("intercept_", lambda intercept: intercept[:1]),
            ("feature_names_in_", lambda names: names[1:]),
        ]
    ),
    ("LinearRegression", "coef_se_", lambda errors: errors[0]),
    ("LinearRegression", "residual_sd_", lambda noise: noise[1:]),
    ("LinearRegression", "rank_", lambda rank: 99),
    ("RidgeCV", "coef_path_", lambda path: path[1:]),
    ("RidgeCV", "alpha_", lambda alpha: np.nan),
    ("RidgeCV", "selection_", lambda selection: [selection]),
    ("RidgeClassifierCV", "classes_", lambda classes: classes[1:]),
    ("RidgeClassifierCV", "beta_", lambda beta: -beta),
    ("RidgeClassifierCV", "beta_", lambda beta: np.inf),
]


@pytest.mark.parametrize(("name", "attribute", "change"), DAMAGE)
def test_a_damaged_model_is_refused(name, attribute, change):
    rng = np.random.default_rng(0)
    y = np.arange(30) % 3 if name == "RidgeClassifierCV" else rng.normal(size=(30, 3))
    model = globals()[name]().fit(pd.DataFrame(rng.normal(size=(30, 4)), columns=list("abcd")), y)
    model._check_state()
    setattr(model, attribute, change(getattr(model, attribute)))
    with pytest.raises(ValueError, match="its "):
        model._check_state()


@pytest.mark.parametrize("n_targets", [(), (1,), (2,)])
@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("intercept", [True, False])
def test_every_shape_of_fit_is_saved_and_loaded(n_targets, width, intercept, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, width)), rng.normal(size=(20, *n_targets))
    for model in [
        LinearRegression(),
        LinearRegression(positive=True),
        Ridge(0),
        Ridge(np.ones(n_targets or 1)),
        RidgeCV([1, 2], store_cv_results=True, scoring="r2"),
        RidgeCV([1, 2], store_cv_results=True, alpha_per_target=True),
        RidgeCV([1, 2], scoring=lambda model, X, y: model.score(X, y)),
    ]:
        save(model.set_params(fit_intercept=intercept).fit(X, y), tmp_path / "model")
        assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))
