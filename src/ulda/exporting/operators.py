"""The ONNX operators that deployment runtimes take."""

from pathlib import Path

from ulda.errors import import_extra, listed
from ulda.runtime.progress import Progress

_NAMES = """
    Abs Add And ArgMax AveragePool BatchNormalization Cast Ceil Clip Concat Constant
    ConstantOfShape Conv ConvTranspose Cos CumSum DepthToSpace DequantizeLinear Div Einsum Elu Equal
    Erf Exp Expand Flatten Floor Gather GatherElements GatherND Gemm GlobalAveragePool GlobalMaxPool
    Greater GreaterOrEqual HardSigmoid HardSwish Identity InstanceNormalization IsNaN
    LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Mean Min Mod Mul
    Neg Not Or Pad Pow PRelu QuantizeLinear Range Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum Relu Reshape Resize Round ScatterElements ScatterND Selu Shape Sigmoid Sign
    Sin Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh Tile TopK Transpose
    Unsqueeze Where
"""
PORTABLE = frozenset(_NAMES.split())
"""Those of segmentation networks that both TensorRT 9.2 and OpenVINO support."""


def unportable(path: Path) -> list[str]:
    nodes = import_extra("onnx", "export").load(path).graph.node
    found = {node.op_type for node in nodes} - PORTABLE
    for attribute in (a for node in nodes if node.op_type == "Resize" for a in node.attribute):
        if attribute.name == "antialias" and attribute.i:
            found.add("antialiased Resize")
        if attribute.name == "mode" and attribute.s == b"cubic":
            found.add("cubic Resize")
    return sorted(found)


def warn_if_unportable(path: Path, progress: Progress) -> None:
    if found := unportable(path):
        progress.warn(
            f"{path} runs in ONNX Runtime, but TensorRT or OpenVINO may refuse its {listed(found)}."
        )
