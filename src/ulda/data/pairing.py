"""Finding the images of a split's part, and the label that belongs to each."""

import posixpath
from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from ulda.data.classes import normalised
from ulda.data.description import Part
from ulda.data.samples import Sample
from ulda.data.shapes.coco import CocoFile, Entry
from ulda.data.shapes.labelme import LabelmeFile, paint_labelme, paint_sand_fire
from ulda.data.shapes.yolo import paint_yolo
from ulda.errors import UldaError, listed
from ulda.io.files import as_path, find_files, read_lines
from ulda.io.images import IMAGE_EXTENSIONS, LOSSLESS_EXTENSIONS, read_header

_PAINTERS = {
    "labelme": (".json", paint_labelme),
    "sand-fire": (".json", paint_sand_fire),
    "yolo": (".txt", paint_yolo),
}
_LEFT_OUT = {
    "no-mask": "images without labels",
    "no-image": "masks without an image",
    "transposed": "images that are transposed against their masks",
}


def _key(relative: str) -> str:
    return normalised(posixpath.splitext(relative)[0])


def _line_key(line: str) -> str:
    """A line of a list has a name with its extension or without."""
    line = line.replace("\\", "/").removeprefix("./")
    return (
        _key(line) if posixpath.splitext(line)[1].lower() in IMAGE_EXTENSIONS else normalised(line)
    )


def _entry_key(name: str, keys: Container[str]) -> str:
    """The key that a COCO file name stands for. Tools add folders, or write it as a URL."""
    key = _key(name.replace("\\", "/"))
    spellings = (spelling.split("/") for spelling in (key, normalised(unquote(key))))
    tails = ("/".join(parts[n:]) for parts in spellings for n in range(len(parts)))
    return next((tail for tail in tails if tail in keys), key)


class _Folder:
    """The files in a folder by key: their path inside it, without extension and suffix."""

    def __init__(self, path: Path, files: Iterable[Path], types: Container[str], suffix: str):
        self.path = path
        self.files: dict[str, list[Path]] = defaultdict(list)
        self.other_types: dict[str, Path] = {}
        depth = len(path.parts)
        for file in files:
            if (stem := _key("/".join(file.parts[depth:]))).endswith(suffix):
                if file.suffix.lower() in types:
                    self.files[stem.removesuffix(suffix)].append(file)
                else:
                    self.other_types[stem.removesuffix(suffix)] = file


