"""The audit's hit rate on flipped labels, and the cost of reasons."""

import numpy as np
import pandas as pd
from suite import SUITE, index, seconds_and_result

import nearfit

from harness import DATA, header, row, wanted

FLIPPED = 0.02
EMBEDDINGS = DATA / "embeddings" / "banking77_minilm.npz"


def labelled_sets():
    for name in ("pendigits", "spambase"):
        if wanted(name, SUITE / f"{name}.parquet"):
            X = pd.read_parquet(SUITE / f"{name}.parquet")
            yield name, X, X.pop(index()[name]["target"])
    if wanted("banking77 embeddings", EMBEDDINGS):
        arrays = np.load(EMBEDDINGS)
        yield "banking77 embeddings", arrays["X_train"], arrays["y_train"]


def audit():
    header("data", "labels flipped", "share of as many top suspects that were flipped")
    for name, X, labels in labelled_sets():
        rng = np.random.default_rng(0)
        classes, y = np.unique(labels, return_inverse=True)
        flipped = rng.choice(len(y), round(FLIPPED * len(y)), replace=False)
        y[flipped] = (y[flipped] + rng.integers(1, len(classes), len(flipped))) % len(classes)
        suspects = nearfit.AutoClassifier().fit(X, y).audit().mislabelled["row"][: len(flipped)]
        row(name, len(flipped), f"{np.isin(flipped, suspects).mean():.1%}")


def reasons():
    X = np.random.default_rng(0).normal(size=(103_000, 20))
    model = nearfit.AutoRegressor().fit(X[:3000], np.sin(2 * X[:3000, 0]) + X[:3000, 1] * X[:3000, 2])
    model.contributions(X[:1])
    of_reasons, _ = seconds_and_result(model.contributions, X[3000:4000])
    of_predictions, _ = seconds_and_result(model.predict, X[3000:])
    header("reasons for 1,000 rows of 20 columns, s", "predicting 100,000 rows, s", "rows predicted in the same time")
    row(of_reasons, of_predictions, f"{round(100_000 * of_reasons / of_predictions, -4):,.0f}")
