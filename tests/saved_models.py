"""One small model of each kind. Run as a script, it writes the fixtures of a *new* format version."""

import json
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image
from scipy import sparse
from sklearn.model_selection import KFold

import nearfit

from support import run

# Plain arithmetic, since a random generator's stream may change between NumPy releases.
X = np.sin(np.arange(120.0) ** 1.5).reshape(30, 4)
NUMBERS, LABELS = X @ [1, 2, 0, 0], np.where(X[:, 0] > 0, "up", "down")
WORDS = [f"{label} and {'ab'[row % 2] * (row % 7)} again {row}" for row, label in enumerate(LABELS)]
GRAPHS = [{"nodes": list(word[:4]), "edges": [[0, 1 + row % 3, "x"]]} for row, word in enumerate(WORDS)]
TABLE = pl.DataFrame(
    {
        "a": X[:, 0],
        "b": np.exp(4 * X[:, 1]),
        "c": ["x", "y", None] * 10,
        "d": [f"2020-01-{1 + row:02}" for row in range(30)],
    }
)


def pictures(folder):
    for row, values in enumerate(X[:10]):
        Image.fromarray(np.uint8(127 + 120 * np.outer(values, values).repeat(9, 0).repeat(9, 1))).save(
            folder / f"{row}.png"
        )
    return pl.DataFrame({"image": [f"{row}.png" for row in range(10)]})


def cases(folder):
    """Each name's unfitted model, rows and targets. The images are written into `folder`, the current one."""
    return {
        "search": (nearfit.NearestNeighbors(metric="mahalanobis"), X, None),
        "classifier": (nearfit.KNeighborsClassifier(4, beta=2, tie_break="random", random_state=0), X, LABELS),
        "regressor": (nearfit.KNeighborsRegressor(metric="cosine"), sparse.csr_array(X), NUMBERS),
        "strings": (nearfit.KNeighborsClassifierCV(range(1, 5), metric="levenshtein", cv=KFold(3)), WORDS, LABELS),
        "series": (
            nearfit.KNeighborsRegressorCV([2, 3], metric="dtw"),
            [x[: 2 + r % 3] for r, x in enumerate(X)],
            NUMBERS,
        ),
        "graphs": (nearfit.KNeighborsClassifier(metric="wl"), GRAPHS, LABELS),
        "local": (nearfit.LocalLinearRegressor(9), X, NUMBERS),
        "least_squares": (nearfit.LinearRegression(), X, NUMBERS),
        "ridge": (nearfit.Ridge(), X, NUMBERS),
        "ridge_cv": (nearfit.RidgeCV([1, 5]), X, NUMBERS),
        "ridge_classifier": (nearfit.RidgeClassifierCV([1, 5]), X, LABELS),
        "table_encoder": (nearfit.TableEncoder(), TABLE, LABELS),
        "auto_regressor": (nearfit.AutoRegressor(), TABLE, NUMBERS),
        "auto_text": (nearfit.AutoClassifier(), TABLE.with_columns(text=pl.Series(WORDS)), LABELS),
        "auto_vectors": (nearfit.AutoClassifier(metric="cosine"), X, LABELS),
        "auto_images": (nearfit.AutoClassifier(model="knn"), pictures(folder), LABELS[:10]),
        "command_line": (None, TABLE, LABELS),
    }


def fit(model, rows, y):
    if model is not None:
        return model.fit(rows, y)
    rows.with_columns(y=y).write_csv("table.csv")
    run("fit", "table.csv", "--target", "y", "--out", "fitted")
    return nearfit.load("fitted")


def outputs(model, rows):
    method = next(
        name
        for name in ("predict_proba", "predict_interval", "predict", "transform", "kneighbors")
        if hasattr(model, name)
    )
    return np.asarray(getattr(model, method)(rows[:5]))


if __name__ == "__main__":
    import contextlib
    import tempfile

    from nearfit.storage.archive import FORMAT

    home, expected = Path(__file__).resolve().parent / "formats" / str(FORMAT), {}
    home.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name, (model, rows, y) in cases(Path(scratch)).items():
            model = fit(model, rows, y)
            nearfit.save(model, home / f"{name}.nearfit")
            expected[name] = outputs(model, rows).tolist()
    (home / "expected.json").write_text(json.dumps(expected) + "\n")
