"""From a path or standard input to blocks of UTF-8 text that end at the end of a record."""

import bz2
import codecs
import gzip
import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from nearfit.inputs.tables.options import MAX_LINE_BYTES, require_unpackable

UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
WORKBOOK_ENDINGS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_FIRST_BLOCK, _BLOCK = 1 << 18, 1 << 24


def format_ending(path: str) -> str:
    """The ending that names a file's format, under any that name its compression."""
    return next((s for s in reversed(Path(path.lower()).suffixes) if s not in (*UNPACKERS, ".zip")), "")


def _open(path: str, stack: ExitStack) -> IO[bytes]:
    if path == "-":
        return sys.stdin.buffer
    suffix = Path(path).suffix.lower()
    if suffix != ".zip":
        return stack.enter_context(UNPACKERS.get(suffix, open)(path, "rb"))  # type: ignore[no-any-return]
    archive = stack.enter_context(zipfile.ZipFile(path))
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith(("__MACOSX", "."))]
    if len(names) != 1:
        raise ValueError(f"{path} holds {len(names)} files. Unpack it and name the one to read.")
    return stack.enter_context(archive.open(names[0]))


def _raw_blocks(path: str) -> Iterator[bytes]:
    packed, unpacked, size = Path(path).suffix.lower() in (*UNPACKERS, ".zip"), 0, _FIRST_BLOCK
    try:
        with ExitStack() as stack:
            stream = _open(path, stack)
            while block := stream.read(size):
                block, size = block + stream.readline(_FIRST_BLOCK), _BLOCK
                unpacked += len(block)
                if packed:
                    require_unpackable(unpacked, Path(path).stat().st_size)
                yield block
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged or is not compressed as its name says: {error}") from None


def _encoding_of(block: bytes) -> str:
    # A block ends after the byte 0x0A, which in UTF-16 is half a character.
    whole = block.removesuffix(b"\n") if len(block) % 2 else block
    found = charset_normalizer.from_bytes(whole, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if found is None:
        raise ValueError("The file is not UTF-8, UTF-16 or Windows-1252 text. Name its encoding with --encoding.")
    return found.encoding


def _utf8_blocks(path: str, encoding: str | None) -> Iterator[bytes]:
    """ASCII passes straight through, so the encoding is settled by the first block that needs one."""
    decoder = None
    for block in _raw_blocks(path):
        try:
            if not decoder and (encoding or not block.isascii()):
                encoding = encoding or _encoding_of(block)
                decoder = codecs.getincrementaldecoder(encoding)()
            yield decoder.decode(block).encode() if decoder else block
        except (UnicodeError, LookupError) as error:
            raise ValueError(f"The file is not {encoding} text ({error}). Name its encoding with --encoding.") from None


def text_blocks(path: str, encoding: str | None, *, quoted: bool) -> Iterator[bytes]:
    """Blocks of whole lines with LF line ends. If `quoted`, none ends inside a quoted cell."""
    held, first = b"", True
    for block in _utf8_blocks(path, encoding):
        block, first = (block.removeprefix(codecs.BOM_UTF8) if first else held + block), False
        if b"\0" in block[:4096]:
            raise ValueError("The file is not text. If it is UTF-16 with no byte-order mark, use --encoding utf-16-le.")
        if b"\r" in block:
            # A final CR may be the first half of a CRLF.
            last = b"\r" * block.endswith(b"\r")
            block = block.removesuffix(last).replace(b"\r\n", b"\n").replace(b"\r", b"\n") + last
        end = block.rfind(b"\n") + 1
        if quoted and b'"' in block and block.count(b'"', 0, end) % 2:
            # Go back to before the unclosed quote's record, unless it is so far back that it must be a stray one.
            earlier, odd = end, True
            while odd and earlier and end - earlier < _FIRST_BLOCK:
                start = block.rfind(b"\n", 0, earlier - 1) + 1
                earlier, odd = start, odd ^ bool(block.count(b'"', start, earlier) % 2)
            end = end if odd else earlier
        held = block[end:]
        if len(held) > MAX_LINE_BYTES:
            raise ValueError(f"A line has more than {MAX_LINE_BYTES:,} bytes.")
        if end:
            yield block[:end]
    if held:
        yield held.removesuffix(b"\r") + b"\n" * (not held.endswith(b"\n"))