class Pairing:
    """One part's samples. What is not among them is in `problems`, `notes` or `unlisted`."""

    def __init__(self, part: Part, root: Path) -> None:
        self.part = part
        self.samples: list[Sample] = []
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.unlisted: set[Path] = set()
        """Files that a list of names passes over. Another split may use them."""
        self._left_out: dict[str, list[str]] = defaultdict(list)
        image_folder, self._mask_place = root / as_path(part.images), root / as_path(part.masks)

        files = find_files(image_folder, skip=[self._mask_place])
        self._shared = bool(part.masks) and self._mask_place.resolve() == image_folder.resolve()
        if part.mask_suffix and self._shared:
            files = [file for file in files if not file.stem.endswith(part.mask_suffix)]
        self._images = _Folder(image_folder, files, IMAGE_EXTENSIONS, part.image_suffix)
        self._listed = self._read_list(root) if part.list_file or part.names else None
        images = self._chosen(self._images)
        if not part.masks:
            self.samples = [Sample(image, part) for image in images.values()]
        elif part.mask_format == "coco":
            self._pair_coco(images)
        else:
            self._pair_files(images)
        self.notes += [
            f"left out {_LEFT_OUT[kind]} ({len(names)}): {listed(names, 6)}."
            for kind, names in self._left_out.items()
        ]

    def _read_list(self, root: Path) -> set[str]:
        part = self.part
        source = root / as_path(part.list_file) if part.list_file else "The split"
        names = [*part.names, *(read_lines(source) if isinstance(source, Path) else [])]
        keys = {_line_key(name): name for name in names}
        self.problems += [
            f"{source} lists {name}, {self._absent(key, 'its line')}"
            for key, name in keys.items()
            if key not in self._images.files and self._matches(key)
        ]
        return set(keys)

    def _absent(self, key: str, mention: str) -> str:
        other = self._images.other_types.get(key)
        if other and other.suffix.lower() not in (".json", ".txt", ".xml"):
            return f"but {other} is of a type that is not read. Save it as PNG or JPEG."
        return f"but {self._images.path} has no such image. Add the image, or remove {mention}."

    def _matches(self, key: str) -> bool:
        include, exclude = self.part.include, self.part.exclude
        return (not include or any(fnmatchcase(key, pattern) for pattern in include)) and not any(
            fnmatchcase(key, pattern) for pattern in exclude
        )

    def _wanted(self, key: str) -> bool:
        return self._matches(key) and (self._listed is None or key in self._listed)

    def _chosen(self, folder: _Folder) -> dict[str, Path]:
        chosen = {}
        for key, (file, *twins) in sorted(folder.files.items()):
            if self._wanted(key):
                chosen[key] = file
                self.problems += [
                    f"{file} and {twin} have one name. Rename or remove one." for twin in twins
                ]
            elif self._matches(key):
                self.unlisted.add(file)
        return chosen

    def _pair_files(self, images: dict[str, Path]) -> None:
        part, place = self.part, self._mask_place
        extension, painter = _PAINTERS.get(part.mask_format, (".png", None))
        if not painter and not part.mask_suffix and self._shared:
            raise UldaError(
                f"{place} is given for both images and masks. Set 'mask_suffix' "
                "to what ends the masks' names, such as _mask."
            )
        files = find_files(place, skip=[self._images.path])
        if painter and self._shared:
            files = [file for file in files if file.suffix.lower() not in IMAGE_EXTENSIONS]
        types = {extension} if painter else LOSSLESS_EXTENSIONS
        folder = _Folder(place, files, types, part.mask_suffix)
        if part.mask_format == "yolo":  # the class names, as labelling tools leave them
            for key in [k for k in folder.files if posixpath.basename(k) == "classes"]:
                if key not in images:
                    del folder.files[key]
        masks = self._chosen(folder)
        for key, image in images.items():
            mask = masks.get(key) or place / f"{key}{part.mask_suffix}{extension}"
            if key not in masks and (other := folder.other_types.get(key)):
                self.problems.append(_wrong_type(other, extension))
            elif key not in masks and part.mask_format != "yolo":
                problem = f"{image} has no mask {mask}. Add it, or remove the image."
                self._refuse_or_leave_out("no-mask", image, problem)
            elif "transposed" in part.leave_out and not painter and _transposed(image, mask):
                self._left_out["transposed"].append(image.name)
            else:
                self.samples.append(Sample(image, part, mask, painter and partial(painter, mask)))
        for key, mask in masks.items():
            if key in images:
                continue
            if painter and part.mask_format == "labelme" and _carries_image(mask):
                self.samples.append(Sample(mask, part, mask, partial(painter, mask)))
            elif self._listed is None:  # or else the list's line was reported
                problem = f"{mask} is a label, {self._absent(key, 'the label')}"
                self._refuse_or_leave_out("no-image", mask, problem)

    def _refuse_or_leave_out(self, kind: str, file: Path, problem: str) -> None:
        if kind in self.part.leave_out:
            self._left_out[kind].append(file.name)
        else:
            self.problems.append(problem)

    def _pair_coco(self, images: dict[str, Path]) -> None:
        """The JSON file says which images belong: several files may share one folder."""
        coco, slivers = CocoFile(self._mask_place), list[str]()
        self.problems += coco.problems()
        entries: dict[str, Entry] = {}
        for entry in sorted(coco.entries, key=lambda entry: entry.file_name):
            name = entry.file_name
            key = _entry_key(name, self._images.files)
            if not self._wanted(key):
                continue
            if not (entry.width or entry.height or entry.id in coco.annotations):
                self._left_out["no-mask"].append(name)  # a Label Studio task that was never opened
                entries.setdefault(key, entry)
            elif key not in images:
                self.problems.append(f"{coco.path} lists {name}, {self._absent(key, 'its entry')}")
            elif (first := entries.setdefault(key, entry)) is not entry:
                self.problems.append(
                    f"{coco.path} lists {images[key]} twice: as {first.file_name} (ID {first.id}) "
                    f"and as {name} (ID {entry.id}). Give each image one entry."
                )
            else:
                paint = partial(coco.paint, entry)
                self.samples.append(Sample(images[key], self.part, coco.path, paint))
                slivers += coco.slivers(entry)
        self.unlisted.update(image for key, image in images.items() if key not in entries)
        if slivers:
            self.notes.append(
                f"passed over annotations in {coco.path} with fewer than three points: "
                f"{listed(slivers, 6)}."
            )


def _wrong_type(label: Path, wanted: str) -> str:
    if wanted == ".png" and label.suffix.lower() in IMAGE_EXTENSIONS:
        return f"{label} is a JPEG or WebP file, which changes a mask's values. Export it as PNG."
    return (
        f"{label} is a {label.suffix} file, where labels are read from {wanted} files. "
        "Convert it, or set the split's 'mask_format'."
    )


def _transposed(image: Path, mask: Path) -> bool:
    with suppress(UldaError):  # a damaged file is reported when it is read
        first, second = (read_header(path, verify=False).size for path in (image, mask))
        return first != second and first == second[::-1]
    return False


def _carries_image(path: Path) -> bool:
    with suppress(UldaError):
        return bool(LabelmeFile.read(path).image_data)
    return False
