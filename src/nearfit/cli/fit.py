"""`nearfit fit`."""

import json
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from nearfit.auto.classifier import AutoClassifier
from nearfit.auto.estimate import Estimate
from nearfit.auto.findings import FindingWarning
from nearfit.auto.model import AutoModel
from nearfit.auto.regressor import AutoRegressor
from nearfit.cli import ols
from nearfit.cli.console import say, worded
from nearfit.cli.evaluate import measure
from nearfit.cli.failures import UNREADABLE_IMAGE, unreadable_images, without_failures
from nearfit.cli.options import FitOptions
from nearfit.cli.paths import MODEL_ENDINGS, PAGE_ENDINGS, check_ending, check_paths
from nearfit.encoding.images import ImageEncoder
from nearfit.encoding.roles import holds_images, with_codes_as_text
from nearfit.linear.limits import require_factorable
from nearfit.reading.arrays import ArrayFile, has_test_arrays, is_arrays
from nearfit.reading.contents import LINE
from nearfit.reading.datasets import Training, object_metric, training_rows
from nearfit.reading.folders import is_images
from nearfit.reading.rows import Rows
from nearfit.reading.source import STANDARD_STREAM
from nearfit.report import summary
from nearfit.runtime.text import abridged, cell_text, text_table
from nearfit.search.metrics import Metric
from nearfit.storage.archive import save
from nearfit.tables.labels import REGRESSION
from nearfit.tables.origin import Origin
from nearfit.tables.table import Table

_MOST_FINDINGS = 5
_MOST_COEFFICIENTS = 60
_LEAST_SHARE = 0.01


def _class_weight(flags: Sequence[str]) -> str | dict[str, float] | None:
    if [flag.lower() for flag in flags] == ["balanced"]:
        return "balanced"
    weights = {}
    for flag in flags:
        label, _, number = flag.rpartition("=")
        if not (label and number.strip().replace(".", "", 1).isdecimal()):
            raise ValueError(f"--class-weight takes 'balanced', or LABEL=X for an X of 0 or more, not {flag!r}.")
        weights[label] = float(number)
    return weights or None


def _unfitted(given: FitOptions, task: str | None) -> AutoModel:
    if task == REGRESSION and (given.positive or given.class_weight):
        raise ValueError("--positive and --class-weight need classes, but the target is numbers. See --task.")
    classifier = partial(AutoClassifier, positive=given.positive, class_weight=_class_weight(given.class_weight))
    model_type: Callable[..., AutoModel] = AutoRegressor if task == REGRESSION else classifier
    return model_type(
        model=given.model,
        members=given.members or None,
        cv=given.cv,
        time=given.time_column,
        rule=given.rule,
        metric=given.metric,
        metric_params={"window": given.window} if given.window else None,
        n_neighbors=given.k or None,
        weights=given.weights or None,
        bandwidth=given.bandwidth,
        encoder=given.encoder,
        random_state=given.seed,
    )


def _check_options(given: FitOptions) -> None:
    label_files = [name for name in (given.target, given.test_target) if name and is_arrays(name)]
    check_paths([given.data, given.test, *label_files], [given.out, given.report])
    check_ending(given.out, "--out", MODEL_ENDINGS)
    check_ending(given.report, "--report", PAGE_ENDINGS)
    if given.test_target and not given.test:
        raise ValueError("--test-target applies only with --test.")
    if given.test and given.test.lower().endswith(".npy") and not given.test_target:
        raise ValueError(f"{given.test} holds no labels. Name them with --test-target labels.npy.")
    takes_a_window = given.metric is not None and "window" in Metric.parse(given.metric).definition.parameters
    if given.window and not takes_a_window:
        raise ValueError("--window applies only with --metric dtw.")
    if given.robust and given.model != "ols":
        raise ValueError("--robust applies only with --model ols.")


