"""Which instruction set this processor screens Euclidean distances with."""

import os
from functools import cache

from nearfit.search.dense.instruction_sets.amx import AMX
from nearfit.search.dense.instruction_sets.avx2 import AVX2
from nearfit.search.dense.instruction_sets.blas import BLAS
from nearfit.search.dense.instruction_sets.sdot import SDOT
from nearfit.search.dense.instruction_sets.vnni import VNNI
from nearfit.search.dense.tiles import InstructionSet

# Fastest first.
INSTRUCTION_SETS = (AMX, VNNI, AVX2, SDOT, BLAS)

# Above this, float32 does not hold a row's sum of codes exactly.
_WIDEST_FOR_CODES = 16384


@cache
def _available() -> dict[str, InstructionSet]:
    return {candidate.name: candidate for candidate in INSTRUCTION_SETS if candidate.is_available()}


def available_screens() -> tuple[str, ...]:
    """The names of the instruction sets that work here, fastest first."""
    return tuple(_available())


def forced_instruction_set() -> InstructionSet | None:
    """The one that NEARFIT_SCREEN names, if it is set."""
    name = os.environ.get("NEARFIT_SCREEN", "").lower()
    if name and name not in _available():
        raise ValueError(f"NEARFIT_SCREEN={name} does not run here. This processor has: {', '.join(_available())}.")
    return _available().get(name)


def choose_instruction_set(width: int) -> InstructionSet:
    """The fastest for rows of this width, unless one is forced."""
    if width > _WIDEST_FOR_CODES:
        return BLAS
    fastest = next(candidate for candidate in _available().values() if width >= candidate.narrowest)
    return forced_instruction_set() or fastest
