"""Figures for rare classes, weights, the audit, and the flags that act on predictions."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import nearfit
from nearfit import AutoClassifier, AutoRegressor
from nearfit.auto.quality import Outcomes, Quality
from nearfit.auto.target import Classes
from nearfit.selection.ranking import Ranking

from support import people, run


def loans(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)).round(3), columns=["debt", "=1+1", "age"])
    return X, np.where(rng.random(n_rows) < 1 / (1 + np.exp(3.3 - X["debt"])), "bad", "good")


@given(st.integers(2, 60), st.integers(0, 999))
def test_ranking_figures_are_scikit_learns_with_ties_and_weights(n_rows, seed):
    rng = np.random.default_rng(seed)
    chances, weights = rng.random(n_rows).round(1), np.append([1, 1], rng.integers(3, size=n_rows - 2))
    truth = np.append([True, False], rng.random(n_rows - 2) < 0.3)
    tally = Ranking(chances, truth).tally(weights)
    assert tally.auc() == pytest.approx(metrics.roc_auc_score(truth, chances, sample_weight=weights))
    assert tally.average_precision() == pytest.approx(
        metrics.average_precision_score(truth, chances, sample_weight=weights)
    )


def test_a_useful_ranking_of_a_rare_class_is_said_to_be_so():
    X, y = loans(1200)
    model = AutoClassifier(members=["linear", "knn"]).fit(X, y)
    held_out, quality = model.held_out_, model.estimate_.quality
    truth, answers = y[held_out.rows], model.classes_[held_out.answers]
    chances = np.where(answers == "bad", held_out.confidences, 1 - held_out.confidences)
    is_bad = truth == "bad"
    assert (model.positive_, model.findings_) == ("bad", [])
    assert {name: score.mean for name, score in quality.scores.items()} == pytest.approx(
        {
            "auc": metrics.roc_auc_score(is_bad, chances),
            "average_precision": metrics.average_precision_score(is_bad, chances),
            "lift": is_bad[np.argsort(-chances)[:120]].mean() / is_bad.mean(),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, answers),
        }
    )
    assert_allclose([own.recall.mean for own in quality.classes], metrics.recall_score(truth, answers, average=None))
    assert len(quality.thresholds) > 5
    for threshold, n_flagged, precision, recall in quality.thresholds:
        flags = chances >= threshold
        expected = flags.sum(), metrics.precision_score(is_bad, flags), metrics.recall_score(is_bad, flags)
        assert (n_flagged, precision, recall) == pytest.approx(expected)


def test_standard_errors_are_the_spread_between_samples():
    def measure(rng):
        chances = rng.beta(1, 7, 1000)
        outcomes = Outcomes((rng.random(1000) < chances) * 1, (chances > 0.3) * 1, chances, chances)
        return list(Quality.of(outcomes, Classes(np.arange(2), np.arange(1)), None, None, 1).scores.values())

    means, ses = np.array([measure(np.random.default_rng(seed)) for seed in range(40)]).T
    assert_allclose(ses.mean(axis=1), means.std(axis=1), rtol=0.3)


def test_figures_of_numbers():
    X, _ = loans(300)
    y = np.exp(X["debt"] + 0.2 * X["age"] ** 2).to_numpy()
    model = AutoRegressor(model="knn").fit(X[:200], y[:200])
    predicted, scores = model.predict(X[200:]), model.evaluate(X[200:], y[200:]).quality.scores
    assert scores["r2"].mean == pytest.approx(metrics.r2_score(y[200:], predicted))
    assert scores["typical_error"].mean == pytest.approx(np.median(np.abs(predicted / y[200:] - 1)))


@pytest.mark.parametrize("member", ["knn", "local", "linear", "kernel", "trees"])
@pytest.mark.parametrize("kind", [AutoClassifier, AutoRegressor])
@pytest.mark.thorough
def test_a_weight_acts_like_repeated_rows(kind, member):
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(2, 500, 2))
    y = (rng.random(500) < 1 / (1 + np.exp(-2 * X[:, 0]))) * 1
    model = kind(members=[member], cv=3).fit(X, y, sample_weight=1 + 3 * y)
    chances = model.predict(queries) if kind is AutoRegressor else model.predict_proba(queries)[:, 1]
    # Four copies of each positive row make the odds four times as high. Without them, chances are 0.2 lower.
    assert abs(np.mean(chances - 1 / (1 + np.exp(-2 * queries[:, 0]) / 4))) < 0.05
    assert model.estimate_.baseline == pytest.approx(0.2 if kind is AutoClassifier else 0.16, abs=0.03)


def test_rows_of_no_weight_are_absent_and_the_others_keep_their_numbers():
    X, y = loans(240)
    weights = np.arange(240) % 3 > 0
    model = AutoRegressor(members=["knn"]).fit(X, X["debt"].where(weights, 1e6) + 9, sample_weight=weights)
    assert_array_equal(
        model.predict(X), AutoRegressor(members=["knn"]).fit(X[weights], X["debt"][weights] + 9).predict(X)
    )
    assert model.kneighbors(X[200:201])[1][0, 0] == model.explain(X, 200).neighbors["row"][0] == 200
    assert_array_equal(model.fit(X, X["debt"]).training_row_numbers_, range(240))
    balanced = AutoClassifier(model="linear", class_weight="balanced").fit(X, y)
    assert balanced.estimate_.baseline == pytest.approx(0.5, abs=0.1)


def test_the_audit_finds_what_was_planted():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    X[:, 0] += 4 * np.sign(X[:, 0])
    X[250], X[77, 3] = X[30] + 1e-3, 25
    y = (X[:, 0] > 0) ^ np.isin(range(300), [5, 150, 250])
    audit = AutoClassifier(members=["knn", "linear"]).fit(X, y).audit()
    assert set(audit.mislabelled["row"]) == {5, 150, 250}
    assert all((y[rows] == suggested).all() for rows, suggested in audit.mislabelled["neighbors", "suggested"].rows())
    assert audit.duplicates["row", "neighbors", "targets_differ"].rows() == [(250, [30], True)]
    assert audit.outliers["row"][0] == 77


@pytest.fixture
def fitted(folder):
    X, y = loans(400)
    X.assign(who=[f"c{row % 399}x" for row in range(400)], w=np.arange(400) % 3, y=y).to_csv("t.csv", index=False)
    options = "--target y --drop who --weight w --positive BAD --members knn,linear --out m --json"
    return json.loads(run("fit", "t.csv", *options.split()).stdout)


def test_the_command_line(fitted):
    assert (fitted["positive"], fitted["n_rows"], next(iter(fitted["importances"]))) == ("bad", 266, "debt")
    assert fitted["auc"] == nearfit.load("m").estimate_.quality.scores["auc"].mean
    assert "w" not in fitted["columns"]
    table = pl.read_csv(io.StringIO(run("predict", "m", "t.csv", "--threshold", 0.1, "--reasons", 3).stdout))
    assert_array_equal(table["prediction"] == "bad", table["p_bad"] >= 0.1)
    assert table.sort("rank")["p_bad"].is_sorted(descending=True)
    assert table.sort("rank")["reason_1"][0].startswith("debt = ")
    assert table["reason_3"].str.starts_with("'=1+1 = ").any()
    by_id = run("explain", "m", "t.csv", "--by", "who", "--row", "c7x", "--row", "c9x", "--report", "r.html").stdout
    assert (
        by_id.replace("who c7x", "Row 7").replace("who c9x", "Row 9")
        == run("explain", "m", "t.csv", "--row", 7, "--row", 9).stdout
    )
    assert "Likely wrong labels" in run("audit", "m", "--out", "found.csv").stdout
    found = pl.read_csv("found.csv")
    assert (found["line"] == found["row"] + 2).all()
    assert (found["row"] % 3 > 0).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit t.csv --target y --positive awful", "no class 'awful'"),
        ("fit t.csv --target w --positive 1", "one of two"),
        ("fit t.csv --target debt --positive 1", "need classes"),
        ("fit t.csv --target y --weight debt", "negative weight"),
        ("fit t.csv --target y --weight who", "weight column 'who'"),
        ("fit t.csv --target y --class-weight bad=-1", "LABEL=X"),
        ("predict m t.csv --threshold 30", "from 0 to 1"),
        ("predict three t.csv --threshold 0.3", "two classes, but this one has 3"),
        ("explain m t.csv --by who --row c0x", "repeated"),
        ("explain m t.csv --by who --row nobody", "No row has"),
        ("explain m t.csv --row c3x", "add --by"),
    ],
)
@pytest.mark.thorough
def test_refusals(fitted, line, message):
    if "three" in line:
        run("fit", "t.csv", "--target", "w", "--model", "knn", "--out", "three")
    assert message in run(*line.split(), fails=True).stderr


def test_a_chosen_threshold_is_evaluated(folder):
    table = pl.DataFrame(people(200)).drop("price")
    table.write_csv("t.csv")
    run("fit", "t.csv", "--target", "label", "--positive", "yes", "--model", "linear", "--out", "m")
    (found,) = json.loads(run("evaluate", "m", "t.csv", "--threshold", 0.2, "--json").stdout)["thresholds"]
    flagged = table["label"].filter(nearfit.load("m").predict_proba(table)[:, 1] >= 0.2)
    assert (found["n_flagged"], found["precision"]) == (len(flagged), (flagged == "yes").mean())
