"""Telling which library a user's network is from, and having that library read it."""

import copy
import json
import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from ulda.errors import UldaError, reraise_out_of_memory
from ulda.io.files import PathLike, as_path, read_json
from ulda.models.hub import download, download_folder, is_hub_id
from ulda.models.imported import Imported, Module, OnnxGraph, Smp, Torchvision, Transformers
from ulda.models.imported.base import OPTIONS_FILE, Recorded
from ulda.models.imported.transformers import remove_gpu_kernels
from ulda.models.released import read_released
from ulda.models.segmenter import Segmenter

_KINDS = (
    "a segmentation_models.pytorch or transformers folder or Hub id, an ONNX file, or "
    "torchvision:NAME with --checkpoint"
)


def is_importable_source(network: object) -> bool:
    """Whether `network` is for `import`, and not a ulda model. Reads `config.json` at most.

    A missing path is not importable, so that opening it as a model reports it.
    """
    if not isinstance(network, str | os.PathLike):
        return False
    if str(network).startswith("torchvision:") or as_path(network).is_file():
        return True
    try:
        if is_hub_id(network):
            [config_path] = download(str(network), ["config.json"], fresh=True)
        else:
            config_path = as_path(network) / "config.json"
        config = read_json(config_path)
    except (ConnectionError, UldaError):
        return False
    return isinstance(config, dict) and "format_version" not in config


@contextmanager
def _loading(source: object) -> Iterator[None]:
    try:
        yield
    except UldaError:
        raise
    except Exception as error:  # each library has errors of its own
        reraise_out_of_memory(error)
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UldaError(
            f"{source} does not load ({textwrap.shorten(cause, 240)}). Check that the weights are "
            "of this very network, with its present head, and save it again."
        ) from error


def read_source(
    source: PathLike, checkpoint: PathLike | None, key: str | None
) -> tuple[Segmenter, Recorded]:
    """`key` selects a checkpoint's network here. An output is selected later, by `probe`."""
    library, _, name = str(source).partition(":")
    if (library == "torchvision") != (checkpoint is not None):
        raise UldaError(
            f"torchvision:NAME and --checkpoint FILE go together, and {source} has only one. "
            "Give both, or neither."
        )
    path = download_folder(str(source)) if is_hub_id(source) else as_path(checkpoint or source)
    segmenter: Segmenter
    if checkpoint is not None:
        with _loading(f"{checkpoint}, as {source},"):
            segmenter, recorded = Torchvision.read(name, path, key), Recorded()
    elif path.is_dir():
        segmenter, recorded = _read_directory(source, path, key)
    elif path.suffix.lower() == ".onnx" and path.exists():
        segmenter, recorded = OnnxGraph.read(path)
    else:
        return read_released(path, key), Recorded()
    return segmenter, _add_exported_options(recorded, path)


def _add_exported_options(recorded: Recorded, path: Path) -> Recorded:
    """With the options that a native export was made with, if `path` is one or its model file."""
    options_path = (path if path.is_dir() else path.parent) / OPTIONS_FILE
    if not (options_path.is_file() and (path.is_dir() or path.stem == "model")):
        return recorded
    with _loading(options_path):
        options = read_json(options_path)
        return replace(recorded, channel_order=options.get("channel_order"), key=options.get("key"))


def _refuse_key(key: str | None, source: object) -> None:
    if key is not None:
        raise UldaError(
            f"{source} is one network, whose library says which output is its semantic map. "
            f"Leave out --key {key!r}."
        )


def _read_directory(source: PathLike, path: Path, key: str | None) -> tuple[Imported, Recorded]:
    _refuse_key(key, source)
    config = read_json(path / "config.json") if (path / "config.json").is_file() else {}
    keys = config if isinstance(config, dict) else {}
    if "format_version" in keys:
        raise UldaError(f"{source} is a model folder already. Use it as it is.")
    if "_model_class" not in keys and "model_type" not in keys:
        raise UldaError(f"{source} has no config.json from save_pretrained. Give {_KINDS}.")
    with _loading(source):
        return (Smp if "_model_class" in keys else Transformers).read(path)


@torch.no_grad()
def wrapped(module: nn.Module, key: str | None) -> tuple[Imported, Recorded]:
    """A copy, as its library's kind if that library can rebuild it from its config as it now is."""
    network = copy.deepcopy(getattr(module, "_orig_mod", module))  # without torch.compile
    if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
        network = network.module
    network = network.cpu().float()
    remove_gpu_kernels(network)
    segmenter: Imported = Module(network, {"name": type(network).__name__})
    package = type(network).__module__.partition(".")[0]
    if kind := {"segmentation_models_pytorch": Smp, "transformers": Transformers}.get(package):
        with suppress(Exception):  # it has been changed since it was built
            own = kind.of(copy.deepcopy(network))  # type: ignore[attr-defined]
            rebuilt = kind.restore(json.loads(json.dumps(own.architecture)), own.tensors())
            x = torch.linspace(-2, 2, 3 * 256**2).view(1, 3, 256, 256)
            if torch.allclose(own.output(x), rebuilt.output(x), rtol=1e-3, atol=1e-5):
                segmenter = rebuilt
    if segmenter.has_known_outputs:
        _refuse_key(key, segmenter.name)
    segmenter.architecture["state_dict"] = True
    classes = segmenter.recorded_classes() if isinstance(segmenter, Transformers) else None
    return segmenter, Recorded(classes)
