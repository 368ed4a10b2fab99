"""The one vote. Prediction passes one k and tuning passes the whole grid."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearfit.runtime.arrays import Array, read_only
from nearfit.runtime.jit import inlined, kernel
from nearfit.voting.electorate import TIE, Ballots, Neighbourhood, Roll, Targets
from nearfit.voting.kernels import DISTANCE, GIVEN, KERNELS, UNIFORM, common_factor, relative_weight

_SHARES_AT_ONCE = 1 << 18
_NOT_GIVEN = np.empty((0, 0))
_NO_TARGETS = Targets.of_numbers(np.empty((0, 1)))


class Weighting(NamedTuple):
    """A kernel's name or a function of distances, and a bandwidth or None for an adaptive one."""

    weights: str | Callable[[Array], Any]
    bandwidth: float | None


class Votes(NamedTuple):
    """Only the columns that a query's neighbours vote for get a slot, so 1,000 classes cost no more than k."""

    columns: Array  # (n_queries, n_slots); -1 for a slot not in use
    nearest: Array  # (n_queries, n_slots): the distance of each column's nearest member
    shares: Array  # (n_queries, n_ks, n_slots): Σ m w amount / Σ m w
    totals: Array  # (n_queries, n_ks): Σ m w


class _Voters(NamedTuple):
    """One query's sites with weight, and their ballots in terms of slots."""

    distances: Array
    masses: Array
    given: Array
    starts: Array
    slots: Array
    amounts: Array


@inlined
def _enrol(
    near: Neighbourhood,
    query: int,
    ballots: Ballots,
    home: int,
    own: Targets,
    given: Array,
    slot_of: Array,
    voters: _Voters,
    votes: Votes,
) -> int:
    """List a query's voters, taking its own ballot out of its home site. Returns how many there are."""
    n_voters = n_entries = n_slots = 0
    for place in range(near.sites.shape[1]):
        site = near.sites[query, place]
        if near.masses[query, place] == 0:
            continue
        for entry in range(ballots.starts[site], ballots.starts[site + 1]):
            column, amount = ballots.columns[entry], ballots.amounts[entry]
            if site == home and 0 <= column - own.first[query] < own.amounts.shape[1]:
                amount -= own.amounts[query, column - own.first[query]]
                if abs(amount) <= 1e-14 * abs(ballots.amounts[entry]):
                    continue
            if not slot_of[column]:
                votes.columns[query, n_slots], votes.nearest[query, n_slots] = column, near.distances[query, place]
                slot_of[column] = n_slots = n_slots + 1
            voters.slots[n_entries], voters.amounts[n_entries] = slot_of[column] - 1, amount
            n_entries += 1
        voters.distances[n_voters], voters.masses[n_voters] = near.distances[query, place], near.masses[query, place]
        voters.given[n_voters] = given[query, place] if len(given) else 0.0
        n_voters += 1
        voters.starts[n_voters] = n_entries
    for slot in range(n_slots):
        slot_of[votes.columns[query, slot]] = 0
    return n_voters


@inlined
def _count(voters: _Voters, start: int, stop: int, kind: int, bandwidth: float, part: float, tally: Array) -> float:
    """Add `part` of the ballots of a run of voters to a tally. Returns the weight added."""
    added = 0.0
    for voter in range(start, stop):
        distance, nearest = voters.distances[voter], voters.distances[0]
        weight = part * (voters.given[voter] if kind == GIVEN else relative_weight(kind, distance, nearest, bandwidth))
        added += weight * voters.masses[voter]
        for entry in range(voters.starts[voter], voters.starts[voter + 1]):
            tally[voters.slots[entry]] += weight * voters.amounts[entry]
    return added


