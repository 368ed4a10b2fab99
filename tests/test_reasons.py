"""Contributions, importances and effects are true of the whole blend."""

from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import nearfit
from nearfit import AutoClassifier, AutoRegressor
from nearfit.runtime.text import rounded, text_table

from support import people

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(900, 6)), columns=list("abcdef"))
Y = (3 * X["a"] ** 2 + 2 * X["b"] + 0.5 * RNG.normal(size=900)).to_numpy()
QUERIES = pd.DataFrame(RNG.normal(size=(8, 6)), columns=list("abcdef"))
PEOPLE = pl.DataFrame(people(150))
FEATURES = PEOPLE.drop("label", "price")


@pytest.fixture(scope="module")
def model():
    return AutoRegressor().fit(X, Y)


def test_the_true_causes_get_the_credit(model, tmp_path):
    a, b, *useless = model.contributions(QUERIES[:1].assign(a=2.0, b=1.0)).row(0)
    assert (a, b) == pytest.approx((9, 2), abs=0.6)
    assert np.abs(useless).max() < 0.15
    nearfit.save(model, tmp_path / "m")
    importances = nearfit.load(tmp_path / "m").importances_
    assert list(importances)[:2] == ["a", "b"]
    # Shuffling doubles the variance of a column's term.
    assert (importances["a"], importances["b"]) == pytest.approx((36, 8), rel=0.3)
    assert list(importances.values())[2] < 0.1
    effect = model.effect("a")
    assert_allclose(effect["prediction"], 3 * effect["value"] ** 2, atol=0.6)


def test_contributions_are_near_the_exact_shapley_values():
    y = X["a"] * X["b"] + np.abs(X["c"] + X["d"]) + X["e"]
    model = AutoRegressor(members=["trees"]).fit(X, y)
    subsets = np.arange(64)[:, None] >> np.arange(6) & 1
    exact = np.zeros(QUERIES.shape)
    for row, query in enumerate(QUERIES.to_numpy()):
        worth = model.predict(np.where(subsets[:, None], query, X).reshape(-1, 6)).reshape(64, -1).mean(axis=1)
        for order in map(np.array, permutations(range(6))):
            exact[row, order] += np.diff(worth[np.append(0, np.cumsum(1 << order))]) / 720
    assert np.abs(model.contributions(QUERIES).to_numpy() - exact).mean() < 0.05 * model.predict(X).std()


@pytest.mark.parametrize("target", ["price", "label", "colour"])
@pytest.mark.thorough
def test_contributions_add_up_in_any_batch_and_order(target):
    rows = FEATURES.drop(target, strict=False).with_columns(
        note=pl.format("some {} words on it {}", "colour", "id") if target != "colour" else 1
    )
    model = (AutoRegressor if target == "price" else AutoClassifier)().fit(rows, PEOPLE[target])
    queries = rows[:6, ::-1]
    credits = model.contributions(queries)
    assert credits.columns == queries.columns
    assert (credits["id"] == 0).all()
    assert_allclose(model.contributions(queries[4]), credits[4], atol=1e-12)
    for row, told in enumerate(model.explain(queries, range(6))):
        expected = told.prediction if target == "price" else told.probabilities[told.subject]
        assert told.usual + sum(credits.row(row)) == pytest.approx(expected)
        assert (
            told.subject == {"price": None, "label": getattr(model, "positive_", 0), "colour": told.prediction}[target]
        )
    assert str(told).index("Usual") < str(told).index("comparable")


def test_vectors_have_contributions_and_sparse_rows_are_refused():
    vectors = np.random.default_rng(0).normal(size=(300, 210))
    model = AutoRegressor().fit(vectors, 5 * vectors[:, 7])
    assert np.abs(model.contributions(vectors[:5]).to_numpy()).mean(axis=0).argmax() == 7
    model = AutoRegressor().fit(sparse.csr_array(vectors[:40]), vectors[:40, 0])
    with pytest.raises(ValueError, match="no columns to credit"):
        model.contributions(vectors[:1])


def test_rows_are_found_by_id(model):
    named = QUERIES.assign(who=[11, 12, 13, 14, 15, 16, 17, 17])
    assert [told.prediction for told in model.explain(named, [13, "11"], by="who")] == list(
        model.predict(QUERIES)[[2, 0]]
    )
    for wanted, message in [(17, "repeated in 'who', in rows 6, 7"), (99, "No row has the ID '99'")]:
        with pytest.raises(ValueError, match=message):
            model.explain(named, wanted, by="who")


def test_neighbours(model):
    distances, rows = model.kneighbors(X[:9], 4)
    assert_array_equal(rows[:, 0], range(9))
    assert_array_equal(model.kneighbors(n_neighbors=3, return_distance=False)[:9], rows[:, 1:])
    assert (np.diff(distances) > 0).all()


@given(st.floats(1e-5, 1e14))
def test_rounded_numbers_have_three_digits_and_no_exponent(value):
    assert "e" not in rounded(value)
    assert float(rounded(value).replace(",", "")) == float(f"{value:.3g}")


@given(st.integers(50, 120), st.integers(2, 12))
def test_a_table_fits_the_terminal_and_loses_no_column(width, n_columns):
    rows = [[f"c{column}-{'x' * 3 * column}" for column in range(n_columns)], ["many words " * 9] * n_columns]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", str(width))
        text = text_table(rows)
    assert max(map(len, text.splitlines())) <= width
    assert all(f"c{column}-" in text for column in range(n_columns))
