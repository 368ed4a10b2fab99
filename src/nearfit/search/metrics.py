"""A user's choice of distance, checked against the registry. It prepares rows and makes their index."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from typing import Any

import numpy as np

from nearfit.runtime.arrays import Array, Ints, UserData
from nearfit.runtime.shards import Shards
from nearfit.search.composite import SubsetIndex
from nearfit.search.dense.gpu import Device, torch_device
from nearfit.search.index import Index, Searchable
from nearfit.search.objects.graphs import as_graphs
from nearfit.search.objects.series import as_series
from nearfit.search.objects.strings import as_string
from nearfit.search.pairwise import PrecomputedIndex
from nearfit.search.registry import DEFINITIONS, GPU_LIMITS, METRICS, Definition, Settings
from nearfit.search.registry import RowKind as RowKind
from nearfit.search.sharded import ShardedIndex

_BY_POWER = {definition.power: definition for definition in DEFINITIONS if definition.power is not None}


def _one_pair(metric: UserData, a: Array, b: Array) -> float:
    """Through one of scikit-learn's `DistanceMetric` objects."""
    return float(metric.pairwise([a], [b])[0, 0])


def _look_up(metric: object) -> Definition:
    name = str(metric).lower().replace("-", "_")
    if name in METRICS:
        return METRICS[name]
    names = sorted(definition.name for definition in DEFINITIONS)
    close = get_close_matches(name, names, 1)
    hint = f"Did you mean '{close[0]}'?" if close else f"The metrics are: {', '.join(names)}."
    raise ValueError(f"Unknown metric {metric!r}. {hint}")


def _check_params(definition: Definition, params: dict[str, Any]) -> None:
    name = definition.name
    unknown = sorted(params.keys() - set(definition.parameters))
    if unknown:
        raise ValueError(f"Metric '{name}' takes no {unknown[0]!r} in metric_params; it takes {definition.parameters}.")
    if definition.row_kind is RowKind.ANYTHING:
        key = definition.parameters[0]
        if not callable(params.get(key)):
            raise ValueError(f"Metric '{name}' needs a function of two rows in metric_params[{key!r}].")


@dataclass(frozen=True)
class Metric:
    """A checked choice of distance.

    Attributes
    ----------
    name : str
        Its name in the registry. A callable has the name "pyfunc".
    p : float
        The Minkowski power, or 2 for a metric that has none.
    params : dict
        Its `metric_params`.
    device : torch.device or None
        Where rows are screened. None is the processor's own screens.
    """

    name: str
    p: float = 2.0
    params: dict[str, Any] = field(default_factory=dict)
    device: Device | None = None

    @classmethod
    def parse(
        cls, metric: UserData, p: float | None = 2, params: dict[str, Any] | None = None, device: UserData = None
    ) -> "Metric":
        """Check an estimator's `metric`, `p`, `metric_params` and `device`."""
        params = dict(params or {})
        if callable(metric):
            return cls.parse("pyfunc", params={"func": partial(metric, **params)}, device=device)
        if hasattr(metric, "pairwise"):
            return cls.parse("pyfunc", params={"func": partial(_one_pair, metric)}, device=device)
        definition = _look_up(metric)
        p = params.pop("p", p)
        _check_params(definition, params)
        if not definition.takes_p:
            return cls(definition.name, definition.power or 2.0, params, torch_device(device))
        if p is None or not p > 0:
            raise ValueError(f"Minkowski distance needs p > 0, not {p!r}.")
        definition = _BY_POWER.get(p, definition)
        return cls(definition.name, float(p), params, torch_device(device))

    @property
    def definition(self) -> Definition:
        """Its entry in the registry."""
        return METRICS[self.name]

    @property
    def row_kind(self) -> RowKind:
        """What one row is."""
        return self.definition.row_kind

    @property
    def compares_objects(self) -> bool:
        """Whether rows are strings, series or graphs."""
        return self.row_kind in (RowKind.STRING, RowKind.SERIES, RowKind.GRAPH)

    @property
    def depends_on_all_rows(self) -> bool:
        """Whether adding rows can change a distance between two others, if only by rounding."""
        return self.definition.learns_from_rows or "w" in self.params

    @property
    def is_callable(self) -> bool:
        """Whether distances come from the user's own function, which may take numbers or objects."""
        return self.row_kind is RowKind.ANYTHING

    @property
    def is_precomputed(self) -> bool:
        """Whether a row holds its distances to the training rows."""
        return self.row_kind is RowKind.DISTANCES

    def objects(self, items: Iterable[UserData]) -> Array:
        """Strings, series, graphs or anything else, checked and held in an object array of shape (n_rows,)."""
        match self.row_kind:
            case RowKind.STRING:
                items = (as_string(item, row) for row, item in enumerate(items))
            case RowKind.SERIES:
                items = (as_series(item, row) for row, item in enumerate(items))
            case RowKind.GRAPH:
                items = as_graphs(items, self.params)
        return np.fromiter(items, object)

    def index(self, X: Searchable, rows: Ints | None = None) -> Index:
        """An index over X, or over some of its rows."""
        if self.device is not None and not self.definition.runs_on_gpu:
            raise ValueError(GPU_LIMITS)
        if rows is not None:
            if self.is_precomputed:  # The other training rows are left out of every query's columns too.
                return PrecomputedIndex(X, rows)
            can_stay_mapped = isinstance(X, np.memmap) and not self.definition.learns_from_rows
            if can_stay_mapped and (np.diff(rows) > 0).all():
                return SubsetIndex(self.index(X), rows)
            X = X[rows]
        if isinstance(X, Shards):
            if self.definition.learns_from_rows and not self.params:
                raise ValueError(
                    f"On Dask input, '{self.name}' needs its V in metric_params; shards cannot each learn one."
                )
            return ShardedIndex(X, self.index)
        return self.definition.build(X, Settings(self.p, self.params, self.device))