@kernel
def _tally(
    near: Neighbourhood,
    ballots: Ballots,
    homes: Array,
    own: Targets,
    ks: Array,
    rule: tuple[int, float],
    given: Array,
    scratch: Any,
    votes: Votes,
) -> int:
    """Returns the first query with too little weight around it, or -1."""
    voters, slot_of, inner = scratch
    adaptive = rule[1] == 0 and DISTANCE < rule[0] < GIVEN
    for query in range(len(near.sites)):
        n_voters = _enrol(near, query, ballots, homes[query] if len(homes) else -1, own, given, slot_of, voters, votes)
        # Voters before `tied` count in full. Those from there to `stop` share what is left of k.
        reached = tied = stop = counted = 0
        reached_mass = inner_mass = outer_mass = inner_weight = 0.0
        previous_kind = -1
        for place in range(len(ks)):
            while reached_mass < ks[place] * (1 - TIE):
                if reached == n_voters:
                    return query
                reached_mass, reached = reached_mass + voters.masses[reached], reached + 1
            edge = voters.distances[reached - 1]
            while voters.distances[tied] < edge * (1 - TIE):
                inner_mass, tied = inner_mass + voters.masses[tied], tied + 1
            while stop < n_voters and voters.distances[stop] <= edge * (1 + TIE):
                outer_mass, stop = outer_mass + voters.masses[stop], stop + 1
            kind, bandwidth = rule
            if adaptive:
                kind, bandwidth = (kind, voters.distances[stop]) if stop < n_voters else (UNIFORM, 1.0)
            part, tally = (ks[place] - inner_mass) / (outer_mass - inner_mass), votes.shares[query, place]
            while True:
                # Unless the weights change with k, the inner voters' tally carries over from the last k.
                if adaptive or kind != previous_kind:
                    counted, inner_weight, previous_kind = 0, 0.0, kind
                    for slot in range(len(inner)):
                        inner[slot] = 0.0
                inner_weight, counted = inner_weight + _count(voters, counted, tied, kind, bandwidth, 1.0, inner), tied
                for slot in range(len(inner)):
                    tally[slot] = inner[slot]
                total = inner_weight + _count(voters, tied, stop, kind, bandwidth, part, tally)
                if total > 0 or kind == UNIFORM:
                    break
                kind = UNIFORM
            for slot in range(len(inner)):
                tally[slot] /= total
            votes.totals[query, place] = total * common_factor(kind, voters.distances[0], bandwidth, adaptive)
    return -1


def _called_weights(function: Callable[[Array], Any], near: Neighbourhood, k: int) -> Array:
    """A user's function of the voters' distances. Without ties it sees (n_queries, k), as in scikit-learn."""
    voting = (np.arange(near.sites.shape[1]) < near.n_voters(k)[:, None]) & (near.masses > 0)
    given, counts = np.zeros(near.sites.shape), voting.sum(axis=1)
    for count in np.unique(counts):
        chosen = voting & (counts == count)[:, None]
        distances = near.distances[chosen].reshape(-1, count)
        given[chosen] = np.broadcast_to(np.asarray(function(distances), np.float64), distances.shape).ravel()
    if not given.min() >= 0:
        raise ValueError("The weights function returned a negative number or NaN.")
    # As with 1 / distance, infinite weights take the whole vote.
    return np.where(np.isinf(given).any(axis=1, keepdims=True), np.isinf(given), given)


