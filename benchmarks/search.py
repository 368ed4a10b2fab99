"""Build plus query, against the fastest exact peer."""

import os
from functools import partial

import faiss
import numpy as np
from pykdtree.kdtree import KDTree
from scipy import sparse
from scipy.spatial import cKDTree
from sklearn import neighbors as sklearn_neighbors
from sklearn.metrics import pairwise_distances

import nearfit
from nearfit.search.dense.processor import available_screens

from harness import DATA, FASHION, fashion, header, megabytes, race, race_header, row, timed, vectors, wanted

try:
    from sklearnex import neighbors as intelex
except ImportError:
    intelex = None

FAISS_METRICS = {"euclidean": faiss.METRIC_L2, "cosine": faiss.METRIC_INNER_PRODUCT, "manhattan": faiss.METRIC_L1}
FAISS_METRICS |= {"chebyshev": faiss.METRIC_Linf, "minkowski": faiss.METRIC_Lp}
POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf, "minkowski": 3}


def by_estimator(module, X, Q, k, **options):
    return module.NearestNeighbors(n_neighbors=k, **options).fit(X).kneighbors(Q)


def by_faiss(X, Q, k, metric):
    X, Q = (np.array(rows, np.float32, copy=metric == "cosine" or None) for rows in (X, Q))
    if metric == "cosine":
        faiss.normalize_L2(X)
        faiss.normalize_L2(Q)
    return faiss.knn(Q, X, k, FAISS_METRICS[metric], 3)


def compare(name, X, Q, k=10, metric="euclidean", only=None, **params):
    """Q=None queries the rows themselves."""
    options = {"metric": metric, "p": 3 if metric == "minkowski" else 2, "metric_params": params or None}
    dense, queries, extra = not sparse.issparse(X), X if Q is None else Q, Q is None
    peers = {"scikit-learn": partial(by_estimator, sklearn_neighbors, X, Q, k, n_jobs=-1, **options)}
    if dense and metric in FAISS_METRICS and X.shape[0] * queries.shape[0] < 3e9:
        peers["faiss"] = partial(by_faiss, X, queries, k + extra, metric)
    if dense and metric in FAISS_METRICS and intelex:
        peers["intelex"] = partial(by_estimator, intelex, X, Q, k, **options)
    if dense and metric in POWERS and X.shape[1] <= 16:
        peers["cKDTree"] = lambda: cKDTree(X, balanced_tree=False).query(
            queries, k + extra, p=POWERS[metric], workers=-1
        )
    if dense and metric == "euclidean" and X.shape[1] <= 16:
        peers["pykdtree"] = lambda: KDTree(X).query(queries, k + extra)

    def exact(found, _):
        some = np.unique(np.linspace(0, queries.shape[0] - 1, 3).astype(int))
        power = {"p": 3} if metric == "minkowski" else params
        for query in some:
            if metric == "euclidean" and dense:  # The usual expansion of the square is not exact.
                distances = np.concatenate(
                    [np.linalg.norm(part - queries[query].astype(float), axis=1) for part in np.array_split(X, 64)]
                )
            else:
                distances = pairwise_distances(queries[[query]].astype(float), X.astype(float), metric, **power)[0]
            if not np.allclose(
                np.sort(distances)[extra : k + extra],
                found[0][query],
                rtol=1e-9,
                atol=1e-7 * (metric != "euclidean" or not dense),
            ):
                return False
        return True

    ours = partial(by_estimator, nearfit, X, Q, k, **options)
    route = nearfit.NearestNeighbors(**options).fit(X)._index.route(queries, k)
    ours()
    race(
        name,
        ours,
        {peer: work for peer, work in peers.items() if not only or peer in only},
        exact,
        route,
        megabytes(ours),
    )


def split(kind, n_rows, width, n_queries, dtype="float32"):
    rows = vectors(kind, n_rows + (n_queries or 0), width, dtype)
    return rows[:n_rows], rows[n_rows:] if n_queries else None


def wide():
    race_header("path", "extra MB")
    embeddings = DATA / "embeddings" / "banking77_minilm.npz"
    cases = {
        f"{n:,} × {width}, {q:,} queries": (partial(split, kind, n, width, q), "euclidean")
        for kind, n, width, q in [
            ("clustered", 100_000, 64, 5000),
            ("clustered", 100_000, 128, 5000),
            ("uniform", 80_000, 256, 4000),
            ("clustered", 60_000, 768, 3000),
        ]
    }
    cases["Fashion-MNIST, 3,000 queries"] = (
        lambda: [part.astype(np.float32) for part in fashion()],
        "euclidean",
        FASHION,
    )
    cases["banking77 MiniLM, cosine"] = (
        lambda: [np.load(embeddings)[key].astype(np.float32) for key in ("X_train", "X_test")],
        "cosine",
        embeddings,
    )
    for name, (make, metric, *needs) in cases.items():
        for screen in available_screens():
            if wanted(f"{name}, {screen}", *needs):
                os.environ["NEARFIT_SCREEN"] = screen
                compare(
                    name,
                    *make(),
                    metric=metric,
                    only=None if screen == available_screens()[0] or not intelex else ["intelex"],
                )
                del os.environ["NEARFIT_SCREEN"]


def hard():
    race_header("path", "extra MB")
    rng, X = np.random.default_rng(0), vectors("clustered", 52_000, 128, "float64")
    cases = {
        "offset 1e9": X + 1e9,
        "one column 1e6 times wider": X * np.r_[1e6, np.ones(127)],
        "outliers": X * np.where(rng.random((len(X), 1)) < 0.01, 1e8, 1),
        "3 tight clusters 1e4 apart": X + 1e5 * rng.normal(size=(3, 128))[rng.integers(3, size=len(X))],
        "2 tight clusters 1e9 apart": X + 1e10 * rng.normal(size=(2, 128))[rng.integers(2, size=len(X))],
        "95% one row": X * (rng.random((len(X), 1)) < 0.05),
        "values near 1e140": X * 1e140,
        "values near 1e-140": X * 1e-140,
    }
    for name, rows in cases.items():
        if wanted(name):
            compare(name, rows[2000:], rows[:2000], only=["scikit-learn"])


