"""Backbones by name."""

from collections.abc import Mapping
from typing import Any

from ulda.config.defaults import CLIP_BACKBONE, MOBILE_BACKBONE
from ulda.errors import UldaError, reraise_out_of_memory, unknown
from ulda.io.files import PathLike
from ulda.models.backbone import Backbone
from ulda.models.clip_resnet import ClipResNet
from ulda.models.weights import CLIP_FILES, CLIP_REPOSITORY, pretrained_files, read_tensors

_TIMM_NAMES = {
    "dinov2-s": "vit_small_patch14_dinov2.lvd142m",
    "dinov2-b": "vit_base_patch14_dinov2.lvd142m",
    "dinov2-l": "vit_large_patch14_dinov2.lvd142m",
    MOBILE_BACKBONE: "mobilenetv3_large_100.ra_in1k",
}


def is_backbone(name: str) -> bool:
    return name == CLIP_BACKBONE or name in _TIMM_NAMES or name.startswith("timm:")


def check_backbone(name: str) -> None:
    if not is_backbone(name):
        raise unknown("backbone", name, [CLIP_BACKBONE, *_TIMM_NAMES, "timm:NAME"])


def get_weights_pattern(name: str) -> str:
    """Return a glob for the backbone's subdirectory in a weights directory."""
    if name == CLIP_BACKBONE:
        return CLIP_REPOSITORY.partition("/")[2]
    return _TIMM_NAMES.get(name, name.removeprefix("timm:")) + "*"


def pretrained_backbone(name: str, weights: PathLike | None) -> Backbone:
    check_backbone(name)
    if name != CLIP_BACKBONE:
        from ulda.models.timm_backbone import TimmBackbone  # timm takes seconds to import

        known = _TIMM_NAMES.get(name, name.removeprefix("timm:"))
        decoder = "fast" if name == MOBILE_BACKBONE else "stride-2"
        return TimmBackbone.pretrained(known, weights, decoder=decoder)
    _, path = pretrained_files(CLIP_REPOSITORY, CLIP_FILES, weights)
    try:
        return ClipResNet.from_clip(read_tensors(path), "visual.")
    except (KeyError, RuntimeError) as error:
        reraise_out_of_memory(error)
        raise UldaError(f"{path} is not {CLIP_REPOSITORY}. Get it again.") from error


def empty_backbone(name: str, architecture: Mapping[str, Any]) -> Backbone:
    """The network of a model folder, before its weights are loaded."""
    if name == CLIP_BACKBONE:
        return ClipResNet(**architecture)
    from ulda.models.timm_backbone import TimmBackbone

    return TimmBackbone(**architecture)
