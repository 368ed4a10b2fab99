"""The known levels of a column of categories."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nearfit.runtime.arrays import Floats
from nearfit.tables.spelling import category_key, with_synonyms
from nearfit.tables.table import Text

UNSEEN = -1


@dataclass(frozen=True, eq=False)
class Levels:
    """The keys of one column's categories. A level's place here is its code."""

    keys: list[str]
    keep_case: bool

    def with_those_of(self, cells: Text) -> Self:
        """These levels, and then any new ones."""
        keys = (category_key(text, self.keep_case) for text in cells.distinct)
        return replace(self, keys=self.keys + list(dict.fromkeys(key for key in keys if key not in self._places)))

    @cached_property
    def _places(self) -> dict[str, int]:
        return with_synonyms({key: place for place, key in enumerate(self.keys)})

    def codes(self, cells: Text) -> Floats:
        """Each cell's code, with NaN for an empty one."""
        codes = [self._places.get(category_key(text, self.keep_case), UNSEEN) for text in cells.distinct]
        of_cells: Floats = np.array([*codes, np.nan])[cells.codes]  # An empty cell's code, -1, picks the last.
        return of_cells
