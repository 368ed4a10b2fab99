"""Choose alpha on held-out rows, and for a classifier the temperature of its probabilities."""

from functools import partial
from typing import NamedTuple

import numpy as np

from nearfit.linear.design import DesignBlock
from nearfit.linear.heldout import HeldOutRidge
from nearfit.runtime.arrays import Array
from nearfit.selection.curve import Selection
from nearfit.selection.folds import sample_rows
from nearfit.selection.losses import NUMBER_LOSSES, class_losses, residual_losses
from nearfit.selection.moments import Moments, summarise
from nearfit.selection.softmax import fit_beta, softmax

_TEMPERATURE_ROWS = 20_000
_TEMPERATURE_CELLS = 1 << 25


class Residuals(NamedTuple):
    """Held-out rows, and their (n_rows, n_alphas, n_targets) residuals."""

    rows: Array
    Y: Array
    weights: Array
    values: Array


def class_columns(codes: Array, n_classes: int) -> Array:
    """Targets of +1 for a row's class and -1 for the others. Two classes need only the second's column."""
    return np.where(codes[:, None] == np.arange(n_classes == 2, n_classes), 1.0, -1.0)


def class_scores(scores: Array) -> Array:
    """One score for each class. Two classes are fitted as one column, whose negative is the first's score."""
    return np.concatenate([-scores, scores], axis=-1) if scores.shape[-1] == 1 else scores


def _keep(block: DesignBlock, residuals: Array) -> Residuals:
    return Residuals(
        np.r_[block.rows], block.Y, np.ones(len(block.Y)) if block.weights is None else block.weights, residuals
    )


def held_out_residuals(held_out: HeldOutRidge, alphas: Array, only: Array | None = None) -> Residuals:
    blocks = [block for fold in held_out.map(_keep, alphas, only) for block in fold]
    return Residuals(*map(np.concatenate, zip(*blocks, strict=True)))


def fit_temperatures(held_out: HeldOutRidge, alphas: Array) -> Array:
    """For each alpha, the beta that makes a softmax of the held-out scores most likely."""
    n_classes = held_out.path.coordinates.shape[1] + 1
    most = min(_TEMPERATURE_ROWS, _TEMPERATURE_CELLS // (len(alphas) * n_classes))
    _, Y, weights, residuals = held_out_residuals(held_out, alphas, sample_rows(held_out.n_rows, most))
    codes, betas = class_scores(Y).argmax(axis=1), []
    for place in range(len(alphas)):
        scores = class_scores(Y - residuals[:, place])
        betas.append(fit_beta(scores, scores[np.arange(len(codes)), codes], weights))
    return np.array(betas)


def _score(loss: str, betas: Array, block: DesignBlock, residuals: Array) -> Moments:
    if loss in NUMBER_LOSSES:
        return Moments.of(residual_losses(loss, residuals), block.weights)
    scores = class_scores(block.Y[:, None] - residuals)
    scores = scores if loss == "error" else softmax(scores * betas[:, None])
    codes = np.repeat(class_scores(block.Y).argmax(axis=1), len(betas))
    return Moments.of(class_losses(loss, scores.reshape(len(codes), -1), codes).reshape(-1, len(betas)), block.weights)


def select_alpha(held_out: HeldOutRidge, loss: str, *, leave_one_out: bool, only: Array | None = None) -> Selection:
    alphas = held_out.alphas
    betas = fit_temperatures(held_out, alphas) if loss in ("log_loss", "brier") else np.ones(len(alphas))
    folds = [Moments.merged(blocks, len(alphas)) for blocks in held_out.map(partial(_score, loss, betas), alphas, only)]
    mean, se, fold_losses = summarise(folds, leave_one_out=leave_one_out)
    return Selection("alpha", loss, alphas, mean, se, held_out.path.dof(alphas), fold_losses)
