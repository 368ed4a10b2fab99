"""One small model of each kind. Run as a script, it adds the fixtures that the current format lacks."""

import json
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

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

GAPPY = np.where(X > 0.9, np.nan, X)
WIDE = np.sin(np.arange(30 * 210.0) ** 1.5).reshape(30, 210)
# These download a network, so they need the `embed` extra.
PRETRAINED = {"auto_pretrained_text", "auto_pretrained_images"}


def shops(n_rows, n_shops):
    """A table with a category of many levels and one of two, and a number to predict."""
    a, b, noise = np.sin(np.arange(3.0 * n_rows) ** 1.5).reshape(n_rows, 3).T
    rows = np.arange(n_rows)
    shop, arm = rows * 7 % n_shops, rows % 2
    table = pl.DataFrame(
        {
            "a": a,
            "b": np.where(rows % 11, np.exp(3 * b), np.nan),
            "arm": np.where(arm, "left", "right"),
            "shop": [f"s{number}" for number in shop],
        }
    )
    return table, 3 * a * arm + np.abs(b) + np.sin(shop**2.0) + 0.1 * noise


def pictures(folder, stem=""):
    names = [f"{stem}{row}.png" for row in range(10)]
    for name, values in zip(names, X, strict=False):
        Image.fromarray(np.uint8(127 + 120 * np.outer(values, values).repeat(9, 0).repeat(9, 1))).save(folder / name)
    return pl.DataFrame({"image": names})


