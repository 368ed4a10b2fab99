"""The auto models on 51 public tables: accuracy beside default CatBoost, honesty, intervals and time.

A table of under 2,500 rows is split three times and any other once, 70% to 30%. Losses are averaged over the splits.
Ratios add 0.002 to both error rates or log losses, and are summarised by their geometric mean.
"""

import json
import time
from functools import cache

import numpy as np
import pandas as pd
from scipy.stats import gmean

import nearfit
from nearfit.runtime.threads import thread_count

from harness import DATA, header, row, wanted

SUITE = DATA / "suite"
LEVEL = 0.9
# Drawn at random, once, from the tables that no target names. They take no part in choosing any default.
UNTUNED = [
    "abalone", "adult", "attrition", "card_default", "cmc", "computers", "email", "house_16h", "kr_vs_kp", "magic",
    "mortgages", "optdigits", "phoneme", "saratoga", "telco_churn", "waveform_40", "wind",
]  # fmt: skip
TIMED = ["penguins", "titanic", "concrete", "car", "ames", "segment", "abalone", "phoneme", "texture", "telco_churn"]
TIMED += ["lending_club", "elevators", "california_housing", "sleep", "adult", "kin40k"]


@cache
def index():
    return json.loads((SUITE / "index.json").read_text("utf-8"))


def tables():
    return [name for name in sorted(index()) if wanted(name, SUITE / f"{name}.parquet")]


def is_regression(name):
    return index()[name]["task"] == "regression"


def splits(name, seeds=None):
    X = pd.read_parquet(SUITE / f"{name}.parquet")
    y = X.pop(index()[name]["target"]).to_numpy()
    for seed in seeds or range(3 if len(X) < 2500 else 1):
        train, test = np.split(np.random.default_rng(seed).permutation(len(X)), [int(0.7 * len(X))])
        yield X.iloc[train], y[train], X.iloc[test], y[test]


def unfitted(name, **options):
    return (nearfit.AutoRegressor if is_regression(name) else nearfit.AutoClassifier)(**options)


def of_numbers(model, X, y):
    predictions, (lower, upper) = model.predict(X), model.predict_interval(X, LEVEL).T
    missed_by = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    fifths = [np.mean(missed_by[rows] == 0) for rows in np.array_split(np.argsort(predictions, kind="stable"), 5)]
    return {
        "rmse": np.sqrt(np.mean((predictions - y) ** 2)),
        "covered": np.mean(missed_by == 0),
        "worst fifth": min(fifths),
        "best fifth": max(fifths),
        "interval score": np.mean(upper - lower + 2 / (1 - LEVEL) * missed_by),
    }


def of_classes(model, X, y):
    probabilities, is_truth = model.predict_proba(X), model.classes_ == y[:, None]
    losses = {
        "error": 1 - is_truth[np.arange(len(y)), probabilities.argmax(axis=1)].mean(),
        "log_loss": -np.log(np.maximum((probabilities * is_truth).sum(axis=1), 1e-15)).mean(),
    }
    if hasattr(model, "predict_set"):
        losses["covered"] = (model.predict_set(X, LEVEL) & is_truth).any(axis=1).mean()
    return losses


def is_honest(model, train, X, y):
    """Whether the test loss is within two standard errors of the estimate, on the rows that the estimate is for."""
    if "copy" in getattr(model.estimate_, "applies_to", ""):
        is_new = ~np.isin(*(pd.util.hash_pandas_object(rows, index=False) for rows in (X, train)))
        X, y = X[is_new], y[is_new]
    claimed, found = model.estimate_, model.evaluate(X, y)
    return abs(found.mean - claimed.mean) <= 2 * np.hypot(claimed.se, found.se)


@cache
def measured(name, members):
    """One row of figures for each split."""
    figures = []
    for train, y_train, X, y in splits(name):
        seconds, model = seconds_and_result(unfitted(name, members=members).fit, train, y_train)
        losses = (of_numbers if is_regression(name) else of_classes)(model, X, y)
        figures.append(
            losses | {"honest": is_honest(model, train, X, y), "seconds": seconds, "rows": len(train) + len(X)}
        )
    return pd.DataFrame(figures)


