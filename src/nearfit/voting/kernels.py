"""Kernels: the weight of a neighbour at a distance."""

import math

import numpy as np
from numpy.typing import ArrayLike

from nearfit.runtime.arrays import Floats
from nearfit.runtime.jit import inlined

KERNELS = ("uniform", "distance", "epanechnikov", "tricube", "gaussian", "exponential", "sharp")
# Compiled code knows a kernel by its place in KERNELS. GIVEN stands for a user's function.
UNIFORM, DISTANCE, EPANECHNIKOV, TRICUBE, GAUSSIAN, EXPONENTIAL, SHARP, GIVEN = range(8)

SHARPNESS = 8
_ROOT_OF_TWO_PI = math.sqrt(2 * math.pi)


def epanechnikov(distance: ArrayLike, bandwidth: float = 1.0) -> Floats:
    """The Epanechnikov kernel: 3 (1 - t²) / 4 with t = |distance| / bandwidth, and 0 beyond t = 1.

    Parameters
    ----------
    distance : float or array-like of any shape
        Distances from a query. Their signs are ignored.
    bandwidth : float, default=1.0
        The positive distance at which the weight reaches 0.

    Returns
    -------
    float or ndarray of the same shape as `distance`
        The weights, from 0.75 down to 0.

    Examples
    --------
    >>> from nearfit import epanechnikov
    >>> epanechnikov([0, 1, 2, 3], bandwidth=2)
    array([0.75  , 0.5625, 0.    , 0.    ])
    """
    t = np.abs(np.divide(distance, bandwidth))
    weights: Floats = 0.75 * np.maximum(1 - t * t, 0.0)
    return weights


def tricube(distance: ArrayLike, bandwidth: float = 1.0) -> Floats:
    """The tricube kernel of LOESS: (1 - t³)³ with t = |distance| / bandwidth, and 0 beyond t = 1.

    Parameters
    ----------
    distance : float or array-like of any shape
        Distances from a query. Their signs are ignored.
    bandwidth : float, default=1.0
        The positive distance at which the weight reaches 0.

    Returns
    -------
    float or ndarray of the same shape as `distance`
        The weights, from 1 down to 0.

    Examples
    --------
    >>> from nearfit import tricube
    >>> tricube([0, 1, 2, 3], bandwidth=2).round(2)
    array([1.  , 0.67, 0.  , 0.  ])
    """
    t = np.abs(np.divide(distance, bandwidth))
    weights: Floats = np.maximum(1 - t * t * t, 0.0) ** 3
    return weights


def gaussian(distance: ArrayLike, bandwidth: float = 1.0) -> Floats:
    """The Gaussian kernel: exp(-t² / 2) / (√(2π) bandwidth) with t = |distance| / bandwidth.

    Parameters
    ----------
    distance : float or array-like of any shape
        Distances from a query. Their signs are ignored.
    bandwidth : float, default=1.0
        The standard deviation, which is positive.

    Returns
    -------
    float or ndarray of the same shape as `distance`
        The weights, which are the normal distribution's density.

    Examples
    --------
    >>> from nearfit import gaussian
    >>> gaussian([0, 1, 2]).round(3)
    array([0.399, 0.242, 0.054])
    """
    t = np.abs(np.divide(distance, bandwidth))
    weights: Floats = np.exp(-0.5 * t * t) / (_ROOT_OF_TWO_PI * bandwidth)
    return weights


def exponential(distance: ArrayLike, bandwidth: float = 1.0) -> Floats:
    """The exponential kernel: exp(-t) with t = |distance| / bandwidth.

    Parameters
    ----------
    distance : float or array-like of any shape
        Distances from a query. Their signs are ignored.
    bandwidth : float, default=1.0
        The positive distance over which the weight falls by a factor of e.

    Returns
    -------
    float or ndarray of the same shape as `distance`
        The weights, from 1 down towards 0.

    Examples
    --------
    >>> from nearfit import exponential
    >>> exponential([0, 1, 2]).round(3)
    array([1.   , 0.368, 0.135])
    """
    t = np.abs(np.divide(distance, bandwidth))
    weights: Floats = np.exp(-t)
    return weights


def sharp(distance: ArrayLike, bandwidth: float = 1.0) -> Floats:
    """A steep exponential kernel: exp(-8 t) with t = |distance| / bandwidth.

    With a large k, the nearest rows decide the vote, while the many far ones keep rare classes possible.

    Parameters
    ----------
    distance : float or array-like of any shape
        Distances from a query. Their signs are ignored.
    bandwidth : float, default=1.0
        The positive distance at which the weight has fallen to exp(-8), about 1 / 3,000.

    Returns
    -------
    float or ndarray of the same shape as `distance`
        The weights, from 1 down towards 0.

    Examples
    --------
    >>> from nearfit import sharp
    >>> sharp([0, 1, 2], bandwidth=4).round(3)
    array([1.   , 0.135, 0.018])
    """
    t = np.abs(np.divide(distance, bandwidth))
    weights: Floats = np.exp(-SHARPNESS * t)
    return weights


@inlined
def relative_weight(kernel: int, distance: float, nearest: float, bandwidth: float) -> float:
    """A kernel's weight up to a factor common to all voters, chosen so that the `nearest` cannot underflow."""
    if kernel in (EPANECHNIKOV, TRICUBE):
        t = distance / bandwidth
        if t >= 1:
            return 0.0
        if kernel == EPANECHNIKOV:
            return 0.75 * (1 - t * t)
        cube_root = 1 - t * t * t
        return cube_root * cube_root * cube_root
    if kernel == UNIFORM or distance == nearest:
        return 1.0
    if kernel == DISTANCE:
        return nearest / distance
    excess = (distance - nearest) / bandwidth
    if kernel == SHARP:
        excess *= SHARPNESS
    elif kernel == GAUSSIAN:
        excess = excess * (distance + nearest) / (2 * bandwidth)
    return math.exp(-excess)


@inlined
def common_factor(kernel: int, nearest: float, bandwidth: float, adaptive: bool) -> float:
    """What `relative_weight` left out. An `adaptive` bandwidth rescales the distances, and is then taken as 1."""
    if kernel == DISTANCE and nearest > 0:
        return 1 / nearest
    if kernel == EXPONENTIAL:
        return math.exp(-nearest / bandwidth)
    if kernel == SHARP:
        return math.exp(-nearest / bandwidth * SHARPNESS)
    if kernel == GAUSSIAN:
        t = nearest / bandwidth
        return math.exp(-0.5 * t * t) / (_ROOT_OF_TWO_PI * (1.0 if adaptive else bandwidth))
    return 1.0
