"""Least squares with its errors beside statsmodels, and plain fits beside the one product that they need."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as formulas

import nearfit

from harness import header, megabytes, race, race_header, row, timed, wanted


def problem(n_rows, width, n_levels=0):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n_rows, width)) + rng.normal(size=(n_rows, 1)) + 3
    y = X @ rng.normal(size=width) + X[:, 0] * rng.normal(size=n_rows)
    if not n_levels:
        return X, y
    levels = rng.integers(n_levels, size=n_rows)
    return pd.DataFrame(X).add_prefix("x").assign(shop=[f"s{level}" for level in levels]), y + np.sin(levels)


def ours(X, y, kind, groups):
    return np.sort(nearfit.LinearRegression(cov_type=kind).fit(X, y, groups=groups).coef_se_)


def theirs(X, y, kind, groups):
    if isinstance(X, pd.DataFrame):
        model = formulas.ols("y ~ " + " + ".join(X), X.assign(y=y))
    else:
        model = sm.OLS(y, sm.add_constant(X))
    fitted = model.fit(cov_type=kind, cov_kwds=None if groups is None else {"groups": groups}, use_t=True)
    return np.sort(np.asarray(fitted.bse)[1:])


def regression():
    race_header("extra MB")
    cases = [
        *((400_000, 40, 0, kind) for kind in ("nonrobust", "HC1", "HC3", "cluster")),
        (200, 5, 0, "HC1"),
        (400_000, 30, 11, "HC1"),
        (200, 5, 4, "HC1"),
        (50_000, 5, 1000, "HC1"),
    ]
    for n_rows, width, n_levels, kind in cases:
        levels = f", a frame with {n_levels:,} levels" * bool(n_levels)
        if wanted(name := f"{kind}, {n_rows:,} × {width}{levels}"):
            given = *problem(n_rows, width, n_levels), kind, np.arange(n_rows) // 50 if kind == "cluster" else None
            work = partial(ours, *given)
            agrees = partial(np.allclose, rtol=1e-8, atol=0)
            race(name, work, {"statsmodels": partial(theirs, *given)}, agrees, megabytes(work))


def overhead():
    """The timings take turns, since the machine's speed drifts."""
    header("shape", "XᵀX, s", "Ridge over it", "LinearRegression over it")
    for n_rows, width in [(30_000, 300), (200_000, 120)]:
        X, y = problem(n_rows, width)
        jobs = [partial(np.matmul, X.T, X), partial(nearfit.Ridge().fit, X, y)]
        jobs.append(partial(nearfit.LinearRegression().fit, X, y))
        product, *fits = np.min([[timed(job)[0] for job in jobs] for _ in range(4)], axis=0)
        row(f"{n_rows:,} × {width}", product, *(fit / product for fit in fits))
