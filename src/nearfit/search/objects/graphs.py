"""Distances between labelled, undirected graphs."""

from collections import ChainMap, Counter
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from nearfit.runtime.arrays import Array
from nearfit.search.dense.points import EUCLIDEAN
from nearfit.search.index import Index, Neighbors
from nearfit.search.sparse import SparseIndex

_MOST_ITERATIONS = 100


@dataclass(frozen=True)
class Graph:
    """Node labels, and edges as (node number, node number, label). Unlabelled means the label ""."""

    nodes: tuple[str, ...]
    edges: tuple[tuple[int, int, str], ...]

    @cached_property
    def around(self) -> list[list[tuple[str, int]]]:
        """Each node's (edge label, neighbour) pairs."""
        around: list[list[tuple[str, int]]] = [[] for _ in self.nodes]
        for u, v, label in self.edges:
            around[u].append((label, v))
            if u != v:
                around[v].append((label, u))
        return around


def _label(value: Any) -> str:
    return "" if value is None else repr(float(value)).removesuffix(".0") if isinstance(value, Real) else str(value)


def as_graph(item: Any, row: int, node_label: str = "label", edge_label: str = "label") -> Graph:
    """From a networkx graph, or a mapping with "nodes" (labels) and "edges" ([u, v] or [u, v, label])."""
    if hasattr(item, "is_multigraph"):
        if item.is_directed() or item.is_multigraph():
            raise ValueError(f"The graph in row {row} is directed or a multigraph. Convert it with networkx.Graph(g).")
        number = {node: place for place, node in enumerate(item)}
        nodes = [label for _, label in item.nodes(data=node_label)]
        edges = [(number[u], number[v], label) for u, v, label in item.edges(data=edge_label)]
    elif isinstance(item, Graph):
        nodes, edges = list(item.nodes), list(item.edges)
    elif isinstance(item, dict) and isinstance(item.get("nodes"), list) and isinstance(item.get("edges"), list):
        nodes, edges = item["nodes"], item["edges"]
    else:
        raise ValueError(f"Row {row} is not a graph: expected a networkx graph, or 'nodes' and 'edges' lists.")
    labelled = {}
    for edge in edges:
        is_edge = isinstance(edge, (list, tuple)) and len(edge) in (2, 3)
        if not (is_edge and all(isinstance(end, int) and 0 <= end < len(nodes) for end in edge[:2])):
            raise ValueError(f"The graph in row {row} has the edge {edge!r}, but its nodes are 0 to {len(nodes) - 1}.")
        labelled[min(edge[:2]), max(edge[:2])] = _label(edge[2] if len(edge) == 3 else None)
    return Graph(tuple(map(_label, nodes)), tuple((u, v, label) for (u, v), label in labelled.items()))


def as_graphs(items: Any, params: Mapping[str, Any]) -> list[Graph]:
    """Checked graphs, labelled by the attributes that `metric_params` names."""
    names = {key: params[key] for key in ("node_label", "edge_label") if key in params}
    graphs = [as_graph(item, row, **names) for row, item in enumerate(items)]
    _require_named_labels(graphs, params)
    return graphs


def _require_named_labels(graphs: list[Graph], params: Mapping[str, Any]) -> None:
    """An attribute that was named but that nothing has is misspelt."""
    for part in ("node", "edge"):
        if (name := params.get(f"{part}_label")) is not None:
            labels = [own for g in graphs for own in (g.nodes if part == "node" else (label for *_, label in g.edges))]
            if labels and not any(labels):
                raise ValueError(f"No {part} has the attribute {name!r}, which metric_params names as {part}_label.")


def _subtree_numbers(graph: Graph, iterations: int, numbers: MutableMapping[Any, int], n_known: int) -> list[list[int]]:
    """For each depth, the number of the subtree pattern around each node. New patterns count on from `n_known`."""
    depths: list[list[int]] = []
    patterns: list[Any] = list(graph.nodes)
    for _ in range(iterations + 1):
        for pattern in patterns:
            if pattern not in numbers:
                numbers[pattern], n_known = n_known, n_known + 1
        own = [numbers[pattern] for pattern in patterns]
        patterns = [(own[u], *sorted((label, own[v]) for label, v in pairs)) for u, pairs in enumerate(graph.around)]
        depths.append(own)
    return depths


