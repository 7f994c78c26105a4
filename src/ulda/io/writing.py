"""Writing files whole or not at all. `ownership` says which files may be replaced."""

import hashlib
import io
import json
import os
import re
import secrets
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from PIL import Image

from ulda.errors import UldaError, printable

_PARTIAL = re.compile(r"\.(\w{16})\.\w{8}\.partial")


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UldaError(
            f"Cannot write {path}: {error.strerror or error}. Free some space or check the "
            "folder, then run again (with --resume, if the command has it)."
        ) from error


@contextmanager
def hold_lock(lock_path: Path, output_path: Path) -> Iterator[None]:
    """Hold the lock of `output_path`, then remove it with the empty directories created for it."""
    created_directories = [path for path in lock_path.parents if not os.path.lexists(path)]
    lock = FileLock(lock_path, timeout=0)
    try:
        with writing(output_path):
            lock_path.parent.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout as error:
                raise UldaError(
                    f"Another run is writing to {output_path}. Wait for it, or use another path."
                ) from error
        yield
    finally:
        with suppress(OSError):
            if lock.is_locked:
                remove(lock_path)
        lock.release()
        with suppress(OSError):
            for directory in created_directories:
                directory.rmdir()


def hash_name(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a name to write a file or folder under; it becomes `path` only once complete."""
    partial = path.with_name(f".{hash_name(path)}.{secrets.token_hex(4)}.partial{path.suffix[:20]}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            if partial.is_dir():
                remove(path)
            elif durable:
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            remove(partial)


def remove_partials(paths: Iterable[Path]) -> None:
    """Remove what a killed process had begun to write to these paths, and to no others."""
    keys = defaultdict(set)
    for path in paths:
        keys[path.parent].add(hash_name(path))
    for folder in filter(Path.is_dir, keys):
        with writing(folder):
            for path in folder.glob(".*.partial*"):
                if (match := _PARTIAL.match(path.name)) and match[1] in keys[folder]:
                    remove(path)


def encoded(content: str | bytes | memoryview) -> bytes | memoryview:
    return printable(content).encode() if isinstance(content, str) else content


def json_text(content: object) -> str:
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
    return printable(text, backslash="\\\\") + "\n"


def picture_bytes(picture: Image.Image, extension: str = ".png") -> bytes:
    kind = Image.registered_extensions()[extension.lower()]
    picture.save(buffer := io.BytesIO(), kind, quality=90, compress_level=3)
    return buffer.getvalue()


def write(path: Path, content: str | bytes | memoryview, durable: bool = True) -> None:
    with atomic(path, durable) as partial:
        partial.write_bytes(encoded(content))


def write_json(path: Path, content: object) -> None:
    write(path, json_text(content))


def save_picture(picture: Image.Image, path: Path) -> None:
    write(path, picture_bytes(picture, path.suffix), durable=False)
