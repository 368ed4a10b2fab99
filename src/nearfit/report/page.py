"""One self-contained page about a fitted auto model."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import jinja2
import markupsafe
from sklearn.utils.validation import check_is_fitted

from nearfit.auto.explain import Explanation
from nearfit.auto.model import AutoModel
from nearfit.report import figures, summary
from nearfit.report.rows import Comparison, leading_cells, where
from nearfit.report.sections import Sections
from nearfit.runtime.arrays import spans
from nearfit.runtime.files import atomic_write
from nearfit.runtime.text import cell_text

_MOST_TREATMENTS = 200
_MOST_COEFFICIENTS = 16
_MOST_FINDINGS = 10
_MOST_CHANCES = 5
_MOST_COMPARED = 8
_COMPARED_AT_ONCE = 2
_MEANINGS = {
    "auc": "AUC is how often a row of the class ranks above another; guessing gets 0.5.",
    "average_precision": "Average precision would be the class's share of the rows if the model were guessing.",
    "lift": "Lift is how many times commoner the class is among the likeliest tenth than among all rows.",
    "balanced_accuracy": "Balanced accuracy is the share of each class that is found, averaged over the classes.",
    "r2": "R² is the share of the target's variance that the model accounts for.",
    "typical_error": "Half of the predictions are off by less than the typical error.",
}


def render(template: str, **facts: Any) -> str:
    """A page in which every fact is escaped."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("nearfit.report"), autoescape=True, trim_blocks=True)
    environment.filters |= {"cell": cell_text, "thumbnail": figures.thumbnail}
    return environment.get_template(template).render(**facts)


def write_page(path: str | PathLike[str], page: str) -> None:
    """Write a page. An earlier file stays whole until the new one is."""
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))


def _model_page(model: AutoModel) -> str:
    origin = getattr(model, "origin_", None)
    subject = " in ".join(filter(None, [origin.target, origin.name])) if origin else ""
    return render(
        "model.html",
        roles=model.roles_,
        title=f"Predicting {subject}" if subject else "Model report",
        headline=summary.headline(model.estimate_),
        estimate=model.estimate_,
        meanings=_MEANINGS,
        sections=Sections(model),
        choices=summary.choices(model),
        curves={title: figures.chart(selection.plot) for title, selection in model.selections_.items()},
        # In a blend, the linear member's coefficients are not the model's.
        coefficients=summary.coefficient_rows(model, _MOST_COEFFICIENTS) if model.model == "linear" else [],
        notes=origin.notes if origin else [],
        treatments=list(model.treatments_.items())[:_MOST_TREATMENTS],
        n_columns=len(model.treatments_),
        findings=model.findings_[:_MOST_FINDINGS],
    )


def _beside_the_query(model: AutoModel, explanation: Explanation, some: slice) -> Comparison:
    neighbors = explanation.neighbors[some]
    facts = [
        ("target", [None, *neighbors["target"]]),
        ("weight", [None, *(f"{own:.1%}" for own in neighbors["weight"])]),
    ]
    cells = leading_cells([explanation.query, explanation.rows[some]], explanation.contributions)
    return Comparison("", ["query", *(where(model, row) for row in neighbors["row"])], [*facts, *cells])


def _explanation_page(model: AutoModel, explanations: Sequence[Explanation]) -> str:
    explained = [
        {
            "prediction": own.prediction_text,
            "chances": [(label, f"{p:.1%}", p) for label, p in own.probabilities.items()][:_MOST_CHANCES],
            "reasons": own.reasons(),
            "comparisons": [
                _beside_the_query(model, own, some)
                for some in spans(min(own.neighbors.height, _MOST_COMPARED), _COMPARED_AT_ONCE)
            ],
        }
        for own in explanations
    ]
    return render("explanation.html", roles=model.roles_, title="Why the model says so", explained=explained)


class Report:
    """One self-contained page about a fitted auto model. It opens offline, and displays itself in a notebook.

    It shows some of the training rows, so sharing it shares them.

    Parameters
    ----------
    model : AutoClassifier or AutoRegressor
        A fitted model.
    explanation : Explanation or list of Explanation, default=None
        From `model.explain`. If it is given, the page shows just those predictions.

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

    def __init__(self, model: AutoModel, explanation: Explanation | Sequence[Explanation] | None = None) -> None:
        if not isinstance(model, AutoModel):
            raise ValueError("A report needs a fitted AutoClassifier or AutoRegressor.")
        check_is_fitted(model)
        explanations = [explanation] if isinstance(explanation, Explanation) else explanation
        self.html = _model_page(model) if explanations is None else _explanation_page(model, explanations)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page.

        Parameters
        ----------
        path : str or path-like
            An earlier file here stays whole until the new one is.
        """
        write_page(path, self.html)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook.
        page = markupsafe.escape(self.html)
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:48em;border:0"></iframe>'
