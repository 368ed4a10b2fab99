"""New rows for a saved model, read as its training rows were."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sklearn.base import BaseEstimator

from nearfit.auto.model import AutoModel
from nearfit.cli.console import say, worded
from nearfit.cli.failures import UNREADABLE_IMAGE, unreadable_images, without_failures
from nearfit.encoding.images import ImageEncoder
from nearfit.encoding.unfamiliar import Unfamiliar, UnfamiliarValuesWarning
from nearfit.reading.datasets import Query, query_rows
from nearfit.reading.options import ReadOptions
from nearfit.reading.rows import Rows
from nearfit.report.predictions import regresses_on_a_table
from nearfit.runtime import progress
from nearfit.runtime.arrays import UserData
from nearfit.tables.columns import Column
from nearfit.tables.notes import Note
from nearfit.tables.origin import Origin
from nearfit.tables.table import Table


def origin_of(model: BaseEstimator) -> Origin:
    """A model's training file. One that was fitted in Python has none, but knows its columns."""
    origin: Origin | None = getattr(model, "origin_", None)
    if origin is not None:
        return origin
    if isinstance(model, AutoModel) or regresses_on_a_table(model):
        columns = model.columns_
    else:
        columns = [Column(name, "number") for name in getattr(model, "feature_names_in_", [])]
    return Origin("", None, columns, [], [], None)


def image_encoders(model: BaseEstimator) -> dict[str, ImageEncoder]:
    """The encoder of each column of images."""
    media = model.encoders_ if isinstance(model, AutoModel) else {}
    return {name: encoder for name, encoder in media.items() if isinstance(encoder, ImageEncoder)}


def may_fail(model: BaseEstimator) -> bool:
    """Whether a row can fail by itself, while the others are predicted."""
    return bool(image_encoders(model)) or regresses_on_a_table(model)


def usable(model: BaseEstimator, rows: Rows, failures: dict[int, str]) -> Rows:
    """The rows that did not fail. It says which did."""
    kept, skipped = without_failures(rows, failures, "row" if regresses_on_a_table(model) else UNREADABLE_IMAGE)
    say(*skipped)
    return kept


def _failures(model: BaseEstimator, rows: Rows) -> dict[int, str]:
    if regresses_on_a_table(model) and len(rows):
        failures: dict[int, str] = model.unusable_rows(rows.X)
        return failures
    return unreadable_images(rows, image_encoders(model))


def model_input(model: BaseEstimator, rows: Rows) -> UserData:
    """The rows in a form that the model takes."""
    if isinstance(rows.X, Table) and not (isinstance(model, AutoModel) or regresses_on_a_table(model)):
        return rows.X.to_polars()
    return rows.X


def chunks_for(
    model: BaseEstimator,
    paths: Sequence[str],
    options: ReadOptions,
    *,
    keep: Sequence[str] = (),
    task: str | None = None,
    target: str | None = None,
) -> Iterator[tuple[Rows, dict[int, str]]]:
    """Chunks of rows, each with the reasons why any of them fail. The notes are said at the end.

    With a `task`, the rows are labelled, by the column `target` or else by the one that the model was fitted on.
    """
    if not hasattr(model, "predict"):
        raise ValueError(f"The file holds a {type(model).__name__}, which does not predict.")
    origin = origin_of(model)
    metric = getattr(model, "metric", None)
    query = Query(
        origin=replace(origin, target=target or origin.target),
        metric=metric if isinstance(metric, str) else None,
        n_features=getattr(model, "n_features_in_", None),
        keep=keep,
        task=task,
    )
    unfamiliar = Unfamiliar()
    # The last chunk of each input has all its notes.
    notes: dict[str, list[Note]] = {}
    # Odd cells are counted over the whole input and mentioned once, so the model need not warn of each chunk's.
    warnings.simplefilter("ignore", UnfamiliarValuesWarning)
    with progress.task("Predicting", None) as advance:
        for path, rows in query_rows(paths, options, query):
            yield rows, _failures(model, rows)
            notes[path] = rows.notes
            if isinstance(model, AutoModel) and len(rows):
                unfamiliar += model.unfamiliar(rows.X)
            advance(len(rows))
    for path, own in notes.items():
        prefix = f"{path}: " if len(notes) > 1 else ""
        say(*(prefix + worded(note) for note in own))
    say(*unfamiliar.notes())
