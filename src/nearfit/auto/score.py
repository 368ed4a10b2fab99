"""A figure with its standard error, and how it is written."""

import math
from typing import NamedTuple

_SE_NEEDING_TWO_DIGITS = 0.002
_MOST_DECIMALS = 7
_LARGEST_IN_FULL = 1e15


def is_a_rate(name: str) -> bool:
    """Whether a figure is a share of the rows, and so is written as a percentage."""
    return name.endswith(("error", "accuracy", "recall", "precision", "coverage"))


class Score(NamedTuple):
    """A figure and its standard error."""

    mean: float
    se: float

    def text(self, name: str) -> str:
        """The two in words, to the digits that the standard error supports."""
        if math.isnan(self.mean):
            return "–"
        if is_a_rate(name):
            digits = 2 if 0 < self.se < _SE_NEEDING_TWO_DIGITS else 1
            return f"{100 * self.mean:.{digits}f}% ± {100 * self.se:.{digits}f}%"
        size = self.se if self.se > 0 else abs(self.mean) or 1
        digits = 1 - math.floor(math.log10(size)) if math.isfinite(size) else 0
        if digits > _MOST_DECIMALS or abs(self.mean) > _LARGEST_IN_FULL:
            return f"{self.mean:.3g} ± {self.se:.2g}"
        return " ± ".join(f"{round(value, digits):,.{max(digits, 0)}f}" for value in self)