def cases(folder):
    """Each name's unfitted model, rows and targets. The images are written into `folder`, the current one."""
    large, large_numbers = shops(2600, 9)
    many, many_numbers = shops(360, 120)
    hours = np.datetime64("2021-03-27T00", "us") + np.arange(30) * 7 % 30 * np.timedelta64(5, "h")
    zoned = pl.Series("when", hours).dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Paris")
    photos = pictures(folder, "photo")
    long = [WORDS[0] * 70 + " the end", *WORDS[1:]]  # The first passes the length that the network declares.
    steps = SimpleImputer(add_indicator=True), StandardScaler(), PCA(3)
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
        "kernel_ridge": (nearfit.KernelRidge(kernel="laplacian"), X, NUMBERS),
        "kernel_ridge_cv": (nearfit.KernelRidgeCV(kernel="rbf", n_landmarks=9), sparse.csr_array(X), NUMBERS),
        "graph": (nearfit.KNeighborsTransformer(n_neighbors=2), X, None),
        "radius_graph": (nearfit.RadiusNeighborsTransformer(radius=1.2), X, None),
        "radius_classifier": (nearfit.RadiusNeighborsClassifier(1.2, outlier_label="most_frequent"), X, LABELS),
        "radius_regressor": (nearfit.RadiusNeighborsRegressor(1.2, weights="tricube"), X, NUMBERS),
        "outliers": (nearfit.LocalOutlierFactor(4, novelty=True), X, None),
        "centroids": (nearfit.NearestCentroid(shrink_threshold=0.1), X, LABELS),
        "density": (nearfit.KernelDensity(bandwidth="loo"), X, None),
        "imputer": (nearfit.KNNImputer(add_indicator=True), GAPPY, None),
        "plain_ridge_classifier": (nearfit.RidgeClassifier(), X, LABELS),
        "gower": (nearfit.KNeighborsClassifier(3, metric="gower"), TABLE, LABELS),
        "auto_gower": (nearfit.AutoRegressor(model="knn", metric="gower"), TABLE, NUMBERS),
        "pipeline": (make_pipeline(*steps, nearfit.Ridge()), GAPPY, NUMBERS),
        "auto_kernels": (nearfit.AutoRegressor(members=["kernel"]), TABLE, NUMBERS),
        "regression": (nearfit.LinearRegression(cov_type="HC3"), TABLE.fill_null("z"), NUMBERS),
        "series_encoder": (nearfit.SeriesEncoder(100), list(WIDE.reshape(30, -1, 2)[:, :40]), None),
        "auto_series": (nearfit.AutoClassifier(metric="dtw", members=["linear"]), WIDE[:12, :30], LABELS[:12]),
        "auto_runs": (nearfit.AutoRegressor(metric="levenshtein", members=["linear"]), [w[:9] for w in WORDS], NUMBERS),
        "auto_subtrees": (nearfit.AutoClassifier(metric="wl", members=["linear", "kernel"]), GRAPHS, LABELS),
        "auto_vector_kernel": (nearfit.AutoRegressor(members=["kernel"]), WIDE, NUMBERS),
        "auto_long_text": (
            nearfit.AutoClassifier(members=["kernel"]),
            pl.DataFrame({"text": [w * 30 for w in WORDS]}),
            LABELS,
        ),
        "regression_clusters": (
            nearfit.LinearRegression(cov_type="cluster"),
            TABLE.fill_null("z").with_columns(twice=2 * pl.col("a")),
            (NUMBERS, 1 + np.arange(30) % 2, np.arange(30) // 2),
        ),
        "auto_entities": (
            nearfit.AutoRegressor(model="linear"),
            many.select("a", patient_id=np.arange(360) // 6 * 3),
            many["a"].to_numpy() + 9 * np.sin(np.arange(360) // 6 * 2.0) + np.sin(np.arange(360.0) ** 1.3),
        ),
        "auto_copies": (nearfit.AutoRegressor(model="knn"), np.tile(WIDE[:, :9], (2, 1)), np.tile(NUMBERS, 2)),
        "auto_trees": (nearfit.AutoClassifier(members=["trees"]), many[:80], many_numbers[:80] > 1),
        "table_encoder": (nearfit.TableEncoder(), TABLE, LABELS),
        "auto_regressor": (nearfit.AutoRegressor(), TABLE, NUMBERS),
        "auto_text": (nearfit.AutoClassifier(), TABLE.with_columns(text=pl.Series(WORDS)), LABELS),
        "auto_vectors": (nearfit.AutoClassifier(metric="cosine"), X, LABELS),
        "auto_images": (nearfit.AutoClassifier(model="knn"), pictures(folder), LABELS[:10]),
        "command_line": (None, TABLE, LABELS),
        "weighted": (nearfit.KNeighborsRegressor(3), X, (NUMBERS, np.arange(30.0) % 3)),
        "text_encoder": (nearfit.TextEncoder(), WORDS, None),
        "auto_large_regressor": (nearfit.AutoRegressor(), large, large_numbers),
        "auto_large_classifier": (nearfit.AutoClassifier(), large, np.digitize(large_numbers, [0, 1.5])),
        "auto_groups": (nearfit.AutoRegressor(), many, (many_numbers, np.arange(360) // 6)),
        "auto_levels": (nearfit.AutoClassifier(), many, np.digitize(many_numbers, [0, 1.5])),
        "auto_levels_linear": (nearfit.AutoRegressor(model="linear"), many, many_numbers),
        "auto_levels_knn": (nearfit.AutoRegressor(model="knn"), many, many_numbers),
        "auto_time_zone": (nearfit.AutoRegressor(cv=KFold(3)), TABLE.with_columns(zoned), NUMBERS),
        "auto_wide_frame": (nearfit.AutoClassifier(), pl.DataFrame(WIDE), LABELS),
        "auto_maybe_vectors": (nearfit.AutoRegressor(), WIDE[:, :40], NUMBERS),
        "auto_sparse": (nearfit.AutoRegressor(), sparse.csr_array(X.clip(0)), NUMBERS),
        "auto_strings": (nearfit.AutoClassifier(metric="levenshtein"), WORDS, LABELS),
        "auto_pretrained_text": (nearfit.AutoClassifier(encoder="pretrained"), pl.DataFrame({"text": long}), LABELS),
        "auto_photos": (nearfit.AutoClassifier(), photos, LABELS[:10]),
        "auto_pretrained_images": (nearfit.AutoClassifier(encoder="pretrained"), photos, LABELS[:10]),
    }


def fit(model, rows, y):
    """A tuple for y also holds the later arguments of `fit`."""
    if model is not None:
        return model.fit(rows, *y) if isinstance(y, tuple) else model.fit(rows, y)
    rows.with_columns(y=y).write_csv("table.csv")
    run("fit", "table.csv", "--target", "y", "--out", "fitted")
    return nearfit.load("fitted")


def outputs(model, rows):
    methods = ["score_samples", "predict_proba", "predict_interval", "decision_function", "predict", "transform"]
    method = next(name for name in (*methods, "kneighbors") if hasattr(model, name))
    found = getattr(model, method)(rows[:5])
    return found[:, :20].toarray() if sparse.issparse(found) else np.asarray(found)


if __name__ == "__main__":
    import contextlib
    import tempfile

    from nearfit.storage.archive import FORMAT

    home = Path(__file__).resolve().parent / "formats" / str(FORMAT)
    home.mkdir(exist_ok=True)
    answers = home / "expected.json"
    expected = json.loads(answers.read_text("utf-8")) if answers.exists() else {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name, (model, rows, y) in cases(Path(scratch)).items():
            if name in expected:
                continue
            model = fit(model, rows, y)
            nearfit.save(model, home / f"{name}.nearfit")
            expected[name] = outputs(model, rows).tolist()
    answers.write_text(json.dumps(expected) + "\n")
