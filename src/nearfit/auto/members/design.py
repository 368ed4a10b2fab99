"""The features of the ridge member: the table's, then every block's, side by side."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from nearfit.auto.intake import WHOLE
from nearfit.auto.preparation import Prepared
from nearfit.auto.task import Task
from nearfit.encoding.columns import Encoding
from nearfit.encoding.styles import Style
from nearfit.runtime.arrays import Ints, Matrix
from nearfit.runtime.stored import require

# Sparse features beyond this many, the least used, are left out to keep the fit quick.
_MOST_SPARSE_FEATURES = 2000
# Indicators of more cells than this are held as sparse rows.
_MOST_DENSE_INDICATORS = 1 << 25


def _most_used(block: sparse.csr_array, most: int) -> Ints:
    uses = np.bincount(block.indices, minlength=block.shape[1])
    return np.sort(np.argsort(-uses, kind="stable")[:most])


@dataclass(frozen=True, eq=False)
class LinearFeatures:
    """A fixed list of features.

    Attributes
    ----------
    blocks : dict of str to ndarray or None
        The blocks that follow the table, each with the features kept if it is sparse.
    sparse_table : bool
        Whether the table has so many indicators that it is held as sparse rows.
    """

    encoding: Encoding
    blocks: dict[str, Ints | None]
    sparse_table: bool = False

    @classmethod
    def of(cls, task: Task, style: Style) -> Self:
        """The features of a task's rows, with its table in this style."""
        columns = task.preparation.columns
        encoding = Encoding.in_style(columns, style)
        blocks: dict[str, Ints | None] = {}
        for name, block in task.rows.blocks.items():
            repeats_the_table = name == WHOLE and bool(columns.columns)
            if not repeats_the_table:
                most = _MOST_SPARSE_FEATURES // len(task.rows.blocks)
                blocks[name] = _most_used(block, most) if sparse.issparse(block) else None
        n_indicators = sum(feature.kind == "level" for feature in encoding.features)
        mostly_indicators = n_indicators > 10 * (len(encoding.features) - n_indicators)
        return cls(encoding, blocks, mostly_indicators and n_indicators * task.n_rows > _MOST_DENSE_INDICATORS)

    @property
    def has_bends(self) -> bool:
        """Whether any number is more than a straight line."""
        return any(feature.kind == "bend" for feature in self.encoding.features)

    def _check_state(self) -> None:
        require(all(kept is None or kept.ndim == 1 for kept in self.blocks.values()), "its features are not a list")

    def _parts(self, rows: Prepared) -> list[Matrix]:
        parts: list[Matrix] = []
        if self.encoding.features:
            encode = self.encoding.sparse_matrix if self.sparse_table else self.encoding.matrix
            parts.append(encode(rows.readings))
        for name, kept in self.blocks.items():
            block = rows.blocks[name]
            if kept is not None and not 0 <= kept.min(initial=0) <= kept.max(initial=0) < block.shape[1]:
                raise ValueError(f"The model needs features of {name!r} that its encoder does not give.")
            parts.append(block if kept is None else block[:, kept])
        return parts

    def matrix(self, rows: Prepared) -> Matrix:
        """The features, of shape (n_rows, n_features)."""
        parts = self._parts(rows)
        if not parts:  # In a small fold, every column can be constant.
            return np.zeros((rows.n_rows, 1))
        if len(parts) == 1:
            return parts[0]
        return sparse.csr_array(sparse.hstack(parts)) if any(map(sparse.issparse, parts)) else np.hstack(parts)

    def column_names(self, rows: Prepared) -> list[str]:
        """The column or block that each feature comes from."""
        names = [column.name for column in self.encoding.sources]
        for name, kept in self.blocks.items():
            names += [name] * (rows.blocks[name].shape[1] if kept is None else len(kept))
        return names
