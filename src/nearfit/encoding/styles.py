"""What each kind of model wants from a table's columns."""

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Style:
    """Which features a column gets.

    Attributes
    ----------
    bounded : bool
        Whether far-off numbers are clipped. Bounded features are held in float32.
    ranks : bool
        Whether a skewed number also gets its rank.
    bends : bool
        Whether a number also gets a ramp between each pair of some quantiles.
    codes : bool
        Whether a category is just its code, which tells equal cells from different ones and nothing more.
    most_levels : int
        How many of a category's levels, from the most common, get an indicator.
    lone_levels : bool
        Whether a level that occurs only once may get an indicator.
    means_above : int
        A category with more levels than this also gets their mean targets.
    """

    bounded: bool
    ranks: bool = False
    bends: bool = False
    codes: bool = False
    most_levels: int = 100
    lone_levels: bool = False
    means_above: int = 100


# For a distance whose weights are learned, which can choose between a number and its rank.
WEIGHTED = Style(bounded=True, ranks=True, most_levels=12, means_above=2)
# Trees are blind to any change that keeps a number's order.
FOR_TREES = Style(bounded=True, most_levels=12, means_above=2)
# For the blend's linear members.
STRAIGHT = Style(bounded=False)
CURVED = Style(bounded=True, bends=True)
# For finding copies, and for the trees that forecast the size of errors. Neither may see mean targets.
IDENTITY = Style(bounded=False, codes=True)
BRIEF = Style(bounded=True, most_levels=8, means_above=sys.maxsize)

# A plain model lets every level count: by an indicator or, past a number that keeps the fit quick, by its mean target.
_MOST_PLAIN_LEVELS = 2000
_MOST_PLAIN_CELLS = 1 << 26
PLAIN_LINEAR = Style(bounded=False, most_levels=_MOST_PLAIN_LEVELS, lone_levels=True, means_above=_MOST_PLAIN_LEVELS)


def plain_distances(n_rows: int) -> Style:
    """For a distance with no learned weights. Many levels have few rows each, so their means find more neighbours."""
    most_levels = min(max(_MOST_PLAIN_CELLS // n_rows, STRAIGHT.most_levels), _MOST_PLAIN_LEVELS)
    return Style(bounded=False, most_levels=most_levels, lone_levels=True)
