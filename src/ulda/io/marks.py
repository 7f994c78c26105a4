"""A mark at the end of a file, which holds only as long as the file is as ulda wrote it.

It reads `ulda:ORIGIN:SHA256`, and lies where the format has room for a comment. The checksum covers
all that comes before it, and the origin: a few letters by which a command knows its own results.
"""

import hashlib
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ulda.io.files import reading

_MARK = re.compile(rb"ulda:([0-9a-z-]{0,48}):[0-9a-f]{64}")
_LONGEST_ENDING = 200
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


class _Room(NamedTuple):
    closing: bytes
    """What an unmarked file ends in, and the ending takes the place of."""
    ending: Callable[[bytes], bytes]


def _png_ending(mark: bytes) -> bytes:
    chunk = b"tEXtComment\0" + mark
    return (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) + _PNG_END


_MARKUP = _Room(b"", lambda mark: b"\n<!-- %s -->\n" % mark)
_ROOMS = {
    ".html": _MARKUP,
    ".jpg": _Room(b"\xff\xd9", lambda m: b"\xff\xfe" + (len(m) + 2).to_bytes(2) + m + b"\xff\xd9"),
    ".json": _Room(b"\n}\n", lambda mark: b',\n  "written_by": "%s"\n}\n' % mark),
    ".md": _MARKUP,
    ".mp4": _Room(b"", lambda mark: (len(mark) + 8).to_bytes(4) + b"free" + mark),
    # Field 6 of a ModelProto, its doc_string. Of two values for a field, protobuf takes the last.
    ".onnx": _Room(b"", lambda mark: bytes([6 << 3 | 2, len(mark)]) + mark),
    ".png": _Room(_PNG_END, _png_ending),
    ".yaml": _Room(b"", lambda mark: b"# %s\n" % mark),
    ".zip": _Room(b"\0\0", lambda mark: len(mark).to_bytes(2, "little") + mark),
}


def has_room(extension: str) -> bool:
    return extension in _ROOMS


def _mark(file: BinaryIO, length: int, origin: bytes) -> bytes:
    digest = hashlib.sha256(origin)
    file.seek(0)
    while length and (block := file.read(min(length, 2**20))):
        digest.update(block)
        length -= len(block)
    return b"ulda:%s:%s" % (origin, digest.hexdigest().encode())


def _tail(file: BinaryIO) -> bytes:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_ENDING))
    return file.read()


def add_mark(path: Path, extension: str, origin: str = "") -> None:
    closing, ending = _ROOMS[extension]
    with path.open("rb+") as file:
        assert _tail(file).endswith(closing)
        length = file.tell() - len(closing)
        mark = _mark(file, length, origin.encode())
        assert _MARK.fullmatch(mark)
        file.seek(length)
        file.write(ending(mark))


def marked_origin(path: Path) -> str | None:
    """The origin in a file's mark. None if it has no mark, or has changed since it got one."""
    with reading(path), path.open("rb") as file:
        tail, size = _tail(file), file.tell()
        for match in _MARK.finditer(tail):
            for ending in {room.ending(match[0]) for room in _ROOMS.values()}:
                if tail.endswith(ending) and _mark(file, size - len(ending), match[1]) == match[0]:
                    return match[1].decode()
    return None
