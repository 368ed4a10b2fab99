"""Helpers that several test files share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from nearfit.cli.app import app

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("NEARFIT_DATA", ROOT.parent / "shared" / "data"))

# macOS has fork, but its system libraries may crash in the child.
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits or links")


def public_data(name):
    """The path of a public data set, which the project may not redistribute.

    Without it the test is skipped or, in CI, fails.
    """
    if not (DATA / name).exists():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{name} is not under NEARFIT_DATA")
    return DATA / name


def people(n=80, seed=0):
    """A small table of every kind of column, as a dict of lists."""
    rng = np.random.default_rng(seed)
    size, kind = rng.normal(10, 3, n).round(2), rng.choice(["red", "green", "blue"], n)
    days = np.datetime64("2020-01-01") + rng.integers(400, size=n)
    signal = size + 4 * (kind == "red") + rng.normal(0, 0.5, n)
    return {
        "id": list(range(1000, 1000 + n)),
        "size": size.tolist(),
        "count": rng.integers(1000, 9000, n).tolist(),
        "colour": kind.tolist(),
        "day": days.tolist(),
        "label": np.where(signal > 11, "yes", "no").tolist(),
        "price": signal.round(2).tolist(),
    }


def run(*arguments, stdin=None, fails=False):
    """The command line, in this process."""
    result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result


def python(code, *arguments, timeout=600, **environment):
    """A fresh interpreter's standard output."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"} | environment
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=timeout, env=environment)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
