"""Dilated convolutions of series, each pooled as the share of its values that pass a threshold.

This is the method of Dempster, Schmidt and Webb (2021). A filter has nine taps, three of weight 2 and six of -1, and
all 84 such filters are used. So each is three times the sum of its three taps, less the sum of all nine, which they
share. Half of the dilations see the series' steps in place of its values.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearfit.runtime.arrays import Array, Bools, Floats, Ints, spans
from nearfit.runtime.jit import inlined, kernel
from nearfit.runtime.lanes import LANES, bit_count, filled, load, store
from nearfit.runtime.stored import Shape, require
from nearfit.runtime.threads import thread_map

_N_TAPS = 9
_REACH = _N_TAPS // 2
_FILTERS = np.array(list(combinations(range(_N_TAPS), 3)))  # (84, 3): the taps of weight 2
_N_FILTERS = len(_FILTERS)
_MOST_DILATIONS = 32
_MOST_CHANNELS_MIXED = 9
_MOST_DILATION = 1 << 24
# Multiples of this, less their whole parts, spread evenly over 0 to 1 however many are taken.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_PRODUCTS_PER_CALL = 1 << 26


class _Scratch(NamedTuple):
    """One series, ready for the filters of one dilation."""

    padded: Floats  # (n_channels, any), with zeros on both sides
    sums: Floats  # (n_channels, any): minus the sum of the nine taps
    outputs: Floats  # (any,)


@inlined
def _prepare(series: Floats, of_steps: bool, dilation: int, scratch: _Scratch) -> int:
    """Lay out (length, n_channels) values or their steps, and return how many there are."""
    length = max(1, len(series) - of_steps)
    margin = _REACH * dilation
    for channel in range(series.shape[1]):
        padded = scratch.padded[channel]
        for at in range(length + 2 * margin + LANES):
            padded[at] = 0
        for at in range(len(series) - of_steps):
            padded[margin + at] = series[at + 1, channel] - series[at, channel] if of_steps else series[at, channel]
        for at in range(0, length, LANES):
            total = filled(np.float32(0))
            for tap in range(_N_TAPS):
                total -= load(padded, at + tap * dilation)
            store(scratch.sums[channel], at, total)
    return length


@inlined
def _convolve(scratch: _Scratch, length: int, dilation: int, taps: Ints, uses: Bools, is_padded: bool) -> int:
    """Write one filter's outputs, summed over the channels that it `uses`, and return how many there are.

    Unless it `is_padded`, outputs that reach beyond the series are left out, if that leaves any.
    """
    margin = _REACH * dilation
    start = 0 if is_padded or length <= 2 * margin else margin
    count = length - 2 * start
    first, second, third = start + taps[0] * dilation, start + taps[1] * dilation, start + taps[2] * dilation
    is_first_channel = True
    for channel in range(len(uses)):
        if uses[channel]:
            padded, sums = scratch.padded[channel], scratch.sums[channel]
            for at in range(0, count, LANES):
                chosen = load(padded, first + at) + load(padded, second + at) + load(padded, third + at)
                own = load(sums, start + at) + chosen * np.float32(3)
                store(scratch.outputs, at, own if is_first_channel else own + load(scratch.outputs, at))
            is_first_channel = False
    store(scratch.outputs, count, filled(np.float32(-np.inf)))  # so that they can be counted in whole vectors
    return count


@inlined
def _share_above(outputs: Floats, count: int, threshold: float) -> float:
    """Whole vectors are counted, so `outputs` must hold -inf from `count` on, as `_convolve` leaves it."""
    n_above = 0
    for at in range(0, count, LANES):
        n_above += bit_count(load(outputs, at) > threshold)
    return float(n_above / count)


class _Layout(NamedTuple):
    """The arrays of `Convolutions` that the loops read."""

    dilations: Ints
    of_steps: Bools
    uses: Bools
    counts: Ints


@kernel
def _fill_features(
    values: Floats, starts: Ints, layout: _Layout, thresholds: Floats, scratch: _Scratch, features: Floats
) -> None:
    """Series i is values[starts[i]:starts[i + 1]], and gets the features' row i."""
    for row in range(len(features)):
        series = values[starts[row] : starts[row + 1]]
        feature = 0
        for scale in range(len(layout.dilations)):
            # A wider filter would see only padding beside its middle tap.
            dilation = min(layout.dilations[scale], len(series))
            length = _prepare(series, layout.of_steps[scale], dilation, scratch)
            for shape in range(_N_FILTERS):
                is_padded = (scale + shape) % 2 == 0
                count = _convolve(scratch, length, dilation, _FILTERS[shape], layout.uses[scale, shape], is_padded)
                for _ in range(layout.counts[scale, shape]):
                    features[row, feature] = _share_above(scratch.outputs, count, thresholds[feature])
                    feature += 1


@kernel
def _fill_outputs(
    values: Floats, starts: Ints, examples: Ints, layout: _Layout, scale: int, scratch: _Scratch, outputs: Floats
) -> None:
    """Each filter's outputs at one dilation, on its own example series. `outputs` is (84, any), and starts as NaN."""
    for shape in range(_N_FILTERS):
        series = values[starts[examples[shape]] : starts[examples[shape] + 1]]
        dilation = min(layout.dilations[scale], len(series))
        length = _prepare(series, layout.of_steps[scale], dilation, scratch)
        is_padded = (scale + shape) % 2 == 0
        for at in range(_convolve(scratch, length, dilation, _FILTERS[shape], layout.uses[scale, shape], is_padded)):
            outputs[shape, at] = scratch.outputs[at]


