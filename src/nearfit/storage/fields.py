"""Which classes a model file can hold, and the named fields of each.

There is no list of them. A dataclass or named tuple stores its fields. An estimator stores its constructor's arguments
and the attributes that its classes annotate. A field can hold only what its annotation names.
"""

import inspect
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cache
from typing import Annotated, Any, ClassVar, NamedTuple, get_args, get_origin

from nearfit.estimators.base import Estimator
from nearfit.runtime.stored import MayBeAbsent

# scikit-learn's splitters hold nothing but their arguments.
SPLITTERS = frozenset([
    "GroupKFold", "GroupShuffleSplit", "KFold", "LeaveOneGroupOut", "LeaveOneOut", "LeavePGroupsOut", "LeavePOut",
    "PredefinedSplit", "ShuffleSplit", "StratifiedGroupKFold", "StratifiedKFold", "StratifiedShuffleSplit",
    "TimeSeriesSplit",
])  # fmt: skip


class Field(NamedTuple):
    """A stored field. One that is not `required` may be missing from a file."""

    annotation: Any
    required: bool


def _is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "nearfit"


def is_stored(kind: type) -> bool:
    """Whether instances of a class can be in a file. A user's subclass cannot, since the file holds no code."""
    has_fields = is_dataclass(kind) or hasattr(kind, "_fields") or issubclass(kind, Estimator)
    return _is_ours(kind) and has_fields and not inspect.isabstract(kind)


def stored_subclasses(kind: type) -> Iterator[type]:
    """The classes that a field annotated with this one can hold."""
    if is_stored(kind):
        yield kind
    if _is_ours(kind):
        subclasses: list[type] = kind.__subclasses__()
        for subclass in subclasses:
            yield from stored_subclasses(subclass)


def arguments_of(kind: type) -> dict[str, inspect.Parameter]:
    """The parameters of a class's constructor."""
    return dict(inspect.signature(kind).parameters)


def _annotations(kind: type) -> dict[str, Any]:
    annotations: dict[str, Any] = {}
    for base in filter(_is_ours, reversed(kind.__mro__)):
        annotations |= inspect.get_annotations(base, eval_str=True)
    return {name: hint for name, hint in annotations.items() if ClassVar not in (hint, get_origin(hint))}


@cache
def fields_of(kind: type) -> dict[str, Field]:
    """A stored class's fields. An argument with a default is not required, so adding one needs no new format."""
    annotations = _annotations(kind)
    arguments = arguments_of(kind)
    is_estimator = issubclass(kind, Estimator)
    fields = {}
    for name, argument in arguments.items():
        # An estimator checks its own arguments.
        annotation = Any if is_estimator else annotations[name]
        fields[name] = Field(annotation, required=argument.default is inspect.Parameter.empty)
    if is_estimator:
        for name in annotations.keys() - arguments.keys():
            annotation = annotations[name]
            may_be_absent = get_origin(annotation) is Annotated and MayBeAbsent in get_args(annotation)
            fields[name] = Field(annotation, required=not may_be_absent)
    return dict(sorted(fields.items()))
