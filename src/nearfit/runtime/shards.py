"""Rows that stay on Dask's workers. Functions go to them, and only results come back."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from nearfit.runtime.arrays import Array, Ints, RowChoice, UserData
from nearfit.runtime.threads import using_threads

# A `dask.delayed` value. Dask is optional, so its class cannot be named here.
Delayed: TypeAlias = Any


def is_dask(X: object) -> bool:
    """Whether X is a Dask collection."""
    return hasattr(X, "__dask_graph__")


def _on_one_thread(function: Callable[..., object], *arguments: object) -> object:
    with using_threads(1):  # A worker already runs one task on each of its threads.
        return function(*arguments)


def remote(function: Callable[..., object], *arguments: object) -> Delayed:
    """A delayed call. Arguments that are themselves delayed are computed first."""
    import dask

    return dask.delayed(_on_one_thread, pure=False)(function, *arguments)


def _as_numbers(block: UserData) -> Array:
    array = np.asarray(block)
    if array.dtype.kind in "biuf":
        return np.ascontiguousarray(array)
    if hasattr(block, "to_numpy"):  # pandas' nullable columns come out as objects.
        block = block.to_numpy(np.float64, na_value=np.nan)
    return np.ascontiguousarray(block, np.float64)


def _take(rows: Ints, block: Array) -> Array:
    return block[rows]


def delayed_blocks(X: UserData) -> list[Delayed]:
    """The row blocks of a Dask array or data frame, each as a delayed array of numbers.

    Dask fuses and splits a frame's partitions as it optimises, so `X.npartitions` does not count these blocks.
    """
    if X.ndim != 2:
        raise ValueError(f"Expected a Dask array with 2 dimensions, but it has {X.ndim}.")
    blocks = X.to_delayed() if hasattr(X, "columns") else X.rechunk({1: -1}).to_delayed().ravel()
    return [remote(_as_numbers, block) for block in blocks]


class Shards:
    """A matrix held as blocks on workers, or a selection of its rows. Indexing moves no data.

    Parameters
    ----------
    blocks : sequence of delayed arrays
        The whole matrix, in order.
    starts : ndarray of shape (n_blocks + 1,)
        Each block's first row, and then the number of rows in all.
    width : int
        The number of columns.
    rows : ndarray of shape (n_selected,), default=None
        The rows that are selected. None selects them all.
    """

    ndim = 2

    def __init__(self, blocks: Sequence[Delayed], starts: Ints, width: int, rows: Ints | None = None) -> None:
        self._blocks = blocks
        self._starts = starts
        self._rows = rows
        n_rows = int(starts[-1]) if rows is None else len(rows)
        self.shape = n_rows, width

    @classmethod
    def of(cls, X: UserData) -> "Shards":
        """Compute a Dask array or data frame, and leave its blocks where they are made."""
        import dask

        # Persisted with their recipes, so that a lost worker's blocks are made again.
        blocks = dask.persist(*delayed_blocks(X))
        sizes = dask.compute(*(remote(len, block) for block in blocks))
        return cls(blocks, np.append(0, np.cumsum(sizes)), int(X.shape[1]))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: RowChoice) -> "Shards":
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        selected = np.arange(len(self)) if self._rows is None else self._rows
        return Shards(self._blocks, self._starts, self.shape[1], selected[rows])

    def pieces(self) -> list[tuple[Ints, Delayed]]:
        """For each block that holds any of these rows: their places here, ascending, and the delayed rows."""
        if self._rows is None:
            runs = zip(self._starts[:-1], self._starts[1:], self._blocks, strict=True)
            return [(np.arange(start, stop), block) for start, stop, block in runs if stop > start]
        pieces: list[tuple[Ints, Delayed]] = []
        block_of_row = np.searchsorted(self._starts, self._rows, "right") - 1
        for block in np.unique(block_of_row):
            places = np.flatnonzero(block_of_row == block)
            rows_in_block = self._rows[places] - self._starts[block]
            pieces.append((places, remote(partial(_take, rows_in_block), self._blocks[block])))
        return pieces

    def gather(self, function: Callable[[Array], Array] = np.asarray) -> Array:
        """A row-by-row function of all the rows, here. Only saving a model asks for the rows themselves."""
        import dask

        places, blocks = zip(*self.pieces(), strict=True)
        results = dask.compute(*(remote(function, block) for block in blocks))
        whole: Array = np.concatenate(results)[np.argsort(np.concatenate(places))]
        return whole
