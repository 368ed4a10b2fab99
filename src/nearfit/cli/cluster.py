"""`nearfit fit --scheduler`: one plain model, on Parquet that stays on a Dask cluster."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from nearfit.auto.scores import Estimate
from nearfit.cli.console import say
from nearfit.estimators.linear_cv import RidgeClassifierCV, RidgeCV
from nearfit.estimators.neighbors_cv import KNeighborsClassifierCV, KNeighborsRegressorCV
from nearfit.estimators.targets import encode_labels
from nearfit.inputs.datasets import Origin
from nearfit.inputs.tables.columns import Column, abridged
from nearfit.inputs.tables.formats import is_parquet
from nearfit.inputs.tables.labels import whole_number_task
from nearfit.inputs.tables.options import require_name
from nearfit.report import summary
from nearfit.report.predictions import plain_losses
from nearfit.runtime.extras import require
from nearfit.runtime.shards import Shards
from nearfit.runtime.text import text_table
from nearfit.selection.folds import make_folds
from nearfit.storage.archive import save

_SECONDS_TO_CONNECT = 5
_HELD_OUT_ROWS = 20_000
_LOCAL_ONLY = ("report", "test", "encoder", "window", "categorical", "missing", "cv")


def _unfitted(given: Any, task: str, cv: Any) -> Any:
    if given.model == "linear":
        return (RidgeCV if task == "regression" else RidgeClassifierCV)(cv=cv, rule=given.rule.name)
    options = {"weights": given.weights or None, "bandwidth": given.bandwidth, "metric": given.metric or "euclidean"}
    kind = KNeighborsRegressorCV if task == "regression" else KNeighborsClassifierCV
    return kind(given.k or None, cv=cv, rule=given.rule.name, **options)


def _read(given: Any) -> tuple[Shards, list[str], Any, Any]:
    table = require("dask.dataframe", "dask", "--scheduler").read_parquet(given.data)
    names = list(table.columns)
    target, group = require_name(given.target, names), given.group and require_name(given.group, names)
    left_out = {target, group, *(require_name(name, names) for name in given.drop or ())}
    features = [name for name in names if name not in left_out]
    if wordy := [repr(name) for name in features if table[name].dtype.kind not in "biuf"]:
        raise ValueError(f"On a cluster every feature must be a number, but {abridged(wordy)} is not. Use --drop.")
    table = table.dropna(subset=[target])
    groups = table[group].compute().to_numpy() if group else None
    return Shards.of(table[features]), features, table[target].compute().to_numpy(), groups


def fit_on_cluster(given: Any) -> None:
    if given.model == "auto" or not given.target:
        raise ValueError("With --scheduler, give --target, and --model knn or --model linear.")
    if unusable := [f"--{name}" for name in _LOCAL_ONLY if getattr(given, name)]:
        raise ValueError(f"{unusable[0]} does not work with --scheduler.")
    if Path(given.data).exists() and not is_parquet(given.data):
        raise ValueError("--scheduler reads a Parquet file, or a folder of them.")
    distributed = require("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(given.scheduler, timeout=_SECONDS_TO_CONNECT)
    except OSError:
        raise ValueError(f"No Dask scheduler answers at {given.scheduler}. Start one with `dask scheduler`.") from None
    with client:
        if not client.nthreads():
            raise ValueError(f"The scheduler has no workers. Start some with `dask worker {given.scheduler}`.")
        X, features, y, groups = _read(given)
        whole = y.dtype.kind in "iuf" and bool((y == y.round()).all())
        task, reason = (
            whole_number_task(y) if whole else ("regression" if y.dtype.kind == "f" else "classification", "")
        )
        task = given.task.value if given.task else task
        say(
            f"Read {len(y):,} rows of {len(features):,} numbers on the cluster.", *[reason] * (whole and not given.task)
        )
        # One part scores, one chooses, and the final model is tuned again with the first part back among its rows.
        classes = encode_labels(y)[1] if task == "classification" else None
        folds = make_folds(
            max(5, min(50, len(y) // _HELD_OUT_ROWS)), len(y), classes=classes, groups=groups, seed=given.seed
        )
        assert folds is not None
        (train, test), choosing = folds[0], np.isin(folds[0][0], folds[1][1])
        trial = _unfitted(given, task, [(~choosing, choosing)]).fit(X[train], y[train])
        outputs = trial.predict(X[test])[:, None] if classes is None else trial.predict_proba(X[test])
        estimate = Estimate.of(
            [plain_losses(trial, outputs, y[test])],
            None if groups is None else groups[test],
            "held out from every choice",
        )
        model = _unfitted(given, task, folds[1:2]).fit(X, y)
        model.cv, model.feature_names_in_ = None, np.array(features, object)
        model.origin_ = Origin(
            Path(given.data).name, given.target, [Column(name, "number") for name in features], [], [], None
        )
        if given.out:
            save(model, given.out)
            say(f"Saved the model to {given.out}." + " It holds the training rows." * (given.model == "knn"))
    choice = {model.selection_.parameter: model.selection_.pick(model.rule)}
    print(
        json.dumps(summary.as_json(estimate) | choice)
        if given.as_json
        else f"{text_table([['task', task], *choice.items()])}\n\n{estimate}"
    )
