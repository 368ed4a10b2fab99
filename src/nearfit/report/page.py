"""One self-contained page about a fitted auto model."""

from collections import Counter
from functools import partial
from os import PathLike
from typing import Any

import jinja2
import markupsafe
import numpy as np
import polars as pl

from nearfit.auto.estimators import AutoModel
from nearfit.auto.explain import Explanation, shown_columns
from nearfit.report import figures, summary
from nearfit.report.findings import findings
from nearfit.runtime.files import atomic_write
from nearfit.runtime.text import cell_text

_MISTAKES, _NEIGHBORS = 5, 3
_MOST_LISTED = 200


def _cells(model: AutoModel, frame: pl.DataFrame, row: int, columns: list[str]) -> list[dict[str, Any]]:
    values = [(model._intake.roles.get(name), frame[name][row] if name in frame else None) for name in columns]
    return [
        {
            "text": cell_text(value, 40 if role == "image" else 240),
            "image": figures.thumbnail(str(value)) if role == "image" else None,
            "long": role == "text",
        }
        for role, value in values
    ]


def _mistakes(model: AutoModel) -> list[dict[str, Any]]:
    """The worst held-out predictions, each above its nearest other rows."""
    record, view, frame = model._record, model._ensemble.main_view, model._frame
    columns, tables = shown_columns(frame, model.column_weights_), []
    wrong = np.flatnonzero(record.predictions != model._y[record.rows])
    for place in wrong[np.argsort(-record.losses[wrong], kind="stable")[:_MISTAKES]]:
        row, near = int(record.rows[place]), []
        if view is not None:
            vote = model._ensemble.votes[view].model
            near = vote.kneighbors(vote._X[row : row + 1], _NEIGHBORS + 1, return_distance=False)[0].tolist()
        rows = [row, *[other for other in near if other != row][:_NEIGHBORS]]
        predicted = cell_text(model._labels(record.predictions[[place]]).tolist()[0])
        sure = f" with probability {record.confidences[place]:.0%}" if model._ensemble.n_classes else ""
        body = [
            [{"text": _place(model, own)}, {"text": cell_text(label)}, *_cells(model, frame, own, columns)]
            for own, label in zip(rows, model._labels(model._y[rows]).tolist(), strict=True)
        ]
        tables.append({"caption": f"Predicted {predicted}{sure}", "head": ["", "target", *columns], "body": body})
    return tables


def _place(model: AutoModel, row: int) -> str:
    lines = getattr(getattr(model, "origin_", None), "lines", None)
    return f"row {row}" if lines is None else f"line {lines[row]}"


def _quality(model: AutoModel) -> dict[str, Any]:
    record, truth = model._record, model._y[model._record.rows]
    if not model._ensemble.n_classes:
        plots = {"Truth against prediction": (truth, False), "Residuals": (truth - record.predictions, True)}
        draw = partial(figures.against_predictions, predicted=record.predictions)
        return {
            "charts": {
                title: figures.chart(partial(draw, values=values, residuals=flag))
                for title, (values, flag) in plots.items()
            }
        }
    classes, wrong = model._labels(np.arange(model._ensemble.n_classes)), truth != record.predictions
    charts = {
        "Confusion matrix": figures.chart(lambda ax: figures.confusion(ax, truth, record.predictions, classes)),
        "Reliability: points on the line mean honest probabilities": figures.chart(
            lambda ax: figures.reliability(ax, record.confidences, ~wrong)
        ),
    }
    pairs = Counter(zip(truth[wrong], record.predictions[wrong], strict=True)).most_common(8 * (len(classes) > 5))
    return {"charts": charts, "confused": [[classes[true], classes[given], count] for (true, given), count in pairs]}


def _render(template: str, **facts: Any) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("nearfit.report"), autoescape=True, trim_blocks=True)
    environment.filters["cell"] = cell_text
    return environment.get_template(template).render(**facts)


class Report:
    """A page that opens offline: `Report(model).save("report.html")`, or the last line of a notebook cell.

    It shows some of the training rows, so sharing it shares them. Given an `explanation`, it shows just that.
    """

    def __init__(self, model: AutoModel, explanation: Explanation | None = None) -> None:
        if not isinstance(model, AutoModel):
            raise ValueError("A report needs a fitted AutoClassifier or AutoRegressor.")
        model._require_fitted()
        self.html = self._of_model(model) if explanation is None else self._of_explanation(model, explanation)

    @staticmethod
    def _of_model(model: AutoModel) -> str:
        ensemble, origin, curves = model._ensemble, getattr(model, "origin_", None), {}
        if ensemble.main_view is not None:
            curves["Number of neighbours, k"] = figures.chart(ensemble.votes[ensemble.main_view].selection.plot)
        if ensemble.linear:
            curves["Ridge penalty, alpha"] = figures.chart(ensemble.linear.selection.plot)
        subject = " in ".join(filter(None, [origin.target, origin.name])) if origin else ""
        return _render(
            "model.html",
            title=f"Predicting {subject}" if subject else "Model report",
            headline=summary.headline(model.estimate_),
            estimate=model.estimate_,
            choices=summary.choices(model),
            curves=curves,
            quality=_quality(model),
            weights=dict(list(model.column_weights_.items())[:25]),
            coefficients=summary.coefficient_rows(model, 16),
            mistakes=_mistakes(model),
            notes=origin.notes if origin else [],
            treatments=list(model.treatments_.items())[:_MOST_LISTED],
            n_columns=len(model.treatments_),
            findings=findings(model)[:10],
        )

    @staticmethod
    def _of_explanation(model: AutoModel, explanation: Explanation) -> str:
        columns = shown_columns(explanation.rows, explanation.column_weights)
        body = [[{"text": "query"}, {}, {}, *_cells(model, explanation.query, 0, columns)]]
        for place, own in enumerate(explanation.neighbors.head(20).iter_rows(named=True)):
            facts = [_place(model, own["row"]), f"{own['weight']:.1%}", cell_text(own["target"])]
            body.append([*({"text": text} for text in facts), *_cells(model, explanation.rows, place, columns)])
        table = {"caption": "The rows that voted", "head": ["", "weight", "target", *columns], "body": body}
        return _render(
            "explanation.html",
            title=f"Prediction: {cell_text(explanation.prediction)}",
            table=table,
            explanation=explanation,
        )

    def save(self, path: str | PathLike[str]) -> None:
        with atomic_write(path) as file:
            file.write(self.html.encode(errors="replace"))

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook.
        return (
            f'<iframe sandbox srcdoc="{markupsafe.escape(self.html)}" style="width:100%;height:48em;border:0"></iframe>'
        )
