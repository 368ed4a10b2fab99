"""Learn a kernel's metric and its penalty.

They minimise a Gaussian process's negative marginal likelihood on small batches of rows, so the cost does not grow with
the table. The Laplace kernel learns a weight for each feature. The Matérn kernel also learns to mix the features.
"""

from typing import NamedTuple

import numpy as np

from nearfit.kernel_ridge.matrices import Family, by_column, gap_sums
from nearfit.linear import lapack
from nearfit.runtime.arrays import Floats, Ints
from nearfit.runtime.jit import reordering_kernel
from nearfit.runtime.threads import stop_if_cancelled

_STEPS = 44
_BATCH_ROWS = 224
# A batch of a small table is half of it, but no less than this.
_FEWEST_BATCH_ROWS = 150
_POOL_ROWS = 8000
_FIRST_PENALTY = 0.1
_LEAST_PENALTY = 3e-4
# At the start, a typical pair of rows is this far apart.
_FIRST_DISTANCE = {"laplace": 1.0, "matern": 1.5}
_MOST_MIXED = 160
_MIXING_STARTS = 0.3
_WEIGHT_STEP = 0.2
_MIXING_STEP = 0.15
# How hard the log weights are pulled towards each other, and the mixing towards none, against the whole table.
_WEIGHT_PRIOR = 0.5
_MIXING_PRIOR = 10.0
# Keeps a batch whose targets are all alike from claiming certainty.
_LEAST_VARIANCE = 1e-4
_MOMENTUM = 0.8
_MEMORY = 0.95


class LearnedMetric(NamedTuple):
    """Rows are multiplied by `weights`, of shape (width,), and then by any (width, width) `mixing`."""

    weights: Floats
    mixing: Floats | None
    penalty: float


class _Adam:
    """Steps of even size from noisy slopes. `shared` gives all the parameters one scale."""

    def __init__(self, size: float, damping: float, *, shared: bool) -> None:
        self._size = size
        self._damping = damping
        self._shared = shared
        self._mean: Floats | float = 0.0
        self._square: Floats | float = 0.0
        self._n_steps = 0

    def step(self, slopes: Floats) -> Floats:
        self._n_steps += 1
        squares = np.square(slopes)
        self._mean = _MOMENTUM * self._mean + (1 - _MOMENTUM) * slopes
        self._square = _MEMORY * self._square + (1 - _MEMORY) * (squares.mean() if self._shared else squares)
        mean = self._mean / (1 - _MOMENTUM**self._n_steps)
        spread = np.sqrt(self._square / (1 - _MEMORY**self._n_steps))
        slowing = min(1.0, 2 * (1 - self._n_steps / _STEPS) + 0.05)
        return np.asarray(-self._size * slowing * mean / (spread + self._damping))


@reordering_kernel
def _weighted_gaps(pair_weights: Floats, columns: Floats, sums: Floats) -> None:
    """For each of (width, n) columns, the sum over pairs of rows of the pair's weight times its absolute gap."""
    for column in range(len(columns)):
        values = columns[column]
        total = np.float32(0)
        for row in range(len(values)):
            own_weights, value = pair_weights[row], values[row]
            for other in range(row):
                total += own_weights[other] * abs(value - values[other])
        sums[column] = 2 * total


def _distances(family: Family, points: Floats) -> Floats:
    sums = gap_sums(points, by_column(points), squared=family == "matern")
    return np.sqrt(sums) if family == "matern" else sums


