"""Whether the rows follow one another in time, by a column of dates or by a running number."""

import re
from collections.abc import Iterable

import numpy as np

from nearfit.auto.target import Target
from nearfit.runtime.arrays import Array, Floats, Ints
from nearfit.tables.names import ID_NAME

# A few late entries, or the jumps from one long series to the next, do not undo an order.
_MOSTLY_ONE_WAY = 0.9
_ONE_WAY_WITHIN_ENTITIES = 0.98
# Fewer steps than this can go mostly one way by chance, so all must.
_MANY_STEPS = 20
_FEWEST_TO_RUN = 20
# A running number may have lost this share of its values, to a filter or a test set.
_MOST_SKIPPED = 0.5
_COUNTS_ROWS = re.compile(
    r"(?i)column_1|(.*[\W_])?(row|line|record|obs|case|sample|serial|seq\w*|num(ber)?|nr|instant|n)"
)
# A correlation is real at this many standard errors or, on very few rows, at this size.
_CLEARLY = 4
_PLAIN_TO_SEE = 0.7


def _one_way_share(steps: Floats) -> tuple[float, int]:
    """The share of the steps that go the more usual way, and how many go either way."""
    n_up, n_down = int((steps > 0).sum()), int((steps < 0).sum())
    return max(n_up, n_down) / max(1, n_up + n_down), n_up + n_down


def runs_down_the_table(times: Floats) -> bool:
    """Whether (n_rows,) times, of which most are known, run one way."""
    is_known = ~np.isnan(times)
    share, n_steps = _one_way_share(np.diff(times[is_known]))
    runs_one_way = share == 1 or (share >= _MOSTLY_ONE_WAY and n_steps >= _MANY_STEPS)
    return runs_one_way and bool(is_known.mean() >= 0.5)


def runs_within(times: Floats, entities: Iterable[Ints], *, strictly: bool = False) -> bool:
    """Whether such times run one way among the rows of each of some kind of entity."""
    is_known = ~np.isnan(times)
    if is_known.mean() < 0.5:
        return False
    times = times[is_known]
    for codes in entities:
        by_entity = np.argsort(codes[is_known], kind="stable")
        stays = np.diff(codes[is_known][by_entity]) == 0
        share, n_steps = _one_way_share(np.diff(times[by_entity])[stays])
        if share >= (1 if strictly else _ONE_WAY_WITHIN_ENTITIES) and n_steps >= _MANY_STEPS:
            return True
    return False


def moments_of(times: Floats) -> Ints:
    """Each row's place among the distinct times. An unknown one is at the moment of the row above it."""
    known = np.flatnonzero(~np.isnan(times))
    last_known = known[np.maximum(np.searchsorted(known, np.arange(len(times)), "right") - 1, 0)]
    return np.unique(times[last_known], return_inverse=True)[1]


def is_running_number(values: Floats) -> bool:
    """Whether numbers count the rows, in any order: they are whole, all different, and skip few values."""
    if len(values) < _FEWEST_TO_RUN or not np.ptp(values) * (1 - _MOST_SKIPPED) < len(values):
        return False
    return bool((values == values.round()).all()) and len(np.unique(values)) == len(values)


def is_named_as_a_count(name: str) -> bool:
    """Whether a column's name says that it numbers or identifies the rows."""
    return bool(ID_NAME.fullmatch(name) or _COUNTS_ROWS.fullmatch(name))


def follows_the_order(y: Array, target: Target) -> bool:
    """Whether targets that are close in this order are clearly more alike than others, or drift along it."""
    values = target.for_means(y)[:, 0]
    places = np.linspace(-(3**0.5), 3**0.5, len(y))
    likeness_to_next = np.mean(values[1:] * values[:-1])
    drift = np.mean(values * places)
    return bool(max(likeness_to_next, abs(drift)) > min(_PLAIN_TO_SEE, _CLEARLY / np.sqrt(len(y))))
