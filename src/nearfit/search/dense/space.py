"""The float32 coordinates in which screens work: centred, scaled by a power of two, and clipped.

Centring defeats a huge offset and scaling defeats extreme magnitudes. Clipping can only bring two rows
closer, so a lower bound on a clipped distance holds for the true one; upper bounds are given up near the clip.
To *place* a row is to write out these coordinates.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import LARGEST_EXPONENT, Floats, Ints
from nearfit.runtime.jit import inlined, kernel
from nearfit.runtime.lanes import (
    LANES,
    absolute,
    filled,
    greatest,
    larger,
    load,
    multiply_add,
    narrowed,
    smaller,
    store,
    total,
)
from nearfit.search.dense.distances import COSINE_ZERO
from nearfit.search.dense.points import COSINE, HAMMING, MINKOWSKI, Points, read_lanes, read_one, row_buffer, row_factor

CLIP = 1e15
# An upper bound that says nothing. Finite, so that it can be averaged and ranked.
FAR = 1e30
# A ceiling that no upper bound lies under.
TRUST_NOTHING = -1.0
# Twice float32's unit roundoff.
ROUNDING = 2.0**-23
# Minkowski powers are held between 2^-100 and 2^100.
POWER_RANGE = 100.0
_SAMPLE_ROWS = 65
# Narrower rows are placed a number at a time. A partial vector would wait for memory that they do not need.
_WIDEST_BY_NUMBER = 4
# A cluster's squared radius is at most this share of its squared distance from the centre.
_CLUSTER_TIGHTNESS = 1e-6
# A cluster repays a pass of its own over the rows if it holds this many queries, or this share of them.
_FEWEST_IN_CLUSTER = 8
_SMALLEST_CLUSTER_SHARE = 1 / 8


class Space(NamedTuple):
    """A kind of distance, and the coordinates in which it is screened."""

    kind: int
    p: float
    centre: Floats  # (width,), padded to whole vectors
    scale: float
    floor: float  # the absolute error that underflow can add to a distance
    ceiling: float  # upper bounds above this may come from clipped rows


def plain_space(kind: int, p: float, width: int) -> Space:
    """A space that changes nothing and trusts no upper bound."""
    return Space(kind, p, row_buffer(width), scale=1.0, floor=0.0, ceiling=TRUST_NOTHING)


def _scale_for(sample: Floats, centre: Floats) -> float:
    """A power of two that brings a typical row's largest coordinate near 1."""
    # Halved, so that the differences cannot overflow.
    half_peaks = np.abs(sample / 2 - centre / 2).max(axis=1)
    half_peaks = np.sort(half_peaks[half_peaks > 0])
    if_all_equal = np.abs(centre).max() or 1.0
    typical = half_peaks[len(half_peaks) // 2] if len(half_peaks) else if_all_equal
    exponent = -1 - math.frexp(typical)[1]
    return math.ldexp(1.0, min(max(exponent, -LARGEST_EXPONENT), LARGEST_EXPONENT))


def fit_space(points: Points, kind: int, p: float) -> Space:
    """A space for these rows, from a sample of them."""
    space = plain_space(kind, p, points.width)
    if kind == HAMMING:
        return space
    rows = np.linspace(0, points.n_rows - 1, min(points.n_rows, _SAMPLE_ROWS)).astype(np.int64)
    sample = points.owner[rows].astype(np.float64)
    if kind == COSINE:
        sample *= points.inverse_norms[rows, None]
    # Medians, so that an outlier costs only its own precision.
    centre = np.sort(sample, axis=0)[len(rows) // 2]
    space.centre[: points.width] = centre
    scale = _scale_for(sample, centre)
    floor = 1 / CLIP
    ceiling = CLIP / 100
    if kind == MINKOWSKI:
        floor += 2 * (points.width * 2**-POWER_RANGE) ** (1 / p)
        ceiling = min(ceiling, 0.99 * 2 ** ((POWER_RANGE - 1) / p))
    if kind == COSINE:
        floor += 2 * math.sqrt(COSINE_ZERO) * scale
        # A zero row is at distance 1 from everything, which is farther than its coordinates say.
        if not points.inverse_norms.all():
            ceiling = TRUST_NOTHING
    return space._replace(scale=scale, floor=floor, ceiling=ceiling)


@inlined
def _place_narrow_row(space: Space, points: Points, row: int, out: Floats, at: int) -> tuple[float, float]:
    peak = square = np.float32(0)
    store(out, at, filled(np.float32(0)))
    for column in range(points.width):
        exact = (read_one(points, row, column) * row_factor(points, row) - space.centre[column]) * space.scale
        placed = np.float32(min(max(exact, -CLIP), CLIP))
        peak = max(peak, abs(placed))
        square += placed * placed
        out.flat[at + column] = placed
    return peak, square  # type: ignore[return-value]


@inlined
def place_row(space: Space, points: Points, row: int, out: Floats, at: int) -> tuple[float, float]:
    """Write a row's coordinates, padded with zeros to whole vectors. Returns their peak and sum of squares."""
    factor = row_factor(points, row)
    if points.width <= _WIDEST_BY_NUMBER:
        return _place_narrow_row(space, points, row, out, at)
    peaks = squares = filled(np.float32(0))
    for column in range(0, points.width, LANES):
        exact = (read_lanes(points, row, column) * factor - load(space.centre, column)) * space.scale
        placed = smaller(larger(narrowed(exact), -CLIP), CLIP)
        peaks = larger(peaks, absolute(placed))
        squares = multiply_add(placed, placed, squares)
        store(out, at + column, placed)
    return greatest(peaks), total(squares)


@kernel
def place_rows(space: Space, points: Points, rows: Ints, out: Floats, squares: Floats) -> None:
    """Place rows in `out`, of shape (len(rows), len(space.centre)), and their sums of squares in `squares`."""
    for line in range(len(rows)):
        _, squares[line] = place_row(space, points, rows[line], out, line * out.shape[1])


@inlined
def in_space(space: Space, distance: float, width: int) -> float:
    """An exact distance in the screens' units, rounded up."""
    if space.kind == COSINE:
        distance = math.sqrt(2 * distance)
    elif space.kind == HAMMING:
        distance *= width
    return distance * space.scale * (1 + 4 * ROUNDING) + space.floor


@kernel
def _centre_on(points: Points, row: int, centre: Floats) -> None:
    for column in range(0, points.width, LANES):
        store(centre, column, read_lanes(points, row, column) * row_factor(points, row))


def clusters_of(space: Space, queries: Points, asked: Ints) -> Iterator[tuple[Ints, Space]]:
    """Places in `asked` that lie far nearer each other than the centre, with a space centred there; then the rest."""
    placed = np.empty((len(asked), len(space.centre)), np.float32)
    squares = np.empty(len(asked), np.float32)
    place_rows(space, queries, asked, placed, squares)
    smallest_cluster = min(_FEWEST_IN_CLUSTER, _SMALLEST_CLUSTER_SHARE * len(asked))
    waiting = np.arange(len(asked))
    unclustered = []
    while len(waiting):
        seed = waiting[0]
        is_near = np.square(placed[waiting] - placed[seed]).sum(axis=1) <= _CLUSTER_TIGHTNESS * squares[seed]
        if is_near.sum() < smallest_cluster:
            unclustered += waiting[is_near].tolist()
        else:
            centre = row_buffer(queries.width)
            _centre_on(queries, asked[seed], centre)
            yield waiting[is_near], space._replace(centre=centre)
        waiting = waiting[~is_near]
    if unclustered:
        yield np.array(unclustered), space
