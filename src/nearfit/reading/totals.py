"""Whether a table's last row is the sum of the others by design, and not by chance."""

import math

import numpy as np
import polars as pl

from nearfit.reading.quick import raw_file_column
from nearfit.reading.shapes import is_figure, is_filled, is_word
from nearfit.runtime.arrays import Floats
from nearfit.tables.raw import Quantities, Written

_FEWEST_TERMS = 4
# A sum of this many cells that were saved as displayed no longer adds up exactly.
_MANY_TERMS = 20
_MOST_COLUMNS_CHECKED = 40
_ROWS_COMPARED = 100
_MOST_DECIMALS = 6
# In a series that doubles, every cell is the sum of those above it, and the one before is half of it.
_SHARE_BEFORE_IF_DOUBLING = 0.49
# The largest chance of a coincidence at which a row is still taken for a total.
_CHANCE_IF_SET_APART = 1e-4
_CHANCE_IF_LIKE_THE_OTHERS = 1e-6


def _readings(cells: pl.Series) -> list[Floats]:
    """A column's values with each decimal mark, and 0 for a cell that is no number."""
    raw = raw_file_column(cells)
    if isinstance(raw, Written):
        readings = [raw.numbers(None).with_mark(mark) for mark in ".,"]
    else:
        readings = [raw.values] if isinstance(raw, Quantities) else []
    return [np.where(np.isfinite(values), values, 0.0) for values in readings]


def _ends_in_largest(values: Floats) -> bool:
    return bool(np.abs(values).argmax() == len(values) - 1)


def _step(values: Floats) -> float:
    """The largest number of which all the values are multiples, such as 0.01 or 50. 0 if there is none."""
    for decimals in range(_MOST_DECIMALS + 1):
        scaled = values * 10**decimals
        if np.abs(scaled).max() < 2**53 and np.allclose(scaled, scaled.round(), rtol=1e-12, atol=0):
            return float(np.gcd.reduce(scaled.round().astype(np.int64))) / 10.0**decimals
    return 0.0


def _chance_of_sum(values: Floats) -> float:
    """Roughly how likely ordinary data is to end so near the sum of its other values. 1 if it does not."""
    terms = values[:-1]
    last = abs(float(values[-1]))
    n_terms = int(np.count_nonzero(terms))
    # Small numbers of both signs often add up to one of themselves.
    if n_terms < _FEWEST_TERMS or not _ends_in_largest(values) or abs(terms[-1]) > _SHARE_BEFORE_IF_DOUBLING * last:
        return 1.0
    error = abs(float(terms.sum() - values[-1]))
    tolerance = 1e-3 if n_terms >= _MANY_TERMS else 1e-6
    if error > tolerance * last:
        return 1.0
    chance_of_being_largest = 1 / n_terms
    chance_of_being_so_near = max(_step(values), 2 * error) / last
    return chance_of_being_largest * chance_of_being_so_near


def chance_of_sums(table: pl.DataFrame) -> float:
    """Roughly how likely a row of data is to match the sums of its columns as well as the last row does."""
    last_row = table.tail(1).cast(pl.String).row(0, named=True)
    figures = [name for name, cell in last_row.items() if cell and is_figure(cell) and cell.strip("0., ")]
    figures = figures[:: len(figures) // _MOST_COLUMNS_CHECKED + 1]
    # By their last terms' shares of the sum, so that a column and its multiples count once.
    chances: dict[tuple[float, ...], float] = {}
    n_sums = 0
    for name in figures:
        # A sum stands out among its neighbours, which spares reading most columns whole.
        if not any(map(_ends_in_largest, _readings(table[name].tail(_ROWS_COMPARED)))):
            continue
        for values in _readings(table[name]):
            chance = _chance_of_sum(values)
            if chance < 1:
                shares = tuple((values[-_ROWS_COMPARED:] / values[-1]).round(9).tolist())
                chances[shares] = chance
                n_sums += 1
                break
    # A total may have averages and counts beside its sums, but not only those.
    has_enough_sums = 4 * n_sums >= len(figures)
    return math.prod(chances.values()) if has_enough_sums else 1.0


def is_total(table: pl.DataFrame, chance: float) -> bool:
    """Whether the last row is a total, given `chance_of_sums`. A row with an ordinary label never is."""
    if chance >= _CHANCE_IF_SET_APART:
        return False
    is_set_apart = False
    for column in table:
        *above, last = column.tail(_ROWS_COMPARED).cast(pl.String).fill_null("").to_list()
        if is_word(last) and last in column.head(-1) and len(set(above)) > 1:
            return False
        is_only_gap = not is_filled(last) and all(map(is_filled, above))
        is_only_word = is_word(last) and not any(map(is_word, above))
        is_set_apart = is_set_apart or is_only_gap or is_only_word
    return is_set_apart or chance < _CHANCE_IF_LIKE_THE_OTHERS
