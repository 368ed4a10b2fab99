"""Tests and intervals for least-squares coefficients."""

from typing import NamedTuple

import numpy as np
from scipy import special

from nearfit.runtime.arrays import Array


class Coefficients(NamedTuple):
    names: list[str]
    values: Array
    errors: Array
    residual_dof: int

    def intervals(self, level: float) -> Array:
        if not 0 < level < 1:
            raise ValueError(f"The confidence level must lie between 0 and 1, not {level}.")
        reach = special.stdtrit(self.residual_dof, (1 + level) / 2) * self.errors
        return np.column_stack([self.values - reach, self.values + reach])

    def render(self, level: float) -> str:
        with np.errstate(divide="ignore", invalid="ignore"):
            ts = self.values / self.errors
        ps, width = 2 * special.stdtr(self.residual_dof, -np.abs(ts)), max(map(len, self.names))
        lines = [
            f"{'':{width}}{'coefficient':>14}{'std. error':>13}{'t':>10}{'p':>10}{f'{100 * level:g}% interval':>28}"
        ]
        for name, value, error, t, p, (low, high) in zip(
            self.names, self.values, self.errors, ts, ps, self.intervals(level), strict=True
        ):
            lines.append(f"{name:{width}}{value:14.6g}{error:13.4g}{t:10.3g}{p:10.2g}{f'{low:.5g} to {high:.5g}':>28}")
        return "\n".join(lines)
