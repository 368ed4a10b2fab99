"""What a user can say about a file, what was learned about it, and the limits on its size."""

from dataclasses import dataclass
from difflib import get_close_matches

MAX_COLUMNS = 100_000
MAX_LINE_BYTES = 1 << 24
MAX_UNPACKED_BYTES = 64 << 30
# Real tables compress by far less than this; a file that does is made to exhaust memory.
MAX_COMPRESSION, ALWAYS_UNPACKED = 500, 256 << 20
# The column that carries each row's line number. No header can spell it, since names are stripped.
LINE = " line"


@dataclass(frozen=True)
class ReadOptions:
    """Each field settles one thing that a file can leave ambiguous."""

    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    dates: str | None = None  # "day-first" or "month-first"
    sheet: str | None = None
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.dates not in (None, "day-first", "month-first"):
            raise ValueError(f"--dates must be day-first or month-first, not {self.dates!r}.")
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"--separator must be one plain character, not {self.separator!r}.")


def name_key(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def find_name(wanted: str, names: list[str]) -> str | None:
    """The exact name, or else the only one that differs just in letter case or spacing."""
    if wanted in names:
        return wanted
    alike = [name for name in names if name_key(name) == name_key(wanted)]
    return alike[0] if len(alike) == 1 else None


def require_name(wanted: str, names: list[str], role: str = "column") -> str:
    if (found := find_name(wanted, names)) is not None:
        return found
    close = get_close_matches(wanted, names, 1)
    listed = ", ".join(names[:20]) + (f", and {len(names) - 20} more" if len(names) > 20 else "")
    hint = f"Did you mean {close[0]!r}?" if close else f"The {role}s are: {listed}."
    raise ValueError(f"There is no {role} {wanted!r}. {hint}")


def require_unpackable(unpacked: int, packed: int) -> None:
    if unpacked > min(MAX_UNPACKED_BYTES, max(ALWAYS_UNPACKED, MAX_COMPRESSION * packed)):
        raise ValueError(
            f"The file unpacks to more than {MAX_COMPRESSION} times its size, "
            f"or to over {MAX_UNPACKED_BYTES >> 30} GiB."
        )
