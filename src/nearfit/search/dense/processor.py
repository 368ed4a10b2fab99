"""Which screen this processor runs best."""

import ctypes
import os
import sys
from functools import cache

from nearfit.runtime.llvm import has_feature

_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18
# Below this, padding rows to AMX's 64 columns costs more than AMX gains.
_NARROWEST_FOR_AMX = 48
# Above this, float32 no longer holds a row's sum of codes exactly.
_WIDEST_FOR_BYTES = 16384


def _amx_allowed() -> bool:
    """Linux hands out the tile registers only on request, and may refuse."""
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA)


@cache
def available_screens() -> tuple[str, ...]:
    """The Euclidean screens that work here, fastest first."""
    works = {
        "amx": has_feature("amx-int8") and _amx_allowed(),
        "vnni": has_feature("avx512vnni"),
        "avx2": has_feature("avx2"),
        "blas": True,
    }
    return tuple(name for name in works if works[name])


def forced_screen() -> str:
    name = os.environ.get("NEARFIT_SCREEN", "").lower()
    if name and name not in available_screens():
        raise ValueError(
            f"NEARFIT_SCREEN={name} does not run here. This processor has: {', '.join(available_screens())}."
        )
    return name


def choose_screen(width: int) -> str:
    if width > _WIDEST_FOR_BYTES:
        return "blas"
    return forced_screen() or next(s for s in available_screens() if s != "amx" or width >= _NARROWEST_FOR_AMX)
