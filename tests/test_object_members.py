"""The members for series, strings, graphs, vectors and text, and what they are built from."""

import json
from collections import Counter
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import nearfit
from nearfit import AutoClassifier, AutoRegressor, SeriesEncoder, TextEncoder
from nearfit.encoding.patterns import Vocabulary, character_runs, placed_letters
from nearfit.kernel_ridge import cells
from nearfit.kernel_ridge.lattice import UNIT, LatticeCentres, on_lattice
from nearfit.linear.conjugate import rough_ridge
from nearfit.linear.design import dense

import naive
from support import public_data

SEEDS = st.integers(0, 10**6)


def naive_shares(encoder, series):
    """The least and greatest share that each feature may have, since an output at a threshold may round either way."""
    own = encoder._convolutions
    values = (series - encoder._centres) / encoder._spreads
    thresholds, bounds = iter(own.thresholds), []
    for scale, dilation in enumerate(own.dilations.tolist()):
        seen = np.diff(values, axis=0) if own.of_steps[scale] else values
        seen = seen if len(seen) else np.zeros_like(values)
        for shape, taps in enumerate(combinations(range(9), 3)):
            weights = np.zeros(8 * dilation + 1)
            weights[::dilation] = [2 if tap in taps else -1 for tap in range(9)]
            signal = seen[:, own.uses[scale, shape]].sum(axis=1)
            if (scale + shape) % 2 == 0 or len(signal) < len(weights):
                signal = np.pad(signal, 4 * dilation)
            outputs = np.correlate(signal, weights, "valid")
            for _ in range(own.counts[scale, shape]):
                threshold = next(thresholds)
                bounds.append([(outputs > threshold + margin).mean() for margin in (1e-3, -1e-3)])
    return np.transpose(bounds)


@given(SEEDS, st.sampled_from([1, 3]), st.sampled_from([1, 50, 400]))
def test_convolutions_match_the_naive_ones(seed, n_channels, n_features):
    rng = np.random.default_rng(seed)
    series = [rng.normal(size=(length, n_channels)).cumsum(axis=0) for length in rng.choice([1, 2, 7, 16, 33, 90], 5)]
    encoder = SeriesEncoder(n_features, random_state=seed).fit(series[1:])
    features = encoder.transform(series)
    assert features.shape == (5, n_features)
    least, greatest = naive_shares(encoder, series[0])
    assert (least - 1e-6 <= features[0]).all()
    assert (features[0] <= greatest + 1e-6).all()
    assert_array_equal(encoder.transform(series[3:4]), features[3:4])


def test_the_encoder_ignores_units_and_refuses_what_is_not_its_series():
    X = np.random.default_rng(0).normal(size=(6, 40, 2))
    encoder = SeriesEncoder(200).fit(X)
    assert_array_equal(SeriesEncoder(200).fit_transform(X * [2.0**600, 2.0**-600]), encoder.transform(X))
    assert np.isfinite(encoder.transform(X * 1e300)).all()
    assert encoder.set_output(transform="polars").transform(X).columns[0] == "seriesencoder0"
    for rows, message in [
        (X[..., 0], "1 channels"),
        ([X[0], X[0, :, 0]], "1 to 2"),
        ([[]], "shape"),
        (X * np.nan, "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            encoder.transform(rows)


@given(st.lists(st.text("ab \0é😀", max_size=7), min_size=1, max_size=5), st.booleans())
def test_patterns_in_strings_are_counted_exactly(strings, by_place):
    def counted(string):
        marked = ["end", *string, "end"]
        sizes = range(1, 4 if by_place else 5)
        return Counter((by_place * at, *marked[at : at + n]) for n in sizes for at in range(len(marked) - n + 1))

    patterns = (placed_letters if by_place else character_runs)(np.array(strings, object))
    counts = Vocabulary.learn(patterns).counts(patterns)
    naive_counts = list(map(counted, strings))
    assert_array_equal(
        (counts @ counts.T).toarray(), [[sum(a[key] * b[key] for key in a) for a in naive_counts] for b in naive_counts]
    )


@given(SEEDS)
def test_conjugate_gradients_find_the_ridge(seed):
    rng = np.random.default_rng(seed)
    X = sparse.random_array((40, 70), density=0.1, rng=rng, format="csr")
    Y, weights = np.column_stack([rng.normal(size=40), np.ones(40)]), rng.random(40) + 0.2
    coefficients, intercepts = rough_ridge(X, Y, weights, [3, 0.3])
    for alpha, fitted in zip([3, 0.3], np.hsplit(X @ coefficients + intercepts, 2), strict=True):
        expected, level = naive.ridge(X.toarray(), Y, alpha, weights, True)
        assert_allclose(fitted, X @ expected + level, atol=0.03)


@given(SEEDS, st.sampled_from([np.asarray, sparse.csr_array]))
def test_lattice_distances_are_those_of_the_rounded_rows_in_any_batch(seed, form):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 200)) * (rng.random((30, 200)) < 0.3) * rng.choice([0, 0.1, 1e6], (30, 1))
    points = on_lattice(form(X))
    centres = LatticeCentres(points)
    assert_allclose(centres.squared_distances(points), cdist(*[dense(points) / UNIT] * 2, "sqeuclidean"), rtol=1e-6)
    assert_array_equal(centres(points[7:8]), centres(points)[7:8])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_kernel_on_vectors_in_cells(form, monkeypatch, folder):
    monkeypatch.setattr(cells, "_MOST_EXACT_ROWS", 100)
    monkeypatch.setattr(cells, "_MOST_CELL_ROWS", 150)
    rng = np.random.default_rng(0)
    corners = rng.integers(2, size=(700, 2))
    X = form(np.repeat(2.0 * corners - 1, 110, axis=1) + rng.normal(size=(700, 220)))
    y = corners[:, 0] ^ corners[:, 1]
    model = AutoClassifier(members=["kernel"]).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.95
    nearfit.save(model, "m")
    assert_array_equal(nearfit.load("m").predict_proba(X[600:601]), model.predict_proba(X[600:])[:1])
    assert set(model.explain(X[:1]).neighbors["row"][:1]) == {0}


