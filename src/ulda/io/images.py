"""Reading photographs: upright, in RGB, with 8 bits."""

import hashlib
import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageSequence, UnidentifiedImageError

from ulda.errors import UldaError
from ulda.io.depth import check_bit_depth, deep_colors, stated_bit_depth, to_8_bits
from ulda.io.files import PathLike, as_path, is_folder

Pixels = NDArray[np.uint8]
ImageLike = PathLike | Image.Image | np.ndarray
Size = tuple[int, int]
"""Width and height."""

LOSSLESS_EXTENSIONS = frozenset({".png", ".bmp", ".tif", ".tiff", ".pgm", ".ppm"})
IMAGE_EXTENSIONS = LOSSLESS_EXTENSIONS | {".jpg", ".jpeg", ".jfif", ".jpe", ".webp"}
MAX_PIXELS = 150_000_000
MAX_SIDE = 65_500
"""The largest that JPEG, and so an overlay, can store."""
MAX_ASPECT_RATIO = 1000
"""Networks enlarge or pad the shorter side, which multiplies the pixels of a narrow image."""
UPRIGHT = 1
"""The EXIF orientation of pixels that are stored as they are shown."""

_DAMAGE = (
    OSError,
    SyntaxError,
    ValueError,
    TypeError,
    LookupError,
    OverflowError,
    EOFError,
    struct.error,
)
_GLANCE = 512  # pixels
_PREVIEW_OR_MASK = 0b101  # of a TIFF page's NewSubfileType


def _too_large(name: object) -> UldaError:
    return UldaError(
        f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels. Cut it up or shrink it."
    )


def _check_size(name: object, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise _too_large(f"{name} ({width}x{height})")
    if max(width, height) > min(MAX_SIDE, MAX_ASPECT_RATIO * min(width, height)):
        raise UldaError(
            f"{name} is {width}x{height}. The limit for the longer side is {MAX_SIDE:,} pixels, "
            f"and {MAX_ASPECT_RATIO:,} times the shorter side. Cut it up or remove it."
        )


def _pages(image: Image.Image) -> int:
    """How many pictures a file holds, not counting previews such as a JPEG's further frames."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return 1
    if image.format != "TIFF":
        return getattr(image, "n_frames", 1)
    pages = ImageSequence.Iterator(image)
    kinds = [page.getexif().get(ExifTags.Base.NewSubfileType, 0) for page in pages]
    image.seek(0)
    return sum(not kind & _PREVIEW_OR_MASK for kind in kinds)


@contextmanager
def opened(path: Path, embedded: bytes | None = None) -> Iterator[ImageFile.ImageFile]:
    """Open an image file, or an image `embedded` in a file.

    A failure to decode it, in the block too, names the file.
    """
    name = path if embedded is None else f"The image inside {path}"
    if is_folder(path):
        raise UldaError(f"{path} is a folder. Name one image in it.")
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles a turned one.
        with (
            path.open("rb") if embedded is None else io.BytesIO(embedded) as file,
            Image.open(file) as image,
        ):
            _check_size(name, *image.size)
            if (pages := _pages(image)) > 1:
                raise UldaError(
                    f"{name} holds {pages} pages or frames. Save each as a file of its own."
                )
            yield image
    except Image.DecompressionBombError as error:
        raise _too_large(name) from error
    except FileNotFoundError as error:
        raise UldaError(f"{path} does not exist. Check the path.") from error
    except PermissionError as error:
        raise UldaError(f"{path} may not be read. Check its permissions.") from error
    except UnidentifiedImageError as error:
        raise UldaError(
            f"{name} is damaged or not an image of a known type. Save it as PNG or JPEG."
        ) from error
    except _DAMAGE as error:
        raise UldaError(f"{name} is damaged or cut short. Replace or remove it.") from error


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation. Viewers show a photo with a garbled EXIF block as it is stored."""
    with suppress(*_DAMAGE):
        # A PNG's own `getexif` would decode it.
        tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation, UPRIGHT)
        if tag in range(1, 9):
            return int(tag)
    return UPRIGHT


def turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Stored pixels as an EXIF orientation shows them."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[::down, ::across])


