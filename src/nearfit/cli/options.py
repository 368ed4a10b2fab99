"""What each command was given. This imports nothing heavy, so that --help is quick."""

from typing import NamedTuple

from nearfit.reading.options import ReadOptions


class FitOptions(NamedTuple):
    """The options of `nearfit fit`, under the names of their flags."""

    data: str
    target: str | None
    out: str | None
    report: str | None
    model: str
    members: list[str]
    task: str | None
    cv: int | str | None
    group: str | None
    time: str | None
    rule: str
    drop: list[str]
    test: str | None
    test_target: str | None
    metric: str | None
    window: list[float]
    k: list[int]
    weights: list[str]
    bandwidth: float | None
    encoder: str | None
    scheduler: str | None
    seed: int
    as_json: bool
    reading: ReadOptions


class PredictOptions(NamedTuple):
    """The options of `nearfit predict`."""

    model: str
    data: list[str]
    out: str | None
    keep: list[str]
    level: float
    reading: ReadOptions


class EvaluateOptions(NamedTuple):
    """The options of `nearfit evaluate`."""

    model: str
    data: list[str]
    target: str | None
    as_json: bool
    reading: ReadOptions


class ExplainOptions(NamedTuple):
    """The options of `nearfit explain`."""

    model: str
    data: list[str]
    row: int
    report: str | None
    reading: ReadOptions
