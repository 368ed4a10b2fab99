"""Extremely randomised trees, grown by scikit-learn."""

import numpy as np
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from nearfit.runtime.arrays import Floats
from nearfit.runtime.threads import thread_map
from nearfit.trees.forest import LEAF, Tree


def randomised_trees(
    X: Floats,
    Y: Floats,
    *,
    n_trees: int,
    leaf_rows: int,
    feature_share: float,
    seed: int,
    weights: Floats | None = None,
) -> list[Tree]:
    """Trees whose leaves hold means of the (n_rows, width) Y, each over at least `leaf_rows` of the rows X."""
    X = np.asfortranarray(X, np.float32)
    Y = np.ascontiguousarray(Y, np.float64)

    def grow(number: int) -> Tree:
        model = ExtraTreeRegressor(min_samples_leaf=leaf_rows, max_features=feature_share, random_state=seed + number)
        with config_context(skip_parameter_validation=True):  # The checks take longer than a small tree.
            tree = model.fit(X, Y, weights, check_input=False).tree_
        features = np.where(tree.children_left < 0, LEAF, tree.feature)
        return Tree(features, tree.threshold, tree.children_left, tree.children_right, tree.value[:, :, 0])

    return thread_map(grow, range(n_trees))
