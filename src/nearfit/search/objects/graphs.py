"""Labelled, undirected graphs, and how users' own forms of them are checked and converted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

from nearfit.runtime.arrays import UserData


@dataclass(frozen=True)
class Graph:
    """Node labels, and edges as (node number, node number, label). Unlabelled means the label ""."""

    nodes: tuple[str, ...]
    edges: tuple[tuple[int, int, str], ...]

    @cached_property
    def adjacent(self) -> list[list[tuple[str, int]]]:
        """Each node's (edge label, neighbour) pairs."""
        adjacent: list[list[tuple[str, int]]] = [[] for _ in self.nodes]
        for u, v, label in self.edges:
            adjacent[u].append((label, v))
            if u != v:
                adjacent[v].append((label, u))
        return adjacent


def _label(value: object) -> str:
    """A label as text, in which 1 and 1.0 are the same."""
    if value is None:
        return ""
    if isinstance(value, Real):
        return repr(float(value)).removesuffix(".0")
    return str(value)


def _nodes_and_edges(
    item: UserData, row: int, node_label: str, edge_label: str
) -> tuple[Sequence[object], Sequence[UserData]]:
    if hasattr(item, "is_multigraph"):
        if item.is_directed() or item.is_multigraph():
            raise ValueError(f"The graph in row {row} is directed or a multigraph. Convert it with networkx.Graph(g).")
        number_of = {node: number for number, node in enumerate(item)}
        nodes = [label for _, label in item.nodes(data=node_label)]
        edges = [(number_of[u], number_of[v], label) for u, v, label in item.edges(data=edge_label)]
        return nodes, edges
    if isinstance(item, Graph):
        return item.nodes, item.edges
    if isinstance(item, dict) and isinstance(item.get("nodes"), list) and isinstance(item.get("edges"), list):
        return item["nodes"], item["edges"]
    raise ValueError(f"Row {row} is not a graph: expected a networkx graph, or 'nodes' and 'edges' lists.")


def _is_edge(edge: object, n_nodes: int) -> bool:
    if not isinstance(edge, (list, tuple)) or len(edge) not in (2, 3):
        return False
    return all(isinstance(end, int) and 0 <= end < n_nodes for end in edge[:2])


def as_graph(item: UserData, row: int, node_label: str = "label", edge_label: str = "label") -> Graph:
    """From a networkx graph, or a mapping with "nodes" (labels) and "edges" ([u, v] or [u, v, label])."""
    nodes, edges = _nodes_and_edges(item, row, node_label, edge_label)
    label_of_ends = {}
    for edge in edges:
        if not _is_edge(edge, len(nodes)):
            raise ValueError(f"The graph in row {row} has the edge {edge!r}, but its nodes are 0 to {len(nodes) - 1}.")
        u, v = sorted(edge[:2])
        label_of_ends[u, v] = _label(edge[2]) if len(edge) == 3 else ""
    return Graph(tuple(map(_label, nodes)), tuple((u, v, label) for (u, v), label in label_of_ends.items()))


def _require_attribute(part: str, name: str | None, labels: list[str]) -> None:
    """An attribute that was named but that nothing has is misspelt."""
    if name is not None and labels and not any(labels):
        raise ValueError(f"No {part} has the attribute {name!r}, which metric_params names as {part}_label.")


def as_graphs(items: Iterable[UserData], params: Mapping[str, UserData]) -> list[Graph]:
    """Checked graphs, labelled by the attributes that `metric_params` names."""
    names = {key: params[key] for key in ("node_label", "edge_label") if key in params}
    graphs = [as_graph(item, row, **names) for row, item in enumerate(items)]
    _require_attribute("node", names.get("node_label"), [label for graph in graphs for label in graph.nodes])
    _require_attribute("edge", names.get("edge_label"), [label for graph in graphs for _, _, label in graph.edges])
    return graphs
