"""From a user's X to `Inputs`: the reading that needs no labels, and so is done once however many folds follow."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse

from nearfit.encoding.images import ImageEncoder
from nearfit.encoding.media import MediaEncoder
from nearfit.encoding.roles import UNUSED_ROLES, Role, roles_of, with_codes_as_text
from nearfit.encoding.text import TextEncoder
from nearfit.estimators.rows import objects_in
from nearfit.runtime.arrays import Array, Floats, Matrix, RowChoice, UserData
from nearfit.runtime.stored import Shape, require
from nearfit.search.dense.points import require_finite
from nearfit.search.metrics import Metric, RowKind
from nearfit.tables.columns import Column
from nearfit.tables.memory import has_names, learn_table, read_known
from nearfit.tables.table import Table, Text, gaps_in

# The name of the block that holds the input itself. No column can have it, since names are stripped.
WHOLE = " whole"
# From the first width, evenly scaled numbers may be an embedding. Above the second they are taken to be one.
_MAYBE_VECTORS = 32
_SURELY_VECTORS = 200
_SAMPLE_ROWS = 1000
# Evenly scaled: no column is this many times wider than the upper quartile, and fewer than this share are flags.
_WIDEST_SPREAD = 4
_MOST_FLAGS = 0.3
_ENCODERS: dict[str, type[MediaEncoder]] = {"text": TextEncoder, "image": ImageEncoder}


@dataclass(frozen=True)
class Inputs:
    """Table columns, and blocks that each have a distance of their own: vectors, objects, text or images.

    `vector_gaps` counts, for each column of the vectors that had any, the gaps that were filled.
    """

    table: Table
    blocks: dict[str, Matrix]
    vector_gaps: dict[str, int] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.table.n_rows

    def take(self, rows: RowChoice) -> Self:
        """Just these rows."""
        return type(self)(self.table.take(rows), {name: block[rows] for name, block in self.blocks.items()})


def _is_dense_matrix(X: UserData) -> bool:
    return isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"


def _sample_of(n_rows: int) -> slice:
    return slice(None, None, n_rows // _SAMPLE_ROWS + 1)


def _evenly_scaled(sample: Array) -> bool:
    """Whether all columns have the same units, as embeddings and pixels do, and few are flags."""
    spreads = sample.astype(np.float64).std(axis=0)
    if not np.isfinite(spreads).all():
        return False
    at_an_end = (sample == sample.min(axis=0)) | (sample == sample.max(axis=0))
    is_flag = at_an_end.all(axis=0) & (spreads > 0)
    return bool(spreads.max() < _WIDEST_SPREAD * np.quantile(spreads, 0.75) and is_flag.mean() < _MOST_FLAGS)


def _block_metric(metric: str | None) -> str | None:
    """The metric, unless it is one on whole tables."""
    return None if metric is None or Metric.parse(metric).row_kind is RowKind.TABLE else metric


def _is_vectors(X: UserData, metric: str | None) -> bool:
    """Whether X is a matrix whose rows are used as they are."""
    if sparse.issparse(X):
        return True
    if not (_is_dense_matrix(X) and X.size) or metric != _block_metric(metric):
        return False
    return bool(metric) or (X.shape[1] > _SURELY_VECTORS and _evenly_scaled(X[_sample_of(len(X))]))


def _stacked(table: Table, names: list[str]) -> Floats:
    return np.ascontiguousarray(np.array([table.columns[name] for name in names]).T)


def _medians(sample: Array) -> Floats:
    medians: Floats = np.median(sample.astype(np.float64), axis=0)
    return medians


def _media_encoders(roles: dict[str, Role], encoder: str | None) -> dict[str, MediaEncoder]:
    has_images = "image" in roles.values()
    encoders = {}
    for name, role in roles.items():
        if role in _ENCODERS:
            # A named network reads one medium. With both present it is taken to be for the images.
            applies = encoder == "pretrained" or role == "image" or not has_images
            encoders[name] = _ENCODERS[role](encoder if applies else None)
    if encoder and not encoders:
        raise ValueError("An encoder was named, but no column holds text or paths of images.")
    return encoders


@dataclass(frozen=True, eq=False)
class Intake:
    """What fitting decided about the input's layout, to be applied to later input.

    Attributes
    ----------
    columns : list of Column
        How each needed column is read. Empty if the input was a matrix of vectors or a list of objects.
    roles : dict of str to str
        What every column was good for, needed or not.
    named : bool
        Whether the columns had names.
    width : int
        Of the block of vectors, or 0 if there is none.
    medians : ndarray of shape (width,) or None
        What stands in for a gap in a dense vector.
    """

    metric: str | None
    metric_params: dict[str, Any] | None
    columns: list[Column] = field(default_factory=list)
    roles: dict[str, Role] = field(default_factory=dict)
    named: bool = False
    media: dict[str, MediaEncoder] = field(default_factory=dict)
    width: int = 0
    medians: Annotated[Floats, Shape("width")] | None = None

    @classmethod
    def learn(
        cls, X: UserData, metric: str | None, metric_params: dict[str, Any] | None, encoder: str | None
    ) -> tuple[Self, Inputs]:
        """Decide the layout of training rows, and read them."""
        intake = cls(metric, metric_params)
        if intake.holds_objects:
            return intake, intake.read(X)
        if not _is_vectors(X, metric):
            return cls._learn_from_table(X, metric, metric_params, encoder)
        if X.ndim != 2:
            raise ValueError(f"Expected rows of numbers, but X has {X.ndim} dimensions.")
        if sparse.issparse(X):
            intake = cls(metric, metric_params, width=X.shape[1])
        else:
            require_finite(X)
            intake = cls(metric, metric_params, width=X.shape[1], medians=_medians(X[_sample_of(len(X))]))
        return intake, intake.read(X)

    @classmethod
    def _learn_from_table(
        cls, X: UserData, metric: str | None, metric_params: dict[str, Any] | None, encoder: str | None
    ) -> tuple[Self, Inputs]:
        table, columns = learn_table(X)
        roles = roles_of(table)
        used = [name for name, role in roles.items() if role not in UNUSED_ROLES]
        all_numbers = bool(used) and all(
            roles[name] == "number" and not gaps_in(table.columns[name]).any() for name in used
        )
        if metric != _block_metric(metric):
            intake = cls(metric, metric_params, columns, roles, has_names(X), _media_encoders(roles, encoder))
            return intake, intake.read_table(table)
        if metric and used and not all_numbers:
            raise ValueError(f"The metric {metric!r} needs columns of numbers with no gaps.")
        medians = None
        if all_numbers and (metric or len(used) >= _MAYBE_VECTORS):
            sample = _stacked(table.take(_sample_of(table.n_rows)), used)
            if metric or _evenly_scaled(sample):
                medians = _medians(sample)
                if metric or len(used) > _SURELY_VECTORS:
                    roles |= dict.fromkeys(used, "vector")
        width = 0 if medians is None else len(medians)
        intake = cls(
            metric, metric_params, columns, roles, has_names(X), _media_encoders(roles, encoder), width, medians
        )
        return intake, intake.read_table(table)

    def with_roles(self, roles: dict[str, Role]) -> Self:
        """The same with the roles that were settled on, and reading only the columns that those need."""
        if roles and all(role in UNUSED_ROLES for role in roles.values()):
            raise ValueError("No column is left to learn from: each one is empty, constant or an identifier.")
        # Columns without names are matched by position, so all are needed.
        needed = [column for column in self.columns if roles[column.name] not in UNUSED_ROLES or not self.named]
        return replace(self, columns=with_codes_as_text(needed, roles), roles=roles)

    def _check_state(self) -> None:
        kinds = {column.name: column.kind for column in self.columns}
        used = {name: role for name, role in self.roles.items() if role not in UNUSED_ROLES}
        require(used.keys() <= kinds.keys() <= self.roles.keys(), "its columns do not match their roles")
        require(self.named or list(kinds) == list(self.roles), "its columns do not match their roles")
        require(all(kinds.get(name) == "text" for name in self.media), "a column of text or images is missing")
        require(self.medians is None or len(self.medians) == self.width, "its vectors have the wrong width")
        if self.columns and self.width:
            is_numeric = all(kinds[name] in ("number", "time") for name in self.vector_names)
            require(is_numeric and len(self.vector_names) == self.width, "its vectors have the wrong width")

    @cached_property
    def holds_objects(self) -> bool:
        """Whether each row is a string, a series or a graph."""
        return self.metric is not None and Metric.parse(self.metric).compares_objects

    @property
    def row_kind(self) -> RowKind | None:
        """What the user's metric compares, if there is one."""
        return None if self.metric is None else Metric.parse(self.metric).row_kind

    @property
    def block_metric(self) -> str | None:
        """The user's metric, if it applies to blocks and not to the table."""
        return _block_metric(self.metric)

    @property
    def block_names(self) -> set[str]:
        """The names of the blocks that `read` gives."""
        return {*self.media, WHOLE} if self.width or self.holds_objects else set(self.media)

    @cached_property
    def vector_names(self) -> list[str]:
        """The name of each column of the block of vectors."""
        names = [name for name, role in self.roles.items() if role in ("number", "vector")]
        return names or [f"x{place}" for place in range(self.width)]

    def shown(self, inputs: Inputs) -> Table:
        """The rows as explanations show them. Vectors and series mean nothing to a reader."""
        if self.holds_objects and isinstance(inputs.blocks[WHOLE][0], str):
            return Table(inputs.n_rows, {"string": Text.from_cells(inputs.blocks[WHOLE].tolist())})
        return Table(inputs.n_rows, {}) if "vector" in self.roles.values() else inputs.table

    def read(self, X: UserData, owner: str = "the model") -> Inputs:
        """Read rows in the layout of the training rows. `owner` is what a message calls the model."""
        if self.holds_objects:
            objects = objects_in(X, Metric.parse(self.metric, params=self.metric_params))
            return Inputs(Table(len(objects), {}), {WHOLE: objects})
        if self.columns:
            return self.read_table(read_known(X, self.columns, by_name=self.named and has_names(X), owner=owner))
        vectors = X if sparse.issparse(X) or _is_dense_matrix(X) else np.asarray(X, np.float64)
        if vectors.ndim != 2 or not vectors.shape[0]:
            raise ValueError(f"X has shape {vectors.shape}, but the model needs rows. Reshape your data.")
        if vectors.shape[1] != self.width:
            raise ValueError(
                f"X has {vectors.shape[1]} features, but {owner} is expecting {self.width} features as input."
            )
        return self._with_vectors(Table(vectors.shape[0], {}), {}, vectors)

    def read_table(self, table: Table) -> Inputs:
        """Read a table whose needed columns are typed."""
        blocks = {}
        for name, encoder in self.media.items():
            cells = table.columns[name]
            assert isinstance(cells, Text)
            blocks[name] = encoder.extract(cells.to_list())
        if not self.width:
            return Inputs(table, blocks)
        return self._with_vectors(table, blocks, _stacked(table, self.vector_names))

    def _with_vectors(self, table: Table, blocks: dict[str, Matrix], vectors: Matrix) -> Inputs:
        """Add the block of vectors, with the training medians in its gaps."""
        if sparse.issparse(vectors):
            return Inputs(table, blocks | {WHOLE: sparse.csr_array(vectors)})
        counts = {}
        # The least value is NaN if any is, and finding it takes no memory.
        if self.medians is not None and np.isnan(vectors.min()):
            is_gap = np.isnan(vectors)
            vectors = np.where(is_gap, self.medians.astype(vectors.dtype), vectors)
            per_column = is_gap.sum(axis=0).tolist()
            counts = {name: count for name, count in zip(self.vector_names, per_column, strict=True) if count}
        require_finite(vectors)
        return Inputs(table, blocks | {WHOLE: vectors}, counts)
