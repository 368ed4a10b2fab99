"""Accuracy and honesty on public tables, with 30% test splits."""

import json
import subprocess
import sys
import tempfile
from functools import cache

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn import neighbors
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, train_test_split

import nearfit

from harness import DATA, header, row, wanted

CLASSES = {"penguins": "species", "titanic": "survived", "adult": "income", "vehicle": "Class", "hypothyroid": "Class"}
CLASSES |= dict.fromkeys(["pendigits", "spambase", "phoneme", "segment", "credit_g", "magic"], "class")
NUMBERS = {"wine_quality": "quality", "abalone": "rings", "california_housing": "medianHouseValue"}
NUMBERS |= {"diamonds": "price", "concrete": "strength", "airfoil": "sound_pressure_db"}
# No default was chosen on these splits. A few rows swing a small table's ratio, so it gets up to ten of them.
SEEDS, ROWS_USED = range(7, 17), 10_000


def tables(names):
    return [name for name in names if wanted(name, DATA / "tables" / f"{name}.csv")]


def over_splits(name, measure):
    """The mean of each loss that `measure(name, seed)` returns."""
    seeds = SEEDS[: max(1, ROWS_USED // sum(map(len, split(name, SEEDS[0])[:2])))]
    return pd.DataFrame([measure(name, seed) for seed in seeds]).mean()


@cache
def split(name, seed):
    X = pd.read_csv(DATA / "tables" / f"{name}.csv").drop(columns="split", errors="ignore")
    y = X.pop((CLASSES | NUMBERS)[name])
    return train_test_split(
        X,
        np.unique(y, return_inverse=True)[1] if name in CLASSES else y.to_numpy(float),
        test_size=0.3,
        random_state=seed,
    )


def for_peers(name, seed):
    """Both parts with text as categories. Columns that are empty, or nearly all distinct text, are left out."""
    X, test, *_ = split(name, seed)
    both = pd.concat([X, test]).dropna(axis=1, how="all")
    texts = both.select_dtypes(exclude="number").nunique()
    both = both.drop(columns=texts.index[texts > 250]).astype(dict.fromkeys(texts.index[texts <= 250], "category"))
    return both[: len(X)], both[len(X) :]


@cache
def standardised(name, seed):
    parts = [pd.get_dummies(part, dtype=float) for part in for_peers(name, seed)]
    filled = [part.fillna(parts[0].median()).to_numpy() for part in parts]
    return [
        (part - filled[0].mean(axis=0)) / np.where(filled[0].std(axis=0) > 0, filled[0].std(axis=0), 1)
        for part in filled
    ]


def losses(name, seed, model, test):
    truth = split(name, seed)[3]
    if name in NUMBERS:
        return {"rmse": np.sqrt(np.mean((model.predict(test) - truth) ** 2))}
    probabilities = np.zeros((len(truth), 1 + max(truth.max(), model.classes_.max())))
    probabilities[:, model.classes_] = model.predict_proba(test)
    # Half a row keeps a ratio finite where one side makes no mistake.
    wrong = max(0.5, (probabilities.argmax(axis=1) != truth).sum())
    return {
        "error": wrong / len(truth),
        "log_loss": log_loss(truth, probabilities, labels=range(probabilities.shape[1])),
    }


@cache
def tuned_knn(name, seed):
    """scikit-learn's kNN with k in 1..50 and the weights tuned by 5 folds for each loss, from one search a fold."""
    (X, test), y, totals = standardised(name, seed), split(name, seed)[2], {}
    for train, held in KFold(5, shuffle=True, random_state=0).split(X):
        distances, rows = neighbors.NearestNeighbors(n_neighbors=50).fit(X[train]).kneighbors(X[held])
        votes = (y[:, None] if name in NUMBERS else np.eye(y.max() + 1)[y])[train][rows]
        inverse = np.where(distances[:, :1] == 0, distances == 0, 1 / np.maximum(distances, 1e-300))
        for weights, w in (("uniform", np.ones_like(distances)), ("distance", inverse)):
            means = (votes * w[:, :, None]).cumsum(axis=1) / w.cumsum(axis=1)[:, :, None]
            if name in NUMBERS:
                curves = {"rmse": (means[:, :, 0] - y[held, None]) ** 2}
            else:
                of_truth = np.maximum(means[np.arange(len(held)), :, y[held]], np.finfo(float).eps)
                curves = {"error": means.argmax(axis=2) != y[held, None], "log_loss": -np.log(of_truth)}
            for loss, curve in curves.items():
                totals.setdefault(loss, {}).setdefault(weights, np.zeros(50))[:] += curve.sum(axis=0)
    kind = neighbors.KNeighborsRegressor if name in NUMBERS else neighbors.KNeighborsClassifier
    picks = {loss: min(own.items(), key=lambda item: item[1].min()) for loss, own in totals.items()}
    return {
        loss: losses(name, seed, kind(int(curve.argmin()) + 1, weights=weights).fit(X, y), test)[loss]
        for loss, (weights, curve) in picks.items()
    }


def plain_knn(name, seed):
    (X, test), y = standardised(name, seed), split(name, seed)[2]
    models = {loss: nearfit.KNeighborsClassifierCV(loss=loss).fit(X, y) for loss in ("log_loss", "error")}
    return {loss: losses(name, seed, model, test)["log_loss"] for loss, model in models.items()}


def probabilities():
    header("table", "log loss over scikit-learn's, loss='log_loss'", "with the default loss")
    ratios = []
    for name in tables(CLASSES):
        ratios.append(over_splits(name, plain_knn) / over_splits(name, tuned_knn)["log_loss"])
        row(name, *ratios[-1])
    row("geometric mean", *gmean(ratios))


def features():
    header("data", "options", "error", "standard error", "baseline")
    objects, folder = DATA / "objects", tempfile.mkdtemp()
    if (objects / "banking77.csv").exists():
        for part, rows in pd.read_csv(objects / "banking77.csv").groupby("split"):
            rows.drop(columns="split").to_csv(f"{folder}/{part}.csv", index=False)
    banking = [f"{folder}/train.csv", "--test", f"{folder}/test.csv", "--target", "category"]
    for name, arguments, options in [
        ("objects/mutag.jsonl", ["--target", "label"], "--metric wl"),
        ("objects/mutag.jsonl", ["--target", "label"], "--metric graph_edit"),
        ("objects/splice.csv", ["--target", "class"], "--metric levenshtein"),
        ("objects/surnames.csv", ["--target", "language"], "--metric levenshtein"),
        ("scenes", [], ""),
        ("scenes", [], "--encoder pretrained"),
        ("objects/banking77.csv", banking, ""),
        ("objects/banking77.csv", banking, "--encoder pretrained"),
        ("embeddings/banking77_minilm.npz", [], ""),
    ]:
        if wanted(f"{name} {options}", DATA / name):
            command = [
                sys.executable,
                "-m",
                "nearfit",
                "fit",
                *[DATA / name] * (arguments is not banking),
                *arguments,
                *options.split(),
                "--json",
            ]
            done = subprocess.run(command, capture_output=True, text=True)
            found = json.loads(done.stdout or "{}")
            row(
                name,
                options,
                *(
                    [f"{found[key]:.2%}" for key in ("estimate", "se", "baseline")]
                    if found
                    else done.stderr.splitlines()[-1:]
                ),
            )
