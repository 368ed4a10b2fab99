"""Covariances that allow for uneven noise, or for noise that the rows of a cluster share."""

import numpy as np
from scipy import sparse

from nearfit.linear.design import Design, dense
from nearfit.linear.scores import linear_scores
from nearfit.linear.solve import Solution
from nearfit.linear.summaries import Summary
from nearfit.regression.covariance import Sandwich, Whitening, by_blocks
from nearfit.runtime.arrays import Floats, Ints, spans
from nearfit.runtime.shards import Shards

CLASSICAL = "nonrobust"
CLUSTER = "cluster"
# The power of one less the leverage by which each kind divides a squared residual.
_SLACK_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
COVARIANCE_TYPES = (CLASSICAL, *_SLACK_POWERS, CLUSTER)

# Nearer to 1 than this, a leverage is 1 and its residual is rounding.
LEAST_SLACK = 1e-8
# Up to this condition number, a Gram matrix of the rows leaves ten digits.
_MOST_SQUARED_CONDITION = 1e6
_CELLS_AT_ONCE = 1 << 20


def _scatter(design: Design, weights: Floats, solution: Solution, whitening: Whitening) -> Floats:
    """The weighted sum of z zᵀ over the whitened rows z. The rows are summarised first, so sparse ones stay so."""
    assert solution.summary is not None and solution.inverse is not None
    shift = solution.summary.shift[: design.width]
    may_square = solution.summary.is_gram and solution.inverse.condition < _MOST_SQUARED_CONDITION
    weighted = Design(design.X, design.Y[:, :0], weights, design.intercept)
    summary = Summary.of(weighted, shift, gram=may_square).matrix
    # From [1, X - shift] to whitened coordinates.
    change = np.vstack([whitening.of_rows(shift[None]), whitening.of_terms()[:-1]])
    if may_square:
        scatter: Floats = change.T @ summary @ change
        return scatter
    whitened: Floats = summary @ change
    return whitened.T @ whitened


def _cluster_scatter(design: Design, scores: Floats, clusters: Ints, whitening: Whitening) -> Floats:
    """The sum of s sᵀ over the clusters, where s adds up a cluster's whitened rows times their scores."""
    if isinstance(design.X, Shards):
        raise ValueError("Cluster-robust errors need rows in memory, and not a Dask collection.")
    members = sparse.csr_array((scores, (clusters, np.arange(design.n_rows))))
    scatter = np.zeros((whitening.root.shape[1] + 1,) * 2)
    # SciPy would copy columns that are each in one piece, as a frame's are, into rows.
    is_by_column = isinstance(design.X, np.ndarray) and not design.X.flags.c_contiguous
    sums = np.column_stack([members @ column for column in design.X.T]) if is_by_column else members @ design.X
    counts = members.sum(axis=1)
    for some in spans(len(counts), _CELLS_AT_ONCE // design.width + 1):
        whitened = whitening.of_sums(counts[some], dense(sums[some]))
        scatter += whitened.T @ whitened
    return scatter


def sandwich(
    design: Design, solution: Solution, whitening: Whitening, cov_type: str, clusters: Ints | None, noise_sds: Floats
) -> Sandwich:
    """The robust covariance of this kind, with statsmodels' corrections for small samples."""
    fitted = by_blocks(design.X, lambda block: linear_scores(block, solution.coefficients, solution.intercepts))
    scores = (design.Y - fitted) / np.where(noise_sds > 0, noise_sds, 1)  # (n_rows, n_targets)
    if design.weights is not None:
        scores *= design.weights[:, None]
    n_rows = design.n_weighted_rows
    residual_dof = n_rows - design.intercept - solution.dof
    blind = np.empty((0, whitening.root.shape[1] + 1))

    if clusters is not None:
        n_clusters = count_clusters(clusters, design.weights)
        correction = n_clusters / (n_clusters - 1) * (n_rows - 1) / residual_dof
        scatters = [_cluster_scatter(design, own, clusters, whitening) for own in scores.T]
        return Sandwich(correction * np.array(scatters), blind)

    corrections = np.full(design.n_rows, n_rows / residual_dof if cov_type == "HC1" else 1.0)
    if _SLACK_POWERS[cov_type]:
        slacks = 1 - whitening.leverages(design.X, design.weights)
        is_blind = slacks < LEAST_SLACK
        corrections = np.where(is_blind, 0, slacks.clip(LEAST_SLACK) ** -_SLACK_POWERS[cov_type])
        if is_blind.any():
            blind = by_blocks(design.X[np.flatnonzero(is_blind)], whitening.of_rows)
            blind /= np.linalg.norm(blind, axis=1, keepdims=True)
    return Sandwich(np.array([_scatter(design, corrections * own**2, solution, whitening) for own in scores.T]), blind)


def count_clusters(clusters: Ints, weights: Floats | None) -> int:
    """The number of clusters that have any weight."""
    return int(np.count_nonzero(np.bincount(clusters, weights)))


def has_a_level_in_one_cluster(design: Design, indicators: range, clusters: Ints) -> bool:
    """Such a level's residuals add up to 0 within its cluster, which hides the noise that they share."""
    assert not isinstance(design.X, Shards)
    levels = design.X[:, indicators.start : indicators.stop] @ np.arange(1.0, len(indicators) + 1)
    n_codes = int(clusters.max()) + 1
    pairs = np.unique(levels.astype(np.int64) * n_codes + clusters)
    return bool((np.bincount(pairs // n_codes) == 1).any())
