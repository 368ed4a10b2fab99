"""The vote of the nearest rows: one for the table, and one for each block of vectors, objects, text or images."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from scipy import sparse
from sklearn.base import clone

from nearfit.auto.intake import WHOLE
from nearfit.auto.members.base import Comparable, Member, Whole
from nearfit.auto.members.views import BlockView, GowerView, TableView, View, neighbourhoods, weighted_view
from nearfit.auto.preparation import Prepared
from nearfit.auto.target import Target
from nearfit.auto.task import Task
from nearfit.encoding.columns import Encoding
from nearfit.encoding.styles import plain_distances
from nearfit.estimators.neighbors import KNeighborsClassifier, KNeighborsRegressor
from nearfit.estimators.voting import VotingEstimator
from nearfit.runtime.arrays import Array, Floats, Ints, Matrix
from nearfit.runtime.stored import require
from nearfit.search.metrics import Metric
from nearfit.selection.curve import Selection
from nearfit.selection.folds import sample_rows
from nearfit.tuning.candidates import candidate_ks, candidate_metrics, candidate_weightings
from nearfit.tuning.neighbors import TunedVote, tune
from nearfit.tuning.problem import Problem
from nearfit.voting.vote import Weighting

Voter: TypeAlias = KNeighborsClassifier | KNeighborsRegressor
Model = TypeVar("Model", bound=VotingEstimator)

_KS = np.array([1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 70, 100])
_KERNELS = ("distance", "tricube")
# Column weights are scaled so that exp(-distance) is a good kernel.
_UNDER_LEARNED_WEIGHTS = Weighting("exponential", bandwidth=1.0)
_UNDER_COSINE = Weighting("exponential", bandwidth=0.05)
# Convolutions find the patterns that move far, so DTW may keep to a band, which takes a fraction of the time.
_WINDOW_IN_A_BLEND = 0.1
_SURROUNDING_ROWS = 12
_ROWS_FOR_USUAL_DISTANCE = 200
_FEWEST_SHOWN = 5


class Trial(NamedTuple):
    """A vote that was tuned on one view, and its held-out scores."""

    view: View
    tuned: TunedVote
    held_out: Floats


def _metrics(task: Task, view: View) -> list[Metric]:
    settings = task.settings
    if isinstance(view, GowerView):
        return [Metric.parse(settings.metric, params={"categorical": list(view.categories)})]
    if isinstance(view, TableView):
        return [Metric.parse("euclidean" if settings.plain else "manhattan")]
    params = settings.metric_params or {}
    if task.blends_series:
        params = {"window": _WINDOW_IN_A_BLEND} | params
    metrics = candidate_metrics(task.intake.block_metric or "cosine", 2, params, None)
    are_dense_vectors = view.name == WHOLE and not sparse.issparse(view.matrix(task.rows))
    if are_dense_vectors and not settings.metric:
        metrics.append(Metric.parse("euclidean"))
    return metrics


def _weightings(task: Task, view: View, metric: Metric) -> list[Weighting]:
    settings = task.settings
    if settings.weights:
        return candidate_weightings(settings.weights, settings.bandwidth)
    weightings = candidate_weightings(("uniform", *_KERNELS) if settings.plain else _KERNELS, settings.bandwidth)
    if isinstance(view, TableView) and not settings.plain:
        weightings.append(_UNDER_LEARNED_WEIGHTS)
    if metric.name == "cosine":
        weightings.append(_UNDER_COSINE)
    return weightings


def _try_view(task: Task, view: View) -> Trial:
    target, settings = task.target, task.settings
    loss = target.headline_loss if settings.plain else target.choosing_loss
    problem = Problem(
        view.matrix(task.rows), [target.for_vote(task.y)], task.weights, task.scored_folds, loss, scored=task.scored
    )
    ks = _KS[_KS <= problem.largest_k()] if settings.n_neighbors is None else candidate_ks(settings.n_neighbors)
    metrics = _metrics(task, view)
    tuned = tune(problem, metrics, ks, _weightings(task, view, metrics[0]), settings.rule)
    return Trial(view, tuned, target.scores_of_outputs(tuned.held_out_predictions().values))


def _voter(task: Task, tuned: TunedVote) -> Voter:
    """The unfitted estimator for a tuned vote."""
    smoothing = tuned.smoothings[0]._asdict() if tuned.smoothings else {}
    options = {"metric": tuned.metric.name, "metric_params": tuned.metric.params or None}
    model: Voter = task.target.voter(tuned.k, **options, **tuned.weighting._asdict(), **smoothing)
    return model


def fitted_like(model: Model, X: Matrix, y: Array, weights: Floats | None) -> Model:
    """A neighbour model with the same settings on other rows."""
    most = len(y) if weights is None else max(1, int(weights.sum()))
    fitted: Model = clone(model).set_params(n_neighbors=min(model.n_neighbors, most)).fit(X, y, weights)
    return fitted


def voters_of(model: VotingEstimator, query: Matrix) -> Comparable:
    """One query's voters. If they are few, as when it equals a training row, the next rows follow with no say."""
    rows, distances, shares = model.voters(query)[0]
    near_distances, near_rows = (own[0] for own in model.kneighbors(query, min(_FEWEST_SHOWN, model.n_samples_fit_)))
    is_silent = ~np.isin(near_rows, rows) & np.isfinite(near_distances) & (len(rows) < _FEWEST_SHOWN)
    return Comparable(
        np.append(rows, near_rows[is_silent]),
        np.append(distances, near_distances[is_silent]),
        np.append(shares, np.zeros(is_silent.sum())),
    )


