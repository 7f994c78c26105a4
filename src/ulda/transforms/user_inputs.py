"""Finding the images, masks, boxes and labels among the arguments of a torchvision transform."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Number
from os import PathLike
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms.v2.functional import convert_bounding_box_format

from ulda.data.classes import IGNORE
from ulda.errors import UldaError

_PIXEL_TYPES = (Tensor, np.ndarray, Image.Image)
_KEYS = {
    "images": ("image", "images", "img", "imgs", "pixel_values"),
    "masks": ("mask", "masks", "segmentation", "seg", "target", "label", "labels", "annotation"),
    "boxes": ("boxes", "bboxes", "bbox"),
    "labels": ("label", "labels", "class_labels"),
}


@dataclass
class UserInputs:
    """The inputs by what they are, each in the order of the arguments."""

    images: list[Any] = field(default_factory=list)
    masks: list[Any] = field(default_factory=list)
    boxes: list[Any] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)
    """Of the boxes."""

    @classmethod
    def collect(cls, arguments: Sequence[Any]) -> "UserInputs":
        """By type, then by dictionary key. Otherwise the first is the image, and the second its
        mask or boxes."""
        inputs = cls()
        if len(arguments) == 2 and isinstance(arguments[1], str | PathLike | None):
            raise UldaError(
                f"The mask is a {type(arguments[1]).__name__}. Pass a tensor, array or PIL image, "
                "or leave it out."
            )
        unnamed = inputs._add(arguments, None)
        if unnamed and not inputs.images:
            inputs.images.append(unnamed.pop(0))
        if not inputs.images:
            types = ", ".join(type(argument).__name__ for argument in arguments) or "no argument"
            raise UldaError(
                f"RandomCondition found no image in its inputs ({types}). Pass a PIL image, an "
                "array or a tensor, alone or under the key 'image'."
            )
        for value in unnamed:
            inputs._add_by_shape(value)
        return inputs

    def select_annotations(self, index: int) -> "UserInputs":
        """Those of image `index`: its own where each image has one, or else all."""

        def select(values: list[Any]) -> list[Any]:
            return [values[index]] if len(values) == len(self.images) else values

        return UserInputs([], select(self.masks), select(self.boxes), select(self.labels))

    def has_one_instance(self, class_indices: Tensor) -> bool:
        """Whether the mask is the binary mask (1, H, W) of a detection target's only object."""
        is_single = [len(labels) for labels in self.labels] == [1] and bool(self.boxes)
        return is_single and len(_get_shape(self.masks[0])) == 3 and class_indices.max().item() <= 1

    def _add(self, value: Any, key: str | None) -> list[Any]:
        """Returns the arrays that neither their type nor their key identifies."""
        if isinstance(value, Mapping):
            return [x for name, item in value.items() for x in self._add(item, str(name).lower())]
        if isinstance(value, list | tuple):
            if key in _KEYS["labels"] and all(isinstance(x, Number | str) for x in value):
                self.labels.append(value)
                return []
            if not _is_number_table(value):
                return [x for item in value for x in self._add(item, key)]
            if key is not None and key not in _KEYS["boxes"]:
                return []
            value = np.array(value)
        if not isinstance(value, _PIXEL_TYPES) or isinstance(value, tv_tensors.KeyPoints):
            return []
        if isinstance(value, tv_tensors.BoundingBoxes) or key in _KEYS["boxes"]:
            self.boxes.append(value)
        elif isinstance(value, tv_tensors.Mask):
            self.masks.append(value)
        elif key in _KEYS["labels"] and len(_get_shape(value)) == 1:
            self.labels.append(value)
        elif key in _KEYS["masks"] and len(_get_shape(value)) > 1:
            self._add_by_shape(value)
        elif isinstance(value, tv_tensors.Image | tv_tensors.Video) or key in _KEYS["images"]:
            self.images.append(value)
        elif key is None:
            return [value]
        return []

    def _add_by_shape(self, value: Any) -> None:
        shape = _get_shape(value)
        if len(shape) > 1 and shape[-1] == 4 and not self._has_image_size(shape):
            self.boxes.append(value)
        elif len(shape) == 1 and self.boxes:
            self.labels.append(value)
        elif len(shape) > 1:
            self.masks.append(value)

    def _has_image_size(self, shape: Sequence[int]) -> bool:
        return any(tuple(shape[-2:]) == _get_size(image) for image in self.images)

    def replace_images(self, value: Any, replacements: Mapping[int, Any]) -> Any:
        """`value`, with each image replaced by the entry of its `id`, in the same containers."""
        if id(value) in replacements:
            return replacements[id(value)]
        if not isinstance(value, Mapping | list | tuple):
            return value
        originals = list(value.values() if isinstance(value, Mapping) else value)
        items = [self.replace_images(item, replacements) for item in originals]
        if all(item is original for item, original in zip(items, originals, strict=True)):
            return value
        if isinstance(value, Mapping):
            copy: Any = value.copy() if hasattr(value, "copy") else dict(value)
            copy.update(zip(value, items, strict=True))
            return copy
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def _is_number_table(rows: Sequence[Any]) -> bool:
    return bool(rows) and all(
        isinstance(row, list | tuple)
        and len(row) == len(rows[0]) > 0
        and all(isinstance(x, Number) for x in row)
        for row in rows
    )


