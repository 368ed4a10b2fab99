"""What lies behind a prediction: what each column contributes, and the training rows that are most alike."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nearfit.auto.blend import Blend
from nearfit.auto.contributions import Contributions
from nearfit.auto.intake import WHOLE, Inputs
from nearfit.auto.members.base import Comparable, Member
from nearfit.auto.members.ridge import Linear
from nearfit.auto.members.vectors import VectorKernel
from nearfit.auto.members.views import TableView
from nearfit.auto.members.vote import Vote
from nearfit.auto.predictor import Predictor
from nearfit.auto.preparation import Prepared
from nearfit.runtime.arrays import Array, Floats, Ints, UserData
from nearfit.runtime.text import cell_text, counted, rounded, text_table
from nearfit.tables.lookup import column_names
from nearfit.tables.table import Table

if TYPE_CHECKING:
    import polars as pl

_SHOWN_ROWS = 10
_SHOWN_COLUMNS = 12
_SHOWN_CLASSES = 5
_SHOWN_REASONS = 8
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
    leading = sorted(names, key=lambda name: -abs(weights.get(name, 0.0)))[:_SHOWN_COLUMNS]
    return [name for name in names if name in leading]


def in_order_of(X: UserData, known: list[str], credits: dict[str, Floats]) -> dict[str, Floats]:
    """Each column's credits, for all of X's columns if they have names, and otherwise for the `known` ones."""
    zeros = np.zeros_like(next(iter(credits.values())))
    given = column_names(X)
    names = given if credits.keys() <= set(given) else known or list(credits)
    return {name: credits.get(name, zeros) for name in names}


def change_text(credit: float, *, of_a_chance: bool) -> str:
    """A column's credit with its sign, in percentage points or in the target's units."""
    if of_a_chance:
        return f"{100 * credit:+.1f} points"
    sign = "+" if credit >= 0 else "-"
    return sign + rounded(abs(credit))


def cause_text(name: str, cell: object) -> str:
    """Such as `age = 41` or `age is empty`."""
    return f"{cell_text(name, 40)} is empty" if cell is None else f"{cell_text(name, 40)} = {cell_text(cell, 40)}"


class Step(NamedTuple):
    """One line of the reasons for a prediction, with its value in words and as a number."""

    cause: str
    text: str
    value: float


class Training(NamedTuple):
    """The training rows as they are shown, their targets, and their numbers in the X that `fit` was given."""

    table: Table
    y: Array
    numbers: Ints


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
    contributions : dict of str to float
        Each column's part in the prediction, largest first. Empty for vectors, strings, series and graphs.
    subject : label or None
        The class whose chance the contributions are to. None for numbers.
    usual : float or None
        That chance, or the prediction, for a usual training row. The contributions lead from it to this row's.
    query : polars.DataFrame
        The row's own cells.
    neighbors : polars.DataFrame
        The row number, weight, distance and target of each row that the heaviest member finds most alike.
    rows : polars.DataFrame
        The same training rows' cells.
    column_weights : dict of str to float
        Each column's share of the distance.
    linear_terms : dict of str to float
        How far each column moves the linear member's score from that of the average row. That is only one member.
    blend : dict of str to float
        Each member's share.
    """

    prediction: Any
    probabilities: dict[Any, float]
    contributions: dict[str, float]
    subject: Any
    usual: float | None
    query: "pl.DataFrame"
    neighbors: "pl.DataFrame"
    rows: "pl.DataFrame"
    column_weights: dict[str, float]
    linear_terms: dict[str, float]
    blend: dict[str, float]

    @property
    def prediction_text(self) -> str:
        """The label, or the number as a person would write it."""
        return cell_text(self.prediction) if self.probabilities else rounded(self.prediction, 4)

    def reasons(self) -> list[Step]:
        """The steps that lead from the usual prediction, through the largest contributions, to this one."""
        if self.usual is None:
            return []
        of_a_chance = bool(self.probabilities)
        quantity = f"chance of {cell_text(self.subject, 30)}" if of_a_chance else "prediction"
        start, end = (
            Step(f"{whose} {quantity}", f"{value:.1%}" if of_a_chance else rounded(value, 4), value)
            for whose, value in [("Usual", self.usual), ("This row's", self.usual + sum(self.contributions.values()))]
        )
        leading, others = list(self.contributions)[:_SHOWN_REASONS], list(self.contributions)[_SHOWN_REASONS:]
        credits = {cause_text(name, self.query[name][0]): self.contributions[name] for name in leading}
        if others:
            credits[counted(len(others), "other column")] = sum(self.contributions[name] for name in others)
        steps = [Step(cause, change_text(own, of_a_chance=of_a_chance), own) for cause, own in credits.items()]
        return [start, *steps, end]

    def _voters(self) -> list[str]:
        """The lines that show the query above its nearest rows."""
        columns = shown_columns(self.rows.columns, self.contributions)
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
        lines = [f"Prediction: {self.prediction_text}"]
        lines += _listed("Probabilities", self.probabilities, ".1%", _SHOWN_CLASSES)
        if self.usual is not None:
            lines += ["", text_table([(step.cause, step.text) for step in self.reasons()])]
        if self.neighbors.height:
            lines += ["", "The most comparable training rows:", *self._voters()]
        return "\n".join(lines).rstrip()


