"""The Weisfeiler-Lehman distance between graphs: Euclidean, between their counts of subtree patterns.

A node's pattern of depth 0 is its label. Each deeper one is its last pattern, with those of its neighbours.
"""

from collections import ChainMap
from collections.abc import Hashable, MutableMapping, Sequence

import numpy as np
from scipy import sparse

from nearfit.runtime.arrays import Array, Sparse
from nearfit.search.answers import Answers
from nearfit.search.dense.points import EUCLIDEAN
from nearfit.search.index import Index
from nearfit.search.objects.graphs import Graph
from nearfit.search.sparse import SparseIndex

_MOST_ITERATIONS = 100


def subtree_numbers(
    graph: Graph, iterations: int, number_of: MutableMapping[Hashable, int], n_known: int
) -> list[list[int]]:
    """For each depth up to `iterations`, the number of each node's pattern. New ones count on from `n_known`."""
    by_depth = []
    patterns: Sequence[Hashable] = graph.nodes
    for _ in range(iterations + 1):
        for pattern in patterns:
            if pattern not in number_of:
                number_of[pattern] = n_known
                n_known += 1
        numbers = [number_of[pattern] for pattern in patterns]
        by_depth.append(numbers)
        patterns = [
            (numbers[node], *sorted((label, numbers[neighbour]) for label, neighbour in adjacent))
            for node, adjacent in enumerate(graph.adjacent)
        ]
    return by_depth


class SubtreeIndex(Index):
    """Searches an object array of graphs by their patterns of depth 0 to `iterations`."""

    def __init__(self, graphs: Array, iterations: int = 3) -> None:
        super().__init__(graphs)
        if not (isinstance(iterations, int) and 0 <= iterations <= _MOST_ITERATIONS):
            raise ValueError(f"metric_params['iterations'] must be from 0 to {_MOST_ITERATIONS}, not {iterations!r}.")
        self._iterations = iterations
        self._number_of: dict[Hashable, int] = {}
        self._counts = SparseIndex(self._count_patterns(graphs, learn=True), EUCLIDEAN)

    def _count_patterns(self, graphs: Array, *, learn: bool) -> Sparse:
        """Counts of shape (n_graphs, n_patterns). Unless it learns them, it forgets each graph's new patterns."""
        rows = []
        columns = []
        for row, graph in enumerate(graphs):
            number_of = self._number_of if learn else ChainMap({}, self._number_of)
            for numbers in subtree_numbers(graph, self._iterations, number_of, len(self._number_of)):
                rows += [row] * len(numbers)
                columns += numbers
        shape = len(graphs), max(columns, default=0) + 1
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)

    def fill(self, X: Array, answers: Answers) -> None:
        """Search among the counts."""
        self._counts.fill(self._count_patterns(X, learn=False), answers)
