"""Finding the data sets that a path lies in, for a command that is given no DATA."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ulda.data.dataset import Dataset, open_dataset
from ulda.data.layouts import LAYOUTS
from ulda.errors import UldaError
from ulda.io.files import is_file, is_folder

_MAX_DATASET_FILE_BYTES = 2**20


def _may_be_dataset_file(path: Path) -> bool:
    """A quick test, so that other programs' YAML files are not parsed."""
    with suppress(OSError):
        is_small = is_file(path) and path.stat().st_size <= _MAX_DATASET_FILE_BYTES
        return is_small and b"splits" in path.read_bytes()
    return False


def find_enclosing_datasets(path: Path, input_paths: Iterable[Path]) -> Iterator[Dataset]:
    """Yield each data set whose root is `path` or one of its ancestors.

    A layout that only a recursive search identifies is looked for in `input_paths` alone.
    """
    resolved = Path(os.path.realpath(path))
    input_directories = {Path(os.path.realpath(p)) for p in input_paths if is_folder(p)}
    ancestors = (resolved, *resolved.parents, *path.absolute().parents)
    for root in filter(is_folder, dict.fromkeys(ancestors)):
        candidates = [
            f"{name}:{root}"
            for name, (_, patterns) in LAYOUTS.items()
            for pattern in patterns
            if (root in input_directories or "**" not in pattern) and any(root.glob(pattern))
        ]
        layouts = [] if is_file(root / "dataset.yaml") else dict.fromkeys(candidates)
        for data in (*filter(_may_be_dataset_file, sorted(root.glob("*.y*ml"))), *layouts):
            with suppress(UldaError):  # it only resembles the layout
                yield open_dataset(str(data))