def _try_table(task: Task) -> Trial:
    if task.settings.metric and not task.intake.block_metric:
        return _try_view(task, GowerView.of(task.preparation.columns))
    if task.settings.plain:
        return _try_view(
            task, TableView(Encoding.in_style(task.preparation.columns, plain_distances(task.n_rows)), None)
        )
    return _try_view(task, task.once(weighted_view))


def _clearly_better(task: Task, challenger: Trial, holder: Trial) -> bool:
    target, y = task.target, task.y[task.scored]
    losses = [target.losses(target.outputs(trial.held_out), y)[target.choosing_loss] for trial in (holder, challenger)]
    gains = losses[0] - losses[1]
    return bool(gains.mean() > gains.std() / np.sqrt(len(gains)))


def vote_trials(task: Task) -> list[Trial]:
    """A tuned vote for each view that is worth keeping. The table's, if it has one, is the last."""
    trials = {name: _try_view(task, BlockView(name)) for name in task.rows.blocks}
    if trials and not task.preparation.columns.columns:
        return list(trials.values())
    of_table = _try_table(task)
    if WHOLE in trials:
        # Numbers that may be an embedding keep their column weights only if those clearly help.
        if not _clearly_better(task, of_table, trials[WHOLE]):
            return list(trials.values())
        del trials[WHOLE]
    return [*trials.values(), of_table]


@dataclass(frozen=True, eq=False)
class Vote(Member):
    """The k nearest rows in one view, weighted by a kernel."""

    name: ClassVar[str] = "knn"
    title: ClassVar[str] = "kNN"
    team: ClassVar[str] = "neighbours"
    slowness: ClassVar[int] = 2

    target: Target
    view: View
    model: Voter
    selection: Selection

    @classmethod
    def tune(cls, task: Task) -> list[Self]:
        return [
            cls(
                task.target,
                view,
                _voter(task, tuned).fit(view.matrix(task.rows), task.y, task.weights),
                tuned.selection,
            )
            for view, tuned, _ in task.once(vote_trials)
        ]

    def refit(self, task: Task) -> Self:
        view = self.view.following(task)
        return replace(self, view=view, model=fitted_like(self.model, view.matrix(task.rows), task.y, task.weights))

    @property
    def n_neighbours(self) -> int:
        return int(self.model.n_neighbors)

    def predict(self, rows: Prepared) -> Floats:
        return self.target.scores_of_voter(self.model, neighbourhoods(self.view, rows, self.model))[None]

    def comparable(self, row: Prepared, training: Prepared) -> Comparable:
        return voters_of(self.model, self.view.matrix(row))

    @property
    def training_rows(self) -> Matrix:
        """The training rows in this vote's view."""
        return self.model._X

    def _nearest(self, queries: Matrix) -> tuple[Floats, Ints]:
        distances, rows = self.model.kneighbors(queries, min(_SURROUNDING_ROWS, self.model.n_samples_fit_))
        return distances, rows

    @cached_property
    def _usual_distance(self) -> float:
        """The median distance of a training row from its other neighbours."""
        sample = sample_rows(self.model.n_samples_fit_, _ROWS_FOR_USUAL_DISTANCE)
        distances, _ = self._nearest(self.training_rows[sample])
        return float(np.median(distances[:, 1:].mean(axis=1))) or 1.0

    def surroundings(self, rows: Prepared) -> Floats:
        """Each row's distance from its neighbours, over the usual one, and the spread of their numbers; (n_rows, 2)."""
        distances, neighbours = self._nearest(self.view.matrix(rows))
        spreads = self.model._y[neighbours].std(axis=1)
        return np.column_stack([distances.mean(axis=1) / self._usual_distance, spreads])

    def require_part_of(self, whole: Whole) -> None:
        is_of_the_target = self.target is whole.target and type(self.model) is self.target.voter
        is_of_the_rows = self.view.is_part_of(whole) and self.model.n_samples_fit_ == whole.n_rows
        require(is_of_the_target and is_of_the_rows, "a vote does not fit the rest")

    def describe(self) -> dict[str, str]:
        model, selection = self.model, self.selection
        distance = [model.metric, *(f"{name} {value}" for name, value in (model.metric_params or {}).items())]
        if isinstance(self.view, TableView) and self.view.weights is not None:
            distance.append("learned column weights")
        return {
            "k": f"{model.n_neighbors} (best {selection.best}, one-SE {selection.one_se}), {model.weights} weights",
            "distance": ", ".join(distance),
        }

    def curves(self) -> dict[str, Selection]:
        return {"Number of neighbours, k": self.selection}

    @property
    def label(self) -> str:
        if isinstance(self.view, BlockView) and self.view.name != WHOLE:
            return f"kNN on {self.view.name}"
        return self.title
