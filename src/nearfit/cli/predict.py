"""`nearfit predict`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator

from nearfit.auto.model import AutoModel
from nearfit.cli.options import PredictOptions
from nearfit.cli.paths import check_ending, check_paths
from nearfit.cli.queries import chunks_for, may_fail, model_input, usable
from nearfit.reading.contents import LINE
from nearfit.reading.write import TABLE_ENDINGS, write_table
from nearfit.report.predictions import at_threshold, positive_column, prediction_frame, reason_frame
from nearfit.storage.archive import load
from nearfit.tables.table import Table


def _with_failed_rows(predicted: pl.DataFrame, failures: dict[int, str], n_rows: int) -> pl.DataFrame:
    """With an empty prediction in the place of each row that failed, and a column that says why."""
    reasons = pl.Series("error", [failures.get(row) for row in range(n_rows)], pl.String)
    was_predicted = reasons.is_null()
    places = pl.Series(np.cumsum(was_predicted.to_numpy()) - 1).set(~was_predicted, None)
    return predicted.select(pl.all().gather(places)).with_columns(error="failed: " + reasons)


def _frames(model: BaseEstimator, given: PredictOptions) -> Iterator[pl.DataFrame]:
    for rows, failures in chunks_for(model, given.data, given.reading, keep=given.keep):
        readable = usable(model, rows, failures)
        predicted = prediction_frame(model, model_input(model, readable), len(readable), given.level)
        if given.threshold is not None:
            predicted = at_threshold(model, predicted, given.threshold)
        if given.reasons:
            if not (isinstance(model, AutoModel) and isinstance(readable.X, Table)):
                raise ValueError("--reasons needs an auto, knn or linear model of a table, fitted on one machine.")
            predicted = pl.DataFrame([*predicted, *reason_frame(model, readable.X, given.reasons)])
        if may_fail(model):
            predicted = _with_failed_rows(predicted, failures, len(rows))
        kept = rows.written.drop(LINE)
        clashes = {
            name: f"input_{name}" for name in kept.columns if name in predicted or (given.rank and name == "rank")
        }
        yield pl.DataFrame([*kept.rename(clashes), *predicted])


def _ranked(frames: Iterable[pl.DataFrame], column: str) -> Iterator[pl.DataFrame]:
    """With `rank`, which is 1 for a column's greatest value. The frames wait on disk until all have been seen."""
    with TemporaryDirectory() as folder:
        values = []
        for number, frame in enumerate(frames):
            frame.write_ipc(Path(folder, str(number)))
            values.append(frame[column])
        ranks = pl.concat(values).rank("ordinal", descending=True)
        for number, own in enumerate(values):
            yield pl.read_ipc(Path(folder, str(number)).read_bytes()).with_columns(rank=ranks[: len(own)])
            ranks = ranks[len(own) :]


def _ranking_column(model: BaseEstimator, given: PredictOptions) -> str:
    if given.threshold is not None:
        return positive_column(model, "--threshold")[0]
    return positive_column(model, "--rank")[0] if hasattr(model, "classes_") else "prediction"


def run(given: PredictOptions) -> None:
    """Write a prediction for each row."""
    check_paths([given.model, *given.data], [given.out])
    check_ending(given.out, "--out", TABLE_ENDINGS)
    if given.threshold is not None and not 0 <= given.threshold <= 1:
        raise ValueError(f"--threshold is a probability from 0 to 1, not {given.threshold:g}.")
    model = load(given.model)
    frames = _frames(model, given)
    write_table(_ranked(frames, _ranking_column(model, given)) if given.rank else frames, given.out)
