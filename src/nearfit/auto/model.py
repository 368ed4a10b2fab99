"""What `AutoClassifier` and `AutoRegressor` share."""

import warnings
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions

from nearfit.auto.blend import BASELINE
from nearfit.auto.contributions import usual_rows
from nearfit.auto.estimate import GIVEN, Estimate, RowLosses, joined, row_losses
from nearfit.auto.findings import FindingWarning
from nearfit.auto.holdout import Holdout
from nearfit.auto.insight import Insight
from nearfit.auto.intake import Inputs, Intake
from nearfit.auto.procedure import carry_out
from nearfit.auto.survey.plan import survey
from nearfit.auto.target import Target
from nearfit.auto.task import Task
from nearfit.encoding.unfamiliar import Unfamiliar
from nearfit.estimators.base import fitting
from nearfit.estimators.targets import encode_labels, label_targets, misaligned, row_weights
from nearfit.runtime.arrays import Array, Floats, Ints, UserData
from nearfit.runtime.blas import serial_blas
from nearfit.runtime.threads import using_threads
from nearfit.selection.curve import RULES

_FEWEST_ROWS = 5


def require_level(level: float) -> None:
    """Refuse a share of rows to cover that is not one."""
    if not 0 < level < 1:
        raise ValueError(f"The level must lie between 0 and 1, not {level}.")


class AutoModel(Insight):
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

    def _row_weights(self, sample_weight: UserData, target: Target) -> Floats | None:
        """The checked weights of the training rows, if they have any."""
        return row_weights(sample_weight, len(self._y))

    def _check_alignment(self, X: UserData, **others: UserData) -> None:
        message = misaligned(X, **others)
        if message is not None:
            raise ValueError(message)

    def check_parameters(self) -> None:
        """Raise ValueError for an argument that `fit` would refuse, before any data has been read."""
        self._validate_params()
        self._member_names()

    def _group_codes(self, groups: UserData, n_rows: int) -> Ints | None:
        if groups is None:
            return None
        return encode_labels(label_targets(self, np.asarray(groups).astype(str), n_rows, many_outputs=False))[1]

    @fitting
    def fit(self, X: UserData, y: UserData, groups: UserData = None, sample_weight: UserData = None) -> Self:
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
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts, in fitting and in the estimate. Only the proportions matter, and a row of weight
            0 is left out.

        Returns
        -------
        self
            The fitted estimator.
        """
        intake, inputs = Intake.learn(X, self.metric, self.metric_params, self.encoder)
        if self.model == "linear" and intake.holds_objects:
            raise ValueError(f"A linear model needs numbers, not the objects that {self.metric!r} compares.")
        target, self._y = self._learn_target(y, inputs.n_rows)
        settings = self._settings()
        groups = self._group_codes(groups, inputs.n_rows)
        holdout = Holdout(inputs.n_rows, settings.seed, target.strata(self._y), groups).following(self.cv, self._y)
        weights = self._row_weights(sample_weight, target)
        if weights is not None and not weights.all():
            self._row_numbers = kept = np.flatnonzero(weights)
            inputs = inputs.take(kept)
            holdout = holdout.take(kept)
            self._y = self._y[kept]
            weights = weights[kept]
        if inputs.n_rows < _FEWEST_ROWS:
            raise ValueError(f"Fitting and scoring need at least {_FEWEST_ROWS} rows, but n_samples={inputs.n_rows}.")
        weights = None if weights is None or weights.min() == weights.max() else weights / weights.mean()

        with serial_blas:  # BLAS rounds differently on different numbers of threads.
            plan = survey(intake, inputs, target, self._y, holdout, self.time)
            intake = intake.with_roles(plan.roles)
            task = Task(intake, plan.roles, plan.inputs, target, self._y, plan.holdout, settings, weights, plan.times)
            self._router, self.estimate_, self.findings_, self.importances_ = carry_out(plan, task)

        if plan.entity is not None and self._router.known is None:
            intake = intake.with_roles(plan.roles | {plan.entity: "identifier"})
        self._intake = replace(intake, media=self._blend.preparation.media)
        self._table = intake.shown(plan.inputs)
        self.time_ = plan.time
        if self._mixer is not None:
            self._usual = self._mixer.pooled(plan.inputs.take(usual_rows(self._y, weights, len(self._mixer.names))))
        if not intake.holds_objects:
            self.n_features_in_ = len(intake.roles) or intake.width
        if intake.named:
            self.feature_names_in_ = np.array(list(intake.roles), object)
        self.n_samples_fit_ = inputs.n_rows
        for finding in self.findings_:
            warnings.warn(finding, FindingWarning, stacklevel=3)
        return self

    def _losses(self, inputs: Inputs, y: Array) -> RowLosses:
        return self._losses_beside_members(self._outputs(inputs), inputs, y)

    def _losses_beside_members(self, own_outputs: Floats, inputs: Inputs, y: Array) -> RowLosses:
        with using_threads(self.n_jobs):
            outputs = self._router.general.member_outputs(inputs)
        baseline = outputs.pop(BASELINE)
        outputs |= {self._blend.name: own_outputs, BASELINE: baseline}
        return row_losses(self._blend.target, outputs, self._blend.name, y)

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
            `losses[model][loss]` is an array of shape (n_rows,). The keys are those of `estimate_.scores`, and
            "outcomes" for the predictions beside the truth.
        """
        self._check_alignment(X, y=y)
        inputs = self._read(X)
        truth = self._known_targets(y, inputs.n_rows)
        return joined([self._losses(batch, truth[rows]) for rows, batch in self._batches(inputs)])

    def evaluate(self, X: UserData, y: UserData, sample_weight: UserData = None) -> Estimate:
        """Measure the members, the blend and the baseline on labelled rows.

        Parameters
        ----------
        X : rows in any form that `fit` takes
        y : array-like of shape (n_rows,)
            The truth. A label that the model never saw counts as a mistake.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts.

        Returns
        -------
        Estimate
            Mean losses with their standard errors, in the form of `estimate_`. A regressor adds the `coverage` and
            `width` of its 90% intervals.
        """
        self._check_alignment(X, sample_weight=sample_weight)
        losses = self.losses(X, y)
        return Estimate.of(self._blend.target, losses, GIVEN, weights=row_weights(sample_weight, len(y)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        tags.input_tags.sparse = True
        return tags
