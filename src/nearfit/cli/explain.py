"""`nearfit explain`."""

from dataclasses import replace

from nearfit.auto.model import AutoModel
from nearfit.cli.console import say
from nearfit.cli.options import ExplainOptions
from nearfit.cli.paths import PAGE_ENDINGS, check_ending, check_paths
from nearfit.cli.queries import chunks_for, origin_of
from nearfit.reading.rows import Rows
from nearfit.storage.archive import load


def _chosen_row(model: AutoModel, given: ExplainOptions) -> Rows:
    n_before = 0
    for rows, _ in chunks_for(model, given.data, given.reading):
        place = given.row - n_before
        if 0 <= place < len(rows):
            return rows.take(slice(place, place + 1))
        n_before += len(rows)
    raise ValueError(f"There is no row {given.row}: the rows are numbered from 0 to {n_before - 1}.")


def run(given: ExplainOptions) -> None:
    """Print what lies behind one row's prediction."""
    check_paths([given.model, *given.data], [given.report])
    check_ending(given.report, "--report", PAGE_ENDINGS)
    model = load(given.model)
    if not isinstance(model, AutoModel):
        raise ValueError(f"explain needs a model from `nearfit fit` on one machine, not a {type(model).__name__}.")
    row = _chosen_row(model, given)
    explanation = model.explain(row.X)
    say(*model.unfamiliar(row.X).notes())
    if given.report:
        from nearfit.report.page import Report

        Report(model, explanation).save(given.report)
    lines = origin_of(model).lines
    if lines is not None:
        neighbors = explanation.neighbors
        by_line = neighbors.with_columns(row=lines[neighbors["row"].to_numpy()]).rename({"row": "line"})
        explanation = replace(explanation, neighbors=by_line)
    print(explanation)
