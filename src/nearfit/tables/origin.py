"""What a model remembers of the file that it was fitted on."""

from dataclasses import dataclass

from nearfit.runtime.arrays import Ints
from nearfit.tables.columns import Column


@dataclass(frozen=True)
class Origin:
    """The training file, so that later files are read in the same way.

    Attributes
    ----------
    name : str
        Empty for a model that was fitted in Python.
    target : str or None
    columns : list of Column
        Those that the model needs.
    missing : list of str
        The marks for a gap that the user gave.
    notes : list of str
        What reading said.
    lines : ndarray of shape (n_rows,), or None
        Each training row's line in the file.
    """

    name: str
    target: str | None
    columns: list[Column]
    missing: list[str]
    notes: list[str]
    lines: Ints | None
