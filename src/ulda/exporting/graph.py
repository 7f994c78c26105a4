"""One self-contained ONNX file: writing it, and checking it against PyTorch."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ulda.data.batch import to_tensor
from ulda.data.synthetic import draw_scene
from ulda.errors import UldaError, import_extra
from ulda.inference.onnx_model import LABELS
from ulda.inference.sizing import Sizing
from ulda.inference.torch_model import fuse, pyramid, resized
from ulda.io.ownership import signed
from ulda.models.config import PARENTS, InputSize, ModelConfig
from ulda.models.onnx_session import MOST_BYTES, Session
from ulda.models.ops import resize
from ulda.models.segmenter import Segmenter
from ulda.runtime.devices import disable_cudnn_tf32
from ulda.runtime.host import quiet_loggers

EXPORT_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
OPSET = 18
CHECKED_SIZES = ((203, 157), (96, 330), (20, 12))
TOLERANCE = 2e-3
"""The largest difference allowed, as a share of the largest logit."""
HALF_TOLERANCE = 2e-2
DARK_GAIN = 0.06
"""Of the image that stands for a night frame in a float16 check: its values are 0 to 15 of 255."""
SIZING = "sizing/"
"""Begins the names of the nodes that bring an image to its working size."""
_ANY_SIZE = {0: "batch", 2: "height", 3: "width"}


class _Resize(nn.Module):
    def __init__(self, sizing: Sizing) -> None:
        super().__init__()
        self.sizing = sizing

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return resized(self.sizing, image, portably=True), image.clone()


class _Network(nn.Module):
    def __init__(self, segmenter: Segmenter, sizing: Sizing) -> None:
        super().__init__()
        self.segmenter, self.sizing = segmenter, sizing

    def forward(self, image: Tensor, original: Tensor | None = None) -> Tensor:
        logits = fuse(self.segmenter, pyramid(self.segmenter, self.sizing, image))
        return resize(logits, (image if original is None else original).shape[-2:])


class _OneSize(_Network):
    def forward(self, image: Tensor, original: Tensor | None = None) -> Tensor:
        own = tuple(image.shape[-2:])
        is_ready = self.sizing.working_size(*own) == own
        return super().forward(
            image if is_ready else resized(self.sizing, image, portably=True), image
        )


@contextmanager
def _hardswish_out_of_place(module: nn.Module) -> Iterator[None]:
    """It gives the same graph. In place, it takes a quarter of a MobileNet's tracing."""
    with ExitStack() as stack:
        for layer in module.modules():
            if isinstance(layer, nn.Hardswish):
                stack.callback(setattr, layer, "inplace", layer.inplace)
                layer.inplace = False
        yield


