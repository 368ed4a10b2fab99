"""Gradient-boosted trees, grown by scikit-learn and read out of its private arrays."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import ThreadpoolController

from nearfit.runtime.arrays import Array, Floats
from nearfit.runtime.threads import stop_if_cancelled
from nearfit.trees.forest import LEAF, Tree


class Boosted(NamedTuple):
    """The trees of each round, and the (n_outputs,) scores that they start from.

    The outputs are one number, the log-odds of the second of two classes, or the logit of each class that occurs.
    """

    rounds: list[list[Tree]]
    start: Floats


class _Stoppable:
    """Lets Ctrl-C stop a fit on any thread between rounds, each of which starts by asking the loss for its gradient."""

    def _get_loss(self, sample_weight: Floats | None) -> Any:
        loss = super()._get_loss(sample_weight)  # type: ignore[misc]
        for name in ("gradient", "gradient_hessian"):
            setattr(loss, name, _stopping_first(getattr(loss, name)))
        return loss


def _stopping_first(function: Any) -> Any:
    def call(**arguments: Any) -> Any:
        stop_if_cancelled()
        return function(**arguments)

    return call


class _Classifier(_Stoppable, HistGradientBoostingClassifier):
    pass


class _Regressor(_Stoppable, HistGradientBoostingRegressor):
    pass


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _tree(nodes: Array, output: int) -> Tree:
    features = np.where(nodes["is_leaf"], LEAF, nodes["feature_idx"])
    lefts, rights = nodes["left"].astype(np.int64), nodes["right"].astype(np.int64)
    return Tree(features, nodes["num_threshold"], lefts, rights, nodes["value"][:, None], output)


def boost(
    X: Floats,
    y: Array,
    weights: Floats | None,
    *,
    classes: bool,
    n_rounds: int,
    rate: float,
    leaves: int,
    leaf_rows: int,
    seed: int,
) -> Boosted:
    """Boost on rows X that have no gaps, for class codes or numbers y."""
    model = (_Classifier if classes else _Regressor)(
        max_iter=n_rounds,
        learning_rate=rate,
        max_leaf_nodes=leaves,
        min_samples_leaf=leaf_rows,
        max_features=0.5,
        l2_regularization=0.1,
        early_stopping=False,
        random_state=seed,
    )
    # One thread gives the same trees on any machine, and works after a fork. Folds and members run side by side.
    with _openmp().limit(limits=1):
        model.fit(X, y, weights)
    rounds = [[_tree(tree.nodes, output) for output, tree in enumerate(trees)] for trees in model._predictors]
    return Boosted(rounds, model._baseline_prediction.ravel())
