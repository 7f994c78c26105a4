"""Content digests of files and of JSON-like values."""

import hashlib
import json
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import batched, chain
from pathlib import Path

from ulda.io.files import reading, sha256

_TIMESTAMP_RESOLUTION_NS = 2 * 10**9
_FILES_PER_TASK = 16


@lru_cache(maxsize=2**19)
def _hash_file_version(path: str, version: tuple[int, ...]) -> str:
    return sha256(Path(path))


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the whole file. A process reads an unchanged file only once."""
    with reading(path):
        status = path.stat()
    if time.time_ns() - status.st_ctime_ns < _TIMESTAMP_RESOLUTION_NS:
        return sha256(path)  # another write could still leave the timestamps unchanged
    version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _hash_file_version(str(path), version)


def hash_files(paths: Iterable[Path]) -> list[str]:
    batches = batched(paths, _FILES_PER_TASK)
    with ThreadPoolExecutor() as pool:
        return list(chain.from_iterable(pool.map(lambda batch: [*map(hash_file, batch)], batches)))


def hash_value(value: object) -> str:
    """Return the SHA-256 of a JSON-serializable value, independent of the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
