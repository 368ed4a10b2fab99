"""`nearfit evaluate`."""

import json
from collections import Counter
from collections.abc import Sequence

from sklearn.base import BaseEstimator

from nearfit.auto.estimate import GIVEN, Estimate, joined
from nearfit.cli.console import say
from nearfit.cli.options import EvaluateOptions
from nearfit.cli.queries import chunks_for, model_input, usable
from nearfit.reading.options import ReadOptions
from nearfit.report import summary
from nearfit.report.predictions import losses_of, positive_column, target_of
from nearfit.runtime.text import abridged
from nearfit.storage.archive import load
from nearfit.tables.labels import UNKNOWN_CLASS, match_classes


def measure(
    model: BaseEstimator, paths: Sequence[str], options: ReadOptions, target: str | None, threshold: float | None = None
) -> Estimate:
    """A model's losses on the labelled rows of these files."""
    losses = []
    unknown_labels = Counter[object]()
    for rows, failures in chunks_for(model, paths, options, task=summary.task_of(model), target=target):
        readable = usable(model, rows, failures)
        if readable.y is None or not len(readable):
            continue
        losses.append(losses_of(model, model_input(model, readable), readable.y))
        if hasattr(model, "classes_"):
            is_unknown = match_classes(readable.y, model.classes_) == UNKNOWN_CLASS
            unknown_labels.update(readable.y[is_unknown].tolist())
    if unknown_labels:
        listed = abridged([f"{label!r} ({count:,})" for label, count in unknown_labels.most_common()])
        say(f"Counted as wrong, since the model has no such class: {listed}.")
    if not losses:
        raise ValueError("There are no labelled rows to measure the model on.")
    return Estimate.of(target_of(model), joined(losses), GIVEN, threshold=threshold)


def run(given: EvaluateOptions) -> None:
    """Print a saved model's losses."""
    model = load(given.model)
    if given.threshold is not None:
        positive_column(model, "--threshold")
    estimate = measure(model, given.data, given.reading, given.target, given.threshold)
    print(json.dumps(summary.as_json(estimate)) if given.as_json else estimate)
