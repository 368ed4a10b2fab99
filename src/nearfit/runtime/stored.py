"""Marks for the annotations of fields that a model file stores. `storage/` checks them when it opens one."""

from dataclasses import dataclass
from typing import Annotated, TypeAlias


@dataclass(frozen=True)
class Shape:
    """The dimensions of an array or a list, as in `Annotated[Floats, Shape("n_features n_outputs")]`.

    Within one object, dimensions of the same name must be equal. Numbers must be finite, unless `gaps` allows NaN.
    """

    dimensions: str
    gaps: bool = False


class MayBeAbsent:
    """Marks an attribute that only some fits set, as in `Annotated[Array, MayBeAbsent]`."""


Finite: TypeAlias = Annotated[float, Shape("")]


def require(condition: object, fault: str) -> None:
    """Refuse stored state that breaks a rule of its class. `fault` says what is wrong, as a clause."""
    if not condition:
        raise ValueError(fault)
