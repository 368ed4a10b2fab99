"""Signs that an estimate looks better than new rows will."""

import numpy as np

from nearfit.auto.estimate import Estimate
from nearfit.auto.target import Target
from nearfit.encoding.roles import UNUSED_ROLES, Role, gaps_in
from nearfit.runtime.arrays import Array, Ints
from nearfit.selection.folds import sample_rows
from nearfit.tables.table import Cells, Dates, Table, Text

_SAMPLE_ROWS, _FEWEST_ROWS = 10_000, 30
_MOST_COLUMNS = 300
# A column that alone leaves less than this share of the baseline's loss is suspect.
_TOO_GOOD = 0.02
_FEW_COPIES = 0.01
# Rows repeat by chance unless their columns can form this many times as many different rows as there are.
_ROOM_TO_DIFFER = 100


def _sortable(cells: Cells) -> Array:
    if isinstance(cells, Text):
        return cells.codes
    return cells.instants.view(np.int64) if isinstance(cells, Dates) else cells


def _loss_left(cells: Cells, y: Array, target: Target) -> float:
    """The loss of predicting each of some shuffled rows from the next in this column's order, over that by chance."""
    is_known = ~gaps_in(cells)
    if is_known.mean() < 0.5:
        return 1.0
    shuffled = y[is_known]
    ranked = shuffled[np.argsort(_sortable(cells)[is_known], kind="stable")]
    near, far = (target.differences(own[1:], own[:-1]).mean() for own in (ranked, shuffled))
    return float(near / far) if far else 1.0


def _row_hashes(table: Table, names: list[str]) -> Ints:
    hashes = np.zeros(table.n_rows, np.uint64)
    for name in names:
        bits = np.ascontiguousarray(_sortable(table.columns[name]), np.float64).view(np.uint64)
        hashes = (hashes ^ bits) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _copies(table: Table, used: list[str]) -> list[str]:
    n_copies = table.n_rows - len(np.unique(_row_hashes(table, used)))
    n_values = [len(np.unique(_sortable(table.columns[name])[:_SAMPLE_ROWS])) for name in used]
    is_varied = np.log(n_values).sum() > np.log(_ROOM_TO_DIFFER * table.n_rows)
    if n_copies <= _FEW_COPIES * table.n_rows or not (is_varied or len(used) == 1):
        return []
    return [
        f"{n_copies:,} rows ({n_copies / table.n_rows:.0%}) repeat another row's features. A held-out row "
        "can then be predicted from its own copy. If new rows will not be copies, remove or group them."
    ]


def findings(
    table: Table, roles: dict[str, Role], target: Target, y: Array, estimate: Estimate, *, at_random: bool
) -> list[str]:
    """Each as a sentence or two. `at_random` says that single rows were held out, in no order."""
    used = [name for name in table.columns if roles.get(name, "empty") not in UNUSED_ROLES]
    found = _copies(table, used) if used and at_random else []
    rows = np.random.default_rng(0).permutation(sample_rows(table.n_rows, _SAMPLE_ROWS))
    judged = [name for name in used[:_MOST_COLUMNS] if roles[name] in ("number", "category", "date")]
    for name in judged if len(rows) >= _FEWEST_ROWS else ():
        if _loss_left(table.columns[name][rows], y[rows], target) < _TOO_GOOD:
            found.append(
                f"The column {name!r} alone predicts the target almost perfectly. "
                "If it is not known until the target is, drop it."
            )
    dates = [name for name in used if roles[name] == "date"]
    if dates and at_random:
        found.append(
            f"Rows were held out at random, though {dates[0]!r} holds dates. "
            "Predicting the future is usually harder than that."
        )
    if estimate.mean + estimate.se >= estimate.baseline:
        found.append("The model is not clearly better than the baseline.")
    return found
