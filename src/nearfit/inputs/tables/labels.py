"""The target column: which task it implies, and its values as classes or numbers."""

from itertools import permutations
from typing import NamedTuple

import numpy as np
import polars as pl

from nearfit.inputs.tables.columns import Column, Typist, abridged, as_text, learn_column
from nearfit.inputs.tables.numbers import MISSING_MARKS, read_numbers, suspected_code
from nearfit.inputs.tables.options import LINE
from nearfit.runtime.arrays import Array

_MOST_NUMBERED_CLASSES = 20
# Fewer rows than this could all belong to a class that was too rare to be seen.
_FEWEST_TO_JUDGE = 20
_YES, _NO = ("yes", "y", "true", "t", "1"), ("no", "n", "false", "f", "0")


class Target(NamedTuple):
    task: str
    values: Array  # for the rows that have one
    present: Array
    notes: list[str]


def category_keys(cells: pl.Series, *, keep_case: bool = False) -> pl.Series:
    """What spellings of one category have in common: `Yes`, `yes.` and `YES ` share a key, as do `1` and `1.0`."""
    keys = (
        as_text(cells)
        .str.normalize("NFKC")
        .str.replace_all(r"\s+", " ")
        .str.replace(r"(\pL)\.$", "${1}")
        .str.replace(r"^(-?[0-9]+)[.,]0$", "${1}")
    )
    # The apostrophe is what keeps a label such as =1+1 text in a spreadsheet.
    keys = keys.str.replace(r"^'([-=+@])", "${1}")
    return keys if keep_case else keys.str.to_lowercase()


def case_matters(distinct: pl.Series) -> bool:
    """Many single letters are an alphabet, in which a and A differ."""
    return len(distinct) > 12 and distinct.str.len_chars().max() == 1


def with_synonyms(places: dict[str, int]) -> dict[str, int]:
    """The places of category keys and, if those are just a yes and a no, of the other ways to write them."""
    known = [key for key in places if key]
    for yes, no in permutations(known) if len(known) == 2 else ():
        if yes in _YES and no in _NO:
            return dict.fromkeys(_YES, places[yes]) | dict.fromkeys(_NO, places[no]) | places
    return places


def whole_number_task(values: Array) -> tuple[str, str]:
    """The task for a target of whole numbers, and the reason."""
    distinct, counts = np.unique(values, return_counts=True)
    few = len(distinct) <= 2 or (len(distinct) <= _MOST_NUMBERED_CLASSES and len(values) >= 3 * len(distinct))
    numbered = (
        distinct[0] in (0, 1) and np.ptp(distinct) == len(distinct) - 1 and counts.min() >= max(3, counts.max() / 20)
    )
    task, other = ("classification", "regression") if few or numbered else ("regression", "classification")
    return (
        task,
        f"The target is whole numbers with {len(distinct):,} distinct values, "
        f"so this is {task}; --task {other} overrides.",
    )


def one_spelling(cells: pl.Series) -> pl.Series:
    """Each label in its most common spelling."""
    counted = cells.alias("cell").value_counts().drop_nulls().sort(["count", "cell"], descending=[True, False])
    keys = category_keys(counted["cell"], keep_case=case_matters(counted["cell"]))
    usual = counted.with_columns(key=keys).select(pl.col("cell").first().over("key"))["cell"]
    return cells if usual.equals(counted["cell"]) else cells.replace(counted["cell"], usual)


def read_target(written: pl.DataFrame, name: str, typist: Typist, task: str | None) -> Target:
    cells, missing = as_text(written[name]), typist.options.missing
    cells = cells.set(cells.is_in([mark for mark in missing if mark != "none"]).fill_null(False), None)
    column, notes = learn_column(cells, missing), []
    kind = column.kind
    if task == "regression" and kind != "number":
        if read_numbers(cells, ".").count() <= cells.count() / 2:
            raise ValueError(f"The target {name!r} does not hold numbers, so it cannot be a regression.")
        kind = "number"
    if not cells.count():
        raise ValueError(f"The target {name!r} is empty.")
    # Beside a few numbers, a word is one more class and not a gap.
    wordy = (
        task != "regression" and cells.n_unique() <= _MOST_NUMBERED_CLASSES and kind == "number" and _has_words(cells)
    )
    if kind == "number" and not wordy:
        numbers = typist.apply(pl.DataFrame([written[LINE], cells]), [Column(name, "number", unit=column.unit)])[name]
        values = numbers.drop_nulls().to_numpy()
        if not len(values):
            raise ValueError(f"The target {name!r} holds no finite number.")
        if not missing and (code := suspected_code(numbers)):
            raise ValueError(
                f"The target {name!r} holds {code[0]:g} {code[1]:,} times, far from its other values. If that "
                f"stands for missing, use --missing {code[0]:g}; if it is a real value, use --missing none."
            )
        whole = bool((values == values.round()).all() and np.abs(values).max(initial=0) < 2**53)
        if task is None:
            task, reason = whole_number_task(values) if whole else ("regression", "")
            notes += [reason] * whole
        if task == "regression" or (whole and not cells.str.contains("^0[0-9]+$").any()):
            return Target(
                task,
                values if task == "regression" else values.astype(np.int64),
                numbers.is_not_null().to_numpy(),
                notes,
            )
    if task is None and cells.n_unique() > max(100, 0.9 * len(cells)):
        raise ValueError(
            f"The target {name!r} is text, and nearly every row has its own value, so there are no classes to learn."
        )
    return Target("classification", one_spelling(cells).drop_nulls().to_numpy(), cells.is_not_null().to_numpy(), notes)


def _has_words(cells: pl.Series) -> bool:
    distinct = cells.drop_nulls().unique()
    return any(cell.casefold() not in MISSING_MARKS for cell in distinct.filter(read_numbers(distinct, ".").is_null()))


def match_classes(labels: Array, classes: Array) -> Array:
    """Each label's place among a model's classes, whatever its spelling, or -1 for a class the model never saw."""
    given, known = (
        pl.Series([str(value) for value in values.tolist()], dtype=pl.String) for values in (labels, classes)
    )
    codes = pl.repeat(None, len(given), dtype=pl.Int64, eager=True)
    for keep_case in (True, False):
        places = with_synonyms({key: place for place, key in enumerate(category_keys(known, keep_case=keep_case))})
        codes = codes.fill_null(
            category_keys(given, keep_case=keep_case).replace_strict(places, default=None, return_dtype=pl.Int64)
        )
    if len(codes) >= _FEWEST_TO_JUDGE and not codes.count():
        listed = (abridged([repr(label[:30]) for label in own.unique(maintain_order=True)]) for own in (given, known))
        raise ValueError("None of the labels ({}) is one of the model's classes ({}).".format(*listed))
    return codes.fill_null(-1).to_numpy()