def _finders(blend: Blend, credits: dict[str, float]) -> list[Member]:
    """Who to ask for like rows, in turn: the vote on the block that mattered most, if one did, and then by weight."""
    heaviest = blend.by_weight[0]
    blocks = [*list(credits)[:1], *([heaviest.view.name] if isinstance(heaviest, VectorKernel) else [])]
    return [*filter(None, map(blend.vote_on, blocks)), *blend.by_weight]


def explain(
    predictor: Predictor,
    query: Inputs,
    shown_query: Table,
    training: Training,
    reasons: tuple[list[str], Contributions] | None,
) -> Explanation:
    """Account for the prediction of one row. `reasons` has the names of the columns, and their credits."""
    import polars as pl

    blend, target = predictor.blend, predictor.blend.target
    outputs = predictor.outputs(query)
    row = blend.preparation.apply(query)
    linear = blend.leading(Linear)
    has_table = bool(blend.preparation.columns.columns)
    prepared_training = Prepared(blend.preparation.columns.read(training.table) if has_table else np.empty((0, 0)), {})
    likeliest = np.argsort(-outputs[0], kind="stable")[: target.n_classes]
    credits, subject, usual = {}, None, None
    if reasons is not None:
        names, found_credits = reasons
        credits, usual = _by_column(names, found_credits.credits[0]), float(found_credits.usual[0])
        subject = target.labels(found_credits.subjects).tolist()[0] if target.n_classes else None
    found = (member.comparable(row, prepared_training) for member in _finders(blend, credits))
    nobody = Comparable(np.empty(0, np.int64), np.empty(0), np.empty(0))
    voters, distances, shares = next((rows for rows in found if rows is not None), nobody)
    voters_targets = pl.Series(target.labels(training.y[voters]).tolist(), strict=False)
    return Explanation(
        contributions=credits,
        subject=subject,
        usual=usual,
        prediction=target.labels(target.answers(outputs)).tolist()[0],
        probabilities=dict(zip(target.labels(likeliest).tolist(), outputs[0, likeliest].tolist(), strict=True)),
        query=shown_query.to_polars(),
        neighbors=pl.DataFrame(
            {"row": training.numbers[voters], "weight": shares, "distance": distances, "target": voters_targets}
        ),
        rows=training.table.take(voters).to_polars(),
        column_weights=column_weights(blend),
        linear_terms={} if linear is None else _by_column(*linear.terms(row, int(outputs.argmax()))),
        blend=blend.shares(),
    )
