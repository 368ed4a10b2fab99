"""Arrays as members of the zip archive: written uncompressed, and read into memory or mapped."""

import struct
import zipfile
from typing import IO

import numpy as np

from nearfit.runtime.arrays import CACHE_LINE, Array
from nearfit.runtime.stored import require

# A member's local header: the fixed part ends with the lengths of its name and of its extra field.
_LOCAL_HEADER = struct.Struct("<26xHH")
_EXTRA_HEADER = struct.Struct("<HH")
_ZIP64_EXTRA_BYTES = 20
# The number that other tools also give an extra field of padding.
_PADDING_ID = 0xD935
# Smaller matrices are read, even when mapping is asked for.
_LEAST_MAPPED_BYTES = 4 << 20
_BYTES_CHECKED_AT_ONCE = 1 << 22


def write_array(archive: zipfile.ZipFile, name: str, array: Array) -> None:
    """Add an array whose numbers start on a cache line of the file, so that they can be mapped."""
    info = zipfile.ZipInfo(name)
    unpadded = archive.start_dir + _LOCAL_HEADER.size + len(name) + _EXTRA_HEADER.size + _ZIP64_EXTRA_BYTES
    n_padding = -unpadded % CACHE_LINE
    info.extra = _EXTRA_HEADER.pack(_PADDING_ID, n_padding) + bytes(n_padding)
    with archive.open(info, "w", force_zip64=True) as member:
        np.lib.format.write_array(member, array, allow_pickle=False)


def _mapped(file: IO[bytes], info: zipfile.ZipInfo, member: IO[bytes]) -> Array | None:
    """A member's matrix where it lies in the file, or None if it is not one that can be used there."""
    if info.compress_type != zipfile.ZIP_STORED or np.lib.format.read_magic(member) != (1, 0):
        return None
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(member)
    if len(shape) != 2 or dtype.kind not in "biuf" or not dtype.isnative:
        return None
    header_bytes = member.tell()
    require(
        header_bytes + shape[0] * shape[1] * dtype.itemsize == info.file_size, f"{info.filename} has the wrong size"
    )
    # Reading to the end is what checks the CRC.
    while member.read(_BYTES_CHECKED_AT_ONCE):
        pass
    file.seek(info.header_offset)
    start = info.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
    if (start + header_bytes) % dtype.itemsize:
        return None
    matrix: Array = np.memmap(file, dtype, "r", start + header_bytes, shape, "F" if is_fortran else "C")
    return matrix


def read_array(archive: zipfile.ZipFile, checksums: dict[str, int], file: IO[bytes] | None, name: str) -> Array:
    """A checked array. Given the archive's `file`, a large matrix is mapped."""
    info = archive.getinfo(name)
    require(info.CRC == checksums[name], f"{name} has been changed")
    if file is not None and info.file_size > _LEAST_MAPPED_BYTES:
        with archive.open(name) as member:
            mapped = _mapped(file, info, member)
        if mapped is not None:
            return mapped
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        require(not member.read(1), f"{name} is longer than its header says")
    return array.astype(array.dtype.newbyteorder("="), copy=False)
