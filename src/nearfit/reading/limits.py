"""How large a file may be."""

MAX_COLUMNS = 100_000
MAX_LINE_BYTES = 1 << 24
MAX_UNPACKED_BYTES = 64 << 30
# Real tables compress by far less than this; a file that does is made to exhaust memory.
MAX_COMPRESSION = 500
ALWAYS_UNPACKED_BYTES = 256 << 20


def require_few_columns(n_columns: int) -> None:
    """Refuse a table that is too wide."""
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"The table has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}.")


def require_unpackable(unpacked: int, packed: int) -> None:
    """Refuse a file of `packed` bytes that holds at least `unpacked` bytes, if those are too many."""
    allowed = max(ALWAYS_UNPACKED_BYTES, MAX_COMPRESSION * packed)
    if unpacked > min(MAX_UNPACKED_BYTES, allowed):
        raise ValueError(
            f"The file unpacks to more than {MAX_COMPRESSION} times its size, "
            f"or to over {MAX_UNPACKED_BYTES >> 30} GiB."
        )
