"""One contract for every vector index: the rows that computing every distance would give."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numba.core.cgutils import alloca_once_value, for_range
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import VALID_METRICS
from sklearn.neighbors import NearestNeighbors as Peer

from nearfit import NearestNeighbors
from nearfit.runtime.llvm import I8, I32, I64, Vector, fetch, shuffle
from nearfit.runtime.threads import using_threads
from nearfit.search.dense import points, processor, tiles
from nearfit.search.dense.index import DenseIndex
from nearfit.search.dense.processor import available_screens
from nearfit.search.dense.screen import Costs
from nearfit.search.dense.skipping import probe
from nearfit.search.distinct import DistinctIndex
from nearfit.search.metrics import Metric
from nearfit.search.registry import DEFINITIONS, METRICS
from nearfit.search.sparse import SparseIndex

import naive
from hard_inputs import HARD, hard_rows

KINDS = {
    "euclidean": (points.EUCLIDEAN, 2),
    "cosine": (points.COSINE, 2),
    "manhattan": (points.MANHATTAN, 1),
    "chebyshev": (points.CHEBYSHEV, np.inf),
    "minkowski": (points.MINKOWSKI, 2.5),
    "hamming": (points.HAMMING, 2),
}
TORCH_ROUTES = {"torch": "cpu", "torch on a gpu": "cuda"}
# Cells need an instruction set that stores codes.
CELL_ROUTES = ["cells"] * (len(available_screens()) > 1)
ROUTES = [
    *((metric, route) for metric in ("euclidean", "cosine") for route in CELL_ROUTES),
    *((metric, screen) for metric in ("euclidean", "cosine") for screen in (*available_screens(), *TORCH_ROUTES)),
    *((metric, "screen") for metric in list(KINDS)[2:]),
    *((metric, "tree") for metric in list(KINDS)[:-1]),
    *((metric, "sparse") for metric in KINDS),
    ("euclidean", "distinct"),
]


def build(X, metric, route, monkeypatch):
    if route == "sparse":
        return SparseIndex(sparse.csr_array(X.astype(np.float64)), *KINDS[metric])
    if route == "distinct":
        return DistinctIndex(DenseIndex(X, *KINDS[metric]), lambda rows: DenseIndex(rows, *KINDS[metric]))
    if route in TORCH_ROUTES:
        torch = pytest.importorskip("torch")
        if TORCH_ROUTES[route] == "cuda" and not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")
        return DenseIndex(X, *KINDS[metric], device=torch.device(TORCH_ROUTES[route]))
    if route in available_screens():
        monkeypatch.setenv("NEARFIT_SCREEN", route)
        index = DenseIndex(X, *KINDS[metric])
        assert index.route(X[:1], 1) == route
        return index
    monkeypatch.setattr(probe, "_ROWS_PER_CELL", 8)
    return DenseIndex(X, *KINDS[metric], method=route)


@pytest.mark.parametrize("width", [16, 31, 32, 33, 64, 100, 1000])
@pytest.mark.parametrize("screen", available_screens())
def test_the_largest_products_do_not_overflow(screen, width, monkeypatch):
    """Every code is at its peak, and each query is parallel to its nearest row and opposite to another."""
    rng = np.random.default_rng(0)
    signs = np.vstack([np.ones(width), rng.choice([-1.0, 1.0], (149, width))])
    X = np.vstack([signs, -signs, np.zeros((200, width))])
    found = build(X, "euclidean", screen, monkeypatch).query(1.25 * X[:300], 3)
    assert_array_equal(found.rows, naive.nearest(cdist(1.25 * X[:300], X), 3)[1])


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("metric", KINDS)
def test_direct_scan_matches_the_naive_reference(metric, name):
    X = hard_rows(name, 130)
    found = DenseIndex(X[10:], *KINDS[metric], method="direct").query(X[:10], 7)
    matrix = naive.distances(X[:10], X[10:], metric, KINDS[metric][1])
    expected, rows = naive.nearest(matrix, 7)
    tolerance = {"rtol": 1e-10, "atol": 2e-22 * (metric == "cosine")}
    assert_allclose(found.distances, expected, **tolerance)
    assert_allclose(np.take_along_axis(matrix, found.rows, 1), expected, **tolerance)
    if metric not in ("cosine", "minkowski"):
        assert_array_equal(found.rows, rows)


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize(("metric", "route"), ROUTES)
def test_every_route_equals_the_direct_scan(metric, route, name, monkeypatch):
    for width, k in ((21, 1), (3, 10), (70, 150)):
        rows = hard_rows(name, width=width)
        X, Q = rows[40:], rows[:45]
        expected = DenseIndex(X, *KINDS[metric], method="direct").query(Q, k)
        found = build(X, metric, route, monkeypatch).query(Q, k)
        if route == "sparse":  # Skipping zeros changes the order of a sum.
            assert_allclose(found.distances, expected.distances, rtol=1e-10)
        else:
            assert_array_equal(found.distances, expected.distances)
        if route != "sparse" or metric != "minkowski":
            assert_array_equal(found.rows, expected.rows)


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize(("metric", "route"), [*ROUTES, *((metric, "direct") for metric in KINDS)])
def test_every_route_finds_the_rows_within_a_radius(metric, route, name, monkeypatch):
    """Each radius is one row's own distance, so the edge is tested too."""
    rows = hard_rows(name, 700, width=5 if route == "tree" else 21)
    X, Q = rows[40:], rows[:45]
    index = build(X, metric, route, monkeypatch)
    everything = (index if route == "sparse" else DenseIndex(X, *KINDS[metric], method="direct")).query(Q, len(X))
    radii = everything.distances[np.arange(45), np.arange(45) ** 2 % 600]
    is_inside = everything.distances <= radii[:, None]
    found = index.within(Q, radii)
    assert_array_equal(np.diff(found.starts), is_inside.sum(axis=1))
    assert_array_equal(found.rows, everything.rows[is_inside])
    assert_array_equal(found.distances, everything.distances[is_inside])


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_tree_s_own_kernel_for_the_nearest_row(metric, name, monkeypatch):
    monkeypatch.setattr("nearfit.search.dense.walk._FEWEST_FOR_OWN_KERNEL", 1)
    for width in (2, 7):
        rows = hard_rows(name, width=width)
        found, expected = (DenseIndex(rows[300:], *KINDS[metric], method=m).query(rows, 1) for m in ("tree", "direct"))
        assert_array_equal(found, expected)


