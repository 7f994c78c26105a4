"""segmentation_models.pytorch."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ulda.errors import UldaError, import_extra, listed
from ulda.io.files import read_json
from ulda.io.writing import write_json
from ulda.models.config import MOST_SIDE, InputSize, Normalisation, normalisation_of
from ulda.models.imported.base import Imported, Recorded
from ulda.models.weights import uninitialised

PREPROCESSING_FILE = "albumentations_config_eval.json"
_INTER_AREA = 3
"""The one interpolation of OpenCV's that antialiases."""
_RESIZE_STEPS = ("Resize", "LongestMaxSize", "SmallestMaxSize")


class Smp(Imported):
    library = "smp"

    def __init__(self, network: Any, architecture: Mapping[str, Any]) -> None:
        multiple = network.encoder.output_stride if network.requires_divisible_input_shape else 1
        super().__init__(network, {**architecture, "multiple": multiple})
        for module in list(network.segmentation_head.modules()):
            if type(module).__name__ == "Activation":  # which has no weights
                module.activation = nn.Identity()

    @classmethod
    def of(cls, network: Any) -> Self:
        config = {key: value for key, value in network.config.items() if key != "_model_class"}
        return cls(network, {"name": type(network).__name__, "config": config})

    @classmethod
    def read(cls, folder: Path) -> tuple[Self, Recorded]:
        smp = import_extra("segmentation_models_pytorch", "smp")
        with (
            uninitialised(),
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
        ):
            segmenter = cls.of(smp.from_pretrained(str(folder), encoder_weights=None, strict=True))
        config = read_json(folder / "config.json")
        segmenter.architecture["config"]["encoder_weights"] = config.get("encoder_weights")
        if not (folder / PREPROCESSING_FILE).is_file():
            return segmenter, Recorded()
        steps = read_json(folder / PREPROCESSING_FILE)
        segmenter.architecture["preprocessing"] = steps
        return segmenter, _recorded(
            steps, folder / PREPROCESSING_FILE, is_grey=config.get("in_channels") == 1
        )

    @classmethod
    def restore(cls, architecture: Mapping[str, Any], tensors: dict[str, Tensor]) -> Self:
        smp = import_extra("segmentation_models_pytorch", "smp")
        arguments = architecture["config"] | {"encoder_weights": None}
        with uninitialised(), warnings.catch_warnings(action="ignore"):
            network = smp.create_model(architecture["name"], **arguments)
        network.load_state_dict(tensors)
        return cls(network, architecture)

    def record(self, normalisation: Normalisation | None, size: InputSize | None) -> None:
        if normalisation or size:
            self.architecture.pop("preprocessing", None)

    def save_native(self, folder: Path) -> None:
        network: Any = self.network
        network.to(memory_format=torch.contiguous_format)
        network.config.update(self.architecture["config"])
        network.save_pretrained(folder)
        if steps := self.architecture.get("preprocessing"):
            write_json(folder / PREPROCESSING_FILE, steps)


def _iterate_steps(step: Any) -> Iterator[tuple[str, Any]]:
    """The steps of an Albumentations pipeline that change the image, with their names."""
    name = step.get("__class_fullname__", "Compose").rpartition(".")[2]
    if step.get("p", 1) == 0 and not step.get("always_apply"):
        return
    if name in ("Compose", "Sequential"):
        for child in step["transforms"]:
            yield from _iterate_steps(child)
    elif name not in ("ToTensorV2", "NoOp"):
        yield name, step


def _read_steps(content: Any, path: Path, is_grey: bool) -> dict[str, Any]:
    """By name. Raises unless ulda's own preprocessing does all that they do."""
    steps, unsupported = dict[str, Any](), []
    for name, step in _iterate_steps(content["transform"]):
        if name in _RESIZE_STEPS:
            is_supported = steps.keys().isdisjoint(_RESIZE_STEPS)
        elif name == "Normalize":
            is_supported = name not in steps and step.get("normalization", "standard") == "standard"
        else:
            is_luma = step.get("method", "weighted_average") == "weighted_average"
            is_supported = name == "ToGray" and is_grey and is_luma
        steps[name] = step
        if not is_supported:
            unsupported.append(name)
    if unsupported:
        raise UldaError(
            f"{path} has {listed(unsupported)}, which ulda does not follow: it follows one resize "
            "and one standard Normalize. Remove the step if inference does not need it, or put "
            "it in a module of your own for ulda.wrap."
        )
    return steps


def _recorded(content: Any, path: Path, is_grey: bool) -> Recorded:
    """What the Albumentations pipeline of the library's own Hub models says."""
    steps = _read_steps(content, path, is_grey)
    normalisation: Normalisation | None = None
    if step := steps.get("Normalize"):
        normalisation = normalisation_of(step["mean"], step["std"], step["max_pixel_value"] / 255)
    if step := steps.get("Resize"):
        size = {"width": step["width"], "height": step["height"]}
    elif step := steps.get("LongestMaxSize") or steps.get("SmallestMaxSize"):
        side = int(np.max(step["max_size"]))
        longer = side if "LongestMaxSize" in steps else MOST_SIDE
        size = {"width": longer, "height": side, "keep_shape": True}
    else:
        return Recorded(None, normalisation)
    antialias = step.get("interpolation") == _INTER_AREA or bool(step.get("area_for_downscale"))
    return Recorded(None, normalisation, InputSize(**size, antialias=antialias))
