"""What is done before and after an exported graph, in NumPy and Pillow."""

import numpy as np
from PIL import Image

from ulda.inference.sizing import Size
from ulda.io.images import Pixels


def graph_input(pixels: Pixels, size: Size, as_bytes: bool, antialias: bool = True) -> np.ndarray:
    """Floats (1, 3, height, width) of `size`, with any antialiasing in 8 bits or in float32."""
    planes: np.ndarray = pixels.transpose(2, 0, 1)
    if not antialias:
        planes = np.stack([_bilinear(plane, size) for plane in planes.astype(np.float32)])
    elif pixels.shape[:2] != size:
        pictures = map(Image.fromarray, planes if as_bytes else planes.astype(np.float32))
        resized = (one.resize(size[::-1], Image.Resampling.BILINEAR) for one in pictures)
        planes = np.stack([np.asarray(one) for one in resized])
    image = planes.astype(np.float32, order="C")[None]
    image /= 255
    return image


def _bilinear(plane: np.ndarray, size: Size) -> np.ndarray:
    """With no antialiasing, as logits are resized everywhere else."""
    for axis in (1, 0):
        if (length := plane.shape[axis]) != size[axis]:
            centres = np.maximum((np.arange(size[axis]) + 0.5) * length / size[axis] - 0.5, 0)
            before = centres.astype(np.intp)
            share = np.expand_dims((centres - before).astype(np.float32), 1 - axis)
            low, high = (plane.take(at, axis, mode="clip") for at in (before, before + 1))
            plane = low + share * (high - low)
    return plane


def argmax(logits: np.ndarray, size: Size) -> Pixels:
    """Of (classes, h, w), at `size`. Class by class, it is several times faster than NumPy's."""
    best, labels = _bilinear(logits[0], size).copy(), np.zeros(size, np.uint8)
    for index in range(1, len(logits)):
        plane = _bilinear(logits[index], size)
        np.maximum(labels, (plane > best).view(np.uint8) * np.uint8(index), out=labels)
        np.maximum(best, plane, out=best)
    return labels


def nearest(labels: np.ndarray, size: Size) -> Pixels:
    picture = Image.fromarray(labels.astype(np.uint8))
    return np.array(picture.resize(size[::-1], Image.Resampling.NEAREST))
