"""Raw input as the auto models hold it, and the reading of it that needs no labels."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from nearfit.encoding.images import ImageEncoder
from nearfit.encoding.media import MediaEncoder
from nearfit.encoding.text import TextEncoder
from nearfit.estimators.rows import objects_in
from nearfit.inputs.frames import FEATURE_ROLES, roles_of
from nearfit.runtime.arrays import Array
from nearfit.search.dense.points import require_finite
from nearfit.search.index import count_rows
from nearfit.search.metrics import Metric
from nearfit.tables.columns import Column
from nearfit.tables.memory import has_names, learn_table, read_known

# The name of the block that holds the input itself. No column can have it, since names are stripped.
WHOLE = " whole"
# From the first width, evenly scaled numbers may be an embedding. Above the second they are taken to be one.
_MAYBE_VECTORS, _SURELY_VECTORS = 32, 200


@dataclass(frozen=True)
class Source:
    """Table columns, and blocks that each have a distance of their own: vectors, objects, text or images."""

    n_rows: int
    frame: pl.DataFrame
    blocks: dict[str, Any]

    def take(self, rows: Any) -> "Source":
        frame = self.frame[rows] if self.frame.width else self.frame
        return Source(
            len(np.arange(self.n_rows)[rows]), frame, {name: block[rows] for name, block in self.blocks.items()}
        )


def _is_matrix(X: Any) -> bool:
    return hasattr(X, "toarray") or (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf")


def _evenly_scaled(sample: Array) -> bool:
    """Whether all columns have the same units, as embeddings and pixels do, and few are flags."""
    spreads = sample.astype(np.float64).std(axis=0)
    flags = ((sample == sample.min(axis=0)) | (sample == sample.max(axis=0))).all(axis=0) & (spreads > 0)
    return bool(np.isfinite(spreads).all() and spreads.max() < 4 * np.quantile(spreads, 0.75) and flags.mean() < 0.3)


@dataclass
class Intake:
    """What fitting decided about the input's layout, to be applied to later input."""

    metric: str | None
    metric_params: dict[str, Any] | None
    columns: list[Column] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)
    media: dict[str, MediaEncoder] = field(default_factory=dict)
    width: int = 0  # of the block of vectors, if there is one
    named: bool = False

    @classmethod
    def learn(
        cls, X: Any, metric: str | None, metric_params: dict[str, Any] | None, encoder: str | None
    ) -> tuple["Intake", Source]:
        intake = cls(metric, metric_params)
        if intake.holds_objects:
            return intake, intake.read(X)
        matrix = _is_matrix(X) and X.shape[0] and (metric or hasattr(X, "toarray") or X.shape[1] > _SURELY_VECTORS)
        if matrix and (metric or hasattr(X, "toarray") or _evenly_scaled(X[:: len(X) // 1000 + 1])):
            intake.width = X.shape[1]
            return intake, intake.read(X)
        table, intake.columns = learn_table(X)
        frame = table.to_polars()
        intake.roles, intake.named = roles_of(frame), has_names(X)
        used = intake._used_columns
        if not used:
            raise ValueError("No column is left to learn from: each one is empty, constant or an identifier.")
        if all(intake.roles[name] == "number" and not frame[name].null_count() for name in used):
            sample = frame[used].gather_every(frame.height // 1000 + 1).to_numpy()
            if metric or (len(used) >= _MAYBE_VECTORS and _evenly_scaled(sample)):
                intake.width = len(used)
                if metric or len(used) > _SURELY_VECTORS:
                    intake.roles |= dict.fromkeys(used, "vector")
        elif metric:
            raise ValueError(f"The metric {metric!r} needs columns of numbers with no gaps.")
        kinds = {"text": TextEncoder, "image": ImageEncoder}
        has_images = "image" in intake.roles.values()
        for name, role in intake.roles.items():
            if role in kinds:
                # A named network reads one medium; with both present it is taken to be for the images.
                intake.media[name] = kinds[role](
                    encoder if encoder == "pretrained" or role == "image" or not has_images else None
                )
        if encoder and not intake.media:
            raise ValueError("An encoder was named, but no column holds text or paths of images.")
        intake.columns = [column for column in intake.columns if column.name in used or not intake.named]
        return intake, intake._from_frame(frame)

    @property
    def _used_columns(self) -> list[str]:
        return [name for name, role in self.roles.items() if role in (*FEATURE_ROLES, "text", "image")]

    @property
    def holds_objects(self) -> bool:
        return self.metric is not None and Metric.parse(self.metric).compares_objects

    def copies_of_images(self, source: Source) -> Array | None:
        """If the rows are just images and some repeat, a number for each row that its copies share."""
        used = self._used_columns
        if len(used) != 1 or self.roles[used[0]] != "image":
            return None
        numbers: dict[int, int] = {}
        copies = np.array([numbers.setdefault(hash(row.tobytes()), len(numbers)) for row in source.blocks[used[0]]])
        return copies if 1 < len(numbers) < len(copies) else None

    def shown(self, source: Source) -> pl.DataFrame:
        """The rows as explanations show them. Vectors and series mean nothing to a reader."""
        if self.holds_objects and isinstance(source.blocks[WHOLE][0], str):
            return pl.DataFrame({"string": source.blocks[WHOLE].tolist()})
        return pl.DataFrame() if "vector" in self.roles.values() else source.frame

    def read(self, X: Any) -> Source:
        if self.holds_objects:
            objects = objects_in(X, Metric.parse(self.metric, params=self.metric_params))
            return Source(len(objects), pl.DataFrame(), {WHOLE: objects})
        if self.columns:
            by_name = self.named and has_names(X)
            known = {column.name: column for column in self.columns}
            columns = self.columns if by_name else [known.get(name, Column(name, "text")) for name in self.roles]
            return self._from_frame(
                read_known(X, columns, by_name)
                .to_polars()
                .select(pl.nth([place for place, column in enumerate(columns) if column.name in known]))
            )
        X = X.tocsr() if hasattr(X, "toarray") else X if _is_matrix(X) else np.asarray(X, np.float64)
        if X.ndim != 2 or X.shape[1] != self.width or not X.shape[0]:
            raise ValueError(
                f"X has shape {X.shape}, but the model is expecting rows of {self.width} features as input."
            )
        if not hasattr(X, "toarray"):
            require_finite(X)
        return Source(count_rows(X), pl.DataFrame(), {WHOLE: X})

    def _from_frame(self, frame: pl.DataFrame) -> Source:
        blocks = {name: encoder.extract(frame[name]) for name, encoder in self.media.items()}
        if self.width:
            vectors = frame[[name for name, role in self.roles.items() if role in ("number", "vector")]]
            # A gap must not stop a prediction. Zero is the middle of an embedding's range.
            blocks[WHOLE] = vectors.fill_null(0).to_numpy(order="c")
        return Source(frame.height, frame, blocks)
