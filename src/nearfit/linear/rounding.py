"""The one judgement of whether a column is constant but for rounding, as one of 0.3 and 0.1 + 0.2 is.

Scaling such a column up to unit spread, or fitting a slope to it, turns the first real change into an enormous one.
"""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nearfit.runtime.arrays import Bools

_FEW_ROUNDINGS = 4
# Long sums and differences of larger numbers lose more. Values this close still share 12 digits.
_MANY_ROUNDINGS = 1024


def _precision(dtype: DTypeLike) -> "np.finfo[np.floating]":
    is_narrow = np.dtype(dtype) in (np.float16, np.float32)
    return np.finfo(np.float32 if is_narrow else np.float64)


@cache
def rounding_tolerance(dtype: np.dtype[np.generic]) -> float:
    """The widest spread, as a share of the values' size, that is ever put down to rounding."""
    precision = _precision(dtype)
    # float32 has too few digits to spare many.
    n_roundings = _MANY_ROUNDINGS if precision.bits == 64 else _FEW_ROUNDINGS
    return n_roundings * float(precision.eps)


def varies_only_by_rounding(lowest: ArrayLike, highest: ArrayLike, dtype: DTypeLike = np.float64) -> Bools:
    """Whether values between `lowest` and `highest` are one number, apart from rounding.

    Whole numbers are held exactly, so a counter such as 1e15, 1e15 + 1, ... really varies.

    Parameters
    ----------
    lowest, highest : float or array of shape (n_features,)
        The least and greatest value of each column.
    dtype : data type, default=float64
        The type in which the values were given.

    Returns
    -------
    bool or array of shape (n_features,)
        True for an exactly constant column too. False where a bound is NaN.

    Examples
    --------
    >>> varies_only_by_rounding([0.3, 0.3, 1e15], [0.1 + 0.2, 0.31, 1e15 + 1])
    array([ True, False, False])
    """
    lowest = np.asarray(lowest, np.float64)
    highest = np.asarray(highest, np.float64)
    if np.dtype(dtype).kind != "f":
        return np.asarray(lowest == highest)
    with np.errstate(over="ignore", invalid="ignore"):
        spread = highest - lowest
    size = np.maximum(np.abs(lowest), np.abs(highest))
    epsilon = float(_precision(dtype).eps)

    differs_in_a_tiny_fraction = (spread < 1) & (spread <= rounding_tolerance(np.dtype(dtype)) * size)
    whole_numbers_are_rounded = np.isfinite(size) & (size > 2 / epsilon)
    differs_in_the_last_digit = spread <= _FEW_ROUNDINGS * epsilon * size
    return np.asarray(differs_in_a_tiny_fraction | (whole_numbers_are_rounded & differs_in_the_last_digit))
