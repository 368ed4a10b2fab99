"""Training rows as the linear models read them: a block at a time, from memory, a mapped file or Dask."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nearfit.runtime.arrays import Array, spans
from nearfit.runtime.shards import Shards, remote
from nearfit.runtime.threads import serial_blas, thread_map

Result = TypeVar("Result")

_MOST_PARTS = 64
_CELLS_PER_PART = 1 << 19
_CELLS_PER_BLOCK = 1 << 16


class DesignBlock(NamedTuple):
    X: Any
    Y: Array
    weights: Array | None
    rows: Any  # a slice or an array: where these stand among all the rows


class DesignPart(NamedTuple):
    """One task's share of the rows. `places` picks them from X, and `rows` numbers them overall."""

    X: Any
    places: range | Array
    Y: Array
    weights: Array | None
    rows: range | Array

    def blocks(self, cells_per_row: int, at_least: int = 1) -> Iterator[DesignBlock]:
        for some in spans(len(self.places), max(at_least, _CELLS_PER_BLOCK // cells_per_row)):
            weights = None if self.weights is None else self.weights[some]
            yield DesignBlock(self.X[_as_index(self.places[some])], self.Y[some], weights, _as_index(self.rows[some]))


def _as_index(rows: range | Array) -> Any:
    return slice(rows.start, rows.stop) if isinstance(rows, range) else rows


def dense(X: Any) -> Array:
    return X.toarray() if hasattr(X, "toarray") else X  # type: ignore[no-any-return]


def _on_shard(work: Callable[[DesignPart], Result], Y: Array, weights: Array | None, rows: Array, X: Array) -> Result:
    with serial_blas:
        return work(DesignPart(X, range(len(X)), Y, weights, rows))


@dataclass(frozen=True)
class Design:
    """X, (n_rows, n_targets) targets and weights, or the subset of them that `rows` lists."""

    X: Any
    Y: Array
    weights: Array | None
    intercept: bool
    rows: Array | None = None

    def subset(self, rows: Array) -> "Design":
        return replace(self, rows=rows)

    @property
    def n_rows(self) -> int:
        return len(self.Y if self.rows is None else self.rows)

    @property
    def width(self) -> int:
        return int(self.X.shape[1])

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.X, "toarray")

    @property
    def is_wide(self) -> bool:
        return self.width > self.n_rows and not isinstance(self.X, Shards)

    def _own(self, rows: range | Array) -> tuple[Array, Array | None]:
        return self.Y[_as_index(rows)], None if self.weights is None else self.weights[_as_index(rows)]

    def map(self, work: Callable[[DesignPart], Result], *, light: bool = False) -> list[Result]:
        """Run `work` on parts of the rows. The parts never depend on the thread count, so neither do sums.

        Unless the work is `light` on memory, each part may hold a square matrix, so wide data gets few.
        """
        rows = range(len(self.Y)) if self.rows is None else self.rows
        if not len(rows):
            return []
        if isinstance(self.X, Shards):
            import dask

            pieces = (self.X if self.rows is None else self.X[self.rows]).pieces()
            numbers = [np.asarray(rows)[places] if self.rows is not None else places for places, _ in pieces]
            calls = [partial(_on_shard, work, *self._own(own), own) for own in numbers]
            return list(dask.compute(*(remote(call, block) for call, (_, block) in zip(calls, pieces, strict=True))))
        columns = self.width + self.Y.shape[1]
        n_parts = max(
            1, min(_MOST_PARTS, len(rows) * columns // _CELLS_PER_PART, len(rows) // (256 if light else 16 * columns))
        )
        n_parts = n_parts if n_parts == 1 else 1 << n_parts.bit_length() - 1
        parts = [
            DesignPart(self.X, rows[some], *self._own(rows[some]), rows[some])
            for some in spans(len(rows), -(-len(rows) // n_parts))
        ]
        with serial_blas if len(parts) > 1 else nullcontext():
            return thread_map(work, parts)

    def require_finite(self) -> None:
        """Name the first bad cell. Called only once a sum has come out as NaN or infinity."""

        def check(part: DesignPart) -> None:
            for block in part.blocks(self.width):
                if len(bad := np.argwhere(~np.isfinite(cells := dense(block.X)))):
                    row = block.rows.start + bad[0, 0] if isinstance(block.rows, slice) else block.rows[bad[0, 0]]
                    what = "NaN" if np.isnan(cells[tuple(bad[0])]) else "infinity"
                    raise ValueError(f"Input X contains {what} in row {row}, column {bad[0, 1]}.")

        self.map(check)
