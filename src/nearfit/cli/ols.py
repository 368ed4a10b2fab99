"""`nearfit fit --model ols`: a regression to write up."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nearfit.auto.holdout import Holdout
from nearfit.auto.least_squares import held_out_error, surveyed, unusable_columns
from nearfit.cli.console import say, worded
from nearfit.cli.evaluate import measure
from nearfit.cli.options import FitOptions, refuse_flags
from nearfit.estimators.linear import LinearRegression
from nearfit.estimators.targets import group_codes
from nearfit.reading.arrays import has_test_arrays, is_arrays
from nearfit.reading.contents import LINE
from nearfit.reading.datasets import Training, training_rows
from nearfit.reading.rows import Rows
from nearfit.regression.robust import CLASSICAL, CLUSTER
from nearfit.regression.terms import gap_counts
from nearfit.report import summary
from nearfit.runtime.text import abridged, counted
from nearfit.storage.archive import save
from nearfit.tables.columns import Column
from nearfit.tables.labels import CLASSIFICATION, REGRESSION
from nearfit.tables.names import find_name
from nearfit.tables.notes import Note, Setting
from nearfit.tables.numbers import GAP_LABELS, is_number
from nearfit.tables.options import NO_CODES
from nearfit.tables.origin import Origin
from nearfit.tables.table import Table, Text, gaps_in

_MOST_FINDINGS = 5
_MOST_COLUMNS_NAMED = 20


def _check_options(given: FitOptions) -> None:
    for_other_models = {
        "--task classification": given.task == CLASSIFICATION,
        "--members": given.members,
        "--positive": given.positive,
        "--class-weight": given.class_weight,
        "--rule": given.rule != "best",
        "--metric": given.metric,
        "--k": given.k,
        "--weights": given.weights,
        "--bandwidth": given.bandwidth,
        "--encoder": given.encoder,
        "--scheduler": given.scheduler,
    }
    refuse_flags(for_other_models, "--model ols")


def _with_usable_columns(rows: Rows, given: FitOptions) -> Rows:
    """Without identifiers and free text, and with the clusters if they were also named as a category."""
    table = rows.X
    assert isinstance(table, Table)
    is_named = partial(find_name, names=list(given.reading.categorical))
    dropped = {name: reason for name, reason in unusable_columns(table).items() if not is_named(name)}
    columns = {name: cells for name, cells in table.columns.items() if name not in dropped}
    if given.group and is_named(given.group):
        columns[given.group] = Text.from_polars(rows.written[given.group])
    if not columns:
        raise ValueError("No column is left to learn from: each one is empty, free text or an identifier.")
    notes = []
    if dropped:
        listed = abridged([f"{name} ({reason})" for name, reason in dropped.items()], _MOST_COLUMNS_NAMED)
        notes.append(Note(f"Dropped {listed}.", "To keep a column, name it with {}.", (Setting("categorical"),)))
    in_hours = [column.name for column in rows.columns if column.is_in_hours and column.name in columns]
    if in_hours:
        notes.append(Note(f"Read in hours: {abridged(in_hours)}."))
    return replace(rows, X=Table(table.n_rows, columns), notes=rows.notes + notes)


def _with_marks_as_gaps(rows: Rows, given: FitOptions) -> Rows:
    """With a gap for NA and the like, unless the user named their column as one of categories that are words."""
    table = rows.X
    assert isinstance(table, Table)
    columns = dict(table.columns)
    marked = []
    for name, cells in table.columns.items():
        if not (isinstance(cells, Text) and GAP_LABELS.intersection(cells.distinct)):
            continue
        levels = [None if own in GAP_LABELS else own for own in cells.distinct]
        are_codes = all(map(is_number, filter(None, levels)))
        if are_codes or not find_name(name, list(given.reading.categorical)):
            marked.append(f"{', '.join(map(repr, sorted(GAP_LABELS.intersection(cells.distinct))))} in {name}")
            columns[name] = Text.from_codes(cells.codes, levels)
    if not marked or NO_CODES in given.reading.missing:
        return rows
    remedy = "If it is a level, name the column with {}."
    note = Note(f"Read as missing: {abridged(marked)}.", remedy, (Setting("categorical"),))
    return replace(rows, X=Table(table.n_rows, columns), notes=[*rows.notes, note])


def _complete(rows: Rows) -> Rows:
    """Without the rows that have a gap."""
    table = rows.X
    assert isinstance(table, Table)
    has_gap = np.any([gaps_in(cells) for cells in table.columns.values()], axis=0)
    if not has_gap.any():
        return rows
    where = abridged(gap_counts(table), _MOST_COLUMNS_NAMED)
    if has_gap.all():
        raise ValueError(f"Every row has a gap, in {where}. Leave the emptiest columns out with --drop.")
    fact = f"Left out {counted(int(has_gap.sum()), 'row')} of {len(rows):,} for gaps in {where}."
    note = Note(fact, "To keep the rows, leave a column out with {}.", (Setting("drop"),))
    return replace(rows.take(~has_gap), notes=[*rows.notes, note])


def _read(given: FitOptions) -> tuple[Rows, str | None]:
    training = Training(
        target=given.target, task=REGRESSION, group=given.group, drop=given.drop, metric=None, weight=given.weight
    )
    rows, target = training_rows(given.data, given.reading, training)
    if rows.weights is not None and not rows.weights.all():
        if not rows.weights.any():
            raise ValueError(f"Every weight in {given.weight!r} is 0.")
        note = Note(f"Left out {counted(int((rows.weights == 0).sum()), 'row')} of weight 0.")
        rows = replace(rows.take(rows.weights != 0), notes=[*rows.notes, note])
    if isinstance(rows.X, Table):
        rows = _complete(_with_marks_as_gaps(_with_usable_columns(rows, given), given))
    return rows, target


def _origin(given: FitOptions, rows: Rows, target: str | None, model: LinearRegression) -> Origin:
    """It has no lines, since the file holds nothing for each row."""
    as_read = {column.name: column for column in rows.columns}
    columns = [Column(own.name, "text") if own.kind == "text" else as_read[own.name] for own in model.columns_]
    notes = list(map(worded, rows.notes))
    return Origin(Path(given.data).name, target, columns, list(given.reading.missing), notes, lines=None)


def run(given: FitOptions) -> None:
    """Fit least squares, write what was asked for, and print the summary and the held-out error."""
    _check_options(given)
    rows, target = _read(given)
    say(*rows.notes)
    y = np.asarray(rows.y, np.float64)
    clusters = None if rows.groups is None else group_codes(rows.groups, len(y))
    holdout = Holdout(len(y), given.seed, groups=clusters).following(given.cv, y)
    found = surveyed(rows.X, y, holdout, given.time_column)
    findings = found.findings[:_MOST_FINDINGS]

    cov_type = (given.robust or CLASSICAL) if clusters is None else CLUSTER
    model = LinearRegression(cov_type=cov_type).fit(found.X, y, rows.weights, clusters)
    model.origin_ = _origin(given, rows, target, model)
    say(*(f"Check: {finding}" for finding in findings))
    estimate = held_out_error(found, y, rows.weights)
    if given.out:
        save(model, given.out)
        say(f"Saved the model to {given.out}.")
    if given.report:
        from nearfit.report.regression import save_regression_page

        lines = None if is_arrays(given.data) else rows.written[LINE].to_numpy()
        save_regression_page(given.report, model, (found.X, y, rows.weights), lines, estimate, findings)
        say(f"Wrote the report to {given.report}.")

    test = given.test or (given.data if has_test_arrays(given.data) else None)
    if test:
        estimate = measure(model, [test], given.reading, given.test_target)
    if given.as_json:
        facts = {"n_rows": len(y), "findings": findings, "regression": summary.regression_as_json(model)}
        print(json.dumps(facts if estimate is None else summary.as_json(estimate) | facts))
    else:
        print(model.summary(), "On rows that the model was not fitted on:", sep="\n\n")
        print("There are too few to hold any out." if estimate is None else estimate)
