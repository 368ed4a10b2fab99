"""What reading has to say, as data.

The same doubt is settled by `--dates day-first` on the command line and by `dates="day-first"` in `read_table`, and by
no argument at all in `fit`. So a note names the setting, and whoever shows it chooses the words.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias


@dataclass(frozen=True)
class Setting:
    """An option of reading, by its name in Python, and the value to give it if that is known."""

    name: str
    value: str | None = None


# Spells a setting as the caller would type it.
Wording: TypeAlias = Callable[[Setting], str]


@dataclass(frozen=True)
class Note:
    """A fact about the data, and what the user can do about it.

    Attributes
    ----------
    fact : str
    remedy : str
        A sentence with `{}` in the place of each setting.
    settings : tuple of Setting
    plain_remedy : str
        Said in place of `remedy` to a caller who has no settings.
    loses_rows : bool
        Whether the fact is that rows were left out.
    """

    fact: str
    remedy: str = ""
    settings: tuple[Setting, ...] = ()
    plain_remedy: str = ""
    loses_rows: bool = False

    def worded(self, wording: Wording | None = None) -> str:
        """The fact and its remedy, for a caller who spells settings in this way or has none."""
        if wording is None:
            return f"{self.fact} {self.plain_remedy}".rstrip()
        remedy = self.remedy.format(*map(wording, self.settings))
        return f"{self.fact} {remedy}".rstrip()


def left_out(fact: str) -> Note:
    """A note of rows that were not taken for data."""
    return Note(fact, "{} keeps every row.", (Setting("keep_rows"),), loses_rows=True)


class ReadError(ValueError):
    """Data that cannot be read as it is, but could be with a setting."""

    def __init__(self, note: Note) -> None:
        super().__init__(note)
        self.note = note

    def __str__(self) -> str:
        return self.note.worded()

    @classmethod
    def naming(cls, fact: str, remedy: str, *settings: str) -> Self:
        """An error whose remedy names settings, but no values for them."""
        return cls(Note(fact, remedy, tuple(map(Setting, settings))))
