"""What each metric's name means, and the one place that chooses an index for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from typing import Any

import numpy as np

from nearfit.runtime.arrays import Array
from nearfit.runtime.shards import Shards
from nearfit.search import mapped
from nearfit.search.dense import points
from nearfit.search.dense.gpu import torch_device
from nearfit.search.dense.index import DenseIndex
from nearfit.search.distinct import DistinctIndex, has_many_copies
from nearfit.search.index import Index
from nearfit.search.objects.graphs import SubtreeIndex, as_graph, edit_distances, require_named_labels
from nearfit.search.objects.series import SeriesIndex, as_series
from nearfit.search.objects.strings import STRING_METRICS, StringIndex, as_string
from nearfit.search.pairwise import PairwiseIndex, PrecomputedIndex, each_pair, kernel_distances
from nearfit.search.sharded import ShardedIndex
from nearfit.search.sparse import SparseIndex

_POWERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": np.inf}
_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
    "great_circle": "haversine",
    "damerau_levenshtein": "damerau",
    "normalised_levenshtein": "normalized_levenshtein",
}
_THROUGH_SCIPY = (
    "braycurtis", "canberra", "dice", "jaccard", "matching", "nan_euclidean", "rogerstanimoto", "russellrao",
    "sokalmichener", "sokalsneath", "yule",
)  # fmt: skip
_GRAPH_LABELS = ("node_label", "edge_label")
# Every name, with the metric_params that it takes.
METRICS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys([*_POWERS, "minkowski"], ("w",)),
    **dict.fromkeys(["cosine", "hamming", "sqeuclidean", "correlation", "haversine", "precomputed"], ()),
    **dict.fromkeys([*_THROUGH_SCIPY, *STRING_METRICS], ()),
    "seuclidean": ("V",),
    "mahalanobis": ("V", "VI"),
    "pyfunc": ("func",),
    "kernel": ("kernel",),
    "dtw": ("window",),
    "wl": ("iterations", *_GRAPH_LABELS),
    "graph_edit": _GRAPH_LABELS,
}


def _vector_index(X: Any, kind: int, p: float = 2.0, device: Any = None) -> Index:
    if device is not None and (kind > points.COSINE or hasattr(X, "toarray")):
        raise ValueError("A GPU searches only dense rows by Euclidean or cosine distance. Use device='cpu'.")
    if hasattr(X, "toarray"):
        return SparseIndex(X, kind, p)
    build = partial(DenseIndex, kind=kind, p=p, device=device)
    index = build(X)
    return DistinctIndex(index, build) if not isinstance(X, np.memmap) and has_many_copies(index.data) else index


def _library_distances(name: str, queries: Any, rows: Any) -> Array:
    from scipy.spatial.distance import cdist
    from sklearn.metrics.pairwise import nan_euclidean_distances

    if hasattr(rows, "toarray") or hasattr(queries, "toarray"):
        raise ValueError(f"Metric '{name}' is not valid for sparse input.")
    if name == "nan_euclidean":
        # Rows with no column in common are as far apart as can be.
        return np.nan_to_num(nan_euclidean_distances(queries, rows), nan=np.finfo(np.float64).max)  # type: ignore[no-any-return]
    points.require_finite(queries)
    if name not in ("braycurtis", "canberra"):
        queries, rows = queries != 0, rows != 0
    distances = cdist(queries, rows, {"matching": "hamming", "sokalmichener": "rogerstanimoto"}.get(name, name))
    # Two all-zero rows give 0/0, and are identical.
    return np.nan_to_num(distances, nan=0.0, posinf=np.inf)  # type: ignore[no-any-return]


def _one_pair(metric: Any, a: Any, b: Any) -> Any:
    """Through one of scikit-learn's `DistanceMetric` objects."""
    return metric.pairwise([a], [b])[0, 0]


