"""Signs that an estimate looks better than new rows will."""

import numpy as np
import polars as pl

from nearfit.auto.estimators import AutoModel
from nearfit.runtime.arrays import Array
from nearfit.selection.folds import sample_rows

_SAMPLE_ROWS = 10_000
_MOST_COLUMNS = 300
# A column that alone leaves less than this share of the baseline's loss is suspect.
_TOO_GOOD = 0.02


def _loss_left(cells: pl.Series, y: Array, *, classes: bool) -> float:
    """The loss of predicting each row from the next in this column's order, over that of a random row."""
    known = cells.is_not_null().to_numpy()
    order = cells.filter(known).to_frame("cell").with_row_index().sort("cell", maintain_order=True)["index"].to_numpy()
    if known.mean() < 0.5:
        return 1.0
    ranked, shuffled = y[known][order], y[known]
    near, far = (
        (np.diff(own) != 0).mean() if classes else np.square(np.diff(own)).mean() for own in (ranked, shuffled)
    )
    return float(near / far) if far else 1.0


def findings(model: AutoModel) -> list[str]:
    frame, roles, found = model._frame, model._intake.roles, []
    used = [name for name, role in roles.items() if role not in ("identifier", "constant", "empty") and name in frame]
    if used:
        copies = frame.height - frame[used].hash_rows().n_unique()
        # Few columns of few values repeat by chance, and new rows will too.
        varied = sum(np.log(frame[name].head(_SAMPLE_ROWS).n_unique()) for name in used) > np.log(100 * frame.height)
        if copies > 0.01 * frame.height and (varied or len(used) == 1) and not model._grouped:
            found.append(
                f"{copies:,} rows ({copies / frame.height:.0%}) repeat another row's features. A held-out row "
                "can then be predicted from its own copy. If new rows will not be copies, remove or group them."
            )
    rows = np.random.default_rng(0).permutation(sample_rows(frame.height, _SAMPLE_ROWS))
    for name in used[:_MOST_COLUMNS] if len(rows) >= 30 else ():
        if (
            roles[name] in ("number", "category", "date")
            and _loss_left(frame[name][rows], model._y[rows], classes=hasattr(model, "classes_")) < _TOO_GOOD
        ):
            found.append(
                f"The column {name!r} alone predicts the target almost perfectly. "
                "If it is not known until the target is, drop it."
            )
    if (dates := [name for name in used if roles[name] == "date"]) and not model._grouped and model.cv is None:
        found.append(
            f"Rows were held out at random, though {dates[0]!r} holds dates. "
            "Predicting the future is usually harder than that."
        )
    if model.estimate_.mean + model.estimate_.se >= model.estimate_.baseline:
        found.append("The model is not clearly better than the baseline.")
    return found
