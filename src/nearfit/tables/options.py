"""What a user can say about cells that could be read in two ways."""

from dataclasses import dataclass

# As a mark for missing, this says that numbers such as -999 are real values.
NO_CODES = "none"


@dataclass(frozen=True, kw_only=True)
class TypingOptions:
    """Each field settles one doubt.

    Attributes
    ----------
    decimal : {".", ","} or None
    dates : {"day-first", "month-first"} or None
    missing : tuple of str
        Further marks for a gap.
    categorical : tuple of str
        The columns that are text, whatever they look like.
    """

    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()

    @property
    def marks(self) -> list[str]:
        """The cells that the user said are gaps."""
        return [mark for mark in self.missing if mark != NO_CODES]
