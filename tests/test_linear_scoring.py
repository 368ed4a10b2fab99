"""`scoring` in the ridge estimators, beside scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model as peers
from sklearn import metrics
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit, StratifiedKFold, cross_val_predict

from nearfit import RidgeClassifierCV, RidgeCV

ALPHAS = [3.0, 0.1, 300.0, 30.0]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(45, 6))
Y = 20 + X[:, :2] * [1, 5] + RNG.normal(size=(45, 2)) * [2, 0.5]
WEIGHTS = 0.2 + RNG.random(45)


def worst_error(model, X, y, sample_weight=None):
    return -np.abs(model.predict(X) - y).max()


NUMBER_SCORERS = [
    "r2",
    "neg_mean_squared_error",
    "neg_root_mean_squared_error",
    "neg_mean_absolute_error",
    "neg_median_absolute_error",
    "explained_variance",
    metrics.make_scorer(metrics.mean_pinball_loss, alpha=0.9, greater_is_better=False),
    worst_error,
]


def labels(n_classes):
    signal = X[:, 0] + np.random.default_rng(1).normal(size=45)
    return np.array(["b", "a", "c"])[signal.argsort().argsort() * n_classes // 45]


def assert_same_choice(ours, theirs):
    assert_allclose(ours.best_score_, theirs.best_score_, rtol=1e-9)
    assert_allclose(ours.alpha_, theirs.alpha_)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)


@pytest.mark.parametrize("scoring", NUMBER_SCORERS)
@pytest.mark.parametrize("cv", [None, KFold(3), ShuffleSplit(1, test_size=0.4, random_state=0)])
def test_a_regression_scores_as_in_scikit_learn(scoring, cv):
    for y, weights in [(Y[:, 0], None), (Y[:, 0], WEIGHTS), (Y, None), (Y, WEIGHTS)]:
        options = {"scoring": scoring, "cv": cv, "store_cv_results": cv is None}
        ours, theirs = (kind(ALPHAS, **options).fit(X, y, weights) for kind in (RidgeCV, peers.RidgeCV))
        assert_same_choice(ours, theirs)
        if cv is None:
            assert_allclose(ours.cv_results_, theirs.cv_results_)


@pytest.mark.parametrize("scoring", [None, "r2", worst_error])
def test_each_target_has_its_own_score(scoring):
    options = {"scoring": scoring, "alpha_per_target": True, "store_cv_results": True}
    ours, theirs = (kind(ALPHAS, **options).fit(X, Y) for kind in (RidgeCV, peers.RidgeCV))
    assert_same_choice(ours, theirs)
    assert_allclose(ours.cv_results_, theirs.cv_results_)
    assert ours.best_score_.shape == (2,)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("width", [6, 70])
def test_a_scorer_sees_a_fitted_model_and_real_rows(kind, width):
    def penalised(model, rows, y):
        assert isinstance(rows, type(given))
        return model.score(rows, y) - 0.01 * np.abs(model.coef_).sum() - 1e-4 * model.alpha

    values = 3 + np.c_[X, np.random.default_rng(1).normal(size=(45, width - 6))]
    given = kind(values)
    ours = RidgeCV(ALPHAS, scoring=penalised, cv=KFold(3)).fit(given, Y[:, 1])
    given = values
    assert_same_choice(ours, peers.RidgeCV(ALPHAS, scoring=penalised, cv=KFold(3)).fit(values, Y[:, 1]))


def test_a_number_of_folds_gives_r_squared():
    model = RidgeCV(cv=5, scoring="r2").fit(X, Y[:, 1])
    assert 0.95 < model.best_score_ < 1
    assert model.selection_.plot().get_ylabel() == "held-out minus r2"


def test_r_squared_of_a_constant_target():
    y = np.c_[Y[:, 0], np.full(45, 0.5)]
    assert_same_choice(*(kind(ALPHAS, scoring="r2", cv=KFold(3)).fit(X, y) for kind in (RidgeCV, peers.RidgeCV)))


@pytest.mark.parametrize(
    ("n_classes", "scoring"),
    [
        (2, "roc_auc"),
        (2, "accuracy"),
        (2, metrics.make_scorer(metrics.average_precision_score, response_method="decision_function", pos_label="a")),
        (2, metrics.make_scorer(metrics.f1_score, pos_label="b")),
        (3, "accuracy"),
        (3, "f1_macro"),
    ],
)
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_a_classifier_scores_as_in_scikit_learn(n_classes, scoring, weights):
    options = {"scoring": scoring, "cv": StratifiedKFold(3), "class_weight": {"a": 2}}
    ours, theirs = (
        kind(sorted(ALPHAS, reverse=True), **options).fit(X, labels(n_classes), weights)
        for kind in (RidgeClassifierCV, peers.RidgeClassifierCV)
    )
    assert ours.best_score_ == pytest.approx(theirs.best_score_)


@pytest.mark.parametrize(
    ("n_classes", "scoring", "metric", "method"),
    [
        (2, "roc_auc", metrics.roc_auc_score, "decision_function"),
        (2, "balanced_accuracy", metrics.balanced_accuracy_score, "predict"),
        (3, "matthews_corrcoef", metrics.matthews_corrcoef, "predict"),
    ],
)
def test_a_classifier_scores_its_leave_one_out_predictions(n_classes, scoring, metric, method):
    y = labels(n_classes)
    outputs = cross_val_predict(peers.RidgeClassifier(3), X, y, cv=LeaveOneOut(), method=method)
    assert RidgeClassifierCV([3], scoring=scoring).fit(X, y).best_score_ == pytest.approx(metric(y, outputs))


@pytest.mark.parametrize("name", ["accuracy", "neg_log_loss", "neg_brier_score"])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("cv", ["loo", 3])
def test_a_name_gives_its_scorers_value(name, n_classes, cv):
    y = np.unique(labels(n_classes), return_inverse=True)[1]
    by_name, by_scorer = (
        RidgeClassifierCV(ALPHAS, scoring=scoring, cv=cv).fit(X, y, WEIGHTS)
        for scoring in (name, metrics.get_scorer(name))
    )
    assert_same_choice(by_name, by_scorer)


@pytest.mark.parametrize("name", ["neg_root_mean_squared_error", "neg_mean_absolute_error"])
def test_the_one_standard_error_rule_under_leave_one_out(name):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 3))
    y = 3 * rows[:, 0] + rng.normal(size=400)
    by_name, by_scorer = (
        RidgeCV([1, 10, 1e4], scoring=scoring, rule="one_se").fit(rows, y)
        for scoring in (name, metrics.get_scorer(name))
    )
    assert by_scorer.selection_.se[-1] == pytest.approx(by_name.selection_.se[-1], rel=0.5)
    assert by_name.alpha_ == by_scorer.alpha_ == 10


def test_alphas_that_a_scorer_refuses_are_passed_over():
    y = np.exp(2 * X[:, 0])
    with pytest.warns(UserWarning, match="no score at 1 of the alphas"):
        assert RidgeCV([0.1, 1e4], scoring="neg_mean_poisson_deviance").fit(X, y).alpha_ == 1e4
    with pytest.raises(ValueError, match=r"no score at any alpha.*strictly positive"):
        RidgeCV([0.1], scoring="neg_mean_poisson_deviance").fit(X, y)


def test_a_scorer_without_weights_is_pointed_out():
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        RidgeCV(ALPHAS, scoring="neg_max_error").fit(X, Y[:, 0], WEIGHTS)


@pytest.mark.parametrize(
    ("scoring", "message"),
    [
        ("r3", "'scoring' parameter"),
        (metrics.r2_score, "make_scorer"),
        (lambda model, X, y: {"a": 1}, "one number"),
        (lambda model, X, y: np.nan, "no score at any alpha"),
    ],
)
def test_a_bad_scorer_gets_a_clear_error(scoring, message):
    with pytest.raises(ValueError, match=message):
        RidgeCV(ALPHAS, scoring=scoring).fit(X, Y)
