"""What happens to the rows that a neighbour model is given: later changes, weights of 0, and gaps."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import nearfit
from nearfit import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
    LocalLinearRegressor,
    NearestNeighbors,
)
from nearfit.voting.kernels import KERNELS

X = np.random.default_rng(0).normal(size=(40, 3))
Y = X @ [1, 2, 3]
LABELS = np.arange(40) % 3
WEIGHTS = np.arange(40) % 4 * 1.0


def overwrite(rows):
    if isinstance(rows, list):
        for row in rows:
            row.clear() if isinstance(row, (set, nx.Graph)) else row.fill(7)
    elif isinstance(rows, pd.DataFrame):
        rows.iloc[:, :] = -3 * rows.to_numpy()
    else:
        rows *= -3


def jaccard(a, b):
    return len(a ^ b) / len(a | b)


@pytest.mark.parametrize(
    ("make", "metric"),
    [
        (X.copy, "euclidean"),
        (lambda: X.astype(np.float32, order="F"), "cosine"),
        (lambda: X.repeat(2, axis=0)[::2], "mahalanobis"),
        (lambda: pd.DataFrame(X.copy(), columns=list("abc")), "manhattan"),
        (lambda: sparse.csr_array(X), "euclidean"),
        (lambda: np.abs(Y[:, None] - Y), "precomputed"),
        (X.copy, "dtw"),
        (lambda: [row[: 2 + place % 2].copy() for place, row in enumerate(X)], "dtw"),
        (lambda: [set(range(place, 2 * place + 1)) for place in range(40)], jaccard),
        (lambda: [nx.path_graph(1 + place) for place in range(40)], "wl"),
    ],
)
@pytest.mark.parametrize("weights", [WEIGHTS + 1, WEIGHTS], ids=["weighted", "some weightless"])
def test_small_data_may_be_changed_after_fit(make, metric, weights):
    rows, y, weights = make(), Y.copy(), weights.copy()
    model = KNeighborsRegressor(3, metric=metric).fit(rows, y, weights)
    expected = model.predict(make()), model.predict(None)
    for given_array in (rows, y, weights):
        overwrite(given_array)
    for same in (model, pickle.loads(pickle.dumps(model)) if isinstance(metric, str) else model):
        assert_array_equal((same.predict(make()), same.predict(None)), expected)


def test_labels_and_metric_parameters_may_be_changed_after_fit():
    labels, w = LABELS.copy(), np.array([1.0, 2, 3])
    model = KNeighborsClassifier(metric_params={"w": w}).fit(X, labels)
    expected = model.predict(X)
    labels[:], w[0] = 0, 1000
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)


def test_a_metric_may_know_objects_by_identity():
    places = {object(): place for place in range(5)}
    model = NearestNeighbors(1, metric=lambda a, b: abs(places[a] - places[b])).fit(list(places))
    assert model.kneighbors(return_distance=False).ravel().tolist() == [1, 0, 1, 2, 3]


LARGE = np.random.default_rng(0).normal(size=(9000, 64))


@pytest.mark.parametrize("kind", [NearestNeighbors, KNeighborsRegressor, LocalLinearRegressor])
@pytest.mark.parametrize("changed", [np.s_[:], np.s_[:, 5], np.s_[1::2], np.s_[-1], np.s_[3000:4000]])
def test_a_change_to_a_large_array_is_refused(kind, changed, tmp_path):
    rows = LARGE.copy()
    model = kind().fit(rows, rows[:, 0])
    expected = model.kneighbors(LARGE[:2])
    assert np.shares_memory(model._X, rows)
    rows[changed] *= -4
    for use in (
        lambda: model.kneighbors(LARGE[:1]),
        lambda: model.predict(LARGE[:1]) if hasattr(model, "predict") else model.radius_neighbors(),
        lambda: pickle.dumps(model),
        lambda: nearfit.save(model, tmp_path / "model"),
    ):
        with pytest.raises(ValueError, match="changed in place after fit"):
            use()
    rows[changed] /= -4
    assert_array_equal(model.kneighbors(LARGE[:2]), expected)
    rows *= 2
    assert model.fit(rows, rows[:, 0]).kneighbors(rows[:1], 1)[0] == 0


@pytest.mark.parametrize("wrap", [sparse.csr_array, lambda rows: pd.DataFrame(rows, copy=False)])
def test_a_change_to_a_large_sparse_matrix_or_frame_is_refused(wrap):
    rows = wrap(LARGE.copy())
    model = NearestNeighbors().fit(rows)
    overwrite(rows)
    with pytest.raises(ValueError, match="changed in place after fit"):
        model.kneighbors(LARGE[:1])


def test_sorting_a_large_sparse_matrix_is_no_change():
    rows = sparse.csr_array(LARGE)[:, np.arange(64)[::-1]]
    model = NearestNeighbors(1).fit(rows)
    rows.sort_indices()
    assert model.kneighbors(rows[[7]], return_distance=False) == 7


def test_a_row_of_weight_zero_is_still_predicted():
    model = KNeighborsRegressor(1).fit([[0], [1], [5]], [10, 20, 30], [1, 0, 1])
    assert model.predict(None).tolist() == [30, 10, 10]
    assert model.kneighbors(None)[1].tolist() == [[2], [0], [0]]
    assert model.kneighbors_graph(mode="distance").toarray().tolist() == [[0, 0, 5], [1, 0, 0], [5, 0, 0]]
    assert [rows.tolist() for rows, _, _ in model.voters(None)] == [[2], [0], [0]]


@pytest.mark.parametrize(
    ("model", "rows", "y"),
    [
        (KNeighborsClassifier(5, beta=2), X, LABELS),
        (KNeighborsRegressor(5, weights="tricube"), sparse.csr_array(X), Y),
        (KNeighborsRegressor(5, metric="levenshtein"), np.array([f"{7**power}" for power in range(40)]), Y),
        (KNeighborsRegressor(5, metric="precomputed"), np.abs(Y[:, None] - Y), Y),
        (LocalLinearRegressor(9), X, Y),
        (KNeighborsRegressorCV([5], weights="distance"), X, Y),
        (KNeighborsClassifierCV([5], weights="uniform", pseudo_count=1), X, LABELS),
    ],
)
def test_leaving_a_row_out_is_giving_it_no_weight(model, rows, y, tmp_path):
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    nearfit.save(model.fit(rows, y, WEIGHTS), tmp_path / "model")
    found = getattr(model, method)(None)
    assert_array_equal(getattr(nearfit.load(tmp_path / "model"), method)(None), found)
    assert len(found) == 40
    for row in (0, 1, 6, 36, 39):
        model.fit(rows, y, np.where(np.arange(40) == row, 0, WEIGHTS))
        assert_allclose(found[row], getattr(model, method)(rows[[row]])[0])


def test_a_model_without_its_weightless_rows_says_so():
    """Format 1 did not store them."""
    model = KNeighborsRegressor().fit(X, Y, WEIGHTS)
    expected = model.predict(X)
    model._weightless_X = None
    model._check_state()
    assert_array_equal(model.predict(X), expected)
    with pytest.raises(ValueError, match="rows of weight 0"):
        model.predict(None)


def test_a_row_that_shares_no_column_does_not_vote():
    model = KNeighborsRegressor(2, metric="nan_euclidean").fit([[1, np.nan], [4, 8]], [10, 20])
    assert model.predict([[np.nan, 7], [np.nan, np.nan]]).tolist() == [20, 15]
    assert model.voters([[np.nan, 7]])[0][0].tolist() == [1]


@given(
    st.integers(0, 10**6),
    st.integers(1, 12),
    st.sampled_from([*KERNELS, lambda d: 1 / (1 + d)]),
    st.sampled_from([{}, {"pseudo_count": 1}, {"beta": 3}]),
)
def test_the_vote_is_that_of_the_comparable_rows_alone(seed, k, weights, smoothing):
    rng = np.random.default_rng(seed)
    labels, counts = np.arange(12) % 2, rng.integers(1, 3, 12)
    distances = np.where(rng.random(12) < rng.random(), np.inf, rng.integers(1, 5, 12))
    distances[:2] = 2, 3  # one of each class
    near = distances < np.inf
    model = KNeighborsClassifier(k, weights=weights, metric="precomputed", **smoothing)
    found = model.fit(np.ones((12, 12)), labels, counts).predict_proba([distances, np.full(12, np.inf)])
    prior = model.set_params(weights="uniform").predict_proba([np.ones(12)])[0]
    model.set_params(n_neighbors=min(k, counts[near].sum()), weights=weights)
    model.fit(np.ones((near.sum(), near.sum())), labels[near], counts[near])
    assert_allclose(found, [model.predict_proba([distances[near]])[0], prior])


@pytest.mark.parametrize("cv", ["loo", [(np.arange(30), np.arange(30, 40))]])
def test_tuning_skips_incomparable_rows_as_predicting_does(cv):
    gappy = np.where(np.random.default_rng(1).random(X.shape) < 0.6, np.nan, X)
    options = {"metric": "nan_euclidean", "weights": "tricube"}
    selection = KNeighborsRegressorCV([1, 8, 28], cv=cv, **options).fit(gappy, Y).selection_
    folds = [(np.delete(np.arange(40), row), [row]) for row in range(40)] if cv == "loo" else cv
    for k, mean in zip(selection.candidates, selection.mean, strict=True):
        errors = [
            KNeighborsRegressor(k, **options).fit(gappy[train], Y[train]).predict(gappy[test]) - Y[test]
            for train, test in folds
        ]
        assert mean == pytest.approx(np.square(errors).mean())


def test_a_sparse_graph_must_still_list_k_neighbours():
    graph = NearestNeighbors(3).fit(X).kneighbors_graph(X, mode="distance")
    with pytest.raises(ValueError, match="4 neighbors per samples are required"):
        KNeighborsRegressor(4, metric="precomputed").fit(graph, Y).predict(graph)


def test_a_local_fit_refuses_gaps():
    with pytest.raises(ValueError, match="NaN"):
        LocalLinearRegressor(metric="nan_euclidean").fit(X, Y).predict([[0, np.nan, 0]])
