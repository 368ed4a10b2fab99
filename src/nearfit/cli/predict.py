"""`nearfit predict`."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator

from nearfit.cli.console import say
from nearfit.cli.images import without_failures
from nearfit.cli.options import PredictOptions
from nearfit.cli.paths import check_ending, check_paths
from nearfit.cli.queries import chunks_for, image_encoders, model_input
from nearfit.reading.contents import LINE
from nearfit.reading.write import TABLE_ENDINGS, write_table
from nearfit.report.predictions import prediction_frame
from nearfit.storage.archive import load


def _with_failed_rows(predicted: pl.DataFrame, failures: dict[int, str], n_rows: int) -> pl.DataFrame:
    """With an empty prediction in the place of each unreadable image, and a column that says why."""
    reasons = pl.Series("error", [failures.get(row) for row in range(n_rows)], pl.String)
    was_predicted = reasons.is_null()
    places = pl.Series(np.cumsum(was_predicted.to_numpy()) - 1).set(~was_predicted, None)
    return predicted.select(pl.all().gather(places)).with_columns(error="failed: " + reasons)


def _frames(model: BaseEstimator, given: PredictOptions) -> Iterator[pl.DataFrame]:
    for rows, failures in chunks_for(model, given.data, given.reading, keep=given.keep):
        readable, skipped = without_failures(rows, failures)
        say(*skipped)
        predicted = prediction_frame(model, model_input(model, readable), len(readable), given.level)
        if image_encoders(model):
            predicted = _with_failed_rows(predicted, failures, len(rows))
        kept = rows.written.drop(LINE)
        clashes = {name: f"input_{name}" for name in kept.columns if name in predicted}
        yield pl.DataFrame([*kept.rename(clashes), *predicted])


def run(given: PredictOptions) -> None:
    """Write a prediction for each row."""
    check_paths([given.model, *given.data], [given.out])
    check_ending(given.out, "--out", TABLE_ENDINGS)
    write_table(_frames(load(given.model), given), given.out)
