"""Whether cells and a prefix would repay building, judged by counting on a sample what they would leave."""

import math
from typing import Literal, NamedTuple

import numpy as np

from nearfit.runtime.arrays import Floats, Ints
from nearfit.search.dense.points import Points
from nearfit.search.dense.screen import Costs
from nearfit.search.dense.skipping.cells import Census, Centres, Walls, k_means
from nearfit.search.dense.skipping.prefix import Prefix, ShortRows, evenly_mixed, placed_rows, principal_directions
from nearfit.search.dense.space import Space

Look = Literal["clustered", "flat", "noise"]

_ROWS_PER_CELL = 256
_MOST_CELLS = 1024
_SAMPLE_ROWS_PER_CELL = 16
_FEWEST_SAMPLE_ROWS = 1024
_MOST_SAMPLE_CELLS = 1 << 22
_PROBE_QUERIES = 32
_ROWS_FOR_CENTRE = 256
# A short row is at most this share of a whole one, which bounds the memory.
_SHORT_WIDTHS = (32, 64, 96, 128, 192)
_MOST_SHORT_SHARE = 1 / 3
_USUAL_SHORT_WIDTH = 96
# For choosing the short width, before there are cells.
_USUAL_SHARE_VISITED = 0.5
# The cells outlive the search that builds them, so they are taken to serve at least this many queries for each row.
_FEWEST_QUERIES_PER_ROW = 0.25
# A sample's cells are tighter than the real ones, and codes blur the bounds. A limit this much longer allows for both.
_BLUR = 1.1

# Rows look clustered if the nearest of a few is this much nearer than a typical one, and otherwise flat if their
# spread lies in this share of the directions.
_GLANCE_ROWS = 512
_GLANCE_QUERIES = 32
_STARK_CONTRAST = 0.4
_FEW_DIRECTIONS = 0.25

# Rough nanoseconds on one core.
_NS_PER_PRODUCT = 0.025  # in a float32 matrix product
_NS_TO_ENCODE_CELL = 0.6
_NS_PER_SCORE = 0.5
_NS_PER_BOUND = 3.0
_NS_PER_QUERY = 1500
_NS_TO_PROBE = 5_000_000
_PROBE_PASSES = 6
_NS_PER_WHOLE_ROW = 30  # besides its cells


class Sketch(NamedTuple):
    """A prefix and centres, and what a query would cost with them."""

    prefix: Prefix | None
    centres: Centres
    ks: Floats  # ascending
    ns_to_screen: Floats  # for each k


