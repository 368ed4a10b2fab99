"""One self-contained page about a fitted auto model."""

from collections import Counter
from functools import partial
from os import PathLike
from typing import Any

import jinja2
import markupsafe
import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from nearfit.auto.explain import Explanation, shown_columns
from nearfit.auto.model import AutoModel
from nearfit.report import figures, summary
from nearfit.runtime.arrays import Array
from nearfit.runtime.files import atomic_write
from nearfit.runtime.text import cell_text

_MISTAKES, _NEIGHBOURS_OF_A_MISTAKE = 5, 3
_MOST_TREATMENTS, _MOST_WEIGHTS, _MOST_COEFFICIENTS, _MOST_FINDINGS, _MOST_VOTERS = 200, 25, 16, 10, 20
_LONGEST_PATH, _LONGEST_TEXT = 40, 240
# With more classes than this the confusion matrix is hard to read, so the commonest confusions are listed.
_MOST_READABLE_CLASSES, _CONFUSIONS = 5, 8

# One cell of a table on the page: its text, and perhaps an image.
Cell = dict[str, Any]


def _cells(model: AutoModel, frame: pl.DataFrame, row: int, columns: list[str]) -> list[Cell]:
    cells: list[Cell] = []
    for name in columns:
        role = model.roles_.get(name)
        value = frame[name][row] if name in frame else None
        if role == "image":
            cells.append({"text": cell_text(value, _LONGEST_PATH), "image": figures.thumbnail(str(value))})
        else:
            cells.append({"text": cell_text(value, _LONGEST_TEXT), "long": role == "text"})
    return cells


def _labels(model: AutoModel, values: Array) -> list[object]:
    """Class codes as their labels, and numbers as they are."""
    labels: list[object] = (model.classes_[values] if hasattr(model, "classes_") else values).tolist()
    return labels


def _place(model: AutoModel, row: int) -> str:
    """Where a training row can be found: its line in the file, if there was one."""
    lines = model.origin_.lines if hasattr(model, "origin_") else None
    return f"row {row}" if lines is None else f"line {lines[row]}"


def _mistake(model: AutoModel, place: int) -> dict[str, Any]:
    """One held-out prediction, above its nearest other rows."""
    held_out = model.held_out_
    row = int(held_out.rows[place])
    rows = np.array([row, *model.rows_near(row, _NEIGHBOURS_OF_A_MISTAKE)])
    frame = model.training_rows_.take(rows).to_polars()
    columns = shown_columns(frame.columns, model.column_weights_)
    labels = _labels(model, model.training_targets_[rows])
    body = [
        [{"text": _place(model, own)}, {"text": cell_text(labels[line])}, *_cells(model, frame, line, columns)]
        for line, own in enumerate(rows.tolist())
    ]
    caption = f"Predicted {cell_text(_labels(model, held_out.answers[[place]])[0])}"
    if hasattr(model, "classes_"):
        caption += f" with probability {held_out.confidences[place]:.0%}"
    return {"caption": caption, "head": ["", "target", *columns], "body": body}


def _worst_mistakes(model: AutoModel) -> list[dict[str, Any]]:
    held_out = model.held_out_
    wrong = np.flatnonzero(held_out.answers != model.training_targets_[held_out.rows])
    worst = wrong[np.argsort(-held_out.losses[wrong], kind="stable")[:_MISTAKES]]
    return [_mistake(model, place) for place in worst.tolist()]


def _quality_of_numbers(model: AutoModel) -> dict[str, Any]:
    predicted = model.held_out_.answers
    truth = model.training_targets_[model.held_out_.rows]
    draw = partial(figures.against_predictions, predicted=predicted)
    charts = {
        "Truth against prediction": figures.chart(partial(draw, values=truth, residuals=False)),
        "Residuals": figures.chart(partial(draw, values=truth - predicted, residuals=True)),
    }
    return {"charts": charts}


