"""Rows that are copies or near-copies of others, beyond what chance gives.

Chance repeats come with many near misses, which differ in one column, and their targets differ as their neighbours' do.
Copies stand apart from all other rows, and share their targets.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nearfit.auto.target import Target
from nearfit.runtime.arrays import Array, Bools, Floats, Ints, Matrix, spans
from nearfit.search.index import Index
from nearfit.search.metrics import Metric
from nearfit.search.neighbors import Neighbors, without_rows
from nearfit.selection.folds import sample_rows

_SAMPLE_ROWS = 1500
_NEIGHBOURS = 12
# A near-copy is nearer than this share of the way to the next row, and than this share of a typical column's spread.
_GAP = 0.3
_LARGEST_NOISE = 0.06
_TIMES_CHANCE = 3
_TIMES_CHANCE_REPEATS = 2
_FEWEST_SETS = 3
_LEAST_SHARE = 0.01
_BAND = 0.7
_STRAYS = 0.1
# Copies' targets differ by at most this share of what those of the next rows do.
_MOST_DISAGREEMENT = 0.25
# Equal numbers as targets mark copies if they are this many times commoner there than in other neighbours.
TIMES_AS_OFTEN_EQUAL = 20
_CELLS_AT_ONCE = 1 << 22


class Copies(NamedTuple):
    """`sets` has a code for each row that its copies share. Rows within `radius` of each other are copies."""

    sets: Ints
    radius: float
    are_exact: bool = False


def _mixed(bits: Array) -> Array:
    """64-bit values scrambled, so that their sums collide only by a fluke."""
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return bits


def row_hashes(rows: Matrix) -> Array:
    """A 64-bit number for each row of a matrix, or each object, that equal ones share."""
    if isinstance(rows, np.ndarray) and rows.dtype == object:
        places: dict[object, int] = {}
        keys = (item.tobytes() if isinstance(item, np.ndarray) else item for item in rows)
        return _mixed(np.array([places.setdefault(key, len(places) + 1) for key in keys], np.uint64))
    if isinstance(rows, np.ndarray):
        salts = _mixed(np.arange(1, rows.shape[1] + 1, dtype=np.uint64))
        blocks = (rows[block].astype(np.float64) + 0.0 for block in spans(len(rows), _CELLS_AT_ONCE // rows.shape[1]))
        return np.concatenate([_mixed(block.view(np.uint64) ^ salts).sum(axis=1) for block in blocks])
    entries = _mixed(
        rows.data.astype(np.float64).view(np.uint64) ^ _mixed(rows.indices.astype(np.uint64) + np.uint64(1))
    )
    totals: Array = np.append(np.uint64(0), entries.cumsum())[rows.indptr]
    return np.diff(totals)


def sets_of(hashes: Array) -> tuple[Ints, Ints]:
    """Each set's first row, and each row's set. Sets are numbered in order of appearance."""
    _, firsts, sets = np.unique(hashes, return_index=True, return_inverse=True)
    return np.sort(firsts), np.argsort(np.argsort(firsts))[sets]


def are_many(n_sets: int, share_of_rows: float, least_share: float = _LEAST_SHARE) -> bool:
    """Whether there are enough copies to judge by, and to matter."""
    return n_sets >= _FEWEST_SETS and share_of_rows >= least_share


def exact_copies(parts: list[Matrix], y: Array, target: Target) -> Copies | None:
    """Copies among rows of text, series, graphs or sparse numbers. Short ones can repeat by chance, with any target."""
    hashes = np.zeros(len(y), np.uint64)
    for part in parts:
        hashes = _mixed(hashes + row_hashes(part))
    firsts, sets = sets_of(hashes)
    repeats = np.flatnonzero(firsts[sets] != np.arange(len(y)))
    if not are_many(len(np.unique(sets[repeats])), len(repeats) / len(y)) or len(firsts) < _NEIGHBOURS:
        return None
    from_copy = target.differences(y[repeats], y[firsts[sets[repeats]]]).mean()
    from_any = target.differences(y, np.random.default_rng(0).permutation(y)).mean()
    return Copies(sets, 0.0, are_exact=True) if from_copy <= 0.1 * from_any else None


def nearest_others(index: Index, X: Floats, rows: Ints) -> Neighbors:
    """The nearest few to each of some rows of X, which the index holds, apart from itself."""
    return without_rows(index.query(X[rows], _NEIGHBOURS + 1), rows)


def dimension_of(distances: Floats) -> float:
    """How many dimensions the rows fill, from how fast each one's ascending distances from its neighbours grow."""
    with np.errstate(divide="ignore", invalid="ignore"):
        growth = np.nanmedian(np.log2(distances[:, -1] / distances[:, distances.shape[1] // 2 - 1]))
    return 1 / max(float(growth), 1e-3)


def _count_near_copies(distances: Floats, largest: float) -> Ints:
    """For each row of ascending distances, how many come before a wide gap. All are 0 if chance gives such gaps."""
    before_gap = (distances[:, :-1] < _GAP * distances[:, 1:]) & (distances[:, :-1] <= largest)
    counts: Ints = (before_gap * np.arange(1, _NEIGHBOURS)).max(axis=1)
    # Among rows that fill d dimensions evenly, the nearest lies within a share r of the next with probability r^d.
    by_chance = _GAP ** dimension_of(distances)
    if np.mean(counts > 0) <= _TIMES_CHANCE * by_chance + _LEAST_SHARE:
        return np.zeros_like(counts)
    # Uneven density gives gaps at every scale. Near-copies leave one empty band, below all the other distances.
    inner, outer = _band(distances, counts)
    return counts if inner < _BAND * outer else np.zeros_like(counts)


def _band(distances: Floats, n_near: Ints) -> tuple[float, float]:
    """The distance within which nearly all near-copies lie, and that beyond which nearly all other rows do."""
    lines = np.arange(len(distances))
    to_last_copy = distances[lines, n_near - 1][n_near > 0]
    share_of_strays = _STRAYS * np.mean(n_near > 0)
    return float(np.quantile(to_last_copy, 1 - _STRAYS)), float(np.quantile(distances[lines, n_near], share_of_strays))


def _stand_apart(rows: Floats, next_rows: Floats, radius: float) -> bool:
    """Whether most rows differ from the nearest that is not their copy in more than one column."""
    n_differing = (np.abs(rows.astype(np.float64) - next_rows) > radius / np.sqrt(rows.shape[1])).sum(axis=1)
    return bool(np.mean(n_differing >= min(2, rows.shape[1])) > 0.5)


def _share_rare_numbers(y: Floats, of_copies: Floats, of_next_rows: Floats) -> bool:
    """Whether most rows have exactly their copies' targets, and hardly any has that of the next row."""
    share_equal = np.mean(y == of_copies)
    return bool(share_equal > 0.5 and share_equal > TIMES_AS_OFTEN_EQUAL * np.mean(y == of_next_rows))


def _n_repeats_by_chance(X: Floats) -> int:
    """How many rows repeat an earlier one once each column has been shuffled."""
    return len(X) - len(np.unique(row_hashes(np.random.default_rng(0).permuted(X, axis=0))))


def components(neighbours: Ints, is_copy: Bools) -> Ints:
    """A code for each row, shared by those that a chain of copies joins. Both arguments are (n_rows, n_neighbours)."""
    starts, places = np.nonzero(is_copy)
    links = sparse.coo_array((np.ones(len(starts)), (starts, neighbours[starts, places])), (len(neighbours),) * 2)
    codes: Ints = connected_components(links, directed=False)[1]
    return codes


def find_copies(X: Floats, y: Array, target: Target, spread: float) -> Copies | None:
    """Copies among dense rows, in which a typical column has the standard deviation `spread`."""
    firsts, sets = sets_of(row_hashes(X))
    if len(firsts) <= _NEIGHBOURS + 1:
        return None
    distinct = X if len(firsts) == len(X) else X[firsts]
    index = Metric.parse("euclidean").index(distinct)
    sample = sample_rows(len(firsts), _SAMPLE_ROWS)
    distances, neighbours = nearest_others(index, distinct, sample)
    n_near = _count_near_copies(distances, _LARGEST_NOISE * spread * np.sqrt(X.shape[1]))

    last_rows = np.empty(len(firsts), np.int64)
    last_rows[sets] = np.arange(len(X))

    def are_copies(lines: Ints, copy_rows: Ints, radius: float) -> bool:
        """Whether some sampled rows, each with a row that may be its copy, look like copies."""
        if not are_many(len(lines), len(lines) / len(sample)):
            return False
        rows, next_rows = firsts[sample[lines]], firsts[neighbours[lines, n_near[lines]]]
        share_rare_numbers = not target.n_classes and _share_rare_numbers(y[rows], y[copy_rows], y[next_rows])
        if share_rare_numbers and len(X) - len(firsts) > _TIMES_CHANCE_REPEATS * _n_repeats_by_chance(X):
            return True
        from_copy, from_next = (target.differences(y[rows], y[others]).mean() for others in (copy_rows, next_rows))
        return from_copy <= _MOST_DISAGREEMENT * from_next and _stand_apart(X[rows], X[next_rows], radius)

    near = np.flatnonzero(n_near)
    if len(near):
        radius = float(np.sqrt(np.prod(_band(distances, n_near))))  # The middle of the band, on a log scale.
        if are_copies(near, firsts[neighbours[near, 0]], radius):
            found = nearest_others(index, distinct, np.arange(len(firsts)))
            return Copies(components(found.rows, found.distances <= radius)[sets], radius)
        n_near[:] = 0
    repeated = np.flatnonzero(last_rows[sample] != firsts[sample])
    return Copies(sets, 0.0, are_exact=True) if are_copies(repeated, last_rows[sample[repeated]], 0.0) else None
