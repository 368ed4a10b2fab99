"""The largest problem that is factorised. It is judged from the shape alone, before any row is read."""

from nearfit.linear.design import Design
from nearfit.runtime.shards import Shards

MOST_FACTORED = 30_000


def require_factorable(n_rows: int, n_features: int) -> None:
    """Raise a ValueError if both the rows and the columns are too many for a square matrix of either."""
    if min(n_rows, n_features) > MOST_FACTORED:
        raise ValueError(
            f"This needs a factorisation, so the rows or the columns must number at most {MOST_FACTORED:,}, "
            f"but X is {n_rows:,} by {n_features:,}. On sparse data, Ridge with one alpha has no such limit."
        )


def require_factorable_design(design: Design) -> None:
    """As `require_factorable`. Rows on different workers cannot be multiplied, so there the columns must be few."""
    require_factorable(design.n_rows, design.width)
    if isinstance(design.X, Shards) and design.width > MOST_FACTORED:
        raise ValueError(
            f"On Dask, a linear model takes at most {MOST_FACTORED:,} columns, but X has {design.width:,}. "
            "Pass X.compute(), if its rows are fewer than that."
        )
