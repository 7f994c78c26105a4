"""Whether a video file ends before its container says it does. FFmpeg takes that for its end."""

from pathlib import Path
from typing import BinaryIO

from ulda.io.files import reading

_EBML, _SYNC = b"\x1a\x45\xdf\xa3", b"\x47"


def is_cut(path: Path, demuxer: str) -> bool:
    """`demuxer` is the name that FFmpeg gives the file's format."""
    check = {"avi": _avi, "matroska": _matroska, "mov": _mp4, "mpegts": _transport_stream}.get(
        demuxer.partition(",")[0]
    )
    with reading(path), path.open("rb") as file:
        return check is not None and check(file, path.stat().st_size)


def _read(file: BinaryIO, start: int, length: int) -> bytes:
    file.seek(start)
    return file.read(length)


def _avi(file: BinaryIO, size: int) -> bool:
    end = 0
    while (header := _read(file, end, 8)).startswith(b"RIFF"):
        if (length := int.from_bytes(header[4:], "little")) == 0xFFFFFFFF:  # written to a pipe
            return False
        end += 8 + length + length % 2
    return end > size + 1


def _matroska(file: BinaryIO, size: int) -> bool:
    """The header and the segment each have an id of 4 bytes and a length of 1 to 8."""
    end = 0
    if _read(file, 0, 4) != _EBML:
        return False
    for _ in ("header", "segment"):
        field = _read(file, end + 4, 8)
        width = 9 - int.from_bytes(field[:1]).bit_length()
        unknown = 2 ** (7 * width) - 1  # as in a live recording
        if (length := int.from_bytes(field[:width]) & unknown) == unknown:
            return False
        end += 4 + width + length
    return end > size


def _mp4(file: BinaryIO, size: int) -> bool:
    end, kind = 0, b""
    while end < size:
        header = _read(file, end, 16)
        length, kind = int.from_bytes(header[:4]), header[4:8]
        if (length := int.from_bytes(header[8:]) if length == 1 else length) < 8:
            return False
        end += length
    return end > size and kind in (b"mdat", b"moof")  # phones append other things


def _transport_stream(file: BinaryIO, size: int) -> bool:
    """It states no length, but has packets of one size, each of which starts with the same byte."""
    for length, prefix in ((188, 0), (192, 4)):
        if _read(file, prefix, 3 * length)[::length] == 3 * _SYNC:
            return _read(file, size - size % length + prefix, 1) == _SYNC
    return False