class SubtreeIndex(Index):
    """Weisfeiler-Lehman distance: Euclidean, between counts of subtree patterns of depth 0 to `iterations`."""

    def __init__(self, graphs: Array, iterations: int = 3) -> None:
        super().__init__(graphs)
        if not (isinstance(iterations, int) and 0 <= iterations <= _MOST_ITERATIONS):
            raise ValueError(f"metric_params['iterations'] must be from 0 to {_MOST_ITERATIONS}, not {iterations!r}.")
        self._iterations = iterations
        self._numbers: dict[Any, int] = {}
        self._counts = SparseIndex(self._count(graphs, learn=True), EUCLIDEAN)

    def _count(self, graphs: Array, *, learn: bool) -> Any:
        rows, columns = [], []
        for row, graph in enumerate(graphs):
            numbers = self._numbers if learn else ChainMap({}, self._numbers)
            for depth in _subtree_numbers(graph, self._iterations, numbers, len(self._numbers)):
                rows += [row] * len(depth)
                columns += depth
        shape = len(graphs), max(columns, default=0) + 1
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)

    def _search(self, X: Array, k: int) -> Neighbors:
        return self._counts.query(self._count(X, learn=False), k)


@dataclass(frozen=True)
class _Tables:
    """A graph as arrays of label numbers. Edge label 0 is no edge."""

    subtrees: Array  # (depth, n_nodes); depth 0 is the node's label
    edges: Array
    incident: Array  # (n_nodes, n_edge_labels) counts


def _tables(graphs: list[Graph]) -> list[_Tables]:
    names = sorted({label for graph in graphs for *_, label in graph.edges})
    edge_number, numbers, tables = {name: place + 1 for place, name in enumerate(names)}, {}, []  # type: ignore[var-annotated]
    for graph in graphs:
        n_nodes = len(graph.nodes)
        edges, incident = np.zeros((n_nodes, n_nodes), np.int32), np.zeros((n_nodes, len(names) + 1))
        for u, v, label in graph.edges:
            edges[u, v] = edges[v, u] = edge_number[label]
        for u, pairs in enumerate(graph.around):
            for label, count in Counter(label for label, _ in pairs).items():
                incident[u, edge_number[label]] = count
        tables.append(_Tables(np.array(_subtree_numbers(graph, 3, numbers, len(numbers)), np.int64), edges, incident))
    return tables


def _edit_cost(a: _Tables, b: _Tables) -> float:
    """The true cost of the edits that follow from matching the smaller graph's nodes by their surroundings."""
    if len(a.edges) > len(b.edges):
        a, b = b, a
    unlike = a.subtrees[:, :, None] != b.subtrees[:, None, :]
    degrees = a.incident.sum(axis=1), b.incident.sum(axis=1)
    edge_edits = np.maximum.outer(*degrees) - np.minimum(a.incident[:, None], b.incident).sum(axis=2)
    # Matching a node saves inserting it. Deeper subtrees only break ties.
    costs = unlike[0] + (edge_edits - degrees[1]) / 2 + 1e-3 * unlike[1:].sum(axis=0)
    own, matched = linear_sum_assignment(costs)
    moved = np.zeros_like(b.edges)
    moved[matched[:, None], matched] = a.edges
    changed = moved != b.edges
    return float(unlike[0, own, matched].sum() + len(b.edges) - len(a.edges) + (changed.sum() + changed.trace()) // 2)


def edit_distances(queries: Array, rows: Array) -> Array:
    """An upper bound on the graph edit distance, with every insertion, deletion and relabelling costing 1."""
    tables = _tables([*queries, *rows])
    return np.array([[_edit_cost(a, b) for b in tables[len(queries) :]] for a in tables[: len(queries)]])
