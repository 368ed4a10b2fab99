"""Neighbour graphs, single queries and radius search, beside the libraries that people choose for each."""

from functools import cache, partial

import faiss
import numpy as np
import pandas as pd
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree
from sklearn import neighbors as sklearn_neighbors

import nearfit
from nearfit.runtime.threads import thread_count

from harness import DATA, FASHION, fashion, megabytes, race, race_header, wanted
from search import by_estimator, intelex

EMBEDDINGS = DATA / "embeddings" / "banking77_minilm.npz"
CARDS = DATA / "suite" / "card_default.parquet"


@cache
def images():
    return [part.astype(np.float32) for part in fashion(10_000)]


def clusters(n_rows, width, n_clusters, n_latent):
    rng = np.random.default_rng(0)
    centres = 2 * rng.normal(size=(n_clusters, n_latent))
    latent = centres[rng.integers(n_clusters, size=n_rows)] + rng.normal(size=(n_rows, n_latent))
    return (latent @ rng.normal(size=(n_latent, width)) + 0.3 * rng.normal(size=(n_rows, width))).astype(np.float32)


def fading(n_rows, width):
    """No clusters, and a spread that falls as one over each direction's rank."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0] / np.arange(1, width + 1)[:, None]
    return rng.standard_normal((n_rows, width), np.float32) @ rotation.astype(np.float32)


def cards():
    table = pd.read_parquet(CARDS).select_dtypes("number")
    return np.ascontiguousarray((table - table.mean()) / table.std(), np.float32)


def mostly_same(ours, theirs):
    """The peer is approximate, or rounds in float32."""
    return np.mean([len(np.intersect1d(a, b)) / len(a) for a, b in zip(ours[:500], theirs[:500], strict=True)]) > 0.8


def graph(name, X, metric="euclidean"):
    import pynndescent

    def ours():
        return nearfit.NearestNeighbors(15, metric=metric).fit(X).kneighbors(X)

    def theirs(rows=X):
        return pynndescent.NNDescent(rows, metric, n_neighbors=15, n_jobs=thread_count()).neighbor_graph[0]

    theirs(X[:5000])  # Compiles.
    race(name, lambda: ours()[1], {"pynndescent": theirs}, mostly_same, megabytes(ours))


def one_at_a_time(name, X, Q):
    """Both indexes are built, and have answered these queries before."""
    panorama = faiss.index_factory(X.shape[1], f"PCA{X.shape[1]},FlatL2Panorama8")
    panorama.train(X)
    panorama.add(X)
    model = nearfit.NearestNeighbors(10).fit(X)
    race(
        name,
        lambda: [model.kneighbors(query[None])[1][0] for query in Q],
        {"faiss Panorama": lambda: [panorama.search(query[None], 10)[1][0] for query in Q]},
        mostly_same,
        "",
    )


def batch(name, X, Q):
    module = intelex or sklearn_neighbors
    peers = {"intelex" if intelex else "scikit-learn": lambda: by_estimator(module, X, Q, 10)[1]}
    ours = partial(by_estimator, nearfit, X, Q, 10)
    race(name, lambda: ours()[1], peers, mostly_same, megabytes(ours))


def within(name, X, Q, radius):
    def by(module):
        return module.NearestNeighbors(radius=radius, n_jobs=-1).fit(X).radius_neighbors(Q)[1]

    def same_counts(ours, theirs):
        return np.mean([len(a) == len(b) for a, b in zip(ours, theirs, strict=True)]) > 0.99

    peers = {"scikit-learn": partial(by, sklearn_neighbors)}
    if X.shape[1] <= 16:
        peers["cKDTree"] = lambda: cKDTree(X, balanced_tree=False).query_ball_point(Q, radius, workers=-1)
    race(name, partial(by, nearfit), peers, same_counts, "")


def nearest(name, X, Q):
    import napf

    n_threads = thread_count()
    peers = {
        "pykdtree": lambda: KDTree(X).query(Q, 1)[1],
        "napf": lambda: napf.KDT(X, nthread=n_threads).knn_search(Q, 1, n_threads)[1],
    }
    race(name, lambda: by_estimator(nearfit, X, Q, 1)[1], peers, lambda a, b: (a.ravel() == b.ravel()).all(), "")


def uniform(n_rows, n_queries, width):
    return np.split(np.random.default_rng(0).random((n_rows + n_queries, width)), [n_rows])


# Each case's race, its inputs, and the files that it needs. Those marked † took no part in any tuning.
CASES = {
    "graph, Fashion-MNIST": (graph, lambda: images()[:1], FASHION),
    "graph, 500,000 × 50 clustered": (graph, lambda: [clusters(500_000, 50, 50, 20)]),
    "graph, banking77 MiniLM": (graph, lambda: [np.load(EMBEDDINGS)["X_train"].astype("f4"), "cosine"], EMBEDDINGS),
    "graph, card_default †": (graph, lambda: [cards()], CARDS),
    "graph, 100,000 × 256 fading †": (graph, lambda: [fading(100_000, 256)]),
    "500 single queries, Fashion-MNIST": (one_at_a_time, lambda: [images()[0], images()[1][:500]], FASHION),
    "500 single queries, 200,000 × 256 fading †": (one_at_a_time, lambda: np.split(fading(200_500, 256), [200_000])),
    "10,000 queries, Fashion-MNIST": (batch, images, FASHION),
    "5,000 queries, 150,000 × 512 clustered": (batch, lambda: np.split(clusters(155_000, 512, 300, 40), [150_000])),
    "8,000 queries, 90,000 × 320 clustered †": (batch, lambda: np.split(clusters(98_000, 320, 120, 30), [90_000])),
    "radius 0.03, 300,000 × 3, 100,000 queries": (within, lambda: [*uniform(300_000, 100_000, 3), 0.03]),
    "radius 0.15, 100,000 × 5, 50,000 queries †": (within, lambda: [*uniform(100_000, 50_000, 5), 0.15]),
    "radius 1,000, Fashion-MNIST, 10,000 queries": (within, lambda: [*images(), 1000.0], FASHION),
    "k = 1, 200,000 × 2, 1,000,000 queries": (nearest, lambda: uniform(200_000, 1_000_000, 2)),
    "k = 1, 50,000 × 3, 500,000 queries †": (nearest, lambda: uniform(50_000, 500_000, 3)),
}


def skipping():
    race_header("extra MB")
    for name, (compare, inputs, *needs) in CASES.items():
        if wanted(name, *needs):
            compare(name, *inputs())
