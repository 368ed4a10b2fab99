"""`nearfit fit --scheduler`: one plain model, on Parquet that stays on a Dask cluster."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from nearfit.auto.estimate import Estimate
from nearfit.cli.console import say
from nearfit.cli.options import FitOptions, refuse_flags
from nearfit.estimators.linear_cv import RidgeClassifierCV, RidgeCV
from nearfit.estimators.neighbors_cv import KNeighborsClassifierCV, KNeighborsRegressorCV
from nearfit.estimators.targets import encode_labels
from nearfit.reading.formats.parquet import is_parquet
from nearfit.report import summary
from nearfit.report.predictions import plain_losses, target_of
from nearfit.runtime.arrays import Array
from nearfit.runtime.extras import require
from nearfit.runtime.shards import Shards
from nearfit.runtime.text import abridged, text_table
from nearfit.selection.folds import make_folds
from nearfit.storage.archive import save
from nearfit.tables.columns import Column
from nearfit.tables.labels import REGRESSION, infer_task, task_notes
from nearfit.tables.names import require_name
from nearfit.tables.origin import Origin

_SECONDS_TO_CONNECT = 5
# The rows are cut into parts of about this size, within the bounds below.
_HELD_OUT_ROWS = 20_000
_FEWEST_PARTS = 5
_MOST_PARTS = 50


class _Data(NamedTuple):
    """The rows on the cluster, with their targets and groups, each of shape (n_rows,), on this machine."""

    X: Shards
    feature_names: list[str]
    y: Array
    groups: Array | None


def _check_options(given: FitOptions) -> None:
    if given.model == "auto" or not given.target:
        raise ValueError("With --scheduler, give --target, and --model knn or --model linear.")
    local_only = {
        "--report": given.report,
        "--test": given.test,
        "--encoder": given.encoder,
        "--window": given.window,
        "--categorical": given.reading.categorical,
        "--missing": given.reading.missing,
        "--cv": given.cv,
        "--time": given.time,
        "--weight": given.weight,
        "--class-weight": given.class_weight,
        "--positive": given.positive,
    }
    refuse_flags(local_only, "--scheduler")
    if Path(given.data).exists() and not is_parquet(given.data):
        raise ValueError("--scheduler reads a Parquet file, or a folder of them.")


@contextmanager
def _connected(address: str | None) -> Iterator[None]:
    distributed = require("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT)
    except OSError:
        raise ValueError(f"No Dask scheduler answers at {address}. Start one with `dask scheduler`.") from None
    with client:
        if not client.nthreads():
            raise ValueError(f"The scheduler has no workers. Start some with `dask worker {address}`.")
        yield


def _read(given: FitOptions) -> _Data:
    table = require("dask.dataframe", "dask", "--scheduler").read_parquet(given.data)
    names = list(table.columns)
    target = require_name(str(given.target), names)
    group = require_name(given.group, names) if given.group else None
    not_features = {target, group, *(require_name(name, names) for name in given.drop)}
    features = [name for name in names if name not in not_features]
    not_numbers = [repr(name) for name in features if table[name].dtype.kind not in "biuf"]
    if not_numbers:
        raise ValueError(
            f"On a cluster every feature must be a number, but {abridged(not_numbers)} is not. Use --drop."
        )
    table = table.dropna(subset=[target])
    groups = table[group].compute().to_numpy() if group else None
    return _Data(Shards.of(table[features]), features, table[target].compute().to_numpy(), groups)


def _unfitted(given: FitOptions, task: str, cv: Sequence[tuple[Array, Array]]) -> BaseEstimator:
    if given.model == "linear":
        ridge_type = RidgeCV if task == REGRESSION else RidgeClassifierCV
        return ridge_type(cv=cv, rule=given.rule)
    vote_type = KNeighborsRegressorCV if task == REGRESSION else KNeighborsClassifierCV
    return vote_type(
        given.k or None,
        cv=cv,
        rule=given.rule,
        weights=given.weights or None,
        bandwidth=given.bandwidth,
        metric=given.metric or "euclidean",
    )


def _fit_and_estimate(given: FitOptions, data: _Data, task: str) -> tuple[BaseEstimator, Estimate]:
    """One part of the rows scores and one chooses. The final model is tuned again, with the first part back."""
    X, _, y, groups = data
    classes = None if task == REGRESSION else encode_labels(y)[1]
    n_parts = max(_FEWEST_PARTS, min(_MOST_PARTS, len(y) // _HELD_OUT_ROWS))
    folds = make_folds(n_parts, len(y), classes=classes, groups=groups, seed=given.seed)
    assert folds is not None
    train, scoring = folds[0]
    _, choosing = folds[1]

    is_choosing = np.isin(train, choosing)
    trial = _unfitted(given, task, [(~is_choosing, is_choosing)]).fit(X[train], y[train])
    outputs = trial.predict(X[scoring])[:, None] if task == REGRESSION else trial.predict_proba(X[scoring])
    losses = plain_losses(trial, outputs, y[scoring])
    units = None if groups is None else groups[scoring]
    estimate = Estimate.of(target_of(trial), losses, "held out from every choice", groups=units)

    model = _unfitted(given, task, [folds[1]]).fit(X, y)
    model.cv = None  # The row numbers would only swell the file.
    return model, estimate


def fit_on_cluster(given: FitOptions) -> None:
    """Fit, save and print, as `nearfit fit` does on one machine."""
    _check_options(given)
    with _connected(given.scheduler):
        data = _read(given)
        say(f"Read {len(data.y):,} rows of {len(data.feature_names):,} numbers on the cluster.")
        task = given.task or infer_task(data.y)
        if not given.task:
            say(*task_notes(data.y, task))
        model, estimate = _fit_and_estimate(given, data, task)
        model.feature_names_in_ = np.array(data.feature_names, object)
        columns = [Column(name, "number") for name in data.feature_names]
        model.origin_ = Origin(Path(given.data).name, given.target, columns, missing=[], notes=[], lines=None)
        if given.out:
            save(model, given.out)
            warning = " It holds the training rows." if given.model == "knn" else ""
            say(f"Saved the model to {given.out}.{warning}")
    choice = {model.selection_.parameter: model.selection_.pick(model.rule)}
    if given.as_json:
        print(json.dumps(summary.as_json(estimate) | choice))
    else:
        print(text_table([["task", task], *choice.items()]), estimate, sep="\n\n")
