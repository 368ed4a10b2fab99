"""The values of k, the kernels and the metrics that tuning tries, from a user's arguments or by default."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from nearfit.runtime.arrays import Ints, UserData
from nearfit.search.metrics import Metric
from nearfit.voting.kernels import KERNELS
from nearfit.voting.vote import Weighting

# The default grid has every k up to the first, and ends between the second and the third.
_EVERY_K_BELOW = 10
_LEAST_TOP_K = 30
_MOST_TOP_K = 200
_K_RATIO = 1.2


def as_list(candidates: UserData) -> list[Any]:
    """The items of any collection, or a list of one value."""
    is_collection = np.iterable(candidates) and not isinstance(candidates, str)
    return list(candidates) if is_collection else [candidates]


def default_ks(total_weight: float, largest: int) -> Ints:
    """Every k up to about 10, then steps of a fifth, up to twice the root of the row count but not past `largest`."""
    top = min(max(int(2 * math.sqrt(total_weight)), _LEAST_TOP_K), _MOST_TOP_K)
    top = max(1, min(top, largest))
    n_steps = 2 + int(math.log(top, _K_RATIO))
    spaced = np.geomspace(1, top, n_steps).round().astype(np.int64)
    return np.union1d(spaced, np.arange(1, min(top, _EVERY_K_BELOW)))


def candidate_ks(n_neighbors: UserData) -> Ints:
    """One k or several, checked and in ascending order."""
    ks = as_list(n_neighbors)
    if not ks or not all(isinstance(k, Integral) and int(k) > 0 for k in ks):
        raise ValueError(f"n_neighbors must list positive whole numbers, not {n_neighbors!r}.")
    return np.unique(np.array(ks, np.int64))


def candidate_weightings(weights: UserData, bandwidth: float | None) -> list[Weighting]:
    """One kernel or several, checked, each with the bandwidth."""
    kernels = as_list(weights)
    if not kernels or not all(callable(kernel) or kernel in KERNELS for kernel in kernels):
        raise ValueError(f"weights must list functions or names among {KERNELS}, not {weights!r}.")
    return [Weighting(kernel, bandwidth) for kernel in kernels]


def candidate_metrics(metric: UserData, p: float, params: dict[str, Any] | None, device: UserData) -> list[Metric]:
    """One metric, or one for each listed DTW window."""
    params = params or {}
    # A user's own function may have a "window" too, which is passed on as it is.
    windows = as_list(params.get("window", [])) if isinstance(metric, str) else []
    if not windows:
        return [Metric.parse(metric, p, params, device)]
    return [Metric.parse(metric, p, params | {"window": window}, device) for window in windows]
