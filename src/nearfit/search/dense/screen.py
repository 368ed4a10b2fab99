"""What a screen is: a cheap pass over the rows that bounds their distances, and admits the near ones to a shortlist."""

import sys
from collections.abc import Callable
from typing import NamedTuple

from nearfit.search.dense.points import Points
from nearfit.search.dense.shortlist import Search
from nearfit.search.dense.space import Space

# Screens a range of rows for one batch of queries. The range starts at a whole tile.
Sift = Callable[[slice], None]
# Readies a batch of queries.
Begin = Callable[[Search], Sift]

BATCH_SIZE = 512


class Costs(NamedTuple):
    """Rough nanoseconds for one query on one core. They choose a route, and never change an answer."""

    per_cell: float
    per_row: float = 0.1
    per_neighbour: float = 100.0  # a coarser screen confirms more rows for each neighbour
    power_factor: float = 10.0  # how many times dearer a cell is under Minkowski distance
    per_whole_cell: float = 0.04  # in a row that is multiplied alone, and not in a tile


class Screen(NamedTuple):
    """One screen, as the planner and the sweep see it."""

    name: str
    costs: Costs
    prepare: Callable[[Space, Points], Begin]  # called once for an index
    stores_rows: bool  # or else it places them again for each batch
    uses_blas: bool = False
    batch_size: int = BATCH_SIZE
    most_threads: int = sys.maxsize
