"""`ulda.import_checkpoint`, `ulda.wrap`, and the import that `adapt` begins with."""

import copy
from dataclasses import replace
from pathlib import Path

from torch import nn

from ulda.api.inputs import DataInput, FileInput, Input
from ulda.api.output_directory import MODEL_FILES, open_run
from ulda.api.paths import OutputDirectory
from ulda.config.settings import SizeLike
from ulda.data.checks import check_split
from ulda.data.dataset import SOURCE_SPLIT, Dataset
from ulda.evaluation.domains import Domain
from ulda.evaluation.sanity import select_preprocessing
from ulda.inference.model import Model
from ulda.inference.torch_model import TorchModel
from ulda.io.files import PathLike, as_path
from ulda.methods.source_digest import hash_network_code
from ulda.models.folder import save_model
from ulda.models.imported import Module
from ulda.models.imported.base import Imported, Recorded
from ulda.models.imported.describing import (
    ClassesLike,
    ImportOptions,
    NormalisationLike,
    describe_imported,
    parse_classes,
)
from ulda.models.imported.sources import is_importable_source, read_source, wrapped
from ulda.models.segmenter import digest
from ulda.runtime.devices import Device, Runtime
from ulda.runtime.distributed import World
from ulda.runtime.progress import Progress

__all__ = [
    "declare_classes",
    "import_checkpoint",
    "import_for_adaptation",
    "is_importable_source",
    "wrap",
]


def import_checkpoint(
    source: PathLike,
    *,
    out: PathLike,
    classes: ClassesLike | None = None,
    normalize: NormalisationLike | None = None,
    checkpoint: PathLike | None = None,
    size: SizeLike | None = None,
    channel_order: str | None = None,
    key: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Turn a trained network into a model folder, running no code from its files.

    `source` is a segmentation_models.pytorch or transformers folder or Hub id, an ONNX file,
    `torchvision:NAME` with a `checkpoint`, or a released PØDA or ULDA file. `classes`,
    `normalize`, `size` and `channel_order` (`rgb` or `bgr`) say what its files do not. `key` names
    one of several outputs, or one of several networks in a checkpoint.
    """
    options = ImportOptions(classes, normalize, size, channel_order, key)
    return _import(source, checkpoint, options, as_path(out), overwrite, Progress())


def import_for_adaptation(
    network: PathLike,
    dataset: Dataset,
    output_directory: Path,
    runtime: Runtime,
    *,
    classes: ClassesLike | None = None,
    normalize: NormalisationLike | None = None,
    checkpoint: PathLike | None = None,
    size: SizeLike | None = None,
    channel_order: str | None = None,
    key: str | None = None,
) -> Path:
    """`import_checkpoint`, with `dataset` for what neither the files nor the options say.

    The classes default to the dataset's. A missing normalisation is selected on its train split,
    or refused if none is clearly best. An earlier import in `output_directory` is replaced, and
    the same inputs give the same files. It runs in the calling process alone.
    """
    options = ImportOptions(
        dataset if classes is None else classes, normalize, size, channel_order, key
    )
    selection = (dataset, replace(runtime, world=World()))
    return _import(
        network, checkpoint, options, output_directory, True, runtime.progress, selection
    )


def declare_classes(classes: ClassesLike | Dataset | None) -> dict[str, Input]:
    """The data set that `--classes` names, if any. The imported model's config has its effect."""
    parsed = None if classes is None else parse_classes(classes)
    return {"classes": DataInput(parsed, ())} if isinstance(parsed, Dataset) else {}


def _import(
    source: PathLike,
    checkpoint: PathLike | None,
    options: ImportOptions,
    output_directory: Path,
    overwrite: bool,
    progress: Progress,
    selection: tuple[Dataset, Runtime] | None = None,
) -> Path:
    """With `selection`, a missing normalisation is selected on that dataset."""
    inputs: dict[str, Input] = {"source": FileInput(source), "checkpoint": FileInput(checkpoint)}
    inputs |= declare_classes(options.classes)
    out = OutputDirectory(output_directory, MODEL_FILES)
    with open_run(inputs, out, World(), overwrite=overwrite) as output:
        segmenter, recorded = read_source(source, checkpoint, options.key)
        if selection and isinstance(segmenter, Imported):
            options = _complete_options(segmenter, recorded, options, str(source), *selection)
        config = describe_imported(segmenter, recorded, options, str(source), progress)
        output.begin(config.run)
        output.publish(lambda results: save_model(results, [segmenter], config))
    return output_directory


def _complete_options(
    segmenter: Imported,
    recorded: Recorded,
    options: ImportOptions,
    origin: str,
    dataset: Dataset,
    runtime: Runtime,
) -> ImportOptions:
    if options.normalize is not None or recorded.normalisation:
        return options
    trial, trial_options = copy.deepcopy(segmenter), replace(options, normalize="imagenet")
    config = describe_imported(trial, recorded, trial_options, origin, Progress(quiet=True))
    dataset = dataset.in_order_of(config.classes, origin)
    check_split(dataset, split := dataset.split(SOURCE_SPLIT), runtime.progress)
    normalize, channel_order = select_preprocessing(
        TorchModel(origin, config, trial, runtime),
        Domain(SOURCE_SPLIT, dataset, split),
        is_channel_order_known=bool(options.channel_order or recorded.channel_order),
    )
    return replace(
        options,
        normalize=normalize,
        channel_order="bgr" if channel_order == "bgr" else options.channel_order,
    )


def wrap(
    module: nn.Module,
    *,
    classes: ClassesLike | None = None,
    normalize: NormalisationLike | None = None,
    size: SizeLike | None = None,
    channel_order: str | None = None,
    key: str | None = None,
    device: Device = "auto",
    precision: str | int = "auto",
) -> Model:
    """A copy of any module from normalised images to logits, for use wherever a model is."""
    (segmenter, recorded), runtime = wrapped(module, key), Runtime.choose(device, precision)
    weights = digest(segmenter)
    if isinstance(segmenter, Module):  # its weights alone do not decide its output
        segmenter.architecture["code_digest"] = hash_network_code(segmenter.network)
    name = f"{segmenter.architecture['name']}-{weights[:6]}"
    options = ImportOptions(classes, normalize, size, channel_order, key)
    config = describe_imported(segmenter, recorded, options, name, runtime.progress)
    config.sha256 = weights
    return TorchModel(name, config, segmenter, runtime)
