"""Columns that give the target away, and so are probably not known until it is."""

import numpy as np

from nearfit.auto.target import Target
from nearfit.encoding.numbers import numbers_in
from nearfit.encoding.roles import UNUSED_ROLES, Role
from nearfit.runtime.arrays import Array, Bools
from nearfit.selection.folds import sample_rows
from nearfit.tables.table import Cells, Table, Text, gaps_in

_SAMPLE_ROWS = 10_000
_FEWEST_ROWS = 30
_MOST_COLUMNS = 300
# A column that alone leaves less than this share of the loss of guessing is suspect.
_TOO_GOOD = 0.02
# So is one whose empty or filled rows overlap this much with the rows of one target.
_NEARLY_THE_SAME_ROWS = 0.85
_FEWEST_MARKED = 8
_ADVICE = "If it is not known until the target is, drop it."


def _values_predict(cells: Cells, y: Array, target: Target) -> bool:
    """Whether each of some shuffled rows is predicted almost perfectly by the next in this column's order."""
    is_known = ~gaps_in(cells)
    if is_known.mean() < 0.5:
        return False
    keys = cells.codes if isinstance(cells, Text) else numbers_in(cells, "days")
    shuffled = y[is_known]
    ranked = shuffled[np.argsort(keys[is_known], kind="stable")]
    from_next, from_any = (target.differences(own[1:], own[:-1]).mean() for own in (ranked, shuffled))
    return bool(from_next < _TOO_GOOD * from_any)


def _marks_one_target(is_marked: Bools, y: Array) -> bool:
    """Whether the marked rows are nearly those of one class or number, and the others nearly the rest."""
    values, counts = np.unique(y[is_marked], return_counts=True)
    has_it = y == values[counts.argmax()]
    n_disagreeing = (is_marked != has_it).sum()
    n_fewer = min(is_marked.sum(), (~is_marked).sum())
    return bool(n_fewer >= _FEWEST_MARKED and n_disagreeing <= (1 - _NEARLY_THE_SAME_ROWS) * n_fewer)


def _gaps_predict(gaps: Bools, y: Array) -> bool:
    return bool(gaps.any() and not gaps.all()) and (_marks_one_target(gaps, y) or _marks_one_target(~gaps, y))


def find_leaks(table: Table, roles: dict[str, Role], y: Array, target: Target) -> list[str]:
    """A finding for each such column among those that have `roles`."""
    if table.n_rows < _FEWEST_ROWS:
        return []
    rows = np.random.default_rng(0).permutation(sample_rows(table.n_rows, _SAMPLE_ROWS))
    used = [name for name, role in roles.items() if role not in (*UNUSED_ROLES, "vector", "entity")]
    findings = []
    for name in used[:_MOST_COLUMNS]:
        cells = table.columns[name]
        if _gaps_predict(gaps_in(cells), y):
            findings.append(f"Whether the column {name!r} is filled or empty gives the target away. {_ADVICE}")
        elif roles[name] in ("number", "category", "date") and _values_predict(cells[rows], y[rows], target):
            findings.append(f"The column {name!r} alone predicts the target almost perfectly. {_ADVICE}")
    return findings
