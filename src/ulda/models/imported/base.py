"""What is the same for every user's network: normalising, padding, and reading its output."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn, sym_max

from ulda.errors import UldaError, gist, reraise_out_of_memory
from ulda.io.writing import write, write_json
from ulda.models.backbone import Edits, edited
from ulda.models.config import NORMALISATIONS, ChannelOrder, InputSize, Normalisation, Probed
from ulda.models.imported.outputs import (
    are_probabilities,
    flatten_outputs,
    generate_probe_images,
    get_default_output,
    select_output,
)
from ulda.models.normalizer import Normalizer
from ulda.models.ops import resize
from ulda.models.segmenter import Features, Segmenter

OPTIONS_FILE = "ulda_import.json"
"""In a native export: the options of `import` that its library's files cannot express."""
_PROBES = {1: (129, 223), 8: (136, 216), 16: (144, 208), 32: (160, 224), 64: (192, 320)} | {
    14: (154, 210),
    128: (384, 640),
}
"""For each multiple that a network may need of its sides, a size that has no larger one."""
_SMALL_SIDES = (32, 64, 128, 256)
_MOST_LOST = 6
"""Pixels of a side that an output may leave uncovered before stretching it shifts the mask."""
_LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Recorded:
    """What a network's files say about its use."""

    classes: tuple[str, ...] | None = None
    normalisation: Normalisation | None = None
    input_size: InputSize | None = None
    channel_order: str | None = None
    key: str | None = None


