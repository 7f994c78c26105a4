"""Anyone's ONNX file, which can be run but not trained."""

import ast
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ulda.errors import UldaError, import_extra, reraise_out_of_memory
from ulda.io.writing import write
from ulda.models.config import InputSize, Normalisation, normalisation_of
from ulda.models.imported.base import Imported, Recorded
from ulda.models.onnx_session import MOST_BYTES, Session

_REARRANGING = (
    "Resize",
    "Upsample",
    "Transpose",
    "Identity",
    "Cast",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Slice",
)


class _Graph(nn.Module):
    """Takes and gives NCHW, whatever the file's layout, type and batch size."""

    def __init__(self, content: bytes, name: object) -> None:
        super().__init__()
        self.content, self.name = content, name
        self.sessions = {"cpu": Session(content, "cpu", name)}
        self.shape = self.sessions["cpu"].input.shape
        self.channels_last = len(self.shape) == 4 and self.shape[3] in (1, 3)
        channel_count = self.shape[3 if self.channels_last else 1] if len(self.shape) == 4 else 0
        if isinstance(channel_count, int) and channel_count not in (1, 3):
            raise UldaError(
                f"{name} takes an input of shape {self.shape}. "
                "Export it for a batch of colour or grey images, as NCHW or NHWC."
            )
        self.is_grey = channel_count == 1

    def __deepcopy__(self, _: object) -> Self:
        return self  # it never changes, and sessions cannot be copied

    def get_session(self, device: torch.device) -> Session:
        if (key := str(device)) not in self.sessions:
            self.sessions[key] = Session(self.content, key, self.name)
        return self.sessions[key]

    def forward(self, x: Tensor, names: list[str]) -> dict[str, Tensor]:
        session, pixels = self.get_session(x.device), x.movedim(1, -1) if self.channels_last else x
        if session.dtype == np.uint8:
            pixels = (255 * pixels).round()
        count = self.shape[0] if isinstance(self.shape[0], int) else 1
        batches = (np.repeat(image[None].cpu().numpy(), count, 0) for image in pixels)
        results = zip(*(session.run(batch, names) for batch in batches), strict=True)
        outputs = {}
        for name, arrays in zip(names, results, strict=True):
            if isinstance(arrays[0], np.ndarray) and arrays[0].dtype.kind in "fiub":
                output = np.concatenate(
                    [np.atleast_1d(a)[: 1 if count > 1 else None] for a in arrays]
                )
                output = output.astype("f" if output.dtype.kind == "f" else "q")
                outputs[name] = torch.from_numpy(output).to(x.device)
        return outputs


def _parse_class_names(metadata: Mapping[str, str], path: Path) -> tuple[str, ...] | None:
    """ulda's `classes`, or `names` as Ultralytics writes them: a dict from index to name."""
    if "ulda" in metadata:
        return tuple(json.loads(metadata["classes"]))
    if "names" not in metadata:
        return None
    try:
        literal = ast.literal_eval(metadata["names"])
        pairs = literal.items() if isinstance(literal, dict) else enumerate(literal)
        by_index = {int(index): str(name) for index, name in pairs}
        names = tuple(by_index[index] for index in range(len(by_index)))
    except (KeyError, RecursionError, SyntaxError, TypeError, ValueError) as error:
        raise UldaError(
            f"The metadata 'names' of {path} is {metadata['names']!r:.80}. Make it a list of "
            "class names or a dict of them by index from 0, or remove it."
        ) from error
    if all(re.fullmatch(r"(class_?|LABEL_)?\d+", name) for name in names):
        return None
    return ("background", *names) if len(names) == 1 else names  # one channel is two classes


class OnnxGraph(Imported):
    library = "onnx"
    has_known_outputs = False
    network: _Graph

    @classmethod
    def read(cls, path: Path) -> tuple[Self, Recorded]:
        onnx = import_extra("onnx", "export")
        try:
            model = onnx.load(path)  # with any external data
        except Exception as error:  # protobuf's errors and onnx's share no base class
            reraise_out_of_memory(error)
            raise UldaError(
                f"{path} is damaged, is not an ONNX file, or lacks its data file. Export it again."
            ) from error
        if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > MOST_BYTES:
            raise UldaError(f"{path} is over the limit of 2 GB. Import its PyTorch network.")
        graph = _Graph(model.SerializeToString(), path)
        makers = {name: node for node in model.graph.node for name in node.output}
        architecture: dict[str, Any] = {"name": path.stem, "label_outputs": []}
        for output in model.graph.output:
            last = makers.get(output.name)
            while last and last.op_type in _REARRANGING:
                last = makers.get(last.input[0])
            if last and last.op_type == "ArgMax":  # whose indices may have been cast to floats
                architecture["label_outputs"].append(output.name)
        if graph.is_grey:
            architecture["channel_order"] = "grey"

        session = graph.sessions["cpu"]
        height, width = graph.shape[1:3] if graph.channels_last else graph.shape[2:]
        fixed = isinstance(height, int) and isinstance(width, int)
        ours = "ulda" in session.metadata
        return cls(graph, architecture), Recorded(
            _parse_class_names(session.metadata, path),
            normalisation_of(0, 1) if ours or session.dtype == np.uint8 else None,
            InputSize(width=width, height=height) if fixed else None,
        )

    @classmethod
    def restore(cls, architecture: Mapping[str, Any], tensors: dict[str, Tensor]) -> Self:
        return cls(_Graph(tensors["graph"].numpy().tobytes(), architecture["name"]), architecture)

    def record(self, normalisation: Normalisation | None, size: InputSize | None) -> None:
        takes_bytes = self.network.sessions["cpu"].dtype == np.uint8
        if takes_bytes and normalisation not in (None, normalisation_of(0, 1)):
            raise UldaError(
                f"{self.network.name} takes bytes, so it normalises them itself. "
                "Leave out --normalize."
            )

    def tensors(self) -> dict[str, Tensor]:
        return {"graph": torch.frombuffer(bytearray(self.network.content), dtype=torch.uint8)}

    def save_native(self, folder: Path) -> None:
        write(folder / "model.onnx", self.network.content)

    def compute_outputs(self, x: Tensor) -> dict[str, Tensor]:
        names, key = self.network.sessions["cpu"].output_names, self.probed.output_key
        if "label_outputs" in self.architecture:
            label_outputs = self.architecture["label_outputs"]
        else:  # earlier model folders describe the first output alone
            key, label_outputs = names[0], names[:1] if self.architecture["labels"] else []
        outputs = self.network(x, [key] if key else names)
        return {name: out.long() if name in label_outputs else out for name, out in outputs.items()}

    def convert_output(self, output: Tensor) -> Tensor:
        """Class indices become scores of 0 and 1, for which it needs the number of `classes`."""
        out, count = output, self.architecture["classes"]
        if not out.is_floating_point():
            labels = out.flatten(0, 1) if out.ndim == 4 and out.shape[1] == 1 else out.squeeze(-1)
            if labels.min() < 0 or labels.max() >= count:
                raise UldaError(
                    f"{self.network.name} gives class indices from {int(labels.min())} to "
                    f"{int(labels.max())}, but has {count} classes. Import it with all of them."
                )
            return F.one_hot(labels.long(), count).movedim(-1, 1).float()
        if out.ndim == 3:
            return out[:, None]
        first, last = (out.shape[axis] in (count, 1) for axis in (1, 3))
        return (
            out.movedim(-1, 1) if (last if first != last else self.network.channels_last) else out
        )
