"""The logarithm of the sum over weighted rows of a kernel at each query.

Rows are left out only if together they could not change the sum's last digit.
"""

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from nearfit.density.kernels import TOPHAT, decay_of, reach_of, weight_of
from nearfit.runtime.arrays import Array, Floats, Ints, round_up, spans
from nearfit.runtime.jit import inlined, kernel, variant
from nearfit.runtime.lanes import LANES, filled, larger, least, load, multiply_add, smaller, store, total, where
from nearfit.runtime.threads import thread_map
from nearfit.search.dense.points import EUCLIDEAN, in_place, require_finite
from nearfit.search.dense.space import fit_space
from nearfit.search.dense.tree import build_tree
from nearfit.search.index import Index
from nearfit.search.matches import Matches

_GROUP = 8 * LANES
# exp of minus this is below float64's last digit.
_NEGLIGIBLE_DECAY = 38.0
_CELLS_PER_TASK = 1 << 24
_QUERIES_AT_ONCE = 32
# Beyond this width boxes rule little out, so rows are grouped in the order given.
_WIDEST_SORTED = 16
_FEWEST_SORTED = 8 * _GROUP


class _Groups(NamedTuple):
    """Rows in groups that each lie in a small box. Padding has no weight."""

    values: Floats  # (n_groups, width, _GROUP)
    weights: Floats  # (n_groups, _GROUP)
    lows: Floats  # (width, n_groups), padded to whole vectors
    highs: Floats  # likewise


class _Running(NamedTuple):
    """The sums of some queries so far. The true sum is `sums` times exp(-decays)."""

    sums: Floats  # (n_queries,)
    decays: Floats  # (n_queries,) that of the nearest row so far
    squares: Floats  # (_GROUP,) scratch for t²
    terms: Floats  # (_GROUP,) scratch


def _new_running(n_queries: int) -> _Running:
    return _Running(np.zeros(n_queries), np.full(n_queries, np.inf), np.empty(_GROUP), np.empty(_GROUP))


@inlined
def _add_group(kind: int, running: _Running, query: int, weights: Floats, skips_copies: bool) -> None:
    """Add the rows whose t² are in the scratch. An infinite one adds nothing."""
    squares = running.squares
    terms = running.terms
    smallest = filled(np.inf)
    for at in range(0, _GROUP, LANES):
        some = load(squares, at)
        if skips_copies:
            some = where(some == 0.0, np.inf, some)
            store(squares, at, some)
        smallest = smaller(smallest, some)
    decay = min(running.decays[query], decay_of(kind, least(smallest)))
    if decay == np.inf:
        return
    for place in range(_GROUP):
        terms[place] = weights[place] * weight_of(kind, squares[place], decay)
    sums = filled(0.0)
    for at in range(0, _GROUP, LANES):
        sums += load(terms, at)
    if decay < running.decays[query]:
        running.sums[query] *= math.exp(decay - running.decays[query])
        running.decays[query] = decay
    running.sums[query] += total(sums)


@kernel
def _bound_groups(groups: _Groups, queries: Floats, inverse_bandwidth: float, bounds: Floats) -> None:
    """The least t² from each query to each group's box, of shape (n_queries, n_padded_groups)."""
    width, n_groups = groups.lows.shape
    for query in range(len(queries)):
        for first in range(0, n_groups, LANES):
            squares = filled(0.0)
            for column in range(width):
                value = queries[query, column]
                at = column * n_groups + first
                gaps = larger(larger(load(groups.lows, at) - value, value - load(groups.highs, at)), 0.0)
                squares = multiply_add(gaps * inverse_bandwidth, gaps * inverse_bandwidth, squares)
            store(bounds, query * n_groups + first, squares)


@cache
def _group_kernel(kind: int) -> Callable[..., None]:
    @variant(kind, fastmath={"contract"})
    def add_groups(
        groups: _Groups,
        queries: Floats,
        bounds: Floats,
        firsts: Array,
        inverse_bandwidth: float,
        negligible: float,
        skips_copies: bool,
        running: _Running,
    ) -> None:
        """Each query takes its nearest group first, so that its sum rules others out from the start."""
        width = queries.shape[1]
        for turn in range(-1, len(groups.values)):
            for query in range(len(queries)):
                group = firsts[query] if turn < 0 else turn
                bound = bounds[query, group]
                is_out_of_reach = (
                    bound >= 1 if kind >= TOPHAT else decay_of(kind, bound) > running.decays[query] + negligible
                )
                if is_out_of_reach or turn == firsts[query]:
                    continue
                for first in range(0, _GROUP, 2 * LANES):
                    front = back = filled(0.0)
                    for column in range(width):
                        at = (group * width + column) * _GROUP + first
                        front_gaps = (load(groups.values, at) - queries[query, column]) * inverse_bandwidth
                        back_gaps = (load(groups.values, at + LANES) - queries[query, column]) * inverse_bandwidth
                        front = multiply_add(front_gaps, front_gaps, front)
                        back = multiply_add(back_gaps, back_gaps, back)
                    store(running.squares, first, front)
                    store(running.squares, first + LANES, back)
                _add_group(kind, running, query, groups.weights[group], skips_copies)

    return add_groups


