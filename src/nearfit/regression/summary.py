"""A regression in words and tables, for the terminal, a notebook and the report alike."""

import html
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from nearfit.regression.robust import CLASSICAL, CLUSTER
from nearfit.regression.statistics import FTests, Statistics
from nearfit.regression.terms import Category
from nearfit.runtime.arrays import Floats
from nearfit.runtime.text import abridged, cell_text, counted, printable
from nearfit.tables.numbers import GAP_LABELS

_FEW_CLUSTERS = 30
_MOST_ALIASED_NAMED = 20
_SMALLEST_P = 1e-300
_LARGEST_IN_FULL = 1e9
_ABSENT = "-"
_INTERCEPT = "intercept"


class Section(NamedTuple):
    """One target's summary: lines of figures, remarks on them, and tables with a heading row."""

    lines: list[str]
    remarks: list[str]
    tables: list[list[list[str]]]


def _figure(value: float, digits: int) -> str:
    if not math.isfinite(value):
        return _ABSENT
    is_clearer_in_full = 10**digits <= abs(value) < _LARGEST_IN_FULL
    return f"{value:.0f}" if is_clearer_in_full else f"{value:.{digits}g}"


def _p_text(p: float) -> str:
    return f"<{_SMALLEST_P:g}" if p < _SMALLEST_P else _figure(p, 2)


