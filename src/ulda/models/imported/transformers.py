"""Hugging Face transformers: networks that give logits, and those that give queries with masks."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from ulda.errors import UldaError, import_extra, listed
from ulda.io.files import read_json
from ulda.io.writing import write_json
from ulda.models.config import MOST_SIDE, InputSize, Normalisation, normalisation_of
from ulda.models.imported.base import Imported, Recorded
from ulda.models.ops import resize
from ulda.models.weights import read_tensors
from ulda.runtime.host import quiet_loggers
from ulda.runtime.seeding import seeded

PROCESSOR_FILE = "preprocessor_config.json"
QUERY_GRID = (384, 384)
"""Where Mask2Former's own post-processing joins its masks with its classes."""
_NOT_FOLLOWED = ("do_center_crop", "do_flip_channel_order", "keep_aspect_ratio", "pad_size")
_REDUCE_LABELS_KEYS = ("do_reduce_labels", "reduce_labels")
"""The second is the name in the files of earlier releases of transformers."""
_BACKGROUND_NAME = re.compile(
    r"[\W_]*(back.?ground|bg|unlabell?ed|void|ignored?)[\W_]*", re.IGNORECASE
)


@contextmanager
def _library() -> Iterator[Any]:
    transformers = import_extra("transformers", "transformers")
    bars = transformers.utils.logging.is_progress_bar_enabled()
    transformers.utils.logging.disable_progress_bar()
    try:
        with quiet_loggers("transformers"), seeded("discarded"):
            yield transformers
    finally:
        if bars:
            transformers.utils.logging.enable_progress_bar()


def _inert(config: Any) -> Any:
    """Without the keys that could have the library fetch other weights or code."""
    if not isinstance(config, dict):
        return config
    fetching = ("auto_map", "implementation", "use_pretrained_backbone", "quantization_config")
    return {k: _inert(v) for k, v in config.items() if not any(word in k for word in fetching)}


def remove_gpu_kernels(network: nn.Module) -> None:
    """Put PyTorch's own operators back where transformers swapped in a Hub or flash kernel.

    They compute the same, but such kernels run on one kind of GPU only, and cannot be exported.
    """
    modules: list[Any] = list(network.modules())
    for module in modules:
        if hasattr(module, "kernel_layer_name") or vars(module).pop("_kernel_repo", None):
            vars(module).pop("forward", None)
        if hasattr(module, "reset_kernels") and module.use_kernels:
            module.reset_kernels()  # also those that replace functions
        attention = getattr(getattr(module, "config", None), "_attn_implementation", None)
        if attention and ("/" in attention or "flash" in attention):
            module.config._attn_implementation = "eager"


