"""Estimators that take raw data, and return a blended model with an honest estimate of its error."""

import math
import warnings
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import column_or_1d

from nearfit.auto import explain
from nearfit.auto.estimate import fit_and_estimate
from nearfit.auto.scores import Estimate, row_losses
from nearfit.auto.source import WHOLE, Intake, Source
from nearfit.auto.task import Settings, Task
from nearfit.estimators.base import Estimator, fitting, keep_arguments
from nearfit.estimators.targets import encode_labels, label_targets, number_targets
from nearfit.inputs.encoder import describe
from nearfit.inputs.unfamiliar import Unfamiliar, UnfamiliarValuesWarning
from nearfit.runtime.arrays import Array, spans
from nearfit.runtime.blas import serial_blas
from nearfit.runtime.threads import using_threads
from nearfit.selection.curve import RULES
from nearfit.tables.labels import match_classes, one_spelling
from nearfit.tables.table import Text

_FEWEST_ROWS, _FEWEST_TO_COMPARE = 5, 20
_ROWS_AT_ONCE = 1 << 16
_MOST_LINEAR_TARGETS = 1 << 31


class AutoModel(Estimator):
    """
    Parameters
    ----------
    model : "auto" blends neighbours and ridge. "knn" and "linear" fit just the one, plainly.
    cv : how rows are held out: None, a number of folds, "loo", a scikit-learn splitter or index pairs.
    rule : "best" or "one_se", for k and alpha.
    metric, metric_params : a distance for rows that are vectors, strings, series or graphs, used as they are.
    n_neighbors, weights, bandwidth : candidates for the vote, in place of the default ones.
    encoder : "pretrained", a hub name or a local folder, for columns of text or image paths.
    random_state : the seed of the folds and samples.

    Attributes
    ----------
    estimate_ : the losses of the members, the blend and the baseline on rows that took no part in any choice.
    treatments_ : what became of each column.
    column_weights_ : each column's share of the distance.
    n_neighbors_, alpha_ : the choices, or None for a member that is absent.
    """

    _parameter_constraints: ClassVar = {
        "model": [StrOptions({"auto", "knn", "linear"})],
        "cv": [Interval(Integral, 2, None, closed="left"), StrOptions({"loo"}), "cv_object"],
        "rule": [StrOptions(set(RULES))],
        "metric": [str, None],
        "metric_params": [dict, None],
        "bandwidth": [Interval(Real, 0, None, closed="neither"), None],
        "encoder": [str, None],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }
    model: str
    cv: Any
    rule: str
    metric: str | None
    metric_params: dict[str, Any] | None
    n_neighbors: Any
    weights: Any
    bandwidth: float | None
    encoder: str | None
    random_state: Any
    n_jobs: int | None
    origin_: Any  # set by the command line

    def __init__(
        self,
        *,
        model: str = "auto",
        cv: Any = None,
        rule: str = "best",
        metric: str | None = None,
        metric_params: dict[str, Any] | None = None,
        n_neighbors: Any = None,
        weights: Any = None,
        bandwidth: float | None = None,
        encoder: str | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _learn_targets(self, y: Any, n_rows: int) -> tuple[Array, int]:
        """Codes and the number of classes, or numbers and 0."""
        raise NotImplementedError

    def _known_targets(self, y: Any, n_rows: int) -> Array:
        raise NotImplementedError

    def _labels(self, values: Array) -> Array:
        return values

    @fitting
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Rows of one group, such as one patient's, are never split between choosing and scoring."""
        self._intake, source = Intake.learn(X, self.metric, self.metric_params, self.encoder)
        if self.model == "linear" and self._intake.holds_objects:
            raise ValueError(f"A linear model needs numbers, not the objects that {self.metric!r} compares.")
        self._y, n_classes = self._learn_targets(y, source.n_rows)
        if source.n_rows < _FEWEST_ROWS:
            raise ValueError(f"Fitting and scoring need at least {_FEWEST_ROWS} rows, but n_samples={source.n_rows}.")
        if groups is not None:
            groups = encode_labels(
                label_targets(self, np.asarray(groups).astype(str), source.n_rows, many_outputs=False)
            )[1]
        else:
            groups = self._intake.copies_of_images(source)  # or a held-out photo would be predicted from itself
        seed = int(check_random_state(self.random_state).randint(2**30))
        vote = self.metric, self.metric_params, self.n_neighbors, self.weights, self.bandwidth
        task = Task(source, self._y, n_classes, groups, Settings(self.model, self.cv, self.rule, seed, *vote))
        with serial_blas:  # BLAS rounds differently on different numbers of threads.
            self._ensemble, self.estimate_, self._record = fit_and_estimate(self._intake, task)
        self._frame, self._grouped = self._intake.shown(source), groups is not None
        if self._intake.roles or self._intake.width:
            self.n_features_in_ = len(self._intake.roles) or self._intake.width
        if self._intake.named:
            self.feature_names_in_ = np.array(list(self._intake.roles), object)
        self.n_samples_fit_ = source.n_rows
        return self

    def _check_state(self) -> None:
        ensemble = self._ensemble
        sizes = {
            len(self._y),
            self._frame.height or len(self._y),
            *(vote.model.n_samples_fit_ for vote in ensemble.votes.values()),
        }
        classes = len(getattr(self, "classes_", ()))
        if (
            sizes != {self.n_samples_fit_}
            or len(ensemble.weights) != len(ensemble.member_names())
            or classes != ensemble.n_classes
        ):
            raise ValueError("its parts do not agree")
        if self._frame.width and self._intake.columns and not self._intake.media:
            self.predict(self._frame.head(1))
        str(self.estimate_)

    def predict(self, X: Any) -> Array:
        raise NotImplementedError

    @property
    def treatments_(self) -> dict[str, str]:
        words = describe(self._ensemble.treatments, self._intake.roles)
        words |= {name: "part of one vector" for name, role in self._intake.roles.items() if role == "vector"}
        return words | {
            name: f"{encoder.kind}, by {encoder.description}" for name, encoder in self._intake.media.items()
        }

    @property
    def column_weights_(self) -> dict[str, float]:
        return explain.column_weights(self._ensemble)

    @property
    def n_neighbors_(self) -> int | None:
        view = self._ensemble.main_view
        return None if view is None else self._ensemble.votes[view].model.n_neighbors

    @property
    def alpha_(self) -> float | None:
        return None if self._ensemble.linear is None else self._ensemble.linear.alpha

    def _read(self, X: Any) -> Source:
        self._require_fitted()
        with using_threads(self.n_jobs):
            source = self._intake.read(X)
        if source.n_rows >= _FEWEST_TO_COMPARE:
            sample = source.frame.gather_every(source.n_rows // 1000 + 1)
            for note in Unfamiliar(self._ensemble.treatments).add(sample).notes(above_share=0.5):
                warnings.warn(note, UnfamiliarValuesWarning, stacklevel=3)
        return source

    def _predictions(self, source: Source, *, members: bool) -> Iterator[tuple[slice, dict[str, Array]]]:
        for rows in spans(source.n_rows, _ROWS_AT_ONCE):
            with using_threads(self.n_jobs):
                found = self._ensemble.predictions(source.take(rows), members=members)
            yield rows, found

    def _final(self, source: Source) -> Array:
        return np.concatenate(
            [found[self._ensemble.final_name] for _, found in self._predictions(source, members=False)]
        )

    def _losses(self, X: Any, y: Any) -> list[dict[str, dict[str, Array]]]:
        source = self._read(X)
        y, n_classes = self._known_targets(y, source.n_rows), self._ensemble.n_classes
        batches = self._predictions(source, members=True)
        return [{name: row_losses(own, y[rows], n_classes) for name, own in found.items()} for rows, found in batches]

    def evaluate(self, X: Any, y: Any) -> Estimate:
        """The losses of the members, the blend and the baseline on labelled rows, with standard errors."""
        return Estimate.of(self._losses(X, y), None, "given for testing")

    def explain(self, X: Any, row: int = 0) -> explain.Explanation:
        """The training rows, column weights and linear terms behind the prediction for one row of X."""
        source = self._read(X)
        if not 0 <= row < source.n_rows:
            raise ValueError(f"There is no row {row}: the rows are numbered from 0 to {source.n_rows - 1}.")
        ensemble, query = self._ensemble, source.take(slice(row, row + 1))
        final, view = self._final(query)[0], ensemble.main_view
        rows, distances, shares = np.empty(0, np.int64), np.empty(0), np.empty(0)
        if view is not None:
            ((rows, distances, shares),) = ensemble.votes[view].model.voters(
                ensemble.view(view, query, ensemble.blocks(query))
            )
        targets = pl.Series(self._labels(self._y[rows]).tolist(), strict=False)
        likeliest = np.argsort(-final, kind="stable")[: ensemble.n_classes]
        return explain.Explanation(
            self._labels(likeliest[:1] if ensemble.n_classes else final).tolist()[0],
            dict(zip(self._labels(likeliest).tolist(), final[likeliest].tolist(), strict=True)),
            self._intake.shown(query),
            pl.DataFrame({"row": rows, "weight": shares, "distance": distances, "target": targets}),
            self._frame[rows] if self._frame.width else self._frame,
            self.column_weights_ if view != WHOLE else {},
            explain.linear_terms(ensemble, query, int(final.argmax())),
            explain.shares_of_blend(ensemble),
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = tags.input_tags.sparse = True
        return tags


class AutoClassifier(ClassifierMixin, AutoModel):
    __doc__ = (
        f"A calibrated blend of neighbours and ridge, for raw tables, vectors, text and images.\n{AutoModel.__doc__}"
    )

    def _learn_targets(self, y: Any, n_rows: int) -> tuple[Array, int]:
        self.classes_, codes = encode_labels(label_targets(self, y, n_rows, many_outputs=False))
        if len(self.classes_) < 2:
            raise ValueError(
                f"Every row has the one class {self.classes_.tolist()[0]!r}, so there is nothing to learn."
            )
        if isinstance(self.classes_[0], str):
            names = Text.from_cells(self.classes_.tolist())
            if len(
                twins := [
                    (a, b)
                    for a, b in zip(self.classes_.tolist(), one_spelling(names).to_list(), strict=True)
                    if b and a != b
                ]
            ):
                message = "The labels {!r} and {!r} are kept as two classes. If they are one, spell them alike."
                warnings.warn(message.format(*twins[0]), stacklevel=4)
        if self.model != "knn" and n_rows * len(self.classes_) > _MOST_LINEAR_TARGETS:
            raise ValueError(
                f"{len(self.classes_):,} classes on {n_rows:,} rows are too many for a linear model. Use model 'knn'."
            )
        return codes, len(self.classes_)

    def _known_targets(self, y: Any, n_rows: int) -> Array:
        return match_classes(label_targets(self, y, n_rows, many_outputs=False), self.classes_)

    def _labels(self, values: Array) -> Array:
        return self.classes_[values]

    def predict_proba(self, X: Any) -> Array:
        """(n_rows, n_classes) probabilities in the order of `classes_`."""
        return self._final(self._read(X))

    def predict(self, X: Any) -> Array:
        return self._labels(self.predict_proba(X).argmax(axis=1))


class AutoRegressor(RegressorMixin, AutoModel):
    __doc__ = f"A blend of neighbours and ridge, with prediction intervals, for raw data.\n{AutoModel.__doc__}"

    def _learn_targets(self, y: Any, n_rows: int) -> tuple[Array, int]:
        values = self._known_targets(y, n_rows)
        if n_rows > 1 and values.min() == values.max():
            raise ValueError(f"The target is {values[0]:g} in every row, so there is nothing to learn.")
        return values.copy(), 0

    def _known_targets(self, y: Any, n_rows: int) -> Array:
        return column_or_1d(number_targets(self, y, n_rows), warn=True)  # type: ignore[no-any-return]

    def predict(self, X: Any) -> Array:
        return self._final(self._read(X))[:, 0]

    def half_width(self, level: float = 0.9) -> float:
        """The conformal quantile of the held-out absolute errors. Infinite if they are too few for the level."""
        self._require_fitted()
        if not 0 < level < 1:
            raise ValueError(f"The level must lie between 0 and 1, not {level}.")
        errors = np.append(np.sort(self._record.losses), np.inf)
        return float(errors[math.ceil(level * len(errors) - 1e-9) - 1])

    def predict_interval(self, X: Any, level: float = 0.9) -> Array:
        """(n_rows, 2) lower and upper bounds that hold the truth for about `level` of new rows."""
        reach = self.half_width(level)
        return np.add.outer(self.predict(X), [-reach, reach])
