"""What a vote is tuned on, and the neighbours of its held-out rows, from one search per fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearfit.runtime import progress
from nearfit.runtime.arrays import Floats, Ints, Matrix, RowChoice
from nearfit.runtime.shards import Shards
from nearfit.search.metrics import Metric
from nearfit.selection.folds import Fold
from nearfit.voting.neighbourhoods import TIE, NeighbourFinder, Neighbourhood
from nearfit.voting.sites import Sites, Targets
from nearfit.voting.smoothing import Smoothing
from nearfit.voting.vote import VoteCounter, tie_draws

# One number, such as a smoothing or a weight in a blend, is fitted well enough on this many held-out rows.
SAMPLE_ROWS = 5000


@dataclass(frozen=True)
class Problem:
    """Training rows, and how to judge a vote on them."""

    X: Matrix | Shards  # or (n_rows,) objects
    targets: Sequence[Targets]  # one for each output's classes, or one for all the numbers
    weights: Floats | None  # (n_rows,) positive counts, or None for ones
    folds: list[Fold] | None  # None is leave-one-out
    loss: str
    smoothing: Smoothing | None = None  # None fits it
    tie_seed: int | None = None  # None gives ties to the nearest member
    scored: Ints | None = None  # the rows that leave-one-out scores, if not all

    @property
    def row_weights(self) -> Floats:
        """The (n_rows,) weights, also where none were given."""
        return np.ones(len(self.targets[0].first)) if self.weights is None else self.weights

    @property
    def n_folds(self) -> int:
        """Leave-one-out counts as one fold."""
        return 1 if self.folds is None else len(self.folds)

    def training_rows(self, fold: int) -> RowChoice:
        """The rows that may vote in a fold."""
        return slice(None) if self.folds is None else self.folds[fold][0]

    def largest_k(self) -> int:
        """The largest k that every held-out row has enough training weight for."""
        weights = self.row_weights
        if self.folds is None:
            least_weight = weights.sum() - weights.max()
        else:
            least_weight = min(weights[train].sum() for train, _ in self.folds)
        return int(least_weight * (1 + TIE))


class FoldVoters(NamedTuple):
    """One fold's training rows, ready to vote, and the held-out rows that are its queries."""

    number: int
    sites: Sites
    counters: list[VoteCounter]  # one for each of the problem's targets
    test_rows: Ints  # (n_test_rows,), in the order of the queries
    draws: Floats | None  # (n_test_rows,), to break ties with


class FoldNeighbours(NamedTuple):
    """The neighbourhoods of some of one fold's held-out rows."""

    fold: FoldVoters
    near: Neighbourhood

    @property
    def rows(self) -> Ints:
        """The (n_queries,) numbers of these held-out rows in the problem."""
        return self.fold.test_rows[self.near.queries]

    @property
    def draws(self) -> Floats | None:
        """Their (n_queries,) draws, if ties are broken at random."""
        return None if self.fold.draws is None else self.fold.draws[self.near.queries]


class HeldOutPredictions(NamedTuple):
    """A prediction for each of some rows, made without that row."""

    rows: Ints  # (n_rows,), ascending
    values: Floats  # (n_rows, n_classes) probabilities, or (n_rows, n_outputs) numbers

    @classmethod
    def joined(cls, parts: Sequence[FoldNeighbours], values: Sequence[Floats]) -> "HeldOutPredictions":
        """From the values of each part. A row that several folds hold out keeps its last prediction."""
        rows = np.unique(np.concatenate([part.rows for part in parts]))
        joined = np.empty((len(rows), values[0].shape[1]))
        for part, own_values in zip(parts, values, strict=True):
            joined[np.searchsorted(rows, part.rows)] = own_values
        return cls(rows, joined)


def _search_fold(
    problem: Problem, metric: Metric, k: int, number: int, train: Ints | None, test: Ints
) -> Iterator[FoldNeighbours]:
    """The neighbourhoods of one fold's held-out rows. Under leave-one-out, `train` is None."""
    training_rows = problem.training_rows(number)
    weights = None if problem.weights is None else problem.weights[training_rows]
    finder = NeighbourFinder(metric.index(problem.X, train), weights)
    counters = [VoteCounter(finder.sites, targets.take(training_rows)) for targets in problem.targets]
    draws = tie_draws(problem.tie_seed, len(test))
    if train is not None and len(test) > SAMPLE_ROWS // problem.n_folds:
        order = np.random.default_rng(0).permutation(len(test))
        test = test[order]
        draws = None if draws is None else draws[order]
    fold = FoldVoters(number, finder.sites, counters, test, draws)
    for near in finder.find(problem.X, k, rows=test, own=train is None):
        yield FoldNeighbours(fold, near)


def search_folds(problem: Problem, metric: Metric, k: int) -> Iterator[FoldNeighbours]:
    """The neighbourhoods of all held-out rows, a part at a time. Each fold's first queries are a fair sample of it."""
    folds: Sequence[tuple[Ints | None, Ints]]
    if problem.folds is None:
        scored = np.arange(len(problem.row_weights)) if problem.scored is None else problem.scored
        folds = [(None, np.random.default_rng(0).permutation(scored))]
    else:
        folds = problem.folds
    with progress.task("Choosing k", sum(len(test) for _, test in folds)) as advance:
        for number, (train, test) in enumerate(folds):
            for part in _search_fold(problem, metric, k, number, train, test):
                yield part
                advance(len(part.near.queries))


def sample_of(parts: Sequence[FoldNeighbours], n_folds: int) -> list[FoldNeighbours]:
    """Copies of what the parts hold of a sample of SAMPLE_ROWS rows, spread evenly over `n_folds` folds."""
    rows_per_fold = -(-SAMPLE_ROWS // n_folds)
    sampled = [FoldNeighbours(fold, near.take(near.queries < rows_per_fold)) for fold, near in parts]
    return [part for part in sampled if len(part.near.queries)]
