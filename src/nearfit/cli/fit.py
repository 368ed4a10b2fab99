"""`nearfit fit`."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from nearfit.auto.estimators import AutoClassifier, AutoModel, AutoRegressor
from nearfit.cli.arguments import MODEL_ENDINGS, PAGE_ENDINGS, check_ending, check_paths, read_options
from nearfit.cli.console import say
from nearfit.cli.use import measure
from nearfit.encoding.images import ImageEncoder
from nearfit.inputs.arrays import has_test_arrays, is_arrays
from nearfit.inputs.datasets import Origin, training_rows
from nearfit.inputs.folders import is_images, unreadable_images
from nearfit.inputs.frames import image_columns
from nearfit.inputs.tables.options import LINE
from nearfit.report import summary
from nearfit.report.findings import findings
from nearfit.runtime.text import text_table
from nearfit.storage.archive import save


def _cv(text: str | None) -> int | str | None:
    if text is not None and text.lower() != "loo" and not (text.isdecimal() and int(text) > 1):
        raise ValueError(f"--cv must be 'loo' or a number of folds from 2 up, not {text!r}.")
    return text and (int(text) if text.isdecimal() else "loo")


def _unfitted(given: Any, task: str | None) -> AutoModel:
    if given.window and given.metric != "dtw":
        raise ValueError("--window applies only with --metric dtw.")
    return (AutoRegressor if task == "regression" else AutoClassifier)(
        model=given.model.value,
        cv=_cv(given.cv),
        rule=given.rule.name,
        metric=given.metric,
        metric_params={"window": given.window} if given.window else None,
        n_neighbors=given.k or None,
        weights=given.weights or None,
        bandwidth=given.bandwidth,
        encoder=given.encoder,
        random_state=given.seed,
    )


def _fit_here(given: Any) -> AutoModel:
    options, task = read_options(given), given.task and given.task.value
    rows, target = training_rows(
        given.data,
        options,
        target=given.target,
        task=task,
        group=given.group,
        drop=given.drop or (),
        metric=given.metric,
    )
    say(*rows.notes)
    readable, skipped = rows.without(
        unreadable_images(rows, {name: ImageEncoder(given.encoder) for name in image_columns(rows.X)})
    )
    say(*skipped)
    # Marked as text for good, or a column of digits that --categorical named would be read as numbers again.
    X = readable.X.cast({pl.String: pl.Categorical}) if isinstance(readable.X, pl.DataFrame) else readable.X
    model = _unfitted(given, rows.task).fit(X, readable.y, readable.groups)
    needed = {column.name for column in model._intake.columns}
    columns = [column for column in rows.columns if column.name in needed or model._intake.holds_objects]
    lines = None if is_arrays(given.data) or is_images(given.data) else readable.written[LINE].to_numpy()
    model.origin_ = Origin(Path(given.data).name, target, columns, list(options.missing), rows.notes + skipped, lines)
    say(*summary.reading_notes(model), *(f"Check: {finding}" for finding in findings(model)[:5]))
    return model


def fit(given: Any) -> None:
    label_files = [name for name in (given.target, given.test_target) if is_arrays(name or "")]
    check_paths([given.data, given.test, *label_files], [given.out, given.report])
    check_ending(given.out, "--out", MODEL_ENDINGS)
    check_ending(given.report, "--report", PAGE_ENDINGS)
    if given.test_target and not given.test:
        raise ValueError("--test-target applies only with --test.")
    if given.test and given.test.lower().endswith(".npy") and not given.test_target:
        raise ValueError(f"{given.test} holds no labels. Name them with --test-target labels.npy.")
    _unfitted(given, None)._validate_params()
    if given.scheduler:
        from nearfit.cli.cluster import fit_on_cluster

        return fit_on_cluster(given)
    if given.test and given.test != "-":
        Path(given.test).stat()
    model = _fit_here(given)
    if given.out:
        save(model, given.out)
        say(f"Saved the model to {given.out}. It holds the training rows, so sharing it shares them.")
    if given.report:
        from nearfit.report.page import Report

        Report(model).save(given.report)
        say(f"Wrote the report to {given.report}. It shows some training rows.")
    test = given.test or (given.data if has_test_arrays(given.data) else None)
    estimate = measure(model, [test], read_options(given), given.test_target) if test else model.estimate_
    if given.as_json:
        facts = {
            "n_rows": model.n_samples_fit_,
            "k": model.n_neighbors_,
            "alpha": model.alpha_,
            "columns": model.treatments_,
        }
        slopes = {"coefficients": model._ensemble.slopes} if given.model == "linear" else {}
        return print(json.dumps(summary.as_json(estimate) | facts | slopes))
    print(text_table(summary.choices(model)), estimate, sep="\n\n")
    if given.model == "linear" and (coefficients := summary.coefficient_rows(model, 60)):
        print("\n" + text_table(coefficients))
