"""The kernels of a density estimate, as functions of t = distance / bandwidth that are 1 at t = 0."""

import math

import numpy as np
from scipy import special

from nearfit.runtime.jit import inlined
from nearfit.voting.kernels import SHARPNESS

KERNELS = ("gaussian", "exponential", "sharp", "tophat", "epanechnikov", "linear", "cosine", "tricube")
# Compiled code knows a kernel by its place in KERNELS. Those from TOPHAT on are 0 from t = 1.
GAUSSIAN, EXPONENTIAL, SHARP, TOPHAT, EPANECHNIKOV, LINEAR, COSINE, TRICUBE = range(len(KERNELS))

# Taylor series that are exact in float64, highest power first: of exp(x) for |x| ≤ ln 2 / 2, and of sin(π u / 2) / u.
_EXP_SERIES = tuple(1 / math.factorial(power) for power in reversed(range(14)))
_SINE_SERIES = tuple(
    (-1) ** term * (math.pi / 2) ** (2 * term + 1) / math.factorial(2 * term + 1) for term in reversed(range(12))
)
# Adding this rounds a float64 to a whole number, which its lowest bits then hold.
_ROUNDER = 1.5 * 2.0**52
# ln 2 in two parts, of which the first has few enough digits to be multiplied exactly.
_LN2_HIGH = math.ldexp(round(math.ldexp(math.log(2), 32)), -32)
_LN2_LOW = -4.2009150726810846e-11
_MOST_DECAY = 700.0


@inlined
def _decayed(decay: float) -> float:
    """exp(-decay) for decay ≥ 0, in plain arithmetic so that loops over it vectorise. It is 0 near underflow."""
    shifted = _ROUNDER - decay * (1 / math.log(2))
    halvings = _ROUNDER - shifted
    rest = (halvings * _LN2_HIGH - decay) + halvings * _LN2_LOW
    total = 0.0
    for coefficient in _EXP_SERIES:
        total = total * rest + coefficient
    power_of_two = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return total * float(power_of_two) if decay < _MOST_DECAY else 0.0


@inlined
def decay_of(kernel: int, square: float) -> float:
    """Minus the logarithm of an unbounded kernel, given t². A bounded kernel counts as having none."""
    if kernel == GAUSSIAN:
        return square / 2
    if kernel >= TOPHAT:
        return 0.0
    return math.sqrt(square) * (SHARPNESS if kernel == SHARP else 1)


@inlined
def weight_of(kernel: int, square: float, least_decay: float) -> float:
    """The kernel given t², times exp(least_decay) so that the nearest row's cannot underflow."""
    if kernel < TOPHAT:
        return _decayed(decay_of(kernel, square) - least_decay)
    t = math.sqrt(square)
    weight = 1.0
    if kernel == EPANECHNIKOV:
        weight = 1 - square
    elif kernel == LINEAR:
        weight = 1 - t
    elif kernel == TRICUBE:
        weight = (1 - t * square) ** 3
    elif kernel == COSINE:
        series = 0.0
        for coefficient in _SINE_SERIES:
            series = series * (1 - t) ** 2 + coefficient
        weight = series * (1 - t)
    return weight if square < 1 else 0.0


def reach_of(kernel: int, decay: float) -> float:
    """The t at which a kernel has this decay, or at which it ends."""
    if kernel == GAUSSIAN:
        return math.sqrt(2 * decay)
    return 1.0 if kernel >= TOPHAT else decay / (SHARPNESS if kernel == SHARP else 1)


def _log_moment(kernel: int, d: int) -> float:
    """The logarithm of the integral of the kernel times t^(d - 1), from 0 up."""
    if kernel == GAUSSIAN:
        return (d / 2 - 1) * math.log(2) + math.lgamma(d / 2)
    if kernel < TOPHAT:
        return math.lgamma(d) - d * math.log(SHARPNESS if kernel == SHARP else 1)
    if kernel == COSINE:
        powers = np.arange(len(_SINE_SERIES))[::-1] * 2 + 1
        return math.log(special.beta(d, powers + 1) @ _SINE_SERIES)
    # The others are (1 - t^a)^b.
    a, b = {TOPHAT: (1, 0), EPANECHNIKOV: (2, 1), LINEAR: (1, 1), TRICUBE: (3, 3)}[kernel]
    return float(special.betaln(d / a, b + 1)) - math.log(a)


def log_volume(kernel: int, bandwidth: float, n_dimensions: int) -> float:
    """The logarithm of a kernel's integral over Euclidean space."""
    log_sphere_area = math.log(2) + n_dimensions / 2 * math.log(math.pi) - math.lgamma(n_dimensions / 2)
    return log_sphere_area + _log_moment(kernel, n_dimensions) + n_dimensions * math.log(bandwidth)