class Transformers(Imported):
    library = "transformers"
    pads = False

    def __init__(self, network: Any, architecture: Mapping[str, Any]) -> None:
        self.has_queries = network.config.model_type == "mask2former"
        super().__init__(network, {**architecture, "probabilities": self.has_queries})
        if self.has_queries:
            self.encoder_name = "network.model.pixel_level_module.encoder"
        elif network.base_model is not network:
            self.encoder_name = f"network.{network.base_model_prefix}"

    @classmethod
    def of(cls, network: Any) -> Self:
        return cls(network, {"name": type(network).__name__, "config": _saved(network)[0]})

    @classmethod
    def _load(cls, folder: Path | None, architecture: Mapping[str, Any], **given: Any) -> Self:
        with _library() as library:
            config = library.AutoConfig.for_model(**_inert(architecture["config"]))
            auto = library.AutoModelForSemanticSegmentation
            if config.model_type == "mask2former":
                auto = library.AutoModelForUniversalSegmentation
            if type(config) not in auto._model_mapping:
                raise ValueError(
                    f"'{config.model_type}' is not a network for semantic segmentation"
                )
            network, report = auto._model_mapping[type(config)].from_pretrained(
                folder,
                config=config,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **given,
            )
        mismatched = [entry[0] for entry in report["mismatched_keys"]]
        if wrong := sorted([*report["missing_keys"], *mismatched]):  # the library makes those up
            raise ValueError(f"it has no weights of the right shape for {listed(wrong, 3)}")
        return cls(network, {**architecture, "name": type(network).__name__})

    @classmethod
    def read(cls, folder: Path) -> tuple[Self, Recorded]:
        architecture = {"config": read_json(folder / "config.json")}
        if (folder / PROCESSOR_FILE).is_file():
            architecture["processor"] = read_json(folder / PROCESSOR_FILE)
        segmenter = cls._load(folder, architecture, weights_only=True)
        classes = segmenter.recorded_classes()
        if "processor" not in architecture:
            return segmenter, Recorded(classes)
        with _library() as library:
            processor = library.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        if steps := [step for step in _NOT_FOLLOWED if getattr(processor, step, None)]:
            raise UldaError(
                f"{folder / PROCESSOR_FILE} sets {steps[0]}, which ulda does not follow. "
                "Turn it off, or put that step in a module of your own for ulda.wrap."
            )
        segmenter.check_class_names(classes or (), f"id2label in {folder / 'config.json'}")
        mean, std = (
            (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
        )
        unit = 1 / (255 * (processor.rescale_factor if processor.do_rescale else 1))
        return segmenter, Recorded(classes, normalisation_of(mean, std, unit), _size(processor))

    @classmethod
    def restore(cls, architecture: Mapping[str, Any], tensors: dict[str, Tensor]) -> Self:
        return cls._load(None, architecture, state_dict=tensors)

    def recorded_classes(self) -> tuple[str, ...] | None:
        network: Any = self.network
        labels = tuple(name for _, name in sorted(network.config.id2label.items()))
        return None if all(name.startswith("LABEL_") for name in labels) else labels

    def check_class_names(self, names: Sequence[str], origin: str) -> None:
        processor = self.architecture.get("processor", {})
        key = next((key for key in _REDUCE_LABELS_KEYS if key in processor), None)
        if processor.get(key) and names and _BACKGROUND_NAME.fullmatch(names[0]):
            raise UldaError(
                f"{PROCESSOR_FILE} sets {key}, which drops label 0 and moves the others down by "
                f"one, but {origin} starts with '{names[0]}'. If the network was trained with it, "
                "move the names down by one and give the last output any name. If not, set "
                f"{key} to false."
            )

    def record(self, normalisation: Normalisation | None, size: InputSize | None) -> None:
        if (processor := self.architecture.get("processor")) and normalisation:
            processor |= {f"image_{key}": list(value) for key, value in normalisation.items()}
            processor |= {"do_normalize": True, "do_rescale": True, "rescale_factor": 1 / 255}
        if processor and size:
            processor |= {"do_resize": True, "size": {"height": size.height, "width": size.width}}

    def tensors(self) -> dict[str, Tensor]:
        """The library renames some on loading, and differently in each release."""
        return _saved(self.network)[1]

    def save_native(self, folder: Path) -> None:
        _save(self.network, folder)
        if processor := self.architecture.get("processor"):
            write_json(folder / PROCESSOR_FILE, processor)

    def output(self, x: Tensor) -> Tensor:
        out = self.network(pixel_values=x, return_dict=True)
        if not self.has_queries:
            return out.logits
        masks, classes = out.masks_queries_logits.float(), out.class_queries_logits.float()
        masks = masks if self.training else resize(masks, QUERY_GRID)
        return torch.einsum("nqc,nqhw->nchw", classes.softmax(-1)[..., :-1], masks.sigmoid())


def _save(network: Any, folder: Path) -> None:
    with _library():
        network.to(memory_format=torch.contiguous_format).save_pretrained(folder)


def _saved(network: Any) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The config and the tensors that the library's files would hold."""
    with tempfile.TemporaryDirectory() as name:
        _save(network, folder := Path(name))
        files = [read_tensors(path) for path in folder.glob("*.safetensors")]
        tensors = {key: tensor.clone() for file in files for key, tensor in file.items()}
        return read_json(folder / "config.json"), tensors


def _size(processor: Any) -> InputSize | None:
    if not processor.do_resize:
        return None
    size, multiple = dict(processor.size), getattr(processor, "size_divisor", 0) or 1
    if size.get("height"):
        return InputSize(width=size["width"], height=size["height"], multiple=multiple)
    longest = min(size.get("longest_edge") or MOST_SIDE, MOST_SIDE)
    return InputSize(
        width=longest, height=size["shortest_edge"], keep_shape=True, multiple=multiple
    )
