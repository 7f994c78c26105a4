"""`ulda.load`. An exported file that is to run on the CPU is opened without PyTorch."""

from dataclasses import replace
from pathlib import Path

from ulda.config.settings import ScalesLike, parse_scales
from ulda.errors import UldaError, listed
from ulda.inference.model import Model, ModelLike
from ulda.inference.onnx_model import OnnxModel
from ulda.io.files import as_path
from ulda.models.heads import choose_head
from ulda.models.onnx_session import has_cuda
from ulda.runtime.progress import Progress


def load(
    model: ModelLike,
    *,
    head: str | None = None,
    scales: ScalesLike | None = None,
    mosaic: bool = False,
    device: str = "auto",
    precision: str | int = "auto",
) -> Model:
    """Load a model folder, a Hugging Face Hub id or an exported ONNX file.

    A model with a head for each prompt needs `head`, the name of one.
    """
    return open_model(model, head, scales, mosaic, device, precision, Progress())


def open_model(
    model: ModelLike,
    head: str | None,
    scales: ScalesLike | None,
    mosaic: bool,
    device: str,
    precision: str | int,
    progress: Progress,
    streaming: bool = False,
) -> Model:
    path, plain = exported_file(model), str(precision) in ("auto", "32")
    if path and plain and (device == "cpu" or (device == "auto" and not has_cuda())):
        heads = by_head(OnnxModel(path, progress, "cpu", mosaic, streaming), scales)
    else:
        from ulda.api.torch_models import load_each_head
        from ulda.runtime.devices import Runtime

        runtime = replace(Runtime.choose(device, precision), progress=progress)
        heads = load_each_head(model, scales, mosaic, runtime)
    return heads[choose_head(heads, head, model)]


def exported_file(model: ModelLike) -> Path | None:
    path = model.path if isinstance(model, OnnxModel) else as_path(str(model))
    return path if path.suffix.lower() == ".onnx" and not path.is_dir() else None


def by_head(exported: OnnxModel, scales: ScalesLike | None) -> dict[str, Model]:
    if (chosen := parse_scales(scales)) and sorted(chosen) != sorted(exported.sizing.scales):
        raise UldaError(
            f"{exported.path} has the scales {listed(exported.sizing.scales)} built in. "
            "Leave out --scales, or export again with it."
        )
    return {exported.head: exported}
