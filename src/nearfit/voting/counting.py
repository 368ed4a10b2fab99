"""The compiled loops of the vote.

A site's mass m is its weight, or a part of that for sites tied at the k-th distance. Its kernel weight is w.
"""

from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Floats, Ints
from nearfit.runtime.jit import inlined, lean_kernel
from nearfit.voting.kernels import DISTANCE, GIVEN, UNIFORM, common_factor, relative_weight
from nearfit.voting.neighbourhoods import CANCELLED, TIE
from nearfit.voting.sites import SiteTargets

# Shares this close, relative to their size, are tied.
_TIED_SHARES = TIE / 100


class Votes(NamedTuple):
    """The votes of some queries at several values of k.

    Only the columns that a query's neighbours vote for get a *slot*, so 1,000 classes cost no more than k.
    Slots are in the order of each column's nearest member.
    """

    columns: Ints  # (n_queries, n_slots); -1 for a slot not in use
    nearest: Floats  # (n_queries, n_slots): the distance of each column's nearest member
    shares: Floats  # (n_queries, n_ks, n_slots): Σ m w amount / Σ m w
    totals: Floats  # (n_queries, n_ks): Σ m w
    ks: Floats  # (n_queries, n_ks): Σ m, which is k unless fewer rows can be compared with the query


class NearestSites(NamedTuple):
    """The queries' nearest sites, and what to take out of them."""

    distances: Floats  # (n_queries, width)
    sites: Ints  # (n_queries, width)
    masses: Floats  # (n_queries, width)
    given: Floats  # (n_queries, width) weights from a user's function, or empty
    # The rest are empty unless each query is a training row that is left out of its own vote.
    own_sites: Ints  # (n_queries,)
    own_first: Ints  # (n_queries,): the first column that the row votes for
    own_amounts: Floats  # (n_queries, entries_per_row): its weighted targets


class Voters(NamedTuple):
    """Working space: one query's sites that have mass, with their targets in terms of slots."""

    distances: Floats  # (width,)
    masses: Floats  # (width,)
    given: Floats  # (width,)
    starts: Ints  # (width + 1,): where each voter's entries begin
    slots: Ints  # (n_entries,)
    amounts: Floats  # (n_entries,)
    slot_after: Ints  # (n_columns,): one more than each column's slot, or 0 if it has none
    inner_sums: Floats  # (n_slots,): Σ m w amount over the voters nearer than the tie

    @classmethod
    def empty(cls, width: int, n_entries: int, n_columns: int, n_slots: int) -> "Voters":
        """Space for one query at a time. Unsigned indices spare the kernel its checks for negative ones."""
        return cls(
            distances=np.empty(width),
            masses=np.empty(width),
            given=np.empty(width),
            starts=np.zeros(width + 1, np.uint64),
            slots=np.empty(n_entries, np.uint32),
            amounts=np.empty(n_entries),
            slot_after=np.zeros(n_columns, np.int32),
            inner_sums=np.empty(n_slots),
        )


@inlined
def _list_voters(near: NearestSites, query: int, targets: SiteTargets, voters: Voters, votes: Votes) -> int:
    """List a query's voters and give their columns slots. Returns the number of voters."""
    own_site = near.own_sites[query] if len(near.own_sites) else -1
    n_voters = n_entries = n_slots = 0
    for place in range(near.sites.shape[1]):
        if near.masses[query, place] == 0:
            continue
        site = near.sites[query, place]
        distance = near.distances[query, place]
        for entry in range(targets.starts[site], targets.starts[site + 1]):
            column = targets.columns[entry]
            amount = targets.amounts[entry]
            if site == own_site:
                own_entry = column - near.own_first[query]
                if 0 <= own_entry < near.own_amounts.shape[1]:
                    amount -= near.own_amounts[query, own_entry]
                    if abs(amount) <= CANCELLED * abs(targets.amounts[entry]):
                        continue
            if not voters.slot_after[column]:
                votes.columns[query, n_slots] = column
                votes.nearest[query, n_slots] = distance
                n_slots += 1
                voters.slot_after[column] = n_slots
            voters.slots[n_entries] = voters.slot_after[column] - 1
            voters.amounts[n_entries] = amount
            n_entries += 1
        voters.distances[n_voters] = distance
        voters.masses[n_voters] = near.masses[query, place]
        if len(near.given):
            voters.given[n_voters] = near.given[query, place]
        n_voters += 1
        voters.starts[n_voters] = n_entries
    for slot in range(votes.columns.shape[1]):
        if slot < n_slots:
            voters.slot_after[votes.columns[query, slot]] = 0
        else:
            votes.columns[query, slot] = -1
    return n_voters


