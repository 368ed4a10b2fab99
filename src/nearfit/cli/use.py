"""`nearfit predict`, `evaluate` and `explain`: the commands that use a saved model."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from nearfit.auto.estimators import AutoModel
from nearfit.auto.scores import Estimate
from nearfit.cli.arguments import PAGE_ENDINGS, check_ending, check_paths, read_options
from nearfit.cli.console import say
from nearfit.inputs.datasets import Origin, query_rows
from nearfit.inputs.folders import unreadable_images
from nearfit.inputs.rows import Rows
from nearfit.inputs.tables.columns import Column, abridged
from nearfit.inputs.tables.labels import match_classes
from nearfit.inputs.tables.options import LINE, ReadOptions
from nearfit.inputs.tables.write import TABLE_ENDINGS, write_table
from nearfit.inputs.unfamiliar import Unfamiliar
from nearfit.report import summary
from nearfit.report.predictions import losses_of, prediction_frame
from nearfit.runtime import progress
from nearfit.storage.archive import load


def _origin(model: Any) -> Origin:
    """A model that was fitted in Python has no file, but knows its columns."""
    if hasattr(model, "origin_"):
        return model.origin_  # type: ignore[no-any-return]
    columns = (
        model._intake.columns
        if isinstance(model, AutoModel)
        else [Column(name, "number") for name in getattr(model, "feature_names_in_", [])]
    )
    return Origin("", None, columns, [], [], None)


def _chunks(
    model: Any, paths: Sequence[str], options: ReadOptions, target: str | None = None, **how: Any
) -> Iterator[tuple[Rows, dict[int, str]]]:
    """Chunks of rows, each with the reasons why any of its images cannot be read."""
    if not hasattr(model, "predict"):
        raise ValueError(f"The file holds a {type(model).__name__}, which does not predict.")
    origin, notes = _origin(model), []
    metric = model.metric if isinstance(getattr(model, "metric", None), str) else None
    media = model._intake.media if isinstance(model, AutoModel) else {}
    encoders = {name: encoder for name, encoder in media.items() if encoder.kind == "image"}
    unfamiliar = Unfamiliar(model._ensemble.treatments if isinstance(model, AutoModel) else [])
    with progress.task("Predicting", None) as advance:
        for rows in query_rows(paths, options, replace(origin, target=target or origin.target), metric=metric, **how):
            yield rows, unreadable_images(rows, encoders)
            notes = rows.notes
            if isinstance(rows.X, pl.DataFrame):
                unfamiliar.add(rows.X)
            advance(rows.written.height)
    say(*notes, *unfamiliar.notes())


def predict(given: Any) -> None:
    check_paths([given.model, *given.data], [given.out])
    check_ending(given.out, "--out", TABLE_ENDINGS)
    model = load(given.model)
    has_images = isinstance(model, AutoModel) and "image" in model._intake.roles.values()

    def frames() -> Iterator[pl.DataFrame]:
        for rows, failures in _chunks(model, given.data, read_options(given), keep=given.keep or ()):
            readable, skipped = rows.without(failures)
            say(*skipped)
            predicted = prediction_frame(model, readable.X, given.level)
            if has_images:
                reasons = pl.Series("error", [failures.get(row) for row in range(rows.written.height)], pl.String)
                places = pl.Series(np.cumsum(reasons.is_null().to_numpy()) - 1).set(reasons.is_not_null(), None)
                predicted = predicted.select(pl.all().gather(places)).with_columns(error="failed: " + reasons)
            carried = rows.written.drop(LINE)
            yield pl.DataFrame(
                [*(c.alias(f"input_{c.name}") if c.name in predicted else c for c in carried), *predicted]
            )

    write_table(frames(), given.out)


def measure(model: Any, paths: Sequence[str], options: ReadOptions, target: str | None = None) -> Estimate:
    parts, unseen = [], Counter[Any]()
    for rows, failures in _chunks(model, paths, options, target, task=summary.task_of(model)):
        readable, skipped = rows.without(failures)
        say(*skipped)
        if readable.written.height:
            parts += losses_of(model, readable.X, readable.y)
            if hasattr(model, "classes_") and readable.y is not None:
                unseen.update(readable.y[match_classes(readable.y, model.classes_) < 0].tolist())
    if counted := [f"{label!r} ({count:,})" for label, count in unseen.most_common()]:
        say(f"Counted as wrong, since the model has no such class: {abridged(counted)}.")
    if not parts:
        raise ValueError("There are no labelled rows to measure the model on.")
    return Estimate.of(parts, None, "given for testing")


def evaluate(given: Any) -> None:
    estimate = measure(load(given.model), given.data, read_options(given), given.target)
    print(json.dumps(summary.as_json(estimate)) if given.as_json else estimate)


def explain(given: Any) -> None:
    check_paths([given.model, *given.data], [given.report])
    check_ending(given.report, "--report", PAGE_ENDINGS)
    model, before = load(given.model), 0
    if not isinstance(model, AutoModel):
        raise ValueError(f"explain needs a model from `nearfit fit` on one machine, not a {type(model).__name__}.")
    for rows, _ in _chunks(model, given.data, read_options(given)):
        if 0 <= (row := given.row - before) < rows.written.height:
            explanation = model.explain(rows.X[row : row + 1])
            if isinstance(rows.X, pl.DataFrame):
                say(*Unfamiliar(model._ensemble.treatments).add(rows.X[row]).notes())
            break
        before += rows.written.height
    else:
        raise ValueError(f"There is no row {given.row}: the rows are numbered from 0 to {before - 1}.")
    if given.report:
        from nearfit.report.page import Report

        Report(model, explanation).save(given.report)
    if (lines := _origin(model).lines) is not None:
        numbered = explanation.neighbors.with_columns(row=lines[explanation.neighbors["row"].to_numpy()]).rename(
            {"row": "line"}
        )
        explanation = replace(explanation, neighbors=numbered)
    print(explanation)
