"""What each command was given. This imports nothing heavy, so that --help is quick."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nearfit.reading.options import ReadOptions


class FitOptions(NamedTuple):
    """The options of `nearfit fit`, under the names of their flags."""

    data: str
    reading: ReadOptions
    target: str | None = None
    out: str | None = None
    report: str | None = None
    model: str = "auto"
    members: Sequence[str] = ()
    task: str | None = None
    positive: str | None = None
    weight: str | None = None
    class_weight: Sequence[str] = ()
    cv: int | str | None = None
    group: str | None = None
    time: str | None = None
    rule: str = "best"
    drop: Sequence[str] = ()
    test: str | None = None
    test_target: str | None = None
    metric: str | None = None
    window: Sequence[float] = ()
    k: Sequence[int] = ()
    weights: Sequence[str] = ()
    bandwidth: float | None = None
    encoder: str | None = None
    scheduler: str | None = None
    seed: int = 0
    as_json: bool = False
    robust: str | None = None

    @property
    def time_column(self) -> str | None:
        """`--time` as the auto models take it."""
        if self.time is None:
            return "auto"
        return None if self.time.lower() == "none" else self.time


def refuse_flags(flags: Mapping[str, object], beside: str) -> None:
    """Refuse the first of these flags that has a value, since it means nothing beside another."""
    for flag, value in flags.items():
        if value:
            raise ValueError(f"{flag} does not work with {beside}.")


class AuditOptions(NamedTuple):
    """The options of `nearfit audit`. `fit` says how to fit the data, unless it is a model already."""

    fit: FitOptions
    out: str | None
    top: int


class PredictOptions(NamedTuple):
    """The options of `nearfit predict`."""

    model: str
    data: list[str]
    out: str | None
    keep: list[str]
    level: float
    threshold: float | None
    rank: bool
    reasons: int
    reading: ReadOptions


class EvaluateOptions(NamedTuple):
    """The options of `nearfit evaluate`."""

    model: str
    data: list[str]
    target: str | None
    threshold: float | None
    as_json: bool
    reading: ReadOptions


class ExplainOptions(NamedTuple):
    """The options of `nearfit explain`."""

    model: str
    data: list[str]
    rows: list[str]
    by: str | None
    report: str | None
    reading: ReadOptions
