"""Choose the local ridge's k and alpha on the neighbourhoods that tuning a vote has already found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearfit.runtime.arrays import Floats
from nearfit.runtime.threads import thread_map
from nearfit.tuning.neighbors import TunedVote
from nearfit.tuning.problem import FoldNeighbours, HeldOutPredictions
from nearfit.voting.local import LocalRidge
from nearfit.voting.vote import Weighting

# The default of `LocalLinearRegressor`.
_WEIGHTING = Weighting("tricube", None)
# A few candidates are told apart well enough on this many rows.
_CHOOSING_ROWS = 1000
_BATCH_ROWS = 128


@dataclass(frozen=True)
class TunedLocal:
    """The arguments for `LocalLinearRegressor`, beside the vote's metric."""

    k: int
    alpha: float
    _predict_held_out: Callable[[], HeldOutPredictions]

    @cached_property
    def held_out(self) -> HeldOutPredictions:
        """What it predicts for held-out rows. That is another pass over them, so it waits to be asked for."""
        return self._predict_held_out()


def tune_local(vote: TunedVote, values: Floats, ks: Sequence[int], alphas: Sequence[float]) -> TunedLocal:
    """The k and alpha with the least squared error in predicting the (n_rows, n_outputs) `values`.

    The vote's rows must be a dense array. A k beyond the vote's largest candidate is lowered to that. The predictions
    are for the same rows as the vote's `held_out_predictions`.
    """
    problem = vote.problem
    X = np.asarray(problem.X)
    row_weights = problem.row_weights
    largest_k = int(vote.selection.candidates.max())
    ks = sorted({min(k, largest_k) for k in ks})

    ridge_of_fold = {}
    batches = []
    for fold, near in vote.sample:
        if fold.number not in ridge_of_fold:
            train = problem.training_rows(fold.number)
            ridge_of_fold[fold.number] = LocalRidge(fold.sites, X[train], values[train])
        batches += [FoldNeighbours(fold, batch) for batch in near.batches(_BATCH_ROWS)]

    def predict(batch: FoldNeighbours, k: int, penalties: Sequence[float]) -> Floats:
        """The batch's (n_queries, n_penalties, n_outputs) held-out predictions."""
        return ridge_of_fold[batch.fold.number].predict(X[batch.rows], batch.near, k, _WEIGHTING, penalties)

    def squared_errors(batch: FoldNeighbours) -> Floats:
        """The batch's weighted sums, of shape (n_ks, n_alphas)."""
        errors = np.array([predict(batch, k, alphas) - values[batch.rows, None] for k in ks])
        sums: Floats = np.einsum("kqao,kqao,q->ka", errors, errors, row_weights[batch.rows])
        return sums

    n_rows = len(np.unique(np.concatenate([batch.rows for batch in batches])))
    choosing_batches = batches[:: n_rows // _CHOOSING_ROWS + 1]
    totals = np.sum(thread_map(squared_errors, choosing_batches), axis=0)
    k_place, alpha_place = np.unravel_index(totals.argmin(), totals.shape)
    k = ks[k_place]
    alpha = alphas[alpha_place]

    def predict_held_out() -> HeldOutPredictions:
        predictions = thread_map(lambda batch: predict(batch, k, [alpha])[:, 0], batches)
        return HeldOutPredictions.joined(batches, predictions)

    return TunedLocal(k, alpha, predict_held_out)
