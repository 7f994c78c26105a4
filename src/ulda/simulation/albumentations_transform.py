"""`RandomCondition` as an Albumentations transform."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from albumentations import DualTransform
from torch.utils.data import get_worker_info

from ulda.runtime.seeding import keyed
from ulda.transforms.user_images import UserImage
from ulda.transforms.user_inputs import UserInputs

if TYPE_CHECKING:
    from ulda.simulation.transform import RandomCondition


class AlbumentationsCondition(DualTransform):
    """Reads `mask` and `bboxes`, and changes only the images."""

    def __init__(self, transform: "RandomCondition", p: float) -> None:
        super().__init__(p=p)
        self.transform = transform

    def get_params_dependent_on_data(
        self, params: dict[str, Any], data: dict[str, Any]
    ) -> dict[str, Any]:
        # Forked workers share the state of an unseeded Compose, so their own seed is mixed in.
        worker = get_worker_info()
        rng_key = keyed(self.py_random.getrandbits(62), worker.seed if worker else 0)
        annotations = UserInputs(masks=[data["mask"]] if data.get("mask") is not None else [])
        if (boxes := data.get("bboxes")) is not None and len(boxes):
            height, width = params["shape"][:2]
            boxes = np.asarray(boxes)  # normalised corners, then the labels
            annotations.boxes.append(boxes[:, :4] * [width, height, width, height])
            annotations.labels += self._decode_labels(boxes)
        return {"rng_key": rng_key, "annotations": annotations}

    def _decode_labels(self, boxes: np.ndarray) -> list[list[Any]]:
        """The first of the `label_fields`, or else the boxes' fifth column."""
        processor = self.get_processor("bboxes")
        if processor and (names := processor.params.label_fields):
            column = boxes[:, -len(names)]
            labels = processor.label_manager.restore_field("bboxes", names[0], column)
            return [np.asarray(labels).tolist()]
        return [boxes[:, 4].tolist()] if boxes.shape[1] > 4 else []

    def apply(
        self, img: np.ndarray, rng_key: int, annotations: UserInputs, **params: Any
    ) -> np.ndarray:
        rng_keys, is_changed = torch.tensor([rng_key]), torch.tensor([True])
        changed: np.ndarray = self.transform.render_image(
            UserImage(img), annotations, rng_keys, is_changed
        )
        return changed

    def apply_to_mask(self, mask: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        return mask

    def apply_to_bboxes(self, bboxes: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        return bboxes

    def apply_to_keypoints(self, keypoints: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        return keypoints
