"""Rows that have a copy in training. The blend is tuned for new rows, so these take their copies' targets too."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Annotated, Self

import numpy as np
from scipy import sparse

from nearfit.auto.intake import Inputs
from nearfit.auto.survey.altered import find_altered_copies
from nearfit.auto.survey.copies import Copies, exact_copies, find_copies
from nearfit.auto.target import Target
from nearfit.encoding.categories import CategoryColumn
from nearfit.encoding.columns import Encoding, Feature, TableColumns
from nearfit.encoding.numbers import NumberColumn
from nearfit.encoding.roles import Role
from nearfit.encoding.styles import IDENTITY
from nearfit.runtime.arrays import Array, Floats, Ints, Matrix, Sparse
from nearfit.runtime.stored import Finite, Shape, require
from nearfit.search.index import Index
from nearfit.search.metrics import Metric

_TRUSTS = np.append(np.linspace(0, 0.9, 10), [0.95, 0.98, 0.99, 0.999, 1])
_ROWS_FOR_SPREAD = 1000
# Rows this near, relative to the rows' spread, differ only as a spreadsheet or another processor rounds them.
_ROUNDING = 1e-9


def _spread_sample(points: Array) -> Floats:
    return points[:: len(points) // _ROWS_FOR_SPREAD + 1].astype(np.float64)


def _is_the_cell(feature: Feature, column: NumberColumn | CategoryColumn) -> bool:
    """Whether a feature is its column's own value, and not a flag for gaps or a part of a date."""
    return isinstance(column, CategoryColumn) or (feature.kind == "value" and column.is_a_measure)


@dataclass(frozen=True, eq=False)
class CopySpace:
    """The rows as they are compared: every column, on an even scale, and nothing that is learned from targets."""

    encoding: Encoding

    @classmethod
    def of(cls, inputs: Inputs, roles: dict[str, Role]) -> Self:
        """The space of some training rows."""
        return cls(Encoding.in_style(TableColumns.learn(inputs.table, roles, None), IDENTITY))

    def _parts(self, inputs: Inputs) -> list[Matrix]:
        parts = list(inputs.blocks.values())
        if self.encoding.features:
            parts.append(self.encoding.matrix(self.encoding.columns.read(inputs.table)))
        return parts

    def points(self, inputs: Inputs) -> Floats | None:
        """The rows, of shape (n_rows, width), or None if a part of them is not dense numbers."""
        parts = self._parts(inputs)
        if not parts or any(sparse.issparse(part) or part.dtype == object for part in parts):
            return None
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def _with_only(self, is_kept: Iterable[bool]) -> Self:
        return type(self)(replace(self.encoding, features=list(compress(self.encoding.features, is_kept))))

    def find_copies(self, inputs: Inputs, y: Array, target: Target) -> tuple[Self, Copies] | None:
        """The space in which to look copies up, and those among the training rows, if chance cannot explain them."""
        copies = self._unaltered_copies(inputs, y, target)
        are_near = copies is not None and not copies.are_exact
        altered = None if are_near or inputs.blocks else self._altered_copies(inputs, y, target)
        return altered or (None if copies is None else (self, copies))

    def _altered_copies(self, inputs: Inputs, y: Array, target: Target) -> tuple[Self, Copies] | None:
        """A later row is taken for one of these only if it is equal in all but the columns that most alter."""
        pairs = zip(self.encoding.features, self.encoding.sources, strict=True)
        by_cell = self._with_only(_is_the_cell(feature, column) for feature, column in pairs)
        cells = by_cell.points(inputs)
        found = None if cells is None else find_altered_copies(cells, y, target)
        if found is None:
            return None
        altered = {column.name for column in compress(by_cell.encoding.sources, found.is_altered)}
        return self._with_only(column.name not in altered for column in self.encoding.sources), Copies(found.sets, 0.0)

    def _unaltered_copies(self, inputs: Inputs, y: Array, target: Target) -> Copies | None:
        points = self.points(inputs)
        if points is None:
            return exact_copies(self._parts(inputs), y, target)
        are_all_categories = not inputs.blocks and all(feature.kind == "code" for feature in self.encoding.features)
        # A few categories have few combinations, which all recur, and often with the same class.
        if are_all_categories and points.shape[1] < 8 and target.n_classes:
            return None
        spread = float(_spread_sample(points).std(axis=0).mean()) if inputs.blocks else 1.0
        return find_copies(points, y, target, spread=spread)