@dataclass(frozen=True)
class Metric:
    """A checked choice of distance. A callable has the name "pyfunc"."""

    name: str
    p: float = 2.0
    params: dict[str, Any] = field(default_factory=dict)
    device: Any = None

    @classmethod
    def parse(
        cls, metric: Any, p: float | None = 2, params: dict[str, Any] | None = None, device: Any = None
    ) -> "Metric":
        params = dict(params or {})
        if callable(metric) or hasattr(metric, "pairwise"):
            function = partial(metric, **params) if callable(metric) else partial(_one_pair, metric)
            metric, params = "pyfunc", {"func": function}
        name = str(metric).lower().replace("-", "_")
        name, p = _ALIASES.get(name, name), params.pop("p", p)
        if name not in METRICS:
            close = get_close_matches(name, METRICS, 1)
            hint = f"Did you mean '{close[0]}'?" if close else f"The metrics are: {', '.join(sorted(METRICS))}."
            raise ValueError(f"Unknown metric {metric!r}. {hint}")
        if unknown := sorted(params.keys() - set(METRICS[name])):
            raise ValueError(f"Metric '{name}' takes no {unknown[0]!r} in metric_params; it takes {METRICS[name]}.")
        if name in ("pyfunc", "kernel") and not callable(params.get(METRICS[name][0])):
            raise ValueError(f"Metric '{name}' needs a function of two rows in metric_params[{METRICS[name][0]!r}].")
        if name == "minkowski":
            if p is None or not p > 0:
                raise ValueError(f"Minkowski distance needs p > 0, not {p!r}.")
            name = next((plain for plain, power in _POWERS.items() if power == p), name)
        return cls(name, _POWERS.get(name, float(p if p and name == "minkowski" else 2)), params, torch_device(device))

    @property
    def compares_objects(self) -> bool:
        return self.name in (*STRING_METRICS, "dtw", "wl", "graph_edit")

    @property
    def is_callable(self) -> bool:
        return self.name in ("pyfunc", "kernel")

    def objects(self, items: Any) -> Array:
        """Strings, series, graphs or anything else, checked and held in a one-dimensional array."""
        convert: Callable[[Any, int], Any] = lambda item, row: item  # noqa: E731
        if self.name in STRING_METRICS or self.name == "dtw":
            convert = as_series if self.name == "dtw" else as_string
        elif not self.is_callable:
            convert = partial(as_graph, **{key: self.params[key] for key in _GRAPH_LABELS if key in self.params})
        objects = np.fromiter((convert(item, row) for row, item in enumerate(items)), object)
        if self.name in ("wl", "graph_edit"):
            require_named_labels(objects, self.params)
        return objects

    def index(self, X: Any, rows: Array | None = None) -> Index:
        """An index over X, or over some of its rows."""
        name, params = self.name, self.params
        is_vector_metric = not (self.compares_objects or self.is_callable or name in (*_THROUGH_SCIPY, "precomputed"))
        if self.device is not None and not is_vector_metric:
            raise ValueError(f"A GPU cannot search by '{name}'. Use device='cpu'.")
        if name == "precomputed":
            return PrecomputedIndex(X, rows)
        X = X if rows is None else X[rows]
        if isinstance(X, Shards):
            if name in ("seuclidean", "mahalanobis") and not params:
                raise ValueError(f"On Dask input, '{name}' needs its V in metric_params; shards cannot each learn one.")
            return ShardedIndex(X, self.index)
        if name in STRING_METRICS:
            return DistinctIndex(StringIndex(X, name), partial(StringIndex, name=name))
        if name == "dtw":
            return SeriesIndex(X, params.get("window"))
        if name == "wl":
            return SubtreeIndex(X, params.get("iterations", 3))
        if name == "graph_edit":
            return PairwiseIndex(X, edit_distances, threaded=False)
        if self.is_callable:
            block = (
                partial(each_pair, params["func"]) if name == "pyfunc" else partial(kernel_distances, params["kernel"])
            )
            return PairwiseIndex(X, block, threaded=False)
        if name in _THROUGH_SCIPY:
            _library_distances(name, X, X[:1])
            return PairwiseIndex(X, partial(_library_distances, name), threaded=True)
        return self._vectors(X)

    def _vectors(self, X: Any) -> Index:
        kinds = {
            "cosine": points.COSINE,
            "correlation": points.COSINE,
            "manhattan": points.MANHATTAN,
            "chebyshev": points.CHEBYSHEV,
            "minkowski": points.MINKOWSKI,
            "hamming": points.HAMMING,
        }
        build = partial(_vector_index, kind=kinds.get(self.name, points.EUCLIDEAN), p=self.p, device=self.device)
        match self.name:
            case "sqeuclidean":
                return mapped.MappedIndex(X, build, lambda rows: rows, np.square)
            case "correlation":
                return mapped.MappedIndex(X, build, mapped.centre_rows)
            case "haversine":
                return mapped.MappedIndex(X, build, mapped.onto_sphere, mapped.arc_of_chord)
            case "seuclidean":
                return mapped.MappedIndex(X, build, mapped.standardising(X, **self.params))
            case "mahalanobis":
                return mapped.MappedIndex(X, build, mapped.whitening(X, **self.params))
        w = self.params.get("w")
        return build(X) if w is None else mapped.MappedIndex(X, build, mapped.weighting(X, w, self.p))
