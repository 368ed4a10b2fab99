"""One self-contained page about a least-squares fit."""

from functools import partial

import numpy as np

from nearfit.auto.estimate import Estimate
from nearfit.estimators.linear import LinearRegression
from nearfit.regression.influence import PLOTS, Influence
from nearfit.report import summary
from nearfit.report.figures import chart
from nearfit.report.page import render, write_page
from nearfit.runtime.arrays import Floats, Ints, UserData

_MOST_INFLUENTIAL = 5


def _influential_rows(influence: Influence, y: Floats, numbers: Ints, row_word: str) -> list[list[str]]:
    cooks = influence.cooks
    columns = [y, influence.fitted, influence.external, influence.leverages, cooks]
    leading = np.argsort(-cooks, kind="stable")[:_MOST_INFLUENTIAL]  # NaN sorts last.
    rows = [[str(numbers[row]), *(f"{column[row]:.4g}" for column in columns)] for row in leading]
    return [[row_word, "target", "fitted", "studentised residual", "leverage", "Cook's distance"], *rows]


def save_regression_page(
    path: str,
    model: LinearRegression,
    training: tuple[UserData, Floats, Floats | None],
    lines: Ints | None,
    estimate: Estimate | None,
    findings: list[str],
) -> None:
    """Write the page. `training` is the X, y and weights of the fit, and `lines` says where its rows are in a file."""
    _, y, _ = training
    numbers = np.arange(len(y)) if lines is None else lines
    row_word = "row" if lines is None else "line"
    charts = {}
    influential = []
    has_noise = np.isfinite(model.log_likelihood_)
    if has_noise:
        influence = model.influence(*training)
        charts = {title: chart(partial(draw, influence=influence, names=numbers)) for title, draw in PLOTS.items()}
        influential = _influential_rows(influence, y, numbers, row_word)
    page = render(
        "regression.html",
        title=f"Regression of {model.origin_.target or 'y'} in {model.origin_.name}",
        section=model.summary().sections[0],
        estimate=estimate,
        headline=None if estimate is None else summary.headline(estimate),
        findings=findings,
        charts=charts,
        influential=influential,
        row_word=row_word,
        notes=model.origin_.notes,
    )
    write_page(path, page)
