"""What lies behind a prediction: the rows that voted, the weights of the columns, and the linear terms."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nearfit.auto.blend import Blend
from nearfit.auto.intake import WHOLE, Inputs
from nearfit.auto.members.base import Comparable
from nearfit.auto.members.ridge import Linear
from nearfit.auto.members.views import TableView
from nearfit.auto.members.vote import Vote
from nearfit.auto.predictor import Predictor
from nearfit.auto.preparation import Prepared
from nearfit.runtime.arrays import Array, Floats
from nearfit.runtime.text import cell_text, text_table
from nearfit.tables.table import Table

if TYPE_CHECKING:
    import polars as pl

_SHOWN_ROWS, _SHOWN_COLUMNS, _SHOWN_CLASSES = 10, 12, 5
_ROWS_FOR_TYPICAL_GAPS = 2000


def _by_column(columns: list[str], values: Floats) -> dict[str, float]:
    """Sums over each column's features, largest first."""
    totals: dict[str, float] = {}
    # A table with no feature left still has one constant placeholder, which no column names.
    for column, value in zip(columns, values.tolist(), strict=False):
        name = "(vector)" if column == WHOLE else column
        totals[name] = totals.get(name, 0.0) + value
    return dict(sorted(totals.items(), key=lambda item: -abs(item[1])))


def column_weights(blend: Blend) -> dict[str, float]:
    """Each column's share of the distance between two typical rows."""
    for vote in blend.by_weight:
        if isinstance(vote, Vote) and isinstance(vote.view, TableView):
            X = np.asarray(vote.training_rows)
            sample = X[:: len(X) // _ROWS_FOR_TYPICAL_GAPS + 1].astype(np.float64)
            gaps = np.abs(sample - np.random.default_rng(0).permutation(sample)).mean(axis=0)
            return _by_column([column.name for column in vote.view.encoding.sources], gaps / (gaps.sum() or 1))
    return {}


def shown_columns(names: list[str], weights: dict[str, float]) -> list[str]:
    """The columns that matter most, in the table's order."""
    leading = sorted(names, key=lambda name: -weights.get(name, 1.0))[:_SHOWN_COLUMNS]
    return [name for name in names if name in leading]


def _listed(title: str, values: dict[str, float], form: str, most: int = _SHOWN_COLUMNS) -> list[str]:
    items = [f"{cell_text(name)} ({value:{form}})" for name, value in list(values.items())[:most]]
    return [f"{title}: {', '.join(items)}"] if items else []


@dataclass(frozen=True)
class Explanation:
    """The account of one prediction. Print it, or pass it to `Report`.

    Attributes
    ----------
    prediction : label or float
    probabilities : dict of label to float
        From the likeliest class. Empty for numbers.
    query : polars.DataFrame
        The row's own cells.
    neighbors : polars.DataFrame
        Each voter's row number, weight, distance and target.
    rows : polars.DataFrame
        The same training rows' cells.
    column_weights : dict of str to float
        Each column's share of the distance.
    linear_terms : dict of str to float
        How far each column moves the linear member's score from that of the average row.
    blend : dict of str to float
        Each member's share.
    """

    prediction: Any
    probabilities: dict[Any, float]
    query: "pl.DataFrame"
    neighbors: "pl.DataFrame"
    rows: "pl.DataFrame"
    column_weights: dict[str, float]
    linear_terms: dict[str, float]
    blend: dict[str, float]

    def _voters(self) -> list[str]:
        """The lines that show the query above its nearest rows."""
        columns = shown_columns(self.rows.columns, self.column_weights)
        shown = self.neighbors.head(_SHOWN_ROWS)
        table: list[list[Any]] = [[*shown.columns, *columns]]
        if columns:
            cells = [self.query[name][0] if name in self.query else "" for name in columns]
            table.append(["query", *[""] * (shown.width - 1), *cells])
        for place, voter in enumerate(shown.iter_rows(named=True)):
            facts = voter | {"weight": f"{voter['weight']:.1%}", "distance": f"{voter['distance']:.4g}"}
            table.append([*facts.values(), *(self.rows[name][place] for name in columns)])
        lines = [text_table(table)]
        n_more = self.neighbors.height - shown.height
        if n_more:
            lines.append(f"… and {n_more:,} more, with {1 - shown['weight'].sum():.1%} of the vote.")
        return lines

    def __str__(self) -> str:
        lines = [f"Prediction: {cell_text(self.prediction)}"]
        lines += _listed("Probabilities", self.probabilities, ".1%", _SHOWN_CLASSES)
        if len(self.blend) > 1:
            lines += _listed("Blend", self.blend, ".0%")
        if self.neighbors.height:
            lines += ["", *self._voters(), ""]
        lines += _listed("Column weights", self.column_weights, ".0%")
        lines += _listed("Linear terms", self.linear_terms, "+.3g")
        return "\n".join(lines).rstrip()


def explain(predictor: Predictor, query: Inputs, shown_query: Table, training: Table, y: Array) -> Explanation:
    """Account for the prediction of one row, given the training rows as they are shown and their targets."""
    import polars as pl

    blend, target = predictor.blend, predictor.blend.target
    outputs = predictor.outputs(query)
    row = blend.preparation.apply(query)
    linear = blend.leading(Linear)
    has_table = bool(blend.preparation.columns.columns)
    prepared_training = Prepared(blend.preparation.columns.read(training) if has_table else np.empty((0, 0)), {})
    found = (member.comparable(row, prepared_training) for member in blend.by_weight)
    nobody = Comparable(np.empty(0, np.int64), np.empty(0), np.empty(0))
    voters, distances, shares = next((rows for rows in found if rows is not None), nobody)
    voters_targets = pl.Series(target.labels(y[voters]).tolist(), strict=False)
    likeliest = np.argsort(-outputs[0], kind="stable")[: target.n_classes]
    return Explanation(
        prediction=target.labels(target.answers(outputs)).tolist()[0],
        probabilities=dict(zip(target.labels(likeliest).tolist(), outputs[0, likeliest].tolist(), strict=True)),
        query=shown_query.to_polars(),
        neighbors=pl.DataFrame({"row": voters, "weight": shares, "distance": distances, "target": voters_targets}),
        rows=training.take(voters).to_polars(),
        column_weights=column_weights(blend),
        linear_terms={} if linear is None else _by_column(*linear.terms(row, int(outputs.argmax()))),
        blend=blend.shares(),
    )
