"""Image files to features. Only a batch of decoded images is ever in memory."""

import hashlib
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from nearfit.encoding.cache import FeatureCache
from nearfit.encoding.media import MediaEncoder, items_of
from nearfit.encoding.pretrained import unit_rows
from nearfit.runtime import progress
from nearfit.runtime.arrays import Array, spans
from nearfit.runtime.image_files import HEIC_SUFFIXES
from nearfit.runtime.threads import thread_map

MAX_PIXELS = 170_000_000
# Named, so that a file cannot reach a decoder that starts another program, as PostScript's does.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_MOST_ELONGATED = 16
_SIDE, _BATCH = 128, 16


def open_image(path: Any, side: int) -> Image.Image:
    """An upright RGB image, shrunk cheaply as long as it stays larger than `side`."""
    Image.init()
    with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as file:
        if file.width * file.height > MAX_PIXELS:
            raise ValueError(f"it has {file.width:,} by {file.height:,} pixels; the limit is {MAX_PIXELS:,} in all")
        file.draft(None, (2 * side, 2 * side))
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # Converting these would clip them to white.
        values = np.nan_to_num(np.asarray(image, np.float32))
        top = 65535 if image.mode.startswith("I;16") else max(values.max(), 1e-30)
        image = Image.fromarray((values / top * 255).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB").reduce(max(1, min(image.size) // (2 * side)))
    longest = _MOST_ELONGATED * min(image.size)
    return image.resize((min(image.width, longest), min(image.height, longest)))


def _handmade_features(image: Image.Image) -> Array:
    from skimage.feature import hog

    small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    grey = np.asarray(small.convert("L"), np.float32) / 255
    shapes = [
        hog(grey, pixels_per_cell=(cell, cell), cells_per_block=(2, 2), block_norm="L1-sqrt") for cell in (16, 32)
    ]
    colours = np.bincount((np.asarray(small) // 64 @ [16, 4, 1]).ravel(), minlength=64)
    layout = np.asarray(small.resize((4, 4), Image.Resampling.BOX), np.float32).ravel() / 255
    parts = [*(unit_rows(shape) for shape in shapes), 0.4 * unit_rows(np.sqrt(colours)), 0.1 * (layout - 0.5)]
    return np.concatenate(parts).astype(np.float32)


def _attempt(step: Callable[[Any], Any], path: Any) -> Any:
    """The step's result, or as a string the reason why the file cannot be read."""
    try:
        return step(path)
    except Exception as error:  # Decoders raise many kinds on damaged files.
        if isinstance(error, UnidentifiedImageError):
            return "convert HEIC to JPEG first" if str(path).lower().endswith(HEIC_SUFFIXES) else "it is not an image"
        return getattr(error, "strerror", None) or str(error)


def _digest(path: Any) -> bytes:
    if not (path and Path(path).is_file()):
        raise ValueError("there is no such file")
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


class ImageEncoder(MediaEncoder):
    """Paths of image files to feature vectors.

    By default, HOG and colour features. `encoder` may instead be "pretrained" for DINOv2-small, a hub name or
    a local folder; those need the `embed` extra.
    """

    kind, built_in = "image", "HOG and colour features"

    def extract(self, X: Any) -> Array:
        paths = items_of(X)
        features, failures = self.extract_readable(paths)
        for row, reason in failures.items():
            raise ValueError(f"Cannot read the image {str(paths[row])!r} in row {row}: {reason}.")
        return features

    def extract_readable(self, paths: list[Any]) -> tuple[Array, dict[int, str]]:
        """Features, which are 0 for the images that cannot be read, and the reason for each of those."""
        network = None if self.encoder is None else self._network()

        def decode(path: Any) -> Any:
            if network is None:
                return _handmade_features(open_image(path, _SIDE))
            return network.prepare(images=open_image(path, 256), return_tensors="np")["pixel_values"][0]

        name = self.built_in + " 1" if network is None else f"{self.encoder_} {self.revision_}"
        with FeatureCache(name) as cache, warnings.catch_warnings(action="ignore"):
            found: list[Any] = thread_map(partial(_attempt, _digest), paths)
            keys = {row: cache.key(digest) for row, digest in enumerate(found) if isinstance(digest, bytes)}
            for row, key in keys.items():
                found[row] = cache.get(key)
            unknown = [row for row in keys if found[row] is None]
            with progress.task("Encoding images", len(unknown)) as advance:
                for some in spans(len(unknown), _BATCH):
                    for row, decoded in zip(
                        unknown[some], thread_map(lambda row: _attempt(decode, paths[row]), unknown[some]), strict=True
                    ):
                        found[row] = decoded
                    if rows := [row for row in unknown[some] if not isinstance(found[row], str)]:
                        batch = np.array([found[row] for row in rows])
                        batch = batch if network is None else network.embed_pixels(batch)
                        cache.put([keys[row] for row in rows], batch)
                        for row, own in zip(rows, batch, strict=True):
                            found[row] = own
                    advance(some.stop - some.start)
        failures = {row: reason for row, reason in enumerate(found) if isinstance(reason, str)}
        blank = np.zeros(next((len(own) for own in found if not isinstance(own, str)), 1), np.float32)
        return np.array([blank if row in failures else own for row, own in enumerate(found)]), failures
