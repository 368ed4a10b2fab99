"""Rows that stay on Dask's workers. Functions go to them, and only results come back."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nearfit.runtime.arrays import Array
from nearfit.runtime.threads import using_threads


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def _on_one_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    with using_threads(1):  # A worker already runs one task on each of its threads.
        return function(*arguments)


def remote(function: Callable[..., Any], *arguments: Any) -> Any:
    """A delayed call. Arguments that are themselves delayed are computed first."""
    import dask

    return dask.delayed(_on_one_thread, pure=False)(function, *arguments)


def _as_numbers(block: Any) -> Array:
    array = np.asarray(block)
    if array.dtype.kind not in "biuf":
        array = np.asarray(
            block.to_numpy(np.float64, na_value=np.nan) if hasattr(block, "to_numpy") else block, np.float64
        )
    return np.ascontiguousarray(array)


def _take(rows: Array, block: Array) -> Array:
    return block[rows]


def delayed_blocks(X: Any) -> list[Any]:
    """The row blocks of a Dask array or data frame, each as a delayed array of numbers."""
    if X.ndim != 2:
        raise ValueError(f"Expected a Dask array with 2 dimensions, but it has {X.ndim}.")
    blocks = X.to_delayed() if hasattr(X, "columns") else X.rechunk({1: -1}).to_delayed().ravel()
    return [remote(_as_numbers, block) for block in blocks]


class Shards:
    """A matrix held as blocks on workers, or a selection of its rows. Indexing moves no data."""

    ndim = 2

    def __init__(self, blocks: Sequence[Any], starts: Array, width: int, rows: Array | None = None) -> None:
        self._blocks, self._starts, self._rows = blocks, starts, rows
        self.shape = int(starts[-1]) if rows is None else len(rows), width

    @classmethod
    def of(cls, X: Any) -> "Shards":
        import dask

        # Persisted with their recipes, so that a lost worker's blocks are made again.
        blocks = dask.persist(*delayed_blocks(X))
        sizes = dask.compute(*(remote(len, block) for block in blocks))
        return cls(blocks, np.append(0, np.cumsum(sizes)), int(X.shape[1]))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "Shards":
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        chosen = np.arange(len(self))[rows] if self._rows is None else self._rows[rows]
        return Shards(self._blocks, self._starts, self.shape[1], chosen)

    def pieces(self) -> list[tuple[Array, Any]]:
        """For each block that holds any of these rows: their places here, ascending, and the delayed rows."""
        if self._rows is None:
            runs = zip(self._starts, self._starts[1:], self._blocks, strict=False)
            return [(np.arange(start, stop), block) for start, stop, block in runs if stop > start]
        homes = np.searchsorted(self._starts, self._rows, "right") - 1
        places = {home: np.flatnonzero(homes == home) for home in np.unique(homes)}
        return [
            (own, remote(partial(_take, self._rows[own] - self._starts[home]), self._blocks[home]))
            for home, own in places.items()
        ]

    def gather(self, function: Callable[[Array], Array] = np.asarray) -> Array:
        """A row-by-row function of all the rows, here. Only saving a model asks for the rows themselves."""
        import dask

        places, blocks = zip(*self.pieces(), strict=True)
        results = dask.compute(*(remote(function, block) for block in blocks))
        whole: Array = np.concatenate(results)[np.argsort(np.concatenate(places))]
        return whole
