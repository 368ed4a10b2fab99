"""Any fitted model's predictions as a table, and their losses."""

from typing import Any

import numpy as np
import polars as pl

from nearfit.auto.estimators import AutoModel, AutoRegressor
from nearfit.auto.scores import row_losses
from nearfit.runtime.arrays import Array
from nearfit.tables.labels import match_classes


def _outputs(model: Any, X: Any) -> Array:
    """(n_rows, n_classes) probabilities, or (n_rows, 1) numbers."""
    classes = getattr(model, "classes_", None)
    if not X.shape[0]:
        return np.empty((0, 1 if classes is None else len(classes)))
    outputs = model.predict(X) if classes is None else model.predict_proba(X)
    if isinstance(outputs, list) or (classes is None and outputs.size != len(outputs)):
        raise ValueError("The command line handles models of one target. Use this one from Python.")
    return outputs.reshape(len(outputs), -1)  # type: ignore[no-any-return]


def prediction_frame(model: Any, X: Any, level: float) -> pl.DataFrame:
    """`prediction`, then `p_<class>` for each class, or `lower` and `upper`."""
    outputs = _outputs(model, X)
    if hasattr(model, "classes_"):
        labels = pl.Series("prediction", model.classes_.tolist(), strict=False)
        columns = {f"p_{label}": column for label, column in zip(model.classes_.tolist(), outputs.T, strict=True)}
        return pl.DataFrame({"prediction": labels[outputs.argmax(axis=1)], **columns})
    frame = pl.DataFrame({"prediction": outputs[:, 0]})
    if not isinstance(model, AutoRegressor):
        return frame
    reach = model.half_width(level)
    return frame.with_columns(lower=outputs[:, 0] - reach, upper=outputs[:, 0] + reach)


def losses_of(model: Any, X: Any, y: Any) -> list[dict[str, dict[str, Array]]]:
    if isinstance(model, AutoModel):
        return model._losses(X, y)
    return [plain_losses(model, _outputs(model, X), y)]


def plain_losses(model: Any, outputs: Array, y: Array) -> dict[str, dict[str, Array]]:
    """A plain estimator keeps no baseline, so it is taken from these rows, which flatters it slightly."""
    n_classes = len(getattr(model, "classes_", ()))
    y = match_classes(y, model.classes_) if n_classes else y
    guess = (np.bincount(y[y >= 0], minlength=n_classes) + 1e-9) / len(y) if n_classes else np.array([y.mean()])
    name = "linear" if hasattr(model, "coef_") else "knn"
    return {name: row_losses(outputs, y, n_classes), "baseline": row_losses(np.tile(guess, (len(y), 1)), y, n_classes)}
