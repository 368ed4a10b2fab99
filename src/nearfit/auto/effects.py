"""The mean prediction for usual rows, as one column takes each of its values in turn."""

from collections.abc import Callable

import numpy as np

from nearfit.auto.hybrids import Mixer
from nearfit.auto.intake import Inputs
from nearfit.encoding.numbers import numbers_in
from nearfit.runtime.arrays import Floats, Ints
from nearfit.tables.table import EMPTY, Cells, Dates, Text

_QUANTILES = np.linspace(0.01, 0.99, 21)
_MOST_LEVELS = 10


def rows_spanning(cells: Cells) -> Ints:
    """Rows whose cells span a column: its commonest categories, or its numbers or dates at even quantiles."""
    if isinstance(cells, Text):
        codes, firsts, counts = np.unique(cells.codes, return_index=True, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
        return np.asarray(firsts[commonest[codes[commonest] != EMPTY]])
    values = numbers_in(cells, "days" if isinstance(cells, Dates) else None)
    ascending = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    rows = ascending[(_QUANTILES * (len(ascending) - 1)).round().astype(np.int64)]
    return rows[np.unique(values[rows], return_index=True)[1]]


def mean_outputs(mixer: Mixer, usual: Inputs, name: str, values: Inputs, predict: Callable[[Inputs], Floats]) -> Floats:
    """The (n_values, n_scores) means, when each of the `values` rows gives its cell in one column to all the usual."""
    sources = np.tile(np.arange(usual.n_rows)[:, None], (values.n_rows, 1, len(mixer.names)))
    sources[:, :, mixer.names.index(name)] = usual.n_rows + np.arange(values.n_rows)[:, None]
    outputs = predict(mixer.mixed(mixer.pooled(usual, values), sources.reshape(-1, len(mixer.names))))
    means: Floats = outputs.reshape(values.n_rows, usual.n_rows, -1).mean(axis=1)
    return means
