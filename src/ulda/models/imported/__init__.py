"""Other libraries' networks as segmenters. Each is built, loaded and saved by its own library."""

from ulda.models.imported.base import Imported
from ulda.models.imported.module import Module
from ulda.models.imported.onnx_graph import OnnxGraph
from ulda.models.imported.smp import Smp
from ulda.models.imported.torchvision import Torchvision
from ulda.models.imported.transformers import Transformers

KINDS = {kind.library: kind for kind in (Smp, Transformers, Torchvision, OnnxGraph, Module)}


def kind_of(backbone: str) -> type[Imported] | None:
    """By the name that a model folder records. None for ulda's own networks."""
    return KINDS.get(backbone.partition(":")[0])
