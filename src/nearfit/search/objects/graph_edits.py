"""An upper bound on the edit distance between graphs, from one good matching of their nodes."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from nearfit.runtime.arrays import Array, Floats, Ints
from nearfit.runtime.threads import stop_if_cancelled
from nearfit.search.objects.graphs import Graph
from nearfit.search.objects.subtrees import subtree_numbers

# Nodes' surroundings to this depth break ties between matchings, with this weight.
_DEPTH = 3
_TIE_BREAK = 1e-3


class _Tables(NamedTuple):
    """A graph as arrays of label numbers. Edge label 0 is no edge."""

    subtrees: Ints  # (_DEPTH + 1, n_nodes); depth 0 is the node's label
    edges: Ints  # (n_nodes, n_nodes)
    incident: Floats  # (n_nodes, n_edge_labels + 1) counts of each node's edges


def _tables(graphs: list[Graph]) -> list[_Tables]:
    edge_labels = sorted({label for graph in graphs for _, _, label in graph.edges})
    edge_number = {label: number for number, label in enumerate(edge_labels, start=1)}
    pattern_number: dict[Hashable, int] = {}
    tables = []
    for graph in graphs:
        n_nodes = len(graph.nodes)
        edges = np.zeros((n_nodes, n_nodes), np.int32)
        for u, v, label in graph.edges:
            edges[u, v] = edges[v, u] = edge_number[label]
        incident = np.zeros((n_nodes, len(edge_labels) + 1))
        for node, adjacent in enumerate(graph.adjacent):
            for label, _ in adjacent:
                incident[node, edge_number[label]] += 1
        subtrees = np.array(subtree_numbers(graph, _DEPTH, pattern_number, len(pattern_number)), np.int64)
        tables.append(_Tables(subtrees, edges, incident))
    return tables


def _edit_cost(a: _Tables, b: _Tables) -> float:
    """The true cost of the edits that follow from matching the smaller graph's nodes by their surroundings."""
    small, large = (b, a) if len(a.edges) > len(b.edges) else (a, b)
    # These have a line for each node of the small graph, and a column for each of the large.
    unlike = small.subtrees[:, :, None] != large.subtrees[:, None, :]
    unlike_label = unlike[0]
    large_degrees = large.incident.sum(axis=1)
    shared_edges = np.minimum(small.incident[:, None], large.incident).sum(axis=2)
    edge_edits = np.maximum.outer(small.incident.sum(axis=1), large_degrees) - shared_edges
    # Matching a node saves inserting its edges. Each edge is shared by two nodes.
    costs = unlike_label + (edge_edits - large_degrees) / 2 + _TIE_BREAK * unlike[1:].sum(axis=0)
    small_nodes, large_nodes = linear_sum_assignment(costs)

    moved_edges = np.zeros_like(large.edges)
    moved_edges[large_nodes[:, None], large_nodes] = small.edges
    is_changed = moved_edges != large.edges
    # The matrix holds each edge twice, but each loop once.
    n_edge_edits = (is_changed.sum() + is_changed.trace()) // 2
    n_relabelled = unlike_label[small_nodes, large_nodes].sum()
    n_inserted = len(large.edges) - len(small.edges)
    return float(n_relabelled + n_inserted + n_edge_edits)


def edit_distances(queries: Array, rows: Array) -> Floats:
    """The bounds, of shape (n_queries, n_rows), with every insertion, deletion and relabelling costing 1."""
    tables = _tables([*queries, *rows])
    row_tables = tables[len(queries) :]
    distances = np.empty((len(queries), len(rows)))
    for query in range(len(queries)):
        stop_if_cancelled()
        distances[query] = [_edit_cost(tables[query], row) for row in row_tables]
    return distances
