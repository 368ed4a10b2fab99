"""Score every k and kernel on held-out rows, and choose among them."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from nearfit.runtime.arrays import Floats, Ints
from nearfit.runtime.threads import thread_map
from nearfit.search.metrics import Metric
from nearfit.selection.curve import Selection
from nearfit.selection.folds import count_repeats
from nearfit.selection.losses import NUMBER_LOSSES, residual_losses
from nearfit.selection.moments import Moments, summarise
from nearfit.tuning.problem import SAMPLE_ROWS, FoldNeighbours, HeldOutPredictions, Problem, sample_of, search_folds
from nearfit.voting.neighbourhoods import TIE
from nearfit.voting.smoothing import Smoothing, Tally, fit_smoothing
from nearfit.voting.vote import Weighting, averages, winners

_PROBABILITY_LOSSES = ("log_loss", "brier")
# Neighbourhoods are held in memory until the smoothing is fitted, but not more than these.
_MOST_WAITING_ROWS = 10 * SAMPLE_ROWS


class TunedVote(NamedTuple):
    """The choices that `tune` made, and the neighbourhoods of a sample of the held-out rows.

    The sample has every held-out row if no fold has more than its equal part of SAMPLE_ROWS.
    """

    problem: Problem
    selection: Selection  # of the chosen metric and weighting
    k: int
    metric: Metric
    weighting: Weighting
    smoothings: list[Smoothing]  # one for each output's classes; empty for numbers
    sample: list[FoldNeighbours]  # found for the largest candidate k

    def held_out_predictions(self, output: int = 0) -> HeldOutPredictions:
        """The chosen vote on the rows of the sample: all their numbers, or the probabilities of one output."""
        n_columns = self.problem.targets[output].n_columns
        values = []
        for part in self.sample:
            votes = part.fold.counters[output].count(part.near, [self.k], self.weighting)
            if self.problem.loss in NUMBER_LOSSES:
                values.append(averages(votes, n_columns)[:, 0])
            else:
                values.append(self.smoothings[output].probabilities(Tally.of(votes, n_columns)))
        return HeldOutPredictions.joined(self.sample, values)


class _Grid(NamedTuple):
    """One weighting at every candidate k."""

    weighting: Weighting
    ks: list[int]  # ascending
    smoothings: list[list[Smoothing]]  # by k and then output; empty unless the loss is on probabilities


def _fit_smoothings(problem: Problem, sample: list[FoldNeighbours], weighting: Weighting, k: int) -> list[Smoothing]:
    """One smoothing for each output."""
    if problem.smoothing is not None:
        return [problem.smoothing] * len(problem.targets)
    rows = np.concatenate([part.rows for part in sample])
    weights = problem.row_weights[rows]
    is_bounded = weighting.weights != "distance"
    smoothings = []
    for output, targets in enumerate(problem.targets):
        votes = [part.fold.counters[output].count(part.near, [k], weighting) for part in sample]
        tally = Tally.joined([Tally.of(own_votes, targets.n_columns) for own_votes in votes])
        smoothings.append(fit_smoothing(tally, targets.first[rows], weights, bounded=is_bounded))
    return smoothings


def _output_losses(problem: Problem, part: FoldNeighbours, grid: _Grid, output: int) -> Floats:
    """The (n_queries, n_ks) losses on one of the problem's targets."""
    targets = problem.targets[output]
    votes = part.fold.counters[output].count(part.near, grid.ks, grid.weighting)
    if problem.loss in NUMBER_LOSSES:
        residuals = averages(votes, targets.n_columns) - targets.amounts[part.rows, None]
        return residual_losses(problem.loss, residuals)
    codes = targets.first[part.rows]
    if problem.loss == "error":
        is_wrong = winners(votes, part.draws) != codes[:, None]
        errors: Floats = is_wrong.astype(np.float64)
        return errors
    losses = np.empty(votes.totals.shape)
    for place, smoothings in enumerate(grid.smoothings):
        losses[:, place] = smoothings[output].losses(problem.loss, Tally.of(votes, targets.n_columns, place), codes)
    return losses


def _score(problem: Problem, grids: list[_Grid], row_weights: Floats, part: FoldNeighbours) -> list[Moments]:
    """For each grid, the moments of the part's losses at each k, averaged over the outputs."""
    n_outputs = len(problem.targets)
    weights = row_weights[part.rows]
    moments = []
    for grid in grids:
        losses = _output_losses(problem, part, grid, 0)
        if n_outputs > 1:
            for output in range(1, n_outputs):
                losses += _output_losses(problem, part, grid, output)
            losses /= n_outputs
        moments.append(Moments.of(losses, weights))
    return moments


