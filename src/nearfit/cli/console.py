"""Messages on standard error, and the end of the process."""

import io
import os
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from nearfit.cli.bars import Bars
from nearfit.runtime import progress
from nearfit.runtime.text import printable
from nearfit.tables.notes import Note, ReadError, Setting

# Exit statuses, as a shell gives them for SIGINT and SIGPIPE.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def _as_flag(setting: Setting) -> str:
    flag = "--" + setting.name.replace("_", "-")
    return flag if setting.value is None else f"{flag} {shlex.quote(setting.value)}"


def worded(message: str | Note) -> str:
    """A message as the command line says it, with a flag for each setting."""
    return message if isinstance(message, str) else message.worded(_as_flag)


def say(*messages: str | Note) -> None:
    """Print messages on standard error."""
    for message in messages:
        print(printable(worded(message)), file=sys.stderr)


def _escape_what_cannot_be_encoded() -> None:
    """Redirected output may be ASCII or Windows-1252, which lack many letters. Standard error escapes them already."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _describe(error: Exception) -> str:
    if isinstance(error, ReadError):
        return worded(error.note)
    if isinstance(error, MemoryError):
        return f"Not enough memory. {error}"
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def _drop_unwritable_output() -> None:
    """If standard output is full, drop the rest of it, or Python would fail on that again at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def reporting() -> Iterator[None]:
    """Run a command. A user's mistake becomes one message and exit status 1."""
    from nearfit.runtime.files import OUT_OF_SPACE, remove_unfinished  # not needed for --help

    _escape_what_cannot_be_encoded()
    bars = Bars()
    try:
        with progress.listening(bars), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Note: {message}")
            yield
            sys.stdout.flush()
    except (KeyboardInterrupt, BrokenPipeError) as stop:
        bars.close()
        remove_unfinished()
        # Other threads may be in the middle of a fold, and a normal exit would wait for them.
        os._exit(_INTERRUPTED if isinstance(stop, KeyboardInterrupt) else _BROKEN_PIPE)
    except (ValueError, ImportError, OSError, MemoryError) as error:
        bars.close()
        _drop_unwritable_output()
        # Every other output gives its own name.
        if isinstance(error, OSError) and error.errno in OUT_OF_SPACE and not error.filename:
            error.filename = "standard output"
        say(f"Error: {_describe(error)}")
        raise SystemExit(1) from None
