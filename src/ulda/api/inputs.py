"""The kinds of input that a command declares.

One declaration serves two purposes: `paths` protects the input's files from the command's outputs,
and `fingerprint` includes its digest. An input whose value is None has no files and no digest.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ulda.data.dataset import SOURCE_SPLIT, Dataset
from ulda.data.discovery import find_enclosing_datasets
from ulda.inference.model import Model, ModelLike
from ulda.io.files import PathLike, as_path, find_files, is_clutter, is_file, is_folder
from ulda.io.hashing import hash_file, hash_files, hash_value
from ulda.io.images import IMAGE_EXTENSIONS
from ulda.models.config import GRAPH_FILE, ModelConfig

if TYPE_CHECKING:
    from ulda.methods.base import Method

_LABEL_EXTENSIONS = {"labelme": {".json"}, "sand-fire": {".json"}, "yolo": {".txt"}}
_HISTORY_FIELDS = {"run", "source", "versions"}
"""Fields of a stored config that do not affect what is computed from it."""


class ScannedDirectory(NamedTuple):
    """A directory in which every file with one of `extensions`, at any depth, is input."""

    path: Path
    extensions: Collection[str]


class Input:
    def list_files(self) -> Iterable[Path]:
        """Return the files that the command may read. They need not exist."""
        return ()

    def list_scanned_directories(self) -> Iterable[ScannedDirectory]:
        return ()

    def compute_digest(self) -> str | None:
        """Return a digest of the content, which does not change when the input is moved."""
        return None


Inputs = Mapping[str, Input]
"""By the name that error messages and the fingerprint's `NAME_digest` key use."""


@dataclass(frozen=True)
class FileInput(Input):
    """Files, in order. A directory stands for the files directly inside it.

    A value that is no local path, such as a Hub id or a built-in name, counts as its text.
    """

    values: PathLike | Sequence[PathLike] | None
    affects_result: bool = True
    """False where the fingerprint has the file's effect already, as for a file of settings."""

    def _list_values(self) -> Sequence[PathLike]:
        if isinstance(self.values, list | tuple):
            return self.values
        return [] if self.values is None else [str(self.values)]

    def list_files(self) -> Iterator[Path]:
        for path in map(as_path, self._list_values()):
            candidates = sorted(path.iterdir()) if is_folder(path) else [path]
            yield from (
                f for f in candidates if is_file(f) and (f == path or not is_clutter(f.name))
            )

    def compute_digest(self) -> str | None:
        if not (self.affects_result and (values := self._list_values())):
            return None
        names = [str(v) for v in values if not (is_file(as_path(v)) or is_folder(as_path(v)))]
        return hash_value([names, hash_files(self.list_files())])


@dataclass(frozen=True)
class DataInput(Input):
    """A data set, of which the command reads `split_names`. Every split is protected."""

    dataset: Dataset | None
    split_names: Collection[str] = (SOURCE_SPLIT,)

    def list_files(self) -> Iterator[Path]:
        if not (dataset := self.dataset):
            return
        yield Path(dataset.origin)
        for name, parts in dataset.description.splits.items():
            for part in parts:
                yield from (dataset.root / as_path(path) for path in (part.list_file, part.masks))
            # Listed one by one, since a sample may be a link to a file in another directory.
            for sample in dataset.scan(name)[0].samples if name in self.split_names else ():
                yield from filter(None, (sample.image, sample.mask))

    def list_scanned_directories(self) -> Iterator[ScannedDirectory]:
        if not (dataset := self.dataset):
            return
        for part in (part for parts in dataset.description.splits.values() for part in parts):
            yield ScannedDirectory(dataset.root / as_path(part.images), IMAGE_EXTENSIONS)
            if part.masks:
                extensions = _LABEL_EXTENSIONS.get(part.mask_format, IMAGE_EXTENSIONS)
                yield ScannedDirectory(dataset.root / as_path(part.masks), extensions)

    def compute_digest(self) -> str | None:
        if not self.dataset:
            return None
        digests = [self.dataset.split(name).digest() for name in self.split_names]
        return digests[0] if len(digests) == 1 else hash_value(digests)


@dataclass(frozen=True)
class ModelInput(Input):
    """A model directory, a Hub id, an exported file or a loaded model."""

    model: ModelLike | None

    def list_files(self) -> list[Path]:
        if self.model is None:
            return []
        path = as_path(str(self.model))
        names = (ModelConfig.JSON_FILE, ModelConfig.TENSOR_FILE, GRAPH_FILE)
        return [path, *(path / name for name in names)]

    def compute_digest(self) -> str | None:
        if self.model is None:
            return None
        if isinstance(self.model, Model):
            config, graph_path = self.model.config, getattr(self.model, "path", None)
        elif is_file(path := as_path(self.model)):
            return hash_file(path)
        else:
            directory = ModelConfig.locate(self.model)
            config, graph_path = ModelConfig.describing(directory), directory / GRAPH_FILE
        # The config has the checksum of the weights, which loading verifies.
        graph_digest = hash_file(graph_path) if graph_path and is_file(graph_path) else None
        return hash_value([config.model_dump(mode="json", exclude=_HISTORY_FIELDS), graph_digest])


@dataclass(frozen=True)
class SimulationInput(Input):
    """A stored simulation: a directory or a Hub id."""

    simulation: PathLike | None

    def list_files(self) -> list[Path]:
        if self.simulation is None:
            return []
        from ulda.simulation.stored import GALLERY, SIMULATION_FILES

        directory = as_path(self.simulation)
        gallery = find_files(directory / GALLERY) if is_folder(directory / GALLERY) else []
        return [*(directory / name for name in SIMULATION_FILES), *gallery]

    def compute_digest(self) -> str | None:
        if self.simulation is None:
            return None
        from ulda.simulation.stored import SimulationConfig

        config = SimulationConfig.describing(SimulationConfig.locate(self.simulation))
        return hash_value(config.model_dump(mode="json", exclude=_HISTORY_FIELDS))


@dataclass(frozen=True)
class MethodInput(Input):
    method: "Method | None"

    def compute_digest(self) -> str | None:
        from ulda.methods.registry import get_method_digest

        return get_method_digest(self.method) if self.method else None


@dataclass(frozen=True)
class WeightsInput(Input):
    """Pretrained networks in the user's weights directory. The Hub's are identified by name."""

    weights: PathLike | None
    patterns: Sequence[str | None]
    """Globs for the networks' subdirectories."""

    def list_files(self) -> list[Path]:
        if not (directory := self.weights or os.environ.get("ULDA_WEIGHTS")):
            return []
        globs = (
            as_path(directory).glob(f"{pattern}/[!.]*") for pattern in self.patterns if pattern
        )
        return sorted(filter(is_file, chain.from_iterable(globs)))

    def compute_digest(self) -> str | None:
        return hash_value(hash_files(files)) if (files := self.list_files()) else None


def declare_models(models: ModelLike | Iterable[ModelLike]) -> dict[str, Input]:
    given = models if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    return {f"model {model}": ModelInput(model) for model in given}


def declare_datasets(datasets: Iterable[Dataset]) -> dict[str, Input]:
    """For a command that may read any of their splits."""
    return {f"data {d.origin}": DataInput(d, list(d.description.splits)) for d in datasets}


def declare_enclosing_datasets(path: Path, input_paths: Iterable[Path]) -> dict[str, Input]:
    """For a command that has no DATA, and writes images in `path`."""
    return {
        f"data {d.origin}": DataInput(d, ()) for d in find_enclosing_datasets(path, input_paths)
    }
