"""Everything that is learned from one training set: the preparation of rows, the members and their weights."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, TypeVar

import numpy as np

from nearfit.auto.members.base import Member
from nearfit.auto.members.views import BlockView
from nearfit.auto.members.vote import Vote
from nearfit.auto.preparation import Preparation, Prepared
from nearfit.auto.target import Target
from nearfit.auto.weights import Mix
from nearfit.runtime.arrays import Floats
from nearfit.runtime.stored import Shape, require

Kind = TypeVar("Kind", bound=Member)

BLEND = "blend"
BASELINE = "baseline"


@dataclass(frozen=True, eq=False)
class Blend:
    """Members whose calibrated scores are weighted and added.

    Attributes
    ----------
    name : str
        What the estimate calls it: "blend", or the member's name if only one was tried.
    calibrations : list of Mix
        For each member, what turns its readings of the target into one score.
    baseline : ndarray of shape (n_scores,)
        The share of each class, or the mean.
    guide : Vote or None
        A vote that earned no weight. It never predicts, and is kept to find each row's neighbours.
    yardsticks : list of (Member, Mix)
        Members that earned no weight, with their calibrations. They are still scored, since embeddings are judged by
        them, and a vote among them finds like rows.
    """

    name: str
    target: Target
    preparation: Preparation
    members: Annotated[list[Member], Shape("n_members")]
    calibrations: Annotated[list[Mix], Shape("n_members")]
    mix: Mix
    baseline: Annotated[Floats, Shape("n_scores")]
    guide: Vote | None = None
    yardsticks: list[tuple[Member, Mix]] = field(default_factory=list)

    def _check_state(self) -> None:
        weights = self.mix.weights
        require(0 < len(self.members) == len(weights) and (weights >= 0).all(), "its members have no valid weights")
        require(len(self.baseline) == self.target.n_scores, "its baseline does not match its target")

    @cached_property
    def by_weight(self) -> list[Member]:
        """The members from the heaviest, and then the guide."""
        members = [self.members[place] for place in np.argsort(-self.mix.weights, kind="stable")]
        return members if self.guide is None else [*members, self.guide]

    def leading(self, kind: type[Kind]) -> Kind | None:
        """The member of a kind that has the most weight."""
        return next((member for member in self.by_weight if isinstance(member, kind)), None)

    def vote_on(self, block: str) -> Vote | None:
        """The vote on a block of vectors, objects, text or images, whether or not it has any weight."""
        members = [*self.by_weight, *(member for member, _ in self.yardsticks)]
        votes = (own for own in members if isinstance(own, Vote))
        return next((own for own in votes if isinstance(own.view, BlockView) and own.view.name == block), None)

    def shares(self) -> dict[str, float]:
        """Each member's share of the weight, by its label."""
        shares = self.mix.weights / (self.mix.weights.sum() or 1)
        return {member.label: share for member, share in zip(self.members, shares.tolist(), strict=True)}

    @cached_property
    def _widest_search_first(self) -> list[int]:
        """The members' places, in an order that lets later ones reuse an earlier one's search."""
        return sorted(range(len(self.members)), key=lambda place: -self.members[place].n_neighbours)

    def _scores(self, rows: Prepared) -> Floats:
        """Every member's calibrated scores, of shape (n_members, n_rows, n_scores)."""
        scores = np.empty((len(self.members), rows.n_rows, self.target.n_scores))
        for place in self._widest_search_first:
            scores[place] = self.calibrations[place].of(self.members[place].predict(rows))
        return scores

    def outputs(self, rows: Prepared) -> Floats:
        """(n_rows, n_classes) probabilities or (n_rows, 1) numbers."""
        return self.target.outputs(self.mix.of(self._scores(rows)))

    def member_outputs(self, rows: Prepared) -> dict[str, Floats]:
        """The outputs of the heaviest member of each name, and of the baseline."""
        scores = dict(zip(self.members, self._scores(rows), strict=True))
        leaders = {member.name: member for member in reversed(self.by_weight) if member in scores}
        outputs = {member.name: self.target.outputs(scores[leaders[member.name]]) for member in self.members}
        for member, calibration in self.yardsticks:
            if member.name not in outputs:
                outputs[member.name] = self.target.outputs(calibration.of(member.predict(rows)))
        return outputs | {BASELINE: np.tile(self.baseline, (rows.n_rows, 1))}

    def surroundings(self, rows: Prepared) -> Floats:
        """How far each row lies from its neighbours, and how much their numbers vary; (n_rows, 2). Zero if no vote."""
        return surroundings(self.members if self.guide is None else [*self.members, self.guide], rows)


def surroundings(members: list[Member], rows: Prepared) -> Floats:
    """The surroundings by the last vote among some members, which is the table's if it has one."""
    votes = [member for member in members if isinstance(member, Vote)]
    return votes[-1].surroundings(rows) if votes else np.zeros((rows.n_rows, 2))