@pytest.mark.parametrize(("name", "most"), [("GunPoint", 0.015), ("Coffee", 0)])
def test_series_on_their_standard_splits(name, most):
    data = np.load(public_data(f"series/{name}.npz"))
    model = AutoClassifier(metric="dtw").fit(data["X_train"], data["y_train"])
    assert 1 - model.score(data["X_test"], data["y_test"]) <= most
    assert model.explain(data["X_train"], row=4).neighbors["row"][0] == 4
    plain = AutoClassifier(model="knn", metric="dtw").fit(data["X_train"], data["y_train"])
    assert list(plain.blend_) == ["kNN"]


@pytest.mark.parametrize(
    ("options", "distance"),
    [({}, "dtw, window 0.1"), ({"metric_params": {"window": 1}}, "dtw, window 1"), ({"model": "knn"}, "dtw")],
)
def test_only_the_blend_narrows_the_window(options, distance):
    series = list(np.random.default_rng(0).normal(size=(20, 12)))
    assert AutoClassifier(metric="dtw", **options).fit(series, [0, 1] * 10).choices_["distance"] == distance


def test_letters_at_positions_and_runs_anywhere():
    rng = np.random.default_rng(0)
    strings = ["".join(row) for row in rng.choice(list("ACGT"), (500, 30))]
    for y, label in [([s[9] == "A" for s in strings], "positions"), (["GAT" in s for s in strings], "character runs")]:
        model = AutoClassifier(metric="levenshtein").fit(strings[:400], y[:400])
        assert max(model.blend_, key=model.blend_.get) == f"ridge on {label}"
        assert model.score(strings[400:], y[400:]) > 0.8


def test_a_target_that_adds_up_over_a_graph():
    graphs = [json.loads(line) for line in public_data("objects/mutag.jsonl").read_text("utf-8").splitlines()]
    model = AutoRegressor(metric="wl").fit(graphs, [len(graph["edges"]) for graph in graphs])
    assert model.estimate_.mean < model.estimate_.scores["knn"]["mse"].mean / 4


@pytest.mark.parametrize("kind", [AutoClassifier, AutoRegressor])
@pytest.mark.parametrize(
    ("metric", "rows", "query"),
    [
        ("dtw", [[row % 2] for row in range(12)], [[1.0] * 50]),
        ("dtw", [[7.0] * (3 + row) for row in range(12)], [[0]]),
        ("levenshtein", [""] * 12, ["new"]),
        ("levenshtein", ["", "a"] * 6, [""]),
        ("wl", [{"nodes": ["C"], "edges": []}] * 12, [{"nodes": [], "edges": []}]),
        ("wl", [{"nodes": [], "edges": []}] * 12, [{"nodes": ["N"], "edges": []}]),
        ("cosine", np.zeros((12, 3)), np.ones((1, 3))),
    ],
)
def test_degenerate_rows_give_a_model(metric, rows, query, kind):
    model = kind(metric=metric).fit(rows, np.arange(12) % 2, groups=np.arange(12))
    assert -1 <= model.predict(query)[0] <= 2


def test_long_text_has_few_terms_and_keeps_stems_and_unspaced_scripts():
    rng = np.random.default_rng(0)
    words = ["".join(row) for row in rng.choice(list("abcdefgh"), (900, 8))]
    notes = [" ".join(rng.choice(words, 100)) + ending for ending in [" refunding 我的银行卡丢了", " delivery"] * 10]
    encoder = TextEncoder().fit(notes)
    features = encoder.transform(notes)
    assert np.diff(features.indptr).max() < 4 * 100
    for query in ("Refunded", "银行卡"):
        assert ((features @ encoder.transform([query]).T).toarray()[:, 0] > 0).tolist() == [True, False] * 10
    model = AutoClassifier().fit(pl.DataFrame({"note": notes}), [0, 1] * 10)
    assert {"knn", "linear", "kernel"} <= model.estimate_.scores.keys()


def test_like_rows_are_found_by_the_text_if_that_is_the_reason():
    rng = np.random.default_rng(0)
    topics, amounts = rng.integers(2, size=200), rng.random(200)
    notes = [f"{['lost my card', 'late parcel again'][topic]} ref {rng.integers(10**6)}" for topic in topics]
    table = pl.DataFrame({"note": notes, "amount": amounts})
    y = 3.0 * topics + 4 * (amounts > 0.9)
    told = AutoRegressor().fit(table, y).explain(table, row=int(np.abs(amounts - 0.5).argmin()))
    assert next(iter(told.contributions)) == "note"
    assert len(set(topics[told.neighbors["row"].to_numpy()])) == 1


def test_graphs_need_a_metric():
    networkx = pytest.importorskip("networkx")
    with pytest.raises(ValueError, match="need a metric"):
        AutoClassifier().fit([networkx.cycle_graph(size) for size in range(3, 23)], [0, 1] * 10)
