"""A table of mixed columns to one matrix of numbers."""

from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from sklearn.base import TransformerMixin

from nearfit.estimators.base import Estimator
from nearfit.estimators.targets import encode_labels
from nearfit.inputs.frames import roles_of
from nearfit.inputs.treatments import Categories, Treatment, learn_treatments
from nearfit.runtime.arrays import Array, spans
from nearfit.runtime.threads import thread_map
from nearfit.tables.labels import infer_task
from nearfit.tables.memory import learn_table, read_known

_ROWS_AT_ONCE = 10_000


class Encoded(NamedTuple):
    matrix: Array
    labels: list[str]
    columns: list[str]  # the column that each feature comes from


def standard_targets(y: Array, n_classes: int) -> Array:
    """Centred, unit-variance columns: the numbers, or indicators of the most common classes. 0 classes is numbers."""
    if n_classes:
        _, first, counts = np.unique(y, return_index=True, return_counts=True)
        common = y[first[np.lexsort((first, -counts))]]
        y = y[:, None] == common[: 1 if len(common) <= 2 else 4]
    centred = y.reshape(len(y), -1) - y.mean(axis=0)
    return centred / np.maximum(centred.std(axis=0), 1e-300)  # type: ignore[no-any-return]


def encode(treatments: list[Treatment], frame: pl.DataFrame, purpose: str, targets: Array | None = None) -> Encoded:
    """`purpose` is "distance", "plain", "straight" or "curved". `targets` marks the rows as the training ones."""
    kind = np.float64 if purpose in ("plain", "straight") else np.float32

    def encoded(treatment: Treatment, rows: slice) -> tuple[list[str], Array]:
        cells = frame[treatment.column][rows]
        features = treatment.features(cells, purpose, targets)
        return [own.label for own in features], np.array([own.values for own in features], kind).reshape(-1, len(cells))

    # Categories need all their rows at once. Numbers, which have many more features, go a block at a time.
    first, *later = spans(frame.height, _ROWS_AT_ONCE)
    parts = [encoded(own, slice(None) if isinstance(own, Categories) else first) for own in treatments]
    labels = [label for names, _ in parts for label in names]
    matrix = np.empty((frame.height, len(labels)), kind)

    def fill(rows: slice) -> None:
        lines = [
            values[:, rows] if rows is first or isinstance(own, Categories) else encoded(own, rows)[1]
            for own, (_, values) in zip(treatments, parts, strict=True)
        ]
        matrix[rows] = np.vstack(lines).T

    thread_map(fill, [first, *later] if labels else [])
    return Encoded(
        matrix, labels, [own.column for own, (names, _) in zip(treatments, parts, strict=True) for _ in names]
    )


def describe(treatments: list[Treatment], roles: dict[str, str]) -> dict[str, str]:
    """Each column's treatment in words."""
    words: dict[str, list[str]] = {column: [] for column in roles}
    for treatment in treatments:
        words[treatment.column].append(treatment.describe())
    return {
        column: ", ".join(words[column])
        or f"dropped: {role if role not in ('number', 'date', 'category') else 'constant'}"
        for column, role in roles.items()
    }


class TableEncoder(TransformerMixin, Estimator):
    """Numbers, dates, categories and gaps to features for distances, as the auto models encode them.

    Given y, categories of many levels also get their mean target. `treatments_` says what became of each column.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        table, self._columns = learn_table(X)
        frame = table.to_polars()
        roles, targets = roles_of(frame), None
        if y is not None:
            y = np.asarray(y)
            whole = y.dtype.kind in "iu" and infer_task(y) == "regression"
            classes, codes = ((), y) if y.dtype.kind == "f" or whole else encode_labels(y)
            targets = standard_targets(codes, len(classes))
        self._treatments = learn_treatments(frame, roles, targets)
        self.treatments_, self.n_samples_fit_ = describe(self._treatments, roles), frame.height
        matrix, self._labels, _ = encode(self._treatments, frame, "distance", targets)
        return matrix

    def transform(self, X: Any) -> Array:
        self._require_fitted()
        return encode(self._treatments, read_known(X, self._columns, by_name=True).to_polars(), "distance").matrix

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        self._require_fitted()
        return np.array(self._labels, object)
