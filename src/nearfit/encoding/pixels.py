"""An image file to upright 8-bit RGB pixels."""

import re
import sys
from os import PathLike
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageFile, ImageOps

from nearfit.runtime.arrays import Array, Floats

FilePath: TypeAlias = str | PathLike[str]

MAX_PIXELS = 170_000_000
# Named, so that a file cannot reach a decoder that starts another program, as PostScript's does.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_MAX_ASPECT_RATIO = 16
_WHITE_8_BIT = 255
_WHITE_16_BIT = 65535
_WHITE_14_BIT_AS_BYTE = 64


def open_image(path: FilePath, side: int, bit_depth: str = "used") -> Image.Image:
    """An upright RGB image on white, shrunk cheaply as long as it keeps twice `side` pixels each way.

    `bit_depth` is as in `ImageRecipe`.
    """
    with _open(path) as file:
        file.draft(None, (2 * side, 2 * side))
        has_16_bit_colour = any(_keeping_one_byte(tile, high=True) for tile in file.tile)
        image = ImageOps.exif_transpose(file)

    # Pillow's own conversion of deep greys would clip them to white.
    if image.mode.startswith(("I", "F")):
        image = _deep_grey_to_8_bits(image, bit_depth)
    elif has_16_bit_colour and bit_depth == "used":
        image = _deep_colour_to_8_bits(image, path)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))

    reduction = max(1, min(image.size) // (2 * side))
    image = image.convert("RGB").reduce(reduction)
    # A network enlarges an image by its shorter side, which would make a thin strip enormous.
    longest = _MAX_ASPECT_RATIO * min(image.size)
    return image.resize((min(image.width, longest), min(image.height, longest)))


def _open(path: FilePath) -> ImageFile.ImageFile:
    Image.init()
    file = Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])
    if file.width * file.height > MAX_PIXELS:
        file.close()
        raise ValueError(f"it has {file.width:,} by {file.height:,} pixels; the limit is {MAX_PIXELS:,} in all")
    return file


def _deep_grey_to_8_bits(image: Image.Image, bit_depth: str) -> Image.Image:
    values = np.asarray(image, np.float32)  # (height, width)
    if bit_depth == "used":
        return Image.fromarray(_scaled_by_used_depth(values))
    values = np.nan_to_num(values)
    white = _WHITE_16_BIT if image.mode.startswith("I;16") else values.max()
    return Image.fromarray(_scaled(values, white))


def _scaled_by_used_depth(values: Floats) -> Array:
    """Bytes of the same shape, which depend on the values alone and not on the format that held them.

    Cameras and scanners put 10, 12 or 14 bits into files of 16, so white is the top of the smallest even depth that
    holds the values. Unlike stretching to the brightest pixel, that keeps a dim image dimmer than a bright one.
    """
    values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
    values = values - min(values.min(), 0)  # Signed values, as in CT scans, start from the lowest.
    brightest = float(values.max())
    if not np.array_equal(values, values.round()):
        return _scaled(values, brightest)  # Fractions have no depth.
    n_bits = int(brightest).bit_length()
    even_depth = n_bits + n_bits % 2
    return _scaled(values, 2.0**even_depth - 1)


def _scaled(values: Floats, white: float) -> Array:
    shares = values / max(white, 1e-30)
    levels: Array = (shares * _WHITE_8_BIT).round().clip(0, _WHITE_8_BIT).astype(np.uint8)
    return levels


def _deep_colour_to_8_bits(image: Image.Image, path: FilePath) -> Image.Image:
    """Rescale an image of 16-bit colour whose values fill fewer bits, from the bytes that Pillow dropped."""
    pixels = np.array(image)  # (height, width, 3), or 4 with alpha
    if pixels[..., :3].max() > _WHITE_14_BIT_AS_BYTE:
        return image
    values = 256 * _colour_bytes(path, high=True).astype(np.float32) + _colour_bytes(path, high=False)
    pixels[..., :3] = _scaled_by_used_depth(values)
    return Image.fromarray(pixels)


def _colour_bytes(path: FilePath, *, high: bool) -> Array:
    """The high or the low byte of each value in an image of 16-bit colour, of shape (height, width, 3)."""
    with _open(path) as file:
        file.tile = [_keeping_one_byte(tile, high=high) or tile for tile in file.tile]
        return np.asarray(ImageOps.exif_transpose(file))[..., :3]


def _keeping_one_byte(tile: ImageFile._Tile, *, high: bool) -> ImageFile._Tile | None:
    """A tile of 16-bit colour, set to decode one byte of each value. None for any other tile.

    Pillow holds colour in 8 bits and keeps the high byte. Told the opposite byte order, it keeps the low one.
    """
    if tile.codec_name == "ppm" and tile.args == ("RGB", _WHITE_16_BIT):
        tile = tile._replace(codec_name="raw", args="RGB;16B")
    raw_mode, *other_args = tile.args if isinstance(tile.args, tuple) else (tile.args,)
    deep_colour = re.fullmatch(r"(?P<bands>RGB[AX]?);16(?P<order>[BLN])", str(raw_mode))
    if deep_colour is None:
        return None
    if high:
        return tile
    order = sys.byteorder[0].upper() if deep_colour["order"] == "N" else deep_colour["order"]
    opposite_order = "L" if order == "B" else "B"
    return tile._replace(args=(f"{deep_colour['bands']};16{opposite_order}", *other_args))
