"""The one rule between a command's paths: no output may change an input or another output.

Each command declares all of them in one call to `claim_paths`, or to `open_run`, before any work.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING

from ulda.api.inputs import Input, Inputs
from ulda.errors import UldaError
from ulda.io.files import PathLike, as_path, is_clutter
from ulda.io.folders import WORK_FOLDER, check_folder, locked
from ulda.io.manifests import listed_files
from ulda.io.ownership import check_output, lock_output, require_ours

if TYPE_CHECKING:
    from ulda.runtime.distributed import World


@dataclass(frozen=True)
class OutputFile:
    path: PathLike | None
    """None if the option was not given."""
    extension: str = ""
    """The extension that `path` must have, if any."""

    def list_targets(self) -> list[Path]:
        """Return the paths that may be created, replaced or removed."""
        return [as_path(self.path or "")]

    def claim(self, stack: ExitStack, overwrite: bool) -> None:
        path = as_path(self.path or "")
        check_output(path, True, self.extension, clean_up=False)
        stack.enter_context(lock_output(path))
        check_output(path, overwrite, self.extension)


@dataclass(frozen=True)
class OutputDirectory:
    """A directory whose earlier result is replaced as a whole, subdirectories included."""

    path: PathLike | None
    names: Sequence[str] = ()
    """What may be written in it. The name of a subdirectory ends in a slash."""
    has_images: bool = False
    """Whether images are written in those subdirectories."""

    def list_targets(self) -> list[Path]:
        directory = as_path(self.path or "")
        images = [f"{name}*.png" for name in self.names if self.has_images and name.endswith("/")]
        results = [directory / name for name in (*self.names, *images, *listed_files(directory))]
        return [*results, *(directory / WORK_FOLDER).rglob("*")]  # an unfinished run's stages

    def claim(self, stack: ExitStack, overwrite: bool) -> None:
        stack.enter_context(locked(directory := as_path(self.path or "")))
        check_folder(directory, self.names, overwrite)


@dataclass(frozen=True)
class SharedOutputDirectory:
    """A directory that several runs may fill at once. The command applies ownership per file."""

    path: PathLike
    files: Sequence[Path]

    def list_targets(self) -> list[Path]:
        return list(self.files)

    def claim(self, stack: ExitStack, overwrite: bool) -> None:
        """Only verify that the directory is writable."""
        directory = as_path(self.path)
        require_ours([probe := directory / f"probe-{os.urandom(8).hex()}"])
        with lock_output(probe, directory):
            pass


Outputs = Mapping[str, OutputFile | OutputDirectory | SharedOutputDirectory]
"""By option, such as `--json`."""


def _get_file_identity(path: Path) -> tuple[int, int] | None:
    """The same for every spelling of a regular file's path, and for links to it."""
    with suppress(OSError, ValueError):
        if os.path.isfile(path):  # noqa: PTH113
            return (status := path.stat()).st_dev, status.st_ino
    return None


def _resolve_targets(targets: Sequence[Path]) -> list[Path]:
    parents = {parent: Path(os.path.realpath(parent)) for parent in {t.parent for t in targets}}
    return [parents[target.parent] / target.name for target in targets]


def _refuse_input_conflict(output: str, targets: Sequence[Path], name: str, value: Input) -> None:
    existing = {identity for identity in map(_get_file_identity, targets) if identity}
    for path in value.list_files() if existing else ():
        if _get_file_identity(path) in existing:
            raise UldaError(
                f"{output} would replace {path}, which this command reads as an input ({name}). "
                "Choose another output path, so that the input is kept."
            )
    for directory, extensions in dict.fromkeys(
        (scanned.path, frozenset(scanned.extensions))
        for scanned in value.list_scanned_directories()
    ):
        resolved = Path(os.path.realpath(directory))
        for target in targets:
            if (
                target.suffix.lower() in extensions
                and target.is_relative_to(resolved)
                and not any(map(is_clutter, target.relative_to(resolved).parts))
            ):
                raise UldaError(
                    f"{output} writes in {directory}, so its files would become part of an input "
                    f"({name}). Choose an output path outside that directory."
                )


def refuse_conflicts(inputs: Inputs, outputs: Outputs) -> None:
    targets = {
        f"{option} {output.path}": _resolve_targets(output.list_targets())
        for option, output in outputs.items()
        if output.path is not None
    }
    for output, paths in targets.items():
        for name, value in inputs.items():
            _refuse_input_conflict(output, paths, name, value)
    for first, second in permutations(targets, 2):
        occupied = set(targets[first])
        for path in targets[second]:
            if shared := occupied.intersection((path, *path.parents)):
                raise UldaError(
                    f"{first} and {second} both write {min(shared)}. Give each its own path."
                )


@contextmanager
def claim_paths(
    inputs: Inputs, outputs: Outputs, overwrite: bool, world: "World | None" = None
) -> Iterator[None]:
    """Refuse conflicting, occupied or unwritable outputs, and lock them until the block ends."""

    def claim_outputs() -> None:
        refuse_conflicts(inputs, outputs)
        for output in outputs.values():
            if output.path is not None:
                output.claim(stack, overwrite)

    with ExitStack() as stack:
        if world:
            world.rank_zero(claim_outputs)
        else:
            claim_outputs()
        yield
