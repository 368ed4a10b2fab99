"""The vote of training rows that are held in several parts. Joining the parts takes no pass over their rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from nearfit.runtime.arrays import Bools, Floats, Ints
from nearfit.search.composite import JoinedIndex
from nearfit.voting.neighbourhoods import NeighbourFinder
from nearfit.voting.sites import SiteTargets
from nearfit.voting.vote import VoteCounter


def _by_part(sites: Ints, starts: Ints) -> Iterator[tuple[Bools, Ints]]:
    """For each part, which of the sites are in it, and their numbers there."""
    for part in range(len(starts) - 1):
        is_here = (starts[part] <= sites) & (sites < starts[part + 1])
        yield is_here, sites[is_here] - starts[part]


class JoinedFinder(NeighbourFinder):
    """Finds the neighbourhoods of new rows. Sites are numbered on from one part to the next, from its `starts`."""

    def __init__(self, parts: Sequence[NeighbourFinder]) -> None:
        self._parts = parts
        self.site_index = joined = JoinedIndex([part.site_index for part in parts])
        self.starts = joined.starts
        self.is_weighted = any(part.is_weighted for part in parts)
        self.total_weight = sum(part.total_weight for part in parts)
        self.shape = sum(part.shape[0] for part in parts), joined.n_rows

    def weights_at(self, sites: Ints) -> Floats:
        weights = np.empty(sites.shape)
        for part, (is_here, own_sites) in zip(self._parts, _by_part(sites, self.starts), strict=True):
            weights[is_here] = part.weights_at(own_sites)
        return weights


class JoinedCounter(VoteCounter):
    """Counts votes in a `JoinedFinder`'s neighbourhoods, from a small table that is gathered for each batch."""

    def __init__(self, parts: Sequence[VoteCounter], starts: Ints) -> None:
        self._parts = parts
        self._starts = starts
        self.n_columns = parts[0].n_columns
        self.most_entries_per_site = max(part.most_entries_per_site for part in parts)

    def _targets_of(self, sites: Ints) -> tuple[Ints, SiteTargets]:
        distinct, places = np.unique(sites, return_inverse=True)
        of_parts = [
            part.site_targets.entries_of(own_sites)
            for part, (_, own_sites) in zip(self._parts, _by_part(distinct, self._starts), strict=True)
        ]
        sizes, columns, amounts = map(np.concatenate, zip(*of_parts, strict=True))
        return places, SiteTargets(np.append(0, sizes.cumsum()), columns, amounts)