@given(data=st.data())
def test_any_small_input_agrees(data):
    width, n = data.draw(st.integers(1, 19)), data.draw(st.integers(1, 70))
    cells = st.one_of(st.integers(-2, 2).map(float), st.floats(-1e30, 1e30).filter(lambda v: not 0 < abs(v) < 1e-100))
    X, Q = (data.draw(arrays.arrays(np.float64, (rows, width), elements=cells)) for rows in (n, 9))
    k = data.draw(st.integers(1, n))
    for metric, route in ROUTES:
        expected = DenseIndex(X, *KINDS[metric], method="direct").query(Q, k)
        with pytest.MonkeyPatch.context() as monkeypatch:
            found = build(X, metric, route, monkeypatch).query(Q, k)
        assert_allclose(found.distances, expected.distances, rtol=1e-10 * (route == "sparse"), err_msg=metric + route)
        if route != "sparse":
            assert_array_equal(found.rows, expected.rows, metric + route)


@pytest.mark.parametrize(("width", "n_queries"), [(2, 3000), (6, 3000), (40, 700), (40, 9), (40, 1)])
def test_large_searches_at_any_thread_count(width, n_queries):
    rng = np.random.default_rng(1)
    X, Q = rng.random((150_000, width), np.float32), rng.random((n_queries, width), np.float32)
    expected = naive.nearest(naive.euclidean(Q[-5:], X), 12)
    for n_jobs in (1, 3):
        distances, rows = NearestNeighbors(12, n_jobs=n_jobs).fit(X).kneighbors(Q)
        assert_array_equal(rows[-5:], expected[1])
        assert_array_equal(distances[-5:], expected[0])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_clusters_too_tight_for_float32(metric):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40_300, 64)) + 1e9 * rng.normal(size=(3, 64))[rng.choice(3, 40_300, p=[0.5, 0.49, 0.01])]
    found, expected = (
        DenseIndex(rows[300:], *KINDS[metric], method=m).query(rows[:300], 3) for m in ("screen", "direct")
    )
    assert_array_equal(found, expected)


