"""Choose alpha on held-out rows, and for a classifier the temperature of its probabilities."""

from functools import partial
from typing import NamedTuple

import numpy as np

from nearfit.linear.design import DesignBlock
from nearfit.linear.heldout import HeldOutRidge
from nearfit.runtime.arrays import Floats, Ints
from nearfit.selection.curve import Selection
from nearfit.selection.folds import count_repeats, sample_rows
from nearfit.selection.losses import NUMBER_LOSSES, class_losses, residual_losses
from nearfit.selection.moments import Moments, summarise
from nearfit.selection.softmax import fit_beta, softmax

_TEMPERATURE_ROWS = 20_000
_TEMPERATURE_CELLS = 1 << 25


class Residuals(NamedTuple):
    """Held-out rows, in no set order. A row that several folds hold out is listed for each."""

    rows: Ints  # (n_rows,)
    Y: Floats  # (n_rows, n_targets)
    weights: Floats  # (n_rows,)
    values: Floats  # (n_rows, n_alphas, n_targets): Y less the held-out predictions

    def in_row_order(self) -> "Residuals":
        """The same, sorted by row number."""
        order = np.argsort(self.rows, kind="stable")
        return Residuals(self.rows[order], self.Y[order], self.weights[order], self.values[order])

    def predictions(self) -> Floats:
        """The (n_rows, n_alphas, n_targets) held-out predictions."""
        return self.Y[:, None] - self.values


def class_columns(codes: Ints, n_classes: int) -> Floats:
    """(n_rows, n_classes) targets: +1 for a row's class and -1 for the others. Two classes get only the second's."""
    classes = np.array([1]) if n_classes == 2 else np.arange(n_classes)
    return np.where(codes[:, None] == classes, 1.0, -1.0)


def class_scores(scores: Floats) -> Floats:
    """(..., n_classes) scores. Two classes are fitted as one column, whose negative is the first's score."""
    return np.concatenate([-scores, scores], axis=-1) if scores.shape[-1] == 1 else scores


def _keep(block: DesignBlock, residuals: Floats) -> Residuals:
    return Residuals(block.row_numbers(), block.Y, block.row_weights(), residuals)


def held_out_residuals(held_out: HeldOutRidge, alphas: Floats, only: Ints | None = None) -> Residuals:
    """The residuals at (n_alphas,) alphas of all the held-out rows, or of those that `only` lists."""
    blocks = [block for fold in held_out.map(_keep, alphas, only) for block in fold]
    return Residuals(*(np.concatenate(field) for field in zip(*blocks, strict=True)))


def fit_temperatures(held_out: HeldOutRidge, alphas: Floats) -> Floats:
    """For each of (n_alphas,) alphas, the beta that makes a softmax of the held-out scores most likely."""
    cells_per_row = len(alphas) * (held_out.design.n_targets + 1)
    most_rows = min(_TEMPERATURE_ROWS, _TEMPERATURE_CELLS // cells_per_row)
    sample = held_out_residuals(held_out, alphas, sample_rows(held_out.n_rows, most_rows))
    codes = class_scores(sample.Y).argmax(axis=1)
    betas = np.empty(len(alphas))
    for place in range(len(alphas)):
        scores = class_scores(sample.Y - sample.values[:, place])
        true_scores = scores[np.arange(len(codes)), codes]
        betas[place] = fit_beta(scores, true_scores, sample.weights)
    return betas


def _block_moments(loss: str, betas: Floats, block: DesignBlock, residuals: Floats) -> Moments:
    """The moments of a block's losses at each alpha."""
    if loss in NUMBER_LOSSES:
        return Moments.of(residual_losses(loss, residuals), block.weights)
    n_rows, n_alphas, _ = residuals.shape
    scores = class_scores(block.Y[:, None] - residuals)
    if loss != "error":
        scores = softmax(scores * betas[:, None])
    codes = class_scores(block.Y).argmax(axis=1)
    losses = class_losses(loss, scores.reshape(n_rows * n_alphas, -1), np.repeat(codes, n_alphas))
    return Moments.of(losses.reshape(n_rows, n_alphas), block.weights)


def select_alpha(held_out: HeldOutRidge, loss: str, *, leave_one_out: bool, only: Ints | None = None) -> Selection:
    """The curve of a held-out loss over `held_out.alphas`, on all the held-out rows or those that `only` lists."""
    alphas = held_out.alphas
    needs_probabilities = loss in ("log_loss", "brier")
    betas = fit_temperatures(held_out, alphas) if needs_probabilities else np.ones(len(alphas))
    blocks_by_fold = held_out.map(partial(_block_moments, loss, betas), alphas, only)
    folds = [Moments.merged(blocks, len(alphas)) for blocks in blocks_by_fold]
    mean, se, fold_losses = summarise(folds, leave_one_out=leave_one_out, repeats=count_repeats(held_out.folds))
    return Selection("alpha", loss, alphas, mean, se, held_out.path.dof(alphas), fold_losses)
