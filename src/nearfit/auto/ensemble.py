"""Everything that is learned from one training set: the encoding, the column weights, the members and their blend."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from nearfit.auto.blend import blend_weights
from nearfit.auto.members import Linear, Local, Vote
from nearfit.auto.source import WHOLE, Intake, Source
from nearfit.auto.task import Task
from nearfit.encoding.media import MediaEncoder
from nearfit.inputs.encoder import Encoded, encode
from nearfit.inputs.treatments import Numbers, Treatment, learn_treatments
from nearfit.runtime.arrays import Array
from nearfit.search.metrics import Metric
from nearfit.selection.softmax import softmax
from nearfit.tuning.candidates import candidate_metrics
from nearfit.tuning.columns import learn_weights
from nearfit.tuning.problem import SAMPLE_ROWS

# Members other than columns. The leading space keeps their names apart from any column's.
TABLE, LOCAL, LINEAR = " table", " local", " linear"
# Sparse features beyond this many, the least used, are left out of the linear model to keep it quick.
_MOST_SPARSE_COLUMNS = 2000
_MOST_CURVED_COLUMNS = 1500
_FEWEST_TO_CROSS_FIT, _ROWS_PER_WEIGHT = 20, 60
_CROSS_FIT_PARTS = 3
_MOST_LOCAL_CLASSES = 30


@dataclass
class Ensemble:
    n_classes: int
    treatments: list[Treatment]
    media: dict[str, MediaEncoder]
    sparse_columns: dict[str, Array]
    baseline: Array  # the share of each class, or the mean
    distances: str = "distance"  # how the table is encoded for neighbours
    basis: str = "straight"  # and for the linear model
    linear: Linear | None = None
    slopes: dict[str, list[float]] = field(default_factory=dict)  # of the straight model, in the columns' own units
    feature_columns: list[str] = field(default_factory=list)
    feature_weights: dict[str, float] = field(default_factory=dict)
    votes: dict[str, Vote] = field(default_factory=dict)
    local: Local | None = None
    weights: Array = field(default_factory=lambda: np.ones(1))

    @classmethod
    def _encoding(cls, intake: Intake, task: Task) -> "Ensemble":
        source = task.source
        media = {name: copy.copy(encoder).learn(source.blocks[name]) for name, encoder in intake.media.items()}
        baseline = (np.bincount(task.y, minlength=task.n_classes) + 0.5 if task.n_classes else task.y).astype(float)
        baseline = baseline / baseline.sum() if task.n_classes else baseline.mean(keepdims=True)
        treatments = learn_treatments(source.frame, intake.roles, task.standard_targets)
        ensemble = cls(task.n_classes, treatments, media, {}, baseline)
        for name, block in ensemble.blocks(source).items():
            if hasattr(block, "toarray"):
                uses, most = (
                    np.bincount(block.indices, minlength=block.shape[1]),
                    _MOST_SPARSE_COLUMNS // len(source.blocks),
                )
                ensemble.sparse_columns[name] = np.sort(np.argsort(-uses, kind="stable")[:most])
        return ensemble

    def blocks(self, source: Source) -> dict[str, Any]:
        return {
            name: self.media[name].finish(block) if name in self.media else block
            for name, block in source.blocks.items()
        }

    def linear_features(self, source: Source, blocks: dict[str, Any], targets: Array | None = None) -> Encoded:
        parts, labels, columns = [], list[str](), list[str]()
        if self.treatments:
            matrix, labels, columns = encode(self.treatments, source.frame, self.basis, targets)
            parts.append(matrix)
        for name, block in blocks.items():
            if name != WHOLE or not self.treatments:
                parts.append(block[:, self.sparse_columns[name]] if name in self.sparse_columns else block)
                labels, columns = labels + [name] * parts[-1].shape[1], columns + [name] * parts[-1].shape[1]
        if not labels:  # In a small fold every column can be constant, or every category lone.
            return Encoded(np.zeros((source.n_rows, 1)), [TABLE], [TABLE])
        stack = sparse.hstack if self.sparse_columns else np.hstack
        return Encoded(
            parts[0] if len(parts) == 1 else sparse.csr_array(stack(parts)) if self.sparse_columns else stack(parts),
            labels,
            columns,
        )

    def table_features(self, source: Source, targets: Array | None = None) -> Encoded:
        """The table as its neighbours see it, with the column weights applied."""
        matrix, labels, columns = encode(self.treatments, source.frame, self.distances, targets)
        if self.feature_weights:
            usual = float(np.median(list(self.feature_weights.values())))
            matrix *= np.array([self.feature_weights.get(label, usual) for label in labels], matrix.dtype)
        return Encoded(matrix if labels else np.zeros((source.n_rows, 1), np.float32), labels, columns)

    @classmethod
    def tuned(cls, intake: Intake, task: Task) -> "Ensemble":
        self, settings = cls._encoding(intake, task), task.settings
        blocks, held_out = self.blocks(task.source), {}
        if settings.model != "knn" and not intake.holds_objects:
            held_out[LINEAR] = self._tune_linear(task, blocks)
        if settings.model != "linear":
            for name, block in blocks.items():
                metrics = candidate_metrics(settings.metric or "cosine", 2, settings.metric_params, None)
                if name == WHOLE and not settings.metric and not hasattr(block, "toarray"):
                    metrics.append(Metric("euclidean"))
                self.votes[name], held_out[name], _ = Vote.tuned(block, task, metrics, learned_scale=False)
            if self.treatments or not blocks:
                held_out |= self._tune_table(task)
        if WHOLE in self.votes and TABLE in self.votes:
            self._keep_one_view(task, held_out)
        names = self.member_names()
        self.weights = blend_weights(np.array([held_out[name] for name in names]), task.y[task.scored], task.n_classes)
        return self

    def _keep_one_view(self, task: Task, held_out: dict[str, Array]) -> None:
        """Numbers that may be an embedding keep their column weights only if those clearly help."""
        y = task.y[task.scored]
        losses = [
            -held_out[name][np.arange(len(y)), y] if task.n_classes else np.square(held_out[name][:, 0] - y)
            for name in (WHOLE, TABLE)
        ]
        gain = losses[0] - losses[1]
        if gain.mean() > gain.std() / np.sqrt(len(gain)):
            del self.votes[WHOLE]
        else:
            del self.votes[TABLE]
            self.local, self.feature_weights = None, {}

    def _record_slopes(self, labels: list[str]) -> None:
        """The intercept and the table's coefficients, taken back from standardised features to the columns' units."""
        assert self.linear is not None
        numbers = {own.label: own for own in self.treatments if isinstance(own, Numbers)}
        self.slopes, intercepts = {}, self.linear.intercepts
        for label, slopes in zip(labels, self.linear.coefficients, strict=True):
            if label in numbers:
                slopes = slopes / numbers[label].scale
                intercepts = intercepts - slopes * numbers[label].centre
            if label not in (*self.media, WHOLE, TABLE):
                self.slopes[label] = slopes.tolist()
        self.slopes = {"(intercept)": intercepts.tolist(), **self.slopes} if self.slopes else {}

    def _tune_linear(self, task: Task, blocks: dict[str, Any]) -> Array:
        """Straight in each number or, in the blend and if held-out rows prefer it, bent at some of its quantiles."""
        self.basis = "plain" if task.settings.model == "linear" else "straight"
        matrix, labels, _ = self.linear_features(task.source, blocks, task.standard_targets)
        self.linear, held_out = Linear.tuned(matrix, task)
        self._record_slopes(labels)
        bends = sum(own.n_bends for own in self.treatments if isinstance(own, Numbers))
        if task.settings.model == "auto" and 0 < bends < _MOST_CURVED_COLUMNS and not self.sparse_columns:
            del matrix
            features = replace(self, basis="curved").linear_features(task.source, blocks, task.standard_targets)
            curved, curved_held_out = Linear.tuned(features.matrix, task)
            if curved.selection.mean.min() < self.linear.selection.mean.min():
                self.basis, self.linear, held_out = "curved", curved, curved_held_out
        return held_out

    def _tune_table(self, task: Task) -> dict[str, Array]:
        self.distances = "plain" if task.settings.model == "knn" else "distance"
        X, labels, self.feature_columns = self.table_features(task.source, task.standard_targets)
        if task.settings.model == "knn":
            self.votes[TABLE], of_vote, _ = Vote.tuned(X, task, [Metric("euclidean")], learned_scale=False)
            return {TABLE: of_vote}
        weights = learn_weights(X, task.y, task.n_classes, task.folds, task.settings.seed)
        self.feature_weights = dict(zip(labels, weights.tolist(), strict=False))
        weighted = X * weights
        self.votes[TABLE], of_vote, tuned = Vote.tuned(weighted, task, [Metric("manhattan", 1.0)], learned_scale=True)
        held_out = {TABLE: of_vote}
        if task.n_classes <= _MOST_LOCAL_CLASSES:
            self.local, held_out[LOCAL] = Local.tuned(weighted, task, tuned)
        if _FEWEST_TO_CROSS_FIT <= len(X) < min(SAMPLE_ROWS, _ROWS_PER_WEIGHT * X.shape[1]):
            self._cross_fit(X, task, held_out)
        return held_out

    def _cross_fit(self, X: Array, task: Task, held_out: dict[str, Array]) -> None:
        """Predict each row again with weights learned without it.

        With few rows for each weight, the weights fit noise, and the blend would trust the neighbours too much.
        """
        for train, test in task.split(_CROSS_FIT_PARTS) or []:
            part = task.take(train)
            weighted = X * learn_weights(X[train], part.y, task.n_classes, part.folds, task.settings.seed, rounds=2)
            test = np.intersect1d(test, task.scored)
            # Under leave-one-out the other rows of the same part may still vote.
            known, queries, own = (task, None, test) if task.folds is None else (part, weighted[test], slice(None))
            rows, places = weighted if task.folds is None else weighted[train], np.searchsorted(task.scored, test)
            if len(test):
                held_out[TABLE][places] = self.votes[TABLE].refitted(rows, known).predict(queries)[own]
                if self.local:
                    held_out[LOCAL][places] = self.local.refitted(rows, known).predict(queries)[own]

    def refitted(self, intake: Intake, task: Task) -> "Ensemble":
        """The same choices, with the encoding and the members fitted again on other rows."""
        fresh, targets = self._encoding(intake, task), task.standard_targets
        learned = ("treatments", "media", "sparse_columns", "baseline")
        new = replace(self, **{name: getattr(fresh, name) for name in learned})
        views = new.blocks(task.source)
        if self.linear:
            matrix, labels, _ = new.linear_features(task.source, views, targets)
            new.linear = self.linear.refitted(matrix, task)
            del matrix
            if self.basis != "curved":
                new._record_slopes(labels)
        if TABLE in self.votes:
            views[TABLE], _, new.feature_columns = new.table_features(task.source, targets)
        new.votes = {name: vote.refitted(views[name], task) for name, vote in self.votes.items()}
        new.local = self.local and self.local.refitted(views[TABLE], task)
        return new

    def member_names(self) -> list[str]:
        return [*self.votes, *[LOCAL] * bool(self.local), *[LINEAR] * bool(self.linear)]

    def view(self, name: str, source: Source, blocks: dict[str, Any]) -> Any:
        """The rows as one member takes them."""
        if name == LINEAR:
            return self.linear_features(source, blocks).matrix
        return self.table_features(source).matrix if name in (TABLE, LOCAL) else blocks[name]

    def _member_prediction(self, name: str, source: Source, blocks: dict[str, Any]) -> Array:
        member: Any = self.linear if name == LINEAR else self.local if name == LOCAL else self.votes[name]
        return member.predict(self.view(name, source, blocks))  # type: ignore[no-any-return]

    @property
    def main_view(self) -> str | None:
        """The vote that has the most say."""
        return max(self.votes, key=lambda name: self.weights[self.member_names().index(name)], default=None)

    @property
    def final_name(self) -> str:
        return "blend" if len(self.weights) > 1 else "linear" if self.linear else "knn"

    def predictions(self, source: Source, *, members: bool = True) -> dict[str, Array]:
        """Probabilities or (n_rows, 1) numbers, under `final_name`. `members` adds each one's and the baseline's."""
        blocks, weights = self.blocks(source), dict(zip(self.member_names(), self.weights, strict=True))
        needed = [name for name, weight in weights.items() if members or weight or not self.weights.any()]
        each = {name: self._member_prediction(name, source, blocks) for name in needed}
        titles = {"knn": self.main_view, "local": LOCAL, "linear": LINEAR} if members else {}
        found = {title: each[name] for title, name in titles.items() if name in each}
        found[self.final_name] = np.sum([weights[name] * each[name] for name in needed], axis=0)
        found = {title: softmax(values) if self.n_classes else values for title, values in found.items()}
        return found | ({"baseline": np.tile(self.baseline, (source.n_rows, 1))} if members else {})
