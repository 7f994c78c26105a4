"""The one rule for every output: ulda replaces a file only if it wrote exactly that file.

A single file shows this by its mark. A folder's files, and formats with no room for a mark, show it
by the folder's manifest. Any other file is the user's, and no option replaces it.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from ulda.errors import UldaError, listed
from ulda.io.files import PathLike, as_path, sha256
from ulda.io.manifests import extend_manifest, is_plain_file, listed_files
from ulda.io.marks import add_mark, has_room, marked_origin
from ulda.io.writing import atomic, encoded, hash_name, hold_lock, remove_partials

OVERWRITE = "pass --overwrite"


def require_ours(paths: Iterable[Path], known: Collection[Path] | None = None) -> dict[Path, str]:
    """Refuse if any path is the user's. Return those that exist, each with its mark's origin.

    `known` are the files that a manifest vouches for; by default, the one beside each file.
    """
    ours, theirs, folders = {}, [], set()
    for path in paths:
        if not os.path.lexists(path):
            folders.add(path.parent)
        elif (origin := _origin(path, known)) is None:
            theirs.append(path)
        else:
            ours[path] = origin
    if theirs:
        raise UldaError(
            f"This would replace {listed(theirs, 3)}, which ulda did not write or which changed "
            "since it did. Write somewhere else, or move what is there away."
        )
    for folder in folders:
        nearest = next(up for up in (folder, *folder.absolute().parents) if os.path.lexists(up))
        if not nearest.is_dir():
            raise UldaError(f"{nearest} is a file, where a folder is needed. Write somewhere else.")
    return ours


def _origin(path: Path, known: Collection[Path] | None) -> str | None:
    if not is_plain_file(path):
        return None
    if not path.stat().st_size:  # nothing to lose, as when `mktemp` made it
        return ""
    if known is not None:
        return "" if path in known else None
    if (origin := marked_origin(path)) is not None or has_room(path.suffix.lower()):
        return origin
    return "" if path.name in listed_files(path.parent) else None


def require_consent(taken: Collection[Path], overwrite: bool, fix: str = OVERWRITE) -> None:
    """Refuse to replace ulda's own files unasked."""
    if taken and not overwrite:
        raise UldaError(f"{next(iter(taken))} exists. Write somewhere else, or {fix}.")


def check_output(
    path: PathLike, overwrite: bool, extension: str = "", clean_up: bool = True
) -> Path:
    """Refuse an output file before any work. `clean_up` removes a killed run's partial file."""
    path = as_path(path)
    if path.is_dir():
        raise UldaError(f"{path} is a folder. Name a file, such as {path / f'out{extension}'}.")
    if extension and path.suffix.lower() != extension:
        raise UldaError(f"{path} must end in {extension}. Change its name.")
    require_consent(require_ours([path]), overwrite)
    if clean_up:
        remove_partials([path])
    return path


def lock_output(path: Path, display_path: Path | None = None) -> AbstractContextManager[None]:
    """Lock an output file for this process, which also verifies that it can be written."""
    return hold_lock(path.with_name(f".{hash_name(path)}.lock"), display_path or path)


def sign(
    partial: Path, path: Path, *, extension: str = "", origin: str = "", overwrite: bool = True
) -> None:
    """Make a finished file known as ulda's, just before `atomic` names it `path`.

    `extension` names its format, where `path` may not. The rule is applied again here, since a file
    may have appeared during the work.
    """
    require_consent(require_ours([path]), overwrite)
    if has_room(extension := extension or path.suffix.lower()):
        add_mark(partial, extension, origin)
    else:
        extend_manifest(path.parent, {path.name: sha256(partial)})


@contextmanager
def signed(path: Path, extension: str = "") -> Iterator[Path]:
    """`atomic`, for a file that `check_output` has allowed."""
    with atomic(path) as partial:
        yield partial
        sign(partial, path, extension=extension)


def write_signed(path: Path, content: str | bytes, extension: str = "") -> None:
    with signed(path, extension) as partial:
        partial.write_bytes(encoded(content))
