"""`partial_fit` for the neighbour estimators.

New rows become a *part*: a fitted copy of the model that holds only them, with an index of its own. A part is merged
into the one before it once it is a fair share of that one's size. So there are few parts, and a row is seldom moved.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from nearfit.estimators.base import stored_state
from nearfit.estimators.indexed import IndexedEstimator
from nearfit.linear.design import dense
from nearfit.runtime.arrays import Ints, Matrix, UserData
from nearfit.runtime.shards import Shards, is_dask
from nearfit.runtime.threads import using_threads
from nearfit.search.composite import JoinedIndex
from nearfit.search.index import count_rows
from nearfit.search.metrics import RowKind

_MERGED_AT_SHARE = 1 / 4


def _stacked(blocks: Sequence[Matrix]) -> Matrix:
    return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


class Growing(IndexedEstimator):
    """Lets an estimator take more rows. Its own fitted attributes are those of its first part, with joined indexes."""

    @cached_property
    def _parts(self) -> list[Self]:
        """Empty while all the rows are in one part."""
        return []

    @property
    def _has_parts(self) -> bool:
        return bool(self.__dict__.get("_parts"))

    def _copy(self, state: dict[str, Any]) -> Self:
        """An estimator with this one's arguments and that fitted state. Arrays and indexes are shared."""
        copy = object.__new__(type(self))
        copy.__dict__.update(state, **self.get_params(deep=False))
        return copy

    def _all_rows(self) -> Matrix:
        """One part's rows in order, those of weight 0 too."""
        if self._kept is None:
            return self._X
        numbers, weightless = self._weightless(self._kept)
        return _stacked([self._X, weightless])[np.argsort(np.concatenate([self._kept, numbers]))]

    def _merge_targets(self, parts: Sequence[Self]) -> None:
        """Store the targets and weights of all the parts."""

    def _merged(self, parts: Sequence[Self]) -> Self:
        merged = self._copy(stored_state(parts[-1]))
        merged._merge_targets(parts)
        kept = None
        if any(part._kept is not None for part in parts):
            starts = np.cumsum([0, *(part.n_samples_fit_ for part in parts)])
            own = [np.arange(part.n_samples_fit_) if part._kept is None else part._kept for part in parts]
            kept = np.concatenate([start + numbers for start, numbers in zip(starts, own, strict=False)])
        merged._store(_stacked([part._all_rows() for part in parts]), self._metric, kept)
        return merged

    @cached_property
    def _whole(self) -> Self:
        return self._merged(self._parts)

    def _as_one(self) -> Self:
        return self._copy(self._whole.__dict__) if self._has_parts else self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | stored_state(self._as_one()) if self._has_parts else state

    def _join(self, parts: Sequence[Self]) -> None:
        """Set what searches all the parts at once."""
        self._index = JoinedIndex([part._index for part in parts])

    def _new_part(self, X: UserData, read_targets: Callable[[Self, int], Ints | None]) -> Self:
        part = self._copy(stored_state(self))
        metric = self._metric
        if metric.row_kind is RowKind.TABLE:
            part._table_coder = self._table_coder.with_levels_of(self._known_table(X))
        rows: Matrix = part._rows(X, metric, reset=False)
        rows = sparse.csr_array(rows, copy=True) if sparse.issparse(self._X) else np.array(dense(rows))
        if metric.row_kind is RowKind.SERIES:  # Only a search shows whether the channels match.
            self._index.query(rows[:1], 1)
        part._store(rows, metric, read_targets(part, count_rows(rows)))
        return part

    def _grow(
        self, X: UserData, fit: Callable[[Self, UserData], object], read_targets: Callable[[Self, int], Ints | None]
    ) -> Self:
        """Add rows, or fit on the first ones. Nothing is changed until all has gone well.

        `read_targets` stores that many rows' targets in their part, and returns which have weight, unless all do.
        """
        is_fitted = self.__sklearn_is_fitted__()
        metric = self._metric if is_fitted else self._given_metric()
        if metric.is_precomputed or is_dask(X) or (is_fitted and isinstance(self._X, Shards)):
            raise ValueError("partial_fit takes rows in memory, and not precomputed distances or Dask collections.")
        if not is_fitted:
            fit(self, X.copy() if hasattr(X, "copy") else X)  # The caller may fill the same array again.
            return self
        self._require_fitted()
        self._validate_params()
        with using_threads(self.n_jobs):
            parts = [*(self._parts or [self._copy(self.__dict__ | {"_parts": []})]), self._new_part(X, read_targets)]
            needs_one_part = metric.depends_on_all_rows or any(part._kept is not None for part in parts)
            while len(parts) > 1 and (
                needs_one_part or parts[-1].n_samples_fit_ >= _MERGED_AT_SHARE * parts[-2].n_samples_fit_
            ):
                parts[-2:] = [self._merged(parts[-2:])]
            grown = self._copy(parts[0].__dict__)
            if len(parts) > 1:
                grown._parts = parts
                grown._join(parts)
                grown.n_samples_fit_ = sum(part.n_samples_fit_ for part in parts)
        self.__dict__ = stored_state(self) | grown.__dict__
        return self
