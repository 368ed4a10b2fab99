import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import check_grad
from sklearn.model_selection import KFold, PredefinedSplit, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline

from nearfit import AutoClassifier, AutoRegressor, KNeighborsClassifier, TableEncoder
from nearfit.auto.target import Classes
from nearfit.tuning import columns

from support import people

TABLE = pd.DataFrame(people(150))
X, LABELS, PRICES = TABLE.drop(columns=["label", "price"]), TABLE["label"], TABLE["price"]


@pytest.fixture(scope="module")
def regressor():
    return AutoRegressor().fit(X, PRICES)


def test_it_finds_the_columns_that_matter(regressor):
    assert set(list(regressor.column_weights_)[:2]) == {"size", "colour"}
    assert regressor.treatments_["id"] == "dropped: identifier"
    assert regressor.treatments_["day"].startswith("date")
    assert list(regressor.estimate_.scores) == ["knn", "local", "linear", "kernel", "trees", "blend", "baseline"]
    assert 0.15 < regressor.estimate_.mean < 0.45  # The noise has variance 0.25.


def test_columns_are_matched_by_name_in_any_frame(regressor):
    other = pl.DataFrame(people(150)).with_columns(pl.col("colour").str.to_uppercase(), pl.col("day").cast(pl.String))
    assert_allclose(regressor.predict(other[other.columns[:0:-1]]), regressor.predict(X))
    assert np.isfinite(regressor.predict(X[:1].assign(colour="pink", size=np.nan))).all()
    with pytest.raises(ValueError, match="'size'"):
        regressor.predict(X.drop(columns="size"))


def test_an_explanation_accounts_for_the_members(regressor):
    query = pd.DataFrame(people(1, seed=5))
    told = regressor.explain(query)
    vote, linear = (AutoRegressor(members=[name]).fit(X, PRICES).explain(query) for name in ("knn", "linear"))
    assert vote.neighbors["weight"].dot(vote.neighbors["target"]) == pytest.approx(vote.prediction)
    assert sum(linear.linear_terms.values()) + PRICES.mean() == pytest.approx(linear.prediction)
    assert told.rows["id"].to_list() == X["id"][told.neighbors["row"].to_list()].tolist()
    assert told.prediction == regressor.predict(query)[0]


@pytest.mark.thorough
def test_shuffled_labels_look_no_better_than_guessing():
    rngs = map(np.random.default_rng, range(3))
    errors = [AutoClassifier().fit(rng.normal(size=(200, 100)), np.arange(200) % 2).estimate_.mean for rng in rngs]
    assert np.mean(errors) > 0.45


def test_groups_are_held_out_whole():
    rng, groups = np.random.default_rng(0), np.arange(240) // 4
    rows, y = rng.normal(size=(60, 8))[groups] + rng.normal(0, 0.2, (240, 8)), rng.integers(2, size=60)[groups]
    assert AutoClassifier().fit(rows, y).estimate_.mean < 0.1
    assert AutoClassifier().fit(rows, y, groups).estimate_.mean > 0.35


@pytest.mark.thorough
def test_a_large_table_is_estimated_on_a_held_out_part():
    train, test = (pd.DataFrame(people(n, seed)) for n, seed in ((6000, 1), (4000, 2)))
    model = AutoRegressor().fit(train[list(X)], train["price"])
    lower, upper = model.predict_interval(test).T
    assert 0.88 < ((lower <= test["price"]) & (test["price"] <= upper)).mean() < 0.92
    assert abs(model.evaluate(test, test["price"]).mean - model.estimate_.mean) < 3 * model.estimate_.se
    assert model.explain(train, 5999).neighbors["distance"][0] == 0
    assert_array_equal(AutoRegressor(n_jobs=1).fit(train[list(X)], train["price"]).predict(test), model.predict(test))


def test_any_thread_count_gives_the_same_model():
    assert_array_equal(*(AutoClassifier(n_jobs=n_jobs).fit(X, LABELS).predict_proba(X) for n_jobs in (1, 3)))


@pytest.mark.parametrize("width", [64, 300])
@pytest.mark.thorough
def test_embeddings_get_cosine_distance_and_no_weights(width):
    rng, y = np.random.default_rng(0), np.arange(300) % 10
    rows = (rng.normal(size=(10, width))[y] + 2.5 * rng.normal(size=(300, width))) * rng.lognormal(size=(300, 1))
    model = AutoClassifier().fit(rows, y)
    assert model.choices_["distance"] == "cosine"
    assert model.column_weights_ == {}


class ByRowNumber:
    """A splitter that knows its rows by their numbers, and ignores the X that it is shown."""

    def get_n_splits(self, *arguments):
        return 3

    def split(self, *arguments):
        return KFold(3).split(np.arange(150))


SPLITTERS = {
    "three": 3,
    "loo": "loo",
    "time": TimeSeriesSplit(3),
    "long tests": TimeSeriesSplit(2, test_size=45),
    "one pair": [(np.arange(99), np.arange(99, 150))],
    "predefined": PredefinedSplit(np.arange(150) % 3),
    "one predefined": PredefinedSplit(np.where(np.arange(150) % 3, -1, 0)),
    "by row number": ByRowNumber(),
}


@pytest.mark.parametrize("cv", SPLITTERS.values(), ids=SPLITTERS)
@pytest.mark.parametrize(("model", "most_over_noise"), [("auto", 1.8), ("linear", 1.8), ("knn", 6)])
def test_every_kind_of_folds(cv, model, most_over_noise):
    """The noise has variance 0.25. A plain vote cannot ignore useless columns, so it gets none."""
    rows = X[["size", "colour"]] if model == "knn" else X
    estimate = AutoRegressor(model=model, cv=cv).fit(rows, PRICES).estimate_
    assert 0.6 < estimate.mean / 0.25 < most_over_noise


