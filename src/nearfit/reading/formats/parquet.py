"""A Parquet file, or a folder of them as Spark, Dask and pyarrow write it."""

import os
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from nearfit.reading.contents import FRAME_CELLS, LINE, Contents, Request, written

ENDINGS = (".parquet", ".pq", ".parq")
# Writers keep their logs, checksums and unfinished work under such names.
_IGNORED_PREFIXES = ("_", ".")
_MISSING_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def _is_part(file: Path) -> bool:
    if file.name.startswith(_IGNORED_PREFIXES):
        return False
    if file.suffix or not file.is_file():
        return file.suffix.lower() in ENDINGS
    # Hive gives its files no ending.
    with file.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def _parts(folder: Path) -> Iterator[Path]:
    for here, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(_IGNORED_PREFIXES)]
        yield from filter(_is_part, (Path(here, name) for name in files))


def is_parquet(path: str) -> bool:
    """Whether a path is a Parquet file, or a folder with one somewhere in it."""
    if Path(path).is_dir():
        return any(_parts(Path(path)))
    return Path(path).suffix.lower() in ENDINGS


def _partition(file: Path, folder: Path) -> dict[str, str | None]:
    """The columns that a file's folders stand for, such as `region=north/`."""
    values: dict[str, str | None] = {}
    for name in file.relative_to(folder).parts[:-1]:
        column, equals, value = name.partition("=")
        if column and equals:
            values[unquote(column)] = None if value == _MISSING_PARTITION else unquote(value)
    return values


def _scans(path: Path) -> Iterator[pl.LazyFrame]:
    """One scan for each run of files in the same partition."""
    if not path.is_dir():
        yield pl.scan_parquet(path, glob=False, hive_partitioning=False)
        return
    for partition, files in groupby(sorted(_parts(path)), lambda file: _partition(file, path)):
        scan = pl.scan_parquet(list(files), glob=False, hive_partitioning=False)
        stored = scan.collect_schema()
        yield scan.with_columns(
            pl.lit(value, pl.String).alias(column) for column, value in partition.items() if column not in stored
        )


def _with_nested_as_text(frame: pl.DataFrame) -> pl.DataFrame:
    nested = [column for column in frame if column.dtype.is_nested()]
    return frame.with_columns(pl.Series(own.name, list(map(written, own.to_list())), pl.String) for own in nested)


def _frames(path: str) -> Iterator[pl.DataFrame]:
    first_row = 1
    try:
        for scan in _scans(Path(path).absolute()):
            n_rows = scan.select(pl.len()).collect().item()
            rows_at_once = max(1, FRAME_CELLS // max(1, len(scan.collect_schema())))
            for start in range(0, n_rows, rows_at_once):
                frame = scan.slice(start, rows_at_once).collect()
                yield _with_nested_as_text(frame).with_row_index(LINE, first_row + start)
            first_row += n_rows
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def read(request: Request) -> Contents:
    """The rows of each file once, in the order of the files' names."""
    return Contents(_frames(request.path), "Parquet", row_word="Row")