def _first_parts(parts: Iterator[FoldNeighbours]) -> list[FoldNeighbours]:
    """Take from the iterator as many parts as may wait in memory."""
    taken = []
    n_rows = 0
    for part in parts:
        taken.append(part)
        n_rows += len(part.near.queries)
        if n_rows >= _MOST_WAITING_ROWS:
            break
    return taken


def _smoothed_grids(
    problem: Problem, parts: list[FoldNeighbours], ks: list[int], weightings: Sequence[Weighting]
) -> list[_Grid]:
    """A grid for each weighting, with the smoothing at each k fitted on a sample of the parts."""
    sample = sample_of(parts, n_folds=parts[-1].fold.number + 1)
    return [
        _Grid(weighting, ks, thread_map(partial(_fit_smoothings, problem, sample, weighting), ks))
        for weighting in weightings
    ]


def _selection(problem: Problem, ks: Ints, folds: list[Moments]) -> Selection:
    """The curve of one weighting. A selection runs from the simplest candidate, which is the largest k."""
    mean, se, fold_losses = summarise(folds, leave_one_out=problem.folds is None, repeats=count_repeats(problem.folds))
    return Selection(
        parameter="k",
        loss=problem.loss,
        candidates=ks[::-1].copy(),
        mean=mean[::-1].copy(),
        se=se[::-1].copy(),
        dof=problem.row_weights.sum() / ks[::-1],
        fold_losses=None if fold_losses is None else fold_losses[:, ::-1].copy(),
    )


def _score_metric(
    problem: Problem, metric: Metric, ks: Ints, weightings: Sequence[Weighting]
) -> tuple[list[Selection], list[FoldNeighbours]]:
    """A curve for each weighting, and the neighbourhoods of a sample of the held-out rows."""
    parts = search_folds(problem, metric, int(ks[-1]))
    if problem.loss in _PROBABILITY_LOSSES:
        waiting = _first_parts(parts)
        grids = _smoothed_grids(problem, waiting, ks.tolist(), weightings)
        parts = chain(waiting, parts)
    else:
        grids = [_Grid(weighting, ks.tolist(), []) for weighting in weightings]

    score = partial(_score, problem, grids, problem.row_weights)
    moments_by_fold = [[Moments(len(ks)) for _ in range(problem.n_folds)] for _ in grids]
    sample = []
    for part in parts:
        batches = [FoldNeighbours(part.fold, near) for near in part.fold.counters[0].batches(part.near, len(ks))]
        for batch_moments in thread_map(score, batches):
            for folds, moments in zip(moments_by_fold, batch_moments, strict=True):
                folds[part.fold.number].merge(moments)
        sample += sample_of([part], problem.n_folds)
    return [_selection(problem, ks, folds) for folds in moments_by_fold], sample


def _require_usable(problem: Problem, k: int) -> None:
    largest = problem.largest_k()
    if k > largest:
        hint = "" if problem.weights is None else " Sample weights are counts, so small ones make few neighbours."
        raise ValueError(
            f"n_neighbors = {k} is more than a training fold holds (n_samples={len(problem.row_weights)}): "
            f"{largest} is the largest usable k.{hint}"
        )


def tune(
    problem: Problem, metrics: Sequence[Metric], ks: Ints, weightings: Sequence[Weighting], rule: str
) -> TunedVote:
    """Choose the metric and weighting whose curve dips lowest, and one of the ascending `ks` on it by `rule`.

    Of curves that dip equally low, the first listed wins.
    """
    _require_usable(problem, int(ks[-1]))
    best: TunedVote | None = None
    for metric in metrics:
        curves, sample = _score_metric(problem, metric, ks, weightings)
        for curve, weighting in zip(curves, weightings, strict=True):
            if best is None or curve.mean.min() < best.selection.mean.min() * (1 - TIE):
                best = TunedVote(problem, curve, curve.pick(rule), metric, weighting, [], sample)
    assert best is not None
    if problem.loss in NUMBER_LOSSES:
        return best
    return best._replace(smoothings=_fit_smoothings(problem, best.sample, best.weighting, best.k))
