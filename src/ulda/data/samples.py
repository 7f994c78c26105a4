"""An image with its label, and whether the two fit each other."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ulda.data.description import Part
from ulda.data.masks import Encoding
from ulda.data.shapes.labelme import embedded_image
from ulda.errors import UldaError
from ulda.io.images import (
    UPRIGHT,
    Header,
    Pixels,
    Size,
    read_header,
    read_photo,
    turned,
    turned_size,
)

_DRAWN_UPRIGHT = ("labelme", "sand-fire", "yolo")
"""Formats whose own tools follow a photo's EXIF tag."""


@dataclass(frozen=True, slots=True)
class Sample:
    image: Path
    """An image file, or the labelme file that carries the image."""
    part: Part
    mask: Path | None = None
    paint: Callable[[Size, Encoding], Pixels] | None = None
    """Set where the label is drawn shapes and not an image."""

    def embedded(self) -> bytes | None:
        return embedded_image(self.image) if self.image == self.mask else None

    def read_image(self) -> Pixels:
        return read_photo(self.image, self.part.bit_depth, self.embedded())[0]

    def read(self, encoding: Encoding) -> tuple[Pixels, Pixels]:
        image, orientation = read_photo(self.image, self.part.bit_depth, self.embedded())
        return image, self.read_mask(
            Header((image.shape[1], image.shape[0]), orientation), encoding
        )

    def read_mask(self, photo: Header, encoding: Encoding) -> Pixels:
        assert self.mask
        if self.paint:
            turn = self._turn(photo, UPRIGHT)
            mask = self.paint(turned_size(photo.size, turn), encoding)
        else:
            mask, own = encoding.read(self.mask)
            turn = self._turn(photo, own)
        mask = turned(mask, turn)
        self._check_size(photo.size, (mask.shape[1], mask.shape[0]))
        if mask.shape != photo.size[::-1]:
            mask = np.array(Image.fromarray(mask).resize(photo.size, Image.Resampling.NEAREST))
        return mask

    def header(self) -> Header:
        """The image's, checked against the mask's without decoding either."""
        photo = read_header(self.image, self.embedded())
        if self.mask and not self.paint:
            mask = read_header(self.mask)
            self._check_size(
                photo.size, turned_size(mask.size, self._turn(photo, mask.orientation))
            )
        return photo

    def _turn(self, photo: Header, own: int) -> int:
        """The orientation that fits the mask to its photo, given the mask's `own` tag."""
        said = self.part.mask_orientation
        if photo.orientation == UPRIGHT or own != UPRIGHT or said == "upright":
            return UPRIGHT
        if said == "stored":
            return photo.orientation
        reshaped = turned_size(photo.size, photo.orientation) != photo.size
        sizes_tell = reshaped and not self.part.resize_masks
        if sizes_tell or self.part.mask_format in _DRAWN_UPRIGHT:
            return UPRIGHT
        raise UldaError(
            f"{self.image} is turned or mirrored by its EXIF tag (orientation "
            f"{photo.orientation}), and its size cannot tell whether {self.mask} is too. In the "
            "dataset file, set 'mask_orientation: upright' if the labels fit the photos as a "
            "viewer shows them, or 'mask_orientation: stored' if they fit the unturned pixels."
        )

    def _check_size(self, image: Size, mask: Size) -> None:
        if image == mask or (self.part.resize_masks and image != mask[::-1]):
            return
        fix = "Save both at one size."
        if image == mask[::-1]:
            fix = (
                "One is transposed or turned. Photos follow their EXIF tag: if the masks do not, "
                "set 'mask_orientation: stored' in the dataset file. Otherwise turn the mask."
            )
        raise UldaError(
            f"{self.image} is {image[0]}x{image[1]} but its mask {self.mask} is "
            f"{mask[0]}x{mask[1]}. {fix}"
        )
