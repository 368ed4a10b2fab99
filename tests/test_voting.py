import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nearfit
from nearfit import KNeighborsClassifier, KNeighborsRegressor, LocalLinearRegressor
from nearfit.estimators.voting import shared_search
from nearfit.voting.kernels import KERNELS

import naive


@st.composite
def problems(draw):
    """Rows on a small grid, so that ties and duplicates are everywhere."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n = draw(st.integers(4, 30))
    X, Q, y = rng.integers(4, size=(n, 3)) / 10, rng.integers(4, size=(6, 3)) / 10, rng.integers(3, size=n)
    vote = {"weights": draw(st.sampled_from(KERNELS)), "bandwidth": draw(st.sampled_from([None, 0.07, 0.25]))}
    smoothing = draw(st.sampled_from([{}, {"pseudo_count": 0.5}, {"beta": 3}]))
    return X, y, Q, draw(st.integers(1, n - 1)), vote, smoothing, rng


@given(problems())
def test_probabilities_match_the_naive_vote(problem):
    X, y, Q, k, vote, smoothing, rng = problem
    counts = 1 + rng.random(len(X))
    model = KNeighborsClassifier(k, **vote, **smoothing).fit(X, y, counts)
    found = model.predict_proba(Q)
    expected = [naive.probabilities(d, y, k, **smoothing, **vote, sample_weight=counts) for d in naive.euclidean(Q, X)]
    assert_allclose(found, expected, atol=1e-9)
    assert_allclose(found.sum(axis=1), 1)
    assert_array_equal(model.classes_[found.argmax(axis=1)], model.predict(Q))


@given(problems())
def test_regression_matches_the_naive_vote(problem):
    X, _, Q, k, vote, _, rng = problem
    Y = rng.normal(size=(len(X), 2))
    expected = [np.average(Y, axis=0, weights=naive.vote_weights(d, k, **vote)) for d in naive.euclidean(Q, X)]
    assert_allclose(KNeighborsRegressor(k, **vote).fit(X, Y).predict(Q), expected, atol=1e-9)


@given(problems())
def test_order_and_names_change_nothing(problem):
    X, y, Q, k, vote, smoothing, rng = problem
    rows, columns = rng.permutation(len(X)), rng.permutation(3)
    model = KNeighborsClassifier(k, **vote, **smoothing)
    expected = model.fit(X, y).predict_proba(Q)
    assert_allclose(model.fit(X[rows][:, columns], -y[rows]).predict_proba(Q[:, columns])[:, ::-1], expected, atol=1e-9)


@given(problems())
def test_an_integer_weight_equals_repeated_rows(problem):
    X, y, Q, k, vote, smoothing, rng = problem
    counts = np.append(rng.integers(4, size=len(X) - 1), k)
    model = KNeighborsClassifier(k, **vote, **smoothing)
    expected = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict_proba(Q)
    assert_allclose(model.fit(X, y, counts).predict_proba(Q), expected, atol=1e-9)


@pytest.mark.parametrize("weights", ["uniform", "distance", "tricube"])
def test_leaving_a_row_out_of_a_group_of_copies(weights):
    rng = np.random.default_rng(0)
    X, y = np.r_[rng.integers(5, size=(2990, 2)), rng.random((10, 2))], rng.integers(3, size=3000)
    counts, Y = rng.integers(1, 4, 3000), rng.integers(2, size=(3000, 2))
    found = KNeighborsClassifier(300, weights=weights).fit(X, y, counts).predict_proba(None)
    means = KNeighborsRegressor(300, weights=weights).fit(X, Y, counts).predict(None)
    for row in (0, 1, 2, 2995):
        others = np.delete(np.arange(3000), row)
        w = naive.vote_weights(naive.euclidean(X[[row]], X[others])[0], 300, weights, None, counts[others])
        assert_allclose(found[row], np.bincount(y[others], w) / w.sum())
        assert_allclose(means[row], w @ Y[others] / w.sum())


@pytest.mark.parametrize(
    ("smoothing", "expected"),
    [({}, [3 / 4, 0, 1 / 4]), ({"pseudo_count": 1}, [4 / 7, 1 / 7, 2 / 7]), ({"beta": 4}, [0.8438, 0.0420, 0.1142])],
)
def test_counts_three_none_one(smoothing, expected):
    model = KNeighborsClassifier(4, **smoothing).fit([[1], [2], [3], [4], [99]], list("aacab"))
    assert_allclose(model.predict_proba([[0]])[0], expected, atol=5e-5)


def test_public_softmax_and_kernels():
    assert_allclose(nearfit.softmax([3, 0, 1]), [0.8438, 0.0420, 0.1142], atol=5e-5)
    assert_allclose(nearfit.softmax([1e9, 0]), [1, 0], atol=1e-300)
    for name in KERNELS[2:]:
        expected = naive.kernel_weights(name, np.array([0.0, 1, 3]), 2) / (2 if name == "gaussian" else 1)
        assert_allclose(getattr(nearfit, name)([0, 1, 3], bandwidth=2), expected)


def test_a_tie_at_the_kth_distance_is_shared():
    assert KNeighborsClassifier(1).fit([[2], [6]], ["a", "b"]).predict_proba([[4]]).tolist() == [[0.5, 0.5]]


def test_a_far_query_does_not_underflow():
    assert KNeighborsRegressor(2, weights="gaussian", bandwidth=1).fit([[0], [1]], [10, 20]).predict([[100]]) == 20


def test_a_tied_vote_goes_to_the_nearest_member_or_is_drawn():
    X, y, Q = [[0], [3]], ["a", "z"], np.full((400, 1), 2)
    assert set(KNeighborsClassifier(2).fit(X, y).predict(Q)) == {"z"}
    model = KNeighborsClassifier(2, tie_break="random", random_state=0).fit(X, y)
    drawn = model.predict(Q)
    assert 160 < (drawn == "a").sum() < 240
    assert_array_equal(model.classes_[model.predict_proba(Q).argmax(axis=1)], drawn)
    assert_array_equal(model.fit(X, y).predict(Q), drawn)


def test_a_callable_sees_what_scikit_learn_would_show_it():
    from sklearn.neighbors import KNeighborsRegressor as Peer

    X = np.random.default_rng(0).random((60, 3))
    options = {"n_neighbors": 4, "weights": lambda d: np.exp(-d / d.mean(axis=1, keepdims=True)) * [4, 3, 2, 1]}
    assert_allclose(*(kind(**options).fit(X[9:], X[9:, 0]).predict(X[:9]) for kind in (KNeighborsRegressor, Peer)))


@pytest.mark.parametrize("labels", [[True, False], ["é", ""], [1, "1"], [2.0, -1.0], [frozenset([1]), b"x"]])
def test_labels_of_any_type(labels):
    assert KNeighborsClassifier(1).fit([[0], [1]], labels).predict([[0], [1]]).tolist() == labels


def test_ten_distinct_values_in_bounded_memory():
    X = np.random.default_rng(0).integers(10, size=(300_000, 1)).astype(float)
    y = (X[:, 0] + np.arange(len(X)) % 3) % 4
    KNeighborsClassifier().fit(X[:5000], y[:5000]).predict_proba(X[:99])
    tracemalloc.start()
    found = KNeighborsClassifier().fit(X, y).predict_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6
    assert_allclose(found[0], np.bincount(y[X[:, 0] == X[0, 0]].astype(int), minlength=4) / (X == X[0]).sum())


def test_a_long_tie_among_distinct_rows():
    found = KNeighborsRegressor(3).fit(np.eye(500), np.arange(500)).predict(np.zeros((2, 500)))
    assert_allclose(found, 249.5)


def test_voters_are_named_by_their_own_row_numbers():
    model = KNeighborsRegressor(2).fit([[0], [1], [2], [4]], [0, 0, 0, 0], [0, 1, 3, 1])
    ((rows, distances, shares),) = model.voters([[0]])
    assert (rows.tolist(), distances.tolist(), shares.tolist()) == ([1, 2], [1, 2], [0.5, 0.5])


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"pseudo_count": 1, "beta": 1}, None, "not both"),
        ({"n_neighbors": 2}, [0.5, 0.5], "Weights are counts"),
        ({}, [1, -1], "negative"),
        ({"n_neighbors": 1, "weights": lambda d: -1 - d}, None, "negative"),
    ],
)
def test_bad_settings(options, weights, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(**options).fit([[0], [1]], [0, 1], weights).predict([[0]])


@pytest.mark.parametrize(("width", "alpha"), [(2, 0.3), (30, 0.3), (2, 0), (30, 0)])
def test_local_linear_is_ridge_on_the_weighted_neighbours(width, alpha):
    rng = np.random.default_rng(0)
    X, y, Q = rng.random((80, width)), rng.random(80), rng.random((5, width))
    found = LocalLinearRegressor(12, alpha=alpha).fit(X, y).predict(Q)
    for query, d, value in zip(Q, naive.euclidean(Q, X), found, strict=True):
        w = naive.vote_weights(d, 12, "tricube")
        slopes, level = naive.ridge(X, y, alpha, 12 * w / w.sum())
        assert value == pytest.approx(level + query @ slopes)


@given(st.integers(0, 10**6), st.sampled_from([1, 3, 20, 70]), st.sampled_from([1e-12, 1e-5, 1, 1e4]), st.booleans())
def test_every_local_solver_matches_naive_ridge(seed, width, alpha, is_far):
    rng = np.random.default_rng(seed)
    X, Y, counts = rng.integers(9, size=(60, width)) / 8, rng.random((60, 2)), rng.integers(1, 3, 60)
    Q, k, offset = rng.integers(17, size=(3, width)) / 16, int(rng.integers(8, 50)), 2**30 if is_far else 0
    found = LocalLinearRegressor(k, alpha=alpha, weights="gaussian").fit(X + offset, Y, counts).predict(Q + offset)
    for query, d, values in zip(Q, naive.euclidean(Q, X), found, strict=True):
        w = naive.vote_weights(d, k, "gaussian", None, counts)
        slopes, level = naive.ridge(X, Y, alpha, k * w / w.sum())
        assert_allclose(values, level + query @ slopes, atol=1e-8 if alpha > 1e-9 else 1e-3)


def tied_rows(width):
    """Training rows and queries with ties of many lengths, and one far row that makes some fits ill-conditioned."""
    rng = np.random.default_rng(0)
    rows = rng.integers(3, size=(900, width)).astype(np.float32)
    rows[::50] += rng.random((18, width)).astype(np.float32)
    rows[-1] = 1e6
    return rows[:-300], rows[-300:], rng.integers(40, size=600)


@pytest.mark.parametrize(
    ("model", "width"),
    [
        (KNeighborsClassifier(7, weights="tricube", beta=3), 6),
        (KNeighborsClassifier(7, weights="distance", pseudo_count=0.3), 6),
        (KNeighborsRegressor(7, weights="sharp"), 6),
        (LocalLinearRegressor(12, alpha=0.3), 6),
        (LocalLinearRegressor(12, alpha=3e-7), 6),
        (LocalLinearRegressor(12, alpha=0), 6),
        (LocalLinearRegressor(12, alpha=0.3), 80),
    ],
)
def test_a_row_has_the_same_digits_alone_and_on_any_number_of_threads(model, width):
    X, Q, y = tied_rows(width)
    predict = getattr(model.set_params(metric="manhattan", n_jobs=1).fit(X, y), "predict_proba", model.predict)
    alone = np.concatenate([predict(query[None]) for query in Q])
    for n_jobs in (1, 3):
        model.set_params(n_jobs=n_jobs)
        assert_array_equal(predict(np.tile(Q, (15, 1))), np.concatenate([alone] * 15))


@pytest.mark.parametrize("width", [6, 80])
def test_one_search_serves_a_vote_and_a_local_fit(width):
    X, Q, y = tied_rows(width)
    for vote_k, local_k in [(5, 40), (60, 12)]:
        vote = KNeighborsClassifier(vote_k, weights="tricube", beta=2).fit(X, y)
        local = LocalLinearRegressor(local_k).fit(X, y)
        for queries in (Q, Q[:1], None):
            found = shared_search([vote, local], queries)
            assert_array_equal(vote.predict_proba(found), vote.predict_proba(queries))
            assert_array_equal(local.predict(found), local.predict(queries))
    for other in (KNeighborsRegressor(61).fit(X, y), KNeighborsRegressor().fit(X[1:], y[1:])):
        with pytest.raises(ValueError, match="among other rows, or for a smaller k"):
            other.predict(found)
