"""Edit distances, computed only between strings whose lengths allow a place in the k best."""

import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz import distance, process

from nearfit.runtime.arrays import Array, spans
from nearfit.search.best import Best, finish, in_batches, new_best, offer_pairs
from nearfit.search.index import Index, Neighbors
from nearfit.search.objects.levenshtein import lengths_of, levenshtein_matrix

_BLOCK_CELLS = 1 << 20


def as_string(item: Any, row: int) -> str:
    if not isinstance(item, str):
        missing = (
            item is None or type(item).__name__ in ("NAType", "NaTType") or (isinstance(item, float) and item != item)
        )
        raise ValueError(
            f"Row {row} is {'missing' if missing else f'a {type(item).__name__}'}, but this metric needs a string."
        )
    return unicodedata.normalize("NFC", str(item))


def _levenshtein(queries: Array, rows: Array, worst: Array) -> Array:
    return levenshtein_matrix(queries, rows)


def _normalized_levenshtein(queries: Array, rows: Array, worst: Array) -> Array:
    longer = np.maximum.outer(np.maximum(lengths_of(queries), 1.0), lengths_of(rows))
    return np.divide(levenshtein_matrix(queries, rows), longer, out=longer)


def _jaro_winkler(queries: Array, rows: Array, worst: Array) -> Array:
    return process.cdist(queries, rows, scorer=distance.JaroWinkler.distance, dtype=np.float64)


def _damerau(queries: Array, rows: Array, worst: Array) -> Array:
    """Two bit-parallel distances bracket the slow one, which is needed only where they differ within reach."""
    lower = process.cdist(queries, rows, scorer=distance.LCSseq.distance, dtype=np.int32)
    upper = process.cdist(queries, rows, scorer=distance.OSA.distance, dtype=np.int32)
    i, j = np.nonzero((lower < upper) & (lower <= worst[:, None]))
    upper[i, j] = process.cpdist(queries[i], rows[j], scorer=distance.DamerauLevenshtein.distance, dtype=np.int32)
    return upper


def _length_gap(shorter: Array, longer: Array) -> Array:
    return np.subtract(longer, shorter)


def _relative_gap(shorter: Array, longer: Array) -> Array:
    return (longer - shorter) / np.maximum(longer, 1) - 1e-12  # type: ignore[no-any-return]


class StringMetric(NamedTuple):
    distances: Callable[[Array, Array, Array], Array]
    lower_bound: Callable[[Array, Array], Array]


STRING_METRICS = {
    "levenshtein": StringMetric(_levenshtein, _length_gap),
    "damerau": StringMetric(_damerau, _length_gap),
    "normalized_levenshtein": StringMetric(_normalized_levenshtein, _relative_gap),
    # Jaro's distance is at least a third of the relative gap, and a common prefix takes off at most 40%.
    "jaro_winkler": StringMetric(_jaro_winkler, lambda *lengths: 0.2 * _relative_gap(*lengths)),
}


class StringIndex(Index):
    def __init__(self, strings: Array, name: str) -> None:
        super().__init__(strings)
        self._metric, lengths = STRING_METRICS[name], lengths_of(strings)
        order = np.argsort(lengths, kind="stable")
        # Rows of one length, or of a run of rare lengths, form a block.
        edges = np.unique(np.searchsorted(lengths[order], lengths[order[::256]]))
        runs = [run[part] for run in np.split(order, edges[1:]) for part in spans(len(run), 2048)]
        self._blocks = [(rows, strings[rows]) for rows in runs]
        self._shortest, self._longest = np.array([lengths[rows[[0, -1]]] for rows in runs]).T

    def _search(self, X: Array, k: int) -> Neighbors:
        lengths = lengths_of(X)
        order = np.argsort(lengths, kind="stable")

        def answer(batch: slice, found: Neighbors) -> None:
            asked = order[batch]
            best, own = new_best(len(asked), k), Neighbors.empty(len(asked), k)
            self._sweep(X[asked], lengths[asked, None], best)
            finish(best, own)
            found.distances[asked], found.rows[asked] = own

        return in_batches(len(X), k, max(32, _BLOCK_CELLS // 2048 // (1 + int(lengths.mean()) // 64) ** 2), answer)

    def _sweep(self, queries: Array, lengths: Array, best: Best) -> None:
        closest = np.clip(lengths, self._shortest, self._longest)
        bounds = self._metric.lower_bound(np.minimum(lengths, closest), np.maximum(lengths, closest))
        for block in np.argsort(bounds.mean(axis=0), kind="stable"):
            slots = np.flatnonzero(bounds[:, block] <= best.worst)
            if len(slots):
                rows, strings = self._blocks[block]
                offer_pairs(best, self._metric.distances(queries[slots], strings, best.worst[slots]), slots, rows)
