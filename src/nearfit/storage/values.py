"""Values as JSON and arrays, and back. docs/file-format.md lists the tags."""

import hashlib
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any, TypeAlias, cast

import numpy as np
from scipy import sparse

from nearfit.runtime.arrays import Array
from nearfit.runtime.shards import Shards
from nearfit.storage.fields import SPLITTERS, fields_of, is_stored

Json: TypeAlias = Any
# Arguments that only steer fitting. If one cannot be stored, such as a custom splitter, it comes back as None.
_DISPENSABLE = ("cv", "random_state", "scoring")
# A file does not tie a model to the hardware that fitted it.
_NEVER_STORED = ("device",)
# Smaller arrays are not worth comparing, and estimators do not copy larger ones.
_COMPARED_BYTES = range(1 << 12, (4 << 20) + 1)


@dataclass(eq=False)
class Record:
    """An object as a file describes it: a class's name and some values, none of them checked yet."""

    kind: str
    fields: dict[str, Any]


def _identity(array: Array) -> Hashable:
    """What two arrays share if one stored copy serves both, as when two members keep the same training rows."""
    if array.ndim == 2 and array.nbytes in _COMPARED_BYTES:
        return array.shape, array.dtype.str, hashlib.sha256(array.tobytes()).digest()
    return array.ctypes.data, array.shape, array.strides, array.dtype.str


class Writer:
    """Turns values into JSON. `arrays` collects their arrays, by the names that the JSON gives them."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._array_names: dict[Hashable, str] = {}
        # By id. Each object is kept too, so that its id is not reused.
        self._objects: dict[int, tuple[int, object]] = {}

    def write(self, value: object) -> Json:
        """The JSON for a value."""
        if isinstance(value, np.generic):
            return self.write(value.item())
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if value is None or type(value) in (bool, int, str):
            return value
        if isinstance(value, PathLike):
            return fspath(value)
        if isinstance(value, (list, range)):
            return [self.write(item) for item in value]
        if type(value) is tuple:
            return {"tuple": [self.write(item) for item in value]}
        if isinstance(value, dict):
            return {"dict": [[self.write(key), self.write(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, Shards):
            return self._array(value.gather())
        if sparse.issparse(value):
            rows = sparse.csr_array(value)
            return {"sparse": [list(rows.shape), *map(self._array, (rows.data, rows.indices, rows.indptr))]}
        return self._object(value)

    def _array(self, array: Array) -> Json:
        if array.dtype != object:
            name = self._array_names.setdefault(_identity(array), f"arrays/{len(self.arrays)}.npy")
            self.arrays.setdefault(name, array)
            return {"array": name}
        if len(array) and all(isinstance(item, np.ndarray) for item in array):
            lengths = np.array([len(item) for item in array])
            return {"ragged": [self._array(np.concatenate(list(array))), self._array(lengths)]}
        return {"objects": [self.write(item) for item in array]}

    def _object(self, value: object) -> Json:
        kind: type = type(value)
        if id(value) in self._objects:
            return {"same": self._objects[id(value)][0]}
        if is_stored(kind):
            # An estimator's own `__getstate__` is where it notices that its rows have changed under it.
            state = value._asdict() if hasattr(value, "_asdict") else cast(dict[str, object], value.__getstate__())
            names = [name for name in fields_of(kind) if name in state]
        elif kind.__name__ in SPLITTERS and kind.__module__.startswith("sklearn."):
            state = vars(value)
            names = [name for name in state if not name.startswith("_")]
        elif callable(value):
            raise ValueError(
                "The model holds a Python function, and a model file stores no code, "
                "so that opening one is safe. Use a named metric and kernel, or pickle the model."
            )
        else:
            raise ValueError(f"A model file cannot hold a {kind.__name__}.")
        fields = {name: self._field(name, state[name]) for name in names}
        self._objects[id(value)] = len(self._objects), value
        return {"object": [kind.__name__, fields]}

    def _field(self, name: str, value: object) -> Json:
        if name in _NEVER_STORED:
            return None
        if name in _DISPENSABLE:
            try:
                Writer().write(value)
            except ValueError:
                return None
        return self.write(value)


class Parser:
    """The reverse, with a `Record` for each object. Any exception that it raises means a damaged file."""

    def __init__(self, fetch: Callable[[str], Array]) -> None:
        self._fetch = fetch
        self._records: list[Record] = []

    def parse(self, json: Json) -> Any:
        """The value of some JSON."""
        if isinstance(json, list):
            return [self.parse(item) for item in json]
        if not isinstance(json, dict):
            return json
        ((tag, content),) = json.items()
        return self._tagged(tag, content)

    def _tagged(self, tag: str, content: Json) -> Any:
        match tag:
            case "float":
                return float(content)
            case "tuple":
                return tuple(self.parse(content))
            case "dict":
                return {self.parse(key): self.parse(item) for key, item in content}
            case "array":
                return self._fetch(content)
            case "objects":
                return np.fromiter(self.parse(content), object)
            case "ragged":
                joined, lengths = self.parse(content)
                return np.fromiter(np.split(joined, np.cumsum(lengths)[:-1]), object)
            case "sparse":
                shape, *parts = self.parse(content)
                matrix = sparse.csr_array(tuple(parts), tuple(shape))
                matrix.check_format()
                return matrix
            case "object":
                kind, fields = content
                record = Record(kind, {name: self.parse(value) for name, value in fields.items()})
                self._records.append(record)
                return record
            case "same":
                return self._records[content]
        raise ValueError(f"it has the unknown tag {tag!r}")