def turned_size(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation > 4 else size


def load(image: Image.Image) -> tuple[int, int]:
    """Decode an image. Return its orientation, and the one that its pixels still need."""
    if image.format == "TIFF" and getattr(image, "tile", None):  # Pillow turns these itself
        orientation = _orientation(image)
        image.load()
        return orientation, UPRIGHT
    image.load()
    return (orientation := _orientation(image)), orientation


class Header(NamedTuple):
    size: Size
    """As the image is shown."""
    orientation: int


def _header(image: Image.Image) -> Header:
    orientation = _orientation(image)
    pending = UPRIGHT if image.format == "TIFF" else orientation
    return Header(turned_size(image.size, pending), orientation)


def read_header(path: Path, embedded: bytes | None = None, verify: bool = True) -> Header:
    """Size and orientation. To `verify` is to find a cut PNG or JPEG with the least decoding."""
    with opened(path, embedded) as image:
        header = _header(image)
        if verify and image.format == "PNG":
            image.verify()
        elif verify and image.format in ("JPEG", "MPO"):
            image.draft(None, (1, 1))
            image.load()
    return header


def _rgb(image: Image.Image) -> Pixels:
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _upright_rgb(image: Image.Image, name: object, bit_depth: int | None) -> tuple[Pixels, int]:
    if image.mode == "F":
        raise UldaError(f"{name} has floating-point pixels. Save it with 8 or 16 bits.")
    if (deep := deep_colors(image)) is not None:
        orientation = _orientation(image)
        return turned(to_8_bits(deep, bit_depth, name), orientation), orientation
    stated = stated_bit_depth(image)
    orientation, pending = load(image)
    if image.mode.startswith("I"):  # deep grey, which `convert` would clip at 255
        grey = to_8_bits(np.asarray(image), stated or bit_depth, name)
        return turned(np.dstack([grey] * 3), pending), orientation
    return turned(_rgb(image), pending), orientation


def read_photo(
    path: Path, bit_depth: int | None = None, embedded: bytes | None = None
) -> tuple[Pixels, int]:
    """A file as `read_image` gives it, and the EXIF orientation by which it was turned."""
    with opened(path, embedded) as image:
        return _upright_rgb(image, path, bit_depth)


def _undecoded_file(image: Image.Image) -> str:
    """The file behind an image that was only opened, where Pillow alone might misread it."""
    risky = image.format in ("PNG", "TIFF", "PPM") and not getattr(image, "is_animated", False)
    return getattr(image, "filename", "") if risky and getattr(image, "tile", None) else ""


def read_image(source: ImageLike, bit_depth: int | None = None) -> Pixels:
    """A file, PIL image or array as upright RGB bytes of shape (height, width, 3).

    `bit_depth` says how many bits of a 16-bit image are used. It leaves 8-bit images alone.
    """
    check_bit_depth(bit_depth)
    if isinstance(source, Image.Image):
        source = _undecoded_file(source) or source
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.shape[2:] != (3,) or not source.size:
            raise UldaError(
                f"The image array is {source.dtype} of shape {source.shape}. "
                "Pass RGB values as uint8 of shape (height, width, 3)."
            )
        pixels = np.array(source, order="C")
    elif isinstance(source, Image.Image):
        pixels, _ = _upright_rgb(source, "The image", bit_depth)
    elif isinstance(source, str | os.PathLike):
        pixels, _ = read_photo(as_path(source), bit_depth)
    else:
        raise UldaError(
            f"The image is of type {type(source).__name__}. Pass a path, a PIL image or an array."
        )
    _check_size("The image", pixels.shape[1], pixels.shape[0])
    return pixels


def first_pixels(
    path: Path, bit_depth: int | None = None, embedded: bytes | None = None
) -> tuple[Size, bytes]:
    """An image's size and the start of its top row, which every lossless copy of it shares.

    Of an ordinary PNG or JPEG, only that row is decoded.
    """
    with opened(path, embedded) as image:
        size, row = image.size, _top_row(image)
        if row is None:
            row = _upright_rgb(image, path, bit_depth)[0]
            size = row.shape[1], row.shape[0]
    return size, row[0, :_GLANCE].tobytes()


def _top_row(image: ImageFile.ImageFile) -> Pixels | None:
    if image.format not in ("PNG", "JPEG") or _orientation(image) != UPRIGHT or image.fp is None:
        return None
    codec, _, offset, arguments = image.tile[0]
    arguments = arguments if isinstance(arguments, tuple) else (arguments,)
    in_passes = image.info.get("interlace") or image.info.get("progressive")
    if in_passes or arguments[0] not in ("RGB", "RGBA", "L"):
        return None
    box, header = (0, 0, min(image.width, _GLANCE), 1), image.fp.tell() - offset
    if image.format == "PNG":  # a row is filtered from left to right, so its start stands alone
        size, length = box[2:], 2**13
    else:  # the header and the share of the file that the top rows take, with room to spare
        size, length = (
            image.size,
            header + 2**10 + image.fp.seek(0, os.SEEK_END) * 64 // image.height,
        )
    start = Image.new(image.mode, size, None)
    start.paste(0, box)
    image.fp.seek(offset)
    with suppress(ValueError):  # the decoder wants the rest, but has written what it was given
        start.frombytes(image.fp.read(length), codec, *arguments)
    row = start.crop(box)
    return _rgb(row) if row.getbbox(alpha_only=False) else None  # black: perhaps never written


def pixel_digest(pixels: Pixels) -> str:
    """The same for every lossless copy of an image."""
    return hashlib.sha256(pixels.data).hexdigest()
