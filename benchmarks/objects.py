"""Strings and series."""

import numpy as np
import polars as pl
from dtaidistance import dtw
from rapidfuzz import distance, process

import nearfit

from harness import DATA, race, race_header, wanted

SCORERS = {
    "levenshtein": (distance.Levenshtein.distance, np.int32),
    "damerau": (distance.DamerauLevenshtein.distance, np.int32),
    "jaro_winkler": (distance.JaroWinkler.distance, np.float32),
}


def objects():
    race_header()
    for name, window in [("OSULeaf", 0.07), ("GunPoint", 1.0)]:
        if wanted(title := f"1-NN DTW, {name}, window {window}", path := DATA / "series" / f"{name}.npz"):
            X, Q = (np.load(path)[key].astype(float) for key in ("X_train", "X_test"))

            def theirs(X=X, Q=Q, window=window):
                block, reach = ((0, len(Q)), (len(Q), len(Q) + len(X))), int(np.ceil(window * X.shape[1])) + 1
                matrix = dtw.distance_matrix_fast(np.vstack([Q, X]), window=reach, block=block, compact=True)
                return np.reshape(matrix, (len(Q), -1)).min(axis=1)

            model = nearfit.NearestNeighbors(1, metric="dtw", metric_params={"window": window})
            race(
                title,
                lambda X=X, Q=Q, model=model: model.fit(X).kneighbors(Q)[0][:, 0],
                {"dtaidistance": theirs},
                np.allclose,
            )
    for name, column, metric in [
        ("surnames", 0, "levenshtein"),
        ("splice", 1, "levenshtein"),
        ("banking77", 0, "levenshtein"),
        ("surnames", 0, "damerau"),
        ("surnames", 0, "jaro_winkler"),
    ]:
        if wanted(title := f"{metric}, {name}, k = 10", path := DATA / "objects" / f"{name}.csv"):
            strings = pl.read_csv(path)[:, column].shuffle(0).to_list()
            cut = min(len(strings) // 4, 1000 if metric == "damerau" else 4000)
            X, Q = strings[cut:], strings[:cut]

            def full_matrix(X=X, Q=Q, metric=metric):
                matrix = process.cdist(Q, X, scorer=SCORERS[metric][0], dtype=SCORERS[metric][1], workers=-1)
                return np.sort(np.take_along_axis(matrix, np.argpartition(matrix, 9)[:, :10], 1))

            model = nearfit.NearestNeighbors(10, metric=metric)
            race(
                title,
                lambda X=X, Q=Q, model=model: model.fit(X).kneighbors(Q)[0],
                {"RapidFuzz": full_matrix},
                lambda a, b: np.allclose(a, b, atol=1e-6),
            )
