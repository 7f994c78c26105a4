"""The compact record of a model's training frames.

A frame's fingerprint is a prefix of its file's SHA-256, so no image is decoded. A record is the
sorted fingerprints, concatenated: 8 characters for each frame.
"""

import base64
from collections.abc import Iterable
from pathlib import Path

from ulda.data.dataset import Split
from ulda.io.hashing import hash_files

_BYTE_COUNT = 6
"""With 100,000 training frames, 1 other frame in 3 billion matches by chance."""
_CHARACTER_COUNT = _BYTE_COUNT * 4 // 3


def compute_frame_fingerprints(split: Split) -> list[str]:
    return _compute_file_fingerprints(sample.image for sample in split.samples)


def _compute_file_fingerprints(paths: Iterable[Path]) -> list[str]:
    digests = hash_files(paths)
    return [base64.b64encode(bytes.fromhex(digest)[:_BYTE_COUNT]).decode() for digest in digests]


def parse_frame_record(record: str) -> set[str]:
    starts = range(0, len(record), _CHARACTER_COUNT)
    return {record[start : start + _CHARACTER_COUNT] for start in starts}


def record_training_frames(
    splits: Iterable[Split], inherited_records: Iterable[str] = (), image_files: Iterable[Path] = ()
) -> str:
    """Return `ModelConfig.training_frames` for `splits` and the records of the parent models."""
    fingerprints = set[str]().union(
        *map(compute_frame_fingerprints, splits),
        *map(parse_frame_record, inherited_records),
        _compute_file_fingerprints(image_files),
    )
    return "".join(sorted(fingerprints))