@pytest.mark.parametrize("method", ["direct", "tree", "screen"])
def test_one_row_at_a_time_equals_a_batch(method):
    """Scratch memory is kept between calls, so k changes and several threads call at once."""
    rng = np.random.default_rng(0)
    X, Q = rng.integers(5, size=(3000, 20)).astype(np.float32), rng.integers(5, size=(60, 20))
    expected = naive.nearest(cdist(Q, X, "cityblock"), 100)
    index, ks = DenseIndex(X, *KINDS["manhattan"], method=method), rng.choice([3, 100], len(Q))
    with ThreadPoolExecutor(3) as threads:
        answers = threads.map(lambda row: index.query(Q[row : row + 1], ks[row]), range(len(Q)))
    for row, found in enumerate(answers):
        assert_array_equal(found, [part[row : row + 1, : ks[row]] for part in expected])


def signed_product(builder, strip):
    """Signed bytes times signed bytes, in portable instructions."""
    wide = Vector(I32, 64)
    sums = {place: alloca_once_value(builder, tiles.INTEGERS(None)) for place in np.ndindex(tiles.STRIP, 2)}
    with for_range(builder, builder.udiv(strip.stride, I64(4))) as step:
        for (query, half), cell in sums.items():
            rows = fetch(builder, strip.panels, tiles.panel_offset(builder, strip, half, step.index), Vector(I8, 64))
            codes = tiles.query_codes(builder, strip, query, step.index, 16)
            terms = builder.mul(builder.sext(rows, wide), builder.sext(codes, wide))
            for byte in range(4):
                builder.store(builder.add(builder.load(cell), shuffle(builder, terms, terms, range(byte, 64, 4))), cell)
    yield {place: builder.sitofp(builder.load(cell), tiles.FLOATS) for place, cell in sums.items()}


def test_a_new_instruction_set_is_one_descriptor(monkeypatch):
    packing = tiles.Packing(query_levels=127, query_offset=0, width_unit=4)
    signed = tiles.InstructionSet("signed", lambda: True, packing, signed_product, Costs(per_cell=0.01))
    monkeypatch.setattr(processor, "_available", lambda: {"signed": signed})
    X = hard_rows("plain", width=37)
    index = DenseIndex(X[45:], points.EUCLIDEAN, method="screen")
    assert index.route(X, 5) == "signed"
    assert_array_equal(index.query(X[:45], 5), naive.nearest(naive.euclidean(X[:45], X[45:]), 5))


def test_the_route_follows_the_difficulty_and_not_the_width():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(200_000, 16))
    flat = noise[:, :2] @ rng.normal(size=(2, 16))
    assert DenseIndex(flat, points.EUCLIDEAN).route(flat, 10) == "tree"
    assert DenseIndex(noise, points.EUCLIDEAN).route(noise, 10) in (*available_screens(), "cells")
    assert DenseIndex(noise[:50], points.EUCLIDEAN).route(noise[:5], 10) == "direct"


def test_the_torch_screen_ignores_the_user_s_autocast(monkeypatch):
    X = hard_rows("plain", width=300) + 30 * hard_rows("ties", width=1)
    index = build(X[9:], "euclidean", "torch", monkeypatch)
    with pytest.importorskip("torch").autocast("cpu"), using_threads(1):
        assert_array_equal(index.query(X[:9], 5).rows, naive.nearest(cdist(X[:9], X[9:]), 5)[1])


def test_a_gpu_is_given_its_number_in_the_caller_s_thread(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 2)
    assert [Metric.parse("euclidean", device=name).device.index for name in ("cuda", "cuda:0")] == [2, 0]


def test_the_power_approximation_stays_within_its_margin():
    from numba import njit

    from nearfit.runtime.lanes import load, store
    from nearfit.search.dense.gaps import POWER_ERROR, power

    @njit
    def powers(values, exponent):
        out = np.empty_like(values)
        for at in range(0, len(values), 16):
            store(out, at, power(load(values, at), exponent))
        return out

    for p in (1.01, 1.5, 3, 20):
        values = np.geomspace(2 ** (-99 / p), 2 ** (99 / p), 1 << 18).astype(np.float32)
        there = np.abs(powers(values, p).astype(float) ** (1 / p) / values - 1).max()
        back = np.abs(powers((values.astype(float) ** p).astype(np.float32), 1 / p) / values - 1).max()
        assert there + back < POWER_ERROR / 2


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u1", "u2", "u8", "?", ">f8"])
@pytest.mark.parametrize("layout", ["plain", "read-only", "fortran", "strided", "reversed"])
def test_any_type_and_layout(dtype, layout):
    X = np.random.default_rng(2).normal(size=(2400, 38)) * 30
    X = (
        X > 0 if dtype == "?" else np.abs(X) if "u" in dtype else X / 1e6 if layout == "plain" and dtype == "f2" else X
    ).astype(dtype)
    X = {"fortran": np.asfortranarray(X), "strided": X[::2, ::2], "reversed": X[::-1]}.get(layout, X)
    X.flags.writeable = layout != "read-only"
    distances, rows = NearestNeighbors(4).fit(X).kneighbors(X[:300])
    expected = naive.nearest(naive.euclidean(X[:20], X), 4)
    assert_array_equal(rows[:20], expected[1])
    assert_array_equal(distances[:20], expected[0])


