"""Running a file that `ulda export` wrote. Its masks need no PyTorch."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ulda.errors import UldaError
from ulda.inference import arrays
from ulda.inference.model import Model, Shared
from ulda.inference.sizing import MOST_LOGITS, Size
from ulda.io.files import sha256
from ulda.io.images import Pixels
from ulda.models.config import ModelConfig
from ulda.models.onnx_session import Session
from ulda.runtime.progress import Progress

if TYPE_CHECKING:
    from torch import Tensor

    from ulda.models.backbone import Edits

LABELS = "labels"
"""The output's name in a graph that takes the argmax itself."""
_SMALL_BYTES = 2**26


class OnnxModel(Model):
    def __init__(
        self,
        path: Path,
        progress: Progress,
        device: str = "cpu",
        mosaic: bool = False,
        streaming: bool = False,
    ) -> None:
        """`streaming` is for many frames, with other threads that read and write them."""
        if not path.is_file():
            raise UldaError(f"The model {path} does not exist. Check the path.")
        self.path, self.session = path, Session(path, device, path, spinning=not streaming)
        if streaming and path.stat().st_size < _SMALL_BYTES:  # its layers are too short to share
            self.frames_at_once = 2
        try:
            content = json.loads(self.session.metadata["ulda"])
        except (KeyError, ValueError) as error:
            raise UldaError(
                f"{path} was not made by 'ulda export'. Run 'ulda import' on it."
            ) from error
        config = ModelConfig.parse(content, path)
        super().__init__(str(path), config.sized(None, mosaic), progress)
        # Before format 3, every graph sized its input as a mosaic.
        built_in = config.mosaic or not config.least_side or content["format_version"] < 3
        if mosaic and not built_in:
            raise UldaError(f"{path} has its sizing built in. Export it again with --mosaic.")
        self.in_graph = replace(self.sizing.in_graph(), mosaic=built_in)
        self.has_one_size = isinstance(self.session.input.shape[2], int)
        self.gives_labels = self.session.output.name == LABELS

    def arithmetic(self) -> str:
        return sha256(self.path)

    def graph_input(self, pixels: Pixels, size: Size) -> np.ndarray:
        """The graph resizes the image itself, unless it would choose another size."""
        own = pixels.shape[:2]
        too_large = own[0] * own[1] * len(self.classes) > MOST_LOGITS
        another = too_large or self.in_graph.working_size(*own) != size
        resize = self.has_one_size or (another and not self.sizing.mosaic)
        as_bytes, antialias = bool(self.sizing.input_size), self.sizing.antialias
        return arrays.graph_input(pixels, size if resize else own, as_bytes, antialias)

    def mask(self, pixels: Pixels) -> Pixels:
        mask = np.empty(pixels.shape[:2], np.uint8)
        for tile in self.tiles(pixels):
            part = tile.of(pixels)
            [output] = self.session(self.graph_input(part, tile.size))
            if not self.gives_labels:
                self.require_finite(output := output.astype(np.float32, copy=False))
            decide = arrays.nearest if self.gives_labels else arrays.argmax
            tile.paste(decide(output, part.shape[:2]), mask)
        return mask

    def predict_batch(
        self, images: Pixels, shared: Shared | None = None, edits: Edits | None = None
    ) -> tuple[Tensor, Tensor]:
        """`mask` has already checked the logits, so their sum is given as 0."""
        import torch

        return torch.from_numpy(np.stack([self.mask(image) for image in images])), torch.zeros(())

    def coarse_logits(
        self, pixels: Pixels, size: Size, shared: Shared | None = None, edits: Edits | None = None
    ) -> Tensor:
        import torch

        if self.gives_labels:
            raise UldaError(
                f"{self.name} gives labels, and this needs logits. Use the model's folder, or "
                "export it again without --output labels."
            )
        return torch.from_numpy(self.session(self.graph_input(pixels, size))).float()
