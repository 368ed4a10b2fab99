"""Rows that are made to defeat a low-precision screen."""

import numpy as np


def hard_rows(name, n=1500, width=21, rank=None):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(n, width)) if rank is None else rng.normal(size=(n, rank)) @ rng.normal(size=(rank, width))
    outliers = np.where(rng.random((n, 1)) < 0.02, 10.0 ** rng.integers(3, 60, (n, 1)), 1)
    return {
        "plain": X,
        "offset": X + 1e12,
        "one wide column": X * np.r_[1e6, np.ones(width - 1)],
        "outliers": X * outliers,
        "tight clusters": 1e-4 * X + 1e5 * rng.normal(size=(3, width))[rng.integers(3, size=n)],
        "duplicates": X[rng.integers(7, size=n) * (rng.random(n) < 0.9) + np.arange(n) * (np.arange(n) % 10 == 0) // 2],
        "huge": X * 1e200,
        "tiny": X * 1e-200,
        "mixed magnitudes": X * 10.0 ** rng.choice([-200, 0, 200], (n, 1)),
        "ties": rng.integers(-1, 2, (n, width)) * (rng.random((n, 1)) < 0.95) * 1.0,
        "sorted": np.sort(X, axis=0)[::-1].copy(),
        "constant": np.full((n, width), 0.1),
    }[name]


HARD = ["plain", "offset", "one wide column", "outliers", "tight clusters", "duplicates", "huge", "tiny"]
HARD += ["mixed magnitudes", "ties", "sorted", "constant"]
