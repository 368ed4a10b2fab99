"""The float32 coordinates in which screens work: centred, scaled by a power of two, and clipped.

Centring defeats a huge offset and scaling defeats extreme magnitudes. Clipping can only bring two rows
closer, so a lower bound on a clipped distance holds for the true one; upper bounds are given up near the clip.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array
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
from nearfit.search.dense.points import (
    COSINE,
    COSINE_ZERO,
    HAMMING,
    MINKOWSKI,
    Points,
    read_lanes,
    row_buffer,
    row_factor,
)

CLIP = 1e15
# An upper bound that says nothing. Finite, so that it can be averaged and ranked.
FAR = 1e30
# Twice float32's unit roundoff.
ROUNDING = 2.0**-23
# Minkowski powers are held between 2^-100 and 2^100.
POWER_RANGE = 100.0
_SAMPLE_ROWS = 65
_FEWEST_IN_CLUSTER = 8


class Space(NamedTuple):
    kind: int
    p: float
    centre: Array
    scale: float
    floor: float  # the absolute error that underflow can add to a distance
    ceiling: float  # upper bounds above this may come from clipped rows


def plain_space(kind: int, p: float, width: int) -> Space:
    """A space that changes nothing and trusts no upper bound."""
    return Space(kind, p, row_buffer(width), 1.0, 0.0, -1.0)


def fit_space(X: Array, points: Points, kind: int, p: float) -> Space:
    space = plain_space(kind, p, points.width)
    if kind == HAMMING:
        return space
    rows = np.linspace(0, len(X) - 1, min(len(X), _SAMPLE_ROWS)).astype(np.int64)
    sample = X[rows].astype(np.float64) * (points.inverse_norms[rows, None] if kind == COSINE else 1.0)
    # Medians, so that an outlier costs only its own precision.
    centre = space.centre[: points.width] = np.sort(sample, axis=0)[len(rows) // 2]
    peaks = np.abs(sample / 2 - centre / 2).max(axis=1)
    peaks = np.sort(peaks[peaks > 0])
    typical = peaks[len(peaks) // 2] if len(peaks) else np.abs(centre).max() or 1.0
    scale = math.ldexp(1.0, min(max(-1 - math.frexp(typical)[1], -1000), 1000))
    floor, ceiling = 1 / CLIP, CLIP / 100
    if kind == MINKOWSKI:
        floor += 2 * (points.width * 2**-POWER_RANGE) ** (1 / p)
        ceiling = min(ceiling, 0.99 * 2 ** ((POWER_RANGE - 1) / p))
    if kind == COSINE:
        floor += 2 * math.sqrt(COSINE_ZERO) * scale
        # A zero row is at distance 1 from everything, which is farther than its coordinates say.
        ceiling = ceiling if points.inverse_norms.all() else -1.0
    return space._replace(scale=scale, floor=floor, ceiling=ceiling)


@inlined
def place_row(space: Space, points: Points, row: int, out: Array, at: int) -> tuple[float, float]:
    """Write a row's coordinates, padded with zeros to whole vectors. Returns their peak and sum of squares."""
    factor = row_factor(points, row)
    peaks = squares = filled(np.float32(0))
    for column in range(0, points.width, LANES):
        exact = (read_lanes(points, row, column) * factor - load(space.centre, column)) * space.scale
        placed = smaller(larger(narrowed(exact), -CLIP), CLIP)
        peaks, squares = larger(peaks, absolute(placed)), multiply_add(placed, placed, squares)
        store(out, at + column, placed)
    return greatest(peaks), total(squares)


@kernel
def place_rows(space: Space, points: Points, rows: Array, out: Array, squares: Array) -> None:
    for line in range(len(rows)):
        squares[line] = place_row(space, points, rows[line], out, line * out.shape[1])[1]


@kernel
def _centre_on(points: Points, row: int, centre: Array) -> None:
    for column in range(0, points.width, LANES):
        store(centre, column, read_lanes(points, row, column) * row_factor(points, row))


def clusters_of(space: Space, queries: Points, asked: Array) -> Iterator[tuple[Array, Space]]:
    """Places in `asked` that lie far nearer each other than the centre, with a space centred there; then the rest."""
    placed, squares = np.empty((len(asked), len(space.centre)), np.float32), np.empty(len(asked), np.float32)
    place_rows(space, queries, asked, placed, squares)
    waiting, lone = np.arange(len(asked)), []
    while len(waiting):
        near = np.square(placed[waiting] - placed[waiting[0]]).sum(axis=1) <= 1e-6 * squares[waiting[0]]
        if near.sum() < min(_FEWEST_IN_CLUSTER, len(asked) / 8):
            lone += waiting[near].tolist()
        else:
            centre = row_buffer(queries.width)
            _centre_on(queries, asked[waiting[0]], centre)
            yield waiting[near], space._replace(centre=centre)
        waiting = waiting[~near]
    if lone:
        yield np.array(lone), space


@inlined
def in_space(space: Space, distance: float, width: int) -> float:
    """An exact distance in the screens' units, rounded up."""
    if space.kind == COSINE:
        distance = math.sqrt(2 * distance)
    elif space.kind == HAMMING:
        distance *= width
    return distance * space.scale * (1 + 4 * ROUNDING) + space.floor