def _get_shape(value: Any) -> tuple[int, ...]:
    return (value.height, value.width) if isinstance(value, Image.Image) else tuple(value.shape)


def _get_size(image: Any) -> tuple[int, ...]:
    shape = _get_shape(image)
    return shape[-3:-1] if isinstance(image, np.ndarray) and len(shape) > 2 else shape[-2:]


def convert_mask(mask: Any, shape: tuple[int, int, int], class_count: int) -> Tensor | None:
    """Class indices of `shape` (N, H, W), with -1 to ignore. None for instance masks."""
    if not isinstance(mask, Tensor):
        if (array := np.array(mask)).dtype.kind not in "biuf":
            raise UldaError(f"The mask has the dtype {array.dtype}. Pass class indices.")
        if array.shape[-3:] == (*shape[1:], 1):
            array = array[..., 0]
        mask = torch.from_numpy(array.astype(np.float32 if array.dtype.kind == "f" else np.int32))
    mask = mask.as_subclass(Tensor)
    has_image_size = mask.shape[-2:] == shape[1:]
    has_pixel_count = mask.numel() == np.prod(shape)
    if has_image_size and not has_pixel_count and ((mask <= 1) | (mask == 255)).all():
        return None
    if not (has_image_size and has_pixel_count):
        raise UldaError(
            f"The mask has shape {tuple(mask.shape)} for {shape[0]} image(s) of {shape[1:]}. "
            "Pass one class index for each pixel."
        )
    if mask.is_floating_point() and not (mask == mask.round()).all():
        raise UldaError(
            f"The mask has fractions, from {mask.min():.3g} to {mask.max():.3g}. Pass class "
            "indices: ToTensor divides them by 255, so use PILToTensor or tv_tensors.Mask, and "
            "resize with the nearest neighbour."
        )
    indices = mask.reshape(shape).long().clamp(min=-1)
    if class_count <= IGNORE:
        indices.masked_fill_(indices == IGNORE, -1)
    if class_count and (max_index := int(indices.max())) >= class_count:
        raise UldaError(
            f"The mask has the value {max_index}, but there are {class_count} classes. "
            f"Pass class indices, with {IGNORE} or a negative number to ignore, "
            "or name your own with 'classes'."
        )
    return indices


def convert_boxes(boxes: Any, size: tuple[int, int]) -> Tensor:
    """(..., K, 4) as left, top, right and bottom in pixels, which plain arrays must be already."""
    if isinstance(boxes, tv_tensors.BoundingBoxes):
        if tuple(boxes.canvas_size) != size:
            raise UldaError(
                f"The boxes have canvas_size={tuple(boxes.canvas_size)} for an image of {size}. "
                "Pass the image's (height, width)."
            )
        is_rotated = tv_tensors.is_rotated_bounding_format(boxes.format)
        formats = tv_tensors.BoundingBoxFormat
        points = convert_bounding_box_format(
            boxes.as_subclass(Tensor).float(),
            boxes.format,
            formats.XYXYXYXY if is_rotated else formats.XYXY,
        ).unflatten(-1, (-1, 2))
        return torch.cat([points.amin(-2), points.amax(-2)], -1)
    corners = boxes if isinstance(boxes, Tensor) else torch.tensor(np.array(boxes, np.float32))
    if not corners.numel():
        return corners.new_zeros(0, 4).float()
    if corners.shape[-1] != 4 or not (corners[..., 2:] >= corners[..., :2]).all():
        raise UldaError(
            f"The boxes, of shape {tuple(corners.shape)}, are not rows of left, top, right and "
            "bottom. Pass those in pixels, or tv_tensors.BoundingBoxes with their format."
        )
    return torch.atleast_2d(corners).float()