def _next_batch(X: Floats, weights: Floats, step: int, rng: np.random.Generator) -> Ints:
    """Random rows show the broad shape, and one row's neighbours the fine detail, so batches alternate."""
    pool = rng.choice(len(X), min(len(X), _POOL_ROWS), replace=False)
    if len(X) < 2 * _BATCH_ROWS:
        return pool[: max(len(X) // 2, _FEWEST_BATCH_ROWS)]
    if step % 2 == 0:
        return pool[:_BATCH_ROWS]
    gaps = X[pool]
    gaps -= gaps[0].copy()
    return pool[np.argpartition(np.abs(gaps, out=gaps) @ weights, _BATCH_ROWS)[:_BATCH_ROWS]]


def _slope_in_kernel(similarities: Floats, Y: Floats, penalty: float) -> Floats:
    """The (n, n) slope of the negative log likelihood in each entry of the kernel, at the likeliest variance."""
    system = similarities.astype(np.float64)
    system += 1  # A constant kernel gives an intercept.
    system.flat[:: len(system) + 1] += penalty
    if not lapack.factorise(system):
        return np.zeros_like(similarities)
    duals = lapack.solve_factorised(system, Y)
    variance = (duals * Y).mean() + _LEAST_VARIANCE
    triangle = lapack.invert_factorised(system).astype(np.float32)
    inverse = np.where(np.tri(len(system), dtype=bool), triangle, triangle.T)
    scaled = (duals / np.sqrt(variance * Y.shape[1])).astype(np.float32)
    slope: Floats = (inverse - scaled @ scaled.T) / 2
    return slope


def _slopes(family: Family, batch: Floats, Y: Floats, metric: LearnedMetric) -> tuple[Floats, Floats | None]:
    """The slopes in the log weights and then the log penalty, of shape (width + 1,), and those in the mixing."""
    weighted = batch * metric.weights
    points = weighted if metric.mixing is None else weighted @ metric.mixing
    distances = _distances(family, points)
    decay = np.exp(-distances)
    in_kernel = _slope_in_kernel(decay if family == "laplace" else (1 + distances) * decay, Y, metric.penalty)
    in_penalty = np.trace(in_kernel) * metric.penalty
    # For Laplace this is the slope in each distance, and for Matérn that in half of each squared distance.
    in_pairs = -in_kernel * decay
    if family == "laplace":
        in_weights = np.empty(batch.shape[1])
        _weighted_gaps(in_pairs, by_column(points), in_weights)
        return np.append(in_weights, in_penalty), None
    in_points = 2 * (in_pairs.sum(axis=1)[:, None] * points - in_pairs @ points)
    if metric.mixing is None:
        return np.append((weighted * in_points).sum(axis=0), in_penalty), None
    return np.append((weighted * (in_points @ metric.mixing.T)).sum(axis=0), in_penalty), weighted.T @ in_points


def learn_metric(family: Family, X: Floats, Y: Floats, seed: int) -> LearnedMetric:
    """The metric and penalty for float32 rows X and their (n_rows, n_targets) standardised targets."""
    rng = np.random.default_rng(seed)
    n_rows, width = X.shape
    typical_distance = float(np.median(_distances(family, X[rng.permutation(n_rows)[:_BATCH_ROWS]]))) or 1.0
    logs = np.log(np.append(np.full(width, _FIRST_DISTANCE[family] / typical_distance), _FIRST_PENALTY))
    unmixed = np.eye(width, dtype=np.float32) if family == "matern" and width <= _MOST_MIXED else None
    metric = LearnedMetric(np.exp(logs[:-1]).astype(np.float32), unmixed, _FIRST_PENALTY)
    log_steps = _Adam(_WEIGHT_STEP, damping=0.02, shared=False)
    mixing_steps = _Adam(_MIXING_STEP / width**0.5, damping=1e-9, shared=True)

    for step in range(_STEPS):
        stop_if_cancelled()
        rows = _next_batch(X, metric.weights, step, rng)
        in_logs, in_mixing = _slopes(family, X[rows], Y[rows], metric)
        share_of_table = len(rows) / n_rows  # so that the priors fade on large tables
        in_logs[:-1] += share_of_table * _WEIGHT_PRIOR * (logs[:-1] - logs[:-1].mean())
        logs += log_steps.step(in_logs)
        logs[-1] = max(logs[-1], np.log(_LEAST_PENALTY))
        mixing = metric.mixing
        if mixing is not None and in_mixing is not None and unmixed is not None:
            change = mixing_steps.step(in_mixing + share_of_table * _MIXING_PRIOR * (mixing - unmixed))
            # The weights settle first, or the mixing would spread useless features into useful ones.
            mixing = (mixing + change).astype(np.float32) if step >= _MIXING_STARTS * _STEPS else mixing
        metric = LearnedMetric(np.exp(logs[:-1]).astype(np.float32), mixing, float(np.exp(logs[-1])))
    return metric