@cache
def _match_kernel(kind: int) -> Callable[..., None]:
    @variant(kind, fastmath={"contract"})
    def add_matches(
        matches: Matches, weights: Floats, bandwidth: float, skips_copies: bool, own_weights: Floats, running: _Running
    ) -> None:
        for query in range(len(running.sums)):
            end = matches.starts[query + 1]
            for first in range(matches.starts[query], end, _GROUP):
                for place in range(_GROUP):
                    is_real = first + place < end
                    running.squares[place] = (matches.distances[first + place] / bandwidth) ** 2 if is_real else np.inf
                    own_weights[place] = weights[matches.rows[first + place]] if is_real else 0.0
                _add_group(kind, running, query, own_weights, skips_copies)

    return add_matches


def _logarithms(running: _Running) -> Floats:
    with np.errstate(divide="ignore"):
        logarithms: Floats = np.log(running.sums) - running.decays
    return logarithms


class KernelSums:
    """Sums over an index's rows, which have positive weights of shape (n_rows,).

    Dense rows under Euclidean distance have a path of their own. Any others are found by a search within a radius.
    """

    def __init__(self, index: Index, weights: Floats, *, is_euclidean: bool) -> None:
        self._index = index
        self._weights = weights
        self._is_euclidean = is_euclidean and isinstance(index.data, np.ndarray)
        # Rows that have decayed this much more than the nearest add nothing, whatever they weigh.
        self._negligible = _NEGLIGIBLE_DECAY + math.log(weights.sum()) - math.log(weights.min())

    @cached_property
    def _groups(self) -> _Groups:
        X = np.ascontiguousarray(self._index.data, np.float64)
        n_rows, width = X.shape
        order: Ints = np.arange(n_rows)
        if width <= _WIDEST_SORTED and n_rows >= _FEWEST_SORTED:
            points = in_place(X)
            order = build_tree(fit_space(points, EUCLIDEAN, 2.0), points, order).rows_in_order()
        padded = np.pad(order, (0, round_up(n_rows, _GROUP) - n_rows), "edge")
        values = np.ascontiguousarray(X[padded].reshape(-1, _GROUP, width).swapaxes(1, 2))
        weights = self._weights[padded]
        weights[n_rows:] = 0
        # The boxes that pad the last vector repeat the last group's.
        boxed = np.minimum(np.arange(round_up(len(values), LANES)), len(values) - 1)
        lows, highs = (np.ascontiguousarray(ends[boxed].T) for ends in (values.min(axis=2), values.max(axis=2)))
        return _Groups(values, weights.reshape(-1, _GROUP), lows, highs)

    def logarithms(self, X: Array, kind: int, bandwidth: float, *, skips_copies: bool = False) -> Floats:
        """The (n_queries,) logarithms of the sums. With `skips_copies`, rows at distance 0 are left out."""
        if self._is_euclidean and isinstance(X, np.ndarray):
            return self._by_groups(X, kind, bandwidth, skips_copies)
        reach = reach_of(kind, self._negligible) * bandwidth
        radii: Floats | float = reach
        if kind < TOPHAT:
            # The kernel decays at least as fast beyond the nearest row as from 0. A copy does not show where that is.
            radii = np.inf if skips_copies else reach + self._index.query(X, 1).distances[:, 0]
        parts = []
        for batch, matches in self._index.within_by_batch(X, radii):
            running = _new_running(batch.stop - batch.start)
            _match_kernel(kind)(matches, self._weights, bandwidth, skips_copies, np.empty(_GROUP), running)
            parts.append(_logarithms(running))
        return np.concatenate(parts)

    def _by_groups(self, X: Array, kind: int, bandwidth: float, skips_copies: bool) -> Floats:
        require_finite(X)
        groups = self._groups
        add_groups = _group_kernel(kind)

        def sum_for(task: slice) -> Floats:
            parts = []
            for some in spans(task.stop - task.start, _QUERIES_AT_ONCE):
                queries = np.array(X[task][some], np.float64, order="C")
                bounds = np.empty((len(queries), groups.lows.shape[1]))
                _bound_groups(groups, queries, 1 / bandwidth, bounds)
                running = _new_running(len(queries))
                firsts = bounds.argmin(axis=1)
                add_groups(groups, queries, bounds, firsts, 1 / bandwidth, self._negligible, skips_copies, running)
                parts.append(_logarithms(running))
            return np.concatenate(parts)

        tasks = spans(len(X), max(_QUERIES_AT_ONCE, _CELLS_PER_TASK // groups.values.size))
        return np.concatenate(thread_map(sum_for, tasks))