GRID = [
    ("uniform", 100_000, 2, 200_000, 1, "float64"),
    ("clustered", 2_000_000, 2, 1000, 10, "float32"),
    ("uniform", 1_000_000, 3, 200_000, 10, "float32"),
    ("clustered", 300_000, 3, None, 10, "float64"),
    ("uniform", 100_000, 3, 20_000, 100, "float64"),
    ("duplicates", 200_000, 3, 50_000, 10, "float32"),
    ("uniform", 1000, 3, 200_000, 10, "float64"),
    ("uniform", 200_000, 8, 20_000, 10, "float32"),
    ("clustered", 200_000, 8, 50_000, 1, "float64"),
    ("clustered", 100_000, 8, 2000, 1000, "float64"),
    ("clustered", 100_000, 16, 10_000, 10, "float32"),
    ("uniform", 50_000, 16, 10_000, 100, "uint8"),
    ("uniform", 1000, 32, 200_000, 10, "float32"),
    ("clustered", 30_000, 32, None, 10, "float64"),
    ("uniform", 2_000_000, 32, 100, 1, "float32"),
    ("clustered", 1_000_000, 128, 1, 10, "float32"),
    ("clustered", 1_000_000, 128, 100, 10, "float32"),
    ("clustered", 100_000, 128, 2000, 1000, "float32"),
    ("duplicates", 100_000, 128, 3000, 10, "float32"),
    ("clustered", 200_000, 128, 2000, 100, "uint8"),
    ("uniform", 1000, 768, 20_000, 10, "float32"),
    ("clustered", 100_000, 768, 10, 10, "float64"),
    ("clustered", 10_000, 768, None, 100, "float32"),
    ("uniform", 30_000, 1536, 1000, 10, "float32"),
    ("clustered", 1000, 8, 1, 10, "float64"),
    ("clustered", 1000, 128, 100, 10, "float32"),
]


def grid():
    race_header("path", "extra MB")
    for kind, n_rows, width, n_queries, k, dtype in GRID:
        if wanted(
            name
            := f"{n_rows:,} × {width} {dtype} {kind}, {f'{n_queries:,} queries' if n_queries else 'self'}, k = {k:,}"
        ):
            compare(name, *split(kind, n_rows, width, n_queries, dtype), k)
    for n_rows, width in [(10_000, 3), (100_000, 128)]:
        if wanted(name := f"{n_rows:,} × {width}, 500 single-row predicts"):
            (X, Q), modules = (
                split("clustered", n_rows, width, 500),
                {"nearfit": nearfit, "scikit-learn": sklearn_neighbors, "intelex": intelex},
            )
            models = {peer: module.KNeighborsRegressor().fit(X, X[:, 0]) for peer, module in modules.items() if module}
            loops = {
                peer: lambda model=model, Q=Q: [model.predict(query[None]) for query in Q]
                for peer, model in models.items()
            }
            race(name, loops.pop("nearfit"), loops, partial(np.allclose, atol=0.5), "", "")


def metrics():
    race_header("path", "extra MB")
    for metric in ("manhattan", "chebyshev", "minkowski", "cosine"):
        for n_rows, width, n_queries in [
            (200_000, 3, 50_000 if metric != "cosine" else 2000),
            (30_000, 64, 500 if metric == "minkowski" else 2000),
        ]:
            if wanted(name := f"{metric}, {n_rows:,} × {width}, {n_queries:,} queries"):
                compare(name, *split("clustered", n_rows, width, n_queries), metric=metric)
    X, Q = split("clustered", 30_000, 32, 500, "float64")
    places = np.random.default_rng(0).uniform(-1.5, 1.5, (220_000, 2))
    counts = np.random.default_rng(0).zipf(1.3, (52_000, 40)) % 100_000
    texts = sparse.csr_array(
        (np.random.default_rng(0).random(counts.size), counts.ravel(), np.arange(52_001) * 40), (52_000, 100_000)
    )
    texts.sum_duplicates()
    texts = sparse.csr_matrix((texts.data, texts.indices.astype(np.int32), texts.indptr.astype(np.int32)), texts.shape)
    for name, rows, queries, metric, params in [
        ("hamming, 30,000 × 32, 500 queries", X > 0, Q > 0, "hamming", {}),
        ("seuclidean, 30,000 × 32, 500 queries", X, Q, "seuclidean", {"V": X.var(axis=0)}),
        ("mahalanobis, 30,000 × 32, 500 queries", X, Q, "mahalanobis", {"VI": np.linalg.inv(np.cov(X.T))}),
        ("haversine, 200,000 rows, 20,000 queries", places[20_000:], places[:20_000], "haversine", {}),
        ("sparse cosine, 50,000 × 100,000, 2,000 queries", texts[2000:], texts[:2000], "cosine", {}),
        ("sparse euclidean, 50,000 × 100,000, 2,000 queries", texts[2000:], texts[:2000], "euclidean", {}),
    ]:
        if wanted(name):
            compare(name, rows, queries, metric=metric, **params)


def scaling():
    header("columns", "rows", "seconds for 2,000 queries", "extra MB")
    for width in (3, 64):
        for n_rows in (200_000, 2_000_000):
            work = partial(by_estimator, nearfit, *split("clustered", n_rows, width, 2000), 10)
            work()
            row(width, f"{n_rows:,}", timed(work)[0], megabytes(work))
