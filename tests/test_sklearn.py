import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import neighbors as peers
from sklearn.metrics import DistanceMetric
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearfit

NAMES = ["NearestNeighbors", "KNeighborsClassifier", "KNeighborsRegressor", "KNeighborsClassifierCV"]
NAMES += ["KNeighborsRegressorCV", "LocalLinearRegressor", "LinearRegression", "Ridge", "RidgeCV", "RidgeClassifierCV"]
NAMES += ["KernelRidge", "KernelRidgeCV", "RidgeClassifier", "NearestCentroid", "KernelDensity", "KNNImputer"]
NAMES += ["KNeighborsTransformer", "RadiusNeighborsTransformer", "RadiusNeighborsClassifier"]
NAMES += ["RadiusNeighborsRegressor", "LocalOutlierFactor"]
X = np.random.default_rng(0).normal(size=(90, 3))


@parametrize_with_checks([getattr(nearfit, name)() for name in NAMES] + [nearfit.LocalOutlierFactor(novelty=True)])
@pytest.mark.filterwarnings("ignore::nearfit.GridEdgeWarning", "ignore:n_neighbors will be set")
def test_conventions(estimator, check):
    check(estimator)


def departures(estimator):
    found = {"check_fit1d": "a flat list, such as one of texts, is a table of one column"}
    if isinstance(estimator, nearfit.AutoClassifier):
        names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
        found |= dict.fromkeys(names, "repeated rows fall into other folds")
    if isinstance(estimator, nearfit.AutoRegressor):
        found["check_sample_weight_equivalence_on_sparse_data"] = "only proportions count, so a penalty is per row"
    return found


@parametrize_with_checks(
    [nearfit.TableEncoder(), nearfit.AutoClassifier(cv=2), nearfit.AutoRegressor(cv=2)],
    expected_failed_checks=departures,
    xfail_strict=True,
)
@pytest.mark.thorough
def test_conventions_of_the_models_of_tables(estimator, check):
    check(estimator)


def test_one_changed_import_gives_the_same_search():
    grid, scores = (
        {"kneighborsregressor__n_neighbors": [1, 4], "kneighborsregressor__weights": ["uniform", "distance"]},
        [],
    )
    for module in (nearfit, peers):
        search = GridSearchCV(make_pipeline(StandardScaler(), module.KNeighborsRegressor(algorithm="kd_tree")), grid)
        scores.append(pickle.loads(pickle.dumps(search.fit(X, X[:, 0]))).predict(X + 0.1))
    assert_allclose(*scores)


def test_a_failed_fit_keeps_the_earlier_one():
    model = nearfit.KNeighborsRegressor().fit(X, X[:, 0])
    expected = model.predict(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((9, 2), np.nan), np.ones(9))
    assert_allclose(model.predict(X), expected)


def test_metric_objects_and_functions_of_sparse_rows():
    expected = peers.NearestNeighbors(metric="manhattan").fit(X).kneighbors(X[:4])
    for metric, rows in [
        (DistanceMetric.get_metric("manhattan"), X),
        (lambda a, b: abs((a - b).toarray()).sum(), sparse.csr_array(X)),
    ]:
        assert_allclose(nearfit.NearestNeighbors(metric=metric).fit(rows).kneighbors(rows[:4]), expected)


def test_a_sparse_precomputed_graph():
    steps = peers.KNeighborsTransformer(n_neighbors=5), nearfit.KNeighborsRegressor(metric="precomputed")
    assert_allclose(
        make_pipeline(*steps).fit(X, X[:, 0]).predict(X + 0.1),
        peers.KNeighborsRegressor().fit(X, X[:, 0]).predict(X + 0.1),
    )


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("name", ["KNeighborsClassifierCV", "RidgeClassifierCV"])
def test_data_frames_keep_their_names(frame, name):
    table = frame({"a": X[:, 0], "b": X[:, 1], "y": np.where(X[:, 0] > 0, "up", "down")})
    model = getattr(nearfit, name)().fit(table[["a", "b"]], table["y"])
    assert list(model.feature_names_in_) == ["a", "b"]
    assert model.score(table[["a", "b"]], table["y"]) > 0.9
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[["b", "a"]])


def test_a_class_that_only_scikit_learn_has_is_pointed_to():
    with pytest.raises(ImportError, match=r"from sklearn\.linear_model import Lasso"):
        from nearfit import Lasso  # noqa: F401
    with pytest.raises(AttributeError, match=r"from sklearn\.cluster import KMeans"):
        _ = nearfit.KMeans
    assert not hasattr(nearfit, "Lasso")
