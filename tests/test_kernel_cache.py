"""A cached kernel is used only while all that it compiles in is unchanged."""

import os
import sys
from importlib import import_module

import numpy as np
import pytest

SOURCES = {
    "toy_constants": """
from typing import NamedTuple
import numpy as np

TIE = 1
DOTTED = 10
TABLE = np.array([100, 0])
UNUSED = 5

class Pair(NamedTuple):
    left: int
    right: int
""",
    "toy_steps": '''
from nearfit.runtime.jit import inlined
from nearfit.runtime.llvm import I64, intrinsic
import toy_constants

EMITTED = 1000

@intrinsic
def emitted(_, kind):
    return kind(kind), lambda context, builder, signature, arguments: I64(EMITTED)

@inlined
def step(x, extra=10000):
    """Some words."""
    return toy_constants.DOTTED + toy_constants.TABLE[x] + emitted(x) + extra
''',
    "toy_kernel": """
from nearfit.runtime.jit import kernel
from toy_constants import TIE
from toy_steps import step

def make(enclosed):
    @kernel
    def total(pair):
        return TIE + step(pair.left) + enclosed
    return total

total = make(100000)
""",
}


@pytest.fixture
def run_with(tmp_path, monkeypatch):
    """Imports the toy modules afresh after one edit. Returns the kernel's value, and whether it was cached."""
    monkeypatch.setenv("NEARFIT_CACHE", os.fspath(tmp_path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def run(old="", new=""):
        for name, source in SOURCES.items():
            (tmp_path / f"{name}.py").write_text(source.replace(old, new), "utf-8")
        try:
            total = import_module("toy_kernel").total
            return total(import_module("toy_constants").Pair(left=np.int64(0), right=np.int64(1))), bool(
                total.stats.cache_hits
            )
        finally:
            for name in SOURCES:
                sys.modules.pop(name, None)

    assert run() == (111111, False)
    return run


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("TIE = 1", "TIE = 2", 111112),
        ("DOTTED = 10", "DOTTED = 20", 111121),
        ("[100, 0]", "[200, 0]", 111211),
        ("EMITTED = 1000", "EMITTED = 2000", 112111),
        ("extra=10000", "extra=20000", 121111),
        ("make(100000)", "make(200000)", 211111),
        ("+ extra", "- extra", 91111),
        ("left: int\n    right: int", "right: int\n    left: int", 111111),
    ],
)
def test_an_edit_to_what_a_kernel_reaches_recompiles_it(run_with, old, new, expected):
    assert run_with(old, new) == (expected, False)


def test_other_edits_keep_the_cache(run_with):
    for old, new in [("Some words", "Other words"), ("UNUSED = 5", "UNUSED = 6"), ("@inlined", "# Why.\n@inlined")]:
        assert run_with(old, new) == (111111, True)
