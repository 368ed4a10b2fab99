"""What a user can say about a file. The command line imports this before it needs NumPy."""

from dataclasses import dataclass

from nearfit.tables.notes import ReadError
from nearfit.tables.options import TypingOptions

# As a separator, this is any run of spaces and tabs.
ALIGNED = "spaces"
# As the line of the header, this says that there is none.
NO_HEADER = 0


@dataclass(frozen=True, kw_only=True)
class ReadOptions(TypingOptions):
    """Each field settles one thing that a file can leave in doubt. `read_table` describes them."""

    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: int | None = None
    keep_rows: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise _not_allowed("decimal", self.decimal, "'.' or ','")
        if self.dates not in (None, "day-first", "month-first"):
            raise _not_allowed("dates", self.dates, "day-first or month-first")
        if self.separator not in (None, ALIGNED) and not _is_plain_character(str(self.separator)):
            raise _not_allowed("separator", self.separator, f"one plain character, or {ALIGNED!r}")
        if self.header is not None and (type(self.header) is not int or self.header < 0):
            raise _not_allowed("header", self.header, f"the number of a line from 1 up, or {NO_HEADER} for none")


def _is_plain_character(text: str) -> bool:
    return len(text.encode()) == 1 and text not in '"\r\n'


def _not_allowed(name: str, value: object, allowed: str) -> ReadError:
    return ReadError.naming(f"{value!r} is not allowed.", f"Set {{}} to {allowed}.", name)
