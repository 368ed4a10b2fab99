import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from rapidfuzz import distance

from nearfit import KNeighborsClassifier, KNeighborsClassifierCV, NearestNeighbors
from nearfit.search.objects.levenshtein import levenshtein_matrix

import naive

STRING_DISTANCES = {
    "levenshtein": naive.levenshtein,
    "damerau": distance.DamerauLevenshtein.distance,
    "normalized_levenshtein": lambda a, b: naive.levenshtein(a, b) / max(len(a), len(b), 1),
    "jaro_winkler": distance.JaroWinkler.distance,
}


def between(a, b, metric, **params):
    return NearestNeighbors(1, metric=metric, metric_params=params).fit([b]).kneighbors([a])[0].item()


def words(rng, count, longest):
    return ["".join(rng.choice(list("abc€"), rng.integers(longest))) for _ in range(count)]


@pytest.mark.parametrize("metric", STRING_DISTANCES)
@pytest.mark.parametrize(("count", "longest"), [(1500, 12), (150, 40), (60, 90)])
def test_strings_match_the_full_matrix(metric, count, longest):
    rng = np.random.default_rng(0)
    rows, queries = words(rng, count, longest), words(rng, 20, longest)
    expected = naive.nearest(np.array([[STRING_DISTANCES[metric](q, row) for row in rows] for q in queries]), 9)
    distances, found = NearestNeighbors(9, metric=metric).fit(rows).kneighbors(queries)
    assert_allclose(distances, expected[0])
    assert_array_equal(found, expected[1])


@given(st.lists(st.text("ab\0😀", max_size=70), min_size=2, max_size=20))
def test_any_strings(strings):
    expected = naive.nearest(np.array([[naive.levenshtein(a, b) for b in strings] for a in strings]), 2)
    assert_array_equal(NearestNeighbors(2, metric="levenshtein").fit(strings).kneighbors(strings), expected)


@pytest.mark.parametrize("longest", [0, 1, 15, 16, 17, 63, 64, 65, 128, 129, 1024, 1025])
def test_levenshtein_at_the_edges_of_machine_words(longest):
    rng = np.random.default_rng(longest)
    queries = np.array(["a" * longest, "", "\ud800"[:longest], *words(rng, 18, longest + 1)], object)
    rows = np.array(["", "a" * longest, "b" * longest, "😀z", *words(rng, 9, longest + 1)], object)
    expected = [[distance.Levenshtein.distance(query, row) for row in rows] for query in queries]
    assert_array_equal(levenshtein_matrix(queries, rows), expected)


def test_both_spellings_of_an_accent_match():
    assert between("caf\u00e9", "cafe\u0301", "levenshtein") == 0
    assert between("ca", "abc", "damerau") == 2


def test_sorting_by_class_changes_nothing():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"word": words(rng, 600, 6), "y": rng.integers(3, size=600)})
    fits = [
        KNeighborsClassifierCV(metric="levenshtein", cv="loo").fit(t[["word"]], t["y"])
        for t in (table, table.sort_values("y"))
    ]
    assert_allclose(*(model.selection_.mean for model in fits))
    assert_allclose(*(model.predict_proba(table["word"][:50]) for model in fits))


@given(st.integers(0, 10**6), st.sampled_from([None, 0, 0.07, 0.3]), st.sampled_from([1, 3]), st.booleans())
def test_pruned_warping_equals_the_dynamic_program(seed, window, n_channels, ragged):
    rng = np.random.default_rng(seed)
    series = [rng.normal(size=(rng.integers(1, 16) if ragged else 12, n_channels)).cumsum(axis=0) for _ in range(42)]
    expected = naive.nearest(np.array([[naive.dtw(row, q, window) for row in series[2:]] for q in series[:2]]), 2)
    distances, rows = (
        NearestNeighbors(2, metric="dtw", metric_params={"window": window}).fit(series[2:]).kneighbors(series[:2])
    )
    assert_allclose(distances, expected[0])
    assert_array_equal(rows, expected[1])


def test_warping_by_hand():
    assert between([1, 2], [1, 1, 2, 2, 2], "dtw", window=0) == between([1, 1, 2, 2, 2], [1, 2], "dtw") == 0
    spikes = np.eye(100)
    assert [between(spikes[40], spikes[40 + shift], "dtw", window=0.07) for shift in (7, 8)] == [0, np.sqrt(2)]


