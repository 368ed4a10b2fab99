"""Adding rows gives the answers of one fit on them all, and a failure changes nothing."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import nearfit

RNG = np.random.default_rng(0)
X = RNG.integers(4, size=(3000, 3)) + (np.arange(3000)[:, None] > 2500) * RNG.random((3000, 3))
NUMBERS = X[:, :2] + RNG.normal(size=(3000, 2))
LABELS = np.digitize(NUMBERS[:, 0], [1, 2])
Q = RNG.integers(8, size=(25, 3)) / 2
EDGES = [0, 2400, 2700, 2730, 2731]
SEEDS = st.integers(0, 10**6)


def in_batches(model, X, y, edges, weights=None):
    for start, stop in pairwise(edges):
        options = {} if weights is None else {"sample_weight": weights[start:stop]}
        model.partial_fit(X[start:stop], y[start:stop], **options)
    return model


@pytest.mark.parametrize("weights", [None, 1.0 + np.arange(3000) % 3, np.arange(3000) % 11 * 1.0], ids=["", "1+", "0+"])
@pytest.mark.parametrize(
    ("model", "y", "form"),
    [
        (nearfit.KNeighborsClassifier(7, weights="tricube"), LABELS, np.asarray),
        (nearfit.KNeighborsClassifier(metric="manhattan"), np.column_stack([LABELS, -LABELS]), sparse.csr_array),
        (nearfit.KNeighborsRegressor(90), NUMBERS, np.asarray),
        (nearfit.KNeighborsRegressor(metric="seuclidean"), NUMBERS[:, 0], np.asarray),
        (nearfit.LocalLinearRegressor(), NUMBERS[:, 0], np.asarray),
    ],
)
def test_neighbour_models(model, y, form, weights, folder):
    rows = form(X[:2731])
    whole = clone(model).fit(rows, y[:2731], None if weights is None else weights[:2731])
    grown = in_batches(clone(model), rows, y, EDGES, weights)
    nearfit.save(grown, "m")
    for own in (grown, nearfit.load("m"), pickle.loads(pickle.dumps(grown))):
        assert own.n_samples_fit_ == 2731
        assert_array_equal(own.kneighbors(Q), whole.kneighbors(Q))
        method = "predict_proba" if hasattr(own, "predict_proba") else "predict"
        assert_allclose(getattr(own, method)(Q), getattr(whole, method)(Q), atol=1e-12)
    assert_array_equal(grown.kneighbors(), whole.kneighbors())
    assert_allclose(grown.predict(None), whole.predict(None))
    assert_array_equal(grown.voters(Q)[0], whole.voters(Q)[0])


@given(SEEDS)
def test_any_batches_give_the_same_search(seed):
    rng = np.random.default_rng(seed)
    edges = np.unique([0, *rng.integers(6, 3000, 2), *rng.integers(2950, 3000, 4), 3000])
    grown, whole = in_batches(nearfit.NearestNeighbors(), X, X, edges), nearfit.NearestNeighbors().fit(X)
    assert_array_equal(grown.kneighbors(Q, 40), whole.kneighbors(Q, 40))
    assert (grown.radius_neighbors_graph(Q, 0.6) != whole.radius_neighbors_graph(Q, 0.6)).nnz == 0


def test_a_few_rows_leave_the_others_and_their_index_alone():
    model = nearfit.KNeighborsRegressor().fit(X, NUMBERS)
    first_index = model._index
    buffer = Q.copy()
    model.partial_fit(buffer, np.full((25, 2), 9.0))
    buffer[:] = 0
    assert model._parts[0]._index is first_index
    assert (model.kneighbors(Q, 1)[0] == 0).all()
    assert model.fit(X[:9], NUMBERS[:9]).kneighbors(Q, 9)[1].max() == 8


def test_strings_and_frames_take_more_rows():
    words = nearfit.KNeighborsClassifier(1, metric="levenshtein").fit(["cat", "dog"] * 9, [0, 1] * 9)
    assert words.partial_fit(["horse"], [1]).kneighbors(["house"])[1].item() == 18
    table = pd.DataFrame({"size": [1.0, 2, 3, 9], "colour": ["red", "red", "blue", "green"]})
    grown = in_batches(nearfit.KNeighborsRegressor(2, metric="gower"), table, X, [0, 3, 4])
    assert_array_equal(grown.kneighbors(table), clone(grown).fit(table, X[:4]).kneighbors(table))


def test_a_class_must_be_declared():
    model = nearfit.KNeighborsClassifier(1).partial_fit([[0], [1]], ["b", "d"], classes=["b", "c", "d"])
    with pytest.raises(ValueError, match="'a' are not among the classes"):
        model.partial_fit([[5]], ["a"])
    model.partial_fit([[3]], ["c"]).partial_fit([[5]], ["a"], classes=list("abcd"))
    assert model.predict([[0], [1], [3], [5]]).tolist() == list("bdca")


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor", "Ridge", "LinearRegression"])
@pytest.mark.parametrize(
    ("rows", "y", "message"),
    [
        ([[1, 2]], [1], "2 features"),
        ([[1, 2, np.nan]], [1], "NaN"),
        ([[1, 2, 3]], [1, 2], "inconsistent"),
        ([[1, 2, 3]], [[1, 2]], "earlier"),
    ],
)
def test_a_failure_leaves_the_model_as_it_was(name, rows, y, message):
    model = in_batches(getattr(nearfit, name)(), X, LABELS, [0, 500, 510])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(rows, y)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "model",
    [
        nearfit.LinearRegression(),
        nearfit.LinearRegression(fit_intercept=False),
        nearfit.LinearRegression(positive=True),
        nearfit.Ridge(),
        nearfit.Ridge([0.1, 50]),
    ],
    ids=repr,
)
@given(seed=SEEDS, first=st.sampled_from(["fit", "partial_fit"]), form=st.sampled_from([np.asarray, sparse.csr_array]))
def test_linear_models(model, seed, first, form):
    """The first batch may have fewer rows than columns. One column is constant, and one far from the origin."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(80, 6)) * [1, 100, 0.01, 0, 1, 1] + [0, 0, 0, 3, 50, 0]
    y, weights = rows[:, :2] + rng.normal(size=(80, 2)), rng.random(80) + 0.1
    edges = np.unique([*rng.integers(1, 80, 3), 80])
    grown = getattr(clone(model), first)(form(rows[: edges[0]]), y[: edges[0]], weights[: edges[0]])
    in_batches(grown, form(rows), y, edges, weights)
    whole = clone(model).fit(rows, y, weights)
    for name in {"coef_", "intercept_", "coef_se_", "dof_", "residual_dof_", "n_samples_fit_"} & vars(whole).keys():
        assert_allclose(getattr(grown, name), getattr(whole, name), rtol=1e-7, atol=1e-8, err_msg=name)


def test_a_linear_model_takes_rows_after_loading_and_its_file_does_not_grow(folder):
    nearfit.save(nearfit.Ridge().fit(X[:99], NUMBERS[:99]), "small")
    nearfit.save(nearfit.load("small").partial_fit(X[99:], NUMBERS[99:]), "large")
    assert_allclose(nearfit.load("large").coef_, nearfit.Ridge().fit(X, NUMBERS).coef_)
    assert abs((folder / "large").stat().st_size - (folder / "small").stat().st_size) < 100


def test_nearly_dependent_columns_are_refused():
    powers = np.vander(np.linspace(1, 2, 200), 9)[:, :-1]
    model = nearfit.LinearRegression().fit(powers[::2], NUMBERS[:100, 0])
    with pytest.raises(ValueError, match="too nearly dependent"):
        model.partial_fit(powers[1::2], NUMBERS[100:200, 0])
    assert model.n_samples_fit_ == 100
