"""The training rows as the vote sees them: their weights and targets, and no features.

Identical rows are one *site* that carries their summed weight, so a huge group of copies costs one neighbour.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from nearfit.runtime.arrays import Floats, Ints, RowChoice, read_only, runs


class Targets(NamedTuple):
    """What rows vote for: row i gives amounts[i] to consecutive columns, starting at first[i]."""

    first: Ints  # (n_rows,)
    amounts: Floats  # (n_rows, 1) for classes, or (n_rows, n_outputs) for numbers
    n_columns: int

    @classmethod
    def of_classes(cls, codes: Ints, n_classes: int) -> "Targets":
        """Each row gives 1 to the column of its class. `codes` has shape (n_rows,)."""
        return cls(read_only(codes, np.int64), read_only(np.ones((len(codes), 1))), n_classes)

    @classmethod
    def of_numbers(cls, values: Floats) -> "Targets":
        """Each row gives each of its (n_rows, n_outputs) values to that output's column."""
        return cls(read_only(np.zeros(len(values), np.int64)), read_only(values, np.float64), values.shape[1])

    def take(self, rows: RowChoice) -> "Targets":
        """The targets of some of the rows."""
        return Targets(read_only(self.first[rows]), read_only(self.amounts[rows]), self.n_columns)


class SiteTargets(NamedTuple):
    """Each site's targets times its rows' weights, as a compressed sparse matrix of sites by columns."""

    starts: Ints  # (n_sites + 1,)
    columns: Ints  # (n_entries,)
    amounts: Floats  # (n_entries,)

    def entries_of(self, sites: Ints) -> tuple[Ints, Ints, Floats]:
        """How many entries each of some sites has, and all their columns and amounts in turn."""
        starts = self.starts[sites]
        sizes = self.starts[sites + 1] - starts
        entries = runs(starts, sizes)
        return sizes, self.columns[entries], self.amounts[entries]


class Sites(NamedTuple):
    """Which site each training row lies on, and what rows and sites weigh."""

    row_weights: Floats  # (n_rows,), all positive
    site_of: Ints  # (n_rows,)
    site_weights: Floats  # (n_sites,)

    @classmethod
    def of_single_rows(cls, n_rows: int) -> "Sites":
        """Each row on a site of its own, with a weight of 1."""
        return cls(np.ones(n_rows), np.arange(n_rows), np.ones(n_rows))

    def sum_targets(self, targets: Targets) -> SiteTargets:
        """Add up the weighted targets of the rows on each site."""
        n_rows, entries_per_row = targets.amounts.shape
        columns = (targets.first[:, None] + np.arange(entries_per_row)).ravel()
        # Kernels do not check bounds, and these may come from a file.
        if n_rows != len(self.site_of) or columns.min() < 0 or columns.max() >= targets.n_columns:
            raise ValueError("The targets do not match the training rows.")
        amounts = (targets.amounts * self.row_weights[:, None]).ravel()
        n_sites = len(self.site_weights)
        if n_sites == n_rows:
            return SiteTargets(np.arange(n_rows + 1) * entries_per_row, columns, amounts)
        sites = np.repeat(self.site_of, entries_per_row)
        summed = sparse.csr_array((amounts, (sites, columns)), (n_sites, targets.n_columns))
        return SiteTargets(summed.indptr.astype(np.int64), summed.indices.astype(np.int64), summed.data)
