"""Choose alpha by a score, in scikit-learn's sense: a figure for a whole set of rows, where greater is better.

The commonest scores follow from the residuals, so they are found for every alpha at once and call no scorer.
"""

import numpy as np

from nearfit.linear.design import DesignBlock
from nearfit.linear.heldout import HeldOutRidge
from nearfit.runtime.arrays import Floats, Ints
from nearfit.selection.curve import Selection
from nearfit.selection.moments import Moments
from nearfit.tuning.ridge import select_alpha

_LOSS_OF_NUMBER_SCORE = {"neg_mean_squared_error": "mse", "neg_mean_absolute_error": "mae"}
_LOSS_OF_CLASS_SCORE = {"accuracy": "error", "neg_log_loss": "log_loss", "neg_brier_score": "brier"}
_SCORES_OF_SQUARED_ERRORS = ("r2", "neg_root_mean_squared_error")


def score_curve(held_out: HeldOutRidge, name: str, fold_scores: Floats, se_of_one_fold: Floats) -> Selection:
    """A curve whose loss is minus the (n_folds, n_alphas) scores. An alpha with a NaN score has infinite loss.

    The standard error is across the folds. With only one, it is the (n_alphas,) `se_of_one_fold`.
    """
    fold_losses = -fold_scores
    with np.errstate(invalid="ignore"):
        across_folds = Moments.of(fold_losses)
    mean = np.where(np.isnan(across_folds.mean), np.inf, across_folds.mean)
    se = se_of_one_fold if len(fold_losses) == 1 else across_folds.se
    dof = held_out.path.dof(held_out.alphas)
    leave_one_out = held_out.folds is None
    return Selection("alpha", f"minus {name}", held_out.alphas, mean, se, dof, None if leave_one_out else fold_losses)


def select_by_named_score(held_out: HeldOutRidge, name: str, *, classes: bool) -> tuple[Selection, float] | None:
    """The curve and its best score, or None if this score needs its scorer."""
    loss = (_LOSS_OF_CLASS_SCORE if classes else _LOSS_OF_NUMBER_SCORE).get(name)
    if loss is not None:
        by_loss = select_alpha(held_out, loss, leave_one_out=held_out.folds is None)
        return by_loss, _score_of_loss(loss, float(by_loss.mean.min()), held_out.design.n_targets)
    if not classes and name in _SCORES_OF_SQUARED_ERRORS:
        by_score = _select_by_squared_errors(held_out, name)
        if by_score is not None:
            return by_score, -float(by_score.mean.min())
    return None


def _score_of_loss(loss: str, value: float, n_targets: int) -> float:
    if loss == "error":
        return 1 - value
    has_two_classes = n_targets == 1
    if loss == "brier" and has_two_classes:
        return -value / 2  # scikit-learn counts the error of only one of the two probabilities.
    return -value


def _squared_error_moments(block: DesignBlock, residuals: Floats) -> Moments:
    """With one column for each alpha and target."""
    return Moments.of(np.square(residuals, out=residuals).reshape(len(residuals), -1), block.weights)


def _select_by_squared_errors(held_out: HeldOutRidge, name: str) -> Selection | None:
    """R² or minus the RMSE, averaged over the targets. None where R² is a matter of convention."""
    shape = len(held_out.alphas), held_out.design.n_targets
    blocks_by_fold = held_out.map(_squared_error_moments, held_out.alphas)
    tests = [np.arange(held_out.n_rows)] if held_out.folds is None else [test for _, test in held_out.folds]
    fold_scores = []
    for blocks, test in zip(blocks_by_fold, tests, strict=True):
        squared_errors = Moments.merged(blocks, shape[0] * shape[1])
        if not squared_errors.weight:
            continue
        mse = squared_errors.mean.reshape(shape)
        if name == "r2":
            variances = _target_variances(held_out, test)
            if not variances.all():
                return None
            scores = 1 - mse / variances
            slopes = 1 / variances
        else:
            scores = -np.sqrt(mse)
            slopes = np.divide(-0.5, scores, out=np.zeros(shape), where=scores != 0)
        fold_scores.append(scores.mean(axis=1))
        # The delta method. Averaging over the targets bounds the error from above, however they are correlated.
        se_of_one_fold = (slopes * squared_errors.se.reshape(shape)).mean(axis=1)
    if not fold_scores:
        return None
    return score_curve(held_out, name, np.array(fold_scores), se_of_one_fold)


def _target_variances(held_out: HeldOutRidge, rows: Ints) -> Floats:
    """The (n_targets,) weighted variances over some rows."""
    design = held_out.design
    Y = design.Y[rows]
    weights = np.ones(len(Y)) if design.weights is None else design.weights[rows]
    # About a real value, a constant target has a variance of exactly 0.
    gaps = Y - Y[weights.argmax()]
    gaps -= weights @ gaps / weights.sum()
    variances: Floats = weights @ np.square(gaps) / weights.sum()
    return variances