def _quality_of_classes(model: AutoModel) -> dict[str, Any]:
    held_out, classes = model.held_out_, model.classes_
    truth = model.training_targets_[held_out.rows]
    is_wrong = truth != held_out.answers
    charts = {
        "Confusion matrix": figures.chart(lambda ax: figures.confusion(ax, truth, held_out.answers, classes)),
        "Reliability: points on the line mean honest probabilities": figures.chart(
            lambda ax: figures.reliability(ax, held_out.confidences, ~is_wrong)
        ),
    }
    if len(classes) <= _MOST_READABLE_CLASSES:
        return {"charts": charts}
    pairs = Counter(zip(truth[is_wrong], held_out.answers[is_wrong], strict=True)).most_common(_CONFUSIONS)
    return {"charts": charts, "confused": [[classes[true], classes[given], count] for (true, given), count in pairs]}


def _render(template: str, **facts: Any) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("nearfit.report"), autoescape=True, trim_blocks=True)
    environment.filters["cell"] = cell_text
    return environment.get_template(template).render(**facts)


def _model_page(model: AutoModel) -> str:
    origin = getattr(model, "origin_", None)
    subject = " in ".join(filter(None, [origin.target, origin.name])) if origin else ""
    return _render(
        "model.html",
        title=f"Predicting {subject}" if subject else "Model report",
        headline=summary.headline(model.estimate_),
        estimate=model.estimate_,
        choices=summary.choices(model),
        curves={title: figures.chart(selection.plot) for title, selection in model.selections_.items()},
        quality=_quality_of_classes(model) if hasattr(model, "classes_") else _quality_of_numbers(model),
        weights=dict(list(model.column_weights_.items())[:_MOST_WEIGHTS]),
        coefficients=summary.coefficient_rows(model, _MOST_COEFFICIENTS),
        mistakes=_worst_mistakes(model),
        notes=origin.notes if origin else [],
        treatments=list(model.treatments_.items())[:_MOST_TREATMENTS],
        n_columns=len(model.treatments_),
        findings=model.findings_[:_MOST_FINDINGS],
    )


def _explanation_page(model: AutoModel, explanation: Explanation) -> str:
    columns = shown_columns(explanation.rows.columns, explanation.column_weights)
    body = [[{"text": "query"}, {}, {}, *_cells(model, explanation.query, 0, columns)]]
    for line, voter in enumerate(explanation.neighbors.head(_MOST_VOTERS).iter_rows(named=True)):
        facts = [_place(model, voter["row"]), f"{voter['weight']:.1%}", cell_text(voter["target"])]
        body.append([*({"text": text} for text in facts), *_cells(model, explanation.rows, line, columns)])
    return _render(
        "explanation.html",
        title=f"Prediction: {cell_text(explanation.prediction)}",
        table={"caption": "The rows that voted", "head": ["", "weight", "target", *columns], "body": body},
        explanation=explanation,
    )


class Report:
    """One self-contained page about a fitted auto model. It opens offline, and displays itself in a notebook.

    It shows some of the training rows, so sharing it shares them.

    Parameters
    ----------
    model : AutoClassifier or AutoRegressor
        A fitted model.
    explanation : Explanation, default=None
        From `model.explain`. If it is given, the page shows just that prediction.

    Attributes
    ----------
    html : str
        The page.

    Examples
    --------
    >>> import nearfit
    >>> model = nearfit.AutoRegressor(model="linear").fit({"x": [3, 1, 4, 1, 5, 9]}, [6, 2, 9, 3, 9, 18])
    >>> nearfit.Report(model).save("report.html")
    """

    def __init__(self, model: AutoModel, explanation: Explanation | None = None) -> None:
        if not isinstance(model, AutoModel):
            raise ValueError("A report needs a fitted AutoClassifier or AutoRegressor.")
        check_is_fitted(model)
        self.html = _model_page(model) if explanation is None else _explanation_page(model, explanation)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page.

        Parameters
        ----------
        path : str or path-like
            An earlier file here stays whole until the new one is.
        """
        with atomic_write(path) as file:
            file.write(self.html.encode(errors="replace"))

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook.
        page = markupsafe.escape(self.html)
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:48em;border:0"></iframe>'
