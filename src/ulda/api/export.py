"""`ulda.export`."""

import shutil
from functools import partial
from pathlib import Path

from ulda.api.inputs import DataInput, ModelInput
from ulda.api.paths import OutputDirectory, OutputFile, claim_paths
from ulda.api.torch_models import open_segmenter, scene_simulation, stored_graph
from ulda.config.settings import ScalesLike, SizeLike, parse_scales
from ulda.data.dataset import SOURCE_SPLIT, open_dataset
from ulda.errors import UldaError, listed, unknown
from ulda.evaluation.domains import Domain
from ulda.exporting.graph import export_onnx
from ulda.exporting.int8 import write_int8
from ulda.exporting.operators import warn_if_unportable
from ulda.inference.model import ModelLike
from ulda.inference.onnx_model import LABELS
from ulda.io import writing
from ulda.io.files import PathLike, as_path
from ulda.io.folders import publish
from ulda.io.ownership import signed
from ulda.models.card import describe_adaptation
from ulda.models.config import InputSize, ModelConfig
from ulda.models.imported import Imported, Module, OnnxGraph
from ulda.runtime.devices import Runtime
from ulda.simulation.conditions import conditions_of

FORMATS = ("onnx", "native")
OUTPUTS = ("logits", LABELS)


def export(
    model: ModelLike,
    *,
    out: PathLike,
    format: str = "onnx",
    output: str = "logits",
    fp16: bool = False,
    int8: PathLike | None = None,
    head: str | None = None,
    scales: ScalesLike | None = None,
    mosaic: bool = False,
    size: SizeLike | None = None,
    overwrite: bool = False,
) -> Path:
    """Write one ONNX file, which is kept only if it gives PyTorch's logits.

    With `int8`, the file is quantised on that data's training frames, and kept only if it scores
    nearly as well on others of them. With `size`, it takes images of that size alone.
    The output `labels` has the argmax inside, and `fp16` halves the weights and the arithmetic.
    The format `native` writes a folder: an imported network, as its own library saves it.
    """
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if output not in OUTPUTS:
        raise unknown("output", output, OUTPUTS)
    if fp16 and int8:
        raise UldaError("--fp16 is for GPUs and --int8 for CPUs. Give one of them.")
    changes = {"--scales": scales, "--mosaic": mosaic, "--size": size, "--fp16": fp16}
    given = [flag for flag, value in (changes | {"--output": output == LABELS}).items() if value]
    if format == "native":
        if given := given + ["--int8"] * bool(int8):
            raise UldaError(f"The options {listed(given)} are for ONNX. Leave them out.")
        return _export_native(model, head, as_path(out), overwrite)
    if not as_path(out).suffix:
        raise UldaError(
            f"--out {out} must be a file that ends in .onnx. For a folder in an imported "
            "network's own format, pass --format native."
        )
    fixed = None if size is None else InputSize.parse(size)
    path, chosen = as_path(out), parse_scales(scales)
    dataset = None if int8 is None else open_dataset(int8)
    inputs = {"model": ModelInput(model), "data": DataInput(dataset)}
    with claim_paths(inputs, {"--out": OutputFile(path, ".onnx")}, overwrite):
        segmenter, config = open_segmenter(model, head)
        if isinstance(segmenter, OnnxGraph):
            raise UldaError(f"{model} is an ONNX graph already. --format native gives it back.")
        write = partial(
            export_onnx,
            segmenter,
            config.sized(chosen, mosaic),
            fixed=fixed,
            labels=output == LABELS,
            half=fp16,
        )
        if isinstance(segmenter, Module) and not segmenter.has_code:
            if given:
                raise UldaError(
                    f"{model} holds a finished graph. For {listed(given)}, load its "
                    "native export into your module, and export what ulda.wrap makes of that."
                )
            write = partial(_copy, stored_graph(model))
        runtime = Runtime.choose("cpu", 32)
        if dataset is None:
            write(path)
        else:
            dataset = dataset.in_order_of(config.classes, str(model))
            source = Domain(SOURCE_SPLIT, dataset, dataset.split(SOURCE_SPLIT))
            simulation = scene_simulation(model, config)
            write_int8(
                write, source, conditions_of(simulation) if simulation else [], path, runtime
            )
    if fixed:
        warn_if_unportable(path, runtime.progress)
    return path


def _copy(graph: Path, path: Path) -> None:
    with signed(path) as partial:
        shutil.copyfile(graph, partial)


def _export_native(model: ModelLike, head: str | None, folder: Path, overwrite: bool) -> Path:
    with claim_paths({"model": ModelInput(model)}, {"--out": OutputDirectory(folder)}, overwrite):
        segmenter, config = open_segmenter(model, head)
        if not isinstance(segmenter, Imported):
            raise UldaError(
                f"{model} is ulda's own network ({config.backbone}), so it has no other library "
                "to go back to. Export it to ONNX."
            )
        publish(folder, partial(write_native, segmenter, config), overwrite)
    return folder


def write_native(segmenter: Imported, config: ModelConfig, output_directory: Path) -> None:
    """The network's own files, and for a trained one a note of what it has seen."""
    output_directory.mkdir(exist_ok=True)
    segmenter.export(output_directory)
    if config.method != "imported":
        note = f"# Trained with ulda\n\nMethod `{config.method}`.\n{describe_adaptation(config)}"
        writing.write(output_directory / "ULDA.md", note)