def _n_cells(n_rows: int) -> int:
    return max(1, min(n_rows // _ROWS_PER_CELL, math.isqrt(n_rows), _MOST_CELLS))


def _n_sampled(points: Points) -> int:
    wanted = max(_FEWEST_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CELL * _n_cells(points.n_rows))
    return min(points.n_rows, wanted, _MOST_SAMPLE_CELLS // points.width)


def _short_widths(width: int) -> list[int]:
    return [short for short in _SHORT_WIDTHS if short <= _MOST_SHORT_SHARE * width]


class Overheads(NamedTuple):
    """What cells cost, whatever they save."""

    ns_to_probe: float
    ns_to_lay_out: float
    ns_per_query: float


def overheads(points: Points) -> Overheads:
    """Each follows from the cost of shortening one row, scoring it for every cell, and encoding it."""
    width = points.width
    n_cells = _n_cells(points.n_rows)
    short_width = min(max(_short_widths(width), default=width), _USUAL_SHORT_WIDTH)
    ns_to_shorten = 0 if short_width == width else width * short_width * _NS_PER_PRODUCT
    ns_to_score = n_cells * (short_width * _NS_PER_PRODUCT + _NS_PER_SCORE)
    ns_per_row = ns_to_shorten + ns_to_score + width * _NS_TO_ENCODE_CELL
    return Overheads(
        ns_to_probe=_NS_TO_PROBE + _PROBE_PASSES * _n_sampled(points) * ns_per_row,
        ns_to_lay_out=points.n_rows * ns_per_row,
        ns_per_query=2 * ns_per_row + n_cells * _NS_PER_BOUND + _NS_PER_QUERY,
    )


def _shuffled_sample(n_rows: int, count: int) -> Ints:
    return np.random.default_rng(0).choice(n_rows, min(count, n_rows), replace=False)


def _distances(queries: Floats, rows: Floats) -> Floats:
    """Rough distances, of shape (n_queries, n_rows)."""
    squares = Centres.of(rows).scores(queries) + np.square(queries).sum(axis=1, keepdims=True)
    distances: Floats = np.sqrt(np.maximum(squares, 0))
    return distances


def glance(space: Space, points: Points) -> Look:
    """How the rows differ from isotropic noise, for a hundredth of the cost of a probe."""
    placed, squares = placed_rows(space, points, _shuffled_sample(points.n_rows, _GLANCE_ROWS))
    queries, rows = np.split(placed, [min(_GLANCE_QUERIES, len(placed) // 2)])
    distances = _distances(queries, rows)
    if np.median(distances.min(axis=1)) < _STARK_CONTRAST * np.median(distances):
        return "clustered"
    if not _short_widths(points.width):
        return "noise"
    # Among d even directions, the mean squared cosine between two rows is 1 / d.
    units = placed / np.sqrt(np.maximum(squares, np.finfo(np.float32).tiny))[:, None]
    cosines = units[: len(queries)] @ units[len(queries) :].T
    return "flat" if np.square(cosines).mean() * _FEW_DIRECTIONS * points.width > 1 else "noise"


def _shares_within(bounds: Floats, limits: Floats) -> Floats:
    """For (n_queries, n_sampled) bounds and (n_queries, n_limits) limits, the mean share of rows that each leaves."""
    counts = [np.searchsorted(line, own, "right") for line, own in zip(np.sort(bounds), limits, strict=True)]
    shares: Floats = np.mean(counts, axis=0) / bounds.shape[1]
    return shares


def _with_rest(coordinates: Floats, squares: Floats) -> Floats:
    rests = np.sqrt(np.maximum(squares - np.square(coordinates).sum(axis=1), 0))
    return np.column_stack([coordinates, rests])


class _PrefixCosts(NamedTuple):
    """The nanoseconds that a prefix's width trades against each other."""

    per_column: float  # of the prefix, for each pair of a query and a row
    per_whole_row: float  # that the prefix does not rule out


def _prefix_costs(points: Points, n_queries: int, costs: Costs) -> _PrefixCosts:
    n_served = max(n_queries, _FEWEST_QUERIES_PER_ROW * points.n_rows)
    # Each row is shortened once for all the queries, and each query once for all the rows.
    n_shortened_per_pair = 1 / n_served + 1 / points.n_rows
    ns_to_shorten_and_score = (points.width + _n_cells(points.n_rows)) * _NS_PER_PRODUCT
    return _PrefixCosts(
        per_column=_USUAL_SHARE_VISITED * costs.per_cell + n_shortened_per_pair * ns_to_shorten_and_score,
        per_whole_row=_NS_PER_WHOLE_ROW + points.width * costs.per_whole_cell,
    )


def _choose_prefix(
    sample: Floats, squares: Floats, limits: Floats, place: int, costs: _PrefixCosts, points: Points
) -> tuple[Prefix | None, Floats]:
    """The cheapest prefix under limits[:, place], and what each limit spends on whole rows for each row stored.

    The sample starts with the queries that the (n_queries, n_limits) limits are for.
    """
    width = points.width
    n_queries, n_limits = limits.shape
    short_widths = _short_widths(width)
    if not short_widths:
        return None, np.zeros(n_limits)
    directions = principal_directions(sample[n_queries:], squares[n_queries:], short_widths[-1] - 1)
    coordinates = sample @ directions
    ns_on_whole_rows: dict[int, Floats] = {width: np.zeros(n_limits)}
    for short_width in short_widths:
        short = _with_rest(coordinates[:, : short_width - 1], squares)
        shares_left = _shares_within(_distances(short[:n_queries], short[n_queries:]), limits)
        ns_on_whole_rows[short_width] = shares_left * costs.per_whole_row

    def ns_per_row(short_width: int) -> float:
        return float(short_width * costs.per_column + ns_on_whole_rows[short_width][place])

    best = min(ns_on_whole_rows, key=ns_per_row)
    if best == width:
        return None, ns_on_whole_rows[best]
    mixed = evenly_mixed(directions[:, : best - 1])
    return Prefix.of(mixed, sample[-_ROWS_FOR_CENTRE:], squares[-_ROWS_FOR_CENTRE:]), ns_on_whole_rows[best]


def sketch(space: Space, points: Points, queries: Points, k: int, costs: Costs) -> Sketch:
    """Choose a prefix for k neighbours and some centres, and forecast the cost of queries like these."""
    n_rows = points.n_rows
    given = placed_rows(space, queries, _shuffled_sample(queries.n_rows, _PROBE_QUERIES))
    sampled = _shuffled_sample(n_rows, _n_sampled(points))
    # Rows stand in for queries that are too few to judge by.
    stand_ins = np.resize(sampled[::-1], _PROBE_QUERIES - len(given[0]))
    others = placed_rows(space, points, np.append(stand_ins, sampled))
    rows, row_squares = map(np.concatenate, zip(given, others, strict=True))
    n_queries = _PROBE_QUERIES

    # The j-th nearest row of the sample stands for the (j · n_rows / n_sampled)-th of all. The first may be the query.
    ordered = np.sort(_distances(rows[:n_queries], rows[n_queries:]))
    n_sampled = ordered.shape[1]
    ranks = np.minimum(2 ** np.arange(n_sampled.bit_length() + 1), n_sampled - 1)
    ks = np.maximum(ranks, 1) * (n_rows / n_sampled)
    limits = ordered[:, ranks]
    place = min(int(np.searchsorted(ks, k)), len(ks) - 1)
    prefix_costs = _prefix_costs(points, queries.n_rows, costs)
    prefix, ns_on_whole_rows = _choose_prefix(rows, row_squares, limits, place, prefix_costs, points)

    short = rows if prefix is None else prefix.shorten(rows, row_squares).values
    sample = ShortRows(short[n_queries:], np.zeros(n_sampled, np.float32))
    centres = k_means(sample.values, min(_n_cells(n_rows), n_sampled // 4 + 1))
    census = Census(centres)
    cell_of = census.add(sample)
    bounds = Walls.of(centres, [census]).bounds(ShortRows(short[:n_queries], np.zeros(n_queries, np.float32)))
    shares_visited = _shares_within(bounds[:, cell_of], _BLUR * limits)

    short_width = points.width if prefix is None else short.shape[1]
    ns_to_screen = n_rows * (shares_visited * (costs.per_row + short_width * costs.per_cell) + ns_on_whole_rows)
    return Sketch(prefix, centres, ks, ns_to_screen)
