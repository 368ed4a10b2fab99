"""What a fitted auto model can say of its predictions and of its training rows."""

from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from nearfit.auto import explain
from nearfit.auto.audit import Audit, audit
from nearfit.auto.contributions import Contributions, contributions, usual_rows
from nearfit.auto.effects import mean_outputs, rows_spanning
from nearfit.auto.holdout import Holdout
from nearfit.auto.hybrids import Mixer
from nearfit.auto.intake import WHOLE, Inputs
from nearfit.auto.members.vote import Vote
from nearfit.auto.state import FittedAuto
from nearfit.auto.task import Task
from nearfit.runtime.arrays import Ints, UserData
from nearfit.runtime.blas import serial_blas
from nearfit.runtime.threads import using_threads
from nearfit.tables.lookup import rows_with
from nearfit.tables.names import require_name

if TYPE_CHECKING:
    import polars as pl


class Insight(FittedAuto):
    """Reasons, effects, neighbours and the audit."""

    @cached_property
    def _mixer(self) -> Mixer | None:
        return Mixer.of(self._intake)

    def _training_inputs(self, rows: Ints | slice) -> Inputs:
        """Training rows, read again from their cells or taken from the vote."""
        if self._table.columns and not self._intake.holds_objects:
            return self._intake.read_table(self._table.take(rows))
        vote = self._blend.leading(Vote)
        if vote is None:
            raise ValueError(
                "This needs the training rows, which a model of vectors keeps only if it has a kNN member."
            )
        return Inputs(self._table, {WHOLE: vote.training_rows}).take(rows)

    def _walkers(self) -> tuple[Mixer, Inputs]:
        """The mixer of rows, and the usual ones."""
        self._require_fitted()
        if self._mixer is None:
            raise ValueError("Strings, series, graphs and sparse rows have no columns to credit with a prediction.")
        if hasattr(self, "_usual"):
            return self._mixer, self._usual
        return self._mixer, self._training_inputs(usual_rows(self._y, None, len(self._mixer.names)))

    def _contributions(self, inputs: Inputs) -> Contributions:
        return contributions(*self._walkers(), inputs, self._outputs, self._blend.target.subject)

    def contributions(self, X: UserData) -> "pl.DataFrame":
        """Give each column's part in each prediction: its Shapley value for the whole blend, from seeded samples.

        A row's values and one constant add up to its prediction: the number, the chance of `positive_` or, with more
        than two classes, that of the predicted class. The constant is the same output's mean over usual training rows.
        Each row costs about 1,400 predictions.

        Parameters
        ----------
        X : rows in any form that `fit` takes, or a dict of one row

        Returns
        -------
        polars.DataFrame of shape (n_rows, n_columns)
            With X's columns, in its order. One that the model does not use gets 0.
        """
        import polars as pl

        mixer, _ = self._walkers()
        credits = self._contributions(self._read(X)).credits
        return pl.DataFrame(explain.in_order_of(X, list(self.roles_), dict(zip(mixer.names, credits.T, strict=True))))

    def effect(self, column: str) -> "pl.DataFrame":
        """Give the mean prediction for usual training rows, as one column takes each of its values in turn.

        Parameters
        ----------
        column : str
            The name of a column of numbers, dates or categories that the model uses.

        Returns
        -------
        polars.DataFrame
            `value`, from the column's 1st to 99th percentile or over its ten commonest categories. Then `prediction`,
            or `p_<class>` for each class.
        """
        import polars as pl

        mixer, usual = self._walkers()
        name = require_name(column, [own for own in mixer.in_table if own not in self.encoders_])
        rows = rows_spanning(self._table.columns[name])
        cells = self._table.take(rows)
        # Text and images are the usual rows' own, so nothing is encoded again.
        blocks = usual.take(np.zeros(len(rows), np.int64)).blocks if self.encoders_ else None
        values = self._training_inputs(rows) if blocks is None else Inputs(cells, blocks)
        means = mean_outputs(mixer, usual, name, values, self._outputs)
        titles = [f"p_{label}" for label in self.classes_.tolist()] if hasattr(self, "classes_") else ["prediction"]
        return pl.DataFrame({"value": cells.to_polars()[name], **dict(zip(titles, means.T, strict=True))})

    def _explanation(self, query: Inputs) -> explain.Explanation:
        has_reasons = bool(self._mixer and self._mixer.in_table and (hasattr(self, "_usual") or not self.encoders_))
        reasons = (self._walkers()[0].names, self._contributions(query)) if has_reasons else None
        training = explain.Training(self._table, self._y, self.training_row_numbers_)
        with using_threads(self.n_jobs):
            predictor = self._router.predictor_for(query)
            return explain.explain(predictor, query, self._intake.shown(query), training, reasons)

    def explain(self, X: UserData, row: UserData = 0, *, by: str | None = None) -> Any:
        """Give the reasons for a prediction, and the training rows that are most like its own.

        Parameters
        ----------
        X : rows in any form that `fit` takes, or a dict of one row
        row : int or list of int, default=0
            Which row or rows of X, counted from 0. With `by`, their IDs.
        by : str, default=None
            The column of X that holds the IDs. Each ID that is asked for must occur once.

        Returns
        -------
        Explanation or list of Explanation
            A list if `row` is one.
        """
        inputs = self._read(X)
        wanted = list(row) if np.ndim(row) else [row]
        rows = wanted if by is None else rows_with(X, by, wanted)
        for number in rows:
            if not (isinstance(number, Integral) and 0 <= int(number) < inputs.n_rows):
                raise ValueError(f"There is no row {number}: the rows are numbered from 0 to {inputs.n_rows - 1}.")
        explanations = [self._explanation(inputs.take(slice(number, number + 1))) for number in rows]
        return explanations if np.ndim(row) else explanations[0]

    def kneighbors(self, X: UserData = None, n_neighbors: int = 5, return_distance: bool = True) -> Any:
        """Find the nearest training rows, by the distance of the vote that has the most say.

        Parameters
        ----------
        X : rows in any form that `fit` takes, or a dict of one row, default=None
            None asks for each training row's neighbours, without itself.
        n_neighbors : int, default=5
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_rows, n_neighbors)
            Nearest first. Only with `return_distance`.
        rows : ndarray of shape (n_rows, n_neighbors)
            Their numbers in the X that `fit` was given.
        """
        self._require_fitted()
        vote = self._blend.leading(Vote)
        if vote is None:
            raise ValueError("Neighbours come from the kNN member, which this model was fitted without.")
        with using_threads(self.n_jobs):
            queries = None if X is None else vote.view.matrix(self._blend.preparation.apply(self._read(X)))
            distances, rows = vote.model.kneighbors(queries, n_neighbors)
        rows = self.training_row_numbers_[rows]
        return (distances, rows) if return_distance else rows

    def rows_near(self, row: int, count: int) -> list[int]:
        """The training rows nearest to one of them, by the distance of the vote that has the most say.

        Parameters
        ----------
        row : int
            A place in `training_rows_`.
        count : int
            How many other rows to find.

        Returns
        -------
        list of int
            Their places, nearest first. Empty if the model has no vote.
        """
        vote = self._blend.leading(Vote)
        if vote is None:
            return []
        _, found = vote.model.kneighbors(vote.training_rows[row : row + 1], min(count + 1, self.n_samples_fit_))
        return [other for other in found[0].tolist() if other != row][:count]

    def audit(self) -> Audit:
        """Find training rows that deserve a second look: likely wrong labels, near-duplicates and outliers.

        Every row is predicted by members fitted without it, in five folds, so this takes longer than `fit`. Training
        images are read again from their paths.

        Returns
        -------
        Audit
            Its `mislabelled`, `duplicates` and `outliers` are frames, with the most suspect row first.
        """
        self._require_fitted()
        target, settings = self._blend.target, self._settings()
        holdout = Holdout(self.n_samples_fit_, settings.seed, target.strata(self._y))
        with using_threads(self.n_jobs), serial_blas:
            inputs = self._training_inputs(slice(None))
            task = Task(self._intake, self.roles_, inputs, target, self._y, holdout, settings)
            return audit(task, self._blend, self.training_row_numbers_)