def test_a_large_offset_hides_nothing():
    X, query = np.zeros((30, 16)), np.zeros((1, 16))
    X[:, 0], query[0, 0] = 1.7e9 + np.arange(30, 0, -1), 1.7e9
    distances, rows = NearestNeighbors(1).fit(X).kneighbors(query)
    assert (distances.item(), rows.item()) == (1, 29)


def test_own_rows_are_left_out_by_number():
    X = np.array([[0.0], [0.0], [0.0], [5.0]])
    assert NearestNeighbors(1).fit(X).kneighbors(return_distance=False).ravel().tolist() == [1, 0, 0, 0]


def test_mostly_duplicate_rows_come_in_row_order():
    rng = np.random.default_rng(0)
    X = np.where(
        rng.random((30_000, 1)) < 0.9,
        rng.integers(3, size=(30_000, 4)) * rng.choice([-1.0, 1], (30_000, 4)),
        rng.integers(40, size=(30_000, 4)),
    )
    model = NearestNeighbors(25).fit(X)
    assert model._index.route(X, 25).startswith("distinct")
    assert_array_equal(model.kneighbors(X[:200])[1], naive.nearest(naive.euclidean(X[:200], X), 25)[1])


@pytest.mark.parametrize(
    "metric", sorted({*VALID_METRICS["brute"], *VALID_METRICS["ball_tree"]} - {"pyfunc", "precomputed"})
)
@pytest.mark.filterwarnings("ignore:Data was converted")
def test_every_metric_name_of_scikit_learn(metric):
    rng = np.random.default_rng(3)
    X = rng.random((80, 2 if metric == "haversine" else 9))
    X = X * (rng.random(X.shape) < 0.7) if X.shape[1] > 2 else X
    params = {"seuclidean": {"V": X.var(axis=0, ddof=1)}, "mahalanobis": {"VI": np.linalg.inv(np.cov(X.T))}}.get(metric)
    expected = Peer(n_neighbors=6, metric=metric, metric_params=params).fit(X).kneighbors(X[:9] * 1.01)[0]
    for given_params in (params, None):  # Both are learned from the rows by default.
        found = NearestNeighbors(6, metric=metric, metric_params=given_params).fit(X).kneighbors(X[:9] * 1.01)[0]
        assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("p", [0.5, 1, 3, 60])
def test_weighted_minkowski(p):
    X, w = np.random.default_rng(0).random((900, 5)), [1, 0, 2, 0.5, 3]
    found = NearestNeighbors(3, p=p, metric_params={"w": w}).fit(X).kneighbors(X[:400] + 0.01)
    assert_allclose(found[0], naive.nearest(cdist(X[:400] + 0.01, X, "minkowski", p=p, w=w), 3)[0])


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan"])
def test_sparse_rows_too_wide_to_make_dense(metric):
    X = sparse.random_array((40_000, 3000), density=0.002, rng=0, format="csr")
    expected = naive.nearest(pairwise_distances(X[:20], X, metric=metric), 5)[0]
    wide = sparse.csr_array((X.data, X.indices * 5000, X.indptr), (40_000, 15_000_000))
    with using_threads(2):
        assert_allclose(NearestNeighbors(metric=metric).fit(wide).kneighbors(wide[:20])[0], expected, atol=1e-7)


