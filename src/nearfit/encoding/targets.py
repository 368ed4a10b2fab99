"""Targets in the form from which categories take their mean targets."""

import numpy as np

from nearfit.runtime.arrays import Floats, Ints

_MOST_MEANS = 4
MEAN_PARTS = 5


def commonest_classes(codes: Ints) -> Ints:
    """The classes whose shares a category records: one of two, or else up to four, from the most common."""
    classes, first_rows, counts = np.unique(codes, return_index=True, return_counts=True)
    # Ties go by order of appearance, so that renaming the classes changes nothing.
    ranked = classes[np.lexsort((first_rows, -counts))]
    return ranked[: 1 if len(ranked) <= 2 else _MOST_MEANS]


def standardised(columns: Floats) -> Floats:
    """(n_rows, n_means) values with a mean of 0 and a variance of 1 in each column."""
    centred = columns - columns.mean(axis=0)
    spreads = centred.std(axis=0)
    scaled: Floats = centred / np.where(spreads > 0, spreads, 1)
    return scaled


def shuffled_parts(n_rows: int) -> list[Ints]:
    """Independent rows dealt into parts, each of which takes its mean targets from the others."""
    part_of = np.random.default_rng(0).permutation(n_rows) % MEAN_PARTS
    return [np.flatnonzero(part_of == part) for part in range(MEAN_PARTS)]
