"""`nearfit audit`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from nearfit.auto.audit import Audit
from nearfit.auto.model import AutoModel
from nearfit.cli.fit import fit_here
from nearfit.cli.options import AuditOptions
from nearfit.cli.paths import check_ending, check_paths
from nearfit.cli.queries import origin_of
from nearfit.reading.write import TABLE_ENDINGS, write_table
from nearfit.report.rows import compare, where
from nearfit.runtime.text import cell_text, printable, rounded, text_table
from nearfit.storage.archive import is_a_model_file, load

_Finding = dict[str, Any]


def _of_label(finding: _Finding) -> str:
    suggested = finding["suggested"]
    return f"The other rows suggest {rounded(suggested) if isinstance(suggested, float) else cell_text(suggested)}."


def _of_duplicate(finding: _Finding) -> str:
    how = "A near-copy" if finding["distance"] else "A copy"
    return f"{how}, with another target." if finding["targets_differ"] else f"{how}."


def _of_outlier(finding: _Finding) -> str:
    return f"{rounded(finding['distance'], 2)} times as far from its neighbours as is usual."


# Each frame of an audit, with its heading and its words for one finding.
_KINDS: dict[str, tuple[str, Callable[[_Finding], str]]] = {
    "mislabelled": ("Likely wrong labels", _of_label),
    "duplicates": ("Near-duplicates", _of_duplicate),
    "outliers": ("Outliers", _of_outlier),
}


def _print(model: AutoModel, audit: Audit, top: int) -> None:
    for kind, (heading, in_words) in _KINDS.items():
        frame = getattr(audit, kind)
        print(f"{heading}: {frame.height:,} of {model.n_samples_fit_:,} rows\n")
        for finding in frame.head(top).iter_rows(named=True):
            caption, places, cells = compare(
                model, in_words(finding), np.array([finding["row"], *finding["neighbors"]])
            )
            print(printable(f"{places[0].capitalize()}: {caption}"))
            print(text_table([["", *places], *([name, *values] for name, values in cells)]), end="\n\n")


def _as_one_table(model: AutoModel, audit: Audit) -> pl.DataFrame:
    lines = origin_of(model).lines
    records = [
        (
            kind,
            finding["row"],
            None if lines is None else int(lines[finding["row"]]),
            cell_text(finding["target"]),
            in_words(finding),
            ", ".join(where(model, row) for row in finding["neighbors"]),
        )
        for kind, (_, in_words) in _KINDS.items()
        for finding in getattr(audit, kind).iter_rows(named=True)
    ]
    schema = {"kind": str, "row": int, "line": int, "target": str, "finding": str, "compare_with": str}
    return pl.DataFrame(records, schema, orient="row")


def run(given: AuditOptions) -> None:
    """Print the most suspect training rows of a model, or of data that one is first fitted on."""
    check_paths([given.fit.data], [given.out])
    check_ending(given.out, "--out", TABLE_ENDINGS)
    model = load(given.fit.data) if is_a_model_file(given.fit.data) else fit_here(given.fit)
    if not isinstance(model, AutoModel):
        raise ValueError(
            f"audit needs an auto, knn or linear model that was fitted on one machine, not a {type(model).__name__}."
        )
    audit = model.audit()
    if given.out:
        write_table([_as_one_table(model, audit)], given.out)
    _print(model, audit, given.top)
