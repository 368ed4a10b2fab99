"""Helpers that several test files share."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("NEARFIT_DATA", ROOT.parent / "shared" / "data"))


def public_data(name):
    """The path of a public data set, which the project may not redistribute. Skips the test without it."""
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not under NEARFIT_DATA")
    return DATA / name
