"""Learn one weight for each feature of a Manhattan distance.

The weights minimise the held-out loss of a softmax vote over each anchor's nearest rows. The neighbours
depend on the weights, so searching and minimising take turns.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import minimize

from nearfit.runtime import progress
from nearfit.runtime.arrays import Array, spans
from nearfit.runtime.threads import serial_blas, thread_map
from nearfit.search.index import without_rows
from nearfit.search.metrics import Metric
from nearfit.selection.folds import Fold, sample_rows

_ANCHORS = 4000
_NEIGHBORS = 64
_GAPS = 1 << 27
_CANDIDATES = 60_000
_STEPS = 12
# The neighbours found say little about weights far from those that found them.
_STRIDE = 2.0
_SHRINKAGE = 0.4
_CELLS_PER_TASK = 1 << 19

# From softmax shares and the neighbours' and anchors' targets: the summed loss, and its slope in each logit.
Loss = Callable[[Array, Array, Array], tuple[float, Array]]


def _log_loss(doubt: float, shares: Array, near: Array, own: Array) -> tuple[float, Array]:
    agreeing = shares * (near == own[:, None])
    truth = agreeing.sum(axis=1, keepdims=True)
    return -float(np.log(truth + doubt).sum(dtype=np.float64)), (shares * truth - agreeing) / (truth + doubt)


def _squared_error(shares: Array, near: Array, own: Array) -> tuple[float, Array]:
    fitted = np.vecdot(shares, near)[:, None]
    residuals = fitted - own[:, None]
    return float(np.square(residuals).sum(dtype=np.float64)), 2 * residuals * shares * (near - fitted)


def _neighbours(X: Array, folds: list[Fold] | None, seed: int) -> tuple[Array, Array]:
    """Anchor rows, and the nearest rows to each among those it may be predicted from."""
    metric, most = Metric("manhattan", 1.0), min(_ANCHORS, _GAPS // (_NEIGHBORS * X.shape[1]) + 1)
    if folds is None:
        pool = sample_rows(len(X), _CANDIDATES, seed)
        own = sample_rows(len(pool), most, seed + 1)
        found = metric.index(X, pool).query(X[pool[own]], min(_NEIGHBORS + 1, len(pool)))
        return pool[own], pool[without_rows(found, own).rows]
    k, anchors, near = min(_NEIGHBORS, *(len(train) for train, _ in folds)), [], []
    for train, test in folds:
        pool = train[sample_rows(len(train), _CANDIDATES, seed)]
        anchors.append(test[sample_rows(len(test), most // len(folds) + 1, seed)])
        near.append(pool[metric.index(X, pool).query(X[anchors[-1]], k).rows])
    return np.concatenate(anchors), np.concatenate(near)


def _objective(tasks: list[tuple[Array, Array, Array]], loss: Loss, logs: Array) -> tuple[float, Array]:
    weights = np.exp(logs).astype(np.float32)

    def evaluate(task: tuple[Array, Array, Array]) -> tuple[float, Array]:
        gaps, near, own = task
        distances = (gaps @ weights).reshape(near.shape)
        # The floor keeps far rows' shares out of the slow subnormal range.
        shares = np.exp(np.maximum(distances.min(axis=1, keepdims=True) - distances, -40))
        value, slopes = loss(shares / shares.sum(axis=1, keepdims=True), near, own)
        return value, slopes.ravel() @ gaps

    values, gradients = zip(*thread_map(evaluate, tasks), strict=True)
    value, gradient, n_anchors = (
        sum(values),
        -np.sum(gradients, axis=0, dtype=np.float64) * weights,
        sum(len(own) for *_, own in tasks),
    )
    if loss is _squared_error:  # As a normal likelihood, so that one shrinkage suits both losses.
        value += 1e-9 * n_anchors
        value, gradient = n_anchors / 2 * np.log(value), n_anchors / 2 * gradient / value
    deviations = logs - logs.mean()
    return (value + _SHRINKAGE / 2 * deviations @ deviations) / n_anchors, (
        gradient + _SHRINKAGE * deviations
    ) / n_anchors


def learn_weights(X: Array, y: Array, n_classes: int, folds: list[Fold] | None, seed: int, rounds: int = 4) -> Array:
    """float32 weights, scaled so that exp(-distance) is a good kernel. 0 classes means that y holds numbers."""
    loss: Loss = partial(_log_loss, 0.01 / n_classes) if n_classes else _squared_error
    y = y if n_classes else ((y - y.mean()) / (y.std() or 1)).astype(np.float32)
    logs = np.zeros(X.shape[1])
    with serial_blas, progress.task("Weighing columns", rounds) as advance:
        for turn in range(rounds):
            anchors, near = _neighbours(X * np.exp(logs).astype(np.float32), folds, seed + turn)

            def measure(some: slice, anchors: Array = anchors, near: Array = near) -> tuple[Array, Array, Array]:
                gaps = X[near[some]]
                gaps -= X[anchors[some], None]
                return np.abs(gaps, out=gaps).reshape(-1, X.shape[1]), y[near[some]], y[anchors[some]]

            tasks = thread_map(measure, spans(len(anchors), max(32, _CELLS_PER_TASK // (near.shape[1] * X.shape[1]))))
            if turn == 0:
                distances = tasks[0][0].sum(axis=1).reshape(-1, near.shape[1])
                logs += np.log(4 / (np.ptp(distances, axis=1).mean() or 4))
            bounds = np.column_stack([logs - _STRIDE, logs + _STRIDE])
            options = {"maxiter": _STEPS, "maxfun": 2 * _STEPS, "ftol": 1e-5}
            logs = minimize(
                partial(_objective, tasks, loss), logs, jac=True, method="L-BFGS-B", bounds=bounds, options=options
            ).x
            advance(1)
    return np.exp(logs).astype(np.float32)