class Packed(NamedTuple):
    """Series joined end to end."""

    values: NDArray[np.float32]  # (total length, n_channels)
    starts: Ints  # (n_rows + 1,)

    @property
    def lengths(self) -> Ints:
        """Of each series."""
        return np.diff(self.starts)

    def scratch(self) -> _Scratch:
        """Room for any one of them."""
        longest, n_channels = int(self.lengths.max()), self.values.shape[1]
        return _Scratch(
            np.zeros((n_channels, _N_TAPS * longest + 2 * LANES), np.float32),
            np.zeros((n_channels, longest + 2 * LANES), np.float32),
            np.zeros(longest + 2 * LANES, np.float32),
        )


def _scales(length: int, n_features: int) -> tuple[Ints, Bools, Ints]:
    """The dilations, whether each sees steps, and how many features each has. Small dilations get the most."""
    widest = max(1, (length - 1) / (_N_TAPS - 1))
    n_drawn = int(np.clip(n_features // _N_FILTERS, 1, _MOST_DILATIONS))
    drawn = np.geomspace(1, widest, n_drawn).astype(np.int64)
    keys, times_drawn = np.unique(2 * drawn + np.arange(n_drawn) % 2, return_counts=True)
    edges = np.cumsum(np.append(0, times_drawn)) * n_features // n_drawn
    return keys // 2, keys % 2 == 1, np.diff(edges)


def _channels_used(n_scales: int, n_channels: int, rng: np.random.RandomState) -> Bools:
    """A few channels for each filter at each dilation, of shape (n_scales, 84, n_channels)."""
    most = min(n_channels, _MOST_CHANNELS_MIXED)
    sizes = np.exp(rng.uniform(0, math.log(most + 1), (n_scales, _N_FILTERS, 1))).astype(np.int64)
    turns = rng.random_sample((n_scales, _N_FILTERS, n_channels)).argsort(axis=2)
    return turns < sizes


@dataclass(frozen=True, eq=False)
class Convolutions:
    """A fixed list of features. A *scale* is a dilation, of the values or of their steps.

    Attributes
    ----------
    uses : ndarray of shape (n_scales, 84, n_channels)
        The channels that each filter adds up.
    counts : ndarray of shape (n_scales, 84)
        How many of the thresholds, in turn, are each filter's.
    """

    dilations: Annotated[Ints, Shape("n_scales")]
    of_steps: Annotated[Bools, Shape("n_scales")]
    uses: Annotated[Bools, Shape("n_scales n_filters n_channels")]
    counts: Annotated[Ints, Shape("n_scales n_filters")]
    thresholds: Annotated[NDArray[np.float32], Shape("n_features")]

    @classmethod
    def learn(cls, packed: Packed, n_features: int, rng: np.random.RandomState) -> Self:
        """Each threshold is a quantile of its filter's outputs on one training series."""
        lengths = packed.lengths
        dilations, of_steps, n_at_scale = _scales(int(np.quantile(lengths, 0.9)), n_features)
        counts = np.diff(np.arange(_N_FILTERS + 1) * n_at_scale[:, None] // _N_FILTERS)
        layout = _Layout(dilations, of_steps, _channels_used(len(dilations), packed.values.shape[1], rng), counts)
        quantiles = np.split(np.arange(1, n_features + 1) * _GOLDEN_RATIO % 1, np.cumsum(n_at_scale)[:-1])
        scratch = packed.scratch()
        thresholds = []
        for scale, own in enumerate(quantiles):
            examples = rng.randint(len(lengths), size=_N_FILTERS, dtype=np.int64)
            outputs = np.full((_N_FILTERS, lengths[examples].max()), np.nan, np.float32)
            _fill_outputs(*packed, examples, layout, scale, scratch, outputs)
            outputs.sort(axis=1)  # NaN sorts last.
            shapes = np.repeat(np.arange(_N_FILTERS), counts[scale])
            places = own * (np.isfinite(outputs).sum(axis=1)[shapes] - 1)
            # Half way between two outputs, so that rounding cannot move either across it.
            below, above = outputs[shapes, np.floor(places).astype(int)], outputs[shapes, np.ceil(places).astype(int)]
            thresholds.append((below + above) / 2)
        return cls(*layout, np.concatenate(thresholds))

    def _check_state(self) -> None:
        require(self.counts.shape[1] == _N_FILTERS and self.uses.any(axis=2).all(), "its filters are not whole")
        is_in_range = ((self.counts >= 0) & (self.counts <= len(self.thresholds))).all()
        require(is_in_range and self.counts.sum() == len(self.thresholds), "its thresholds do not match its filters")
        require(((self.dilations > 0) & (self.dilations < _MOST_DILATION)).all(), "a dilation is out of range")

    @cached_property
    def _layout(self) -> _Layout:
        def plain(array: Array, dtype: type) -> Array:
            return np.array(array, dtype, order="C")

        return _Layout(
            plain(self.dilations, np.int64),
            plain(self.of_steps, bool),
            plain(self.uses, bool),
            plain(self.counts, np.int64),
        )

    def features(self, packed: Packed) -> NDArray[np.float32]:
        """Shares from 0 to 1, of shape (n_rows, n_features)."""
        features = np.empty((len(packed.lengths), len(self.thresholds)), np.float32)
        thresholds = np.array(self.thresholds)

        def fill(rows: slice) -> None:
            own = Packed(packed.values, packed.starts[rows.start : rows.stop + 1])
            _fill_features(*own, self._layout, thresholds, own.scratch(), features[rows])

        products_per_row = len(thresholds) * len(packed.values) // len(features)
        thread_map(fill, spans(len(features), _PRODUCTS_PER_CALL // products_per_row + 1))
        return features
