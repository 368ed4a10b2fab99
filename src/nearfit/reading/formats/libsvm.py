"""The libsvm or svmlight format, `label index:value ...`, read by scikit-learn."""

import io
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from nearfit.reading.contents import FRAME_CELLS, LINE, Contents, Request
from nearfit.reading.limits import require_few_columns
from nearfit.reading.source import format_ending, text_blocks
from nearfit.runtime.arrays import Floats, spans

ENDINGS = (".libsvm", ".svm", ".svmlight")
LABEL = "label"
_FEATURE = re.compile(r"feature_([0-9]+)")
_NUMBER = rb"[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?"
_LINE = re.compile(_NUMBER + rb"(?:[ \t]+qid:[0-9]+)?((?:[ \t]+[0-9]+:" + _NUMBER + rb")*)\s*(?:#.*)?")
_INDEX_THAT_IS_NO_HOUR = re.compile(rb"\s[0-9]+:(?![0-5][0-9](?:\s|$))")
_BYTES_LOOKED_AT = 1 << 16


def is_libsvm(path: str) -> bool:
    """Whether a file has the ending or, as these files often have none, starts with such lines."""
    if format_ending(path) in ENDINGS:
        return True
    # A pipe can be read only once.
    if format_ending(path) in (".csv", ".tsv") or not Path(path).is_file():
        return False
    # Any bytes are Latin-1, and these lines are ASCII.
    with closing(text_blocks(path, "latin-1", quoted=False)) as blocks:
        try:
            head = next(blocks, b"")
        except ValueError:
            return False
    lines = [line for line in head.split(b"\n", 20)[:20] if line.strip() and not line.startswith(b"#")]
    # "3 12:30" is a number and a time of day.
    return all(map(_LINE.fullmatch, lines)) and bool(_INDEX_THAT_IS_NO_HOUR.search(head, 0, _BYTES_LOOKED_AT))


def read_matrix(path: str, encoding: str | None) -> tuple[sparse.csr_array, Floats]:
    """The rows, of shape (n_rows, 1 + largest index), and their labels. Each index is its column in every file."""
    from sklearn.datasets import load_svmlight_file

    text = b"".join(text_blocks(path, encoding, quoted=False))
    try:
        X, y = load_svmlight_file(io.BytesIO(text), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path} cannot be read as libsvm: {error}") from None
    return sparse.csr_array(X), y


def _frames(request: Request) -> Iterator[pl.DataFrame]:
    X, y = read_matrix(request.path, request.options.encoding)
    # A column that a model expects, and that is 0 in every row, is not written.
    expected = [int(match[1]) for match in map(_FEATURE.fullmatch, request.expected) if match]
    end = max([X.shape[1], *(index + 1 for index in expected)])
    start = 0 if 0 in expected or 0 in X.indices else 1
    require_few_columns(end - start)
    X.resize((len(y), end))
    names = [f"feature_{index}" for index in range(start, end)]
    for rows in spans(len(y), FRAME_CELLS // end):
        labelled = pl.DataFrame({LINE: np.arange(rows.start, rows.stop) + 1, LABEL: y[rows]})
        yield labelled.hstack(pl.DataFrame(X[rows, start:].toarray(), names, orient="row"))


def read(request: Request) -> Contents:
    """The columns `label`, `feature_1`, `feature_2` and so on."""
    return Contents(_frames(request), "libsvm", row_word="Row")
