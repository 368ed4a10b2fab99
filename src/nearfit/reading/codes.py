"""Numbers such as -999 that stand for a missing value."""

import re
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Floats

_USUAL_CODE = re.compile(r"-9+|99+|-[1-9]00+|-(7777*|8888*)")
_FEWEST_USES = 3
_FEWEST_OTHER_VALUES = 4
# A negative code is far off if nothing lies in this share of the way from it to 0.
_EMPTY_SHARE_UP_TO_ZERO = 0.75


class Code(NamedTuple):
    """A value, and how many cells hold it."""

    value: float
    n_cells: int


def suspected_code(values: Floats) -> Code | None:
    """A frequent extreme that looks like a code and lies far from all other values, of shape (n_rows,)."""
    for extreme in (float(np.fmin.reduce(values)), float(np.fmax.reduce(values))):
        if not _USUAL_CODE.fullmatch(f"{extreme:.17g}"):
            continue
        is_code = values == extreme
        n_cells = int(is_code.sum())
        others = values[~is_code & ~np.isnan(values)]
        if n_cells < _FEWEST_USES or len(np.unique(others[:10_000])) < _FEWEST_OTHER_VALUES:
            continue
        gap = max(others.min() - extreme, extreme - others.max())
        is_beyond_their_range = gap > np.ptp(others)
        is_far_below_zero = extreme < 0 and gap > _EMPTY_SHARE_UP_TO_ZERO * abs(extreme)
        if is_beyond_their_range or is_far_below_zero:
            return Code(extreme, n_cells)
    return None
