"""Tuning k, and the linear models."""

from functools import partial

import numpy as np
from sklearn import linear_model
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier

import nearfit

from harness import megabytes, race, race_header, vectors, wanted
from search import by_estimator, intelex

FOLDS = KFold(5, shuffle=True, random_state=0)


def tuning():
    race_header("extra MB")
    for n_rows, width, n_classes, peer in [
        (20_000, 64, 10, "GridSearchCV"),
        (20_000, 256, 10, "five searches"),
        (20_000, 256, 1000, "five searches"),
    ]:
        if not wanted(name := f"k in 1..50, 5 folds, {n_rows:,} × {width}, {n_classes:,} classes") or (
            peer != "GridSearchCV" and not intelex
        ):
            continue
        X = vectors("clustered", n_rows, width)
        y = np.argsort(np.argsort(X[:, 0])) * n_classes // n_rows

        def ours(X=X, y=y):
            return nearfit.KNeighborsClassifierCV(range(1, 51), weights="uniform", cv=FOLDS).fit(X, y)

        def grid_search(X=X, y=y):
            return GridSearchCV(KNeighborsClassifier(), {"n_neighbors": range(1, 51)}, cv=FOLDS).fit(X, y).cv_results_

        def five_searches(X=X):
            return [by_estimator(intelex, X[train], X[test], 50)[1] for train, test in FOLDS.split(X)]

        def agrees(model, theirs, y=y):
            if isinstance(theirs, dict):
                return abs(model.selection_.mean[-1] - 1 + theirs["mean_test_score"][0]) < 1e-3
            errors = [
                (y[train][rows[:, 0]] != y[test]).mean()
                for rows, (train, test) in zip(theirs, FOLDS.split(y), strict=True)
            ]
            return abs(model.selection_.mean[-1] - np.mean(errors)) < 1e-3

        ours()
        race(
            name,
            ours,
            {peer: grid_search} if peer == "GridSearchCV" else {"intelex, five searches": five_searches},
            agrees,
            megabytes(lambda: (ours().classes_,)),
        )


def linear():
    race_header("extra MB")
    alphas, rng = np.geomspace(1e-2, 1e5, 50), np.random.default_rng(0)
    shapes = [(1_000_000, 50, 1), (100_000, 500, 1), (100, 10, 1)]
    cases = [(kind, *shape) for kind in ("LinearRegression", "Ridge", "RidgeCV") for shape in shapes]
    for kind, n_rows, width, n_targets in [
        *cases,
        ("RidgeCV", 50_000, 100, 100),
        ("RidgeCV", 2000, 20_000, 1),
        ("Ridge", 2000, 20_000, 1),
    ]:
        if not wanted(name := f"{kind}, {n_rows:,} × {width:,}" + f", {n_targets} targets" * (n_targets > 1)):
            continue
        X = rng.normal(size=(n_rows, width)) + rng.normal(size=(n_rows, 1)) + 3
        y = (X @ rng.normal(size=(width, n_targets)) + 5 * rng.normal(size=(n_rows, n_targets))).squeeze()

        def fitted(module, kind=kind, X=X, y=y):
            return lambda: getattr(module, kind)(*[alphas] * (kind == "RidgeCV")).fit(X, y).coef_

        def agrees(ours, theirs):
            return np.abs(ours - theirs).max() < 1e-4 * np.abs(ours).max()

        fitted(nearfit)()
        race(name, fitted(nearfit), {"scikit-learn": fitted(linear_model)}, agrees, megabytes(fitted(nearfit)))
        if intelex and kind == "LinearRegression" and n_rows > 100:
            import sklearnex.linear_model

            race(
                f"{name}, against normal equations",
                fitted(nearfit),
                {"intelex": fitted(sklearnex.linear_model)},
                agrees,
                "",
            )


def kernels():
    race_header()
    for kernel, n_rows, width in [
        ("laplacian", 1000, 10),
        ("laplacian", 5000, 50),
        ("rbf", 1000, 10),
        ("rbf", 5000, 50),
    ]:
        X, Q = np.split(np.random.default_rng(0).normal(size=(2 * n_rows, width)), 2)
        y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]

        def fit_and_predict(kind, kernel=kernel, X=X, y=y, Q=Q):
            return lambda: kind(kernel=kernel).fit(X, y).predict(Q)

        if wanted(name := f"KernelRidge, {kernel}, {n_rows:,} × {width}"):
            race(
                name, fit_and_predict(nearfit.KernelRidge), {"scikit-learn": fit_and_predict(KernelRidge)}, np.allclose
            )
    alphas = np.geomspace(1e-3, 100, 20)
    for kernel in ("laplacian", "rbf"):
        X = np.random.default_rng(0).normal(size=(2000, 20))
        y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + np.random.default_rng(1).normal(size=2000)
        search = GridSearchCV(KernelRidge(kernel=kernel), {"alpha": alphas}, scoring="neg_mean_squared_error")
        if wanted(name := f"KernelRidgeCV, {kernel}, 2,000 × 20, 20 alphas"):
            race(
                name,
                partial(nearfit.KernelRidgeCV(alphas, kernel=kernel).fit, X, y),
                {"GridSearchCV": partial(search.fit, X, y)},
                lambda ours, theirs: np.isclose(ours.best_score_, theirs.best_score_, rtol=0.05),
            )
