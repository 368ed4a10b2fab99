"""Fit an ensemble on all the rows, and measure the same procedure on rows that it never saw."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from nearfit.auto.ensemble import Ensemble
from nearfit.auto.scores import Estimate, row_losses
from nearfit.auto.source import WHOLE, Intake
from nearfit.auto.task import Task
from nearfit.runtime import progress
from nearfit.runtime.arrays import Array
from nearfit.runtime.threads import thread_map
from nearfit.selection.folds import Fold, make_folds, sample_rows

# Up to this many rows the whole procedure is repeated in each fold. Above it, one part is held out.
_NESTED_ROWS = 2500
_FEWEST_FOR_TEN_FOLDS = 500
_MOST_HELD_OUT = 20_000
# Across folds, two neighbours each predict the other and so err together. The variance grows by a factor between
# 1, for a stable model, and 2, if all rows pair off.
_NESTED_WIDENING = 1.5**0.5
# Choosing copies its rows, so it takes only this much of a mapped file.
_MAPPED_BYTES = 1 << 30


@dataclass(frozen=True)
class Record:
    """The final predictions for held-out rows: class codes with their probabilities, or numbers."""

    rows: Array
    predictions: Array
    confidences: Array
    losses: Array  # log loss, or absolute error


def _outer_folds(task: Task) -> tuple[list[Fold], str]:
    cv, n_rows = task.settings.cv, len(task.y)
    grouped = "" if task.groups is None else ", keeping groups together"
    if not (cv is None or isinstance(cv, (str, Integral))):
        folds = make_folds(cv, n_rows, groups=task.groups, y=task.y)
        if folds is not None:
            return folds, f"the {len(folds)} given splits"
    # Errors in numbers still fall quickly with more rows, so a model of four fifths would look clearly worse.
    usual = 10 if not task.n_classes and _FEWEST_FOR_TEN_FOLDS <= n_rows <= _NESTED_ROWS else 5
    n_folds = int(cv) if isinstance(cv, Integral) else usual
    folds = task.split(max(n_folds, n_rows // _MOST_HELD_OUT))
    if folds is None:
        raise ValueError("All rows are in one group, so none can be held out.")
    if n_rows <= _NESTED_ROWS or (task.groups is not None and len(np.unique(task.groups)) < 100):
        return folds, f"{len(folds)} nested folds{grouped}"
    train, test = folds[0]
    if isinstance(block := task.source.blocks.get(WHOLE), np.memmap) and block.nbytes > _MAPPED_BYTES:
        train = train[sample_rows(len(train), _MAPPED_BYTES // block.strides[0])]
        return [(train, test)], f"held out from a model of {len(train):,} rows{grouped}"
    return [(train, test)], f"held out from every choice{grouped}"


def fit_and_estimate(intake: Intake, task: Task) -> tuple[Ensemble, Estimate, Record]:
    folds, method = _outer_folds(task)
    nested = len(folds) > 1
    with progress.task("Fitting", len(folds) + 1) as advance:

        def run(fold: Fold | None) -> tuple[Ensemble | None, dict[str, dict[str, Array]], Record | None]:
            ensemble = Ensemble.tuned(intake, task if fold is None else task.take(fold[0]))
            if fold is None:
                return ensemble, {}, None
            predictions, y = ensemble.predictions(task.source.take(fold[1])), task.y[fold[1]]
            losses = {name: row_losses(own, y, task.n_classes) for name, own in predictions.items()}
            final = ensemble.final_name
            answers = predictions[final].argmax(axis=1) if task.n_classes else predictions[final][:, 0]
            record = Record(
                fold[1], answers, predictions[final].max(axis=1), losses[final]["log_loss" if task.n_classes else "mae"]
            )
            advance(1)
            return None if nested else ensemble, losses, record

        jobs = [None, *folds] if nested else folds
        # Small fits gain more from running side by side than from threads inside each.
        results = thread_map(run, jobs) if len(task.y) <= _NESTED_ROWS else list(map(run, jobs))
        first = results[0][0]
        assert first is not None
        ensemble = first if nested else first.refitted(intake, task)
    records = [vars(record) for *_, record in results if record]
    record = Record(**{name: np.concatenate([own[name] for own in records]) for name in records[0]})
    parts = [losses for _, losses, _ in results if losses]
    # A fold whose columns are all constant can lack a member.
    parts = [{name: part[name] for name in parts[0] if all(name in other for other in parts)} for part in parts]
    groups = None if task.groups is None else task.groups[record.rows]
    return ensemble, Estimate.of(parts, groups, method, _NESTED_WIDENING if nested else 1.0), record
