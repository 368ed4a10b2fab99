"""The rest of scikit-learn's neighbour family gives its answers, wherever those are right."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import impute, linear_model
from sklearn import neighbors as peers
from sklearn.cluster import DBSCAN, SpectralClustering
from sklearn.manifold import TSNE, Isomap
from sklearn.metrics.pairwise import nan_euclidean_distances
from sklearn.model_selection import GroupKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline

import nearfit

import naive
from support import run

RNG = np.random.default_rng(0)
X, Q = RNG.normal(size=(400, 4)), RNG.normal(size=(60, 4))
NUMBERS = X[:, :2] + RNG.normal(size=(400, 2))
LABELS = np.array(["a", "b", "c"])[np.digitize(NUMBERS, [-0.5, 0.5])]
SEEDS = st.integers(0, 10**6)


def both(name, *arguments, module=peers, **options):
    return getattr(nearfit, name)(*arguments, **options), getattr(module, name)(*arguments, **options)


def assert_same_graph(ours, theirs):
    assert ours.nnz == theirs.nnz
    assert_allclose(ours.toarray(), theirs.toarray(), atol=1e-7)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_graphs(mode):
    for name in ("KNeighborsTransformer", "RadiusNeighborsTransformer"):
        ours, theirs = both(name, mode=mode)
        assert_same_graph(ours.fit_transform(X), theirs.fit_transform(X))
        assert_same_graph(ours.transform(Q), theirs.transform(Q))
        assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    for include_self in (True, False, "auto"):
        assert_same_graph(*both("kneighbors_graph", X, 3, mode=mode, include_self=include_self, p=1))
        assert_same_graph(*both("radius_neighbors_graph", X, 0.9, mode=mode, include_self=include_self))


@pytest.mark.parametrize(
    "later",
    [
        TSNE(perplexity=5, metric="precomputed", init="random", max_iter=250, random_state=0),
        Isomap(n_neighbors=10, metric="precomputed", eigen_solver="dense"),
        DBSCAN(0.8, metric="precomputed"),
        SpectralClustering(3, affinity="precomputed_nearest_neighbors", random_state=0),
    ],
    ids=lambda later: type(later).__name__,
)
@pytest.mark.filterwarnings("error")
@pytest.mark.thorough
def test_a_graph_serves_scikit_learn_s_estimators(later):
    method = "fit_predict" if hasattr(later, "fit_predict") else "fit_transform"
    pipelines = [make_pipeline(graph, later) for graph in both("KNeighborsTransformer", n_neighbors=20)]
    assert_allclose(*(getattr(pipeline, method)(X[:120]) for pipeline in pipelines), atol=1e-3)


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: 1 / (1 + distances)])
@pytest.mark.parametrize("outputs", [0, slice(None)])
@pytest.mark.parametrize("queries", [Q, X[:9], None])
@pytest.mark.filterwarnings("ignore:One or more samples")
def test_radius_models(weights, outputs, queries, monkeypatch):
    monkeypatch.setattr("nearfit.search.index.ENTRIES_AT_ONCE", 900)
    monkeypatch.setattr("nearfit.voting.radius._PLACES_AT_ONCE", 256)
    models = both("RadiusNeighborsRegressor", 1.1, weights=weights)
    assert_allclose(*(model.fit(X, NUMBERS[:, outputs]).predict(queries) for model in models))
    ours, theirs = both("RadiusNeighborsClassifier", 1.1, weights=weights, outlier_label="most_frequent")
    shares, expected = (np.array(model.fit(X, LABELS[:, outputs]).predict_proba(queries)) for model in (ours, theirs))
    assert_allclose(shares, expected, atol=1e-12)
    assert_array_equal(ours.predict(queries), np.array(["a", "b", "c"])[shares.argmax(axis=-1).T])


def test_an_empty_radius():
    far = [[0, 0, 0, 0], [9, 9, 9, 9]]
    with pytest.raises(ValueError, match="No neighbors found for test samples 1"):
        nearfit.RadiusNeighborsClassifier().fit(X, LABELS[:, 0]).predict(far)
    model = nearfit.RadiusNeighborsClassifier(outlier_label="none of them").fit(X, LABELS[:, 0])
    assert model.predict(far)[1] == "none of them"
    with pytest.warns(UserWarning, match="not in training classes"):
        assert_allclose(model.predict_proba(far).sum(axis=1), [1, 0])
    with pytest.warns(UserWarning, match="predicting NaN"):
        assert np.isnan(nearfit.RadiusNeighborsRegressor().fit(X, NUMBERS[:, 0]).predict(far)).tolist() == [False, True]


@pytest.mark.parametrize("contamination", ["auto", 0.1])
def test_local_outlier_factor(contamination):
    assert_array_equal(*(model.fit_predict(X) for model in both("LocalOutlierFactor", contamination=contamination)))
    ours, theirs = (model.fit(X) for model in both("LocalOutlierFactor", 7, contamination=contamination, novelty=True))
    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_)
    assert_allclose(ours.decision_function(2 * Q), theirs.decision_function(2 * Q), atol=1e-8)
    assert_array_equal(ours.predict(2 * Q), theirs.predict(2 * Q))


def test_copies_do_not_make_outliers_of_the_rows_beside_them():
    rows = np.vstack([np.zeros((50, 4)), X, [[9, 9, 9, 9]]])
    factors = -nearfit.LocalOutlierFactor().fit(rows).negative_outlier_factor_
    assert factors.argmax() == len(rows) - 1
    assert_allclose(factors[:50], 1)
    assert (nearfit.LocalOutlierFactor(3).fit_predict(np.ones((9, 2))) == 1).all()


@pytest.mark.parametrize("options", [{}, {"metric": "manhattan"}, {"shrink_threshold": 2, "priors": "empirical"}])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_nearest_centroid(options, form):
    rows, queries = X * (X > -0.5) * [1, 5, 1, 0.1], Q * (Q > -0.5)
    ours, theirs = both("NearestCentroid", **options)
    ours.fit(form(rows), LABELS[:, 0])
    theirs.fit(rows, LABELS[:, 0])
    for name in ("centroids_", "deviations_", "within_class_std_dev_", "class_prior_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-12)
    assert_array_equal(ours.predict(form(queries)), theirs.predict(queries))
    assert hasattr(ours, "predict_proba") == hasattr(theirs, "predict_proba")
    if hasattr(theirs, "predict_proba"):
        assert_allclose(ours.predict_proba(form(queries)), theirs.predict_proba(queries))


@pytest.mark.parametrize("options", [{}, {"alpha": 30, "class_weight": "balanced"}, {"fit_intercept": False}])
@pytest.mark.parametrize("y", [LABELS[:, 0], LABELS[:, 0] == "a", (LABELS == "a") * 1])
def test_ridge_classifier(options, y):
    ours, theirs = (model.fit(X, y) for model in both("RidgeClassifier", module=linear_model, **options))
    assert_allclose(ours.coef_, theirs.coef_, strict=True)
    assert_allclose(ours.decision_function(Q), theirs.decision_function(Q))
    assert_array_equal(ours.predict(Q), theirs.predict(Q))


@pytest.mark.parametrize("name", ["KDTree", "BallTree"])
def test_trees(name):
    ours, theirs = both(name, X, metric="minkowski", p=3)
    ours = pickle.loads(pickle.dumps(ours))
    assert_allclose(ours.query(Q, 4), theirs.query(Q, 4))
    radii = np.linspace(0.1, 2, len(Q))
    for found, expected in zip(
        *(tree.query_radius(Q, radii, True, sort_results=True) for tree in (ours, theirs)), strict=True
    ):
        assert_allclose(np.concatenate(found), np.concatenate(expected))
    assert_array_equal(*(tree.query_radius(Q, 1, count_only=True) for tree in (ours, theirs)))
    # scikit-learn's counts come in the order of the sorted radii.
    assert_array_equal(ours.two_point_correlation(Q, [1.5, 0.5]), theirs.two_point_correlation(Q, [0.5, 1.5])[::-1])
    assert_allclose(*(tree.kernel_density(Q, 0.7, rtol=0) for tree in (ours, theirs)))


def with_gaps(rng, n_rows, shares):
    return np.where(rng.random((n_rows, len(shares))) < shares, np.nan, rng.normal(size=(n_rows, len(shares))))


@given(SEEDS, st.sampled_from(["uniform", "distance"]), st.integers(1, 7), st.booleans(), st.booleans())
def test_the_imputer(seed, weights, k, add_indicator, keep_empty_features):
    """Columns run from full to empty, so that every way of finding donors is used."""
    rng = np.random.default_rng(seed)
    rows, queries = (
        with_gaps(rng, n, [0, 0.1, 0.3, 0.6, 0.95, rng.choice([0.5, 1])]) for n in (rng.integers(2, 200), 20)
    )
    queries[0] = np.nan
    options = {"add_indicator": add_indicator, "keep_empty_features": keep_empty_features}
    ours, theirs = (
        own.fit(rows) for own in both("KNNImputer", module=impute, n_neighbors=k, weights=weights, **options)
    )
    assert_allclose(ours.transform(queries), theirs.transform(queries), rtol=1e-6, atol=1e-6)
    assert len(ours.get_feature_names_out()) == ours.transform(queries).shape[1]
    if not keep_empty_features:  # scikit-learn does not name the empty columns that it keeps.
        assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


def test_tied_donors_share_a_gap():
    rows = [[1, 10], [1, 20], [1, 60], [5, 99], [1, -1]]
    assert nearfit.KNNImputer(n_neighbors=2, missing_values=-1).fit_transform(rows)[-1, 1] == pytest.approx(30)


@given(SEEDS, st.sampled_from([1, 5, 70]), st.sampled_from([1e-170, 1.0, 1e170]))
def test_nan_euclidean_matches_its_definition(seed, width, size):
    rng = np.random.default_rng(seed)
    rows, queries = (with_gaps(rng, n, rng.random(width) ** 2) for n in (rng.integers(1, 150), 9))
    k = rng.integers(1, len(rows) + 1)
    expected = naive.nearest(np.nan_to_num(nan_euclidean_distances(queries, rows), nan=np.inf), k)
    distances, found = nearfit.NearestNeighbors(k, metric="nan_euclidean").fit(rows * size).kneighbors(queries * size)
    assert_allclose(distances / size, expected[0], atol=1e-7)
    assert_array_equal(found, expected[1])


def mixed_rows(rng, n_rows, colours):
    columns = [rng.normal(size=n_rows), rng.choice(colours, n_rows), rng.integers(9, size=n_rows), np.full(n_rows, 2.5)]
    return [[None if rng.random() < 0.2 else cell.item() for cell in row] for row in zip(*columns, strict=True)]


@given(SEEDS, st.sampled_from([pd.DataFrame, pl.DataFrame]), st.sampled_from([None, ["shop"], [2]]))
def test_gower_matches_its_definition(seed, frame, codes):
    rng = np.random.default_rng(seed)
    rows, queries = mixed_rows(rng, 70, ["red", "blue"]), mixed_rows(rng, 12, ["red", "blue", "green"])
    X, Q = (
        frame(dict(zip(["size", "colour", "shop", "same"], map(list, zip(*own, strict=True)), strict=True)))
        for own in (rows, queries)
    )
    model = nearfit.NearestNeighbors(9, metric="gower", metric_params=codes and {"categorical": codes}).fit(X)
    distances, found = model.kneighbors(Q[["same", "shop", "colour", "size"]])
    expected = naive.gower(queries, rows, {1, 2} if codes else {1})
    assert_allclose(distances, naive.nearest(expected, 9)[0])
    assert_allclose(np.take_along_axis(expected, found, 1), distances)


def test_gower_in_the_tuned_models_and_the_command_line(folder):
    table = pd.DataFrame({"x": np.where(X[:, 0] > 1.5, np.nan, X[:, 0]), "kind": LABELS[:, 1], "y": NUMBERS[:, 1]})
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(99, size=400), "D")
    model = nearfit.KNeighborsRegressorCV([5, 20], metric="gower").fit(table.drop(columns="y"), table["y"])
    assert model.selection_.mean.min() < 0.4 * table["y"].var()
    table.to_csv("t.csv", index=False)
    assert (
        "gower"
        in run(
            "fit", "t.csv", "--target", "y", "--metric", "gower", "--model", "knn", "--out", "m", "--report", "r.html"
        ).stdout
    )
    assert nearfit.load("m").estimate_.mean < 0.4 * table["y"].var()
    assert "kind" in run("explain", "m", "t.csv").stdout


@pytest.mark.parametrize("cv", [4, GroupKFold(3), TimeSeriesSplit(3)], ids=str)
def test_folds_of_a_mapped_file_give_the_same_curve(cv, folder):
    rows = np.round(X * 2) + np.arange(400)[:, None] // 40
    np.save("X.npy", rows)
    groups = np.arange(400) // 40 if isinstance(cv, GroupKFold) else None
    models = [
        nearfit.KNeighborsRegressorCV([1, 9], cv=cv).fit(own, NUMBERS, groups=groups)
        for own in (rows, np.load("X.npy", "r"))
    ]
    assert_allclose(*(model.selection_.fold_losses for model in models))


@pytest.mark.thorough
def test_no_fold_of_a_mapped_file_is_copied(folder, monkeypatch):
    monkeypatch.setattr("nearfit.voting.neighbourhoods._MAPPED_BYTES_AT_ONCE", 1 << 20)
    monkeypatch.setattr("nearfit.voting.neighbourhoods._TRIAL_BATCH", 64)
    monkeypatch.setattr("nearfit.search.dense.skipping.probe._MOST_SAMPLE_CELLS", 1 << 18)
    np.save("X.npy", RNG.random((6000, 2000)))
    rows = np.load("X.npy", "r")
    model = nearfit.KNeighborsRegressorCV([3], weights="uniform", cv=2, n_jobs=1)
    model.fit(rows[:999], np.arange(999))  # Compiling takes memory too.
    tracemalloc.start()
    model.fit(rows, np.arange(6000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2
