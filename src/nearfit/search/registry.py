"""Every metric: its names, the kind of row that it compares, its parameters, and the index that serves it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nearfit.runtime.arrays import Array, Matrix
from nearfit.search import gappy, mapped, pairwise
from nearfit.search.dense.gpu import Device
from nearfit.search.dense.index import DenseIndex
from nearfit.search.dense.points import CHEBYSHEV, COSINE, EUCLIDEAN, HAMMING, MANHATTAN, MINKOWSKI
from nearfit.search.distinct import DistinctIndex, has_many_copies
from nearfit.search.index import Index, Searchable
from nearfit.search.objects import graph_edits, series, strings, subtrees
from nearfit.search.sparse import SparseIndex

GPU_LIMITS = "A GPU searches only dense rows by Euclidean or cosine distance. Use device='cpu'."


class RowKind(Enum):
    """What one row is."""

    NUMBERS = "numbers"
    TABLE = "table"  # numbers, dates, categories and gaps
    DISTANCES = "distances"  # to each of the training rows
    STRING = "string"
    SERIES = "series"
    GRAPH = "graph"
    ANYTHING = "anything"  # whatever the user's own function takes


class Settings(NamedTuple):
    """What a user chose, beside the metric's name."""

    p: float
    params: Mapping[str, Any]
    device: Device | None


# Makes an index over some rows.
Build = Callable[[Searchable, Settings], Index]


@dataclass(frozen=True)
class Definition:
    """One metric.

    Attributes
    ----------
    name : str
        Its name in a fitted model.
    build : callable
        Makes its index from the rows and the `Settings`.
    row_kind : RowKind
        What it compares.
    aliases : tuple of str
        Other names for it.
    parameters : tuple of str
        The keys that it takes in `metric_params`.
    power : float or None
        The p at which Minkowski distance is this metric.
    takes_p : bool
        Whether the argument `p` applies to it.
    runs_on_gpu : bool
        Whether it is Euclidean or cosine distance underneath.
    learns_from_rows : bool
        Whether it learns its parameters from the training rows if none is given.
    allows_nan : bool
        Whether rows may have missing values.
    """

    name: str
    build: Build
    row_kind: RowKind = RowKind.NUMBERS
    aliases: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    power: float | None = None
    takes_p: bool = False
    runs_on_gpu: bool = False
    learns_from_rows: bool = False
    allows_nan: bool = False


def _vector_index(X: Matrix, kind: int, settings: Settings) -> Index:
    if sparse.issparse(X):
        if settings.device is not None:
            raise ValueError(GPU_LIMITS)
        return SparseIndex(X, kind, settings.p)
    build = partial(DenseIndex, kind=kind, p=settings.p, device=settings.device)
    index = build(X)
    if not isinstance(X, np.memmap) and has_many_copies(index.data):
        return DistinctIndex(index, build)
    return index


def _vectors(kind: int) -> Build:
    """For a distance that the kernels know, with column weights if the metric takes them."""

    def build(X: Matrix, settings: Settings) -> Index:
        build_plain = partial(_vector_index, kind=kind, settings=settings)
        weights = settings.params.get("w")
        if weights is None:
            return build_plain(X)
        return mapped.MappedIndex(X, build_plain, mapped.weighting(X, weights, settings.p))

    return build


def _mapped(kind: int, transform: mapped.Transform, report: mapped.Report | None = None) -> Build:
    """For such a distance after a fixed change of coordinates."""

    def build(X: Matrix, settings: Settings) -> Index:
        return mapped.MappedIndex(X, partial(_vector_index, kind=kind, settings=settings), transform, report)

    return build


def _learned(learn: Callable[..., mapped.Transform]) -> Build:
    """For Euclidean distance after a change of coordinates that comes from the rows or the parameters."""
    return lambda X, settings: _mapped(EUCLIDEAN, learn(X, **settings.params))(X, settings)


def _blocks(distances: pairwise.BlockDistances) -> Build:
    """For a library's function of two blocks of rows."""

    def build(X: Matrix, settings: Settings) -> Index:
        distances(X, X[:1])  # Bad rows fail here, at fit.
        return pairwise.PairwiseIndex(X, distances, threaded=True)

    return build


def _scipy(name: str) -> Build:
    return _blocks(partial(pairwise.scipy_distances, name))


def _scipy_boolean(name: str) -> Build:
    return _blocks(partial(pairwise.scipy_distances, name, boolean=True))


def _nan_euclidean(X: Matrix, settings: Settings) -> Index:
    return gappy.nan_euclidean_index(X)


def _gower(X: Matrix, settings: Settings) -> Index:
    return gappy.gower_index(X, **settings.params)


