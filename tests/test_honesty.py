"""Estimates and intervals hold on the rows that really come next."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, RepeatedKFold

import nearfit
from nearfit import AutoClassifier, AutoRegressor
from nearfit.auto.holdout import Holdout

from support import public_data, run

DAY = np.timedelta64(1, "D")
START = np.datetime64("2020-01-01")


def rmse(model, X, y):
    return float(np.sqrt(np.mean((model.predict(X) - np.asarray(y)) ** 2)))


def coverage(model, X, y):
    lower, upper = model.predict_interval(X).T
    return float(np.mean((lower <= np.asarray(y)) & (np.asarray(y) <= upper)))


def assert_honest(model, X, y):
    assert 0.7 <= rmse(model, X, y) / np.sqrt(model.estimate_.mean) <= 1.35
    assert coverage(model, X, y) >= 0.8


def noticed(model, words):
    return any(words in finding for finding in model.findings_)


def plain_rows(n_rows, rng):
    X = pd.DataFrame(rng.normal(size=(n_rows, 5))).add_prefix("x")
    return X, (2 * X["x0"] + np.sin(2 * X["x1"]) + rng.normal(size=n_rows)).to_numpy()


@pytest.mark.parametrize(
    ("name", "target", "options", "most_rmse"),
    [
        ("ordered/bike.csv.gz", "cnt", {}, 75),
        ("messy/SeoulBikeData.csv", "Rented Bike Count", {}, 300),
        ("messy/AirQualityUCI.csv", "C6H6(GT)", {"missing": ["-200"]}, 1),
    ],
)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.thorough
def test_public_series_from_their_first_four_fifths(name, target, options, most_rmse):
    table = nearfit.read_table(public_data(name), **options).drop_nulls(target)
    cut = int(0.8 * table.height)
    model = AutoRegressor().fit(table[:cut].drop(target), table[:cut][target])
    assert_honest(model, table[cut:], table[cut:][target])
    assert rmse(model, table[cut:], table[cut:][target]) <= most_rmse


@pytest.mark.parametrize(("share", "n_held_out"), [(0.5, 2000), (0.1, 4000), (0.02, 10_000)])
def test_more_rows_are_held_out_when_a_class_is_rare(share, n_held_out):
    holdout = Holdout(10_000, seed=0, strata=(np.arange(10_000) < share * 10_000).astype(int))
    assert sum(len(test) for _, test in holdout.scoring_folds()) == n_held_out


def drifting(n_days=150, n_stores=4):
    rng = np.random.default_rng(0)
    day, store = np.divmod(np.arange(n_days * n_stores), n_stores)
    X = pd.DataFrame(
        {"day": START + day * DAY, "store": [f"s{code}" for code in store], "x": rng.normal(size=len(day))}
    )
    return X, X["x"].to_numpy() + rng.normal(0, 0.5, n_days).cumsum()[day] + 0.1 * rng.normal(size=len(day))


@pytest.mark.parametrize("arrangement", ["forwards", "backwards", "by store"])
def test_dates_in_order_are_scored_forwards(arrangement):
    X, y = drifting(8, 40) if arrangement == "by store" else drifting()
    rows = {"forwards": X.index, "backwards": X.index[::-1], "by store": X.sort_values("store", kind="stable").index}
    X, y = X.loc[rows[arrangement]], y[rows[arrangement]]
    with pytest.warns(nearfit.FindingWarning, match="'day' orders the rows"):
        model = AutoRegressor(model="linear").fit(X, y)
    days = X["day"].to_numpy()
    assert days[model.held_out_.rows].min() > days.min()
    assert (days >= days[model.held_out_.rows].min()).sum() == len(model.held_out_.rows)


def test_forward_folds_never_split_a_moment_or_a_group():
    rng = np.random.default_rng(0)
    moments = rng.integers(30, size=600) ** 2 // 40
    for groups in (None, moments // 2, rng.integers(50, size=600)):
        holdout = Holdout(600, 0, groups=groups, moments=moments)
        for train, test in holdout.scoring_folds() + holdout.choosing_folds():
            assert moments[train].max() < moments[test].min()
            assert groups is None or not set(groups[train]) & set(groups[test])


def test_time_may_be_named_or_denied():
    X, y = drifting()
    shuffled = np.random.default_rng(0).permutation(len(y))
    counted = X.assign(day=np.arange(len(y)) // 4 * 1.5).iloc[shuffled]
    assert "later periods" in AutoRegressor(model="linear", time="Day").fit(counted, y[shuffled]).estimate_.method
    assert "later" not in AutoRegressor(model="linear", time=None).fit(X, y).estimate_.method
    for options, message in [({"time": "store"}, "dates or numbers"), ({"time": "dya"}, "Did you mean 'day'")]:
        with pytest.raises(ValueError, match=message):
            AutoRegressor(**options).fit(X, y)
    with pytest.raises(ValueError, match="already say how"):
        AutoRegressor(time="day", cv=KFold(3)).fit(X, y)


def test_a_date_in_no_order_is_a_feature_and_its_latest_rows_are_tried():
    X, y = drifting()
    shuffled = np.random.default_rng(0).permutation(len(y))
    X, y = X.iloc[shuffled], y[shuffled]
    estimate = AutoRegressor().fit(X, y).estimate_
    assert "later" not in estimate.method
    assert estimate.alternatives[0].mean > 3 * estimate.mean
    assert "For rows with a later 'day' than any of these: RMSE" in str(estimate)
    harmless = AutoRegressor().fit(X, X["x"] + np.random.default_rng(1).normal(size=len(y)))
    assert (harmless.estimate_.alternatives, harmless.findings_) == ((), [])


def test_too_few_dates_or_groups():
    X, y = drifting(2, 40)
    model = AutoRegressor(model="linear").fit(X, y)
    assert noticed(model, "too few values (2)")
    assert model.estimate_.mean < 0.1
    with pytest.raises(ValueError, match="one group"):
        AutoRegressor().fit(X, y, np.zeros(len(y)))
    assert AutoRegressor().fit(X[["x"]], y, X["day"]).estimate_.n_rows == len(y)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_copies_are_held_out_together_and_still_served(noise):
    rng = np.random.default_rng(0)
    X, y = plain_rows(600, rng)

    def copied():
        return X + noise * rng.normal(size=X.shape)

    model = AutoRegressor().fit(pd.concat([X, copied()]), np.tile(y, 2))
    assert noticed(model, "600 rows (50%) are near-copies" if noise else "600 rows (50%) are copies")
    assert_honest(model, *plain_rows(2000, rng))
    assert model.estimate_.mean > 0.9
    assert rmse(model, copied(), y) < 0.2


@pytest.mark.thorough
def test_copies_of_classes_and_of_texts():
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(150, 6)), rng.integers(3, size=150)
    texts = [" ".join(f"w{word}" for word in rng.integers(500, size=6)) for _ in labels]
    for rows in (np.vstack([X, X]), {"text": texts * 2}):
        assert AutoClassifier().fit(rows, np.tile(labels, 2)).estimate_.mean > 0.55
    assert AutoClassifier().fit(np.vstack([X, X]), np.tile(labels, 2)).score(X, labels) == 1


def test_rows_that_repeat_by_chance_are_not_copies():
    titanic = nearfit.read_table(public_data("tables/titanic.csv"))
    assert not noticed(AutoClassifier(model="linear").fit(titanic.drop("survived"), titanic["survived"]), "copies")
    rng = np.random.default_rng(0)
    grid, line = rng.integers(6, size=(900, 4)), rng.normal(size=(900, 1))
    for X, y in [(grid, grid @ [1.0, 2, 3, 4]), (line, np.sin(line[:, 0])), (line.round(1), rng.normal(size=900))]:
        assert not noticed(AutoRegressor(model="linear").fit(X, y), "copies")


def visits(patients, effects, rng, name="patient_id", spell=int):
    X, y = plain_rows(len(patients), rng)
    return X.assign(**{name: [spell(patient) for patient in patients]}), y + effects[patients]


@pytest.mark.parametrize(("name", "spell"), [("patient_id", int), ("Subject", "S{:03}".format)])
@pytest.mark.thorough
def test_entities_get_both_estimates_and_both_kinds_of_row_are_served(name, spell):
    rng = np.random.default_rng(0)
    effects, known = rng.normal(0, 2, 400), np.arange(1500) // 10
    model = AutoRegressor().fit(*visits(known, effects, rng, name, spell))
    (alternative,) = model.estimate_.alternatives
    assert model.estimate_.applies_to == f"rows of a new {name!r}"
    of_new, of_known = (visits(patients, effects, rng, name, spell) for patients in (150 + np.arange(1500) // 6, known))
    assert_honest(model, *of_new)
    assert rmse(model, *of_new) ** 2 < 5.8  # At best 1 + 4.
    assert rmse(model, *of_known) ** 2 == pytest.approx(alternative.mean, rel=0.25)
    assert rmse(model, *of_known) ** 2 < 1.5
    assert 0.85 < coverage(model, *of_known) < 0.96
    mixed = pd.concat([of_new[0][:3], of_known[0][:3]])
    assert_array_equal(model.predict(mixed), [model.predict(row)[0] for row in mixed.to_dict("records")])


def test_a_town_is_not_an_entity_and_an_idle_identifier_is_dropped():
    rng = np.random.default_rng(0)
    codes = np.arange(600) // 10
    town = AutoRegressor(model="linear").fit(*visits(codes, rng.normal(0, 2, 60), rng, "town", "T{:03}".format))
    assert (town.findings_, town.estimate_.applies_to) == ([], "")
    assert town.estimate_.mean < 2
    idle = AutoRegressor(model="linear").fit(*visits(codes, np.zeros(60), rng))
    assert (idle.findings_, idle.treatments_["patient_id"]) == ([], "dropped: identifier")


@pytest.mark.parametrize("name", ["position", "row", "x0"])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.thorough
def test_a_running_number_does_not_give_away_a_sorted_target(name, shuffle):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"noise": rng.normal(size=200), name: 501 + np.arange(200)})
    rows = rng.permutation(200)[:150] if shuffle else np.arange(200)
    classifier = AutoClassifier().fit(X.iloc[rows], np.repeat(["a", "b"], 100)[rows])
    assert classifier.estimate_.mean > 0.35
    assert noticed(classifier, f"The running number {name!r}")
    assert AutoRegressor().fit(X.iloc[rows], np.sort(rng.normal(size=200))[rows]).estimate_.mean > 0.6


@pytest.mark.parametrize("others", [{}, {"noise": np.sin(np.arange(100.0) ** 2)}])
def test_a_line_through_a_running_number_is_still_fitted(others):
    x = np.arange(1, 101)
    model = AutoRegressor().fit({"x": x, **others}, 2.0 * x)
    assert_allclose(model.predict({"x": [30.5, 105], "noise": [0, 0]}), [61, 210], rtol=0.01)


def test_intervals_follow_the_row_and_stay_above_zero():
    def draw(n_rows, rng):
        x = rng.uniform(0, 3, n_rows)
        return {"x": x, "z": rng.normal(size=n_rows)}, np.exp(x) * rng.exponential(size=n_rows)

    rng = np.random.default_rng(0)
    model, (X, y) = AutoRegressor().fit(*draw(3000, rng)), draw(5000, rng)
    predictions, lower, upper = model.predict_with_interval(X).T
    assert_array_equal(predictions, model.predict(X))
    for fifth in np.array_split(np.argsort(predictions), 5):
        assert 0.85 < np.mean((lower <= y)[fifth] & (y <= upper)[fifth]) < 0.97
    assert np.mean(upper - predictions) > 1.5 * np.mean(predictions - lower)
    assert min(lower.min(), model.predict({"x": -9.0, "z": 0.0})[0]) >= 0
    found = model.evaluate(X, y)
    assert (found.coverage.mean, found.width.mean) == pytest.approx((coverage(model, X, y), np.mean(upper - lower)))
    assert "90% intervals cover" in str(found)


@pytest.mark.parametrize(("x", "z"), [(18, 0), (-8, 1), (5, 5)])
@pytest.mark.thorough
def test_an_interval_beyond_the_training_range_holds_the_truth(x, z):
    rng = np.random.default_rng(0)
    X = {"x": rng.uniform(0, 10, 1000), "z": rng.normal(size=1000)}
    model = AutoRegressor().fit(X, 3 * X["x"] + 2 * X["z"] ** 2 + rng.normal(size=1000) - 5)
    ((lower, upper),) = model.predict_interval({"x": x, "z": z})
    assert lower < 3 * x + 2 * z**2 - 5 < upper < lower + 90


@pytest.mark.thorough
def test_prediction_sets_cover_their_level():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=9000)
    X = np.eye(4)[y] + 0.6 * rng.normal(size=(9000, 4))
    model = AutoClassifier().fit(X[:3000], y[:3000])
    for level in (0.8, 0.95):
        assert model.predict_set(X[3000:], level)[np.arange(6000), y[3000:]].mean() == pytest.approx(level, abs=0.02)
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_set(X, 90)


@pytest.mark.parametrize(
    "standard_error",
    [
        lambda X, y, cv: AutoRegressor(model="linear", cv=cv).fit(X, y).estimate_.se,
        lambda X, y, cv: nearfit.RidgeCV([1.0], cv=cv).fit(X, y).selection_.se[0],
        lambda X, y, cv: nearfit.KNeighborsRegressorCV([9], cv=cv).fit(X, y).selection_.se[0],
    ],
)
def test_repeating_the_splits_does_not_shrink_a_standard_error(standard_error):
    X, y = plain_rows(300, np.random.default_rng(0))
    once = np.mean([standard_error(X, y, KFold(5, shuffle=True, random_state=seed)) for seed in range(5)])
    assert standard_error(X, y, RepeatedKFold(n_splits=5, n_repeats=10, random_state=0)) == pytest.approx(once, rel=0.4)


def test_a_million_rows_in_few_groups_take_five_folds():
    assert len(Holdout(1_000_000, 0, groups=np.arange(1_000_000) % 99).scoring_folds()) == 5


@pytest.mark.parametrize(
    "filled", [lambda rng: rng.normal(size=400), lambda rng: START + rng.integers(900, size=400) * DAY]
)
def test_a_column_that_leaks_through_its_gaps_is_named(filled):
    rng = np.random.default_rng(0)
    X, y = plain_rows(400, rng)
    X["left_on"] = pd.Series(filled(rng)).where(y > 3)
    for model, target in [(AutoClassifier, y > 3), (AutoRegressor, np.where(y > 3, y, 0))]:
        assert noticed(model(model="linear").fit(X, target), "Whether the column 'left_on' is filled")


def test_the_command_line(folder):
    X, y = drifting()
    pl.from_pandas(X.assign(y=y)).write_csv("t.csv")
    fit = "fit", "t.csv", "--target", "y", "--model", "linear"
    found = json.loads(run(*fit, "--json", "--out", "m").stdout)
    assert (found["applies_to"], len(found["findings"])) == ("rows that come later by 'day'", 2)
    assert "later" not in run(*fit, "--time", "none").stdout
    assert {"coverage", "width"} <= json.loads(run("evaluate", "m", "t.csv", "--json").stdout).keys()


def test_a_date_far_beyond_the_training_rows_is_remarked_on():
    X, y = drifting()
    model = AutoRegressor(model="linear").fit(X, y)
    assert model.unfamiliar(X.assign(day=X["day"] + 100 * DAY)).notes() == []
    assert "far outside 2020-01-01 to 2020-05-29" in model.unfamiliar(X.assign(day=START + 900 * DAY)).notes()[0]
    assert "clearly too few" in str(model.evaluate(X, y + 50))


def timed_as(spelling, dates):
    weeks = dates.isocalendar()
    return {
        "compact": {"Order Date": dates.strftime("%Y%m%d").astype(int)},
        "seconds": {"timestamp": (dates - pd.Timestamp(0)).total_seconds()},
        "parts": {"day": dates.day, "month": dates.month, "Year": dates.year},
        "names": {"year": dates.year, "month": dates.strftime("%b"), "day": dates.day},
        "weeks": {"week": [f"{year}-W{week:02}" for year, week in zip(weeks["year"], weeks["week"], strict=True)]},
    }[spelling]


@pytest.mark.parametrize("by_store", [False, True])
@pytest.mark.parametrize("spelling", ["compact", "seconds", "parts", "names", "weeks"])
def test_time_in_other_spellings_holds_out_the_rows_that_dates_do(spelling, by_store):
    X, y = drifting(100, 3)
    X["day"] = START + (X["day"] - START) * 7
    rows = X.sort_values("store", kind="stable").index if by_store else X.index
    X, y = X.loc[rows].reset_index(drop=True), y[rows]
    respelt = X.drop(columns="day").assign(**timed_as(spelling, pd.DatetimeIndex(X["day"])))
    expected, found = (AutoRegressor(model="linear").fit(table, y) for table in (X, respelt))
    assert "later periods" in found.estimate_.method
    assert np.array_equal(found.held_out_.rows, expected.held_out_.rows)
    assert "<html" in nearfit.Report(found).html


def monthly(n_months):
    months = np.repeat(np.arange(n_months), 10)
    X = pd.DataFrame({"year": 2018 + months // 12, "month": 1 + months % 12})
    return X, 100 * 1.02**months + np.random.default_rng(0).normal(size=len(months))


def test_a_forecast_from_a_year_and_a_month_runs_on_into_the_new_year(folder):
    X, y = monthly(51)
    model = AutoRegressor().fit(X[:480], y[:480])
    assert rmse(model, X[480:], y[480:]) < 8
    nearfit.save(model, folder / "m")
    assert np.array_equal(nearfit.load(folder / "m").predict(X), model.predict(X))


def test_a_trend_goes_on_beside_the_seasons():
    days = np.arange(1640)
    y = 0.05 * days + 10 * np.sin(days / 365.25 * 2 * np.pi) + 2 * np.random.default_rng(0).normal(size=len(days))
    X = pd.DataFrame({"day": START + days * DAY})
    assert rmse(AutoRegressor(members=["linear"]).fit(X[:1460], y[:1460]), X[1460:], y[1460:]) < 2.6


def test_the_latest_of_shuffled_years_are_tried_too():
    X, y = monthly(72)
    rows = np.random.default_rng(0).permutation(len(y))
    assert (
        "later 'year'" in AutoRegressor(model="linear").fit(X.iloc[rows], y[rows]).estimate_.alternatives[0].applies_to
    )


def test_intervals_widen_beyond_dates_that_are_in_no_order():
    rng = np.random.default_rng(0)
    days = np.append(rng.permutation(600), np.arange(600, 720))
    X = pd.DataFrame({"sold": START + days * DAY})
    y = 100 + 0.1 * days + rng.normal(size=len(days))
    # The vote cannot follow the trend, so only wider intervals can hold the later rows.
    low, high = AutoRegressor(model="knn").fit(X[:600], y[:600]).predict_interval(X[600:]).T
    assert np.mean((low <= y[600:]) & (y[600:] <= high)) > 0.8


def test_a_copy_is_still_found_after_a_spreadsheet_rounds_it():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 6)), rng.normal(size=200)
    model = AutoRegressor(model="linear").fit(np.tile(X, (2, 1)), np.tile(y, 2))
    assert np.allclose(model.predict(X.round(13)), y)
    assert not np.allclose(model.predict(X.round(3)), y, atol=0.5)


def test_copies_among_few_discrete_columns_show_by_their_targets():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(1, 6, (900, 5))).add_prefix("q")
    y = (X["q0"] + 2 * rng.normal(size=900)).to_numpy()
    twice = np.tile(np.arange(400), 2)
    assert_honest(AutoRegressor(members=["knn", "linear"]).fit(X.iloc[twice], y[twice]), X[400:], y[400:])
    assert not noticed(AutoRegressor(model="linear").fit(X, y), "copies")


def test_compact_dates_as_pandas_writes_them_beside_a_gap(folder):
    pd.DataFrame({"date": [20200131, np.nan, 20200229], "x": 1}).to_csv(folder / "t.csv", index=False)
    assert nearfit.read_table(folder / "t.csv")["date"].dt.day().to_list() == [31, None, 29]


def test_compact_dates_are_dates_only_by_their_name_and_if_all_are_real(folder):
    (folder / "t.csv").write_text("date,code,due day\n20200131,20200131,20200131\n20200229,20200229,20200230\n")
    table = nearfit.read_table(folder / "t.csv")
    assert table.row(1) == (pd.Timestamp("2020-02-29"), 20200229, 20200230)


@pytest.mark.parametrize(
    "columns",
    [
        {"month": np.arange(240) // 4 % 12},
        {"hour": np.arange(240) // 10},
        {"time": np.arange(240) * 1.5},
        {"model year": 1990 + np.arange(240) // 10},
        {"years_at_work": np.arange(240) // 6},
        {"reaction time": np.linspace(1, 2, 240)},
        {"day": np.arange(240) % 10, "plot": np.arange(240) // 10},
        {"year": 2000 + np.random.default_rng(0).integers(20, size=240)},
    ],
)
def test_numbers_that_only_sound_like_time_are_no_order(columns):
    X, y = plain_rows(240, np.random.default_rng(0))
    assert AutoRegressor(model="linear").fit(X.assign(**columns), y).time_ is None


def test_the_month_of_under_a_year_s_rows_is_no_feature():
    def treatment(n_days):
        return AutoRegressor(model="linear").fit(*drifting(n_days, 1)).treatments_["day"]

    assert "month" not in treatment(300)
    assert "month" in treatment(600)


@pytest.mark.parametrize(("name", "is_an_entity"), [("store_id", False), ("patient_nbr", True), ("USUBJID", True)])
def test_a_fixed_set_of_stores_is_a_category_but_people_are_not(name, is_an_entity):
    X, y = drifting(30, 12)
    y = y + 5 * np.random.default_rng(0).normal(size=12)[np.arange(len(y)) % 12]
    model = AutoRegressor(model="linear").fit(X.drop(columns="store").assign(**{name: np.arange(len(y)) % 12}), y)
    assert model.roles_[name] == ("entity" if is_an_entity else "category")


def altered(how, X, rng):
    return {
        "source": lambda: pd.concat([X.assign(source="shop"), X.assign(source="web")]),
        "stamp": lambda: pd.concat([X, X]).assign(stamp=rng.random(2 * len(X))),
        "gap": lambda: pd.concat([X, X.mask(np.eye(5, dtype=bool)[rng.integers(5, size=len(X))])]),
        "noise": lambda: pd.concat([X, X + rng.normal(0, 0.1, X.shape)]),
    }[how]().reset_index(drop=True)


@pytest.mark.parametrize("how", ["source", "stamp", "gap", "noise"])
def test_altered_copies_are_held_out_together(how):
    rng = np.random.default_rng(0)
    (X, y), (new, new_y) = plain_rows(300, rng), plain_rows(500, rng)
    model = AutoRegressor(members=["knn", "linear"]).fit(altered(how, X, rng), np.tile(y, 2))
    assert noticed(model, "are near-copies")
    assert_honest(model, altered(how, new, rng)[:500], new_y)


def test_a_copy_from_another_source_is_served_by_its_original():
    rng = np.random.default_rng(0)
    X, _ = plain_rows(200, rng)
    labels = rng.integers(2, size=200)
    model = AutoClassifier(members=["knn", "linear"]).fit(altered("stamp", X, rng), np.tile(labels, 2))
    assert model.estimate_.mean > 0.35
    assert np.array_equal(model.predict(X.assign(stamp=0.5)), labels)


def test_rounded_targets_and_repeated_trials_are_not_copies():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 300)
    assert not noticed(AutoRegressor(model="linear").fit({"x": x}, x.round()), "copies")
    X, y = plain_rows(150, rng)
    doses = np.repeat([0, 1], 150)
    trials = pd.concat([X, X], ignore_index=True).assign(dose=doses)
    assert not noticed(AutoRegressor(model="linear").fit(trials, np.tile(y, 2) + 3 * doses), "copies")
