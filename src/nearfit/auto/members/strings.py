"""Ridge on what strings are spelt with."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from nearfit.auto.intake import WHOLE
from nearfit.auto.members.counted import CountRidge
from nearfit.auto.task import Task
from nearfit.encoding.patterns import Patterns, character_runs, inverse_frequencies, placed_letters
from nearfit.runtime.arrays import Array, Floats, Sparse
from nearfit.search.metrics import RowKind

# Positions mean something if at least this share of the strings have one length.
_LEAST_SHARE_ALIGNED = 0.9


@dataclass(frozen=True, eq=False)
class RunRidge(CountRidge):
    """TF-IDF of runs of characters, wherever they stand."""

    own_label: ClassVar[str] = "ridge on character runs"
    row_kind: ClassVar[RowKind] = RowKind.STRING
    penalties: ClassVar[list[float]] = [4.0, 0.4]

    @classmethod
    def patterns(cls, objects: Array) -> Patterns:
        return character_runs(objects)

    @classmethod
    def learn_scales(cls, counts: Sparse) -> Floats:
        return inverse_frequencies(counts)

    @classmethod
    def features(cls, counts: Sparse, scales: Floats) -> Sparse:
        values = (1 + np.log(counts.data)) * scales[counts.indices]
        return normalize(sparse.csr_array((values, counts.indices, counts.indptr), counts.shape))


@dataclass(frozen=True, eq=False)
class PositionRidge(RunRidge):
    """The letters at each position, in strings of one length, such as aligned sequences or codes."""

    own_label: ClassVar[str] = "ridge on positions"
    penalties: ClassVar[list[float]] = [1.0, 0.05]

    @classmethod
    def suits(cls, task: Task) -> bool:
        if not super().suits(task):
            return False
        lengths = np.fromiter(map(len, task.rows.blocks[WHOLE]), np.int64)
        return bool(np.bincount(lengths).max() >= _LEAST_SHARE_ALIGNED * task.n_rows)

    @classmethod
    def patterns(cls, objects: Array) -> Patterns:
        return placed_letters(objects)

    @classmethod
    def learn_scales(cls, counts: Sparse) -> Floats:
        """Single letters are the commonest, and say the most."""
        shares = np.bincount(counts.indices, minlength=counts.shape[1]) / counts.shape[0]
        scales: Floats = (shares * (1 - shares)) ** 0.25
        return scales
