"""The prefix and the cells: their bounds never exceed a true distance, and the probe uses them where they help."""

import tracemalloc

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from nearfit import KNeighborsRegressorCV
from nearfit.runtime.threads import using_threads
from nearfit.search.dense import points
from nearfit.search.dense.index import DenseIndex
from nearfit.search.dense.processor import INSTRUCTION_SETS, available_screens
from nearfit.search.dense.skipping import probe
from nearfit.search.dense.skipping.cells import Census, Centres, Walls
from nearfit.search.dense.skipping.prefix import Prefix, ShortRows
from nearfit.search.dense.skipping.whole_codes import dot_product

from hard_inputs import HARD, hard_rows

pytestmark = pytest.mark.skipif(len(available_screens()) == 1, reason="cells need an instruction set that stores codes")
SEEDS = st.integers(0, 10**6)


def clustered(n_rows, width, seed=0):
    rng = np.random.default_rng(seed)
    latent = 3 * rng.normal(size=(30, 12))[rng.integers(30, size=n_rows)] + rng.normal(size=(n_rows, 12))
    return (latent @ rng.normal(size=(12, width)) + 0.2 * rng.normal(size=(n_rows, width))).astype(np.float32)


@pytest.fixture(autouse=True)
def two_threads():
    """The more threads would wait for a probe, the more work it takes to earn one."""
    with using_threads(2):
        yield


@pytest.fixture
def shortest_prefix(monkeypatch):
    monkeypatch.setattr(probe, "_prefix_costs", lambda *_: probe._PrefixCosts(per_column=1, per_whole_row=0))
    monkeypatch.setattr(probe, "_ROWS_PER_CELL", 8)


def assert_exact(X, Q, k, kind=points.EUCLIDEAN):
    index = DenseIndex(X, kind, method="cells")
    expected = DenseIndex(X, kind, method="direct").query(Q, k + 1)
    assert_array_equal(index.query(Q, k), [part[:, :k] for part in expected])
    assert (index._rows.layout.prefix is not None) == (X.shape[1] >= 96)
    radii = np.nextafter(expected.distances[:, k], 0) - (expected.distances[:, k] == 0)
    assert_array_equal(index.within(Q, radii).rows, expected.rows[expected.distances <= radii[:, None]])


@pytest.mark.usefixtures("shortest_prefix")
@pytest.mark.parametrize("kind", [points.EUCLIDEAN, points.COSINE])
@pytest.mark.parametrize("rank", [None, 1, 6, 31])
@pytest.mark.parametrize("name", HARD)
def test_a_prefix_loses_no_neighbour_on_hard_rows(name, rank, kind):
    rows = hard_rows(name, 900, width=101, rank=rank)
    assert_exact(rows[40:], rows[:45], 7, kind)


@pytest.mark.usefixtures("shortest_prefix")
@pytest.mark.parametrize("width", [10, 130])
@pytest.mark.parametrize("distance", [1e1, 1e4, 1e9, 1e17, 1e100])
def test_queries_far_from_the_training_rows(distance, width):
    X = clustered(1500, width)
    assert_exact(X, X[:40] + distance * np.random.default_rng(1).normal(size=(40, width)), 5)


