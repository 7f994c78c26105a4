"""Finding pretrained weights: in the user's folder, the Hugging Face cache, or on the Hub."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ulda.errors import UldaError
from ulda.io.files import PathLike, as_path
from ulda.models.hub import download
from ulda.runtime.seeding import seeded

CLIP_REPOSITORY = "timm/resnet50_clip.openai"
VIT_CLIP_REPOSITORY = "timm/vit_base_patch32_clip_224.openai"
CLIP_FILES = ("open_clip_config.json", "open_clip_model.safetensors")


def pretrained_files(repository: str, names: Sequence[str], weights: PathLike | None) -> list[Path]:
    short = repository.partition("/")[2]
    command = f"hf download {repository} {' '.join(names)} --local-dir"
    if weights := weights or os.environ.get("ULDA_WEIGHTS"):
        paths = [as_path(weights) / short / name for name in names]
        if missing := [path for path in paths if not path.is_file()]:
            raise UldaError(
                f"The weights {missing[0]} are missing. On a machine with a network, "
                f"run: {command} {missing[0].parent}"
            )
        return paths
    try:
        return download(repository, names)
    except ConnectionError as error:
        raise UldaError(
            f"The weights {repository} are not cached and did not download ({error}). Connect to "
            f"the network, or run '{command} weights/{short}' elsewhere and pass --weights weights."
        ) from error


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise UldaError(f"{path} is missing or damaged ({error}). Get it again.") from error


class _NoRandomFill(TorchFunctionMode):
    _FILLS = ("uniform_", "normal_", "erfinv_", "kaiming_uniform_", "kaiming_normal_")

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        filled = args[0] if args else kwargs.get("tensor")
        if isinstance(filled, nn.Parameter) and getattr(func, "__name__", "") in self._FILLS:
            return filled.data.zero_()
        return func(*args, **kwargs)


@contextmanager
def uninitialised() -> Iterator[None]:
    """Build networks whose weights are about to be loaded. Drawing random ones takes seconds."""
    with seeded("discarded"), _NoRandomFill():
        yield