def test_splits_may_come_from_a_generator():
    estimate = AutoRegressor(model="linear", cv=KFold(3).split(X), rule="one_se").fit(X, PRICES).estimate_
    assert (estimate.method, estimate.n_rows) == ("the 3 given splits", 150)


def test_pipelines_and_sparse_rows():
    assert cross_val_score(make_pipeline(AutoClassifier()), X, LABELS, cv=2).mean() > 0.85
    assert make_pipeline(TableEncoder(), KNeighborsClassifier()).fit(X, LABELS).score(X, LABELS) > 0.8
    rows = sparse.random_array((100, 40), density=0.3, rng=0, format="csr")
    assert AutoRegressor().fit(rows, rows.sum(axis=1)).estimate_.mean < 0.01


def test_encoding_in_blocks_changes_nothing(monkeypatch):
    expected = TableEncoder().fit_transform(X, LABELS)
    monkeypatch.setattr("nearfit.encoding.columns._FEWEST_ROWS_AT_ONCE", 7)
    monkeypatch.setattr("nearfit.encoding.columns._CELLS_AT_ONCE", 7)
    assert_array_equal(TableEncoder().fit_transform(X, LABELS), expected)


def test_a_column_of_many_levels_does_not_leak_its_own_label():
    rng = np.random.default_rng(0)
    levels, y = pl.DataFrame({"town": [f"t{code}" for code in rng.integers(300, size=900)]}), rng.normal(size=900)
    assert (
        abs(np.corrcoef(TableEncoder().fit_transform(levels.with_columns(x=rng.random(900)), y)[:, -2], y)[0, 1]) < 0.1
    )


@pytest.mark.parametrize("n_rows", [5, 10, 30])
def test_tiny_tables_and_rare_classes(n_rows):
    rows, y = X[:n_rows].assign(empty=np.nan), ["rare", "pair", "pair", *LABELS[3:n_rows]]
    model = AutoClassifier().fit(rows, y)
    assert model.predict_proba(rows).min() > 0
    assert model.treatments_["empty"] == "dropped: empty"
    assert np.isfinite(AutoRegressor().fit(rows, np.eye(n_rows)[0]).predict(rows)).all()


@pytest.mark.parametrize(
    ("model", "rows", "y", "message"),
    [
        (AutoClassifier(), X, ["a"] * 150, "one class"),
        (AutoRegressor(), X, [2] * 150, "2 in every row"),
        (AutoRegressor(), X.assign(tags=[[1]] * 150), PRICES, "'tags' holds lists"),
        (AutoRegressor(), pl.DataFrame({"tags": [[1]] * 150}), PRICES, "'tags' holds lists"),
        (AutoRegressor(), X[:3], [1, 2, 3], "at least 5 rows"),
        (AutoRegressor(), X[["id"]].assign(same=1), PRICES, "No column is left"),
    ],
)
def test_nothing_to_learn(model, rows, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(rows, y)


def test_a_tied_vote_still_goes_to_the_nearest_member():
    model = AutoClassifier(model="knn", n_neighbors=[2], weights="uniform").fit(
        np.arange(20.0)[:, None], list("ab") * 10
    )
    assert model.predict(np.array([[4.1], [4.9]])).tolist() == ["a", "b"]


def test_no_mistakes_is_not_certainty():
    estimate = AutoClassifier().fit(np.arange(40.0)[:, None] % 2, np.arange(40) % 2).estimate_
    assert (estimate.mean, estimate.se) == (0, 1 / 40)


def test_a_class_with_no_votes_earns_no_top_five_credit():
    probabilities = np.array([[0.5, 0.44, *[0.01] * 6]] * 3)
    assert Classes.of(np.arange(8), np.arange(8)).losses(probabilities, np.array([1, 2, 7]))["top5_error"].tolist() == [
        0,
        1,
        1,
    ]


@pytest.mark.parametrize("loss", [columns._squared_error, lambda *arrays: columns._log_loss(0.01, *arrays)])
def test_the_gradient_of_the_column_weights(loss):
    rng = np.random.default_rng(0)
    tasks = [(rng.random((60, 3)), rng.integers(2, size=(10, 6)) * 1.0, rng.integers(2, size=10) * 1.0)]
    value, gradient = (lambda logs, part=part: columns._objective(tasks, loss, logs)[part] for part in (0, 1))
    assert check_grad(value, gradient, rng.normal(size=3), epsilon=1e-3) < 2e-3


def test_rows_as_dicts():
    X = pl.DataFrame(people()).drop("label")
    model = AutoRegressor(model="knn").fit(X.drop("price"), X["price"])
    expected = model.predict(X[:2])
    assert_array_equal(model.predict(X.row(0, named=True)), expected[:1])
    assert_array_equal(model.predict(X[:2, ::-1].to_dicts()), expected)


@pytest.mark.parametrize("model", ["auto", "knn", "linear"])
def test_a_table_in_which_no_category_repeats(model):
    fitted = AutoRegressor(model=model).fit({"place": list("abcdef")}, np.arange(6.0))
    assert 0 <= fitted.predict({"place": "z"})[0] <= 5


def test_labels_that_differ_only_in_case_are_pointed_out():
    with pytest.warns(UserWarning, match="kept as two classes"):
        model = AutoClassifier(model="knn").fit(np.arange(30.0)[:, None], ["yes", "Yes", "no"] * 10)
    assert len(model.classes_) == 3
