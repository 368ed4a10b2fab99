"""From a path or standard input to blocks of UTF-8 text that end at the end of a record."""

import bz2
import codecs
import gzip
import lzma
import math
import sys
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, cast

import charset_normalizer

from nearfit.reading.limits import MAX_LINE_BYTES, require_unpackable
from nearfit.tables.notes import Note, ReadError, Setting

STANDARD_STREAM = "-"
# Each wraps an open file, for reading with the mode "rb" or for writing with "wb".
COMPRESSIONS = cast(
    dict[str, Callable[[IO[bytes], str], IO[bytes]]], {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
)
_PACKED_ENDINGS = (*COMPRESSIONS, ".zip")
_FIRST_BLOCK = 1 << 18
_BLOCK = 1 << 24
# A file with a block that was packed more tightly than this is measured before the block is parsed.
_SUSPICIOUS_COMPRESSION = 100
# In order of preference: text that is valid UTF-8 is UTF-8.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def format_ending(path: str) -> str:
    """The ending that names a file's format, under any that name its compression."""
    endings = [ending for ending in Path(path.lower()).suffixes if ending not in _PACKED_ENDINGS]
    return endings[-1] if endings else ""


def _unpacked(path: str, file: IO[bytes], stack: ExitStack) -> IO[bytes]:
    ending = Path(path).suffix.lower()
    if ending in COMPRESSIONS:
        return stack.enter_context(COMPRESSIONS[ending](file, "rb"))
    if ending != ".zip":
        return file
    archive = stack.enter_context(zipfile.ZipFile(file))
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith(("__MACOSX", "."))]
    if len(names) != 1:
        raise ValueError(f"{path} holds {len(names)} files. Unpack it and name the one to read.")
    require_unpackable(archive.getinfo(names[0]).file_size, Path(path).stat().st_size)
    return stack.enter_context(archive.open(names[0]))


def _measure(path: str) -> None:
    """Unpack a file without keeping any of it, to refuse one that is too large before it fills the memory."""
    n_packed = Path(path).stat().st_size
    n_unpacked = 0
    with ExitStack() as stack:
        stream = _unpacked(path, stack.enter_context(Path(path).open("rb")), stack)
        while block := stream.read(1 << 20):
            n_unpacked += len(block)
            require_unpackable(n_unpacked, n_packed)


def _blocks_of(stream: IO[bytes]) -> Iterator[bytes]:
    """Blocks that end at the end of a line if one is near, and otherwise at the end of a UTF-8 character."""
    size = _FIRST_BLOCK
    while block := stream.read(size):
        rest = bytearray(block[-1:] + stream.readline(_FIRST_BLOCK))
        while rest[-1] >= 0x80 and len(rest) < 2 * _FIRST_BLOCK and (byte := stream.read(1)):
            rest += byte
        yield block + rest[1:]
        size = _BLOCK


def _checked_blocks(path: str, file: IO[bytes], stream: IO[bytes]) -> Iterator[bytes]:
    """The blocks of a compressed file, which is refused as early as can be if it unpacks to too much."""
    n_packed = Path(path).stat().st_size
    n_unpacked = 0
    can_measure = file.seekable()
    position = 0
    for block in _blocks_of(stream):
        n_unpacked += len(block)
        require_unpackable(n_unpacked, n_packed)
        if can_measure and len(block) > _SUSPICIOUS_COMPRESSION * (file.tell() - position):
            _measure(path)
            can_measure = False
        if can_measure:
            position = file.tell()
        yield block


def _raw_blocks(path: str) -> Iterator[bytes]:
    if path == STANDARD_STREAM:
        yield from _blocks_of(sys.stdin.buffer)
        return
    try:
        with ExitStack() as stack:
            file = stack.enter_context(Path(path).open("rb"))
            stream = _unpacked(path, file, stack)
            yield from _blocks_of(file) if stream is file else _checked_blocks(path, file, stream)
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged or is not compressed as its name says: {error}") from None


def _wrong_encoding(fact: str) -> ReadError:
    return ReadError.naming(fact, "Name its encoding with {}.", "encoding")


def _encoding_of(block: bytes) -> str:
    # A block ends after the byte 0x0A, which in UTF-16 is half a character.
    whole = block.removesuffix(b"\n") if len(block) % 2 else block
    # With no threshold, the library lists every encoding in which the bytes are valid, however odd the text.
    matches = charset_normalizer.from_bytes(
        whole, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    valid = [encoding for match in matches for encoding in match.could_be_from_charset]
    if not valid:
        raise _wrong_encoding("The file is not UTF-8, UTF-16 or Windows-1252 text.")
    return min(valid, key=_ENCODINGS.index)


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
            raise _wrong_encoding(f"The file is not {encoding} text ({error}).") from None


def _with_line_feeds(block: bytes) -> bytes:
    """With LF for each CRLF or CR. A final CR is kept, since it may be the first half of a CRLF."""
    if b"\r" not in block:
        return block
    last = b"\r" if block.endswith(b"\r") else b""
    return block.removesuffix(last).replace(b"\r\n", b"\n").replace(b"\r", b"\n") + last


def _end_outside_quotes(block: bytes, end: int) -> int:
    """The last line end, up to `end`, that is not inside a quoted cell."""
    is_inside = b'"' in block and block.count(b'"', 0, end) % 2 == 1
    earlier = end
    while is_inside and earlier and end - earlier < _FIRST_BLOCK:
        line_start = block.rfind(b"\n", 0, earlier - 1) + 1
        if block.count(b'"', line_start, earlier) % 2:
            is_inside = False
        earlier = line_start
    # A quote that opened so far back must be a stray one.
    return end if is_inside else earlier


def text_blocks(path: str, encoding: str | None, *, quoted: bool) -> Generator[bytes, None, None]:
    """Blocks of whole lines of UTF-8 with LF line ends. If `quoted`, none ends inside a quoted cell."""
    held = b""
    for place, fresh in enumerate(_utf8_blocks(path, encoding)):
        block = held + fresh if place else fresh.removeprefix(codecs.BOM_UTF8)
        if b"\0" in block[:4096]:
            remedy = "If it is UTF-16 with no byte-order mark, use {}."
            raise ReadError(Note("The file is not text.", remedy, (Setting("encoding", "utf-16-le"),)))
        block = _with_line_feeds(block)
        end = block.rfind(b"\n") + 1
        if quoted:
            end = _end_outside_quotes(block, end)
        held = block[end:]
        if len(held) > MAX_LINE_BYTES:
            raise ValueError(f"A line has more than {MAX_LINE_BYTES:,} bytes.")
        if end:
            yield block[:end]
    if held:
        yield held.removesuffix(b"\r").removesuffix(b"\n") + b"\n"


def text_lines(path: str, encoding: str | None) -> Iterator[str]:
    """Each line, without its end."""
    for block in text_blocks(path, encoding, quoted=False):
        yield from block.decode().split("\n")[:-1]
