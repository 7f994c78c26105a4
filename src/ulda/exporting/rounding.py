"""Rounding a graph's weights so that their errors cancel on the inputs that they really get.

A layer's input channels are far from independent, so the error of rounding one channel's weights
can be made up for by the channels that are rounded later. This is GPTQ (Frantar et al., 2023).
"""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper
from torch import Tensor

from ulda.runtime.progress import Progress

Feed = dict[str, np.ndarray]
"""A graph's inputs, by name."""

LARGEST = 64
"""Weights keep 7 bits, or their sums would overflow on processors without VNNI."""
DAMPING = 0.01
PIXELS_SAMPLED = 600
_BLOCK = 64


def compensated(weights: Tensor, moments: Tensor) -> Tensor:
    """Whole numbers for weights (inputs, outputs), given the second moments of the inputs."""
    order = moments.diag().argsort(descending=True)
    weights, moments = weights[order], moments[order][:, order].double()
    energy = moments.diag()
    moments += torch.diag(DAMPING * (energy + 1e-3 * energy.mean()) + 1e-20)
    factor = torch.linalg.cholesky(moments.flip(0, 1)).flip(0, 1)
    passed_on = (factor / factor.diag()).T.float().contiguous()
    rounded, errors = torch.empty_like(weights), torch.empty_like(weights)
    for start in range(0, len(weights), _BLOCK):
        block = slice(start, start + _BLOCK)
        wanted = weights[block] + passed_on[block, :start] @ errors[:start]
        for n, row in enumerate(wanted, start):
            row += passed_on[n, start:n] @ errors[start:n]
            rounded[n] = row.round().clamp(-LARGEST, LARGEST)
            errors[n] = weights[n] - rounded[n]
    return rounded[order.argsort()]


def _moments(
    model: onnx.ModelProto, axes: dict[str, int], frames: Iterable[Feed]
) -> dict[str, Tensor]:
    """The second moments of the named tensors' channels, which lie along the given axes."""
    probe = copy.deepcopy(model)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in axes)
    session = onnxruntime.InferenceSession(
        probe.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    moments: dict[str, Any] = dict.fromkeys(axes, 0)
    for frame in frames:
        for (name, axis), array in zip(axes.items(), session.run(None, frame), strict=True):
            x = torch.from_numpy(array).movedim(axis, 0).flatten(1)
            x = x[:, :: x.shape[1] // PIXELS_SAMPLED | 1]  # odd, so as not to keep to some columns
            moments[name] += x @ x.T
    return moments


def round_again(
    exact: onnx.ModelProto, quantised: onnx.ModelProto, frames: Iterable[Feed], progress: Progress
) -> None:
    """Replace the whole numbers that ONNX Runtime chose in `quantised`, keeping its scales."""
    floats, stored = ({t.name: t for t in m.graph.initializer} for m in (exact, quantised))
    layers = [
        node
        for node in exact.graph.node
        if node.op_type in ("Conv", "MatMul")
        and f"{node.input[1]}_quantized" in stored
        and not any(a.name == "group" and a.i > 1 for a in node.attribute)
    ]
    axes = {node.input[0]: 1 if node.op_type == "Conv" else -1 for node in layers}
    moments = _moments(exact, axes, frames) if layers else {}
    inputs: dict[str, list[str]] = {}  # with several scales, a weight has an input for each
    for node in layers:
        inputs.setdefault(node.input[1], []).append(node.input[0])
    for name, names in progress.track(inputs.items(), "Rounding", len(inputs)):
        weight, scale = (
            torch.tensor(numpy_helper.to_array(t)) for t in (floats[name], stored[f"{name}_scale"])
        )
        # As (inputs, ..., outputs), which is a MatMul's order already.
        places = (0, -1) if weight.ndim > 2 else (0, 0)
        steps = weight.movedim(*places) / scale
        whole = compensated(steps.flatten(1), torch.stack([moments[x] for x in names]).sum(0))
        array = whole.view(steps.shape).movedim(*places[::-1]).to(torch.int8).numpy()
        stored[f"{name}_quantized"].CopyFrom(numpy_helper.from_array(array, f"{name}_quantized"))
