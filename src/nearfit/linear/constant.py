"""Finding the columns of a design that are constant but for rounding. Beside an intercept they count as constant."""

from functools import partial

import numpy as np

from nearfit.linear.design import Design, DesignPart, dense
from nearfit.linear.rounding import rounding_tolerance, varies_only_by_rounding
from nearfit.runtime.arrays import Floats, Ints


def constant_columns(design: Design, deviations: Floats, sizes: Floats) -> Ints:
    """The numbers of the columns that vary only by rounding over the rows with a positive weight.

    Two cheap (width,) figures clear nearly every column, and the rows are read only for the rest. `deviations` must
    be no more than each column's range, apart from rounding. `sizes` is the magnitude of its values; 0 clears it.
    """
    # Shards have no type until they are read, so they get the wider tolerance.
    tolerance = rounding_tolerance(np.dtype(getattr(design.X, "dtype", np.float32)))
    (suspects,) = (deviations < 2 * tolerance * sizes).nonzero()
    if not len(suspects):
        return suspects
    lowest, highest, dtypes = zip(*design.map(partial(_bounds, suspects), light=True), strict=True)
    return suspects[varies_only_by_rounding(np.min(lowest, axis=0), np.max(highest, axis=0), dtypes[0])]


def _bounds(columns: Ints, part: DesignPart) -> tuple[Floats, Floats, np.dtype[np.generic]]:
    """The least and greatest value of each of the columns, and the type of the values."""
    lowest = np.full(len(columns), np.inf)
    highest = np.full(len(columns), -np.inf)
    for block in part.blocks(part.X.shape[1], at_least=256):
        values = dense(block.X[:, columns])[block.row_weights() > 0].astype(np.float64)
        lowest = np.minimum(lowest, values.min(axis=0, initial=np.inf))
        highest = np.maximum(highest, values.max(axis=0, initial=-np.inf))
    return lowest, highest, part.X.dtype
