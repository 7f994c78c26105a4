"""Turning an ONNX graph's products into 8-bit ones, with ONNX Runtime's tools."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node
from onnxruntime import quantization as tools

from ulda.exporting.rounding import Feed, round_again
from ulda.runtime.progress import Progress

STEM = 3
"""In convolutions."""
_QUANTISED = ["Conv", "Add", "AveragePool", "MaxPool", "Relu", "Concat", "Resize"]
_WEIGHTS = {"per_channel": True, "reduce_range": True, "weight_type": tools.QuantType.QInt8}


def _scale_each_token(graph: onnx.GraphProto) -> list[str]:
    """Rewrite each `x @ weight` as `(x / peak) @ weight * peak`, with a peak for each token.

    A few of a ViT's tokens are huge, and a range that covered them would round the rest to 0.
    Returns the names of the new products.
    """
    weights, nodes = {tensor.name for tensor in graph.initializer}, []
    for name, value in (("last_axis", np.array([-1], np.int64)), ("least_peak", np.float32(1e-6))):
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    for node in graph.node:
        if node.op_type != "MatMul" or node.input[1] not in weights:
            nodes.append(node)
            continue
        (x, weight), (y,) = node.input, node.output
        steps = {
            f"{y}_sizes": ("Abs", x),
            f"{y}_largest": ("ReduceMax", f"{y}_sizes", "last_axis"),
            f"{y}_peak": ("Add", f"{y}_largest", "least_peak"),
            f"{y}_tokens": ("Div", x, f"{y}_peak"),
            f"{y}_product": ("MatMul", f"{y}_tokens", weight),
            y: ("Mul", f"{y}_product", f"{y}_peak"),
        }
        nodes += [make_node(op, reads, [out], f"to_{out}") for out, (op, *reads) in steps.items()]
    del graph.node[:]
    graph.node.extend(nodes)
    return [node.name for node in nodes if node.op_type == "MatMul" and node.input[1] in weights]


def _ends(graph: onnx.GraphProto) -> list[str]:
    """The nodes that stay exact: the stem, which rounding harms most, and the logits."""
    nodes = [node for node in graph.node if node.op_type != "Shape"]
    depth: dict[str, int] = {}
    for node in nodes:
        before = max((depth.get(name, 0) for name in node.input), default=0)
        depth |= dict.fromkeys(node.output, before + (node.op_type == "Conv"))
    convolved: set[str] = set()  # what reaches another convolution
    for node in reversed(nodes):
        if node.op_type == "Conv" or convolved.intersection(node.output):
            convolved.update(node.input)
    return [n.name for n in nodes if depth[n.output[0]] <= STEM or n.output[0] not in convolved]


def _weights_of(kind: str, graph: onnx.GraphProto) -> int:
    used = {node.input[1] for node in graph.node if node.op_type == kind}
    return sum(math.prod(tensor.dims) for tensor in graph.initializer if tensor.name in used)


def _with_fixed_ranges(
    exact: Path, path: Path, frames: Sequence[Feed], progress: Progress, **options: Any
) -> None:
    unread = progress.track(frames, "Finding ranges", len(frames))

    class Reader(tools.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(unread, None)

    tools.quantize_static(
        exact,
        path,
        Reader(),
        activation_type=tools.QuantType.QUInt8,
        **options,
        **_WEIGHTS,
    )


def quantise(
    exact: Path, path: Path, frames: Sequence[Feed], progress: Progress, portable: bool = False
) -> None:
    """A convolutional network gets fixed ranges, and a transformer finds them as it runs.

    A `portable` transformer gets fixed ones for its scaled tokens, with the common operators.
    """
    model, disabled = onnx.load(exact), logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))  # its advice is for its own callers
    try:
        if _weights_of("MatMul", model.graph) > _weights_of("Conv", model.graph):
            products = _scale_each_token(model.graph)
            onnx.save(model, scaled := exact.with_suffix(".scaled.onnx"))
            if portable:
                inputs_only = {"OpTypesToExcludeOutputQuantization": ["MatMul"]}
                _with_fixed_ranges(
                    scaled,
                    path,
                    frames,
                    progress,
                    op_types_to_quantize=["MatMul"],
                    nodes_to_quantize=products,
                    extra_options=inputs_only,
                )
            else:
                tools.quantize_dynamic(scaled, path, op_types_to_quantize=["MatMul"], **_WEIGHTS)
        else:
            _with_fixed_ranges(
                exact,
                path,
                frames,
                progress,
                op_types_to_quantize=_QUANTISED,
                nodes_to_exclude=_ends(model.graph),
                extra_options={"CalibMovingAverage": True},  # a typical range, not the widest
            )
    finally:
        logging.disable(disabled)
    quantised = onnx.load(path)
    round_again(model, quantised, progress.track(frames, "Calibrating", len(frames)), progress)
    onnx.save(quantised, path)
