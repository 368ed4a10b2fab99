"""Score every k and kernel on held-out rows, from one search per fold."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from nearfit.runtime import progress
from nearfit.runtime.arrays import Array
from nearfit.runtime.threads import thread_map
from nearfit.search.metrics import Metric
from nearfit.selection.curve import Selection
from nearfit.selection.folds import Fold
from nearfit.selection.losses import NUMBER_LOSSES, residual_losses
from nearfit.selection.moments import Moments, summarise
from nearfit.voting.electorate import TIE, Electorate, Neighbourhood, Targets
from nearfit.voting.smoothing import Smoothing, Tally, fit_smoothing
from nearfit.voting.vote import Poll, Weighting, averages, winners

# One number is fitted well enough on this many held-out rows.
SAMPLE_ROWS = 5000
_MOST_DEFAULT_K = 200


@dataclass(frozen=True)
class Problem:
    """Training rows and how to judge a vote on them. Classification has one `Targets` for each output."""

    X: Any
    targets: Sequence[Targets]
    weights: Array | None
    folds: list[Fold] | None
    loss: str
    smoothing: Smoothing | None = None  # None fits it
    tie_seed: int | None = None  # None gives ties to the nearest member
    scored: Array | None = None  # the rows that leave-one-out scores, if not all

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self.targets[0].first)) if self.weights is None else self.weights

    def largest_k(self) -> int:
        weights = self.row_weights
        if self.folds is None:
            return int((weights.sum() - weights.max()) * (1 + TIE))
        return int(min(weights[train].sum() for train, _ in self.folds) * (1 + TIE))


class HeldOut(NamedTuple):
    """Some held-out rows with their neighbourhoods among one fold's training rows."""

    fold: int
    rows: Array
    near: Neighbourhood
    polls: list[Poll]
    draws: Array | None

    def of(self, near: Neighbourhood) -> tuple[Array, Array | None]:
        return self.rows[near.queries], None if self.draws is None else self.draws[near.queries]


class Tuned(NamedTuple):
    selection: Selection
    metric: Metric
    weighting: Weighting
    smoothings: list[Smoothing]
    sample: list[HeldOut]  # up to SAMPLE_ROWS of the held-out rows


def default_ks(total_weight: float, largest: int) -> Array:
    """Every k up to about 10, then steps of a fifth, up to twice the root of the row count."""
    top = max(1, min(largest, _MOST_DEFAULT_K, max(30, int(2 * math.sqrt(total_weight)))))
    return np.unique(
        np.geomspace(1, top, 2 + int(math.log(top, 1.2))).round().astype(np.int64).tolist()
        + list(range(1, min(top, 10)))
    )


def tie_draws(seed: int | None, count: int) -> Array | None:
    return None if seed is None else np.random.default_rng(seed).random(count)


def _held_out(problem: Problem, metric: Metric, k: int) -> Iterator[HeldOut]:
    n_rows, weights = len(problem.row_weights), problem.weights
    # Shuffled, so that the first rows to come are a fair sample to fit the smoothing on.
    everyone = np.random.default_rng(0).permutation(n_rows if problem.scored is None else problem.scored)
    folds: Sequence[tuple[Array | None, Array]] = problem.folds or [(None, everyone)]
    with progress.task("Choosing k", sum(len(test) for _, test in folds)) as advance:
        for fold, (train, test) in enumerate(folds):
            kept = slice(None) if train is None else train
            electorate = Electorate(metric.index(problem.X, train), None if weights is None else weights[kept])
            polls = [Poll(electorate.roll, targets.take(kept)) for targets in problem.targets]
            draws, order = tie_draws(problem.tie_seed, len(test)), np.arange(len(test))
            if train is not None and len(test) > SAMPLE_ROWS // len(folds):
                order = np.random.default_rng(0).permutation(len(test))
            test, draws = test[order], None if draws is None else draws[order]
            gathered = (
                electorate.gather(problem.X, k, own=test) if train is None else electorate.gather(problem.X[test], k)
            )
            for near in gathered:
                yield HeldOut(fold, test, near, polls, draws)
                advance(len(near.queries))


