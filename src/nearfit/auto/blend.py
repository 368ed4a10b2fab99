"""Everything that is learned from one training set: the preparation of rows, the members and their weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self, TypeVar

import numpy as np

from nearfit.auto.members.base import Member
from nearfit.auto.members.registry import MEMBERS
from nearfit.auto.members.vote import Vote
from nearfit.auto.preparation import Preparation, Prepared
from nearfit.auto.target import Target
from nearfit.auto.task import Task
from nearfit.runtime.arrays import Floats
from nearfit.runtime.stored import Shape, require

Kind = TypeVar("Kind", bound=Member)

BLEND, BASELINE = "blend", "baseline"


@dataclass(frozen=True, eq=False)
class Blend:
    """Members whose weighted scores are added.

    Attributes
    ----------
    baseline : ndarray of shape (n_scores,)
        The share of each class, or the mean.
    """

    target: Target
    preparation: Preparation
    members: Annotated[list[Member], Shape("n_members")]
    weights: Annotated[Floats, Shape("n_members")]
    baseline: Annotated[Floats, Shape("n_scores")]

    @classmethod
    def tune(cls, task: Task) -> Self:
        """Tune every allowed member. They have equal weights until held-out rows give better ones."""
        members = [member for name in task.settings.members for member in MEMBERS[name].tune(task)]
        equal = np.full(len(members), 1 / len(members))
        return cls(task.target, task.preparation, members, equal, task.target.baseline(task.y))

    def weighted(self, weights: dict[str, float]) -> Self:
        """Just the members that have these labels, with their weights."""
        members = [member for member in self.members if member.label in weights]
        return replace(self, members=members, weights=np.array([weights[member.label] for member in members]))

    def refit(self, task: Task) -> Self:
        """The same choices, fitted on a task that has more rows."""
        task = replace(task, earlier=self.preparation)
        members = [member.refit(task) for member in self.members]
        return replace(self, preparation=task.preparation, members=members, baseline=task.target.baseline(task.y))

    def _check_state(self) -> None:
        require(self.members and (self.weights >= 0).all(), "its members have no valid weights")
        require(len(self.baseline) == self.target.n_scores, "its baseline does not match its target")

    @property
    def name(self) -> str:
        """What the estimate calls the final model."""
        return BLEND if len(self.members) > 1 else self.members[0].name

    def leading(self, kind: type[Kind]) -> Kind | None:
        """The member of a kind that has the most weight."""
        by_weight = [self.members[place] for place in np.argsort(-self.weights, kind="stable")]
        return next((member for member in by_weight if isinstance(member, kind)), None)

    def leaders(self) -> list[Member]:
        """The leading member of each kind that is present."""
        return [member for member in map(self.leading, MEMBERS.values()) if member is not None]

    def weights_by_label(self) -> dict[str, float]:
        """Each member's weight."""
        return {member.label: weight for member, weight in zip(self.members, self.weights.tolist(), strict=True)}

    def shares(self) -> dict[str, float]:
        """Each member's share of the weight, by its label."""
        total = float(self.weights.sum()) or 1.0
        return {label: weight / total for label, weight in self.weights_by_label().items()}

    @cached_property
    def _widest_search_first(self) -> list[tuple[Member, float]]:
        """The members and their weights, in an order that lets later ones reuse an earlier one's search."""
        pairs = zip(self.members, self.weights.tolist(), strict=True)
        return sorted(pairs, key=lambda pair: -pair[0].n_neighbours)

    def outputs(self, rows: Prepared) -> Floats:
        """(n_rows, n_classes) probabilities or (n_rows, 1) numbers."""
        scores = np.zeros((rows.n_rows, self.target.n_scores))
        for member, weight in self._widest_search_first:
            if weight:
                scores += weight * member.predict(rows)
        return self.target.outputs(scores)

    def scores_by_label(self, rows: Prepared) -> dict[str, Floats]:
        """Every member's own scores."""
        return {member.label: member.predict(rows) for member, _ in self._widest_search_first}

    def member_outputs(self, rows: Prepared) -> dict[str, Floats]:
        """The outputs of each kind of member, and of the baseline."""
        scores = self.scores_by_label(rows)
        outputs = {member.name: self.target.outputs(scores[member.label]) for member in self.leaders()}
        return outputs | {BASELINE: np.tile(self.baseline, (rows.n_rows, 1))}

    def surroundings(self, rows: Prepared) -> Floats:
        """How far each row lies from its neighbours, and how much their numbers vary; (n_rows, 2). Zero if no vote."""
        vote = self.leading(Vote)
        return np.zeros((rows.n_rows, 2)) if vote is None else vote.surroundings(rows)
