"""The largest problem that is factorised. It is judged from the shape alone, before any row is read."""

MOST_FACTORED = 30_000


def require_factorable(n_rows: int, n_features: int) -> None:
    """Raise a ValueError if both the rows and the columns are too many for a square matrix of either."""
    if min(n_rows, n_features) > MOST_FACTORED:
        raise ValueError(
            f"This needs a factorisation, so the rows or the columns must number at most {MOST_FACTORED:,}, "
            f"but X is {n_rows:,} by {n_features:,}. On sparse data, Ridge with one alpha has no such limit."
        )
