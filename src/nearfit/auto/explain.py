"""What lies behind a prediction: the rows that voted, the weights of the columns, and the linear terms."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from nearfit.auto.ensemble import LINEAR, LOCAL, TABLE, Ensemble
from nearfit.auto.source import WHOLE, Source
from nearfit.runtime.arrays import Array
from nearfit.runtime.text import cell_text, text_table
from nearfit.tuning.ridge import class_scores

_SHOWN_ROWS, _SHOWN_COLUMNS = 10, 12
_TITLES = {WHOLE: "(vector)", TABLE: "(constant)"}


def _by_column(columns: list[str], values: Array) -> dict[str, float]:
    """Sums over each column's features, largest first."""
    totals: dict[str, float] = {}
    for column, value in zip(columns, values.tolist(), strict=False):
        name = _TITLES.get(column, column)
        totals[name] = totals.get(name, 0.0) + value
    return dict(sorted(totals.items(), key=lambda item: -abs(item[1])))


def column_weights(ensemble: Ensemble) -> dict[str, float]:
    """Each column's share of the distance between two typical rows."""
    if TABLE not in ensemble.votes:
        return {}
    X = ensemble.votes[TABLE].model._X
    sample = X[:: len(X) // 2000 + 1].astype(np.float64)
    gaps = np.abs(sample - np.random.default_rng(0).permutation(sample)).mean(axis=0)
    return _by_column(ensemble.feature_columns, gaps / (gaps.sum() or 1))


def linear_terms(ensemble: Ensemble, row: Source, code: int) -> dict[str, float]:
    """How far each column moves the linear score from that of the average row."""
    if ensemble.linear is None:
        return {}
    matrix, _, columns = ensemble.linear_features(row, ensemble.blocks(row))
    features = (matrix.toarray() if hasattr(matrix, "toarray") else matrix)[0] - ensemble.linear.means
    slopes = (
        class_scores(ensemble.linear.coefficients)[:, code]
        if ensemble.n_classes
        else ensemble.linear.coefficients[:, 0]
    )
    return _by_column(columns, features * slopes)


def shares_of_blend(ensemble: Ensemble) -> dict[str, float]:
    titles = {
        TABLE: "kNN",
        WHOLE: "kNN on the vectors" if TABLE in ensemble.votes else "kNN",
        LINEAR: "linear",
        LOCAL: "local linear",
    }
    shares = ensemble.weights / (ensemble.weights.sum() or 1)
    return {
        titles.get(name, f"kNN on {name}"): share
        for name, share in zip(ensemble.member_names(), shares.tolist(), strict=True)
    }


def shown_columns(frame: pl.DataFrame, weights: dict[str, float]) -> list[str]:
    """The columns that matter most, in the table's order."""
    ranked = sorted(frame.columns, key=lambda name: -weights.get(name, 1.0))[:_SHOWN_COLUMNS]
    return [name for name in frame.columns if name in ranked]


def _listed(title: str, values: dict[str, float], form: str) -> list[str]:
    items = [f"{cell_text(name)} ({value:{form}})" for name, value in list(values.items())[:_SHOWN_COLUMNS]]
    return [f"{title}: {', '.join(items)}"] if items else []


@dataclass(frozen=True)
class Explanation:
    """`neighbors` has each voter's row, weight, distance and target, and `rows` the same training rows' own cells."""

    prediction: Any
    probabilities: dict[Any, float]
    query: pl.DataFrame
    neighbors: pl.DataFrame
    rows: pl.DataFrame
    column_weights: dict[str, float]
    linear_terms: dict[str, float]
    blend: dict[str, float]

    def __str__(self) -> str:
        lines = [f"Prediction: {cell_text(self.prediction)}"]
        lines += _listed("Probabilities", dict(list(self.probabilities.items())[:5]), ".1%")
        lines += _listed("Blend", self.blend if len(self.blend) > 1 else {}, ".0%")
        if self.neighbors.height:
            columns, shown = shown_columns(self.rows, self.column_weights), self.neighbors.head(_SHOWN_ROWS)
            table: list[list[Any]] = [[*shown.columns, *columns]]
            if columns:
                table.append(
                    [
                        "query",
                        *[""] * (shown.width - 1),
                        *(self.query[name][0] if name in self.query else "" for name in columns),
                    ]
                )
            for place, own in enumerate(shown.iter_rows(named=True)):
                facts = own | {"weight": f"{own['weight']:.1%}", "distance": f"{own['distance']:.4g}"}
                table.append([*facts.values(), *(self.rows[name][place] for name in columns)])
            lines += ["", text_table(table)]
            if (more := self.neighbors.height - shown.height) > 0:
                lines.append(f"… and {more:,} more, with {1 - shown['weight'].sum():.1%} of the vote.")
            lines.append("")
        lines += _listed("Column weights", self.column_weights, ".0%") + _listed(
            "Linear terms", self.linear_terms, "+.3g"
        )
        return "\n".join(lines).rstrip()