class Poll:
    """One question, such as a class or some numbers, put to the training rows."""

    def __init__(self, roll: Roll, targets: Targets) -> None:
        self.roll, self._targets, self._ballots = roll, targets, roll.ballots(targets)
        self.n_columns = targets.n_columns

    def _n_slots(self, near: Neighbourhood) -> int:
        return min(self.n_columns, int(near.sites.shape[1]) * self._ballots.longest)

    def batches(self, near: Neighbourhood, n_ks: int) -> list[Neighbourhood]:
        """Pieces of a neighbourhood whose votes stay in the processor's cache."""
        return near.batches(_SHARES_AT_ONCE // max(n_ks * self._n_slots(near), 2 * near.sites.shape[1]))

    def vote(self, near: Neighbourhood, ks: Array, weighting: Weighting) -> Votes:
        """The votes at each of the ascending `ks`."""
        if callable(weighting.weights) and len(ks) > 1:
            each = [self.vote(near, ks[place : place + 1], weighting) for place in range(len(ks))]
            return Votes(*each[0][:2], np.hstack([v.shares for v in each]), np.hstack([v.totals for v in each]))
        if callable(weighting.weights):
            kind, given = GIVEN, _called_weights(weighting.weights, near, ks[0])
        else:
            kind, given = KERNELS.index(weighting.weights), _NOT_GIVEN
        (n_queries, width), n_slots, homes, own = near.sites.shape, self._n_slots(near), near.own, _NO_TARGETS
        if len(near.own):
            homes, own = self.roll.site_of[near.own], self._targets.take(near.own)
            own = own._replace(amounts=read_only(own.amounts * self.roll.row_weights[near.own, None]))
        shape, n_entries = (n_queries, n_slots), width * self._ballots.longest
        votes = Votes(
            np.full(shape, -1), np.empty(shape), np.empty((n_queries, len(ks), n_slots)), np.empty((n_queries, len(ks)))
        )
        distances, masses, own_given = np.empty((3, width))
        starts, slots = np.zeros(width + 1, np.uint64), np.empty(n_entries, np.uint32)
        voters = _Voters(distances, masses, own_given, starts, slots, np.empty(n_entries))
        scratch = voters, np.zeros(self.n_columns, np.int32), np.empty(n_slots)
        rule = kind, float(weighting.bandwidth or 0)
        short = _tally(near, self._ballots, homes, own, np.array(ks, np.float64), rule, given, scratch, votes)
        if short >= 0:
            raise ValueError(
                f"{ks[-1]} neighbors per samples are required, but query row {near.queries[short]} has fewer."
            )
        return votes


def spread(listed: Array, columns: Array, n_columns: int, unlisted: Array | float = 0.0) -> Array:
    """(n_queries, n_slots) values laid out as (n_queries, n_columns)."""
    full = np.empty((len(listed), n_columns + 1))
    full[:] = unlisted
    full[np.arange(len(listed))[:, None], columns] = listed
    return full[:, :-1]


@kernel
def _elect(votes: Votes, draws: Array, winners: Array) -> None:
    for query in range(len(winners)):
        columns, nearest = votes.columns[query], votes.nearest[query]
        for place in range(winners.shape[1]):
            shares, top, best = votes.shares[query, place], 0.0, 0
            for slot in range(len(shares)):
                top = max(top, shares[slot])
            # Slots are in order of distance, so the first at the top has the nearest member.
            top, n_tied = top * (1 - TIE / 100), 0
            for slot in range(len(shares) - 1, -1, -1):
                best, n_tied = slot if shares[slot] >= top else best, n_tied + (shares[slot] >= top)
            winner, reach, turn = (
                columns[best],
                nearest[best] * (1 + TIE),
                int(draws[query] * n_tied) if len(draws) else -1,
            )
            for slot in range(best + 1, len(shares) if n_tied > 1 else 0):
                if shares[slot] >= top:
                    turn -= 1
                    if turn == 0 or (not len(draws) and nearest[slot] <= reach and columns[slot] < winner):
                        winner = columns[slot]
            winners[query, place] = winner


def winners(votes: Votes, draws: Array | None) -> Array:
    """The (n_queries, n_ks) winning classes. A tie goes to the nearest member, or by each query's draw in [0, 1)."""
    chosen = np.empty(votes.totals.shape, np.int64)
    _elect(votes, np.empty(0) if draws is None else draws, chosen)
    return chosen


def averages(votes: Votes, n_outputs: int) -> Array:
    """The (n_queries, n_ks, n_outputs) predictions of a poll on numbers."""
    if (votes.columns == np.arange(n_outputs)).all():
        return votes.shares
    return np.stack([spread(shares, votes.columns, n_outputs) for shares in votes.shares.swapaxes(0, 1)], axis=1)
