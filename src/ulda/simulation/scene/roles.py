"""What a data set shows: the roles of its classes, and whether its camera sees a horizon."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ulda.data.classes import Class
from ulda.errors import UldaError, listed
from ulda.simulation.scene.settings import SceneSettings
from ulda.transforms.class_roles import Roles, find_class_roles, has_indoor_classes

_VIEWS = {
    True: "a street, a road ahead, a landscape, a field under the sky, a path outdoors",
    False: (
        "an aerial view, a satellite image, the ground seen from above, a room, a corridor, "
        "the inside of a warehouse, a close-up of an object, a microscope slide, a texture"
    ),
}
VIEW_TEXTS = {text: level for level, texts in _VIEWS.items() for text in texts.split(", ")}
"""Kinds of view, and whether each has a horizon."""
_MIN_AREA = 0.05
_MIN_VERTICAL_CONTRAST = 0.04


def find_roles(classes: Sequence[Class], settings: SceneSettings) -> Roles:
    """From the classes' names and texts, except for the roles that `settings` lists."""
    roles, names = find_class_roles({c.name: c.text for c in classes}), [c.name for c in classes]
    for role in roles:
        if (configured := getattr(settings, role)) == "auto":
            continue
        if unknown_names := [name for name in configured if name not in names]:
            raise UldaError(
                f"scene.{role} names '{unknown_names[0]}', which is not a class. Choose from: "
                f"{listed(names, 30) or 'none, since the images have no labels'}."
            )
        roles[role] = configured
    return roles


def detect_horizon_from_labels(
    labels: Tensor, classes: Sequence[Class], roles: Roles
) -> bool | None:
    """From where the sky and the ground lie in `labels` (N, H, W). None if they do not tell."""

    def measure_areas(role: str) -> tuple[float, float]:
        indices = [index for index, c in enumerate(classes) if c.name in roles[role]]
        mask = torch.isin(labels, labels.new_tensor(indices)).float()
        top, _, bottom = (float(third.mean()) for third in mask.tensor_split(3, 1))
        return top, bottom

    top, bottom = measure_areas("sky")
    if top > _MIN_AREA + 4 * bottom:
        return True
    if not roles["sky"] and has_indoor_classes({c.name: c.text for c in classes}):
        return False
    top, bottom = measure_areas("ground")
    if top > max(_MIN_AREA, bottom / 2):
        return False
    top, bottom = measure_areas("road")
    return True if bottom > _MIN_AREA + 4 * top else None


def detect_horizon_from_pixels(images: Tensor) -> bool:
    """Averaged over frames, the top and bottom of an overhead view or a close-up look alike."""
    top, _, bottom = images.tensor_split(3, 2)
    color_difference = (top.mean((0, 2, 3)) - bottom.mean((0, 2, 3))).abs().max()
    top_texture, bottom_texture = (third.diff().abs().mean() + 1e-4 for third in (top, bottom))
    texture_ratio = (top_texture / bottom_texture).log().abs()
    return bool(color_difference > _MIN_VERTICAL_CONTRAST or texture_ratio > 0.25)


def detect_horizon_from_embeddings(image_embeddings: Tensor, view_embeddings: Tensor) -> bool:
    """By a vote of the frames. `view_embeddings` are those of `VIEW_TEXTS`."""
    votes = torch.tensor(list(VIEW_TEXTS.values()))[
        (image_embeddings @ view_embeddings.T).argmax(1)
    ]
    return bool(votes.float().mean() >= 0.5)