@inlined
def _add_votes(
    voters: Voters, start: int, stop: int, kernel: int, bandwidth: float, part: float, sums: Floats
) -> float:
    """Add `part` of the weighted targets of a run of voters to the (n_slots,) sums. Returns the Σ m w added."""
    nearest = voters.distances[0]
    added = 0.0
    for voter in range(start, stop):
        if kernel == GIVEN:
            weight = part * voters.given[voter]
        else:
            weight = part * relative_weight(kernel, voters.distances[voter], nearest, bandwidth)
        added += weight * voters.masses[voter]
        for entry in range(voters.starts[voter], voters.starts[voter + 1]):
            sums[voters.slots[entry]] += weight * voters.amounts[entry]
    return added


@lean_kernel
def count_votes(
    near: NearestSites,
    targets: SiteTargets,
    ks: Floats,
    chosen_kernel: int,
    fixed_bandwidth: float,
    voters: Voters,
    votes: Votes,
) -> None:
    """Fill in the votes at each of the ascending `ks`. A bandwidth of 0 adapts to the nearest site that has no vote."""
    adaptive = fixed_bandwidth == 0 and chosen_kernel not in (UNIFORM, DISTANCE, GIVEN)
    inner_sums = voters.inner_sums
    for query in range(len(near.sites)):
        n_voters = _list_voters(near, query, targets, voters, votes)
        nearest = voters.distances[0]
        # The inner voters, before `tie_start`, count in full. Those from there to `tie_stop` share what is left of k.
        n_reached = tie_start = tie_stop = n_summed = 0
        reached_mass = inner_mass = outer_mass = inner_total = 0.0
        summed_kernel = -1
        for place in range(len(ks)):
            k = ks[place]
            while reached_mass < k * (1 - TIE):
                if n_reached == n_voters:
                    k = reached_mass
                    break
                reached_mass += voters.masses[n_reached]
                n_reached += 1
            kth_distance = voters.distances[n_reached - 1]
            while voters.distances[tie_start] < kth_distance * (1 - TIE):
                inner_mass += voters.masses[tie_start]
                tie_start += 1
            while tie_stop < n_voters and voters.distances[tie_stop] <= kth_distance * (1 + TIE):
                outer_mass += voters.masses[tie_stop]
                tie_stop += 1
            tied_part = (k - inner_mass) / (outer_mass - inner_mass)

            kernel = chosen_kernel
            bandwidth = fixed_bandwidth
            if nearest == np.inf or (adaptive and tie_stop == n_voters):
                kernel = UNIFORM
            elif adaptive:
                bandwidth = voters.distances[tie_stop]

            shares = votes.shares[query, place]
            while True:
                # Unless the weights change with k, the inner voters' sums carry over from the last k.
                if adaptive or kernel != summed_kernel:
                    summed_kernel = kernel
                    n_summed = 0
                    inner_total = 0.0
                    for slot in range(len(shares)):
                        inner_sums[slot] = 0.0
                inner_total += _add_votes(voters, n_summed, tie_start, kernel, bandwidth, 1.0, inner_sums)
                n_summed = tie_start
                for slot in range(len(shares)):
                    shares[slot] = inner_sums[slot]
                total = inner_total + _add_votes(voters, tie_start, tie_stop, kernel, bandwidth, tied_part, shares)
                if total > 0 or kernel == UNIFORM:
                    break
                kernel = UNIFORM  # Every weight was 0, so count again.
            for slot in range(len(shares)):
                shares[slot] /= total
            votes.totals[query, place] = total * common_factor(kernel, nearest, bandwidth, adaptive)
            votes.ks[query, place] = k


@lean_kernel
def pick_winners(columns: Ints, nearest: Floats, shares: Floats, draws: Floats, winners: Ints) -> None:
    """Fill in the (n_queries, n_ks) columns with the largest share, given those fields of `Votes`.

    A tie goes to the nearest member and then the first column or, unless `draws` is empty, by each query's draw.
    """
    n_slots = shares.shape[2]
    for query in range(len(winners)):
        for place in range(winners.shape[1]):
            top = 0.0
            for slot in range(n_slots):
                top = max(top, shares[query, place, slot])
            least_tied = top * (1 - _TIED_SHARES)
            # Backwards, so that the last found has the nearest member.
            first = n_tied = 0
            for slot in range(n_slots - 1, -1, -1):
                is_tied = shares[query, place, slot] >= least_tied
                first = slot if is_tied else first
                n_tied += is_tied
            winner = columns[query, first]
            if n_tied > 1:
                drawn_rank = int(draws[query] * n_tied) if len(draws) else -1
                rank = 0
                for slot in range(first + 1, n_slots):
                    if shares[query, place, slot] < least_tied:
                        continue
                    rank += 1
                    if len(draws):
                        wins = rank == drawn_rank
                    else:
                        is_as_near = nearest[query, slot] <= nearest[query, first] * (1 + TIE)
                        wins = is_as_near and columns[query, slot] < winner
                    if wins:
                        winner = columns[query, slot]
            winners[query, place] = winner
