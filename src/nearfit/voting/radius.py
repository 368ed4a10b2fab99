"""The vote of all the rows within a radius."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nearfit.runtime.arrays import Bools, Ints, spans
from nearfit.runtime.threads import thread_map
from nearfit.search.index import Index, Searchable, count_rows
from nearfit.search.matches import Matches
from nearfit.voting.counting import Votes
from nearfit.voting.neighbourhoods import Neighbourhood
from nearfit.voting.vote import VoteCounter, Weighting

# Takes the numbers of some queries, and their votes from each counter.
Recorder = Callable[[Ints, list[Votes]], None]

_PLACES_AT_ONCE = 1 << 16
_NO_ROWS: Ints = np.empty(0, np.int64)


def _groups_of_like_size(sizes: Ints) -> list[Ints]:
    """The queries that have matches, in groups within which none has twice as many as another."""
    if sizes.max() * len(sizes) <= _PLACES_AT_ONCE:
        return [np.flatnonzero(sizes)] if sizes.any() else []
    n_bits = np.frexp(sizes)[1]
    groups: list[Ints] = []
    for bits in np.unique(n_bits[sizes > 0]).tolist():
        queries = np.flatnonzero(n_bits == bits)
        groups += [queries[some] for some in spans(len(queries), _PLACES_AT_ONCE >> bits)]
    return groups


def _padded(matches: Matches, queries: Ints) -> Neighbourhood:
    """Some queries' matches side by side. The shorter lists repeat their last row, with no mass."""
    starts = matches.starts[queries, None]
    ends = matches.starts[queries + 1, None]
    places = starts + np.arange((ends - starts).max())
    masses = (places < ends).astype(np.float64)
    np.minimum(places, ends - 1, out=places)
    return Neighbourhood(queries, matches.distances.take(places), matches.rows.take(places), masses, _NO_ROWS)


def vote_within(
    index: Index,
    X: Searchable,
    radius: float,
    own: Ints | None,
    counters: Sequence[VoteCounter],
    weighting: Weighting,
    record: Recorder,
) -> Bools:
    """Record the votes of the queries that have a row within the radius. Returns which do, of shape (n_queries,)."""
    has_voters = np.empty(count_rows(X), np.bool_)

    def vote(matches: Matches, first_query: int, queries: Ints) -> None:
        near = _padded(matches, queries)
        record(first_query + queries, [counter.count(near, [math.inf], weighting) for counter in counters])

    for batch, matches in index.within_by_batch(X, radius, own):
        sizes = np.diff(matches.starts)
        has_voters[batch] = sizes > 0
        thread_map(partial(vote, matches, batch.start), _groups_of_like_size(sizes))
    return has_voters
