"""Everything that is learned from one training set: the preparation of rows, the members and their weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self, TypeVar

import numpy as np

from nearfit.auto.intake import Inputs
from nearfit.auto.members.base import Member
from nearfit.auto.members.registry import MEMBERS
from nearfit.auto.preparation import Preparation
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
        """Tune every allowed member, and weigh them by their held-out scores."""
        tuned = [each for name in task.settings.members for each in MEMBERS[name].tune(task)]
        scores = np.array([each.held_out for each in tuned])
        weights = task.target.blend_weights(scores, task.y[task.scored])
        members = [each.member for each in tuned]
        return cls(task.target, task.preparation, members, weights, task.target.baseline(task.y))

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

    def shares(self) -> dict[str, float]:
        """Each member's share of the weight, by its label."""
        shares = self.weights / (self.weights.sum() or 1)
        return {member.label: share for member, share in zip(self.members, shares.tolist(), strict=True)}

    @cached_property
    def _widest_search_first(self) -> list[tuple[Member, float]]:
        """The members and their weights, in an order that lets later ones reuse an earlier one's search."""
        pairs = zip(self.members, self.weights.tolist(), strict=True)
        return sorted(pairs, key=lambda pair: -pair[0].n_neighbours)

    def predict(self, inputs: Inputs) -> Floats:
        """(n_rows, n_classes) probabilities or (n_rows, 1) numbers."""
        rows = self.preparation.apply(inputs)
        scores = np.zeros((rows.n_rows, self.target.n_scores))
        for member, weight in self._widest_search_first:
            if weight:
                scores += weight * member.predict(rows)
        return self.target.outputs(scores)

    def predict_each(self, inputs: Inputs) -> dict[str, Floats]:
        """The outputs of each kind of member, of the final model under its `name`, and of the baseline."""
        rows = self.preparation.apply(inputs)
        own_scores = {member: member.predict(rows) for member, _ in self._widest_search_first}
        scores = {member.name: own_scores[member] for member in self.leaders()}
        scores[self.name] = np.sum(
            [weight * own_scores[member] for member, weight in self._widest_search_first], axis=0
        )
        outputs = {name: self.target.outputs(own) for name, own in scores.items()}
        return outputs | {BASELINE: np.tile(self.baseline, (rows.n_rows, 1))}
