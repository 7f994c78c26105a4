"""Turning what a mask file holds into class indices, as the description says."""

from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
from PIL import Image

from ulda.data.classes import CITYSCAPES_LABEL_IDS, IGNORE
from ulda.data.description import Description, Value
from ulda.errors import UldaError, listed
from ulda.io.depth import deep_colors, netpbm_maximum
from ulda.io.images import Pixels, load, opened, turned

BACKGROUND = "background"
"""The value of a pixel that nothing was painted on: outside every shape, or transparent."""


class Encoding:
    def __init__(self, description: Description, origin: str) -> None:
        self.origin = origin
        self.class_names = [entry.name for entry in description.classes]
        self.ignore_unlisted = description.ignore_unlisted
        lenient = description.ignore_unlisted
        self.lenient_patterns = lenient if isinstance(lenient, list) else ["*"] * lenient
        self.table: dict[Value, int] = dict.fromkeys(description.ignore, IGNORE)
        for index, entry in enumerate(description.classes):
            self.table |= dict.fromkeys(entry.values, index)
        self.has_colors = any(isinstance(value, tuple) for value in self.table)
        self.has_numbers = any(isinstance(value, int) for value in self.table)

    def indices(self, values: list[Value], path: Path) -> list[int]:
        """The class of each value. A value that is neither listed nor ignored is an error."""
        strays = [value for value in values if value not in self.table]
        if strays and not any(fnmatchcase(path.name, p) for p in self.lenient_patterns):
            shown = (list(value) if isinstance(value, tuple) else repr(value) for value in strays)
            raise UldaError(
                f"{path} holds values that {self.origin} does not list: {listed(shown, 8)}. "
                f"Add them to a class's 'values' or to 'ignore'.{_hint(strays)}"
            )
        return [self.table.get(value, IGNORE) for value in values]

    def index(self, value: Value, path: Path) -> int:
        return self.indices([value], path)[0]

    def read(self, path: Path) -> tuple[Pixels, int]:
        """A mask's class indices, and the EXIF orientation by which they were turned."""
        with opened(path) as image:
            if image.format == "JPEG":
                raise UldaError(
                    f"{path} is JPEG inside, which changes a mask's values. Export it as PNG."
                )
            if deep_colors(image) is not None:
                raise UldaError(
                    f"{path} has several 16-bit channels. Save it with one channel, or with 8 bits."
                )
            maximum = netpbm_maximum(image)
            orientation, pending = load(image)
        if maximum and image.mode != "RGB":  # Pillow stretched the numbers to its full range
            stretch = (255 if image.mode == "L" else 65535) / maximum
            mask = self._decode(np.rint(np.asarray(image) / stretch).astype(int), path, False)
        else:
            mask = self._classes(image, path)
        return turned(mask, pending), orientation

    def _classes(self, image: Image.Image, path: Path) -> Pixels:
        if image.mode == "1":
            image = image.convert("L").point([0] + [1 if 1 in self.table else 255] * 255)
        colored = self.has_colors if image.mode == "P" else not self.has_numbers
        if image.mode == "P" and not colored:
            self._refuse_grey_palette(image, path)
        if len(image.getbands()) > 1 or (colored and image.mode in ("P", "L")):
            pixels = np.asarray(image.convert("RGBA"))
            painted = pixels[..., 3] > 0
            grey = not self.has_colors and not (_tinted(pixels) & painted).any()
            codes = pixels[..., 0] if grey else pixels.view("<u4")[..., 0] & 0xFFFFFF
        elif image.has_transparency_data and BACKGROUND in self.table:
            painted = np.asarray(image.convert("RGBA"))[..., 3] > 0
            grey, codes = True, np.asarray(image)
        else:  # a number that is shown as transparent is still that number
            return self._decode(np.asarray(image), path, as_colors=False)
        if painted.all():
            return self._decode(codes, path, as_colors=not grey)
        mask = np.full(painted.shape, self.index(BACKGROUND, path), np.uint8)
        mask[painted] = self._decode(codes[painted], path, as_colors=not grey)
        return mask

    def _decode(self, codes: np.ndarray, path: Path, as_colors: bool) -> Pixels:
        # Masks are long runs of one value, so looking up each run is quick for any integer type.
        flat = codes.ravel()
        starts = np.flatnonzero(np.r_[flat.size > 0, flat[1:] != flat[:-1]])
        found, runs = np.unique(flat[starts], return_inverse=True)
        values: list[Value] = found.tolist()
        if as_colors:
            values = [(code & 255, code >> 8 & 255, code >> 16) for code in found.tolist()]
        classes = np.array(self.indices(values, path), np.uint8)
        return np.repeat(classes[runs], np.diff(starts, append=flat.size)).reshape(codes.shape)

    def _refuse_grey_palette(self, image: Image.Image, path: Path) -> None:
        """PNG optimisers turn a grey mask into a palette whose indices are not the grey levels."""
        palette = np.reshape(image.getpalette() or [], (-1, 3))
        used = [index for index, count in enumerate(image.histogram()[: len(palette)]) if count]
        colors = palette[used]
        greys = [self.table.get(level) for level in colors[:, 0].tolist()]
        by_index = [self.table.get(index) for index in used]
        # All black is how an index mask with no palette of its own is saved.
        grey = colors.any() and (colors == colors[:, :1]).all()
        if grey and None not in greys and greys != by_index:
            raise UldaError(
                f"{path} is ambiguous: its palette indices ({listed(used, 6)}) and their grey "
                f"levels ({listed(colors[:, 0], 6)}) mean different classes. "
                "Save it as a greyscale image of the intended numbers."
            )


def _tinted(pixels: Pixels) -> np.ndarray:
    return (pixels[..., 0] != pixels[..., 1]) | (pixels[..., 0] != pixels[..., 2])


def holds_colors(path: Path) -> bool:
    """Whether a mask is RGB, and not merely numbers in three equal channels."""
    with opened(path) as image:
        return image.mode in ("RGB", "RGBA") and bool(_tinted(np.asarray(image)).any())


def _hint(strays: list[Value]) -> str:
    if all(value in CITYSCAPES_LABEL_IDS for value in strays) and len(strays) > 1:
        return " They look like Cityscapes label IDs (7 to 33), not train IDs (0 to 18)."
    if BACKGROUND in strays:
        return f" '{BACKGROUND}' stands for pixels that are transparent or outside every shape."
    if len(strays) > 30:
        return " So many values suggest that the mask was saved as JPEG or resized smoothly."
    return ""
