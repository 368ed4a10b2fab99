"""Everything that is learned from one training set: the encoding, the column weights, the members and their blend."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from nearfit.auto.blend import blend_weights
from nearfit.auto.members import Linear, Vote, tuned_local
from nearfit.auto.source import WHOLE, Intake, Source
from nearfit.auto.task import Task
from nearfit.estimators.neighbors import LocalLinearRegressor
from nearfit.estimators.neighbors_cv import candidate_metrics
from nearfit.inputs.encoder import Encoded, encode
from nearfit.inputs.media import MediaEncoder
from nearfit.inputs.treatments import Treatment, learn_treatments
from nearfit.runtime.arrays import Array
from nearfit.search.metrics import Metric
from nearfit.selection.softmax import softmax
from nearfit.tuning.columns import learn_weights

# Members other than columns. The leading space keeps their names apart from any column's.
TABLE, LOCAL, LINEAR, SCORE = " table", " local", " linear", " linear score"
# Sparse features beyond this many, the least used, are left out of the linear model to keep it quick.
_MOST_SPARSE_COLUMNS = 2500
_MOST_CURVED_COLUMNS = 1500
_MOST_SCORES = 12


@dataclass
class Ensemble:
    n_classes: int
    treatments: list[Treatment]
    media: dict[str, MediaEncoder]
    sparse_columns: dict[str, Array]
    distances: str = "distance"  # how the table is encoded for neighbours
    basis: str = "straight"  # and for the linear model
    linear: Linear | None = None
    score_scale: Array | None = None  # set if the linear scores are features of the distance
    feature_weights: dict[str, float] = field(default_factory=dict)
    votes: dict[str, Vote] = field(default_factory=dict)
    local: LocalLinearRegressor | None = None
    weights: Array = field(default_factory=lambda: np.ones(1))

    @classmethod
    def _encoding(cls, intake: Intake, task: Task) -> "Ensemble":
        source = task.source
        media = {name: copy.copy(encoder).learn(source.blocks[name]) for name, encoder in intake.media.items()}
        ensemble = cls(task.n_classes, learn_treatments(source.frame, intake.roles, task.standard_targets), media, {})
        for name, block in ensemble.blocks(source).items():
            if hasattr(block, "toarray"):
                uses, most = np.bincount(block.indices, minlength=block.shape[1]), _MOST_SPARSE_COLUMNS // len(source.blocks)
                ensemble.sparse_columns[name] = np.sort(np.argsort(-uses, kind="stable")[:most])
        return ensemble

    def blocks(self, source: Source) -> dict[str, Any]:
        return {name: self.media[name].finish(block) if name in self.media else block for name, block in source.blocks.items()}

    def linear_features(self, source: Source, blocks: dict[str, Any], targets: Array | None = None) -> Encoded:
        parts, labels, columns = [], [], []
        if self.treatments:
            matrix, labels, columns = encode(self.treatments, source.frame, self.basis, targets)
            parts.append(matrix)
        for name, block in blocks.items():
            if name != WHOLE or not self.treatments:
                parts.append(block[:, self.sparse_columns[name]] if name in self.sparse_columns else block)
                labels, columns = labels + [name] * parts[-1].shape[1], columns + [name] * parts[-1].shape[1]
        if not parts:  # In a small fold every column can be constant.
            return Encoded(np.zeros((source.n_rows, 1)), [TABLE], [TABLE])
        stack = sparse.hstack if self.sparse_columns else np.hstack
        return Encoded(parts[0] if len(parts) == 1 else sparse.csr_array(stack(parts)) if self.sparse_columns else stack(parts), labels, columns)

    def table_features(self, source: Source, linear_matrix: Any, targets: Array | None = None) -> Encoded:
        """The table as its neighbours see it, with the column weights applied."""
        matrix, labels, columns = encode(self.treatments, source.frame, self.distances, targets)
        if self.linear and self.score_scale is not None:
            scores = np.clip(self.linear.scores(linear_matrix) / self.score_scale, -1e15, 1e15).astype(np.float32)
            matrix, extra = np.hstack([matrix, scores]), range(scores.shape[1])
            labels, columns = labels + [f"{SCORE} {place}" for place in extra], columns + [SCORE for _ in extra]
        if self.feature_weights:
            usual = float(np.median(list(self.feature_weights.values())))
            matrix *= np.array([self.feature_weights.get(label, usual) for label in labels], matrix.dtype)
        return Encoded(matrix if labels else np.zeros((source.n_rows, 1), np.float32), labels, columns)

    @classmethod
    def tuned(cls, intake: Intake, task: Task) -> "Ensemble":
        self, settings = cls._encoding(intake, task), task.settings
        blocks, held_out, linear_matrix = self.blocks(task.source), {}, None
        if settings.model != "knn" and not intake.holds_objects:
            linear_matrix, held_out[LINEAR] = self._tune_linear(task, blocks)
        if settings.model != "linear":
            for name, block in blocks.items():
                metrics = candidate_metrics(settings.metric or "cosine", 2, settings.metric_params, None)
                if name == WHOLE and not settings.metric and not hasattr(block, "toarray"):
                    metrics.append(Metric("euclidean"))
                self.votes[name], held_out[name], _ = Vote.tuned(block, task, metrics, learned_scale=False)
            if self.treatments or not blocks:
                held_out |= self._tune_table(task, linear_matrix)
        names = self.member_names()
        self.weights = blend_weights(np.array([held_out[name] for name in names]), task.y[task.scored], task.n_classes)
        return self

    def _tune_linear(self, task: Task, blocks: dict[str, Any]) -> tuple[Any, Array]:
        """Straight in each number or, in the blend and if held-out rows prefer it, bent at some of its quantiles."""
        matrix = self.linear_features(task.source, blocks, task.standard_targets).matrix
        self.linear, held_out = Linear.tuned(matrix, task)
        bends = sum(getattr(treatment, "n_bends", 0) for treatment in self.treatments)
        if task.settings.model == "auto" and 0 < bends < _MOST_CURVED_COLUMNS and not self.sparse_columns:
            self.basis = "curved"
            del matrix
            matrix = self.linear_features(task.source, blocks, task.standard_targets).matrix
            curved, curved_held_out = Linear.tuned(matrix, task)
            if curved.selection.mean.min() < self.linear.selection.mean.min():
                self.linear = curved
                return matrix, curved_held_out
            self.basis = "straight"
            matrix = self.linear_features(task.source, blocks, task.standard_targets).matrix
        return matrix, held_out

    def _tune_table(self, task: Task, linear_matrix: Any) -> dict[str, Array]:
        if task.settings.model == "knn":
            self.distances = "plain"
            X = self.table_features(task.source, None, task.standard_targets).matrix
            self.votes[TABLE], held_out, _ = Vote.tuned(X, task, [Metric("euclidean")], learned_scale=False)
            return {TABLE: held_out}
        assert self.linear is not None
        dof = self.linear.selection.dof[self.linear.selection.position(task.settings.rule)]
        # A training row's own label leaks into its score by about dof / n.
        if self.linear.coefficients.shape[1] <= _MOST_SCORES and dof < LEAK * len(task.y):
            spreads = self.linear.scores(linear_matrix[task.scored]).std(axis=0)
            self.score_scale = np.where(spreads > 1e-9 * np.abs(self.linear.intercepts), spreads, np.inf)
        X, labels, _ = self.table_features(task.source, linear_matrix, task.standard_targets)
        weights = learn_weights(X, task.y, task.n_classes, task.folds, task.settings.seed)
        self.feature_weights = dict(zip(labels, weights.tolist(), strict=False))
        X *= weights
        self.votes[TABLE], held_out, tuned = Vote.tuned(X, task, [Metric("manhattan", 1.0)], learned_scale=True)
        if task.n_classes:
            return {TABLE: held_out}
        self.local, local_held_out = tuned_local(X, task, tuned)
        return {TABLE: held_out, LOCAL: local_held_out}

    def refitted(self, intake: Intake, task: Task) -> "Ensemble":
        """The same choices, with the encoding and the members fitted again on other rows."""
        fresh, targets = self._encoding(intake, task), task.standard_targets
        new = replace(self, treatments=fresh.treatments, media=fresh.media, sparse_columns=fresh.sparse_columns)
        views, linear_matrix = new.blocks(task.source), None
        if self.linear:
            linear_matrix = new.linear_features(task.source, views, targets).matrix
            new.linear = self.linear.refitted(linear_matrix, task)
        if TABLE in self.votes:
            views[TABLE] = new.table_features(task.source, linear_matrix, targets).matrix
        new.votes = {name: vote.refitted(views[name], task) for name, vote in self.votes.items()}
        new.local = self.local and LocalLinearRegressor(**self.local.get_params()).fit(views[TABLE], task.y)
        return new

    def member_names(self) -> list[str]:
        return [*self.votes, *[LOCAL] * bool(self.local), *[LINEAR] * bool(self.linear)]

    def views(self, source: Source) -> dict[str, Any]:
        """The rows as each member takes them."""
        views = self.blocks(source)
        linear_matrix = self.linear_features(source, views).matrix if self.linear else None
        if TABLE in self.votes:
            views[TABLE] = views[LOCAL] = self.table_features(source, linear_matrix).matrix
        return views | {LINEAR: linear_matrix}

    def member_predictions(self, source: Source) -> dict[str, Array]:
        views = self.views(source)
        predictions = {name: vote.predict(views[name]) for name, vote in self.votes.items()}
        if self.local:
            predictions[LOCAL] = self.local.predict(views[LOCAL])[:, None]
        return predictions | ({LINEAR: self.linear.predict(views[LINEAR])} if self.linear else {})

    @property
    def main_view(self) -> str | None:
        """The vote that has the most say."""
        return max(self.votes, key=lambda name: self.weights[self.member_names().index(name)], default=None)

    def predictions(self, source: Source) -> dict[str, Array]:
        """Probabilities or (n_rows, 1) numbers from the "blend", and from "knn", "local" and "linear" if present."""
        members = self.member_predictions(source)
        found = {"knn": members.get(self.main_view or ""), "local": members.get(LOCAL), "linear": members.get(LINEAR)}
        found["blend"] = sum(weight * members[name] for name, weight in zip(self.member_names(), self.weights, strict=True))
        return {name: softmax(values) if self.n_classes else values for name, values in found.items() if values is not None}


LEAK = 0.1
