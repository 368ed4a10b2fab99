"""Raw columns from polars columns. polars is imported only once a caller has handed over one of its objects."""

from typing import TYPE_CHECKING

from nearfit.tables.dates import HOUR
from nearfit.tables.objects import NESTED
from nearfit.tables.raw import Quantities, RawColumn, Written
from nearfit.tables.table import Dates, Text

if TYPE_CHECKING:
    import polars as pl


def raw_polars_column(values: "pl.Series", *, as_text: bool = False) -> RawColumn:
    """One column of any type. `as_text` says that it is wanted as text, with every digit kept."""
    import polars as pl

    dtype = values.dtype
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        raise ValueError(NESTED.format(values.name))
    if dtype in (pl.Date, pl.Datetime):
        return Dates.from_polars(values)
    if dtype == pl.Duration or (dtype == pl.Time and not as_text):
        microseconds = values.cast(pl.Duration("us")).dt.total_microseconds().to_numpy()
        return Quantities(
            microseconds / HOUR, "time" if dtype == pl.Time else "number", are_durations=dtype == pl.Duration
        )
    if dtype == pl.Boolean:
        return Quantities(values.cast(pl.Float64).to_numpy(), "text")
    if dtype.is_float():
        return Quantities(values.to_numpy(writable=True), is_shared=False)
    if dtype.is_numeric() and not as_text:
        return Quantities(values.cast(pl.Float64).to_numpy(writable=True), is_shared=False)
    return Written(Text.from_polars(values), is_categorical=dtype != pl.String)