class Results(NamedTuple):
    """What is said of one target. The arrays run over the terms, after the intercept if there is one."""

    title: str
    target: int
    names: list[str]
    has_intercept: bool
    values: Floats
    errors: Floats
    t_values: Floats
    intervals: Floats  # (any, 2)
    level: float
    noise_sd: float
    rank: int | None
    statistics: Statistics
    categories: dict[str, Category]

    @property
    def _is_aliased(self) -> list[bool]:
        *terms, intercept = self.statistics.is_aliased.tolist()
        return [intercept, *terms] if self.has_intercept else terms

    def _f_cells(self, tests: FTests) -> list[str]:
        p = self.statistics.p_of_f(tests)[self.target]
        return [_figure(tests.f[self.target], 5), f"{tests.dof}, {self.statistics.test_dof}", _p_text(p)]

    def _lines(self) -> list[str]:
        own, target = self.statistics, self.target
        lines = [f"{self.title}: {counted(own.n_rows, 'row')}"]
        if math.isfinite(self.noise_sd):
            lines[0] += f", residual SD {_figure(self.noise_sd, 5)} on {own.residual_dof:,} degrees of freedom"
        if math.isfinite(own.r2[target]):
            adjusted = f"{own.adjusted_r2[target]:.4f}" if own.residual_dof > 0 else _ABSENT
            kind = "" if own.has_constant else " (about 0, as there is no intercept)"
            lines.append(f"R² {own.r2[target]:.4f}{kind}, adjusted R² {adjusted}")
        if math.isfinite(own.overall.f[target]):
            lines.append("F {} on {} degrees of freedom, p {}".format(*self._f_cells(own.overall)))
        if math.isfinite(own.log_likelihood[target]):
            lines.append(
                f"Log-likelihood {own.log_likelihood[target]:.2f}, AIC {own.aic[target]:.2f}, BIC {own.bic[target]:.2f}"
            )
        return lines

    def _of_the_errors(self) -> list[str]:
        own = self.statistics
        if own.residual_dof <= 0:
            return ["There are no more rows than terms, so nothing is left to measure the noise. There are no tests."]
        if own.is_perfect[self.target]:
            return ["The fit is perfect: the residuals are only rounding. With no noise there are no tests."]
        if not math.isfinite(self.noise_sd):
            return ["This fit has no standard errors, since it is constrained, wider than tall, or found by iteration."]
        if own.cov_type == CLASSICAL:
            return ["The standard errors are classical: they take the rows to be independent, with even noise."]
        if own.cov_type != CLUSTER:
            return [f"The standard errors are robust to uneven noise ({own.cov_type})."]
        remarks = [f"The standard errors are cluster-robust, from {own.n_clusters:,} clusters."]
        if own.n_clusters < _FEW_CLUSTERS:
            remarks.append(f"With fewer than {_FEW_CLUSTERS} clusters they tend to be too small.")
        for name in own.nested:
            remarks.append(
                f"Do not use the tests of {cell_text(name)}: it has levels whose rows are all in one cluster, so their "
                "errors are far too small. The other terms' tests stand."
            )
        return remarks

    def _of_missing_tests(self) -> list[str]:
        own = self.statistics
        aliased = [name for name, is_aliased in zip(self.names, self._is_aliased, strict=True) if is_aliased]
        remarks = []
        if aliased:
            remarks.append(
                f"Aliased: {abridged(list(map(cell_text, aliased)), _MOST_ALIASED_NAMED)}. Each is constant or a "
                "combination of other terms, so the data cannot tell its own effect, and it has no test."
            )
        if self.rank is not None and self.rank < len(own.inflations):
            remarks.append(f"The {len(own.inflations)} terms have rank {self.rank}; this is the minimum-norm answer.")
        if own.cov_type == CLASSICAL or own.is_perfect[self.target]:
            return remarks
        has_no_error = np.isnan(self.errors) & ~np.array(self._is_aliased)
        tests = [own.overall, *own.by_category.values()]
        if has_no_error.any() or any(test.dof and math.isnan(test.f[self.target]) for test in tests):
            cause = "too few clusters" if own.n_clusters else "a row that the fit must pass through"
            remarks.append(f"A robust test is left out where it would rest on {cause}.")
        return remarks

    def _remarks(self) -> list[str]:
        remarks = self._of_the_errors() + self._of_missing_tests()
        if self.statistics.mean_log_weight is not None:
            remarks.append("Weights are precisions: a row's noise has variance inversely proportional to its weight.")
        is_robust = self.statistics.cov_type != CLASSICAL
        for name, category in self.categories.items():
            if is_robust and category.n_lone_rows:
                remarks.append(
                    f"{cell_text(name)} has {counted(category.n_lone_rows, 'level')} of just one row. Such a row has "
                    "no residual, so a robust test that rests on it is too sure, or is left out."
                )
            for label in sorted(GAP_LABELS.intersection(category.labels)):
                remarks.append(f"{label!r} is a level of {cell_text(name)}. If it marks a gap, leave those rows out.")
        return remarks

    def _category_table(self) -> list[list[str]]:
        rows = [["category", "reference level", "joint F", "df", "p"]]
        for name, tests in self.statistics.by_category.items():
            category = self.categories[name]
            reference = cell_text(category.labels[0]) if category.has_reference else "(none)"
            rows.append([cell_text(name), reference, *self._f_cells(tests)])
        return rows

    def _coefficient_table(self) -> list[list[str]]:
        p_values = self.statistics.p_of_t(self.t_values)
        inflations = [math.nan] * self.has_intercept + self.statistics.inflations.tolist()
        rows = [["", "coefficient", "std. error", "t", "p", f"{100 * self.level:g}% interval", "VIF"]]
        for term, name in enumerate(self.names):
            low, high = self.intervals[term]
            rows.append([
                cell_text(name),
                _figure(self.values[term], 6),
                "aliased" if self._is_aliased[term] else _figure(self.errors[term], 4),
                _figure(self.t_values[term], 3),
                _p_text(p_values[term]),
                f"{_figure(low, 5)} to {_figure(high, 5)}" if math.isfinite(self.t_values[term]) else _ABSENT,
                _figure(inflations[term], 3),
            ])  # fmt: skip
        return rows

    def section(self) -> Section:
        """All of it."""
        tables = [self._category_table()] if self.statistics.by_category else []
        return Section(self._lines(), self._remarks(), [*tables, self._coefficient_table()])


def term_names(terms: Sequence[str], *, has_intercept: bool) -> list[str]:
    """The rows of a table of coefficients."""
    return [_INTERCEPT, *terms] if has_intercept else list(terms)


def _table_text(rows: list[list[str]]) -> str:
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]) for name, *cells in rows)


def _table_html(rows: list[list[str]]) -> str:
    def line(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line(rows[0], 'th')}{''.join(line(cells, 'td') for cells in rows[1:])}</table>"


class RegressionSummary(str):
    """The text of a summary, which a notebook shows as tables.

    Attributes
    ----------
    sections : list of (lines, remarks, tables)
        The same in parts, with one entry for each target.
    """

    sections: list[Section]

    @classmethod
    def of(cls, sections: list[Section]) -> Self:
        """From its parts."""
        parts = []
        for lines, remarks, tables in sections:
            parts += [printable("\n".join([*lines, *remarks])), *map(_table_text, tables)]
        summary = cls("\n\n".join(parts))
        summary.sections = sections
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        parts = []
        for lines, remarks, tables in self.sections:
            parts += [f"<p>{'<br>'.join(map(html.escape, [*lines, *remarks]))}</p>", *map(_table_html, tables)]
        # These classes keep a notebook from reading users' dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
