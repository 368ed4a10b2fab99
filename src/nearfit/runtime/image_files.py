"""Which files count as images, judged by name alone."""

import os
from pathlib import Path

_DECODED = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")
# Pillow cannot decode these, but they are photos, so they are named as unreadable and not passed over.
HEIC_SUFFIXES = (".heic", ".heif")
IMAGE_SUFFIXES = (*_DECODED, *HEIC_SUFFIXES)
_HIDDEN_PREFIXES = (".", "__MACOSX")


def find_images(folder: Path) -> list[Path]:
    """The images under a folder, at any depth, leaving out hidden files and folders."""
    found = []
    for root, subfolders, files in os.walk(folder, followlinks=True):
        here = Path(root)
        # Following a link to this folder or one above it would never end.
        ancestors = {path.resolve() for path in (here, *here.parents)}
        subfolders[:] = [name for name in _visible(subfolders) if (here / name).resolve() not in ancestors]
        found += [here / name for name in _visible(files) if name.lower().endswith(IMAGE_SUFFIXES)]
    return sorted(found)


def _visible(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith(_HIDDEN_PREFIXES)]
