"""The record of what produced a set of scores."""

import platform
from collections.abc import Iterable
from importlib import metadata
from typing import Any

from ulda.evaluation.caveats import trained_on_renderer
from ulda.evaluation.domains import Domain
from ulda.inference.model import Model
from ulda.inference.onnx_model import OnnxModel
from ulda.inference.torch_model import TorchModel
from ulda.io.files import sha256
from ulda.runtime.versions import get_version

_LIBRARIES = ("ulda", "torch", "timm", "open_clip_torch", "numpy", "pillow")
_EXTRAS = ("onnxruntime", "segmentation-models-pytorch", "transformers", "av")


def versions() -> dict[str, str]:
    installed = [name for name in _EXTRAS if any(metadata.distributions(name=name))]
    found = {name: get_version(name) for name in (*_LIBRARIES, *installed)}
    return found | {"python": platform.python_version()}


def model_record(model: Model) -> dict[str, Any]:
    """The checksum is that of an ONNX file, or of a folder's `model.safetensors`."""
    config = model.config
    return {
        "model": model.name,
        "sha256": sha256(model.path) if isinstance(model, OnnxModel) else config.sha256,
        "backbone": config.backbone,
        "method": config.method,
        "prompts": [prompt.text for prompt in config.prompts],
        "seed": config.run.get("seed"),
        "data_digest": config.run.get("data_digest"),
        "scales": model.sizing.scales,
        "device": model.runtime.device.type if isinstance(model, TorchModel) else None,
        "precision": model.runtime.precision if isinstance(model, TorchModel) else None,
        "trained_on_renderer": trained_on_renderer(config),
        "zero_shot": config.is_zero_shot,
    }


def data_records(domains: Iterable[Domain]) -> list[dict[str, Any]]:
    return [
        {
            "data": domain.dataset.origin,
            "split": domain.name,
            "images": len(domain.split),
            "digest": domain.split.digest(),
        }
        for domain in domains
    ]