def _traced(
    module: nn.Module, inputs: dict[str, tuple[Sequence[int], dict[int, str]]], outputs: list[str]
) -> Any:
    """The ONNX model. Each input has an example of its height and width, and its free axes."""
    with (
        quiet_loggers("torch.onnx", "torch.export", "onnxscript", "onnx_ir"),
        warnings.catch_warnings(action="ignore"),
        torch.no_grad(),
        disable_cudnn_tf32(),
        _hardswish_out_of_place(module),
    ):
        program = torch.onnx.export(
            module.eval(),
            tuple(torch.zeros(2, 3, *size) for size, _ in inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=tuple(axes for _, axes in inputs.values()),
            opset_version=OPSET,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
        assert program
        # Weights that several scales share must be transposed now, to be quantised as weights.
        import_extra("onnxscript.optimizer", "export").optimize_ir(
            program.model, should_fold=lambda node: node.op_type == "Transpose" or None
        )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto


def _graph(network: _Network, fixed: InputSize | None) -> Any:
    sizing, onnx = network.sizing, import_extra("onnx", "export")
    if fixed:
        shape = (fixed.height, fixed.width), {0: "batch"}
        return _traced(_OneSize(network.segmenter, sizing), {"image": shape}, ["logits"])
    # Large enough that no feature map has a side of 1, which the tracer would take as fixed.
    side = 32 * round(7 / min(sizing.scales))
    working = (side, side + 64), _ANY_SIZE
    if sizing.input_size and not sizing.input_size.keep_shape:
        working = sizing.working_size(1, 1), {0: "batch"}
    if sizing.keeps_size:
        return _traced(network, {"image": working}, ["logits"])
    # Traced as one, the sizes' formulas would be carried through every layer, for minutes.
    original = (4 * sizing.side + 301, 4 * sizing.side + 402), _ANY_SIZE
    first = _traced(_Resize(sizing), {"image": original}, ["resized", "unchanged"])
    del first.graph.value_info[:]
    del first.opset_import[:]  # the second has it, and onnx before 1.24 would list it twice
    working = (
        working[0],
        {n: name if n == 0 else f"working_{name}" for n, name in working[1].items()},
    )
    second = _traced(network, {"working": working, "original": original}, ["logits"])
    onnx.compose.add_prefix(first, SIZING, rename_inputs=False, rename_outputs=False, inplace=True)
    joints = [("resized", "working"), ("unchanged", "original")]
    return onnx.compose.merge_models(first, second, joints, name="ulda", doc_string="")


def _take_argmax(model: Any) -> None:
    """As int32, which every runtime can return."""
    onnx, graph = import_extra("onnx", "export"), model.graph
    graph.node.append(
        onnx.helper.make_node("ArgMax", ["logits"], ["argmax"], "argmax", axis=1, keepdims=0)
    )
    graph.node.append(
        onnx.helper.make_node("Cast", ["argmax"], [LABELS], "int32", to=onnx.TensorProto.INT32)
    )
    output = graph.output[0]
    output.name, output.type.tensor_type.elem_type = LABELS, onnx.TensorProto.INT32
    del output.type.tensor_type.shape.dim[1]


def _without_runs(lineage: dict[str, Any] | None) -> dict[str, Any] | None:
    """The methods and prompts that led to a model, which say whether `stress` flatters it."""
    if not lineage:
        return None
    kept = {key: lineage.get(key) for key in ("method", "prompts")}
    return kept | {key: _without_runs(lineage[key]) for key in PARENTS if key in lineage}


def export_onnx(
    segmenter: Segmenter,
    config: ModelConfig,
    path: Path,
    fixed: InputSize | None = None,
    labels: bool = False,
    half: bool = False,
) -> None:
    """For images of any size, or of a `fixed` one. It resizes them to the working size."""
    onnx, *_ = (import_extra(name, "export") for name in EXPORT_PACKAGES)
    from ulda.exporting.folding import fold_resized_weights  # these need those packages
    from ulda.exporting.half import halve, simulate_rounding

    if (size := sum(t.nbytes for t in segmenter.state_dict().values())) > MOST_BYTES:
        raise UldaError(
            f"The weights take {size / 2**30:.1f} GB, over the 2 GB that one ONNX file can hold. "
            "Use the model folder, or a smaller backbone."
        )
    sizing = Sizing.of(config) if fixed else Sizing.of(config).in_graph()
    if fixed:  # for whoever runs the file, that is the size to give it
        fixed = fixed.model_copy(update={"antialias": sizing.antialias})
        config = config.model_copy(update={"input_size": fixed})
    network = _Network(segmenter, sizing).eval()
    fix = "Use the model folder." if fixed else "Pass --size WxH, for a graph of one size."
    try:
        model = _graph(network, fixed)
    except torch.onnx.OnnxExporterError as error:
        raise UldaError(f"PyTorch cannot export {config.backbone} to ONNX. {fix}") from error
    metadata = {
        "classes": json.dumps([c.name for c in config.classes], ensure_ascii=False),
        "scales": json.dumps(sizing.scales),
        "side": str(0 if sizing.mosaic else sizing.side),
        "tile": str(int(sizing.tile / (sizing.scale if sizing.mosaic else 1))),
        "ulda": config.model_copy(update={"source": _without_runs(config.source)}).model_dump_json(
            exclude={"run", "sha256"}
        ),
    }
    onnx.helper.set_model_props(model, metadata)
    large = [(2 * sizing.side + 9, 3 * sizing.side // 2 + 1)] * bool(sizing.side)
    sizes = [(fixed.width, fixed.height)] if fixed else [*CHECKED_SIZES, *large]
    images = [to_tensor(np.array(draw_scene(0, size)[0])[None]) for size in sizes]
    if fixed:
        fold_resized_weights(model)
    if half:
        images.insert(0, (255 * DARK_GAIN * images[0]).round() / 255)
        halve(model, [image.numpy() for image in images], HALF_TOLERANCE - TOLERANCE)
        fix = "Leave out --fp16."
    if labels:
        _take_argmax(model)
    with signed(path) as partial:
        partial.write_bytes(model.SerializeToString())
        session = Session(partial, "cpu", path)
        if half:  # the file has loaded, but a CPU would run it in float32
            session = Session(simulate_rounding(model).SerializeToString(), "cpu", path)
        for image in images:
            height, width = image.shape[-2:]
            with torch.no_grad():
                expected = network(resized(sizing, image, portably=True), image).numpy()
            tolerance = HALF_TOLERANCE if half else TOLERANCE
            if fault := _fault(session, image.numpy(), expected, tolerance):
                raise UldaError(f"{path.name} was not kept: at {width}x{height} {fault}. {fix}")


def _fault(session: Session, image: np.ndarray, expected: np.ndarray, tolerance: float) -> str:
    """A label may differ from PyTorch's where logits within the tolerance could have given it."""
    name = session.output.name
    try:
        found = session(image)
        if name == LABELS:
            errors = (expected.max(1) - np.take_along_axis(expected, found[:, None], 1)[:, 0]) / 2
        else:
            errors = np.abs(found - expected)
    except Exception:  # ONNX Runtime's errors share no base class
        return "it fails to run"
    error = errors.max() / np.abs(expected).max()
    return "" if error <= tolerance else f"its {name} differ from PyTorch's by {error:.2%}"
