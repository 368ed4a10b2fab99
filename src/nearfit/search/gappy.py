"""Distances between rows with gaps, over the columns that both fill: "nan_euclidean" and "gower".

No bound holds from one pair to the next, so every distance is computed, for 16 rows at a time in float64.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from nearfit.runtime.arrays import Array, Floats, Ints, Matrix, power_of_two_scale, round_up, spans
from nearfit.runtime.jit import inlined, variant
from nearfit.runtime.lanes import LANES, absolute, bit_counts, filled, larger, load, smaller, store
from nearfit.runtime.threads import stop_if_cancelled
from nearfit.search.answers import Answers
from nearfit.search.best import Best, Request, finish, new_best, offer, trim
from nearfit.search.index import Index

_QUERIES_PER_BATCH = 128
_CELLS_PER_CALL = 1 << 27
_CELLS_WORTH_THREADS = 1 << 21
_COLUMNS_PER_WORD = 64
# A row is looked at alone if it is within this factor of the limit, which covers the rounding of that test.
_NEARLY = 1 + 1e-12


class _Rows(NamedTuple):
    """Rows in panels of 16. Padding is all gaps."""

    values: Floats  # (n_panels, width, LANES)
    filled: Ints  # (n_panels, n_words, LANES): a bit for each column that a row fills
    n_rows: int
    factors: Floats  # (width,) what each column's differences are multiplied by
    caps: Floats  # (width,) and the most that they may then be
    unit: float  # what the final distance is multiplied by


class _Queries(NamedTuple):
    values: Floats  # (n_queries, width)
    filled: Ints  # (n_queries, n_words)
    sums: Floats  # (LANES,) scratch
    counts: Ints  # (LANES,) scratch


def _checked(X: Matrix) -> Floats:
    if sparse.issparse(X):
        raise ValueError("This metric is not valid for sparse input.")
    values = np.array(X, np.float64, order="C")
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise ValueError(f"Input X contains infinity in row {row}, column {column}.")
    return values


def _filled_bits(values: Floats) -> Ints:
    """Of shape (n_rows, n_words)."""
    is_filled = np.zeros((len(values), round_up(values.shape[1], _COLUMNS_PER_WORD)), np.bool_)
    np.equal(values, values, out=is_filled[:, : values.shape[1]])
    return np.packbits(is_filled, axis=1).view(np.int64)


def _in_panels(rows: Array, padding: float) -> Array:
    padded = np.full((round_up(len(rows), LANES), rows.shape[1]), padding, rows.dtype)
    padded[: len(rows)] = rows
    return np.ascontiguousarray(padded.reshape(-1, LANES, rows.shape[1]).swapaxes(1, 2))


@inlined
def _count_shared(rows: _Rows, panel: int, queries: _Queries, slot: int) -> None:
    n_words = queries.filled.shape[1]
    counts = filled(0)
    for word in range(n_words):
        counts += bit_counts(load(rows.filled, (panel * n_words + word) * LANES) & queries.filled[slot, word])
    store(queries.counts, 0, counts)


@cache
def _offer_kernel(squared: bool) -> Callable[[_Rows, int, int, _Queries, Best], None]:
    @variant(squared)
    def offer_panels(rows: _Rows, start: int, stop: int, queries: _Queries, best: Best) -> None:
        width = len(rows.factors)
        for panel in range(start, stop):
            for slot in range(len(best.asked)):
                sums = filled(0.0)
                n_filled = 0
                for column in range(width):
                    value = queries.values[slot, column]
                    if value != value:
                        continue
                    n_filled += 1
                    gaps = load(rows.values, (panel * width + column) * LANES) - value
                    # `larger` turns the NaN of a row's gap into 0.
                    if squared:
                        sums += larger(gaps * gaps, 0.0)
                    else:
                        sums += smaller(larger(absolute(gaps) * rows.factors[column], 0.0), rows.caps[column])
                limit = best.worst[slot] / rows.unit
                most_mean = (limit * limit if squared else limit) * _NEARLY
                # No row shares more columns than the query fills.
                if most_mean < np.inf and not sums <= most_mean * n_filled:
                    continue
                store(queries.sums, 0, sums)
                _count_shared(rows, panel, queries, slot)
                for lane in range(min(LANES, rows.n_rows - panel * LANES)):
                    count = queries.counts[lane]
                    if not queries.sums[lane] > most_mean * count:
                        mean = queries.sums[lane] / count if count else np.inf
                        offer(best, slot, (np.sqrt(mean) if squared else mean) * rows.unit, panel * LANES + lane)
                if best.counts[slot] > best.k + best.k // 2:  # Trimming early lowers the limit.
                    trim(best, slot)

    return offer_panels


class GappyIndex(Index):
    """The mean over shared columns of each difference, times its factor and up to its cap, or else of its square.

    Rows that share no column are infinitely far apart.
    """

    def __init__(self, X: Matrix, values: Floats, factors: Floats, caps: Floats, *, squared: bool) -> None:
        super().__init__(X)
        self._squared = squared
        # A power of two keeps squares in range, and rounds nothing.
        self._scale = power_of_two_scale(np.nan_to_num(values)) if squared else 1.0
        unit = np.sqrt(len(factors)) / self._scale if squared else 1.0
        panels = _in_panels(values * self._scale, np.nan)
        bits = _in_panels(_filled_bits(values), 0)
        self._rows = _Rows(panels, bits, len(values), factors, caps, float(unit))

    def fill(self, X: Matrix, answers: Answers) -> None:
        """Offer every row to every query."""
        values = _checked(X) * self._scale
        n_panels, width, _ = self._rows.values.shape
        if values.shape[1] != width:
            raise ValueError(f"The queries have shape {values.shape}, but the rows have {width} columns.")
        bits = _filled_bits(values)
        offer_panels = _offer_kernel(self._squared)

        def answer(asked: Ints, request: Request) -> None:
            best = new_best(asked, request)
            queries = _Queries(values[asked], bits[asked], np.empty(LANES), np.empty(LANES, np.int64))
            for panels in spans(n_panels, _CELLS_PER_CALL // (len(asked) * width * LANES)):
                stop_if_cancelled()
                offer_panels(self._rows, panels.start, panels.stop, queries, best)
            finish(best, request.found)

        answers.in_batches(_QUERIES_PER_BATCH, answer, threaded=values.size * self.n_rows > _CELLS_WORTH_THREADS)


def nan_euclidean_index(X: Matrix) -> Index:
    """Euclidean distance over the columns that both rows fill, scaled up to all the columns."""
    values = _checked(X)
    unused = np.ones(values.shape[1])
    return GappyIndex(X, values, unused, unused, squared=True)


def gower_index(X: Matrix, categorical: ArrayLike = ()) -> Index:
    """Numbers differ by their gap over the rows' range. Unequal codes in `categorical` columns differ by 1."""
    values = _checked(X)
    # Halved, so that the difference cannot overflow.
    half_ranges = np.fmax.reduce(values) / 2 - np.fmin.reduce(values) / 2
    factors = np.divide(0.5, half_ranges, out=np.zeros(len(half_ranges)), where=half_ranges > np.finfo(float).tiny)
    caps = np.full(len(factors), np.inf)
    places = np.asarray(categorical, np.int64)
    factors[places] = caps[places] = 1
    return GappyIndex(X, values, factors, caps, squared=False)
