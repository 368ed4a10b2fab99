"""The final auto model is as good as its estimate, whatever the columns and however the rows are handed over."""

import warnings
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nearfit import AutoClassifier, AutoRegressor, TableEncoder, UnfamiliarValuesWarning

from saved_models import pictures
from support import needs_fork, people, python


def mse(model, X, y):
    return float(np.mean((model.predict(X) - y) ** 2))


def mixed_frame(n_rows, seed, n_levels):
    """Two-level, many-level, nearly constant and gappy columns, and a number that depends on each."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=n_levels)
    x, gappy, useless = rng.normal(size=(3, n_rows))
    # Levels that are equally common change places when rows are added.
    arm, level = np.arange(n_rows) % 2, rng.permutation(n_rows) % n_levels
    is_gap, is_rare = rng.random(n_rows) < 0.2, rng.random(n_rows) < 0.01
    X = pd.DataFrame(
        {
            "x": x,
            "arm": np.where(arm, "a", "b"),
            "level": [f"l{code}" for code in level],
            "gappy": np.where(is_gap, np.nan, gappy),
            "rare": np.where(is_rare, 1.0, 0.0),
            "rounded": np.where(rng.random(n_rows) < 0.5, 0.3, 0.1 + 0.2),
            "useless": useless,
        }
    )
    return X, 4 * arm * x + effects[level] + np.where(is_gap, 2, gappy) + is_rare + rng.normal(size=n_rows)


# On each side of: cross-fitting, ten folds, nesting, and scoring only a sample.
@pytest.mark.parametrize("n_rows", [19, 21, 499, 501, 2499, 2501, 6300])
@settings(max_examples=2)
@given(seed=st.integers(0, 1000), n_levels=st.sampled_from([3, 13, 120]), classes=st.booleans())
@pytest.mark.filterwarnings("ignore::nearfit.UnfamiliarValuesWarning")
@pytest.mark.thorough
def test_the_loss_on_fresh_rows_agrees_with_the_estimate(n_rows, seed, n_levels, classes):
    (X, y), (fresh, truth) = mixed_frame(n_rows, seed, n_levels), mixed_frame(3000, seed + 1, n_levels)
    fresh["rounded"] = 0.31
    kind, loss = (AutoClassifier, "log_loss") if classes else (AutoRegressor, "mse")
    y, truth = (np.digitize(y, [0, 2]), np.digitize(truth, [0, 2])) if classes else (y, truth)
    model = kind().fit(X, y)
    claimed, found = (
        estimate.scores[estimate.model][loss] for estimate in (model.estimate_, model.evaluate(fresh, truth))
    )
    assert abs(found.mean - claimed.mean) < 3 * np.hypot(claimed.se, found.se)


@pytest.mark.parametrize("n_rows", [300, 2600])
@settings(max_examples=2)
@given(seed=st.integers(0, 1000), n_levels=st.sampled_from([3, 13, 120]), order=st.permutations(range(7)))
@pytest.mark.thorough
def test_renaming_levels_and_reordering_columns_change_nothing_that_matters(n_rows, seed, n_levels, order):
    (X, y), (fresh, _) = mixed_frame(n_rows, seed, n_levels), mixed_frame(500, seed + 1, n_levels)

    def renamed(frame):
        return frame.assign(arm=frame["arm"].map({"a": "z", "b": "y"}), level="k" + frame["level"].str[::-1])

    expected = AutoRegressor().fit(X, y).predict(fresh)
    assert_array_equal(AutoRegressor().fit(renamed(X), y).predict(renamed(fresh)), expected)
    reordered = AutoRegressor().fit(X.iloc[:, order], y).predict(fresh)
    assert np.mean((reordered - expected) ** 2) < 0.05  # The noise has variance 1.


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.thorough
def test_the_refit_keeps_the_weight_of_a_level_that_changes_places(seed):
    def draw(n_rows, rng):
        X = pd.DataFrame(rng.normal(size=(n_rows, 10))).add_prefix("x").assign(arm=["a", "b"] * (n_rows // 2))
        return X, 10 * (X["arm"] == "a") * X["x0"] + rng.normal(size=n_rows)

    rng = np.random.default_rng(seed)
    model = AutoRegressor().fit(*draw(3000, rng))
    assert mse(model, *draw(2000, rng)) < 1.25


@pytest.mark.parametrize(
    "spellings",
    [
        (0.3, 0.1 + 0.2),
        (np.float32(0.3), np.nextafter(np.float32(0.3), np.float32(1))),
        (0.0, 0.1 + 0.2 - 0.3),
        (0.3, np.nan, 0.1 + 0.2),
    ],
    ids=["float64", "float32", "zero", "with gaps"],
)
@pytest.mark.parametrize("model", ["auto", "knn", "linear"])
def test_a_column_that_varies_only_by_rounding_is_constant(spellings, model):
    rng = np.random.default_rng(0)
    X = {"x": rng.normal(size=200), "c": rng.choice(np.array(spellings), 200)}
    fitted = AutoRegressor(model=model).fit(X, 10 + X["x"] + 0.1 * rng.normal(size=200))
    assert fitted.predict({"x": 0.0, "c": 0.31}) == pytest.approx(10, abs=0.3)


def test_tiny_units_and_large_counters_still_vary():
    rng = np.random.default_rng(0)
    steps = rng.integers(9, size=100)
    for column in (1.602e-19 * steps, 1e15 + steps):
        assert AutoRegressor(model="linear").fit({"c": column}, steps + 0.0).estimate_.mean < 1e-3


@pytest.mark.parametrize("container", [pd.DataFrame, np.array])
@pytest.mark.parametrize("width", [5, 40, 250])
def test_a_new_gap_takes_the_median_with_a_warning(width, container):
    rows = 1000 + np.random.default_rng(0).normal(size=(61, width))
    model = AutoRegressor().fit(container(rows), rows[:, 3])
    gappy, filled = rows[:1].copy(), rows[:1].copy()
    gappy[0, 3], filled[0, 3] = np.nan, np.median(rows[:, 3])
    with pytest.warns(UnfamiliarValuesWarning, match=r"3 \(1 of 1 empty\)"):
        assert_allclose(model.predict(container(gappy)), model.predict(container(filled)))


@pytest.mark.parametrize(
    ("model", "n_shops", "most_rmse"), [("linear", 150, 1.15), ("linear", 900, 1.15), ("knn", 150, 1.6)]
)
def test_every_level_counts_in_a_plain_model(model, n_shops, most_rmse):
    rng = np.random.default_rng(0)
    shop, effects = np.arange(10 * n_shops) % n_shops, rng.normal(0, 10, n_shops)
    X = {"shop": [f"s{number}" for number in shop], "kind": ["u", "v"] * (5 * n_shops)}
    fitted = AutoRegressor(model=model).fit(X, effects[shop] + rng.normal(size=len(shop)))
    assert mse(fitted, X, effects[shop] + rng.normal(size=len(shop))) < most_rmse**2


def test_sparse_indicators_give_the_same_model(monkeypatch):
    X, y = mixed_frame(600, 0, 120)
    expected = AutoRegressor(model="linear").fit(X, y).predict(X)
    monkeypatch.setattr("nearfit.auto.members.design._MOST_DENSE_INDICATORS", 0)
    assert_allclose(AutoRegressor(model="linear").fit(X, y).predict(X), expected, atol=1e-8)


@pytest.fixture(scope="module")
def priced():
    table = pd.DataFrame(people(100)).assign(wait=[timedelta(hours=hours) for hours in range(100)])
    X = table.drop(columns=["label", "price"])
    return AutoRegressor().fit(X, table["price"]), X


def test_a_word_among_numbers_is_an_error_naming_the_cell(priced):
    model, X = priced
    with pytest.raises(ValueError, match=r"'size'.*'abc'"):
        model.predict(X.iloc[0].to_dict() | {"size": "abc"})


@pytest.mark.parametrize("column", ["size", "colour", "day"])
@pytest.mark.parametrize("n_rows", [1, 3, 100])
def test_a_gap_in_a_column_that_had_none_warns_at_any_batch_size(priced, column, n_rows):
    model, X = priced
    rows = X[:n_rows].to_dict("records")
    rows[-1][column] = None
    with pytest.warns(UnfamiliarValuesWarning, match=rf"{column} \(1 of {n_rows} empty\)"):
        model.predict(rows)


def test_one_row_gets_the_same_value_as_in_a_batch(priced):
    model, X = priced
    rows = X.to_dict("records")
    as_typed = [row | {"day": date.isoformat(row["day"]), "wait": row["wait"].to_pytimedelta()} for row in rows]
    with warnings.catch_warnings(action="error"):
        for form in (rows, as_typed):
            assert_array_equal([model.predict(row)[0] for row in form], model.predict(X))
        for frame in (X, X.drop(columns="wait").convert_dtypes().assign(wait=X["wait"])):
            assert_array_equal([model.predict(frame[row : row + 1])[0] for row in range(9)], model.predict(X)[:9])


@pytest.mark.parametrize("argument", ["y", "groups"])
def test_pandas_arguments_in_different_orders_are_refused(priced, argument):
    model, X = priced
    arguments = {"y": X["size"].to_numpy(), argument: X["count"]}
    with pytest.raises(ValueError, match="different orders"):
        AutoRegressor().fit(X.sort_values("size"), **arguments)
    with pytest.raises(ValueError, match="different orders"):
        model.evaluate(X.sort_values("size"), X["count"])


@pytest.mark.parametrize(
    "spell", [lambda number: f"P{number:04}", lambda number: 1000 + number], ids=["name", "number"]
)
@pytest.mark.thorough
def test_a_patients_id_among_the_columns_does_no_harm_under_groups(spell):
    def draw(first, rng):
        patient = first + np.arange(3000) // 10
        X = pd.DataFrame(rng.normal(size=(3000, 3))).add_prefix("x").assign(patient=[spell(p) for p in patient])
        return X, 2 * X["x0"] + np.sin(2 * X["x1"]) + rng.normal(0, 2, 300)[patient - first] + rng.normal(size=3000)

    rng = np.random.default_rng(0)
    (X, y), fresh = draw(0, rng), draw(300, rng)
    with warnings.catch_warnings(action="ignore"):
        with_id = mse(AutoRegressor().fit(X, y, X["patient"]), *fresh)
    assert with_id < 1.1 * mse(AutoRegressor().fit(X.drop(columns="patient"), y, X["patient"]), *fresh)


@needs_fork
@pytest.mark.thorough
def test_a_forked_child_predicts(folder):
    printed = python(
        """
        import multiprocessing, numpy as np, pandas as pd, polars as pl, nearfit
        days = ["2020-01-13", "2021-05-02"] * 30
        table = pl.DataFrame({"x": np.sin(np.arange(60.0)), "kind": list("abc") * 20, "day": days})
        fitted = nearfit.AutoRegressor().fit(table.sort("x"), np.arange(60.0))
        nearfit.save(fitted, "model")
        columns = table.to_dict(as_series=False)
        forms = [columns, pd.DataFrame(columns), pd.DataFrame(columns).to_numpy()]
        expected = fitted.predict(table)
        models = [fitted, nearfit.load("model")]

        def agrees(_):
            models.append(nearfit.load("model"))
            return all((model.predict(form) == expected).all() for model in models for form in forms)

        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map_async(agrees, [0]).get(100))
        """
    )
    assert printed.strip() == "[True]"


def test_the_table_encoder_matches_columns_by_position_if_they_had_no_names():
    rows = np.random.default_rng(0).normal(size=(30, 3))
    encoder = TableEncoder().fit(rows)
    assert_array_equal(encoder.transform(pd.DataFrame(rows, columns=list("abc"))), encoder.transform(rows))


def test_images_that_are_named_by_number_are_images(folder):
    assert AutoClassifier(model="knn").fit(pictures(folder), ["a", "b"] * 5).roles_ == {"image": "image"}
