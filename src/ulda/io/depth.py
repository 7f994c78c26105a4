"""Images with more than 8 bits a channel."""

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from ulda.errors import UldaError

BIT_DEPTHS = range(8, 17)
_FULL = 65535
_SENSOR_DEPTHS = (8, 10, 12, 14)


def check_bit_depth(bit_depth: object) -> None:
    if bit_depth is not None and not (isinstance(bit_depth, int) and bit_depth in BIT_DEPTHS):
        raise UldaError(f"The bit depth is {bit_depth!r}. Give a whole number from 8 to 16.")


def netpbm_maximum(image: Image.Image) -> int | None:
    """The maximum in the header of an undecoded PGM or PPM file whose values Pillow rescales."""
    if isinstance(image, ImageFile.ImageFile) and image.format == "PPM" and image.tile:
        codec, _, _, arguments = image.tile[0]
        if codec != "raw" and isinstance(arguments, tuple):
            return int(arguments[-1])
    return None


def _tiff_bits(image: Image.Image) -> int:
    tags = getattr(image, "tag_v2", {})
    return int(tags.get(ExifTags.Base.BitsPerSample, (0,))[0])


def stated_bit_depth(image: Image.Image) -> int | None:
    """The depth of Pillow's grey values, where an undecoded file's header settles it."""
    if netpbm_maximum(image) not in (None, _FULL):
        return 16
    return 12 if _tiff_bits(image) == 12 else None


def deep_colors(image: Image.Image) -> NDArray[np.uint16] | None:
    """An undecoded file's RGB values as stored, if Pillow would drop their low bytes."""
    if not isinstance(image, ImageFile.ImageFile) or not image.tile or image.fp is None:
        return None
    codec, _, offset, arguments = image.tile[0]
    if image.mode == "RGB" and netpbm_maximum(image) == _FULL:
        image.fp.seek(offset)
        raster, shape = image.fp.read(), (image.height, image.width, 3)
        values = np.frombuffer(raster, ">u2") if codec == "ppm" else np.array(raster.split(), "u2")
        return values[: np.prod(shape)].reshape(shape)
    png = image.format == "PNG" and arguments in ("RGB;16B", "RGBA;16B", "LA;16B")
    if not png and not (image.mode in ("RGB", "RGBA") and _tiff_bits(image) == 16):
        return None
    import imagecodecs

    image.fp.seek(0)
    try:
        pixels = (imagecodecs.png_decode if png else imagecodecs.tiff_decode)(image.fp.read())
    except RuntimeError as error:
        raise OSError from error
    if not png and image.getexif().get(ExifTags.Base.PlanarConfiguration) == 2:
        pixels = np.moveaxis(pixels, 0, -1)
    return pixels[..., [0, 0, 0] if pixels.shape[-1] == 2 else [0, 1, 2]]


def to_8_bits(pixels: np.ndarray, bit_depth: int | None, name: object) -> NDArray[np.uint8]:
    """The top 8 of the bits in use. One frame cannot tell few bits from darkness."""
    least, most = int(pixels.min()), int(pixels.max())
    if least < 0 or most > _FULL:
        raise UldaError(f"{name} has values from {least} to {most}. Save it with 8 or 16 bits.")
    if bit_depth is None and 0 < most < 2 ** _SENSOR_DEPTHS[-1]:
        likely = next(bits for bits in _SENSOR_DEPTHS if most < 2**bits)
        raise UldaError(
            f"{name} has 16 bits but no value above {most}, so it would be nearly black. Give the "
            f"camera's bit depth, such as 'bit_depth: {likely}' in the dataset file or "
            f"--bit-depth {likely} to predict, or 16 if the image is just dark."
        )
    if bit_depth is not None and most >= 2**bit_depth:
        raise UldaError(
            f"{name} has the value {most}, which does not fit the bit depth {bit_depth}. "
            f"Give a bit depth of {most.bit_length()} or more."
        )
    return (pixels >> ((bit_depth or 16) - 8)).astype(np.uint8)
