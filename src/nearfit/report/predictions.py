"""Any fitted model's predictions as a table, and their losses."""

from itertools import starmap
from typing import Any

import numpy as np
import polars as pl

from nearfit.auto.blend import BASELINE
from nearfit.auto.estimate import USUAL_LEVEL, RowLosses, interval_losses, row_losses
from nearfit.auto.explain import cause_text, change_text
from nearfit.auto.model import AutoModel
from nearfit.auto.regressor import AutoRegressor
from nearfit.auto.target import Classes, Numbers, Target
from nearfit.estimators.linear import LinearRegression
from nearfit.runtime.arrays import Array, Floats, UserData
from nearfit.tables.labels import match_classes
from nearfit.tables.table import Table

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


def regresses_on_a_table(model: object) -> bool:
    """Whether a model is least squares that reads a table's categories and dates itself."""
    return isinstance(model, LinearRegression) and bool(model.columns_)


def _gives_intervals(model: object) -> bool:
    """A plain matrix's least squares from Python gives the command line just its predictions."""
    return regresses_on_a_table(model) or (isinstance(model, LinearRegression) and hasattr(model, "origin_"))


def _regression_frame(model: LinearRegression, X: UserData, n_rows: int, level: float) -> pl.DataFrame:
    bounded = np.full((n_rows, 3), np.nan)
    bounded[:, :1] = _outputs(model, X, n_rows)
    if n_rows and np.isfinite(model.residual_sd_):
        bounded[:, 1:] = model.predict_interval(X, level, sample_weight=model.typical_weight_)
    return pl.DataFrame(bounded, ["prediction", "lower", "upper"], orient="row").fill_nan(None)


def prediction_frame(model: Any, X: UserData, n_rows: int, level: float) -> pl.DataFrame:
    """`prediction`, then `p_<class>` for each class, or `lower` and `upper`."""
    if isinstance(model, AutoRegressor):
        bounded = model.predict_with_interval(X, level) if n_rows else np.empty((0, 3))
        return pl.DataFrame(bounded, ["prediction", "lower", "upper"], orient="row")
    if _gives_intervals(model):
        return _regression_frame(model, X, n_rows, level)
    outputs = _outputs(model, X, n_rows)
    if hasattr(model, "classes_"):
        labels = pl.Series("prediction", model.classes_.tolist(), strict=False)
        columns = {f"p_{label}": column for label, column in zip(model.classes_.tolist(), outputs.T, strict=True)}
        return pl.DataFrame({"prediction": labels[outputs.argmax(axis=1)], **columns})
    return pl.DataFrame({"prediction": outputs[:, 0]})


def target_of(model: Any) -> Target:
    """What any model predicts. A plain one keeps no positive class, so that is the second."""
    if isinstance(model, AutoModel):
        return model.target_
    return Classes(model.classes_, np.empty(0, np.int64)) if hasattr(model, "classes_") else Numbers()


def positive_column(model: Any, flag: str) -> tuple[str, int]:
    """The name of the positive class's column, and its code, for a flag that needs one."""
    target = target_of(model)
    if target.n_classes != 2 or target.subject is None:
        has = f"has {target.n_classes:,}" if target.n_classes else "predicts numbers"
        raise ValueError(f"{flag} needs a model of two classes, but this one {has}.")
    return f"p_{model.classes_.tolist()[target.subject]}", target.subject


def at_threshold(model: Any, predicted: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """With the positive class predicted wherever its chance is at least the threshold."""
    name, positive = positive_column(model, "--threshold")
    codes = np.where(predicted[name].to_numpy() >= threshold, positive, 1 - positive)
    return predicted.with_columns(prediction=pl.Series(model.classes_.tolist(), strict=False)[codes])


def reason_frame(model: AutoModel, X: Table, count: int) -> pl.DataFrame:
    """`reason_1` and so on: each row's largest contributions, in words."""
    schema = {f"reason_{number + 1}": pl.String for number in range(count)}
    if not X.n_rows:
        return pl.DataFrame(schema=schema)
    credits, cells = model.contributions(X), X.to_polars()
    of_a_chance = hasattr(model, "classes_")

    def in_words(row: int, own: dict[str, float]) -> list[str | None]:
        leading = sorted(filter(own.__getitem__, own), key=lambda name: -abs(own[name]))[:count]
        texts = [
            f"{cause_text(name, cells[row, name])} ({change_text(own[name], of_a_chance=of_a_chance)})"
            for name in leading
        ]
        return [*texts, *[None] * (count - len(texts))]

    return pl.DataFrame(list(starmap(in_words, enumerate(credits.iter_rows(named=True)))), schema, orient="row")


def losses_of(model: Any, X: UserData, y: Array) -> RowLosses:
    """Each row's losses under any model and under the baseline."""
    if isinstance(model, AutoModel):
        return model.losses(X, y)
    losses = plain_losses(model, _outputs(model, X, len(y)), y)
    if not _gives_intervals(model):
        return losses
    _, lower, upper = _regression_frame(model, X, len(y), USUAL_LEVEL).to_numpy().T
    return losses if np.isnan(lower).any() else losses | interval_losses(lower, upper, y)


def plain_losses(model: Any, outputs: Floats, y: Array) -> RowLosses:
    """The same from a plain estimator's outputs. If it keeps no baseline, that is taken from these rows."""
    target = target_of(model)
    if target.n_classes:
        y = match_classes(y, model.classes_)
    kept_mean = np.ravel(getattr(model, "target_mean_", np.nan))
    guesses = np.tile(kept_mean if np.isfinite(kept_mean).all() else target.baseline(y, None), (len(y), 1))
    name = next((name for attribute, name in _NAMES_BY_ATTRIBUTE.items() if hasattr(model, attribute)), "knn")
    return row_losses(target, {name: outputs, BASELINE: guesses}, name, y)
