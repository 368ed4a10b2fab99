"""Slow, obvious references. Nothing here imports nearfit."""

import math
from fractions import Fraction

import numpy as np


def distance(a, b, metric, p=2):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    if metric == "cosine":
        if not a.any() or not b.any():
            return 1.0
        a, b = a / math.hypot(*a), b / math.hypot(*b)
        return 1.0 if not (a * b).any() else math.hypot(*(a - b)) ** 2 / 2
    gaps = np.abs(a - b)
    if metric == "hamming":
        return (a != b).mean()
    if metric == "chebyshev" or not gaps.any():
        return gaps.max()
    p = {"euclidean": 2, "manhattan": 1}.get(metric, p)
    unit = 2.0 ** math.frexp(gaps.max())[1] if p <= 2 else gaps.max()
    total = ((gaps / unit) ** p).sum()
    return unit * (math.sqrt(total) if p == 2 else total ** (1 / p))


def distances(Q, X, metric="euclidean", p=2):
    return np.array([[distance(q, x, metric, p) for x in X] for q in Q])


def euclidean(Q, X):
    """The same as `distances`, quickly, for data of ordinary size."""
    X = np.ascontiguousarray(X, np.float64)
    return np.array([np.sqrt(((X - q) ** 2).sum(axis=1)) for q in np.asarray(Q, np.float64)])


def nearest(matrix, k):
    rows = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(matrix, rows, 1), rows


def kernel_weights(name, d, h):
    t = d / h
    return {
        "uniform": lambda: np.ones_like(d),
        "distance": lambda: (d == 0) * 1.0 if (d == 0).any() else 1 / d,
        "epanechnikov": lambda: np.where(t <= 1, 0.75 * (1 - t**2), 0),
        "sharp": lambda: np.exp(-8 * t),
        "tricube": lambda: np.where(t <= 1, (1 - t**3) ** 3, 0),
        "gaussian": lambda: np.exp(-(t**2) / 2) / math.sqrt(2 * math.pi),
        "exponential": lambda: np.exp(-t),
    }[name]()


def vote_weights(d, k, weights="uniform", bandwidth=None, sample_weight=None):
    """Mass times kernel weight for every training row, given one query's distances."""
    counts = np.ones(len(d)) if sample_weight is None else np.asarray(sample_weight, float)
    order = np.argsort(d)
    edge = d[order][np.argmax(np.cumsum(counts[order]) >= k - 1e-9)]
    tied, inner = np.abs(d - edge) <= 1e-10 * edge, d < edge * (1 - 1e-10)
    masses = counts * (inner + tied * (k - counts[inner].sum()) / counts[tied].sum())
    voters, beyond = masses > 0, d[~(inner | tied) & (counts > 0)]
    if weights not in ("uniform", "distance") and bandwidth is None and not len(beyond):
        return masses
    result = np.zeros(len(d))
    result[voters] = masses[voters] * kernel_weights(weights, d[voters], bandwidth or beyond.min(initial=np.inf))
    if weights == "gaussian" and bandwidth:
        result /= bandwidth
    return result if result.any() else masses


def probabilities(d, y, k, pseudo_count=None, beta=None, **vote):
    w = vote_weights(d, k, **vote)
    counts = np.array([w[y == label].sum() for label in np.unique(y)])
    if beta is not None:
        powers = np.exp(beta / k * (counts - counts.max()))
        return powers / powers.sum()
    a = pseudo_count or 0
    return (counts * k / counts.sum() + a) / (k + a * len(counts))


def ridge(X, y, alpha, weights=None, intercept=True):
    """Coefficients and intercept from the pseudo-inverse of the augmented system."""
    weights = np.ones(len(X)) if weights is None else weights
    x_mean, y_mean = (intercept * np.average(values, axis=0, weights=weights) for values in (X, y))
    if intercept:
        # A rounded mean would leave a constant column as noise, which pinv keeps if nothing is larger.
        counted = X[weights > 0]
        x_mean = np.where(np.ptp(counted, axis=0) == 0, counted[0], x_mean)
    roots = np.sqrt(weights)
    A = np.vstack([(X - x_mean) * roots[:, None], math.sqrt(alpha) * np.eye(X.shape[1])])
    coefficients = np.linalg.pinv(A, 1e-11)[:, : len(X)] @ ((y - y_mean).T * roots).T
    return coefficients, y_mean - x_mean @ coefficients


def exact_ridge(X, y, alpha=0):
    """Coefficients and then the intercept, in rational arithmetic."""
    rows = [
        [*map(Fraction, row), Fraction(1), Fraction(target)] for row, target in zip(X.tolist(), y.tolist(), strict=True)
    ]
    n = len(rows[0]) - 1
    A = [[sum(r[i] * r[j] for r in rows) + Fraction(alpha) * (i == j < n - 1) for j in range(n + 1)] for i in range(n)]
    for i in range(n):
        A[i] = [value / A[i][i] for value in A[i]]
        A = [row if j == i else [a - row[i] * b for a, b in zip(row, A[i], strict=True)] for j, row in enumerate(A)]
    return np.array([float(row[-1]) for row in A])


def dtw(a, b, window=None):
    a, b = np.reshape(a, (len(a), -1)), np.reshape(b, (len(b), -1))
    longer = max(len(a), len(b))
    radius = longer if window is None else max(math.ceil(Fraction(str(window)) * longer), abs(len(a) - len(b)))
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(len(a)):
        for j in range(max(0, i - radius), min(len(b), i + radius + 1)):
            cost[i + 1, j + 1] = ((a[i] - b[j]) ** 2).sum() + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
    return math.sqrt(cost[-1, -1])


def levenshtein(a, b):
    line = list(range(len(b) + 1))
    for i, left in enumerate(a, 1):
        previous, line = line, [i]
        for j, right in enumerate(b, 1):
            line.append(min(previous[j] + 1, line[-1] + 1, previous[j - 1] + (left != right)))
    return line[-1]


def gower(queries, rows, categorical):
    """The mean over the columns that two rows both fill, for lists of cells with None in the gaps."""
    ranges = []
    for place, cells in enumerate(zip(*rows, strict=True)):
        known = [cell for cell in cells if cell is not None]
        ranges.append(None if place in categorical or not known else max(known) - min(known))

    def term(a, b, place):
        if place in categorical:
            return float(a != b)
        return abs(a - b) / ranges[place] if ranges[place] else 0.0

    def distance(query, row):
        terms = [term(a, b, place) for place, (a, b) in enumerate(zip(query, row, strict=True)) if None not in (a, b)]
        return sum(terms) / len(terms) if terms else np.inf

    return np.array([[distance(query, row) for row in rows] for query in queries])
