"""Any fitted model's predictions as a table, and their losses."""

from typing import Any

import numpy as np
import polars as pl

from nearfit.auto.blend import BASELINE
from nearfit.auto.estimate import RowLosses
from nearfit.auto.model import AutoModel
from nearfit.auto.regressor import AutoRegressor
from nearfit.auto.target import Classes, Numbers, Target
from nearfit.runtime.arrays import Array, Floats, UserData
from nearfit.tables.labels import match_classes

_NAMES_BY_ATTRIBUTE = {"coef_": "linear", "dual_coef_": "kernel"}


def _outputs(model: Any, X: UserData, n_rows: int) -> Floats:
    """(n_rows, n_classes) probabilities, or (n_rows, 1) numbers."""
    classes = getattr(model, "classes_", None)
    if not n_rows:
        return np.empty((0, 1 if classes is None else len(classes)))
    outputs = model.predict(X) if classes is None else model.predict_proba(X)
    has_several_targets = isinstance(outputs, list) or (classes is None and outputs.size != n_rows)
    if has_several_targets:
        raise ValueError("The command line handles models of one target. Use this one from Python.")
    return np.reshape(outputs, (n_rows, -1))


def prediction_frame(model: Any, X: UserData, n_rows: int, level: float) -> pl.DataFrame:
    """`prediction`, then `p_<class>` for each class, or `lower` and `upper`."""
    if isinstance(model, AutoRegressor):
        bounded = model.predict_with_interval(X, level) if n_rows else np.empty((0, 3))
        return pl.DataFrame(bounded, ["prediction", "lower", "upper"], orient="row")
    outputs = _outputs(model, X, n_rows)
    if hasattr(model, "classes_"):
        labels = pl.Series("prediction", model.classes_.tolist(), strict=False)
        columns = {f"p_{label}": column for label, column in zip(model.classes_.tolist(), outputs.T, strict=True)}
        return pl.DataFrame({"prediction": labels[outputs.argmax(axis=1)], **columns})
    return pl.DataFrame({"prediction": outputs[:, 0]})


def losses_of(model: Any, X: UserData, y: Array) -> RowLosses:
    """Each row's losses under any model and under the baseline."""
    return model.losses(X, y) if isinstance(model, AutoModel) else plain_losses(model, _outputs(model, X, len(y)), y)


def plain_losses(model: Any, outputs: Floats, y: Array) -> RowLosses:
    """The same from a plain estimator's outputs. It keeps no baseline, so that is taken from these rows."""
    target: Target = Numbers()
    if hasattr(model, "classes_"):
        y = match_classes(y, model.classes_)
        target = Classes.of(model.classes_, y)
    guesses = np.tile(target.baseline(y), (len(y), 1))
    name = next((name for attribute, name in _NAMES_BY_ATTRIBUTE.items() if hasattr(model, attribute)), "knn")
    return {name: target.losses(outputs, y), BASELINE: target.losses(guesses, y)}
