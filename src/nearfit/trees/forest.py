"""Trees whose leaves are added up, held as plain arrays so that no library's objects need saving."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearfit.runtime.arrays import Floats, Ints, read_only, spans
from nearfit.runtime.jit import inlined, lean_kernel
from nearfit.runtime.stored import Shape, require
from nearfit.runtime.threads import thread_map

LEAF = -1
# A block of rows goes through each tree in turn, so that the tree stays in the cache.
_ROWS_AT_ONCE = 512
# Boosting learns the most in its first trees.
_MOST_TREES_COMPARED = 100


class Tree(NamedTuple):
    """One tree, from its root. A row goes left if its feature is at most the threshold.

    Attributes
    ----------
    features : ndarray of shape (n_nodes,)
        `LEAF` for a leaf.
    thresholds, lefts, rights : ndarray of shape (n_nodes,)
    values : ndarray of shape (n_nodes, width)
        What a leaf adds to `width` consecutive outputs.
    first_output : int
    """

    features: Ints
    thresholds: Floats
    lefts: Ints
    rights: Ints
    values: Floats
    first_output: int = 0


@inlined
def _leaf_of(X: Floats, row: int, node: int, nodes: Ints, thresholds: Floats) -> int:
    while nodes[node, 0] != LEAF:
        goes_right = X[row, nodes[node, 0]] > thresholds[node]
        node = nodes[node, 2] if goes_right else nodes[node, 1]
    return int(nodes[node, 1])


@lean_kernel
def _add_leaves(X: Floats, trees: Ints, nodes: Ints, thresholds: Floats, values: Floats, sums: Floats) -> None:
    for tree in range(len(trees)):
        root, first_output = trees[tree, 0], trees[tree, 1]
        for row in range(len(X)):
            leaf = _leaf_of(X, row, root, nodes, thresholds)
            for column in range(values.shape[1]):
                sums[row, first_output + column] += values[leaf, column]


@lean_kernel
def _count_shared(X: Floats, query: Floats, trees: Ints, nodes: Ints, thresholds: Floats, counts: Floats) -> None:
    for tree in range(len(trees)):
        wanted = _leaf_of(query, 0, trees[tree, 0], nodes, thresholds)
        for row in range(len(X)):
            if _leaf_of(X, row, trees[tree, 0], nodes, thresholds) == wanted:
                counts[row] += 1


def _rounded_down(thresholds: Floats) -> NDArray[np.float32]:
    """float32 thresholds that send every float32 feature the same way."""
    narrow = thresholds.astype(np.float32)
    return np.where(narrow > thresholds, np.nextafter(narrow, np.float32(-np.inf)), narrow)


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees on float32 features.

    Attributes
    ----------
    trees : ndarray of shape (n_trees, 2)
        Each tree's root, and the first output that it adds to.
    nodes : ndarray of shape (n_nodes, 3)
        A feature and the left and right children; or `LEAF`, a row of `values` and 0.
    thresholds : ndarray of shape (n_nodes,)
    values : ndarray of shape (n_leaves, width)
    """

    n_features: int
    n_outputs: int
    trees: Annotated[NDArray[np.int32], Shape("n_trees two")]
    nodes: Annotated[NDArray[np.int32], Shape("n_nodes three")]
    thresholds: Annotated[NDArray[np.float32], Shape("n_nodes")]
    values: Annotated[NDArray[np.float32], Shape("n_leaves width")]

    @classmethod
    def of(cls, trees: Sequence[Tree], n_features: int, n_outputs: int, scale: float = 1.0) -> Self:
        """The forest whose outputs are `scale` times the sum of these trees."""
        sizes = [len(tree.features) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        features, thresholds, lefts, rights, values = (
            np.concatenate(arrays) for arrays in list(zip(*trees, strict=True))[:5]
        )
        is_leaf = features == LEAF
        offsets = np.repeat(roots, sizes)
        lefts = np.where(is_leaf, np.cumsum(is_leaf) - 1, lefts + offsets)
        rights = np.where(is_leaf, 0, rights + offsets)
        return cls(
            n_features=n_features,
            n_outputs=n_outputs,
            trees=np.column_stack([roots, [tree.first_output for tree in trees]]).astype(np.int32),
            nodes=np.column_stack([features, lefts, rights]).astype(np.int32),
            thresholds=_rounded_down(np.where(is_leaf, 0, thresholds)),
            values=(scale * values[is_leaf]).astype(np.float32),
        )

    def _check_state(self) -> None:
        """The kernel checks no bounds. Children come after their parents, so every walk ends."""
        roots, first_outputs = self.trees.T
        features, lefts, rights = self.nodes.T
        is_leaf = features == LEAF
        parents = np.flatnonzero(~is_leaf)
        last_first_output = self.n_outputs - self.values.shape[1]
        rules = [
            (roots >= 0) & (roots < len(self.nodes)),
            (first_outputs >= 0) & (first_outputs <= last_first_output),
            (features >= LEAF) & (features < self.n_features),
            (lefts[is_leaf] >= 0) & (lefts[is_leaf] < len(self.values)),
            *((children[parents] > parents) & (children[parents] < len(self.nodes)) for children in (lefts, rights)),
        ]
        require(all(rule.all() for rule in rules), "a tree points outside itself")

    def _checked(self, X: Floats) -> Floats:
        if X.shape[1] != self.n_features:
            raise ValueError(f"The trees take {self.n_features} features, not {X.shape[1]}.")
        return read_only(X, np.float32)

    def predict(self, X: Floats) -> Floats:
        """The outputs, of shape (n_rows, n_outputs), for features of shape (n_rows, n_features)."""
        X = self._checked(X)
        sums = np.zeros((len(X), self.n_outputs))
        arrays = self.trees, self.nodes, self.thresholds, self.values
        thread_map(lambda rows: _add_leaves(X[rows], *arrays, sums[rows]), spans(len(X), _ROWS_AT_ONCE))
        return sums

    def closeness(self, X: Floats, query: Floats) -> Floats:
        """For each row of X, the share of the first trees in which it has the same leaf as a query of one row."""
        X, query = self._checked(X), self._checked(query)
        trees = self.trees[:_MOST_TREES_COMPARED]
        counts = np.zeros(len(X))
        arrays = trees, self.nodes, self.thresholds
        thread_map(lambda rows: _count_shared(X[rows], query, *arrays, counts[rows]), spans(len(X), _ROWS_AT_ONCE))
        return counts / max(1, len(trees))