def _sampled(piece: HeldOut, n_folds: int) -> HeldOut:
    """A copy of the part of a piece that belongs to the smoothing sample."""
    return piece._replace(near=piece.near.of(piece.near.queries < -(-SAMPLE_ROWS // n_folds)))


def _fit_smoothings(problem: Problem, sample: list[HeldOut], k: int, weighting: Weighting) -> list[Smoothing]:
    if problem.smoothing is not None:
        return [problem.smoothing] * len(problem.targets)
    rows, fitted = np.concatenate([piece.of(piece.near)[0] for piece in sample]), []
    for output, targets in enumerate(problem.targets):
        votes = [piece.polls[output].vote(piece.near, np.array([k]), weighting) for piece in sample]
        n_slots = max(int(np.flatnonzero(some.shares.any(axis=(0, 1)))[-1]) + 1 for some in votes)
        columns, shares, start = np.full((len(rows), n_slots), -1), np.zeros((len(rows), n_slots)), 0
        for some in votes:
            block = slice(start, start + len(some.columns)), slice(min(n_slots, some.columns.shape[1]))
            columns[block], shares[block], start = some.columns[:, block[1]], some.shares[:, 0, block[1]], block[0].stop
        tally = Tally(columns, shares, np.concatenate([some.totals[:, 0] for some in votes]), k, targets.n_columns)
        bounded = weighting.weights != "distance"
        fitted.append(fit_smoothing(tally, targets.first[rows], problem.row_weights[rows], bounded=bounded))
    return fitted


def _losses(
    problem: Problem,
    piece: HeldOut,
    near: Neighbourhood,
    ks: Array,
    weighting: Weighting,
    smoothings: list[list[Smoothing]],
) -> Array:
    """The (n_rows, n_ks) losses, averaged over the outputs."""
    (rows, draws), losses = piece.of(near), np.zeros((len(near.queries), len(ks)))
    for output, (poll, targets) in enumerate(zip(piece.polls, problem.targets, strict=True)):
        votes, codes = poll.vote(near, ks, weighting), targets.first[rows]
        if problem.loss in NUMBER_LOSSES:
            return residual_losses(problem.loss, averages(votes, poll.n_columns) - targets.amounts[rows, None])
        if problem.loss == "error":
            losses += winners(votes, draws) != codes[:, None]
            continue
        for place, k in enumerate(ks):
            tally = Tally(votes.columns, votes.shares[:, place], votes.totals[:, place], k, poll.n_columns)
            losses[:, place] += smoothings[place][output].losses(problem.loss, tally, codes)
    return losses / len(problem.targets) if len(problem.targets) > 1 else losses


def _curves(
    problem: Problem, metric: Metric, ks: Array, weightings: Sequence[Weighting]
) -> tuple[list[Selection], list[HeldOut]]:
    """A curve for each weighting, and a sample of held-out neighbourhoods to fit the final smoothing on."""
    n_folds, weights = len(problem.folds or [None]), problem.row_weights
    pieces, sample = _held_out(problem, metric, int(ks[-1])), []
    smoothings: list[list[list[Smoothing]]] = [[] for _ in weightings]
    if problem.loss in ("log_loss", "brier"):
        # These losses need the smoothing first, so pieces wait here until there are enough to fit it.
        waiting: list[HeldOut] = []
        while sum(len(piece.near.queries) for piece in waiting) < 10 * SAMPLE_ROWS and (piece := next(pieces, None)):
            waiting.append(piece)
        pieces, n_seen = chain(waiting, pieces), waiting[-1].fold + 1
        head = [piece for piece in (_sampled(piece, n_seen) for piece in waiting) if len(piece.near.queries)]
        smoothings = [thread_map(lambda k, w=w: _fit_smoothings(problem, head, k, w), ks.tolist()) for w in weightings]  # type: ignore[misc]
    totals = [[Moments(len(ks)) for _ in range(n_folds)] for _ in weightings]
    for piece in pieces:

        def score(near: Neighbourhood, piece: HeldOut = piece) -> list[Moments]:
            scored = zip(weightings, smoothings, strict=True)
            return [Moments.of(_losses(problem, piece, near, ks, *each), weights[piece.of(near)[0]]) for each in scored]

        for scores in thread_map(score, piece.polls[0].batches(piece.near, len(ks))):
            for folds, moments in zip(totals, scores, strict=True):
                folds[piece.fold].merge(moments)
        if len((kept := _sampled(piece, n_folds)).near.queries):
            sample.append(kept)
    curves = []
    for folds in totals:
        mean, se, fold_losses = summarise(folds, leave_one_out=problem.folds is None)
        by_fold = None if fold_losses is None else fold_losses[:, ::-1].copy()
        curves.append(
            Selection(
                "k",
                problem.loss,
                ks[::-1].copy(),
                mean[::-1].copy(),
                se[::-1].copy(),
                weights.sum() / ks[::-1],
                by_fold,
            )
        )
    return curves, sample


def tune(problem: Problem, metrics: Sequence[Metric], ks: Array, weightings: Sequence[Weighting], rule: str) -> Tuned:
    """The curve with the lowest minimum wins; of equals, the first listed."""
    largest = problem.largest_k()
    if ks[-1] > largest:
        counts = "" if problem.weights is None else " Sample weights are counts, so small ones make few neighbours."
        raise ValueError(
            f"n_neighbors = {ks[-1]} is more than a training fold holds (n_samples={len(problem.row_weights)}): "
            f"{largest} is the largest usable k.{counts}"
        )
    best: tuple[Selection, Metric, Weighting, list[HeldOut]] | None = None
    for metric in metrics:
        curves, sample = _curves(problem, metric, ks, weightings)
        for curve, weighting in zip(curves, weightings, strict=True):
            if best is None or curve.mean.min() < best[0].mean.min() * (1 - TIE):
                best = curve, metric, weighting, sample
    assert best is not None
    curve, metric, weighting, sample = best
    smoothings = [] if problem.loss in NUMBER_LOSSES else _fit_smoothings(problem, sample, curve.pick(rule), weighting)
    return Tuned(curve, metric, weighting, smoothings, sample)
