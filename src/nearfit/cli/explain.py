"""`nearfit explain`."""

from dataclasses import replace

from nearfit.auto.explain import Explanation
from nearfit.auto.model import AutoModel
from nearfit.cli.console import say
from nearfit.cli.options import ExplainOptions
from nearfit.cli.paths import PAGE_ENDINGS, check_ending, check_paths
from nearfit.cli.queries import chunks_for, origin_of
from nearfit.reading.rows import Rows
from nearfit.runtime.text import printable
from nearfit.storage.archive import load
from nearfit.tables.lookup import id_text, require_one


def _numbered_rows(model: AutoModel, given: ExplainOptions) -> dict[str, Rows]:
    for text in given.rows:
        if not text.removeprefix("-").isdecimal():
            raise ValueError(f"--row takes a number, not {text!r}. To find a row by its ID, add --by with the column.")
    found = {}
    n_before = 0
    for rows, _ in chunks_for(model, given.data, given.reading):
        for text in given.rows:
            place = int(text) - n_before
            if 0 <= place < len(rows):
                found[text] = rows.take(slice(place, place + 1))
        if found.keys() == set(given.rows):
            return {f"Row {text}": found[text] for text in given.rows}
        n_before += len(rows)
    absent = next(text for text in given.rows if text not in found)
    raise ValueError(f"There is no row {absent}: the rows are numbered from 0 to {n_before - 1}.")


def _identified_rows(model: AutoModel, given: ExplainOptions, column: str) -> dict[str, Rows]:
    numbers: dict[str, list[int]] = {id_text(text): [] for text in given.rows}
    found: dict[str, Rows] = {}
    n_before = 0
    for rows, _ in chunks_for(model, given.data, given.reading, keep=[column]):
        for place, text in enumerate(map(id_text, rows.written[:, -1])):
            if text in numbers:
                numbers[text].append(n_before + place)
                found.setdefault(text, rows.take(slice(place, place + 1)))
        n_before += len(rows)
    for text, own in numbers.items():
        require_one(text, column, own)
    return {f"{column} {text}": found[text] for text in numbers}


def _by_line(model: AutoModel, explanation: Explanation) -> Explanation:
    """With each comparable row named by its line in the training file, if there was one."""
    lines, neighbors = origin_of(model).lines, explanation.neighbors
    if lines is None:
        return explanation
    by_line = neighbors.with_columns(row=lines[neighbors["row"].to_numpy()]).rename({"row": "line"})
    return replace(explanation, neighbors=by_line)


def run(given: ExplainOptions) -> None:
    """Print the reasons for some rows' predictions."""
    check_paths([given.model, *given.data], [given.report])
    check_ending(given.report, "--report", PAGE_ENDINGS)
    model = load(given.model)
    if not isinstance(model, AutoModel):
        raise ValueError(
            f"explain needs an auto, knn or linear model that was fitted on one machine, not a {type(model).__name__}."
        )
    chosen = _numbered_rows(model, given) if given.by is None else _identified_rows(model, given, given.by)
    explanations = [model.explain(row.X) for row in chosen.values()]
    if given.by is None:  # Looking for IDs has read every row, and has said what was odd.
        say(*dict.fromkeys(note for row in chosen.values() for note in model.unfamiliar(row.X).notes()))
    if given.report:
        from nearfit.report.page import Report

        Report(model, explanations).save(given.report)
    headings = [printable(heading) + "\n" if len(chosen) > 1 or given.by else "" for heading in chosen]
    print(
        *(f"{heading}{_by_line(model, own)}" for heading, own in zip(headings, explanations, strict=True)), sep="\n\n"
    )