def test_the_window_can_be_chosen():
    rng = np.random.default_rng(0)
    y = np.arange(40) % 2
    X = np.eye(60)[rng.permutation(40) + 10] * (1 + y[:, None]) + rng.normal(0, 0.01, (40, 60))
    model = KNeighborsClassifierCV([1], metric="dtw", metric_params={"window": [0, 0.8]}).fit(X, y)
    assert (model.metric_params_, model.selection_.mean[0]) == ({"window": 0.8}, 0)
    assert model.predict(2 * np.eye(60)[[55]]) == 1


def random_graph(rng, most):
    graph = nx.gnp_random_graph(int(rng.integers(most + 1)), 0.5, seed=int(rng.integers(10**6)))
    for labelled in (*graph.nodes.values(), *graph.edges.values()):
        labelled["label"] = str(rng.integers(2))
    return graph


@given(st.integers(0, 10**6))
def test_the_edit_distance_is_an_upper_bound(seed):
    rng = np.random.default_rng(seed)
    a, b = random_graph(rng, 4), random_graph(rng, 4)
    exact = nx.graph_edit_distance(a, b, node_match=dict.__eq__, edge_match=dict.__eq__)
    assert exact <= between(a, b, "graph_edit") <= len(a) + len(b) + a.size() + b.size()
    assert between(a, a, "graph_edit") == 0


def subtree_counts(graph):
    patterns, counts = dict(graph.nodes(data="label")), {}
    for _ in range(4):
        for pattern in patterns.values():
            counts[pattern] = counts.get(pattern, 0) + 1
        patterns = {
            u: repr((patterns[u], sorted((e["label"], patterns[v]) for v, e in graph[u].items()))) for u in graph
        }
    return counts


@given(st.integers(0, 10**6))
def test_subtree_distance_in_any_node_order(seed):
    rng = np.random.default_rng(seed)
    a, b, shuffled = random_graph(rng, 7), random_graph(rng, 7), nx.Graph()
    shuffled.add_nodes_from((int(node), a.nodes[node]) for node in rng.permutation(len(a)))
    shuffled.add_edges_from(a.edges(data=True))
    left, right = subtree_counts(a), subtree_counts(b)
    expected = np.sqrt(sum((left.get(key, 0) - right.get(key, 0)) ** 2 for key in left | right))
    assert between(a, b, "wl") == between(shuffled, b, "wl") == between(b, shuffled, "wl") == expected


def test_any_objects_with_a_distance_or_a_kernel():
    sets, y = [{1, 2}, {1, 2, 3}, {7}, {7, 8}], list("aabb")
    by_distance = KNeighborsClassifier(2, metric=lambda a, b: len(a ^ b) ** 0.5).fit(sets, y)
    by_kernel = KNeighborsClassifier(2, metric="kernel", metric_params={"kernel": lambda a, b: len(a & b)}).fit(sets, y)
    assert_allclose(by_distance.kneighbors([{2, 3}]), by_kernel.kneighbors([{2, 3}]))
    assert by_kernel.predict([{2, 3}, {8}]).tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("metric", "rows", "message"),
    [
        ("levenshtein", ["a", None], "Row 1 is missing"),
        ("levenshtein", pd.Series(["a", "b", np.nan]), "Row 2 is missing"),
        ("dtw", [[1, 2], [1, np.nan, 3]], "row 1 contains NaN"),
        ("dtw", [[1, 2], [[1, 2]]], "row 1 has 2 channels"),
        ("wl", [{"nodes": [1], "edges": [[0, 4]]}], "row 0 has the edge"),
        ("wl", [nx.DiGraph()], "row 0 is directed"),
        (lambda a, b: -(b == "z"), ["a", "z"], "training row 1 is -1"),
        (lambda a, b: np.nan, ["a", "z"], "training row 0 is nan"),
    ],
)
def test_bad_objects_are_named(metric, rows, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(1, metric=metric).fit(rows).kneighbors(rows)


def test_a_misspelt_attribute_is_refused():
    graph = nx.path_graph(3)
    nx.set_node_attributes(graph, "C", "element")
    assert between(graph, graph, "wl", node_label="element") == 0
    with pytest.raises(ValueError, match="No node has the attribute 'elemnt'"):
        between(graph, graph, "wl", node_label="elemnt")