def _check_files(given: FitOptions) -> None:
    """Refuse now what would otherwise fail only after the data was read or the model fitted."""
    if given.test and given.test != STANDARD_STREAM:
        Path(given.test).stat()
    fits_linear_model = given.model != "knn" and not object_metric(given.metric)
    if fits_linear_model and is_arrays(given.data):
        require_factorable(*ArrayFile(given.data).features_shape("train"))


def _image_encoders(rows: Rows, encoder: str | None) -> dict[str, ImageEncoder]:
    columns = rows.X.columns if isinstance(rows.X, Table) else {}
    return {name: ImageEncoder(encoder) for name, cells in columns.items() if holds_images(cells)}


def fit_here(given: FitOptions) -> AutoModel:
    """Read the rows and fit a model on this machine, saying what was noticed."""
    training = Training(
        target=given.target,
        task=given.task,
        group=given.group,
        drop=given.drop,
        metric=given.metric,
        weight=given.weight,
    )
    rows, target = training_rows(given.data, given.reading, training)
    say(*rows.notes)
    failures = unreadable_images(rows, _image_encoders(rows, given.encoder))
    rows, skipped = without_failures(rows, failures, UNREADABLE_IMAGE)
    say(*skipped)
    warnings.simplefilter("ignore", FindingWarning)  # They are said below, after the notes on reading.
    model = _unfitted(given, rows.task).fit(rows.X, rows.y, rows.groups, rows.weights)

    needed = {column.name for column in model.columns_}
    columns = [column for column in rows.columns if column.name in needed or object_metric(given.metric)]
    columns = with_codes_as_text(columns, model.roles_)
    has_lines = not (is_arrays(given.data) or is_images(given.data))
    model.origin_ = Origin(
        name=Path(given.data).name,
        target=target,
        columns=columns,
        missing=list(given.reading.missing),
        notes=[*map(worded, rows.notes), *skipped],
        lines=rows.written[LINE].to_numpy() if has_lines else None,
    )
    say(*summary.reading_notes(model))
    say(*(f"Check: {finding}" for finding in model.findings_[:_MOST_FINDINGS]))
    return model


def _print_json(model: AutoModel, estimate: Estimate, given: FitOptions) -> None:
    facts = summary.as_json(estimate) | {
        "n_rows": model.n_samples_fit_,
        "k": model.n_neighbors_,
        "alpha": model.alpha_,
        "columns": model.treatments_,
        "findings": model.findings_,
        "importances": model.importances_,
    }
    if given.model == "linear":
        facts["coefficients"] = model.coefficients_
    print(json.dumps(facts))


def _print_text(model: AutoModel, estimate: Estimate, given: FitOptions) -> None:
    print(text_table(summary.choices(model)), estimate, sep="\n\n")
    leading = [
        f"{cell_text(name)} ({share:.0%})"
        for name, share in summary.importance_shares(model).items()
        if share >= _LEAST_SHARE
    ]
    if leading:
        print(f"\nThe columns that matter most: {abridged(leading)}.")
    coefficients = summary.coefficient_rows(model, _MOST_COEFFICIENTS) if given.model == "linear" else []
    if coefficients:
        print("\n" + text_table(coefficients))


def run(given: FitOptions) -> None:
    """Fit a model, write what was asked for, and print its estimated error."""
    _check_options(given)
    if given.model == "ols":
        _check_files(given)
        ols.run(given)
        return
    _unfitted(given, None).check_parameters()
    if given.scheduler:
        from nearfit.cli.cluster import fit_on_cluster

        fit_on_cluster(given)
        return
    _check_files(given)
    model = fit_here(given)
    if given.out:
        save(model, given.out)
        say(f"Saved the model to {given.out}. It holds the training rows, so sharing it shares them.")
    if given.report:
        from nearfit.report.page import Report

        Report(model).save(given.report)
        say(f"Wrote the report to {given.report}. It shows some training rows.")

    test = given.test or (given.data if has_test_arrays(given.data) else None)
    estimate = measure(model, [test], given.reading, given.test_target) if test else model.estimate_
    if given.as_json:
        _print_json(model, estimate, given)
    else:
        _print_text(model, estimate, given)
