"""The model folder: `config.json`, `model.safetensors` and a model card."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ulda.errors import UldaError, reraise_out_of_memory
from ulda.io.files import PathLike
from ulda.io.writing import write
from ulda.models.card import card
from ulda.models.catalogue import empty_backbone
from ulda.models.config import ModelConfig
from ulda.models.imported import Imported, kind_of
from ulda.models.segmenter import EncoderDecoder, Segmenter
from ulda.models.weights import uninitialised


def describe(segmenter: Segmenter, **fields: Any) -> ModelConfig:
    return ModelConfig(
        format_version=ModelConfig.FORMAT,
        architecture=segmenter.architecture,
        normalisation=segmenter.normalisation,
        tile=segmenter.tile,
        **fields,
    )


def save_model(folder: Path, segmenters: Sequence[Segmenter], config: ModelConfig) -> None:
    """One segmenter for each of the config's heads. Ours must all have the same backbone."""
    write(folder / "README.md", card(config))
    networks = [one.tensors() for one in segmenters if isinstance(one, Imported)]
    tensors = {f"networks.{n}.{k}": v for n, own in enumerate(networks) for k, v in own.items()}
    config.write(folder, tensors if networks else _ours(segmenters).state_dict())


def _ours(segmenters: Sequence[Segmenter]) -> nn.Module:
    heads = nn.ModuleList(segmenter.get_submodule("head") for segmenter in segmenters)
    return nn.ModuleDict({"backbone": segmenters[0].encoder, "heads": heads})


def _restored(config: ModelConfig, tensors: dict[str, Tensor]) -> Sequence[Segmenter]:
    if kind := kind_of(config.backbone):
        networks = []
        for prefix in (f"networks.{number}." for number in range(len(config.heads))):
            own = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
            networks.append(kind.restore(config.architecture, own))
            networks[-1].set_normalisation(config.normalisation)
        return networks
    with uninitialised():
        backbone = empty_backbone(config.backbone, config.architecture)
        backbone.set_normalisation(**config.normalisation)
        ours = [
            EncoderDecoder(backbone, backbone.new_head(len(config.classes))) for _ in config.heads
        ]
    _ours(ours).load_state_dict(tensors)
    return ours


def load_heads(model: PathLike) -> tuple[dict[str, Segmenter], ModelConfig]:
    """A segmenter for each head, by name."""
    folder = ModelConfig.locate(model)
    config, tensors = ModelConfig.read(folder)
    try:
        segmenters = _restored(config, tensors)
    except (KeyError, IndexError, RuntimeError, TypeError, ValueError) as error:
        reraise_out_of_memory(error)
        raise UldaError(
            f"{folder / config.JSON_FILE} does not describe the weights beside it "
            f"({textwrap.shorten(str(error), 200)}). Restore the folder from a copy."
        ) from error
    return {name: one.eval() for name, one in zip(config.heads, segmenters, strict=True)}, config
