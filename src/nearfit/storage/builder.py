"""From a file's records to objects. Each value is checked against its field's annotation first."""

from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np

from nearfit.estimators.base import Estimator
from nearfit.runtime.arrays import Array
from nearfit.runtime.stored import Shape, require
from nearfit.search.objects.graphs import Graph
from nearfit.storage.fields import SPLITTERS, arguments_of, fields_of, stored_subclasses
from nearfit.storage.values import Record

# The sizes that one object's dimensions have been seen to have, by name.
Sizes = dict[str, int]


class _WrongType(ValueError):
    """A value is not of the annotated type, though it may be of another in a union."""


def _expect(condition: object, value: object) -> None:
    if not condition:
        raise _WrongType(value.kind if isinstance(value, Record) else type(value).__name__)


def _check_shape(value: Any, shape: Shape, sizes: Sizes) -> None:
    found = (len(value),) if isinstance(value, list) else np.shape(value)
    names = shape.dimensions.split()
    require(len(found) == len(names), "an array has the wrong number of dimensions")
    for name, size in zip(names, found, strict=True):
        require(sizes.setdefault(name, size) == size, f"its arrays disagree about {name}")
    if isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        is_bad = np.isinf(value) if shape.gaps else ~np.isfinite(value)
        require(not is_bad.any(), "a number is not finite")


def _scalar_type(array_annotation: Any) -> Any:
    """`np.floating` for `NDArray[np.floating[Any]]`, or None if any type will do."""
    arguments = get_args(array_annotation)
    scalar = get_args(arguments[1])[0] if arguments else Any
    return None if scalar is Any else get_origin(scalar) or scalar


class Builder:
    """Builds each record once, so that objects which were shared are shared again."""

    def __init__(self) -> None:
        self._built: dict[Record, object] = {}

    def build(self, value: Any, annotation: Any, sizes: Sizes) -> Any:
        """The value, with its records made into objects. Raises ValueError if it does not fit the annotation."""
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if origin is Any or origin is object:
            return self._untyped(value)
        if origin is Annotated:
            built = self.build(value, arguments[0], sizes)
            for mark in arguments[1:]:
                if isinstance(mark, Shape) and built is not None:
                    _check_shape(built, mark, sizes)
            return built
        if origin in (Union, UnionType):
            return self._one_of(value, arguments, sizes)
        if origin is Literal:
            _expect(isinstance(value, str) and value in arguments, value)
            return value
        if isinstance(value, Record):
            return self._object(value, origin)
        if origin is float:
            _expect(type(value) in (int, float), value)
            return float(value)
        if origin in (int, bool):
            _expect(type(value) is origin, value)
            return value
        _expect(isinstance(value, NoneType if origin is None else origin), value)
        if origin is np.ndarray:
            return self._array(value, _scalar_type(annotation))
        return self._items(value, arguments, sizes) if origin in (list, tuple, dict) else value

    def _one_of(self, value: Any, options: tuple[Any, ...], sizes: Sizes) -> Any:
        for option in options[:-1]:
            try:
                return self.build(value, option, sizes)
            except _WrongType:
                continue
        return self.build(value, options[-1], sizes)

    def _array(self, array: Array, scalar: Any) -> Array:
        _expect(scalar is None or np.issubdtype(array.dtype, scalar), array)
        built: Array = self._untyped(array)
        return built

    def _items(self, value: Any, annotations: tuple[Any, ...], sizes: Sizes) -> Any:
        if isinstance(value, dict):
            of_keys, of_items = annotations
            return {self.build(key, of_keys, sizes): self.build(item, of_items, sizes) for key, item in value.items()}
        if isinstance(value, list) or annotations[-1] is Ellipsis:
            if annotations[0] is str:  # There may be millions.
                _expect(all(type(item) is str for item in value), value)
                return value
            return type(value)(self.build(item, annotations[0], sizes) for item in value)
        _expect(len(value) == len(annotations), value)
        return tuple(self.build(item, own, sizes) for item, own in zip(value, annotations, strict=True))

    def _untyped(self, value: Any) -> Any:
        """A user's own argument or rows. The only objects in those are splitters and graphs."""
        if isinstance(value, Record):
            return self._splitter(value) if value.kind in SPLITTERS else self._object(value, Graph)
        if isinstance(value, dict):
            return {key: self._untyped(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(map(self._untyped, value))
        if isinstance(value, np.ndarray) and value.dtype == object:
            return np.fromiter(map(self._untyped, value), object)
        return value

    def _splitter(self, record: Record) -> object:
        from sklearn import model_selection

        kind = getattr(model_selection, record.kind)
        arguments = record.fields.keys() & arguments_of(kind).keys()
        return kind(**{name: self._untyped(record.fields[name]) for name in arguments})

    def _object(self, record: Record, annotated: type) -> object:
        kinds = stored_subclasses(annotated) if isinstance(annotated, type) else ()
        kind = next((kind for kind in kinds if kind.__name__ == record.kind), None)
        _expect(kind is not None, record)
        assert kind is not None
        if record not in self._built:
            self._built[record] = _made(kind, self._fields(record, kind))
        return self._built[record]

    def _fields(self, record: Record, kind: type) -> dict[str, Any]:
        fields = fields_of(kind)
        for name in record.fields.keys() - fields.keys():
            raise ValueError(f"{record.kind} has no field {name!r}, so a later nearfit may have written it")
        for name, field in fields.items():
            require(name in record.fields or not field.required, f"{record.kind} lacks {name!r}")
        values = {}
        sizes: Sizes = {}
        for name, value in record.fields.items():
            try:
                values[name] = self.build(value, fields[name].annotation, sizes)
            except _WrongType as found:
                raise ValueError(f"the field {name!r} of {record.kind} cannot hold this {found}") from None
        return values


def _made(kind: type, values: dict[str, Any]) -> object:
    """An instance with these fields, which has passed its class's own checks."""
    arguments = arguments_of(kind) if issubclass(kind, Estimator) else values
    instance = kind(**{name: value for name, value in values.items() if name in arguments})
    for name in values.keys() - arguments.keys():
        setattr(instance, name, values[name])
    if hasattr(instance, "_check_state"):
        instance._check_state()
    return instance
