"""A folder's list of the files that ulda wrote there, in the format of `sha256sum`."""

import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ulda.io.files import reading, sha256
from ulda.io.hashing import hash_file
from ulda.io.writing import write, writing

MANIFEST = ".ulda-checksums"
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}

# A stored model or simulation with no manifest, as releases up to 0.3.0 wrote them, still vouches
# for itself: its JSON file has the tensors' checksum, and the tensors have the stylised frames'.
_PAIRS = {"config.json": "model.safetensors", "simulation.json": "simulation.safetensors"}
_UNEDITED = {
    "log.csv": rb"step,loss,lr,seconds\n(\d+(,[-+.\de]+){3}\n)*",
    "README.md": (
        rb"---\nlibrary_name: ulda\npipeline_tag: image-segmentation\n---\n"
        rb"# Semantic segmentation model\n\n"
        rb"Backbone `\S+`, method `\S+`\. `config\.json` records how it was made\.\n"
        rb"The terms of the training data and of the pretrained backbone apply to it\.\n\n"
        rb"(Adapted, with no image of them, to these conditions:\n\n(    .*\n)+\n)?"
        rb"(It has a head for each; pass one of these to `load` as `head`:\n\n(    .*\n)+\n)?"
        rb"Classes, by index:\n\n(    \d+ .*\n)+\nTo use it:\n\n    import ulda\n"
        rb'    mask = ulda\.load\("path/to/this/folder"\)\.predict\("frame\.jpg"\)\n'
    ),
}


def is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _lines(checksums: Mapping[str, str]) -> bytes:
    """As in `sha256sum`, a line whose name has escapes starts with a backslash."""
    lines = []
    for name, checksum in checksums.items():
        escaped = name.translate(str.maketrans(_ESCAPES))
        lines.append("\\" * (escaped != name) + f"{checksum}  {escaped}\n")
    return os.fsencode("".join(lines))


def _parse_entries(text: str) -> Iterator[tuple[str, str]]:
    characters = {escape: character for character, escape in _ESCAPES.items()}
    for is_escaped, checksum, name in re.findall(r"(\\?)([0-9a-f]{64})  (.+)", text):
        unescaped = re.sub(r"\\[\\nr]", lambda match: characters[match[0]], name)
        yield checksum, unescaped if is_escaped else name


def extend_manifest(folder: Path, checksums: Mapping[str, str]) -> None:
    """Call this before the files take their names. Several processes may, at once."""
    with writing(folder), (folder / MANIFEST).open("ab+") as file:
        file.seek(0)
        if (lines := _lines(checksums)) not in file.read():
            file.write(lines)
        file.flush()
        os.fsync(file.fileno())


def replace_manifest(folder: Path, checksums: Mapping[str, str]) -> None:
    write(folder / MANIFEST, _lines(checksums))


def listed_files(folder: Path) -> dict[str, str]:
    """The checksum of each listed file that is still as ulda wrote it, by its relative path."""
    if not (manifest := folder / MANIFEST).is_file():
        names = [name for name in _vouched_for(folder) if is_plain_file(folder / name)]
        return {name: sha256(folder / name) for name in names}
    with reading(manifest):
        entries = set(_parse_entries(os.fsdecode(manifest.read_bytes())))
    present = {
        name: hash_file(folder / name)
        for name in {name for _, name in entries}
        if not Path(name).anchor and ".." not in Path(name).parts and is_plain_file(folder / name)
    }
    return {name: checksum for name, checksum in present.items() if (checksum, name) in entries}


def _vouched_for(folder: Path) -> Iterator[str]:
    for record, tensors in _PAIRS.items():
        if not _is_pair(folder / record, folder / tensors):
            continue
        yield from (record, tensors)
        if record == "simulation.json":
            yield from _stylised(folder, tensors)
            continue
        for name, pattern in _UNEDITED.items():
            if (path := folder / name).is_file() and re.fullmatch(pattern, path.read_bytes()):
                yield name


def _is_pair(record: Path, tensors: Path) -> bool:
    if not (record.is_file() and tensors.is_file()):
        return False
    try:
        content = json.loads(record.read_bytes())
        return "ulda" in content["versions"] and content["sha256"] == sha256(tensors)
    except (ValueError, LookupError, TypeError, RecursionError):  # another program's file
        return False


def _stylised(folder: Path, tensors: str) -> Iterator[str]:
    from safetensors.numpy import load

    checksums = load((folder / tensors).read_bytes()).get("gallery.checksums", ())
    for prompt, row in enumerate(checksums):
        for crop, checksum in enumerate(row):
            names = [f"stylised/{kind}/{crop:05}.png" for kind in (f"prompt-{prompt}", "masks")]
            with suppress(FileNotFoundError):
                if zlib.crc32(b"".join((folder / n).read_bytes() for n in names)) == checksum:
                    yield from names
