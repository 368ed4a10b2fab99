"""The rest of the neighbour family beside scikit-learn and intelex, and adding rows beside fitting again."""

import copy
import time
from functools import partial
from itertools import product

import numpy as np
from sklearn import impute
from sklearn import neighbors as sklearn_neighbors

import nearfit

from harness import header, race, race_header, row, timed, vectors, wanted
from search import intelex

# At most this many rows are asked about, where the peer's time grows with the square of the rows.
QUERIES = 1000


def made(module, name, **options):
    """An estimator that may use every core."""
    model = getattr(module, name)(**options)
    return model.set_params(n_jobs=-1) if "n_jobs" in model.get_params() else model


def typical_radius(X):
    """One that holds about 30 rows."""
    return float(np.median(nearfit.NearestNeighbors(30).fit(X).kneighbors(X[:99])[0][:, -1]))


def imputer(module, X, radius):
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    return made(impute if module is sklearn_neighbors else module, "KNNImputer").fit(gappy).transform(gappy[:QUERIES])


def density(kernel, module, X, radius):
    bandwidth = radius / 3 if kernel == "gaussian" else 1.5 * radius
    return made(module, "KernelDensity", kernel=kernel, bandwidth=bandwidth).fit(X).score_samples(X[:QUERIES])


def outliers(module, X, radius):
    return made(module, "LocalOutlierFactor").fit(X).negative_outlier_factor_


def graph(module, X, radius):
    return made(module, "KNeighborsTransformer", n_neighbors=15).fit_transform(X).sum(axis=1)


def radius_classes(module, X, radius):
    return made(module, "RadiusNeighborsClassifier", radius=radius).fit(X, X[:, 0] > 0).predict_proba(X[:20_000])


def radius_numbers(module, X, radius):
    return made(module, "RadiusNeighborsRegressor", radius=radius).fit(X, X[:, 0]).predict(X[:20_000])


JOBS = {
    "KNNImputer": imputer,
    "KernelDensity": partial(density, "gaussian"),
    "KernelDensity, epanechnikov": partial(density, "epanechnikov"),
    "LocalOutlierFactor": outliers,
    "KNeighborsTransformer": graph,
    "RadiusNeighborsClassifier": radius_classes,
    "RadiusNeighborsRegressor": radius_numbers,
}


def mostly_close(ours, theirs):
    """A tie, or the peer's rounding, may change a few answers."""
    return np.isclose(ours, theirs, rtol=1e-4, atol=1e-4).mean() > 0.9


def family():
    race_header()
    for (title, job), n_rows, width in product(JOBS.items(), (100, 10_000, 100_000), (4, 64)):
        if wanted(name := f"{title}, {n_rows:,} × {width}"):
            X = vectors("clustered", n_rows, width, "float64", seed=3)
            modules = {"scikit-learn": sklearn_neighbors}
            if hasattr(intelex, title):
                modules["intelex"] = intelex
            work = partial(job, X=X, radius=typical_radius(X))
            race(
                name, partial(work, nearfit), {peer: partial(work, own) for peer, own in modules.items()}, mostly_close
            )


def growth():
    """The model has already answered queries, as one in service has. Each timing adds to a fresh copy of it."""
    header("1,000,000 rows, then 100 more", "queries", "partial_fit and predict, s", "fit and predict, s", "ratio")
    for width, n_queries in product((3, 64), (1, 100)):
        X = vectors("clustered", 1_000_100, width)
        y, Q = X[:, 0].astype(float), X[-n_queries:] + 0.1
        served = nearfit.KNeighborsRegressor().fit(X[:-100], y[:-100])
        served.predict(X[:20_000])
        times = []
        for _ in range(5):
            model = copy.copy(served)
            model.__dict__.update(vars(served))
            start = time.perf_counter()
            found = model.partial_fit(X[-100:], y[-100:]).predict(Q)
            times.append(time.perf_counter() - start)
        seconds, expected = timed(lambda X=X, y=y, Q=Q: nearfit.KNeighborsRegressor().fit(X, y).predict(Q))
        assert np.allclose(found, expected)
        row(f"{width} columns", n_queries, min(times), seconds, f"**{seconds / min(times):.0f}x**")