def _strings(distance: strings.StringDistance) -> Build:
    build_plain = partial(strings.StringIndex, distance=distance)
    return lambda X, settings: DistinctIndex(build_plain(X), build_plain)


def _warping(X: Array, settings: Settings) -> Index:
    return series.SeriesIndex(X, settings.params.get("window"))


def _subtrees(X: Array, settings: Settings) -> Index:
    return subtrees.SubtreeIndex(X, settings.params.get("iterations", 3))


def _graph_edits(X: Array, settings: Settings) -> Index:
    return pairwise.PairwiseIndex(X, graph_edits.edit_distances, threaded=False)


def _function(X: Searchable, settings: Settings) -> Index:
    return pairwise.PairwiseIndex(X, partial(pairwise.each_pair, settings.params["func"]), threaded=False)


def _kernel(X: Searchable, settings: Settings) -> Index:
    return pairwise.PairwiseIndex(X, partial(pairwise.kernel_distances, settings.params["kernel"]), threaded=False)


def _precomputed(X: Matrix, settings: Settings) -> Index:
    return pairwise.PrecomputedIndex(X)


DEFINITIONS = (
    Definition("euclidean", _vectors(EUCLIDEAN), aliases=("l2",), parameters=("w",), power=2.0, runs_on_gpu=True),
    Definition("manhattan", _vectors(MANHATTAN), aliases=("l1", "cityblock"), parameters=("w",), power=1.0),
    Definition("chebyshev", _vectors(CHEBYSHEV), aliases=("infinity",), parameters=("w",), power=math.inf),
    Definition("minkowski", _vectors(MINKOWSKI), aliases=("p",), parameters=("w",), takes_p=True),
    Definition("cosine", _vectors(COSINE), runs_on_gpu=True),
    Definition("hamming", _vectors(HAMMING)),
    Definition("sqeuclidean", _mapped(EUCLIDEAN, mapped.unchanged, mapped.SQUARES), runs_on_gpu=True),
    Definition("correlation", _mapped(COSINE, mapped.centre_rows), runs_on_gpu=True),
    Definition(
        "haversine",
        _mapped(EUCLIDEAN, mapped.onto_sphere, mapped.ARCS),
        aliases=("great_circle",),
        runs_on_gpu=True,
    ),
    Definition(
        "seuclidean", _learned(mapped.standardising), parameters=("V",), runs_on_gpu=True, learns_from_rows=True
    ),
    Definition(
        "mahalanobis", _learned(mapped.whitening), parameters=("V", "VI"), runs_on_gpu=True, learns_from_rows=True
    ),
    Definition("nan_euclidean", _nan_euclidean, allows_nan=True),
    Definition("gower", _gower, RowKind.TABLE, parameters=("categorical",), learns_from_rows=True, allows_nan=True),
    Definition("braycurtis", _scipy("braycurtis")),
    Definition("canberra", _scipy("canberra")),
    Definition("dice", _scipy_boolean("dice")),
    Definition("jaccard", _scipy_boolean("jaccard")),
    Definition("matching", _scipy_boolean("hamming")),
    Definition("rogerstanimoto", _scipy_boolean("rogerstanimoto")),
    Definition("russellrao", _scipy_boolean("russellrao")),
    Definition("sokalmichener", _scipy_boolean("rogerstanimoto")),
    Definition("sokalsneath", _scipy_boolean("sokalsneath")),
    Definition("yule", _scipy_boolean("yule")),
    Definition("levenshtein", _strings(strings.LEVENSHTEIN), RowKind.STRING),
    Definition("damerau", _strings(strings.DAMERAU), RowKind.STRING, aliases=("damerau_levenshtein",)),
    Definition(
        "normalized_levenshtein",
        _strings(strings.NORMALIZED_LEVENSHTEIN),
        RowKind.STRING,
        aliases=("normalised_levenshtein",),
    ),
    Definition("jaro_winkler", _strings(strings.JARO_WINKLER), RowKind.STRING),
    Definition("dtw", _warping, RowKind.SERIES, parameters=("window",)),
    Definition("wl", _subtrees, RowKind.GRAPH, parameters=("iterations", "node_label", "edge_label")),
    Definition("graph_edit", _graph_edits, RowKind.GRAPH, parameters=("node_label", "edge_label")),
    Definition("pyfunc", _function, RowKind.ANYTHING, parameters=("func",)),
    Definition("kernel", _kernel, RowKind.ANYTHING, parameters=("kernel",)),
    Definition("precomputed", _precomputed, RowKind.DISTANCES),
)
# By each name and alias.
METRICS = {name: definition for definition in DEFINITIONS for name in (definition.name, *definition.aliases)}
