"""Whether a table's column is one number throughout, apart from rounding."""

import numpy as np

from nearfit.linear.rounding import varies_only_by_rounding
from nearfit.runtime.arrays import Floats

# What is left when nearly equal numbers are subtracted is tiny, and has very few significant bits.
_LARGEST_LEFTOVER = 1e-9
_LEFTOVER_BITS = 10


def _are_leftovers(values: Floats, largest: float) -> bool:
    """Whether the values are zero but for rounding, as 0.1 + 0.2 - 0.3 is. A measurement in tiny units is not."""
    if not 0 < largest < _LARGEST_LEFTOVER:
        return False
    _, exponent = np.frexp(largest)
    in_last_bits = np.ldexp(values, _LEFTOVER_BITS - int(exponent))
    return bool((in_last_bits == in_last_bits.round()).all())


def is_constant(values: Floats) -> bool:
    """Whether some float64 values, which have no gaps, differ by rounding at most."""
    lowest, highest = float(values.min()), float(values.max())
    if varies_only_by_rounding(lowest, highest):
        return True
    with np.errstate(over="ignore"):
        came_as_float32 = float(np.float32(lowest)) == lowest and float(np.float32(highest)) == highest
    if came_as_float32 and highest - lowest < 1 and varies_only_by_rounding(lowest, highest, np.float32):
        return True
    return _are_leftovers(values, max(-lowest, highest))
