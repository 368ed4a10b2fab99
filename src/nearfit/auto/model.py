"""What `AutoClassifier` and `AutoRegressor` share."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from nearfit.auto import explain
from nearfit.auto.blend import BASELINE, Blend
from nearfit.auto.estimate import Estimate, RowLosses, joined
from nearfit.auto.findings import FindingWarning
from nearfit.auto.fitting import HeldOut
from nearfit.auto.holdout import Holdout
from nearfit.auto.intake import Inputs, Intake
from nearfit.auto.members.base import Member, Whole
from nearfit.auto.members.registry import MEMBERS, TITLES
from nearfit.auto.members.ridge import Linear
from nearfit.auto.members.vote import Vote
from nearfit.auto.predictor import Predictor, Router
from nearfit.auto.procedure import carry_out
from nearfit.auto.survey.plan import survey
from nearfit.auto.target import Target
from nearfit.auto.task import Settings, Task
from nearfit.encoding.columns import TableColumns
from nearfit.encoding.media import MediaEncoder
from nearfit.encoding.roles import Role
from nearfit.encoding.unfamiliar import Unfamiliar, UnfamiliarValuesWarning
from nearfit.estimators.base import Estimator, fitting
from nearfit.estimators.targets import encode_labels, label_targets, misaligned
from nearfit.runtime.arrays import Array, Floats, Ints, UserData, spans
from nearfit.runtime.blas import serial_blas
from nearfit.runtime.stored import Shape, require
from nearfit.runtime.threads import using_threads
from nearfit.selection.curve import RULES, Selection
from nearfit.tables.columns import Column
from nearfit.tables.table import Table
from nearfit.tuning.candidates import as_list

_FEWEST_ROWS = 5
_ROWS_AT_ONCE = 1 << 15
# A batch of at least this many rows is remarked on if more than this share of a column is odd.
_FEWEST_TO_COMPARE, _MOST_OF_A_COLUMN = 20, 0.5
_ROWS_COMPARED = 1000


def require_level(level: float) -> None:
    """Refuse a share of rows to cover that is not one."""
    if not 0 < level < 1:
        raise ValueError(f"The level must lie between 0 and 1, not {level}.")


class AutoModel(Estimator):
    """The base of the auto models. Subclasses say how targets are read."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "model": [StrOptions({"auto", "knn", "linear"})],
        "cv": [Interval(Integral, 2, None, closed="left"), StrOptions({"loo"}), "cv_object"],
        "time": [str, None],
        "rule": [StrOptions(set(RULES))],
        "metric": [str, None],
        "metric_params": [dict, None],
        "bandwidth": [Interval(Real, 0, None, closed="neither"), None],
        "encoder": [str, None],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }

    estimate_: Estimate
    findings_: list[str]
    _intake: Intake
    _router: Router
    _table: Table  # the training rows, as they are shown
    _y: Annotated[Array, Shape("n_rows")]  # class codes, or numbers

    def __init__(
        self,
        *,
        model: str = "auto",
        members: UserData = None,
        cv: UserData = None,
        time: str | None = "auto",
        rule: str = "best",
        metric: str | None = None,
        metric_params: dict[str, Any] | None = None,
        n_neighbors: UserData = None,
        weights: UserData = None,
        bandwidth: float | None = None,
        encoder: str | None = None,
        random_state: UserData = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.members = members
        self.cv = cv
        self.time = time
        self.rule = rule
        self.metric = metric
        self.metric_params = metric_params
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.bandwidth = bandwidth
        self.encoder = encoder
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _learn_target(self, y: UserData, n_rows: int) -> tuple[Target, Array]:
        """The kind of target, and the training rows' class codes or numbers."""
        raise NotImplementedError

    def _known_targets(self, y: UserData, n_rows: int) -> Array:
        """Later rows' class codes or numbers."""
        raise NotImplementedError

    def _check_alignment(self, X: UserData, **others: UserData) -> None:
        message = misaligned(X, **others)
        if message is not None:
            raise ValueError(message)

    def check_parameters(self) -> None:
        """Raise ValueError for an argument that `fit` would refuse, before any data has been read."""
        self._validate_params()
        self._member_names()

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

    def _group_codes(self, groups: UserData, n_rows: int) -> Ints | None:
        if groups is None:
            return None
        return encode_labels(label_targets(self, np.asarray(groups).astype(str), n_rows, many_outputs=False))[1]

    @fitting
    def fit(self, X: UserData, y: UserData, groups: UserData = None) -> Self:
        """Encode the columns, tune and blend the members, and estimate the error on new rows.

        Parameters
        ----------
        X : data frame, dict of columns, list of dicts, or array-like of shape (n_rows, n_columns)
            Numbers, dates, categories, text and paths of images, with gaps or without. With a `metric` for strings,
            series or graphs, a list of those.
        y : array-like of shape (n_rows,)
            Labels of any type for the classifier, and numbers for the regressor.
        groups : array-like of shape (n_rows,), default=None
            Rows of one group, such as one patient's, are always held out together.

        Returns
        -------
        self
            The fitted estimator.
        """
        intake, inputs = Intake.learn(X, self.metric, self.metric_params, self.encoder)
        if self.model == "linear" and intake.holds_objects:
            raise ValueError(f"A linear model needs numbers, not the objects that {self.metric!r} compares.")
        target, self._y = self._learn_target(y, inputs.n_rows)
        if inputs.n_rows < _FEWEST_ROWS:
            raise ValueError(f"Fitting and scoring need at least {_FEWEST_ROWS} rows, but n_samples={inputs.n_rows}.")

        settings = self._settings()
        holdout = Holdout(
            inputs.n_rows, settings.seed, target.strata(self._y), self._group_codes(groups, inputs.n_rows)
        )
        with serial_blas:  # BLAS rounds differently on different numbers of threads.
            plan = survey(intake, inputs, target, self._y, holdout.following(self.cv, self._y), self.time)
            intake = intake.with_roles(plan.roles)
            task = Task(intake, plan.roles, plan.inputs, target, self._y, plan.holdout, settings, plan.time)
            self._router, self.estimate_, self.findings_ = carry_out(plan, task)

        if plan.entity is not None and self._router.known is None:
            intake = intake.with_roles(plan.roles | {plan.entity: "identifier"})
        self._intake = replace(intake, media=self._blend.preparation.media)
        self._table = intake.shown(plan.inputs)
        if not intake.holds_objects:
            self.n_features_in_ = len(intake.roles) or intake.width
        if intake.named:
            self.feature_names_in_ = np.array(list(intake.roles), object)
        self.n_samples_fit_ = inputs.n_rows
        for finding in self.findings_:
            warnings.warn(finding, FindingWarning, stacklevel=3)
        return self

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
            for member in blend.by_weight:
                member.require_part_of(Whole(blend.preparation.columns, intake.block_names, target, len(self._y)))
        if self._router.known is not None:
            TableColumns([self._router.known.column]).require_among(intake.columns)
        if self._router.general.lookup is not None:
            self._router.general.lookup.space.encoding.columns.require_among(intake.columns)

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

    def _losses(self, inputs: Inputs, y: Array) -> RowLosses:
        with using_threads(self.n_jobs):
            outputs = self._router.general.member_outputs(inputs)
        baseline = outputs.pop(BASELINE)
        outputs |= {self._blend.name: self._outputs(inputs), BASELINE: baseline}
        return {name: self._blend.target.losses(own, y) for name, own in outputs.items()}

    def unfamiliar(self, X: UserData) -> Unfamiliar:
        """Count the cells that are unlike the training rows': new gaps, new categories and far-off numbers.

        Parameters
        ----------
        X : rows in any form that `fit` takes, or a dict of one row

        Returns
        -------
        Unfamiliar
            Its `counts` are by column and by the way of being odd, and its `notes()` put them in words.
        """
        self._require_fitted()
        inputs = replace(self._intake, media={}).read(X)
        return Unfamiliar.of(self._blend.preparation.columns, inputs.table, inputs.vector_gaps)

    def losses(self, X: UserData, y: UserData) -> RowLosses:
        """Each row's losses under the members, the blend and the baseline.

        Parameters
        ----------
        X : rows in any form that `fit` takes
        y : array-like of shape (n_rows,)
            The truth. A label that the model never saw counts as a mistake.

        Returns
        -------
        dict
            `losses[model][loss]` is an array of shape (n_rows,). The keys are those of `estimate_.scores`.
        """
        self._check_alignment(X, y=y)
        inputs = self._read(X)
        truth = self._known_targets(y, inputs.n_rows)
        return joined([self._losses(batch, truth[rows]) for rows, batch in self._batches(inputs)])

    def evaluate(self, X: UserData, y: UserData) -> Estimate:
        """Measure the members, the blend and the baseline on labelled rows.

        Parameters
        ----------
        X : rows in any form that `fit` takes
        y : array-like of shape (n_rows,)
            The truth. A label that the model never saw counts as a mistake.

        Returns
        -------
        Estimate
            Mean losses with their standard errors, in the form of `estimate_`. A regressor adds the `coverage` and
            `width` of its 90% intervals.
        """
        return Estimate.of(self.losses(X, y), None, "given for testing")

    def explain(self, X: UserData, row: int = 0) -> explain.Explanation:
        """Show the training rows, column weights and linear terms behind one prediction.

        Parameters
        ----------
        X : rows in any form that `fit` takes, or a dict of one row
        row : int, default=0
            Which row of X, counted from 0.

        Returns
        -------
        Explanation
        """
        inputs = self._read(X)
        if not 0 <= row < inputs.n_rows:
            raise ValueError(f"There is no row {row}: the rows are numbered from 0 to {inputs.n_rows - 1}.")
        query = inputs.take(slice(row, row + 1))
        with using_threads(self.n_jobs):
            return explain.explain(
                self._router.predictor_for(query), query, self._intake.shown(query), self._table, self._y
            )

    def rows_near(self, row: int, count: int) -> list[int]:
        """The training rows nearest to one of them, by the distance of the vote that has the most say.

        Parameters
        ----------
        row : int
            A training row, counted from 0.
        count : int
            How many other rows to find.

        Returns
        -------
        list of int
            Nearest first. Empty if the model has no vote.
        """
        vote = self._blend.leading(Vote)
        if vote is None:
            return []
        _, found = vote.model.kneighbors(vote.training_rows[row : row + 1], min(count + 1, self.n_samples_fit_))
        return [other for other in found[0].tolist() if other != row][:count]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        tags.input_tags.sparse = True
        return tags
