"""The one vote. Prediction passes one k and tuning passes the whole grid."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nearfit.runtime.arrays import Array, Floats, Ints
from nearfit.voting.counting import NearestSites, Voters, Votes, count_votes, pick_winners
from nearfit.voting.kernels import GIVEN, KERNELS
from nearfit.voting.neighbourhoods import TIE, Neighbourhood
from nearfit.voting.sites import Sites, SiteTargets, Targets

# From the (n_queries, n_voters) distances to weights of the same shape.
WeightFunction: TypeAlias = Callable[[Floats], ArrayLike | None]

_SHARES_AT_ONCE = 1 << 18
_NO_GIVEN_WEIGHTS = np.empty((0, 0))
_NO_DRAWS = np.empty(0)
_NONE_LEFT_OUT = np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, 0))


class Weighting(NamedTuple):
    """A kernel's name or a function of distances, and a bandwidth or None for an adaptive one."""

    weights: str | WeightFunction
    bandwidth: float | None


def _called_weights(function: WeightFunction, near: Neighbourhood, k: float) -> Floats:
    """(n_queries, width) weights from a user's function. Without ties it sees k columns, as in scikit-learn."""
    n_before_kth = (near.masses.cumsum(axis=1) < k * (1 - TIE)).sum(axis=1, keepdims=True)
    kth_distance = np.take_along_axis(near.distances, np.minimum(n_before_kth, near.sites.shape[1] - 1), axis=1)
    is_voter = (near.distances <= kth_distance * (1 + TIE)) & (near.masses > 0) & (near.distances < np.inf)
    n_voters = is_voter.sum(axis=1)
    weights = np.zeros(near.sites.shape)
    for count in np.unique(n_voters[n_voters > 0]):
        chosen = is_voter & (n_voters == count)[:, None]
        distances = near.distances[chosen].reshape(-1, count)
        returned = function(distances)
        # As in scikit-learn, None means equal weights.
        weights[chosen] = np.broadcast_to(
            np.asarray(1 if returned is None else returned, float), distances.shape
        ).ravel()
    if not weights.min() >= 0:
        raise ValueError("The weights function returned a negative number or NaN.")
    # As with 1 / distance, infinite weights take the whole vote.
    is_infinite = np.isinf(weights)
    return np.where(is_infinite.any(axis=1, keepdims=True), is_infinite, weights)


class VoteCounter:
    """Counts the training sites' votes on one set of targets: the classes of one output, or some numbers."""

    def __init__(self, sites: Sites, targets: Targets) -> None:
        self.n_columns = targets.n_columns
        self._sites = sites
        self._targets = targets
        self.site_targets = sites.sum_targets(targets)
        self.most_entries_per_site = int(np.diff(self.site_targets.starts).max())

    def _n_slots(self, width: int) -> int:
        return min(self.n_columns, width * self.most_entries_per_site)

    def batches(self, near: Neighbourhood, n_ks: int) -> list[Neighbourhood]:
        """Parts of a neighbourhood whose votes stay in the processor's cache."""
        width = near.sites.shape[1]
        cells_per_query = max(n_ks * self._n_slots(width), 2 * width)
        return near.batches(_SHARES_AT_ONCE // cells_per_query)

    def count(self, near: Neighbourhood, ks: Sequence[float], weighting: Weighting) -> Votes:
        """The votes at each of the ascending `ks`."""
        weights, bandwidth = weighting
        if not callable(weights):
            return self._count(near, ks, KERNELS.index(weights), float(bandwidth or 0), _NO_GIVEN_WEIGHTS)
        # A function may weigh a neighbour by the others, so it is called again for each k.
        each = [self._count(near, [k], GIVEN, 0.0, _called_weights(weights, near, k)) for k in ks]
        return each[0]._replace(
            shares=np.hstack([votes.shares for votes in each]),
            totals=np.hstack([votes.totals for votes in each]),
            ks=np.hstack([votes.ks for votes in each]),
        )

    def _targets_of(self, sites: Ints) -> tuple[Ints, SiteTargets]:
        """Some sites' numbers in a table that holds their targets, and that table."""
        return sites, self.site_targets

    def _left_out(self, rows: Ints) -> tuple[Ints, Ints, Floats]:
        """The sites, first columns and weighted targets of the training rows that are the queries."""
        if not len(rows):
            return _NONE_LEFT_OUT
        amounts = self._targets.amounts[rows] * self._sites.row_weights[rows, None]
        return self._sites.site_of[rows], self._targets.first[rows], amounts

    def _count(self, near: Neighbourhood, ks: Sequence[float], kernel: int, bandwidth: float, given: Floats) -> Votes:
        n_queries, width = near.sites.shape
        n_slots = self._n_slots(width)
        sites, site_targets = self._targets_of(near.sites)
        nearest_sites = NearestSites(near.distances, sites, near.masses, given, *self._left_out(near.own))
        voters = Voters.empty(width, width * self.most_entries_per_site, self.n_columns, n_slots)
        votes = Votes(
            columns=np.empty((n_queries, n_slots), np.int64),
            nearest=np.empty((n_queries, n_slots)),
            shares=np.empty((n_queries, len(ks), n_slots)),
            totals=np.empty((n_queries, len(ks))),
            ks=np.empty((n_queries, len(ks))),
        )
        count_votes(nearest_sites, site_targets, np.array(ks, np.float64), kernel, bandwidth, voters, votes)
        return votes


def spread(listed: Floats, columns: Ints, n_columns: int, unlisted: Floats | float = 0.0) -> Floats:
    """(n_queries, n_slots) values laid out as (n_queries, n_columns). Columns with no slot get `unlisted`."""
    # Unused slots have the column -1, so they land in one extra column.
    full = np.empty((len(listed), n_columns + 1))
    full[:] = unlisted
    full[np.arange(len(listed))[:, None], columns] = listed
    return full[:, :-1]


def tie_draws(seed: int | None, n_queries: int) -> Floats | None:
    """One number in [0, 1) for each query to break ties with, or None without a seed."""
    return None if seed is None else np.random.default_rng(seed).random(n_queries)


def winners(votes: Votes, draws: Floats | None) -> Ints:
    """The (n_queries, n_ks) winning classes. A tie goes to the nearest member, or by the (n_queries,) draws."""
    chosen: Array = np.empty(votes.totals.shape, np.int64)
    pick_winners(votes.columns, votes.nearest, votes.shares, _NO_DRAWS if draws is None else draws, chosen)
    return chosen


def averages(votes: Votes, n_outputs: int) -> Floats:
    """The (n_queries, n_ks, n_outputs) predictions of a vote on numbers."""
    slots_are_outputs = n_outputs == 1 or (votes.columns == np.arange(n_outputs)).all()
    if slots_are_outputs:
        return votes.shares
    at_each_k = [spread(shares, votes.columns, n_outputs) for shares in votes.shares.swapaxes(0, 1)]
    return np.stack(at_each_k, axis=1)
