"""Tests and intervals for least-squares coefficients."""

from typing import NamedTuple

import numpy as np
from scipy import special

from nearfit.runtime.arrays import Floats


class CoefficientTable(NamedTuple):
    """One target's terms: the intercept, if there is one, and the coefficients."""

    names: list[str]
    values: Floats  # (n_terms,)
    errors: Floats  # (n_terms,) standard errors
    residual_dof: int

    def intervals(self, level: float) -> Floats:
        """The (n_terms, 2) lower and upper confidence limits, from Student's t."""
        if not 0 < level < 1:
            raise ValueError(f"The confidence level must lie between 0 and 1, not {level}.")
        half_widths = special.stdtrit(self.residual_dof, (1 + level) / 2) * self.errors
        return np.column_stack([self.values - half_widths, self.values + half_widths])

    def render(self, level: float) -> str:
        """A heading and one line for each term, with its two-sided p value."""
        with np.errstate(divide="ignore", invalid="ignore"):
            t_values = self.values / self.errors
        p_values = 2 * special.stdtr(self.residual_dof, -np.abs(t_values))
        intervals = [f"{low:.5g} to {high:.5g}" for low, high in self.intervals(level)]

        name_width = max(map(len, self.names))
        interval_title = f"{100 * level:g}% interval"
        lines = [f"{'':{name_width}}{'coefficient':>14}{'std. error':>13}{'t':>10}{'p':>10}{interval_title:>28}"]
        terms = zip(self.names, self.values, self.errors, t_values, p_values, intervals, strict=True)
        for name, value, error, t, p, interval in terms:
            lines.append(f"{name:{name_width}}{value:14.6g}{error:13.4g}{t:10.3g}{p:10.2g}{interval:>28}")
        return "\n".join(lines)