def test_graphs_and_radius_match_scikit_learn():
    X = np.random.default_rng(0).random((300, 3))
    ours, theirs = NearestNeighbors(radius=0.5).fit(X), Peer(radius=0.5).fit(X)
    for method in ("kneighbors_graph", "radius_neighbors_graph"):
        for queries in (None, X[:7] + 0.1):
            found, expected = (getattr(model, method)(queries, mode="distance") for model in (ours, theirs))
            assert_allclose(found.toarray(), expected.toarray())


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rows_that_share_no_column_are_infinitely_far(dtype):
    X, query = np.array([[1, np.nan], [4, 8]], dtype), np.array([[np.nan, 7]], dtype)
    model = NearestNeighbors(2, metric="nan_euclidean").fit(X)
    distances, rows = model.kneighbors(query)
    assert_allclose(distances, [[np.sqrt(2), np.inf]])
    assert_array_equal(rows, Peer(n_neighbors=2, metric="nan_euclidean").fit(X).kneighbors(query)[1])
    for radius in (2, np.finfo(float).max, np.inf):
        assert model.radius_neighbors(query, radius)[1][0].tolist() == [1]


@given(st.integers(0, 10**6), st.sampled_from(["euclidean", "manhattan"]))
def test_within_finds_every_row_up_to_each_radius(seed, metric):
    rng = np.random.default_rng(seed)
    X, radii = rng.integers(6, size=(rng.integers(4, 400), 2)), rng.integers(8, size=4)
    found = Metric.parse(metric).index(X).within(X[:4], radii, own=np.arange(4))
    distances, rows = found.split(found.distances), found.split(found.rows)
    for query, line in enumerate(naive.distances(X[:4], X, metric)):
        expected = [row for row in np.argsort(line, kind="stable") if line[row] <= radii[query] and row != query]
        assert_array_equal(rows[query], expected)
        assert_array_equal(distances[query], line[expected])


WORDS = ["".join(word) for word in np.random.default_rng(0).choice(["a", "b", "c", ""], (200, 6))]
PLACES = np.random.default_rng(0).integers(-3, 4, (200, 2)) / 2


@pytest.mark.parametrize(
    ("metric", "X"),
    [
        *((metric, PLACES) for metric in ("sqeuclidean", "haversine", "seuclidean", "canberra")),
        *((metric, WORDS) for metric in ("levenshtein", "damerau", "jaro_winkler")),
        ("dtw", list(1000 * np.random.default_rng(0).normal(size=(200, 9)))),
        ("wl", [{"nodes": [*word, "z"], "edges": [[0, len(word)]]} for word in WORDS]),
        ("precomputed", cdist(PLACES, PLACES)),
    ],
)
@pytest.mark.parametrize("place", [0, 30, 198])
def test_every_kind_of_index_searches_within_a_radius(metric, X, place, monkeypatch):
    monkeypatch.setattr("nearfit.search.answers._USUAL_PAIRS", 1000)  # so that some batches overflow
    model = NearestNeighbors(199, metric=metric).fit(X)
    distances, rows = model.kneighbors()
    is_inside = distances <= distances[:, [place]]
    found = model.radius_neighbors(radius=distances[:, place], sort_results=True)
    assert_array_equal(np.concatenate(found[0]), distances[is_inside])
    assert_array_equal(np.concatenate(found[1]), rows[is_inside])
    by_row = model.radius_neighbors(radius=distances[:, place])
    for query in range(0, 200, 9):
        order = np.argsort(found[1][query])
        assert_array_equal([own[query] for own in by_row], [own[query][order] for own in found])


def test_no_two_metrics_share_a_name():
    assert len(METRICS) == sum(1 + len(definition.aliases) for definition in DEFINITIONS)


@pytest.mark.parametrize(
    ("X", "queries", "options", "message"),
    [
        ([[0, np.nan]], None, {}, "NaN in row 0, column 1"),
        (np.r_[np.ones((5, 40)), np.full((1, 40), np.inf)], None, {}, "infinity in row 5"),
        ([[0, 1]], [[np.nan, 1]], {}, "NaN"),
        (np.empty((0, 2)), None, {}, "0 sample"),
        ([[0, 1]], [[0, 1, 2]], {}, "3 features"),
        ([[0, 1]], [[0, 1]], {"n_neighbors": 2}, "n_neighbors = 2, n_samples_fit = 1"),
        ([[0, 1]], None, {"metric": "cosin"}, "Did you mean 'cosine'"),
        ([[1e308]], [[-1e308]], {}, "range of float64"),
        ([[0, 1]], None, {"metric": "precomputed"}, "square"),
        ([[0, -1], [1, 0]], None, {"metric": "precomputed"}, "Negative"),
    ],
)
def test_bad_input_gets_a_clear_error(X, queries, options, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(**{"n_neighbors": 1, **options}).fit(X).kneighbors(queries)
