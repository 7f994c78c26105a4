"""Turning a graph's arithmetic into float16, wherever that can hold its values.

A CPU works such a graph out in float32, so running it there shows neither overflow nor rounding.
The values are measured instead, and the nodes that would overflow or vanish stay as they are.
`simulate_rounding` then gives a graph that rounds on a CPU as this one does on a GPU.

ONNX Runtime's converter is no substitute: it casts to float16 between any two blocked nodes.
"""

import copy
from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node

from ulda.models.onnx_session import Session

RANGE = (1e-4, 65504 / 8)
"""For a tensor's largest size, with room for images that were not measured."""
_OWN_TYPES = ("Cast", "CastLike", "If", "Loop", "Scan")
_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_HALF_SUFFIX = "/half"
_FLOAT32_FRACTIONS = (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)
"""Of the nodes, counted from the input: later layers amplify the rounding of the first."""


def _peaks(
    model: onnx.ModelProto, names: Iterable[str], images: Sequence[np.ndarray]
) -> dict[str, float]:
    probe, names = copy.deepcopy(model), list(names)
    graph = probe.graph
    graph.initializer.append(numpy_helper.from_array(np.array([-1]), "peak/flat"))
    for name in names:
        steps = (("Abs", [name]), ("Reshape", [f"Abs/{name}", "peak/flat"]))
        for op, inputs in (*steps, ("ReduceMax", [f"Reshape/{name}"])):
            graph.node.append(make_node(op, inputs, [f"{op}/{name}"]))
    graph.node.append(make_node("Concat", [f"ReduceMax/{n}" for n in names], ["peaks"], axis=0))
    del graph.output[:]
    graph.output.append(onnx.ValueInfoProto(name="peaks"))
    session = Session(probe.SerializeToString(), "cpu", graph.name)
    return dict(zip(names, np.max([session(image) for image in images], axis=0), strict=True))


def _find_feature_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that work on the image's values, from the first learned layer on each path.

    Those before it are cheap, and normalising in float16 would lose a dark frame's contrast.
    The rest compute sizes and positions.
    """
    pixels, features, nodes = {graph.input[0].name}, set[str](), []
    for node in (node for node in graph.node if node.op_type != "Shape"):
        reads_pixels = not pixels.isdisjoint(node.input)
        if not features.isdisjoint(node.input) or (reads_pixels and node.op_type in _LAYERS):
            features.update(node.output)
            nodes.append(node)
        elif reads_pixels:
            pixels.update(node.output)
    return nodes


def _values(node: onnx.NodeProto) -> list[str]:
    """Its inputs that must share one type. Resize's others are always float32."""
    return list(node.input[:1] if node.op_type == "Resize" else node.input)


def halve(model: onnx.ModelProto, images: Sequence[np.ndarray], tolerance: float) -> None:
    """In place. The graph's input and output keep their types.

    The first layers stay in float32 too, as far as is needed for an error on `images` within
    `tolerance`, a fraction of the largest output. The caller must check that it was reached.
    """
    floats, convertible = _find_convertible(model, images)
    session = Session(model.SerializeToString(), "cpu", model.graph.name)
    references = [session(image) for image in images]
    for fraction in _FLOAT32_FRACTIONS:
        trial = copy.deepcopy(model)
        _convert(trial.graph, floats, set(convertible[round(fraction * len(convertible)) :]))
        session = Session(simulate_rounding(trial).SerializeToString(), "cpu", model.graph.name)
        if all(
            np.abs(session(image) - expected).max() <= tolerance * np.abs(expected).max()
            for image, expected in zip(images, references, strict=True)
        ):
            break
    model.CopyFrom(trial)


def _find_convertible(
    model: onnx.ModelProto, images: Sequence[np.ndarray]
) -> tuple[set[str], list[str]]:
    """The float32 tensors, and in order the first output of each node that fits in float16."""
    graph, typed = model.graph, onnx.shape_inference.infer_shapes(model).graph
    weights = {t.name: t for t in graph.initializer if t.data_type == TensorProto.FLOAT}
    infos = (*typed.input, *typed.value_info, *typed.output)
    floats = {v.name for v in infos if v.type.tensor_type.elem_type == TensorProto.FLOAT}
    floats |= weights.keys()
    candidates = {
        node.output[0]: floats.intersection([*_values(node), *node.output])
        for node in _find_feature_nodes(graph)
        if node.op_type not in _OWN_TYPES and node.output[0] in floats
    }
    peaks = _peaks(model, sorted(set().union(*candidates.values()) - weights.keys()), images)
    peaks |= {name: np.abs(numpy_helper.to_array(t)).max(initial=0) for name, t in weights.items()}
    fits = {name for name, peak in peaks.items() if peak == 0 or RANGE[0] < peak < RANGE[1]}
    return floats, [name for name, tensors in candidates.items() if tensors <= fits]


def _convert(graph: onnx.GraphProto, floats: set[str], half_nodes: set[str]) -> None:
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes, made, converted = [], set(floats), []

    def in_type(name: str, half: bool) -> str:
        """The name of a tensor in that precision, which is made if it does not exist yet."""
        wanted, other = (name + _HALF_SUFFIX, name) if half else (name, name + _HALF_SUFFIX)
        if name in floats and wanted not in made:
            made.add(wanted)
            if name in weights:
                array = numpy_helper.to_array(weights[name]).astype(np.float16)
                converted.append(numpy_helper.from_array(array, wanted))
            else:
                to = TensorProto.FLOAT16 if half else TensorProto.FLOAT
                nodes.append(make_node("Cast", [other], [wanted], f"to/{wanted}", to=to))
        return wanted if name in floats else name

    for node in map(copy.deepcopy, graph.node):
        half = node.output[0] in half_nodes
        shared = len(_values(node))
        node.input[:] = [in_type(name, half and n < shared) for n, name in enumerate(node.input)]
        for n, name in enumerate(node.output):
            if half and name in floats:
                node.output[n] = name + _HALF_SUFFIX
                made ^= {name, node.output[n]}
        nodes.append(node)
    in_type(graph.output[0].name, half=False)

    read = {name for node in nodes for name in node.input}
    kept = [copy.deepcopy(t) for t in graph.initializer if t.name in read]
    del graph.node[:], graph.initializer[:], graph.value_info[:]
    graph.node.extend(nodes)
    graph.initializer.extend(kept + converted)


def simulate_rounding(model: onnx.ModelProto) -> onnx.ModelProto:
    """A float32 copy of a graph from `halve`, which rounds each float16 tensor when it is made."""
    simulation = copy.deepcopy(model)
    graph, nodes = simulation.graph, []
    for weight in graph.initializer:
        if weight.name.endswith(_HALF_SUFFIX):
            array = numpy_helper.to_array(weight).astype(np.float32)
            weight.CopyFrom(numpy_helper.from_array(array, weight.name))
    for node in map(copy.deepcopy, graph.node):
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name.endswith(_HALF_SUFFIX):
                exact, rounded = f"{name}/exact", f"{name}/rounded"
                node.output[index] = exact
                if node.op_type == "Cast":
                    node.op_type = "Identity"
                    del node.attribute[:]
                nodes.append(make_node("Cast", [exact], [rounded], to=TensorProto.FLOAT16))
                nodes.append(make_node("Cast", [rounded], [name], to=TensorProto.FLOAT))
    del graph.node[:]
    graph.node.extend(nodes)
    return simulation
