"""What a fitted auto model holds, and how it reads and answers new rows."""

import warnings
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import numpy as np
from sklearn.utils import check_random_state

from nearfit.auto import explain
from nearfit.auto.blend import Blend
from nearfit.auto.estimate import Estimate
from nearfit.auto.fitting import HeldOut
from nearfit.auto.hybrids import Mixer
from nearfit.auto.intake import Inputs, Intake
from nearfit.auto.members.base import Member, Whole
from nearfit.auto.members.registry import MEMBERS, TITLES
from nearfit.auto.members.ridge import Linear
from nearfit.auto.members.vote import Vote
from nearfit.auto.predictor import Predictor, Router
from nearfit.auto.target import Target
from nearfit.auto.task import Settings
from nearfit.encoding.columns import TableColumns
from nearfit.encoding.media import MediaEncoder
from nearfit.encoding.roles import Role
from nearfit.encoding.unfamiliar import Unfamiliar, UnfamiliarValuesWarning
from nearfit.estimators.base import Estimator
from nearfit.runtime.arrays import Array, Floats, Ints, UserData, spans
from nearfit.runtime.stored import MayBeAbsent, Shape, require
from nearfit.runtime.threads import using_threads
from nearfit.selection.curve import Selection
from nearfit.tables.columns import Column
from nearfit.tables.table import Table
from nearfit.tuning.candidates import as_list

_ROWS_AT_ONCE = 1 << 15
# A batch of at least this many rows is remarked on if more than this share of a column is odd.
_FEWEST_TO_COMPARE = 20
_MOST_OF_A_COLUMN = 0.5
_ROWS_COMPARED = 1000


