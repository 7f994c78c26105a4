"""Reading small text files, and listing folders."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml

from ulda.errors import UldaError

PathLike = str | os.PathLike[str]

MAX_NESTING = 64
MAX_ALIASED_VALUES = 10_000
MAX_ALIASED_CHARACTERS = 1_000_000

# Unlike Path's methods, these answer False for a name that is too long or otherwise impossible.
is_file, is_folder = os.path.isfile, os.path.isdir

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def as_path(path: PathLike) -> Path:
    """With ~ expanded. A name such as ~old, which is no user's, stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def several(given: PathLike | Iterable[PathLike]) -> list[PathLike]:
    """One path or many, as a list without repeats."""
    return [given] if isinstance(given, str | os.PathLike) else list(dict.fromkeys(given))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UldaError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (UnicodeError, yaml.reader.ReaderError) as error:
        raise UldaError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from error
    except json.JSONDecodeError as error:
        raise UldaError(
            f"{path} is malformed JSON at line {error.lineno}, column {error.colno} "
            f"({error.msg}). Correct it, or export it again."
        ) from error
    except yaml.YAMLError as error:
        raise UldaError(
            f"{path} is malformed. Correct it: {' '.join(str(error).split())}"
        ) from error


def _too_deep(path: object) -> UldaError:
    return UldaError(f"{path} is nested deeper than the limit of {MAX_NESTING} levels. Flatten it.")


class _TextLoader(yaml.BaseLoader):
    """Leaves every scalar as text, so that a class named `no` or a rate of `1e-3` survives."""

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._depth = 0
        # Each counts "values" and "characters", with aliases expanded.
        self._total, self._aliased = Counter[str](), Counter[str]()
        self._sizes: dict[yaml.Node | None, Counter[str]] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        """Count what the aliases stand for, as a few lines of them can be billions of values."""
        is_alias, before = self.check_event(yaml.AliasEvent), self._total.copy()
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise _too_deep(self.name)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias:
            size = self._sizes.get(node) or Counter(values=1)
            self._total += size
            self._aliased += size
            self._check_alias_limits()
        else:
            text = node.value if isinstance(node, yaml.ScalarNode) else ""
            self._total.update(values=1, characters=len(text))
            self._sizes[node] = self._total - before
        return node

    def _check_alias_limits(self) -> None:
        for unit, limit in (("values", MAX_ALIASED_VALUES), ("characters", MAX_ALIASED_CHARACTERS)):
            if self._aliased[unit] > limit:
                raise UldaError(
                    f"The aliases in {self.name} stand for more than the limit of {limit:,} "
                    f"{unit}. Use fewer."
                )

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        keys = [key.value for key, _ in node.value]
        if len(mapping) < len(keys):
            key = next(key for key, _ in reversed(node.value) if keys.count(key.value) > 1)
            raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key '{key.value}'")
        return mapping


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with reading(path), path.open("rb") as file:
            content = yaml.load(file, _TextLoader) or {}
    except (ValueError, OverflowError) as error:
        raise UldaError(
            f"{path} has a \\U escape that is no character. Write paths with /."
        ) from error
    if not isinstance(content, dict):
        raise UldaError(f"{path} must hold YAML lines of the form 'key: value'.")
    return content


def _nesting(text: bytes) -> int:
    """The depth of JSON text, from the brackets outside its strings."""
    marks = re.sub(rb"\\.", b"", text).translate(None, _NOT_STRUCTURE)
    brackets = b"".join(marks.split(b'"')[::2])
    return max(accumulate(1 if mark in b"[{" else -1 for mark in brackets), default=0)


def read_json(path: Path) -> Any:
    try:
        with reading(path):
            if _nesting(text := path.read_bytes()) > MAX_NESTING:
                raise _too_deep(path)
            return json.loads(text)
    except ValueError as error:
        raise UldaError(f"{path} has a number with thousands of digits. Correct it.") from error


def read_lines(path: Path) -> list[str]:
    """The lines that are neither empty nor comments, stripped."""
    with reading(path):
        lines = map(str.strip, path.read_text(encoding="utf-8-sig").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def sha256(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def find_files(
    folder: Path, extensions: Collection[str] | None = None, skip: Collection[Path] = ()
) -> list[Path]:
    """Files below a folder, sorted, without hidden files and the folders in `skip`."""
    found, seen = [], {path.resolve() for path in skip} - {folder.resolve()}

    def fail(error: OSError) -> None:
        raise UldaError(f"Cannot list {error.filename}: {error.strerror}. Check the path.")

    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        here = Path(parent).resolve()
        folders[:] = [
            name
            for name in folders
            if not is_clutter(name)
            and (target := (here / name).resolve()) not in seen
            and not here.is_relative_to(target)  # a link back up the tree
        ]
        paths = (Path(parent, name) for name in names if not is_clutter(name))
        found += [path for path in paths if extensions is None or path.suffix.lower() in extensions]
    return sorted(found, key=lambda path: path.parts)
