"""Weka's ARFF, read by the copy of liac-arff that scikit-learn keeps for OpenML."""

import re
from collections.abc import Iterator
from itertools import islice

import polars as pl

from nearfit.reading.contents import FRAME_CELLS, LINE, Contents, Request
from nearfit.reading.limits import require_few_columns
from nearfit.reading.source import text_lines

ENDINGS = (".arff",)
_KEYWORD = re.compile(r"\s*(@attribute|@relation)\s+", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""(?P<name>".*?"|'.*?'|[^\s{]+)\s*(?P<type>.*?)\s*""")


def _in_library_form(line: str) -> str:
    """A line of the header without what Weka accepts and the library does not: tabs, ranges and dates."""
    keyword = _KEYWORD.match(line)
    if keyword is None:
        return line
    if keyword[1].lower() == "@relation":
        return "@relation table"
    attribute = _ATTRIBUTE.fullmatch(line, keyword.end())
    if attribute is None:
        return line
    declared = attribute["type"]
    if declared.lower().startswith(("numeric", "real", "integer")):
        declared = "numeric"
    elif declared.lower().startswith(("date", "string")):
        declared = "string"
    return f"@attribute {attribute['name']} {declared}"


def _dtype(declared: str | list[str]) -> type[pl.DataType]:
    if isinstance(declared, list):
        return pl.Categorical
    return pl.Float64 if declared == "NUMERIC" else pl.String


def _frames(request: Request) -> Iterator[pl.DataFrame]:
    from sklearn.externals import _arff

    n_lines_read = 0

    def lines() -> Iterator[str]:
        nonlocal n_lines_read
        for line in text_lines(request.path, request.options.encoding):
            n_lines_read += 1
            yield _in_library_form(line)

    try:
        parsed = _arff.load(lines(), return_type=_arff.DENSE_GEN)
        require_few_columns(len(parsed["attributes"]))
        schema: dict[str, type[pl.DataType]] = {LINE: pl.Int64}
        schema |= {name.strip(): _dtype(declared) for name, declared in parsed["attributes"]}
        # The library reads no further than the row that it gives.
        numbered = ((n_lines_read, *values) for values in parsed["data"])
        while rows := list(islice(numbered, max(1, FRAME_CELLS // len(schema)))):
            yield pl.DataFrame(rows, schema, orient="row")
    except _arff.ArffException as error:
        # Its message is a template with a place for the line, in which the user's text may hold other % signs.
        cause = error.message.replace("%d", str(n_lines_read)).replace("%%", "%")
        raise ValueError(f"Line {n_lines_read} cannot be read as ARFF. {cause[:200]}") from None


def read(request: Request) -> Contents:
    """The attributes as columns. Those with listed values are categories, even if the values are digits."""
    return Contents(_frames(request), "ARFF")