def ratios(name, members=None):
    ours, theirs = measured(name, members).mean(), index()[name]["catboost"]
    offset = 0 if is_regression(name) else 0.002
    found = {loss: (ours[loss] + offset) / (value + offset) for loss, value in theirs.items()}
    return found | {"deciding": found.get("log_loss") or found["rmse"]}


def compare_with_catboost(members=None):
    header("table", "error rate", "log loss", "RMSE", "seconds")
    found = {}
    for name in tables():
        found[name] = ratios(name, members)
        row(
            name,
            *(found[name].get(loss, "") for loss in ("error", "log_loss", "rmse")),
            measured(name, members)["seconds"].mean(),
        )
    print()
    header("tables", "error rate", "log loss", "RMSE", "won", "worst")
    frame = pd.DataFrame(found).T.reindex(columns=["error", "log_loss", "rmse", "deciding"])
    is_untuned = frame.index.isin(UNTUNED)
    for title, part in {"all": frame, "tuned on": frame[~is_untuned], "not tuned on": frame[is_untuned]}.items():
        if len(part):
            means = [gmean(part[loss].dropna()) for loss in ("error", "log_loss", "rmse")]
            row(title, *means, f"{(part['deciding'] < 1).sum()} of {len(part)}", part["deciding"].max())


def accuracy():
    compare_with_catboost()


def without_trees():
    compare_with_catboost(("knn", "local", "linear", "kernel"))


def honesty():
    header("table", "90% intervals or sets cover", "least fifth", "most fifth", "interval score", "honest splits")
    verdicts = []
    for name in tables():
        means, honest = measured(name, None).mean(), measured(name, None)["honest"]
        verdicts += list(honest)
        shares = [f"{means[key]:.1%}" if key in means else "" for key in ("covered", "worst fifth", "best fifth")]
        row(name, *shares, means.get("interval score", ""), f"{honest.sum()} of {len(honest)}")
    row("all", "", "", "", "", f"{sum(verdicts)} of {len(verdicts)}")
    rngs = map(np.random.default_rng, range(10))
    if wanted("shuffled labels"):
        models = [nearfit.AutoClassifier().fit(rng.normal(size=(200, 100)), np.arange(200) % 2) for rng in rngs]
        print(f"\nOn ten tables of noise, the mean estimate is {np.mean([own.estimate_.mean for own in models]):.1%}.")


def seconds_and_result(work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def one_row_ms(model, cells):
    return 1000 * np.median([seconds_and_result(model.predict, cells)[0] for _ in range(60)])


def auto():
    """One fit of each, on the first split. Then one row, as a pandas frame and in the form that each takes fastest."""
    import catboost

    one_row = "one-row frame, ms", "CatBoost, ms", "ratio", "dict, ms", "CatBoost's list, ms", "ratio"
    header("table", "training rows", "nearfit, s", "CatBoost, s", "ratio", *one_row)
    ratios = []
    for name in ("penguins", "concrete"):  # Loads the compiled kernels.
        unfitted(name).fit(*next(splits(name))[:2])
    for name in filter(tables().__contains__, TIMED):
        train, y, _, _ = next(splits(name))
        words = list(train.select_dtypes(exclude="number").columns)
        as_words = train.astype(dict.fromkeys(words, str)).fillna(dict.fromkeys(words, "missing"))
        kind = catboost.CatBoostRegressor if is_regression(name) else catboost.CatBoostClassifier
        peer = kind(cat_features=words, thread_count=thread_count(), verbose=False, allow_writing_files=False)
        theirs, _ = seconds_and_result(peer.fit, as_words, y)
        ours, model = seconds_and_result(unfitted(name).fit, train, y)
        pairs = [
            (ours, theirs),
            (one_row_ms(model, train[:1]), one_row_ms(peer, as_words[:1])),
            (one_row_ms(model, train[:1].to_dict("records")), one_row_ms(peer, as_words.iloc[0].tolist())),
        ]
        ratios.append([own / other for own, other in pairs])
        row(name, len(train), *(cell for own, other in pairs for cell in (own, other, own / other)))
    row("geometric mean", "", *(cell for mean in gmean(ratios) for cell in ("", "", mean)))
