"""A linear model of classes under the logistic loss, which ranks a rare class better than least squares does."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from scipy.optimize import minimize

from nearfit.auto.members.base import Member, Whole
from nearfit.auto.members.views import TableView, leading_features
from nearfit.auto.preparation import Prepared
from nearfit.auto.task import Task
from nearfit.encoding.styles import CURVED
from nearfit.linear.scores import linear_scores
from nearfit.runtime.arrays import Floats, Ints
from nearfit.runtime.stored import Shape, require
from nearfit.runtime.threads import stop_if_cancelled
from nearfit.selection.folds import sample_rows
from nearfit.selection.softmax import softmax

# The blend chooses among them. The strongest suits a rare class that the columns say little about.
_PENALTIES = (400.0, 40.0, 4.0)
_MOST_STEPS = 40
# Of rows × features × classes, beyond which the rows are sampled.
_MOST_PRODUCTS = 1 << 25
_FEWEST_SAMPLED = 2000


def _fit(X: Floats, codes: Ints, weights: Floats, penalty: float, start: Floats) -> Floats:
    """The (n_features + 1, n_classes) coefficients and then intercepts that minimise the penalised log loss."""
    rows = np.arange(len(X))

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        stop_if_cancelled()
        terms = flat.reshape(start.shape)
        probabilities = softmax(X @ terms[:-1].astype(X.dtype) + terms[-1])
        loss = -weights @ np.log(probabilities[rows, codes]) + penalty / 2 * np.square(terms[:-1]).sum()
        probabilities[rows, codes] -= 1
        probabilities *= weights[:, None]
        gradient = np.vstack([X.T @ probabilities.astype(X.dtype) + penalty * terms[:-1], probabilities.sum(axis=0)])
        return loss / len(X), gradient.ravel() / len(X)

    options = {"maxiter": _MOST_STEPS, "ftol": 1e-5}
    found = minimize(loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return np.reshape(found.x, start.shape)


@dataclass(frozen=True, eq=False)
class Logistic(Member):
    """One fit for each penalty, side by side."""

    name: ClassVar[str] = "linear"
    title: ClassVar[str] = "linear"
    own_label: ClassVar[str] = "logistic"

    view: TableView
    coefficients: Annotated[Floats, Shape("n_features n_outputs")]
    intercepts: Annotated[Floats, Shape("n_outputs")]
    n_classes: int

    @classmethod
    def tune(cls, task: Task) -> list[Self]:
        n_classes = task.target.n_classes
        if task.settings.plain or not n_classes:
            return []
        view = TableView(leading_features(task, CURVED), None)
        most_rows = _MOST_PRODUCTS // max(1, len(view.encoding.features) * n_classes)
        if not view.encoding.features or most_rows < min(_FEWEST_SAMPLED, task.n_rows):
            return []
        rows = sample_rows(task.n_rows, most_rows, task.settings.seed)
        X = view.encoding.matrix(task.rows.readings[:, rows])
        means = X.mean(axis=0)
        X -= means
        terms = np.vstack([np.zeros((X.shape[1], n_classes)), np.log(task.target.baseline(task.y, task.weights))])
        fits = []
        for penalty in _PENALTIES:
            terms = _fit(X, task.y[rows], task.row_weights[rows], penalty, terms)
            fits.append(terms)
        coefficients, intercepts = np.vsplit(np.hstack(fits), [-1])
        return [cls(view, coefficients, intercepts[0] - means @ coefficients, n_classes)]

    def refit(self, task: Task) -> Self:
        return self.tune(task)[0]

    def predict(self, rows: Prepared) -> Floats:
        scores = linear_scores(self.view.matrix(rows), self.coefficients, self.intercepts, same_in_any_batch=True)
        return scores.reshape(rows.n_rows, -1, self.n_classes).swapaxes(0, 1)

    def require_part_of(self, whole: Whole) -> None:
        fits = self.view.is_part_of(whole) and self.n_classes == whole.target.n_classes
        require(fits, "the logistic model does not fit the rest")
