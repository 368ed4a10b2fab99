"""Learn one weight for each feature of a Manhattan distance.

The weights minimise the held-out loss of a softmax vote over the nearest rows of some sampled rows, the *anchors*.
The neighbours depend on the weights, so searching and minimising take turns.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import minimize

from nearfit.runtime import progress
from nearfit.runtime.arrays import Array, Floats, Ints, spans
from nearfit.runtime.blas import serial_blas
from nearfit.runtime.threads import thread_map
from nearfit.search.metrics import Metric
from nearfit.search.neighbors import without_rows
from nearfit.selection.folds import Fold, sample_rows

_MOST_ANCHORS = 2000
_NEIGHBORS = 64
# The gaps between all anchors and their neighbours, in every feature, are held in memory.
_MOST_GAPS = 1 << 27
_MOST_SEARCHED_ROWS = 60_000
_CELLS_PER_BATCH = 1 << 19
_FEWEST_ANCHORS_PER_BATCH = 32

# At the start, an anchor's farthest neighbour is typically this much farther than its nearest.
_FIRST_DISTANCE_RANGE = 4
_STEPS_PER_ROUND = 10
# The neighbours found say little about weights far from those that found them.
_LARGEST_LOG_STEP = 2.0
# The precision of a normal prior on how far a log weight lies from their mean.
_SHRINKAGE = 0.4
# This floor keeps far rows' shares out of the slow subnormal range.
_LEAST_LOGIT = -40
# Probability spread over the classes, and variance added to the errors, so that both losses stay finite.
_DOUBT = 0.01
_LEAST_VARIANCE = 1e-9

# From the (n_anchors, k) softmax shares, the neighbours' (n_anchors, k) targets and the anchors' own (n_anchors,):
# the summed loss, and its (n_anchors, k) slope in each logit.
Loss: TypeAlias = Callable[[Floats, Array, Array], tuple[float, Floats]]


class _Batch(NamedTuple):
    """Some anchors and their neighbours."""

    gaps: Floats  # (n_anchors * k, n_features): the absolute differences between them
    near_targets: Array  # (n_anchors, k)
    own_targets: Array  # (n_anchors,)


def _log_loss(doubt: float, shares: Floats, near_targets: Array, own_targets: Array) -> tuple[float, Floats]:
    # A product with the mask, since np.where is several times slower on so irregular a pattern.
    agreeing = shares * (near_targets == own_targets[:, None])
    of_truth = agreeing.sum(axis=1, keepdims=True)
    loss = -float(np.log(of_truth + doubt).sum(dtype=np.float64))
    return loss, (shares * of_truth - agreeing) / (of_truth + doubt)


def _squared_error(shares: Floats, near_targets: Array, own_targets: Array) -> tuple[float, Floats]:
    fitted = np.vecdot(shares, near_targets)[:, None]
    residuals = fitted - own_targets[:, None]
    loss = float(np.square(residuals).sum(dtype=np.float64))
    return loss, 2 * residuals * shares * (near_targets - fitted)


def _neighbours(X: Floats, folds: list[Fold] | None, seed: int) -> tuple[Ints, Ints]:
    """The (n_anchors,) anchors, and the (n_anchors, k) nearest rows among those that each may be predicted from."""
    metric = Metric.parse("manhattan")
    most_anchors = min(_MOST_ANCHORS, _MOST_GAPS // (_NEIGHBORS * X.shape[1]) + 1)
    if folds is None:
        pool = sample_rows(len(X), _MOST_SEARCHED_ROWS, seed)
        places = sample_rows(len(pool), most_anchors, seed + 1)
        found = metric.index(X, pool).query(X[pool[places]], min(_NEIGHBORS + 1, len(pool)))
        return pool[places], pool[without_rows(found, places).rows]
    k = min(_NEIGHBORS, *(len(train) for train, _ in folds))
    anchors = []
    neighbours = []
    for train, test in folds:
        pool = train[sample_rows(len(train), _MOST_SEARCHED_ROWS, seed)]
        own_anchors = test[sample_rows(len(test), most_anchors // len(folds) + 1, seed)]
        anchors.append(own_anchors)
        neighbours.append(pool[metric.index(X, pool).query(X[own_anchors], k).rows])
    return np.concatenate(anchors), np.concatenate(neighbours)


def _batches(X: Floats, y: Array, anchors: Ints, neighbours: Ints) -> list[_Batch]:
    """The gaps and targets, in batches that stay in the processor's cache."""
    n_features = X.shape[1]

    def measure(some: slice) -> _Batch:
        """The batch of some of the anchors."""
        gaps = X[neighbours[some]]
        gaps -= X[anchors[some], None]
        np.abs(gaps, out=gaps)
        return _Batch(gaps.reshape(-1, n_features), y[neighbours[some]], y[anchors[some]])

    size = max(_FEWEST_ANCHORS_PER_BATCH, _CELLS_PER_BATCH // (neighbours.shape[1] * n_features))
    return thread_map(measure, spans(len(anchors), size))


def _batch_loss(loss: Loss, weights: Floats, batch: _Batch) -> tuple[float, Floats]:
    """The batch's summed loss, and its (n_features,) slope in each weight."""
    gaps, near_targets, own_targets = batch
    distances = (gaps @ weights).reshape(near_targets.shape)
    powers = np.exp(np.maximum(distances.min(axis=1, keepdims=True) - distances, _LEAST_LOGIT))
    value, slopes = loss(powers / powers.sum(axis=1, keepdims=True), near_targets, own_targets)
    return value, -(slopes.ravel() @ gaps)


def _objective(batches: list[_Batch], loss: Loss, log_weights: Floats) -> tuple[float, Floats]:
    """The penalised loss per anchor, and its (n_features,) gradient in the log weights."""
    weights = np.exp(log_weights).astype(np.float32)
    values, gradients = zip(*thread_map(partial(_batch_loss, loss, weights), batches), strict=True)
    value = sum(values)
    gradient = np.sum(gradients, axis=0, dtype=np.float64) * weights
    n_anchors = sum(len(own_targets) for _, _, own_targets in batches)
    if loss is _squared_error:  # As a normal likelihood, so that one shrinkage suits both losses.
        squares = value + _LEAST_VARIANCE * n_anchors
        value = n_anchors / 2 * np.log(squares)
        gradient = n_anchors / 2 * gradient / squares
    deviations = log_weights - log_weights.mean()
    value += _SHRINKAGE / 2 * deviations @ deviations
    gradient += _SHRINKAGE * deviations
    return value / n_anchors, gradient / n_anchors


def _first_log_scale(batch: _Batch) -> float:
    """The log of the weight that, given to every feature, makes exp(-distance) a reasonable kernel."""
    distances = batch.gaps.sum(axis=1).reshape(batch.near_targets.shape)
    typical_range = np.ptp(distances, axis=1).mean()
    return float(np.log(_FIRST_DISTANCE_RANGE / typical_range)) if typical_range else 0.0


def _improved(batches: list[_Batch], loss: Loss, log_weights: Floats) -> Floats:
    """The log weights after a few steps of L-BFGS on these neighbours."""
    bounds = np.column_stack([log_weights - _LARGEST_LOG_STEP, log_weights + _LARGEST_LOG_STEP])
    options = {"maxiter": _STEPS_PER_ROUND, "maxfun": 2 * _STEPS_PER_ROUND, "ftol": 1e-5}
    objective = partial(_objective, batches, loss)
    improved: Floats = minimize(objective, log_weights, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return improved


def learn_weights(X: Floats, y: Array, n_classes: int, folds: list[Fold] | None, seed: int, rounds: int = 3) -> Floats:
    """(n_features,) float32 weights for the columns of X, scaled so that exp(-distance) is a good kernel.

    y holds (n_rows,) class codes or, if `n_classes` is 0, numbers. `folds` None is leave-one-out.
    """
    loss: Loss
    if n_classes:
        loss = partial(_log_loss, _DOUBT / n_classes)
    else:
        loss = _squared_error
        y = ((y - y.mean()) / (y.std() or 1)).astype(np.float32)
    log_weights: Floats = np.zeros(X.shape[1])
    with serial_blas, progress.task("Weighing columns", rounds) as advance:
        for turn in range(rounds):
            anchors, neighbours = _neighbours(X * np.exp(log_weights).astype(np.float32), folds, seed + turn)
            batches = _batches(X, y, anchors, neighbours)
            if turn == 0:
                log_weights += _first_log_scale(batches[0])
            log_weights = _improved(batches, loss, log_weights)
            advance(1)
    return np.exp(log_weights).astype(np.float32)