class Imported(Segmenter):
    library: ClassVar[str]
    points = ("input",)
    tile = 3072
    pads: ClassVar[bool] = True
    """False where the library itself stretches the output over the image."""
    has_known_outputs: ClassVar[bool] = True
    """False where no library says which output is the semantic map, nor what its values are."""

    def __init__(self, network: nn.Module, architecture: Mapping[str, Any]) -> None:
        """`architecture` has the network's `name`, and all that `restore` needs to rebuild it."""
        super().__init__()
        self.network, self.architecture = network, dict(architecture)
        self.probed = Probed.model_validate(self.architecture)
        self.set_normalisation(NORMALISATIONS["none"])
        parts = dict(network.named_children())
        part = next((f".{name}" for name in ("encoder", "backbone") if name in parts), "")
        self.encoder_name = f"network{part}"
        self.eval()

    def set_normalisation(
        self, normalisation: Normalisation, channel_order: ChannelOrder | None = None
    ) -> None:
        """Call it before moving the network to a device."""
        if channel_order and channel_order != self.probed.channel_order:
            self.probed = self.probed.model_copy(update={"channel_order": channel_order})
            self.architecture = self.architecture | {"channel_order": channel_order}
        self.normalisation = normalisation
        self.normalizer = Normalizer(normalisation, self.probed.channel_order)

    def with_normalisation(self, normalisation: Normalisation, channel_order: ChannelOrder) -> Self:
        """A segmenter that shares this one's network, and preprocesses differently."""
        variant = copy.copy(self)
        variant._modules = dict(self._modules)
        variant.set_normalisation(normalisation, channel_order)
        return variant

    @property
    def name(self) -> str:
        return f"{self.library}:{self.architecture['name']}"

    @property
    def is_transformer(self) -> bool:
        """Whether most of its weights are in linear layers."""
        weights = list(self.parameters())
        return 2 * sum(w.numel() for w in weights if w.ndim == 2) > sum(w.numel() for w in weights)

    @classmethod
    @abstractmethod
    def restore(cls, architecture: Mapping[str, Any], tensors: dict[str, Tensor]) -> Self:
        """From what a model folder holds, with no download."""

    def state(self) -> dict[str, Tensor]:
        state = self.network.state_dict().items()
        return {name: t.cpu().clone(memory_format=torch.contiguous_format) for name, t in state}

    def tensors(self) -> dict[str, Tensor]:
        """Named as in the library's own files."""
        return self.state()

    def save_native(self, folder: Path) -> None:
        write(folder / "model.safetensors", safetensors.torch.save(self.tensors()))

    def export(self, folder: Path) -> None:
        """Its library's files, and for what came in as a module or a checkpoint, a state dict."""
        self.save_native(folder)
        if self.architecture.get("state_dict"):
            torch.save(self.state(), folder / "model.pth")
        options = {
            "channel_order": "bgr" if self.probed.channel_order == "bgr" else None,
            "key": self.architecture.get("chosen_output"),
        }
        if options := {name: value for name, value in options.items() if value}:
            write_json(folder / OPTIONS_FILE, options)

    def check_class_names(self, names: Sequence[str], origin: str) -> None:
        """Refuse `names`, which come from `origin`, if the network's files contradict them."""

    def record(self, normalisation: Normalisation | None, size: InputSize | None) -> None:
        """Make the files that go back to its library say what the user gave in their place."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A network that reshapes its features with `view` cannot take them channels-last."""
        if not self.probed.contiguous:
            return super()._apply(fn, recurse)
        return super()._apply(lambda t: fn(t).clone(memory_format=torch.contiguous_format), recurse)

    def train(self, mode: bool = True) -> Self:
        for module in self.modules():  # a network's own `train` may pass over its frozen parts
            module.training = mode
        return self

    def compute_outputs(self, x: Tensor) -> dict[str, Tensor]:
        return flatten_outputs(self.network(x.contiguous() if self.probed.contiguous else x))

    def convert_output(self, output: Tensor) -> Tensor:
        """The semantic map as (N, C, h, w)."""
        return output[:, None] if output.ndim == 3 else output

    def output(self, x: Tensor) -> Tensor:
        """Scores (N, C, h, w): logits, or where `probed` says so, probabilities."""
        outputs, probed = self.compute_outputs(x), self.probed
        key = (self.network.training and probed.training_output_key) or probed.output_key
        return self.convert_output(outputs[key] if key in outputs else get_default_output(outputs))

    def encode(self, images: Tensor, edits: Edits | None = None) -> Features:
        return (edited(self.normalizer(images), "input", edits or {}),)

    def decode(self, features: Features) -> Tensor:
        """Outside training, probabilities stay so, since that is what their library resizes."""
        (x,), (height, width) = features, features[0].shape[-2:]
        multiple, least = self.probed.multiple, self.probed.least_side
        padded: list[Any] = [
            (sym_max(side, least) + multiple - 1) // multiple * multiple for side in (height, width)
        ]
        if multiple > 1 or least > 1:
            scores = self._tried(F.pad(x, (0, padded[1] - width, 0, padded[0] - height)))
            scores = F.pad(resize(scores, padded), (0, width - padded[1], 0, height - padded[0]))
        else:
            scores = self._tried(x)
        probabilities = self.probed.probabilities
        if scores.shape[1] == 1:
            scores = torch.cat(
                [1 - scores if probabilities else torch.zeros_like(scores), scores], 1
            )
        if probabilities and self.training:
            return (scores.float().clamp(min=0) + _LEAST_PROBABILITY).log()
        return scores

    @contextmanager
    def _explain_failure(self, x: Tensor) -> Iterator[None]:
        try:
            yield
        except UldaError:
            raise
        except Exception as error:  # the network is the user's, and may raise anything
            reraise_out_of_memory(error)
            raise _Failure(
                f"{self.name} does not turn images of shape {tuple(x.shape)} into logits "
                f"(N, classes, h, w): {gist(error)}. If it takes one size only, give that with "
                "--size WxH when you import it."
            ) from error

    def _tried(self, x: Tensor) -> Tensor:
        with self._explain_failure(x):
            scores = self.output(x)
            if scores.ndim != 4 or not scores.is_floating_point():
                raise TypeError(f"it gives {scores.dtype} of shape {tuple(scores.shape)}")
        return scores

    def _create_input(self, height: int, width: int) -> Tensor:
        return torch.zeros(1, 1 if self.probed.channel_order == "grey" else 3, height, width)

    def _covered(self, height: int, width: int) -> bool | None:
        """Whether its output covers an image of this size, or None if it fails on one."""
        try:
            scores = self._tried(self._create_input(height, width))
        except _Failure:
            return None
        stride = 2 ** round(math.log2(height / scores.shape[2]))
        lost = max(height - stride * scores.shape[2], width - stride * scores.shape[3])
        return lost <= _MOST_LOST or not self.pads

    @torch.no_grad()
    def probe(self, size: InputSize | None, key: str | None, origin: str) -> int:
        """Find what the network needs of its input, and return its number of classes."""
        fixed = (size.height, size.width) if size and not size.keep_shape else None
        try:
            trial, class_count = self._probe_copy(self.probed.channel_order, fixed, key, origin)
        except _Failure as colour_failure:
            if not any(weight.ndim == 4 and weight.shape[1] == 1 for weight in self.parameters()):
                raise
            try:
                trial, class_count = self._probe_copy("grey", fixed, key, origin)
            except _Failure:
                raise colour_failure from colour_failure.__cause__
        self.probed = trial.probed
        self.architecture |= self.probed.model_dump(exclude_unset=True)
        self.set_normalisation(self.normalisation)
        return class_count

    def _probe_copy(
        self, order: ChannelOrder, fixed: tuple[int, int] | None, key: str | None, origin: str
    ) -> tuple[Self, int]:
        trial = copy.deepcopy(self)  # Swin, for one, remembers having seen a small image
        trial.set_normalisation(self.normalisation, order)
        if self.has_known_outputs:
            return trial, trial._probe_sizes(fixed)
        sides, outputs = trial._find_working_size(fixed)
        class_count = self.architecture["classes"]
        trial.probed.output_key = select_output(outputs, sides, class_count, key, origin)
        trial._probe_outputs(torch.cat(list(generate_probe_images(*sides))))
        return trial, trial._probe_sizes(fixed)

    def _find_working_size(
        self, fixed: tuple[int, int] | None
    ) -> tuple[tuple[int, int], dict[str, Tensor]]:
        """A height and width at which the network runs, and its outputs there."""
        failures = []
        for sides in filter(None, [fixed, *(_PROBES[m] for m in (32, 64, 14, 128))]):
            try:
                with self._explain_failure(x := self._create_input(*sides)):
                    return sides, self.compute_outputs(x)
            except _Failure as failure:
                failures.append(failure)
        raise failures[0]

    def _probe_outputs(self, images: Tensor) -> None:
        scores = torch.cat([self._tried(self.normalizer(image[None])) for image in images])
        self.probed.probabilities = are_probabilities(scores, self.name)

    def _probe_sizes(self, fixed: tuple[int, int] | None) -> int:
        found = self.probed
        probes = {m: s for m, s in _PROBES.items() if m % found.multiple == 0}
        multiple = next((m for m, sides in probes.items() if self._covered(*sides)), None)
        multiple = multiple or next((m for m, s in probes.items() if self._covered(*s) is False), 0)
        if multiple:
            rounded = (-(-side // multiple) * multiple for side in _SMALL_SIDES)
            least = next(
                (n for n in rounded if not self.pads or self._covered(n, n) is not None), 1
            )
            found.multiple, found.least_side = multiple, least if least > 32 + multiple else 1
        else:
            found.multiple, found.one_size = 1, True
        x = self._create_input(*(fixed or _PROBES[multiple or 32]))
        try:
            self.to(memory_format=torch.channels_last)
            return self.decode((x.contiguous(memory_format=torch.channels_last),)).shape[1]
        except _Failure:
            found.contiguous = True
            return self.cpu().decode((x,)).shape[1]


class _Failure(UldaError):
    """The user's network raised an error."""