class FittedAuto(Estimator):
    """The stored state of the auto models, and the public facts that follow from it."""

    model: str
    members: UserData
    rule: str
    metric: str | None
    metric_params: dict[str, Any] | None
    n_neighbors: UserData
    weights: UserData
    bandwidth: float | None
    random_state: UserData
    n_jobs: int | None

    estimate_: Estimate
    findings_: list[str]
    _intake: Intake
    _router: Router
    _table: Table  # the training rows, as they are shown
    _y: Annotated[Array, Shape("n_rows")]  # class codes, or numbers
    # Format 1 has none of these.
    importances_: Annotated[dict[str, float], MayBeAbsent]
    time_: Annotated[str | None, MayBeAbsent]
    _usual: Annotated[Inputs, MayBeAbsent]  # the rows that a query is compared with, if rows have columns
    _row_numbers: Annotated[Ints, Shape("n_rows"), MayBeAbsent]  # only if rows of weight 0 were left out

    def _forget(self) -> None:
        super()._forget()
        for name in ("_usual", "_row_numbers"):  # The next fit may not set them.
            self.__dict__.pop(name, None)

    def _member_names(self) -> tuple[str, ...]:
        if self.members is None:
            return tuple(TITLES) if self.model == "auto" else (self.model,)
        if self.model != "auto":
            raise ValueError(f"members limits the blend, so it does not go with the model {self.model!r}.")
        names = as_list(self.members)
        if not names or not all(isinstance(name, str) and name in TITLES for name in names):
            raise ValueError(f"members must list some of {', '.join(TITLES)}, not {self.members!r}.")
        return tuple(names)

    def _settings(self) -> Settings:
        return Settings(
            members=self._member_names(),
            plain=self.model != "auto",
            rule=self.rule,
            seed=int(check_random_state(self.random_state).randint(2**30)),
            metric=self.metric,
            metric_params=self.metric_params,
            n_neighbors=self.n_neighbors,
            weights=self.weights,
            bandwidth=self.bandwidth,
        )

    @property
    def _blend(self) -> Blend:
        """The blend for new rows."""
        return self._router.general.blend

    def _check_state(self) -> None:
        super()._check_state()
        target, intake = self._blend.target, self._intake
        require(self.n_samples_fit_ == len(self._y) == self._table.n_rows, "its parts disagree about the rows")
        require(target.holds(self._y), "its targets are not valid")
        for predictor in self._router.predictors:
            blend, rows = predictor.blend, predictor.held_out.rows
            require(((rows >= 0) & (rows < len(self._y))).all(), "a held-out row does not exist")
            require(
                blend.target is target and blend.preparation.media.keys() == intake.media.keys(), "its parts differ"
            )
            blend.preparation.columns.require_among(intake.columns)
            whole = Whole(blend.preparation.columns, intake.block_names, target, len(self._y), intake.row_kind)
            for member in [*blend.by_weight, *(member for member, _ in blend.yardsticks)]:
                member.require_part_of(whole)
        if hasattr(self, "_usual"):
            mixer, usual = Mixer.of(intake), self._usual
            is_whole = mixer is not None and [*usual.table.columns] == mixer.in_table
            require(is_whole and usual.n_rows and usual.blocks.keys() == intake.block_names, "its usual rows are cut")
        if self._router.known is not None:
            TableColumns([self._router.known.column]).require_among(intake.columns)
        if self._router.general.lookup is not None:
            self._router.general.lookup.space.encoding.columns.require_among(intake.columns)

    @property
    def target_(self) -> Target:
        """What is predicted. Its `subject` is the code of the positive class of two, or 0 for numbers."""
        return self._blend.target

    @property
    def held_out_(self) -> HeldOut:
        """The predictions behind the estimate."""
        return self._router.general.held_out

    @property
    def treatments_(self) -> dict[str, str]:
        """What became of each column, in words."""
        roles = self._intake.roles
        words = self._blend.preparation.columns.describe(roles)
        words |= {name: "identifier, used where it is known" for name, role in roles.items() if role == "entity"}
        words |= {name: "part of one vector" for name, role in roles.items() if role == "vector"}
        return words | {name: f"{encoder.kind}, by {encoder.description}" for name, encoder in self.encoders_.items()}

    @property
    def columns_(self) -> list[Column]:
        """The columns that later rows must have, and how each is read."""
        return self._intake.columns

    @property
    def roles_(self) -> dict[str, Role]:
        """What each column was taken for, such as "number", "category" or "identifier"."""
        return self._intake.roles

    @property
    def encoders_(self) -> dict[str, MediaEncoder]:
        """The fitted encoder of each column of text or images."""
        return self._blend.preparation.media

    @property
    def training_rows_(self) -> Table:
        """The training rows' cells. Rows of vectors, series or graphs have no columns."""
        return self._table

    @property
    def training_row_numbers_(self) -> Ints:
        """Each training row's number in the X that `fit` was given. Rows of weight 0 are not among them."""
        return getattr(self, "_row_numbers", np.arange(self.n_samples_fit_))

    @property
    def training_targets_(self) -> Array:
        """The training rows' class codes, which are places in `classes_`, or their numbers."""
        return self._y

    @property
    def column_weights_(self) -> dict[str, float]:
        """Each column's share of the distance between rows, largest first."""
        return explain.column_weights(self._blend)

    @property
    def blend_(self) -> dict[str, float]:
        """Each member's share of the blend."""
        return self._blend.shares()

    @property
    def _described(self) -> list[Member]:
        """The heaviest member of each kind, in the usual order."""
        return [member for member in map(self._blend.leading, MEMBERS) if member is not None]

    @property
    def choices_(self) -> dict[str, str]:
        """The members' settings in words, by subject."""
        return {subject: words for member in self._described for subject, words in member.describe().items()}

    @property
    def selections_(self) -> dict[str, Selection]:
        """The tuning curves behind those settings, by title."""
        return {title: curve for member in self._described for title, curve in member.curves().items()}

    @property
    def coefficients_(self) -> dict[str, list[float]]:
        """The straight linear member's terms, per unit of each column. Each has a value for every score."""
        linear = self._blend.leading(Linear)
        return {} if linear is None else linear.slopes

    @property
    def n_neighbors_(self) -> int | None:
        """The vote's k, or None if there is no vote."""
        vote = self._blend.leading(Vote)
        return None if vote is None else vote.n_neighbours

    @property
    def alpha_(self) -> float | None:
        """The linear member's penalty, or None if there is no such member."""
        linear = self._blend.leading(Linear)
        return None if linear is None else linear.alpha

    def _inputs(self, X: UserData) -> Inputs:
        self._require_fitted()
        with using_threads(self.n_jobs):
            return self._intake.read(X, type(self).__name__)

    def _read(self, X: UserData) -> Inputs:
        """Rows to predict, with a warning if they are unlike the training rows."""
        inputs = self._inputs(X)
        columns = self._blend.preparation.columns
        unfamiliar = Unfamiliar.of_gaps(columns, inputs.table, inputs.vector_gaps)
        if inputs.n_rows >= _FEWEST_TO_COMPARE:
            sample = inputs.table.take(slice(None, None, inputs.n_rows // _ROWS_COMPARED + 1))
            if Unfamiliar.of(columns, sample, {}).notes(_MOST_OF_A_COLUMN):
                unfamiliar = Unfamiliar.of(columns, inputs.table, inputs.vector_gaps)
        for note in unfamiliar.notes(_MOST_OF_A_COLUMN):
            warnings.warn(note, UnfamiliarValuesWarning, stacklevel=3)
        return inputs

    def _batches(self, inputs: Inputs) -> Iterator[tuple[slice, Inputs]]:
        if inputs.n_rows <= _ROWS_AT_ONCE:
            yield slice(None), inputs
            return
        for rows in spans(inputs.n_rows, _ROWS_AT_ONCE):
            yield rows, inputs.take(rows)

    def _answer(self, inputs: Inputs, ask: Callable[[Predictor, Inputs], Array]) -> Array:
        """What `ask` gives for each row, a batch at a time."""
        with using_threads(self.n_jobs):
            return np.concatenate([self._router.answer(batch, ask) for _, batch in self._batches(inputs)])

    def _outputs(self, inputs: Inputs) -> Floats:
        """(n_rows, n_classes) probabilities or (n_rows, 1) numbers."""
        return self._answer(inputs, Predictor.outputs)
