import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit

from nearfit import (
    GridEdgeWarning,
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
    LocalLinearRegressor,
    Selection,
)
from nearfit.search.metrics import Metric
from nearfit.selection.folds import make_folds
from nearfit.selection.moments import mean_and_se
from nearfit.tuning.local import tune_local
from nearfit.tuning.neighbors import tune
from nearfit.tuning.problem import Problem
from nearfit.voting.sites import Targets
from nearfit.voting.vote import Weighting

RNG = np.random.default_rng(0)
X, Y, GROUPS = RNG.integers(5, size=(60, 2)), np.arange(60) % 3, np.arange(60) // 4
WEIGHTS = RNG.integers(1, 4, 60)
SPLITTERS = [KFold(4, shuffle=True, random_state=0), LeaveOneOut(), ShuffleSplit(1, random_state=0), TimeSeriesSplit(3)]


def row_losses(loss, model, rows):
    if loss in ("mse", "mae"):
        return np.abs(model.predict(X[rows]) - Y[rows]) ** (2 if loss == "mse" else 1)
    if loss == "error":
        return model.predict(X[rows]) != Y[rows]
    p = model.predict_proba(X[rows])
    return ((p - np.eye(3)[Y[rows]]) ** 2).sum(axis=1) if loss == "brier" else -np.log(p[np.arange(len(p)), Y[rows]])


@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("error", {"weights": "uniform"}),
        ("error", {"weights": "epanechnikov", "bandwidth": 1.0}),
        ("log_loss", {"weights": "tricube", "pseudo_count": 0.3}),
        ("brier", {"weights": "gaussian", "beta": 2}),
        ("mse", {"weights": "distance"}),
        ("mae", {"weights": lambda d: 1 / (1 + d)}),
    ],
)
def test_the_curve_equals_refitting_at_every_k(cv, loss, options):
    numbers = loss in ("mse", "mae")
    tuned, plain = (
        (KNeighborsRegressorCV, KNeighborsRegressor) if numbers else (KNeighborsClassifierCV, KNeighborsClassifier)
    )
    selection = tuned([1, 2, 5, 13], cv=cv, loss=loss, **options).fit(X, Y, WEIGHTS).selection_
    for place, k in enumerate(selection.candidates):
        folds = [
            (row_losses(loss, plain(k, **options).fit(X[train], Y[train], WEIGHTS[train]), test), WEIGHTS[test])
            for train, test in cv.split(X)
        ]
        means = [np.average(losses, weights=weights) for losses, weights in folds]
        if isinstance(cv, LeaveOneOut):
            assert selection.mean[place] == pytest.approx(np.average(means, weights=WEIGHTS))
            assert selection.fold_losses is None
        else:
            assert_allclose(selection.fold_losses[:, place], means)
        if 1 < len(folds) < 10:
            assert selection.se[place] == pytest.approx(np.std(means, ddof=1) / np.sqrt(len(means)))


def test_the_one_standard_error_rule():
    mean, se = np.array([0.30, 0.19, 0.18, 0.205]), np.full(4, 0.03)
    selection = Selection("k", "error", np.array([45, 15, 5, 1]), mean, se, 90 / np.array([45, 15, 5, 1]), None)
    assert (selection.best, selection.one_se) == (5, 15)
    for x, label in (("candidates", "k"), ("dof", "degrees of freedom")):
        ax = selection.plot(x=x)
        assert ax.get_xlabel() == label
        assert {"best: k = 5", "one-SE: k = 15"} < {text.get_text() for text in ax.get_legend().get_texts()}


def test_leave_one_out_by_hand():
    model = KNeighborsRegressorCV([1, 2, 3], weights="uniform", cv="loo").fit([[0], [1], [3], [7]], [0, 2, 4, 10])
    assert_allclose(model.selection_.mean[::-1], [12, 16.75, 24.889], atol=1e-3)
    assert model.selection_.se[-1] == pytest.approx(np.std([4, 4, 4, 36], ddof=1) / 2)


def test_too_large_a_k_names_the_largest():
    with pytest.raises(ValueError, match="4 is the largest usable k"):
        KNeighborsClassifierCV([5], cv=3).fit(X[:6], Y[:6])


@pytest.mark.parametrize("cv", [3, "loo", GroupKFold(3)])
def test_groups_are_never_split(cv):
    for train, test in make_folds(cv, 60, classes=Y, groups=GROUPS):
        assert not set(GROUPS[train]) & set(GROUPS[test])
    copies = np.repeat(np.arange(15.0), 4)[:, None]
    assert KNeighborsClassifierCV([1], cv=cv).fit(copies, GROUPS, groups=GROUPS).selection_.mean[0] == 1


def test_folds_are_stratified_whatever_the_classes_are_called():
    for (_, test), (_, renamed) in zip(make_folds(5, 60, classes=Y), make_folds(5, 60, classes=2 - Y), strict=True):
        assert np.bincount(Y[test]).tolist() == [4, 4, 4]
        assert test.tolist() == renamed.tolist()