def _totals(sets: Ints, y: Array, target: Target) -> Sparse:
    """Each set's summed outputs, of shape (n_sets, n_scores)."""
    members = sparse.csr_array((np.ones(len(sets)), (sets, np.arange(len(sets)))))
    return sparse.csr_array(members @ target.certain_outputs(y))


@dataclass(frozen=True, eq=False)
class CopyLookup:
    """The training rows, to find a query's copies among.

    Attributes
    ----------
    points : ndarray of shape (n_rows, width)
    sets : ndarray of shape (n_rows,)
        A code that copies share.
    trust : float
        The share of a prediction that comes from the copies' own targets.
    """

    space: CopySpace
    target: Target
    points: Annotated[Array, Shape("n_rows width")]
    y: Annotated[Array, Shape("n_rows")]
    sets: Annotated[Ints, Shape("n_rows")]
    radius: Finite
    trust: Finite

    @classmethod
    def fit(
        cls, space: CopySpace, copies: Copies, inputs: Inputs, y: Array, target: Target, rows: Ints, outputs: Floats
    ) -> Self | None:
        """Learn how far to trust copies, from the blend's held-out `outputs` for some `rows`."""
        points = space.points(inputs)
        n_others = np.bincount(copies.sets)[copies.sets[rows]] - 1
        if points is None or not n_others.any():
            return None
        rows, outputs, n_others = rows[n_others > 0], outputs[n_others > 0], n_others[n_others > 0]
        of_others = _totals(copies.sets, y, target)[copies.sets[rows]] - target.certain_outputs(y[rows])
        means = of_others.toarray() / n_others[:, None]
        trusts = _TRUSTS[_TRUSTS <= target.most_trust(len(rows))]
        losses = [target.mean_loss(trust * means + (1 - trust) * outputs, y[rows]) for trust in trusts]
        return cls(space, target, points, y, copies.sets, copies.radius, float(trusts[np.argmin(losses)]))

    def _check_state(self) -> None:
        require(self.target.holds(self.y) and 0 <= self.trust <= 1, "its copies' targets are not valid")
        require(((self.sets >= 0) & (self.sets < len(self.sets))).all(), "its copies are not numbered validly")

    @cached_property
    def _index(self) -> Index:
        return Metric.parse("euclidean").index(self.points)

    @cached_property
    def _reach(self) -> float:
        """How far a copy may lie from a query."""
        sample = _spread_sample(self.points)
        centre = np.median(sample, axis=0)
        usual_distance = np.median(np.linalg.norm(sample - centre, axis=1))
        return self.radius + _ROUNDING * float(usual_distance)

    @cached_property
    def _totals_and_counts(self) -> tuple[Sparse, Ints]:
        return _totals(self.sets, self.y, self.target), np.bincount(self.sets)

    def mixed_into(self, outputs: Floats, inputs: Inputs) -> Floats:
        """Outputs of shape (n_rows, n_scores), moved towards the mean target of each row's copies if it has any."""
        distances, rows = self._index.query(self.space.points(inputs), 1)
        has_copy = distances[:, 0] <= self._reach
        if not has_copy.any():
            return outputs
        totals, counts = self._totals_and_counts
        sets = self.sets[rows[has_copy, 0]]
        mixed = outputs.copy()
        mixed[has_copy] = (
            self.trust * totals[sets].toarray() / counts[sets, None] + (1 - self.trust) * outputs[has_copy]
        )
        return mixed
