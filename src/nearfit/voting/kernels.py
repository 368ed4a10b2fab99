"""Kernels: the weight of a neighbour at a distance. The vote compiles these same functions."""

import math

import numpy as np
from numpy.typing import ArrayLike

from nearfit.runtime.arrays import Array
from nearfit.runtime.jit import inlined

KERNELS = ("uniform", "distance", "epanechnikov", "tricube", "gaussian", "exponential", "sharp")
UNIFORM, DISTANCE, EPANECHNIKOV, TRICUBE, GAUSSIAN, EXPONENTIAL, SHARP, GIVEN = range(8)


def epanechnikov(distance: ArrayLike, bandwidth: float = 1.0) -> Array:
    """3 (1 - t²) / 4 with t = distance / bandwidth, and 0 beyond t = 1."""
    t = np.divide(distance, bandwidth)
    return 0.75 * np.maximum(1 - t * t, 0.0)  # type: ignore[no-any-return]


def tricube(distance: ArrayLike, bandwidth: float = 1.0) -> Array:
    """(1 - |t|³)³ with t = distance / bandwidth, and 0 beyond |t| = 1."""
    t = np.abs(np.divide(distance, bandwidth))
    return np.maximum(1 - t * t * t, 0.0) ** 3  # type: ignore[no-any-return]


def gaussian(distance: ArrayLike, bandwidth: float = 1.0) -> Array:
    """The normal density with standard deviation `bandwidth`."""
    t = np.divide(distance, bandwidth)
    return np.exp(-0.5 * t * t) / (math.sqrt(2 * math.pi) * bandwidth)


def exponential(distance: ArrayLike, bandwidth: float = 1.0) -> Array:
    """exp(-|distance| / bandwidth)."""
    return np.exp(-np.abs(np.divide(distance, bandwidth)))


def sharp(distance: ArrayLike, bandwidth: float = 1.0) -> Array:
    """exp(-8 |distance| / bandwidth): the nearest rows decide, and many far ones keep rare classes possible."""
    return np.exp(-np.abs(np.divide(distance, bandwidth / 8)))


_epanechnikov, _tricube, _gaussian = map(inlined, (epanechnikov, tricube, gaussian))
_exponential, _sharp = map(inlined, (exponential, sharp))


@inlined
def relative_weight(kernel: int, distance: float, nearest: float, bandwidth: float) -> float:
    """A weight up to a factor common to all voters, chosen so that the nearest cannot underflow."""
    if kernel == EPANECHNIKOV:
        return float(_epanechnikov(distance, bandwidth))
    if kernel == TRICUBE:
        return float(_tricube(distance, bandwidth))
    if kernel == UNIFORM or distance == nearest:
        return 1.0
    if kernel == DISTANCE:
        return nearest / distance
    if kernel == EXPONENTIAL:
        return float(_exponential(distance - nearest, bandwidth))
    if kernel == SHARP:
        return float(_sharp(distance - nearest, bandwidth))
    return float(_exponential((distance - nearest) / bandwidth * (distance + nearest), 2 * bandwidth))


@inlined
def common_factor(kernel: int, nearest: float, bandwidth: float, adaptive: bool) -> float:
    """What `relative_weight` left out."""
    if kernel == GAUSSIAN:
        return float(_gaussian(nearest / bandwidth, 1.0) if adaptive else _gaussian(nearest, bandwidth))
    if kernel == EXPONENTIAL:
        return float(_exponential(nearest, bandwidth))
    if kernel == SHARP:
        return float(_sharp(nearest, bandwidth))
    return 1 / nearest if kernel == DISTANCE and nearest > 0 else 1.0
