"""Fitted models as JSON and arrays. Only the classes listed here can be made from a file."""

import math
from collections.abc import Callable
from dataclasses import is_dataclass
from importlib import import_module
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from nearfit.encoding.recipes import ImageRecipe, TextRecipe
from nearfit.estimators.base import stored_state
from nearfit.runtime.arrays import Array
from nearfit.runtime.shards import Shards

_HOMES = {
    "nearfit.auto.ensemble": "Ensemble",
    "nearfit.auto.estimate": "Record",
    "nearfit.auto.estimators": "AutoClassifier AutoRegressor",
    "nearfit.auto.members": "Linear Local Vote",
    "nearfit.auto.scores": "Estimate Score",
    "nearfit.auto.source": "Intake",
    "nearfit.estimators.linear": "LinearRegression Ridge",
    "nearfit.estimators.linear_cv": "RidgeClassifierCV RidgeCV",
    "nearfit.estimators.local": "LocalLinearRegressor",
    "nearfit.estimators.neighbors": "KNeighborsClassifier KNeighborsRegressor",
    "nearfit.estimators.neighbors_cv": "KNeighborsClassifierCV KNeighborsRegressorCV",
    "nearfit.estimators.search": "NearestNeighbors",
    "nearfit.reading.origin": "Origin",
    "nearfit.inputs.encoder": "TableEncoder",
    "nearfit.encoding.images": "ImageEncoder",
    "nearfit.tables.columns": "Column",
    "nearfit.encoding.recipes": "ImageRecipe Layer TextRecipe",
    "nearfit.encoding.text": "TextEncoder",
    "nearfit.inputs.treatments": "Categories Numbers",
    "nearfit.search.objects.graphs": "Graph",
    "nearfit.selection.curve": "Selection",
    "sklearn.model_selection": (
        "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut LeavePOut PredefinedSplit "
        "ShuffleSplit StratifiedGroupKFold StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit"
    ),
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names.split()}
# Parameters that only steer fitting. If one cannot be stored, such as a custom splitter, it comes back as None.
_DISPENSABLE = ("cv", "random_state", "scoring")


def _class(name: str) -> Any:
    return getattr(import_module(_HOME_OF[name]), name)


def _with_recipe(class_name: str, state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stores no recipe, since its text and image encoders all follow the plain one."""
    if class_name == "ImageEncoder":
        return {"encoder_": None, "revision_": None, "recipe_": ImageRecipe()} | state
    if class_name == "TextEncoder":
        recipe = None if state["encoder"] is None else TextRecipe()
        return {"encoder_": None, "revision_": None, "recipe_": recipe, "terms_": None, "idf_": None} | state
    return state


class Encoder:
    """Turns a value into JSON, handing each array to `keep`, which returns its name."""

    def __init__(self, keep: Callable[[Array], str]) -> None:
        self._keep = keep

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is float:
            return {"float": repr(value)}
        if kind in (list, range):
            return list(map(self, value))
        if kind is tuple:
            return {"tuple": list(map(self, value))}
        if kind is dict:
            return {"dict": [[self(key), self(item)] for key, item in value.items()]}
        if isinstance(value, np.generic):
            return self(value.item())
        if isinstance(value, (np.ndarray, Shards)):
            return self._array(value.gather() if isinstance(value, Shards) else value)
        if sparse.issparse(value):
            rows = value.tocsr()
            return {"sparse": [list(rows.shape), *map(self, (rows.data, rows.indices, rows.indptr))]}
        if isinstance(value, pl.DataFrame):
            cells = (c.to_list() if c.dtype == pl.String else self(c.to_numpy()) for c in value)
            zones = (getattr(kind, "time_zone", None) for kind in value.dtypes)
            return {"frame": list(map(list, zip(value.columns, cells, zones, strict=True)))}
        if kind.__name__ in _HOME_OF and _class(kind.__name__) is kind:
            return {"object": [kind.__name__, self._state(value)]}
        if callable(value):
            raise ValueError(
                "The model holds a Python function, and a model file stores no code, "
                "so that opening one is safe. Use a named metric and kernel, or pickle the model."
            )
        raise ValueError(f"A model file cannot hold a {kind.__name__}.")

    def _array(self, array: Array) -> Any:
        if array.dtype != object:
            return {"array": self._keep(array)}
        if len(array) and all(isinstance(item, np.ndarray) for item in array):
            return {"ragged": [self(np.concatenate(list(array))), self(np.array(list(map(len, array))))]}
        return {"objects": list(map(self, array))}

    def _state(self, value: Any) -> dict[str, Any]:
        state = {}
        for name, item in (value._asdict() if hasattr(value, "_asdict") else stored_state(value)).items():
            try:
                # A file does not tie a model to the hardware that fitted it.
                state[name] = None if name == "device" else self(item)
            except ValueError:
                if name not in _DISPENSABLE:
                    raise
                state[name] = None
        return state


class Decoder:
    """The reverse. Any exception that it raises means a damaged file. `models` lists the objects made."""

    def __init__(self, fetch: Callable[[str], Array]) -> None:
        self._fetch = fetch
        self.models: list[Any] = []

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(self, value)) if isinstance(value, list) else value
        ((tag, content),) = value.items()
        match tag:
            case "float":
                return float(content)
            case "tuple":
                return tuple(map(self, content))
            case "dict":
                return {self(key): self(item) for key, item in content}
            case "array":
                return self._fetch(content)
            case "objects":
                return np.fromiter(map(self, content), object)
            case "ragged":
                return np.fromiter(np.split(self(content[0]), np.cumsum(self(content[1]))[:-1]), object)
            case "sparse":
                matrix = sparse.csr_array(tuple(map(self, content[1:])), tuple(content[0]))
                matrix.check_format()
                return matrix
            case "frame":
                return pl.DataFrame([self._column(*column) for column in content])
            case "object":
                return self._object(_class(content[0]), {name: self(item) for name, item in content[1].items()})
        raise ValueError(f"unknown tag {tag!r}")

    def _column(self, name: str, cells: Any, zone: str | None) -> pl.Series:
        if isinstance(cells, list):
            return pl.Series(name, cells, pl.String)
        column = pl.Series(name, self(cells), nan_to_null=True)
        return column.dt.replace_time_zone("UTC").dt.convert_time_zone(zone) if zone else column

    def _object(self, kind: Any, state: dict[str, Any]) -> Any:
        if issubclass(kind, tuple) or is_dataclass(kind):
            return kind(**state)
        if shadowed := [name for name in state if hasattr(kind, name)]:
            raise ValueError(f"{kind.__name__} cannot be given {shadowed[0]!r}")
        if "_kept" in state:  # Format 1 does not hold a neighbour model's rows of weight 0.
            state.setdefault("_weightless_X", None)
        instance = object.__new__(kind)
        vars(instance).update(_with_recipe(kind.__name__, state))
        self.models.append(instance)
        return instance
