"""torchvision's segmentation networks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from ulda.errors import unknown
from ulda.models.imported.base import Imported
from ulda.models.state_dicts import read_checkpoint, select_network
from ulda.models.weights import uninitialised


def _get_classifier_key(name: str) -> str:
    from torchvision import models

    if name not in (names := models.list_models(models.segmentation)):
        raise unknown("torchvision network", name, names)
    return f"classifier.{'low_classifier' if name.startswith('lraspp') else 4}.bias"


class Torchvision(Imported):
    library = "torchvision"

    @classmethod
    def read(cls, name: str, checkpoint: Path, key: str | None) -> Self:
        marker = _get_classifier_key(name)
        tensors = select_network(read_checkpoint(checkpoint), marker, key, checkpoint)
        return cls.restore({"name": name} | ({"checkpoint_key": key} if key else {}), tensors)

    @classmethod
    def restore(cls, architecture: Mapping[str, Any], tensors: dict[str, Tensor]) -> Self:
        """The weights say how many classes it has, and whether it has an auxiliary head."""
        from torchvision import models

        name = architecture["name"]
        arguments: dict[str, Any] = {"num_classes": len(tensors[_get_classifier_key(name)])}
        if "aux_classifier.4.bias" in tensors:
            arguments["aux_loss"] = True
        with uninitialised():
            network = models.get_model(name, weights=None, weights_backbone=None, **arguments)
            if "aux_loss" in arguments:  # people often swap only the main head's last layer
                aux = network.aux_classifier
                aux[4] = type(aux[4])(aux[4].in_channels, len(tensors["aux_classifier.4.bias"]), 1)
        network.load_state_dict(tensors)
        return cls(network, {**architecture, "state_dict": True})
