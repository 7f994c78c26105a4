"""Working out, before it is saved, what a graph of one size would compute the same each time."""

import onnx
from onnx import numpy_helper
from onnx.utils import Extractor
from onnxruntime import InferenceSession
from onnxscript.optimizer import remove_unused_nodes


def fold_resized_weights(model: onnx.ModelProto) -> None:
    """Such as a ViT's positions, whose bicubic Resize is not among TensorRT's modes."""
    graph, varying = model.graph, {model.graph.input[0].name}
    for node in graph.node:
        if varying.intersection(node.input):
            varying.update(node.output)
    nodes = [n for n in graph.node if n.op_type == "Resize" and n.output[0] not in varying]
    if not (names := [node.output[0] for node in nodes]):
        return
    part = Extractor(model).extract_model([], names).SerializeToString()
    values = InferenceSession(part, providers=["CPUExecutionProvider"]).run(names, {})
    for node, name, value in zip(nodes, names, values, strict=True):
        graph.node.remove(node)
        graph.initializer.append(numpy_helper.from_array(value, name))
    remove_unused_nodes(model)