@pytest.mark.parametrize("loss", ["error", "log_loss"])
def test_fitted_smoothing_beats_its_neighbours_and_rules_nothing_out(loss):
    rng = np.random.default_rng(1)
    y = rng.integers(4, size=6000)
    rows = rng.normal(size=(6000, 4)) + 2 * np.eye(4)[y]
    model = KNeighborsClassifierCV([9], weights="uniform", loss=loss).fit(rows[:3000], y[:3000])
    name, value = ("beta", model.beta_) if model.pseudo_count_ is None else ("pseudo_count", model.pseudo_count_)
    found = model.predict_proba(rows[3000:])
    assert found.min() > 0
    for factor in (0.4, 2.5):
        other = KNeighborsClassifier(9, **{name: value * factor}).fit(rows[:3000], y[:3000])
        assert log_loss(y[3000:], found) < log_loss(y[3000:], other.predict_proba(rows[3000:]))


@pytest.mark.parametrize("bandwidth", [1e-3, 3e-3, 1e-300])
@pytest.mark.filterwarnings("error")
def test_smoothing_survives_vanishing_kernel_weights(bandwidth):
    rows = np.random.default_rng(0).normal(size=(60, 4))
    model = KNeighborsClassifierCV([5], weights="exponential", bandwidth=bandwidth, loss="log_loss").fit(rows, Y)
    assert_allclose(model.predict_proba(rows).sum(axis=1), 1)


def test_separable_classes_are_still_possible():
    rows = np.r_[np.arange(20.0), 100 + np.arange(20.0)][:, None]
    assert KNeighborsClassifierCV().fit(rows, rows[:, 0] > 50).predict_proba(rows).min() > 0


def test_a_pick_at_the_edge_of_the_default_grid_is_reported():
    rng = np.random.default_rng(0)
    with pytest.warns(GridEdgeWarning, match="largest of the default grid"):
        KNeighborsRegressorCV().fit(rng.random((400, 30)), rng.random((400, 20)))


def test_a_precomputed_matrix_tunes_like_its_rows():
    matrix, weights = np.abs(X[:, None] - X).sum(axis=2), np.arange(60) % 4
    expected = KNeighborsClassifierCV([1, 4, 9], metric="manhattan").fit(X, Y, weights)
    found = KNeighborsClassifierCV([1, 4, 9], metric="precomputed").fit(matrix, Y, weights)
    assert_allclose(found.selection_.mean, expected.selection_.mean)
    assert_allclose(found.predict_proba(matrix), expected.predict_proba(X))


def test_probabilities_do_not_jump_at_an_exact_match():
    rows = np.random.default_rng(0).normal(size=(1500, 6))
    model = KNeighborsClassifierCV([64], weights="distance").fit(rows, rows[:, 0] > 0)
    exact = model.predict_proba(rows[:20])
    assert_allclose(model.predict_proba(rows[:20] + 1e-9), exact, atol=1e-6)
    assert exact.max(axis=1).min() > 0.9


def test_a_mean_and_its_standard_error():
    losses = RNG.random(60)
    plain = losses.mean(), losses.std(ddof=1) / np.sqrt(60)
    assert mean_and_se(losses) == pytest.approx(plain)
    assert mean_and_se(losses * 1e200) == pytest.approx(np.multiply(plain, 1e200))
    # Copies of a row are worth no more than the row, if they share its group.
    assert mean_and_se(losses.repeat(4), np.arange(240) // 4) == pytest.approx(plain)
    counts = np.arange(60) % 4
    repeated = mean_and_se(losses.repeat(counts), GROUPS.repeat(counts))
    assert mean_and_se(losses, GROUPS, counts / 7) == pytest.approx(repeated)
    assert np.isnan(mean_and_se(losses, np.zeros(60))[1])


def refitted(model, method, rows, y, folds):
    """Each row's prediction by a model fitted without it."""
    pairs = folds or [(np.delete(np.arange(60), row), np.array([row])) for row in range(60)]
    parts = [getattr(model.fit(rows[train], y[train], WEIGHTS[train]), method)(rows[test]) for train, test in pairs]
    return np.concatenate(parts)[np.argsort(np.concatenate([test for _, test in pairs]))]


@pytest.mark.parametrize("folds", [None, make_folds(4, 60, classes=Y)], ids=["loo", "folds"])
def test_held_out_predictions_equal_refitting(folds):
    rows = X + np.eye(3, 2)[Y]
    problem = Problem(rows, [Targets.of_classes(Y, 3)], WEIGHTS * 1.0, folds, "log_loss")
    vote = tune(problem, [Metric.parse("manhattan")], np.array([3, 20]), [Weighting("tricube", None)], "best")
    model = KNeighborsClassifier(vote.k, weights="tricube", metric="manhattan", **vote.smoothings[0]._asdict())
    held_out = vote.held_out_predictions()
    assert held_out.rows.tolist() == list(range(60))
    assert_allclose(held_out.values, refitted(model, "predict_proba", rows, Y, folds))

    values = np.sin(rows)
    local = tune_local(vote, values, [9, 100], [0.01, 10])
    each = {
        (k, alpha): refitted(LocalLinearRegressor(k, alpha=alpha, metric="manhattan"), "predict", rows, values, folds)
        for k in (9, 20)
        for alpha in (0.01, 10)
    }
    assert (local.k, local.alpha) == min(each, key=lambda key: WEIGHTS @ np.square(each[key] - values).sum(axis=1))
    assert_allclose(local.held_out.values, each[local.k, local.alpha], atol=1e-9)