@pytest.mark.usefixtures("shortest_prefix")
@pytest.mark.parametrize("width", [3, 96])
@pytest.mark.parametrize("k", [1, 6, 300])
def test_ties_across_cells_go_to_the_earlier_row(k, width):
    """A shuffled lattice, with queries on its points and halfway between them."""
    lattice = np.random.default_rng(0).permutation(np.argwhere(np.ones((12, 12, 12)))).astype(float)
    X = np.tile(lattice, width // 3)
    assert_exact(X, np.vstack([X[:60], X[:60] + 0.5]), k)


@given(SEEDS, st.sampled_from([1, 3, 40]), st.sampled_from([1e-18, 1.0, 1e12]), st.booleans())
def test_short_rows_are_never_farther_apart(seed, rank, size, is_orthonormal):
    """Pairs are so near, beside their lengths, that rounding alone would break the bound."""
    rng = np.random.default_rng(seed)
    span = rng.normal(size=(rank, 48))
    X = (size * (1 + 10.0 ** rng.integers(-8, 1, (30, 1)) * rng.normal(size=(30, rank))) @ span).astype(np.float32)
    squares = np.square(X).sum(axis=1)
    directions = np.linalg.qr(span.T)[0][:, :7] if is_orthonormal else rng.normal(size=(48, 7))
    values, errors = Prefix.of(directions, X, squares).shorten(X, squares)
    assert (cdist(values, values) - np.add.outer(errors, errors) <= cdist(X, X) + 1e-15).all()


@given(SEEDS, st.sampled_from([0, 1e3, 1e7]), st.sampled_from([1e-20, 1.0, 1e8]), st.sampled_from([1, 5]))
def test_no_cell_is_nearer_than_its_bound(seed, offset, size, width):
    rng = np.random.default_rng(seed)
    X, Q, means = ((size * (offset + rng.normal(size=(n, width)))).astype(np.float32) for n in (200, 50, 9))
    centres = Centres.of(np.vstack([means, means[:1]]))
    census = Census(centres)
    cell_of = census.add(ShortRows(X, np.zeros(len(X), np.float32)))
    bounds = Walls.of(centres, [census]).bounds(ShortRows(Q, np.zeros(len(Q), np.float32)))[:, cell_of]
    assert (bounds <= cdist(Q, X)).all()
    if (offset, size) == (0, 1):
        assert (bounds > 0.3 * cdist(Q, X)).mean() > 0.3


@pytest.mark.parametrize("width", [40, 200])
def test_the_probe_chooses_cells_for_clusters_and_not_for_noise(width):
    X = clustered(40_000, width)
    assert DenseIndex(X, points.EUCLIDEAN).route(X, 10) == "cells"
    assert DenseIndex(X, points.EUCLIDEAN).route(X[:20], 10) in available_screens()
    noise = np.random.default_rng(0).normal(size=X.shape)
    assert DenseIndex(noise, points.EUCLIDEAN).route(noise, 10) in available_screens()


def test_many_neighbours_in_few_columns_take_the_tree_without_probing_for_cells():
    X = np.random.default_rng(0).random((100_000, 3))
    index = DenseIndex(X, points.EUCLIDEAN)
    assert index.route(X[:20_000], 100) == "tree"
    assert index._planner.sketch is None


def test_single_queries_earn_cells_and_keep_their_answers():
    X, Q = np.split(clustered(41_500, 400), [40_000])
    index = DenseIndex(X, points.EUCLIDEAN)
    one_by_one = [index.query(query[None], 3).rows[0] for query in Q]
    assert index.route(Q[:1], 3) == "cells"
    assert_array_equal(one_by_one, DenseIndex(X, points.EUCLIDEAN, method="screen").query(Q, 3).rows)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_a_graph_by_cells_equals_the_screen_s(n_jobs):
    X = clustered(12_000, 100)
    with using_threads(n_jobs):
        found, expected = (DenseIndex(X, points.COSINE, method=m).query_others(15) for m in ("cells", "screen"))
    assert_array_equal(found, expected)


def test_choosing_k_searches_by_cells(monkeypatch):
    X, routes = clustered(20_000, 128), []
    visit_cells = DenseIndex._visit_cells
    monkeypatch.setattr(DenseIndex, "_visit_cells", lambda *given: routes.append(visit_cells(*given)))
    KNeighborsRegressorCV(n_jobs=2).fit(X, X[:, 0])
    assert routes


def test_cells_take_under_half_the_size_of_the_rows():
    X = clustered(30_000, 768)
    index = DenseIndex(X, points.EUCLIDEAN, method="cells")
    DenseIndex(X[:999], points.EUCLIDEAN, method="cells").query(X[:20], 3)  # Compiling takes memory too.
    tracemalloc.start()
    index.query(X[:20], 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize("name", available_screens())
def test_the_dot_product_of_whole_codes_is_exact(name):
    dot = dot_product(next(candidate for candidate in INSTRUCTION_SETS if candidate.name == name))
    multiply = numba.njit(lambda left, right: dot(np.int64(left.ctypes.data), np.int64(right.ctypes.data), len(left)))
    rng = np.random.default_rng(0)
    codes = np.array([np.full(320, 127), np.full(320, -127), np.zeros(320), *rng.integers(-127, 128, (3, 320))], "i1")
    assert_array_equal([[multiply(left, right) for right in codes] for left in codes], codes.astype(int) @ codes.T)
