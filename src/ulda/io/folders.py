"""Results that are folders: one writer at a time, and a new result in place of the last."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ulda.errors import UldaError
from ulda.io.files import is_clutter, sha256
from ulda.io.manifests import MANIFEST, extend_manifest, listed_files, replace_manifest
from ulda.io.ownership import require_consent, require_ours
from ulda.io.writing import hold_lock, remove, remove_partials, writing

WORK_FOLDER = ".resume"
"""In a folder whose run has not ended."""


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())


def _require_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UldaError(f"{folder} is a file. Name a folder.")


def check_folder(folder: Path, names: Iterable[str], overwrite: bool) -> dict[str, str]:
    """Refuse to write these names in a folder, or return the earlier result's files' checksums.

    A name that ends in a slash is a subfolder, in which none of the user's files may lie.
    """
    _require_folder(folder)
    earlier, paths = listed_files(folder), []
    for name in names:
        if not name.endswith("/"):
            paths.append(folder / name)
        elif (folder / name).is_dir():
            paths += [path for path in _files(folder / name) if not is_clutter(path.name)]
        elif (folder / name).exists():
            paths.append(folder / name)
    known = dict.fromkeys(folder / name for name in sorted(earlier))
    require_consent([*require_ours(paths, known), *known], overwrite)
    return earlier


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder for this process. If nothing gets written, nothing is left."""
    _require_folder(folder)
    with hold_lock(folder / WORK_FOLDER / "lock", folder):
        yield
    with suppress(OSError):  # an interrupted run left it, and it is empty now
        (folder / WORK_FOLDER).rmdir()


def publish(folder: Path, save: Callable[[Path], object], overwrite: bool = True) -> None:
    """Have `save` fill a new folder, whose files then replace the result in the locked `folder`.

    JSON files are what makes a folder pass for a result, so the old ones go first and the new ones
    come last. The manifest lists both results meanwhile, so a killed run can be repeated.
    """
    staged = folder / WORK_FOLDER / "results"
    with writing(folder):
        remove(staged)
        staged.mkdir()
        try:
            save(staged)
            new = {path.relative_to(staged).as_posix(): sha256(path) for path in _files(staged)}
            earlier = check_folder(folder, new, overwrite)
            remove_partials([folder / MANIFEST])
            replace_manifest(folder, earlier)
            extend_manifest(folder, new)
            for name in sorted(earlier, key=_arrival, reverse=True):
                if name.endswith(".json") or name not in new:
                    _remove_with_empty_parents(folder, name)
            for name in sorted(new, key=_arrival):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (staged / name).replace(folder / name)
            replace_manifest(folder, new)
        finally:
            remove(staged)


def _arrival(name: str) -> tuple[bool, bool]:
    return name.endswith((".json", ".yaml")), name == "config.json"


def _remove_with_empty_parents(folder: Path, name: str) -> None:
    (folder / name).unlink()
    with suppress(OSError):
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()


def write_folder(folder: Path, save: Callable[[Path], object], overwrite: bool) -> None:
    """Lock a folder and write a result that takes no time to compute."""
    with locked(folder):
        publish(folder, save, overwrite)
